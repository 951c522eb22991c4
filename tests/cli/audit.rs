//! `audit`, from a file to its reports.

use std::fmt::Write;

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Home, SECRET, send};

const TWO_LIMITS: &str = r#"
[api.limits.short]
rate = "5/s"
algorithm = "sliding-log"
[api.limits.writes]
rate = "8/20s"
algorithm = "sliding-log"
kinds = ["write"]
[api.operations.list]
kind = "read"
[api.operations.update]
kind = "write"
[keys.main]
env = "API_KEY"
"#;

/// Bursts of a second, a job, a path, then so many successes and so many refusals.
fn log(bursts: &[(f64, &str, &str, usize, usize)]) -> String {
    let mut text = "time,job,key,path,status,latency_ms\n".to_owned();
    for &(start, job, path, passed, refused) in bursts {
        for turn in 0..passed + refused {
            let (time, status) =
                (1_800_000_000.001 + start + turn as f64 * 0.013, if turn < passed { 200 } else { 429 });
            writeln!(text, "{time:.3},{job},Bearer {SECRET},{path}?token={SECRET},{status},1").unwrap();
        }
    }
    text
}

fn incident() -> Home {
    let home = Home::with_scenario(TWO_LIMITS);
    let bursts = [
        (0.0, "sync", "/update", 5, 2),
        (2.0, "sync", "/update", 3, 1),
        (4.0, "report", "/list", 5, 2),
        (4.2, "webhook", "/update", 0, 3),
        (7.0, "webhook", "/list", 1, 1),
    ];
    home.write("log.csv", log(&bursts) + &format!("{SECRET} broke off\n"));
    home
}

#[test]
fn the_report_leads_with_who_used_each_budget() {
    let home = incident();
    insta::assert_snapshot!(home.run("audit log.csv --api scenario.toml --out out").exits(1).stdout);
    let causes: Vec<_> = (home.rows("out/causes.csv").iter())
        .map(|row| {
            ["line", "job", "key", "limit", "confidence", "top_user"].map(|column| row[column].as_str()).join(" ")
        })
        .collect();
    assert_eq!(causes.len(), 9);
    assert_eq!(causes[7..], ["22 webhook main writes certain sync", "24 webhook main  unexplained "]);
}

#[test]
fn no_output_holds_a_key_or_a_query() {
    let home = incident();
    for (args, out) in [("--api scenario.toml --out stated", "stated"), ("--out fitted", "fitted")] {
        let ended = home.run(&format!("audit log.csv --json {args}")).exits(1);
        let files = std::fs::read_dir(home.path(out)).unwrap().map(|file| home.read(file.unwrap().path()));
        assert!(files.chain([ended.stdout, ended.stderr]).all(|text| !text.contains(&SECRET[3..])));
    }
}

#[test]
fn the_mocks_own_attempts_are_all_explained() {
    let home = Home::with_scenario(&TWO_LIMITS.replace("5/s", "20/min").replace("8/20s", "8/h"));
    let (mock, url) = home.mock("scenario.toml");
    for turn in 0..90 {
        send(&url, if turn % 3 == 0 { "POST /update" } else { "POST /list" }, ["main", "other"][turn % 2], "");
    }
    let served = mock.stop(Signal::INT).json();
    let audited = home.run("audit served/attempts.csv --api scenario.toml --json --out out").exits(1).json();
    assert_eq!(audited["attempts"], served["attempts"]);
    assert_eq!((&audited["audit"]["explained"], &audited["audit"]["contradicted"]), (&json!(50), &json!(0)));
    for limit in ["short", "writes"] {
        assert_eq!(audited["limits"][limit]["refused"], served["limits"][limit]["refused"]);
    }
    assert_eq!(audited["keys"], served["keys"]);
}

#[test]
fn fitted_limits_and_the_traffic_are_scenarios() {
    let home = Home::new();
    let mut admitted = Vec::new();
    let requests = (0..200u32).map(|turn| {
        let time = f64::from(turn) * 0.11 + f64::from(turn * turn % 7) * 0.01;
        let has_room = admitted.iter().filter(|&&earlier| time - earlier < 2.0).count() < 6;
        admitted.extend(has_room.then_some(time));
        (time, "sync", "/orders/17", usize::from(has_room), usize::from(!has_room))
    });
    home.write("log.csv", log(&requests.collect::<Vec<_>>()).replace(",429,", ",503,"));
    home.run("audit log.csv --out blind").exits(3).says("pass --status 503");
    let fitted = home.run("audit log.csv --status 503 --json --out out").exits(1).json();
    assert!(home.read("out/api.toml").contains("rate = \"6/2s\""));
    let again = home.run("audit log.csv --api out/traffic.toml --json --out again").exits(1).json();
    assert_eq!(
        (&again["audit"]["explained"], &again["audit"]["unexplained"]),
        (&fitted["attempts"]["throttled"], &json!(0))
    );
    assert_eq!(again["operations"]["/orders/{id}"]["attempts"]["sent"], 200);
}

