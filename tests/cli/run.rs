//! `run`: what reaches the wire, and what is said of it.

use std::collections::HashSet;
use std::time::Duration;

use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};
use serde_json::json;

use crate::support::{Home, Message, SECRET, Stub, one_job, reply};

const STREAM: &str = "mix = { op = 1 }\nclient = \"single-shot\"";
const PARTNER: &str = "[api]\npreset = \"partner\"\n[keys.main]\nenv = \"API_KEY\"\n";

fn posts(stub: &Stub) -> Vec<Message> {
    stub.seen().into_iter().filter(|request| !request.first_line.starts_with("GET")).collect()
}

fn with_catalog(kind: &'static str) -> Stub {
    Stub::new(move |_, _| reply(200, "", &json!([{ "name": "contacts.get", "kind": kind }]).to_string()))
}

#[test]
fn an_overload_of_the_mock_fails_and_writes_every_file() {
    let home = one_job("[api.limits.few]\nrate = \"10/h\"", &format!("stages = [{{ burst = 25 }}]\n{STREAM}"));
    let ended = home.run("run scenario.toml --json --out out").exits(1).says("Sending 25 reads to the embedded mock.");
    let summary = ended.json();
    assert_eq!(
        summary["calls"],
        json!({ "offered": 25, "succeeded": 10, "failed": 0, "abandoned": 15, "unsent": 0, "unfinished": 0 })
    );
    assert_eq!(
        (&summary["limits"]["few"]["refused"], &summary["verdicts"]["budget"]["verdict"]),
        (&json!(15), &json!("fail"))
    );
    assert_eq!(
        home.rows("out/attempts.csv").iter().filter(|row| row["limit"] == "few" && row["status"] == "429").count(),
        15
    );
    let mut files: Vec<_> =
        std::fs::read_dir(home.path("out")).unwrap().map(|file| file.unwrap().file_name()).collect();
    files.sort();
    let expected = "attempts.csv junit.xml latency.hlog latency.svg limit-few.svg report.html summary.json timeline.csv traffic.svg";
    assert_eq!(files.join(" ".as_ref()), expected);
}

#[test]
fn the_latency_log_holds_every_call_by_job_operation_and_kind() {
    use base64::Engine;
    let home = one_job("duration = \"1500ms\"", &format!("rate = \"20/s\"\n{STREAM}"));
    home.run("run scenario.toml --out out").exits(0);
    let (log, mut counts) = (home.read("out/latency.hlog"), std::collections::BTreeMap::<_, u64>::new());
    for entry in IntervalLogIterator::new(log.as_bytes()) {
        let LogEntry::Interval(interval) = entry.unwrap() else { continue };
        let bytes = base64::prelude::BASE64_STANDARD.decode(interval.encoded_histogram()).unwrap();
        let histogram =
            hdrhistogram::serialization::Deserializer::new().deserialize::<u64, _>(&mut bytes.as_slice()).unwrap();
        *counts.entry(interval.tag().map_or("", |tag| tag.as_str())).or_default() += histogram.len();
    }
    assert_eq!(
        ["", "service", "job:load:call", "operation:op:call", "kind:read:service"].map(|tag| counts[tag]),
        [30; 5]
    );
}

#[test]
fn the_rate_is_the_total_whatever_the_concurrency_or_workers() {
    for (concurrency, workers) in [(1, 1), (50, 1), (50, 3)] {
        let (stub, home) = (
            Stub::ok(),
            one_job("duration = \"500ms\"", &format!("rate = \"40/s\"\nconcurrency = {concurrency}\n{STREAM}")),
        );
        let summary = home
            .run(&format!("run scenario.toml --json --out out --workers {workers} --target {}", stub.url))
            .exits(0)
            .json();
        let calls: HashSet<_> = home.rows("out/attempts.csv").into_iter().map(|row| row["call"].clone()).collect();
        assert_eq!((stub.seen().len(), calls.len(), &summary["calls"]["succeeded"]), (20, 20, &json!(20)));
    }
}

#[test]
fn a_stall_shows_in_the_latency_of_the_calls_behind_it() {
    let stub = Stub::new(|_, number| {
        std::thread::sleep(Duration::from_secs((number == 0).into()));
        reply(200, "", "{}")
    });
    let home = one_job("duration = \"500ms\"\ngrace = \"1m\"", &format!("rate = \"100/s\"\nconcurrency = 1\n{STREAM}"));
    let latency = &home.run(&format!("run scenario.toml --json --target {}", stub.url)).exits(0).json()["latency_ms"];
    let (call, service) = (latency["call"]["p50"].as_f64().unwrap(), latency["service"]["p50"].as_f64().unwrap());
    assert!(call >= 740.0 && call > service + 500.0, "{call} {service}");
}

