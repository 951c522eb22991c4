//! `check` against real HTTP libraries. The verdicts here are the table in `docs/rules.md`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

const RULES_PAGE: &str = include_str!("../../docs/rules.md");
const COLUMNS: [&str; 5] = ["retry-after", "backoff-growth", "jitter", "idempotency-key", "final-error"];

/// A copy of the client programs, with their pinned packages installed beside them.
static HOME: LazyLock<PathBuf> = LazyLock::new(|| {
    let home = Path::new(env!("CARGO_TARGET_TMPDIR")).join("clients");
    fs::create_dir_all(&home).unwrap();
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers/clients")).unwrap().map(Result::unwrap)
    {
        if entry.path().is_file() {
            fs::copy(entry.path(), home.join(entry.file_name())).unwrap();
        }
    }
    let install =
        "python3 -m venv venv && venv/bin/pip install -q -r requirements.txt && npm install --no-audit --no-fund";
    let installed = Command::new("sh").args(["-c", install]).current_dir(&home).output().unwrap();
    assert!(installed.status.success(), "{}", String::from_utf8_lossy(&installed.stderr));
    home
});

/// The exit code and the summary of a check under the Partner API's rules, with jitter required too.
fn check(options: &[&str], client: &[&str]) -> (Option<i32>, Value) {
    let out = tempfile::tempdir().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_quotabench"));
    command
        .args(["check", "partner", "--set", "api.rules.jitter=require", "--parallel", "--json", "--out"])
        .arg(out.path());
    let ended = command.args(options).arg("--").args(client).current_dir(&*HOME).output().unwrap();
    let summary =
        serde_json::from_slice(&ended.stdout).unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&ended.stderr)));
    (ended.status.code(), summary)
}

fn fares_as_documented(library: &str, options: &[&str], client: &[&str]) {
    let row = RULES_PAGE.lines().find(|line| line.starts_with(&format!("| {library} "))).unwrap();
    let (_, summary) = check(options, client);
    for (rule, documented) in COLUMNS.into_iter().zip(row.split('|').skip(3)) {
        let finding = &summary["verdicts"][rule];
        assert_eq!(
            finding["verdict"],
            documented.trim().trim_matches('*'),
            "{library} {rule}: {finding}\n{}",
            summary["check"]["trouble"]
        );
    }
}

#[test]
fn curl() {
    fares_as_documented("curl", &[], &["sh", "curl.sh"]);
}

#[test]
fn python_libraries() {
    for library in ["urllib3", "httpx-retries", "tenacity"] {
        fares_as_documented(library, &[], &["venv/bin/python", "libraries.py", library]);
    }
}

#[test]
fn node_libraries() {
    for library in ["axios-retry", "got", "ky"] {
        fares_as_documented(library, &[], &["node", "libraries.mjs", library]);
    }
}

#[test]
fn curl_and_requests_reach_a_hard_coded_host_through_the_proxy() {
    let (options, url) = (["--host", "api.example.test"], "https://api.example.test");
    fares_as_documented("curl", &options, &["sh", "curl.sh", url]);
    fares_as_documented("urllib3", &options, &["venv/bin/python", "libraries.py", "urllib3", url]);
}

#[test]
fn the_example_client_passes_every_rule_and_every_drill() {
    fs::write(HOME.join("correct.py"), include_str!("../../examples/client.py")).unwrap();
    let options = ["--set", "api.rules.key-pause=require", "--drill", "date,fraction,missing,endless,dropped"];
    let (code, summary) = check(&options, &["venv/bin/python", "correct.py"]);
    assert_eq!(code, Some(0), "{:#}", summary["verdicts"]);
}

#[test]
fn the_llm_sdks_stream_from_the_mock_and_read_its_usage() {
    for (vendor, limit, spent) in [("openai", "tokens", 1561), ("anthropic", "input-tokens", 1500)] {
        let home = crate::support::Home::new();
        let (mock, url) = home.mock(vendor);
        let mut program = Command::new(HOME.join("venv/bin/python"));
        let ended = program.args(["llm.py", vendor, &url]).env("API_KEY", "key").current_dir(&*HOME).output().unwrap();
        assert_eq!(ended.stdout, "ok 20\n".repeat(3).as_bytes(), "{}", String::from_utf8_lossy(&ended.stderr));
        let summary = mock.stop(rustix::process::Signal::TERM).exits(0).json();
        assert_eq!(summary["limits"][limit]["spent_by_job"]["traffic"], spent, "{vendor}");
    }
}