#[test]
fn a_fitted_limit_is_not_headlined_as_a_fact() {
    let home = Home::new();
    let requests = (0..30u32).map(|turn| {
        let has_room = turn % 13 < 10;
        (f64::from(turn) * 0.08, "sync", "/orders/17", usize::from(has_room), usize::from(!has_room))
    });
    home.write("log.csv", log(&requests.collect::<Vec<_>>()));
    home.run("audit log.csv --out out").exits(1).says("by a fitted limit of").says("does not settle");
}

#[test]
fn times_at_the_end_of_slow_requests_are_recognised() {
    let (home, mut text) = (Home::with_scenario(TWO_LIMITS), "timestamp,status,duration_ms,path\n".to_owned());
    for (burst, turn) in (0..6).flat_map(|burst| (0..7).map(move |turn| (burst, turn))) {
        let (status, latency) = if turn < 5 { (200, 400) } else { (429, 2) };
        writeln!(text, "{},{status},{latency},/list", 1_800_000_000_001u64 + burst * 3000 + turn * 10 + latency)
            .unwrap();
    }
    home.write("apm.csv", text);
    let explained = |flags| {
        home.run(&format!("audit apm.csv --api scenario.toml --json {flags}")).json()["audit"]["explained"].clone()
    };
    assert_eq!([explained("--out a"), explained("--out b --time-at start")], [12, 0]);
}

#[test]
fn a_403_is_a_refusal_only_by_its_body() {
    let home = Home::with_scenario(
        "[api]\ndefault_wait = \"60s\"\nrefused_when = [{ status = 403, body = \"secondary rate limit\" }]\n",
    );
    let entry = |second: u32, path: &str, status: u16, body: &str| {
        json!({
            "startedDateTime": format!("2027-01-13T10:00:0{second}.125Z"), "time": 20,
            "request": { "method": "GET", "url": format!("https://api.example.test{path}"), "headers": [] },
            "response": { "status": status, "headers": [], "content": { "text": body } },
        })
    };
    let entries = [
        entry(0, "/admin", 403, "Must have admin rights"),
        entry(1, "/search?q=a", 403, "You have exceeded a secondary rate limit"),
        entry(2, "/search?q=a", 200, "{}"),
    ];
    home.write("session.har", json!({ "log": { "entries": entries } }).to_string());
    let summary = home.run("audit session.har --api scenario.toml --json --out out").exits(1).json();
    assert_eq!(summary["attempts"]["throttled"], 1);
    let finding = &summary["verdicts"]["retry-after"];
    assert_eq!((&finding["verdict"], &finding["broken"]), (&json!("fail"), &json!(1)));
}

#[test]
fn several_files_and_standard_input_are_one_log() {
    let home = Home::with_scenario(TWO_LIMITS);
    home.write("a.csv", log(&[(0.0, "sync", "/list", 3, 0)]));
    let piped = std::fs::File::open(home.write("b.csv", log(&[(0.1, "report", "/list", 2, 1)]))).unwrap();
    let output =
        home.command("audit - a.csv --api scenario.toml --json --out out".split(' ')).stdin(piped).output().unwrap();
    let summary: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(summary["audit"]["limits"]["short"]["used_by"], json!({ "sync": 60.0, "report": 40.0 }));
    home.run("audit a.csv ./a.csv --out twice").exits(0).says("given twice");
}

#[test]
fn a_quiet_log_passes_only_if_it_was_read() {
    let home = Home::with_scenario(TWO_LIMITS);
    let quiet = log(&[(0.0, "sync", "/list", 4, 0)]);
    home.write("quiet.csv", &quiet);
    home.run("audit quiet.csv --api scenario.toml --out a").exits(0).says("None of 4 requests was refused");
    home.write("damaged.csv", quiet + "yesterday,sync,k,/list,429,1\n");
    let summary = home.run("audit damaged.csv --api scenario.toml --json --out b").exits(3).says("line 6").json();
    assert_eq!(summary["verdicts"]["budget"]["verdict"], "inconclusive");
}

#[test]
fn a_log_that_may_hide_refusals_does_not_pass() {
    let home = Home::with_scenario(TWO_LIMITS);
    for (out, status, why) in [("a", "503", "--status 503"), ("b", "", "--column status"), ("c", "0", "no answer to 2")]
    {
        home.write("log.csv", log(&[(0.0, "sync", "/list", 5, 2)]).replace(",429,", &format!(",{status},")));
        home.run(&format!("audit log.csv --api scenario.toml --out {out}")).exits(3).says("UNDECIDED").says(why);
    }
    home.write("log.csv", log(&[(0.0, "sync", "/list", 4, 1)]).replace(",429,", ",503,"));
    home.run("audit log.csv --api scenario.toml --status 429 --out d").exits(0);
}