#[test]
fn a_shortfall_is_counted_and_fails_the_run() {
    let stub = Stub::raw(|_, _, _| true);
    let home =
        one_job("duration = \"400ms\"\ngrace = \"400ms\"", &format!("rate = \"50/s\"\nconcurrency = 2\n{STREAM}"));
    let ended = home.run(&format!("run scenario.toml --json --target {}", stub.url)).exits(1).says("still queued");
    assert_eq!(
        ended.json()["calls"],
        json!({ "offered": 20, "succeeded": 0, "failed": 0, "abandoned": 0, "unsent": 18, "unfinished": 2 })
    );
    // The calls that were never sent waited from 420 ms up; the two that were sent, about 800.
    let latency = &ended.json()["latency_ms"]["call"];
    assert!(latency["p50"].as_f64().unwrap() + 150.0 < latency["max"].as_f64().unwrap(), "{latency}");
}

#[test]
fn a_refused_write_returns_after_its_wait_with_the_same_key_and_body() {
    let stub =
        Stub::new(|_, number| if number == 1 { reply(429, "Retry-After: 1.5\r\n", "") } else { reply(200, "", "{}") });
    let work = "[api.operations.\"contacts.create\"]\nbody = '{\"n\":{{counter}},\"id\":\"{{uuid}}\"}'\n[jobs.sync]\nkey = \"main\"\nwork = [{ op = \"contacts.create\", calls = 2 }]";
    let home = Home::with_scenario(&format!("{PARTNER}{work}"));
    let run = || {
        home.run(&format!("run scenario.toml --json --allow write --set api.rules.budget=advise --target {}", stub.url))
            .exits(0)
    };
    assert_eq!(run().json()["verdicts"]["idempotency-key"]["verdict"], "pass");
    run();
    let sent = posts(&stub);
    let keys: Vec<_> = sent.iter().map(|request| request.header("idempotency-key").unwrap()).collect();
    assert_eq!((keys[0], &sent[0].body), (keys[1], &sent[1].body));
    assert_eq!(keys.iter().collect::<HashSet<_>>().len(), 4, "each call of each run has its own key");
    assert!(sent[1].at - sent[0].at >= Duration::from_millis(1500) && sent[2].body.starts_with("{\"n\":2,"));
    assert_eq!(sent[0].header("authorization").unwrap(), format!("Bearer {SECRET}"));
}

#[test]
fn writes_and_deletes_each_need_consent() {
    let work = "[jobs.sync]\norder = \"sequence\"\nwork = [{ op = \"contacts.create\", calls = 1 }, { op = \"contacts.delete\", calls = 2 }]";
    let (stub, home) = (Stub::ok(), Home::with_scenario(&format!("{PARTNER}{work}")));
    for allow in ["", "--allow write", "--allow delete"] {
        home.run(&format!("run scenario.toml --target {} {allow}", stub.url))
            .exits(2)
            .says("1 write and 2 deletes to a real target");
    }
    assert!(stub.seen().is_empty() && !home.path("reports").exists());
}

#[test]
fn the_catalog_decides_what_an_operation_does() {
    let home = Home::with_scenario(&format!("{PARTNER}[jobs.sync]\nwork = [{{ op = \"contacts.get\", calls = 2 }}]"));
    let run = |stub: &Stub, more: &str| home.run(&format!("run scenario.toml --json --target {} {more}", stub.url));
    let (as_write, writes, deletes) =
        ("--allow write --set api.operations.contacts.get.kind=write", with_catalog("write"), with_catalog("delete"));
    run(&writes, "--allow write")
        .exits(2)
        .says("calls contacts.get a read, but the target's catalog says that it is a write");
    run(&deletes, as_write).exits(2).says("--allow delete");
    let down = Stub::new(|_, _| reply(503, "", ""));
    run(&down, "").exits(3).says("cannot confirm the operations' kinds");
    assert!([writes, deletes, down].iter().all(|stub| posts(stub).is_empty()));
    assert_eq!(run(&with_catalog("read"), as_write).exits(0).json()["kinds"]["read"]["calls"]["succeeded"], 2);
}

