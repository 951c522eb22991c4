//! Hostile servers, interruptions and a failing machine: a clear message, the right exit code, and all results so far.

use std::io::Write;
use std::process::{Command, Stdio};

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Ended, Home, Running, SECRET, Stub, eventually, one_job, reply};

const STREAM: &str = "mix = { op = 1 }\nclient = \"single-shot\"";

/// Runs the binary under a shell's `ulimit`.
fn limited(home: &Home, limit: &str, args: &str) -> Ended {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("ulimit {limit} && exec \"$0\" {args}"), env!("CARGO_BIN_EXE_quotabench")]);
    Running::start(shell.current_dir(home.path("")).env("API_KEY", SECRET)).wait()
}

#[test]
fn an_interrupt_during_a_wait_leaves_a_partial_report() {
    for (signal, code) in [(Signal::INT, 130), (Signal::TERM, 143)] {
        let stub =
            Stub::new(|_, number| if number < 3 { reply(200, "", "") } else { reply(429, "Retry-After: 600\r\n", "") });
        let home = one_job("", "work = [{ op = \"op\", calls = 10 }]");
        let run = home.start(&format!("run scenario.toml --json --out out --target {}", stub.url));
        eventually(|| stub.seen().len() == 4);
        let summary = run.stop(signal).exits(code).json();
        assert_eq!(
            summary["calls"],
            json!({ "offered": 10, "succeeded": 3, "failed": 0, "abandoned": 0, "unsent": 6, "unfinished": 1 })
        );
        assert_eq!((&summary["complete"], home.rows("out/attempts.csv").len()), (&json!(false), 4));
        assert!(home.read("out/report.html").to_lowercase().contains("partial"));
    }
}

#[test]
fn a_second_interrupt_gives_up_the_attempts_in_flight() {
    let (stub, home) =
        (Stub::raw(|_, _, _| true), one_job("grace = \"1h\"\ntimeout = \"1h\"", "work = [{ op = \"op\", calls = 1 }]"));
    let mut run = home.start(&format!("run scenario.toml --json --target {}", stub.url));
    eventually(|| stub.seen().len() == 1);
    run.signal(Signal::INT);
    run.line_with("Stopping");
    assert_eq!(run.stop(Signal::INT).exits(130).json()["faults"], json!({ "cancelled": 1 }));
}

#[test]
fn a_full_disk_stops_the_run_and_still_gives_the_counts() {
    let (stub, home) = (Stub::ok(), one_job("duration = \"10m\"", &format!("rate = \"500/s\"\n{STREAM}")));
    let ended = limited(&home, "-f 40", &format!("run scenario.toml --json --target {}", stub.url))
        .exits(3)
        .says("cannot write the results: attempts.csv");
    assert_eq!(
        (&ended.json()["complete"], &ended.json()["attempts"]["sent"]),
        (&json!(false), &json!(stub.seen().len()))
    );
}

#[test]
fn too_few_file_descriptors_are_not_blamed_on_the_server() {
    let (stub, home) = (
        Stub::raw(|_, _, _| true),
        one_job(
            "timeout = \"500ms\"\nexpect = { lost = \"100%\", p99 = \"<1h\" }",
            &format!("stages = [{{ burst = 100 }}]\n{STREAM}"),
        ),
    );
    let summary = limited(&home, "-n 48", &format!("run scenario.toml --json --target {}", stub.url))
        .exits(3)
        .says("ulimit -n")
        .json();
    assert_eq!(
        (&summary["faults"]["local"], &summary["generator_bound"]),
        (&json!(100 - stub.seen().len()), &json!(true))
    );
}

#[test]
fn a_generator_that_was_held_up_passes_no_latency_bound() {
    let (stub, home) =
        (Stub::ok(), one_job("duration = \"2s\"\nexpect.p99 = \"<1h\"", &format!("rate = \"50/s\"\n{STREAM}")));
    let run = home.start(&format!("run scenario.toml --json --target {}", stub.url));
    eventually(|| !stub.seen().is_empty());
    run.signal(Signal::STOP);
    std::thread::sleep(std::time::Duration::from_millis(600));
    let summary = run.stop(Signal::CONT).exits(3).says("generator").json();
    assert_eq!((&summary["generator_bound"], &summary["calls"]["succeeded"]), (&json!(true), &json!(100)));
}

#[test]
fn a_closed_pipe_loses_neither_the_files_nor_the_verdict() {
    let home =
        one_job("[api.limits.few]\nrate = \"1/h\"", "client = \"single-shot\"\nwork = [{ op = \"op\", calls = 2 }]");
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = home.command(["run", "scenario.toml", "--out", "out"]);
    let status = command.stdin(Stdio::null()).stdout(writer.try_clone().unwrap()).stderr(writer).status().unwrap();
    assert_eq!((status.code(), home.path("out/report.html").exists()), (Some(1), true));
}

#[test]
fn odd_waits_are_named_and_neither_hang_nor_spin() {
    for (wait, requests) in
        [("9999999999", 1), ("999999999999999999999999999999", 1), ("-1", 2), ("NaN", 2), ("1e309", 2)]
    {
        let stub = Stub::new(move |_, _| reply(429, &format!("Retry-After: {wait}\r\n"), ""));
        let home = one_job(
            "api.client = { attempts = 2, first_wait = \"100ms\", jitter = \"0s\" }",
            "work = [{ op = \"op\", calls = 1 }]",
        );
        let ended = home
            .run(&format!("run scenario.toml --json --target {}", stub.url))
            .exits(1)
            .says(&format!("Retry-After: \"{wait}\""));
        assert_eq!((stub.seen().len(), &ended.json()["calls"]["abandoned"]), (requests, &json!(1)), "{wait}");
    }
}

#[test]
fn a_secret_reaches_no_output_wherever_it_was_put() {
    let stub = Stub::raw(|request, number, stream| {
        let echo = format!("Retry-After: {SECRET}\r\nLocation: /{SECRET}\r\n");
        stream
            .write_all(reply([429, 500, 302][number % 3], &echo, &format!("{:?}", request.headers)).as_bytes())
            .is_ok()
    });
    let home = one_job(
        "api.headers.X-Token = \"{{env.API_KEY}}\"",
        "client = \"single-shot\"\nwork = [{ op = \"op\", calls = 3 }]",
    );
    let in_url = |url: &str| format!("{}/{SECRET}?token={SECRET}", url.replace("//", &format!("//user:{SECRET}@")));
    let targets =
        [(in_url(&stub.url), 1), (in_url(&stub.url.replace("http", "https")), 1), (in_url("ftp://127.0.0.1"), 2)];
    for (index, (target, code)) in targets.into_iter().enumerate() {
        let ended =
            home.run(&format!("run scenario.toml --json --set timeout=1s --out {index} --target {target}")).exits(code);
        let files = std::fs::read_dir(home.path(index.to_string()))
            .into_iter()
            .flatten()
            .map(|file| home.read(file.unwrap().path()));
        assert!(files.chain([ended.stdout, ended.stderr]).all(|text| !text.contains(SECRET)), "{index}");
    }
    assert_eq!(stub.seen()[0].header("x-token"), Some(SECRET));
}

#[test]
fn absurd_scenarios_are_refused_with_a_short_message() {
    let home = Home::new();
    for content in
        [format!("a = {}", "[".repeat(100_000)).into_bytes(), Vec::new(), (0..=255).collect(), vec![b'#'; 2 << 20]]
    {
        home.write("bad.toml", content);
        assert!(home.run("run bad.toml").exits(2).says("bad.toml").stderr.len() < 500);
    }
}