#[test]
fn a_client_is_blamed_only_if_it_asked_for_more_than_the_policy_allows() {
    let home = Home::with_scenario(TWO_LIMITS);
    home.write("within.csv", log(&[(0.0, "sync", "/list", 0, 5), (60.0, "sync", "/list", 1, 4)]));
    home.run("audit within.csv --api scenario.toml --out a").exits(3).says("something else spent the budget");
    home.write("over.csv", log(&[(0.0, "sync", "/list", 0, 6)]));
    let summary = home.run("audit over.csv --api scenario.toml --json --out b").exits(1).json();
    assert_eq!(
        (&summary["audit"]["explained"], &summary["verdicts"]["budget"]["verdict"]),
        (&json!(0), &json!("fail"))
    );
}

#[test]
fn lost_calls_lie_between_every_guessed_retry_and_none() {
    let home = Home::with_scenario(TWO_LIMITS);
    // Three calls at once, refused and perhaps retried; two that surely were; and one that another job's call follows.
    let rows = [
        "0.0,500,hook,429,",
        "0.1,500,hook,429,",
        "0.2,500,hook,429,",
        "2.0,1,hook,200,",
        "2.1,1,hook,200,",
        "3.0,1,sync,429,a",
        "4.0,1,sync,429,a",
        "5.0,1,sync,200,a",
        "6.0,1,report,429,",
        "8.0,1,sync,200,",
    ];
    let rows = rows.map(|row| format!("180000000{row},POST /list\n")).concat();
    home.write("log.csv", format!("start,latency_ms,job,status,idempotency_key,request\n{rows}"));
    let audit = home.run("audit log.csv --api scenario.toml --json --out out").json()["audit"].take();
    let between = |least: u8, most: u8| json!({ "lost_at_least": least, "lost_at_most": most });
    assert_eq!(audit["lost_by_job"], json!({ "hook": between(1, 3), "report": between(1, 1) }));
    assert_eq!([&audit["lost_at_least"], &audit["lost_at_most"]], [2, 4]);
}

#[test]
fn a_late_retry_is_no_sure_loss_and_a_chance_repeat_no_sure_retry() {
    let home = Home::with_scenario(TWO_LIMITS);
    let cases = [("a", 300, [0, 0]), ("", 300, [0, 1]), ("", 120, [0, 1]), ("", 2, [0, 0])];
    for (out, (key, later, lost)) in cases.into_iter().enumerate() {
        let rows =
            [(0, 429), (later, 200)].map(|(at, status)| format!("{},{status},{key},GET /rows/7\n", 1_800_000_000 + at));
        home.write("log.csv", format!("start,status,idempotency_key,request\n{}", rows.concat()));
        let audit = home.run(&format!("audit log.csv --api scenario.toml --json --out {out}")).json()["audit"].take();
        assert_eq!([&audit["lost_at_least"], &audit["lost_at_most"]], lost, "{key:?} after {later} s");
    }
}

#[test]
fn an_error_status_that_the_stated_limits_explain_does_not_pass() {
    let home = Home::with_scenario("[api.limits.only]\nrate = '3/10s'");
    for (out, refused, code) in [("over", [3, 8, 13, 18, 23], 3), ("within", [0, 7, 9, 16, 23], 0)] {
        let status = |turn: u64| if refused.contains(&turn) { 400 } else { 200 };
        let gap = if code == 0 { 4000 } else { 100 };
        let rows = (0..25)
            .map(|turn| format!("{},{}\n", 1_800_000_000_001 + turn / 5 * 60_000 + turn % 5 * gap, status(turn)));
        home.write("log.csv", format!("start,status\n{}", rows.collect::<String>()));
        let run = home.run(&format!("audit log.csv --api scenario.toml --out {out}")).exits(code);
        run.says(if code == 0 { "None of 25" } else { "--status 400" });
    }
}

#[test]
fn a_log_that_cannot_be_read_leaves_nothing_behind() {
    let home = Home::new();
    home.write("empty.log", "");
    home.write("header.csv", "time,status\n");
    for (name, why) in
        [("empty.log", "it is empty"), ("header.csv", "no request"), ("absent.log", "cannot read absent.log")]
    {
        home.run(&format!("audit {name} --out out")).exits(2).says(why);
        assert!(!home.path("out").exists());
    }
}

#[test]
fn a_named_status_in_another_field_keeps_an_audit_from_passing() {
    let home = Home::new();
    let line =
        |upstream| format!("{{\"time\":1799834400,\"path\":\"/a\",\"status\":200,\"upstream_status\":{upstream}}}\n");
    home.write("log.jsonl", line(200) + &line(403));
    home.run("audit log.jsonl --status 403").exits(3).says("403 in another field");
    home.run("audit log.jsonl --status 503").exits(0);
}