#[test]
fn the_catalog_cannot_take_an_operation_past_its_guards() {
    let api = "[api.operations.\"contacts.get\"]\nkind = \"write\"\nbody = \"{{row.id}}\"\nrows_file = \"ids.csv\"\n";
    let home =
        Home::with_scenario(&format!("{PARTNER}{api}[jobs.sync]\nwork = [{{ op = \"contacts.get\", calls = 2 }}]"));
    home.write("ids.csv", "id\n7\n8\n");
    let run = |stub: &Stub, more: &str| {
        home.run(&format!("run scenario.toml --allow write,delete --target {} {more}", stub.url))
    };
    let [reads, writes, deletes] = ["read", "write", "delete"].map(with_catalog);
    run(&deletes, "").exits(2).says("set kind = \"delete\"");
    run(&writes, "--set api.operations.contacts.get.kind=delete").exits(2).says("set kind = \"write\"");
    run(&reads, "--cap write=1").exits(2).says("set kind = \"read\"");
    let elsewhere = Stub::new(|_, _| reply(200, "", r#"{"data":[{"name":"contacts.get","kind":"delete"}]}"#));
    run(&elsewhere, "").exits(3).says("not where `api.catalog.list`");
    assert!([reads, writes, deletes, elsewhere].iter().all(|stub| posts(stub).is_empty()));
}

#[test]
fn operations_on_one_path_keep_their_kinds() {
    let operation = |name, kind| format!("[api.operations.{name}]\nkind = \"{kind}\"\npath = \"/graphql\"\n");
    let home = Home::with_scenario(&format!(
        "[api.limits.writes]\nrate = \"2/h\"\nkinds = [\"write\"]\n{}{}[jobs.sync]\nclient = \"single-shot\"\n\
         order = \"sequence\"\nwork = [{{ op = \"query\", calls = 4 }}, {{ op = \"mutate\", calls = 5 }}]",
        operation("query", "read"),
        operation("mutate", "write")
    ));
    assert_eq!(home.run("run scenario.toml --json").exits(1).json()["limits"]["writes"]["refused"], 3);
    for command in ["mock scenario.toml", "check scenario.toml -- true"] {
        home.run(command).exits(2).says("query and mutate have the same method and path");
    }
}

#[test]
fn the_mocks_refusals_count_whatever_they_look_like() {
    let api = "[api]\nstatus = 200\nrefused_when = [{ status = 200, body = \"THROTTLED\" }]\n[api.limits.few]\nrate = \"2/h\"";
    let home = one_job(api, "client = \"single-shot\"\nwork = [{ op = \"op\", calls = 5 }]");
    assert_eq!(home.run("run scenario.toml --json").exits(1).json()["attempts"]["throttled"], 3);
}

#[test]
fn a_deadline_that_was_never_reached_is_no_pass() {
    let home = one_job("[expect]\nlost = \"100%\"", "deadline = \"1h\"\nwork = [{ op = \"op\", calls = 5 }]");
    home.run("run scenario.toml --cap 2").exits(3).says("in this run, --cap was reached");
    one_job("[expect]\nlost = \"100%\"", "work = [{ op = \"op\", calls = 5 }]")
        .run("run scenario.toml --cap 0")
        .exits(3);
    let late = one_job("duration = \"1s\"", &format!("stages = [{{ duration = \"5s\" }}, {{ burst = 1 }}]\n{STREAM}"));
    late.run("run scenario.toml").exits(2).says("ends before any stage offers a call");
}

#[test]
fn a_delete_takes_each_id_once_and_lists_what_is_left() {
    let api = "[api.operations.erase]\nkind = \"delete\"\nmethod = \"DELETE\"\npath = \"/people/{{row.id}}\"\nrows_file = \"ids.csv\"\n";
    let jobs = "[jobs.batch]\nwork = [{ op = \"erase\", calls = 2 }]\n[jobs.stream]\nmix = { erase = 1 }\nstages = [{ burst = 5 }]";
    let stub = Stub::new(|request, _| reply(if request.target() == "/people/c" { 404 } else { 204 }, "", ""));
    let home = Home::with_scenario(&format!("{api}{jobs}"));
    home.write("ids.csv", "ID;Name\r\na;Ann\r\nb;Bo\r\na;Ann\r\nc;Cy\r\n");
    let run = |more: &str| home.run(&format!("run scenario.toml --json --allow delete --target {} {more}", stub.url));
    run("--set jobs.batch.work.0.calls=4").exits(2).says("has 3 distinct rows");
    assert_eq!(run("--out out").exits(1).says("the ids to delete ran out").json()["calls"]["unsent"], 4);
    let mut paths: Vec<_> = stub.seen().iter().map(|request| request.target().to_owned()).collect();
    paths.sort();
    assert_eq!(paths, ["/people/a", "/people/b", "/people/c"]);
    assert_eq!(home.read("out/leftovers.csv"), "operation,row,column,value\nerase,3,id,c\n");
}

#[test]
fn a_cap_holds_calls_back_and_says_so() {
    let (stub, home) = (Stub::ok(), one_job("", "work = [{ op = \"op\", calls = 1000000 }]"));
    let ended = home
        .run(&format!("run scenario.toml --json --cap read=3 --target {}", stub.url))
        .exits(1)
        .says("at most 3 reads");
    assert_eq!((stub.seen().len(), &ended.json()["calls"]["unsent"]), (3, &json!(999_997)));
}

#[test]
fn an_empty_balance_or_a_rejected_key_stops_the_run() {
    for (status, reason) in [(402, "balance"), (401, "rejected key main")] {
        let stub = Stub::new(move |_, number| reply(if number < 3 { 200 } else { status }, "", ""));
        let home = one_job("[expect]\nlost = \"100%\"", "work = [{ op = \"op\", calls = 50 }]");
        home.run(&format!("run scenario.toml --target {}", stub.url)).exits(1).says(reason);
        assert_eq!(stub.seen().len(), 4);
    }
}

#[test]
fn a_real_targets_refusals_go_to_their_limit_though_they_overtake_successes() {
    let home = one_job(
        "[api]\nlatency = \"700ms\"\n[api.limits.wide]\nrate = \"8/h\"\n[api.limits.tight]\nrate = \"5/min\"",
        &format!("stages = [{{ rate = \"40/s\", duration = \"500ms\" }}]\n{STREAM}"),
    );
    let (_mock, url) = home.mock("scenario.toml");
    let limits = &home.run(&format!("run scenario.toml --json --target {url}")).exits(1).json()["limits"];
    assert_eq!((&limits["tight"]["refused"], &limits["wide"]["refused"]), (&json!(15), &json!(0)));
}

#[test]
fn a_refusal_inside_a_200_is_no_success() {
    let stub = Stub::new(|_, number| {
        reply(200, "", if number % 2 == 0 { r#"{"errors":[{"code":"THROTTLED"}]}"# } else { "{}" })
    });
    let home = one_job(
        "[api]\nrefused_when = [{ status = 200, body = \"THROTTLED\" }]",
        "client = \"single-shot\"\nwork = [{ op = \"op\", calls = 10 }]",
    );
    let summary = home.run(&format!("run scenario.toml --json --target {}", stub.url)).exits(1).json();
    assert_eq!((&summary["attempts"]["throttled"], &summary["calls"]["succeeded"]), (&json!(5), &json!(5)));
}

#[test]
fn each_key_of_a_fleet_has_its_own_secret() {
    let home = Home::with_scenario(
        "[api.operations.op]\nkind = \"read\"\n[keys.fleet]\ncount = 2\nenv = \"KEYS\"\n[jobs.load]\nkey = \"fleet\"\nwork = [{ op = \"op\", calls = 2 }]",
    );
    let run = |variables: &[(&str, &str)]| {
        let stub = Stub::ok();
        let ended = crate::support::Running::start(
            home.command(["run", "scenario.toml", "--target", &stub.url]).envs(variables.to_vec()),
        )
        .wait();
        (
            ended.code.unwrap(),
            stub.seen()
                .iter()
                .map(|request| request.header("authorization").unwrap().to_owned())
                .collect::<Vec<_>>()
                .join(" "),
        )
    };
    for variables in [&[("KEYS", "k0, k1\n")][..], &[("KEYS", "k{n}")], &[("KEYS_0", "k0"), ("KEYS_1", "k1")]] {
        assert_eq!(run(variables), (0, "Bearer k0 Bearer k1".to_owned()));
    }
    assert_eq!([run(&[]), run(&[("KEYS", "only-one")])], [(2, String::new()), (2, String::new())]);
}

#[test]
fn an_earlier_run_is_never_overwritten() {
    let home = one_job("", "work = [{ op = \"op\", calls = 1 }]");
    home.write("out/notes.txt", "mine");
    home.run("run scenario.toml --out out").exits(2).says("never overwritten");
    (0..2).for_each(|_| drop(home.run("run scenario.toml").exits(0)));
    assert_eq!(std::fs::read_dir(home.path("reports")).unwrap().count(), 2);
}

#[test]
fn init_writes_a_scenario_that_runs_and_overwrites_nothing() {
    let home = Home::new();
    home.run("init").exits(0).says("compudime-shared-budgets A replacement key");
    home.run("init partner-paced-sync").exits(0);
    home.run("init partner-paced-sync").exits(2).says("already there");
    home.run("init partner-bust").exits(2).says("did you mean `partner-burst`?");
    let small = "--set jobs.sync.work.0.rows=400 --set jobs.sync.work.1.calls=2";
    assert_eq!(
        home.run(&format!("run partner-paced-sync.toml --json {small}")).exits(0).json()["calls"]["succeeded"],
        4
    );
}
