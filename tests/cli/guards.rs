//! Default settings that must never lose data, leak a secret or blame the wrong party.

use std::io::Write;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::Signal;

use crate::support::{Home, Running, Stub, eventually, exchange, one_job, reply, send};

#[test]
fn a_method_that_changes_data_needs_consent_whatever_its_kind() {
    let stub = Stub::ok();
    for (fields, needed) in [
        ("method = 'DELETE'", "delete"),
        ("method = 'put'", "write"),
        ("method = 'PATCH'", "write"),
        ("headers = { X-HTTP-Method-Override = 'DELETE' }", "delete"),
    ] {
        let home = Home::with_scenario(&format!(
            "[api.operations.op]\nkind = 'read'\n{fields}\n[jobs.j]\nwork = [{{ op = 'op', calls = 1 }}]"
        ));
        home.run(&format!("run scenario.toml --target {}", stub.url)).exits(2).says(&format!("--allow {needed}"));
    }
    let home = Home::with_scenario("[api.operations.item]\nkind = 'read'\npath = '/items/{id}'");
    home.run(&format!("probe {}/c --method DELETE --yes", stub.url)).exits(2).says("--allow delete");
    let (_mock, url) = home.mock(&format!("scenario.toml --upstream {} --allow write", stub.url));
    assert_eq!(send(&url, "DELETE /items/7", "k", "").target(), "403");
    assert_eq!(send(&url, "GET /items/7", "k", "X-HTTP-Method-Override: delete\r\n").target(), "403");
    assert_eq!(send(&url, "GET /items/%2e%2e", "k", "").target(), "502");
    assert!(stub.seen().is_empty());
    assert_eq!(send(&url, "PUT /items/7", "k", "").target(), "200");
}

#[test]
fn an_unreadable_catalog_forwards_nothing() {
    let errors = [r#"{"operations":[{"name":"contacts.g"#, r#"{"ok":false}"#, r#"{"errors":[{"code":7}]}"#];
    for answer in
        [500, 401, 400].map(|status| reply(status, "", "{}")).into_iter().chain(errors.map(|body| reply(200, "", body)))
    {
        let stub = Stub::new(move |_, _| answer.clone());
        for command in ["mock partner", "check partner"] {
            let program = if command.starts_with("check") { "-- true" } else { "" };
            Home::new().run(&format!("{command} --upstream {} {program}", stub.url)).exits(3).says("cannot confirm");
        }
    }
}

#[test]
fn a_manifest_takes_no_secret_from_a_flag_or_a_file() {
    let home = one_job("duration = '1s'", "rate = '1/s'\nmix = { op = 1 }");
    let manifest = |more: &str| home.run(&format!("kubernetes scenario.toml --shards 1 --image image {more}"));
    for flags in [
        "--set api.headers.X-Tenant=Zq85xk",
        "--set api.operations.op.query={t=\"Zq85xk\"}",
        "--set api.operations.op.body={\"password\":\"Zq85xk\"}",
        "--target https://api.example.test/hooks/T01Zq85xk",
    ] {
        let refused = manifest(flags).exits(2).says("a manifest is no place");
        assert!(!(refused.stdout + &refused.stderr).contains("Zq85xk"));
    }
    manifest("--set api.headers.X-Tenant={{env.TENANT}} --target https://api.example.test/v1")
        .exits(0)
        .says("example.test/v1");
}

#[test]
fn a_folder_belongs_to_one_command_and_an_interrupted_audit_leaves_nothing() {
    let home = one_job("", "work = [{ op = 'op', calls = 1 }]");
    let (log, mut writer) = std::io::pipe().unwrap();
    let audit = Running::start_with(&mut home.command("audit - --api partner --out out".split(' ')), Stdio::from(log));
    writer.write_all(b"time,status\n").unwrap();
    // The folder is made just before it is locked.
    eventually(|| home.path("out").exists());
    std::thread::sleep(Duration::from_millis(200));
    home.run("run scenario.toml --out out").exits(2).says("another command is using it");
    audit.stop(Signal::TERM).exits(143);
    assert!(!home.path("out").exists());
}

#[test]
fn an_empty_idempotency_key_is_no_key() {
    let home = Home::with_scenario("[api.operations.op]\nkind = 'write'\nanswer = { body = '{{counter}}' }");
    let (_mock, url) = home.mock("scenario.toml");
    assert_eq!([0, 1].map(|_| send(&url, "POST /op", "k", "Idempotency-Key: \r\n").body), ["1", "2"]);
}

#[test]
fn the_order_of_settings_does_not_change_the_fingerprint() {
    let flags = ["seed=2", "grace=3s", "api.limits.day.rate=9/day", "api.limits.hour.rate=5/h"].map(str::to_owned);
    let fingerprint = |flags: Vec<String>| quotabench::scenario::load("partner", &flags).unwrap().fingerprint();
    assert_eq!(fingerprint(flags.to_vec()), fingerprint(flags.into_iter().rev().collect()));
}

#[test]
fn our_own_pause_is_not_the_servers() {
    let (stub, home) =
        (Stub::ok(), one_job("duration = '3s'", "rate = '20/s'\nmix = { op = 1 }\n[expect]\np99 = '<500ms'"));
    let run = home.start(&format!("run scenario.toml --target {}", stub.url));
    eventually(|| !stub.seen().is_empty());
    run.signal(Signal::STOP);
    std::thread::sleep(Duration::from_millis(1200));
    run.stop(Signal::CONT).exits(3).says("quotabench itself was paused");
}

#[test]
fn a_bound_with_no_answer_does_not_hold() {
    let stub = Stub::raw(|_, _, _| false);
    let home =
        one_job("", "work = [{ op = 'op', calls = 3 }]\n[expect]\np99 = '<5s'\nthrottled = '<=1'\nlost = '100%'");
    let summary = home.run(&format!("run scenario.toml --json --target {}", stub.url)).exits(3).json();
    let results: Vec<_> = summary["expectations"].as_array().unwrap().iter().map(|bound| &bound["result"]).collect();
    assert_eq!(results, ["unknown", "unknown", "held"]);
}

#[test]
fn a_wait_that_was_kept_and_proved_too_short_is_the_servers_fault() {
    let stub =
        Stub::new(|_, number| if number < 2 { reply(429, "Retry-After: 1\r\n", "") } else { reply(200, "", "") });
    let home = one_job("[api.client]\njitter = '0s'\nfirst_wait = '10ms'", "work = [{ op = 'op', calls = 1 }]");
    home.run(&format!("run scenario.toml --target {}", stub.url)).says("The server's wait was too short 1 time");
}

#[test]
fn a_read_that_raced_a_closing_connection_is_not_lost() {
    let stub = Stub::raw(|_, number, stream| number != 1 && stream.write_all(reply(200, "", "").as_bytes()).is_ok());
    let home = one_job("", "work = [{ op = 'op', calls = 2 }]");
    let run = home.run(&format!("run scenario.toml --json --set api.operations.op.method=GET --target {}", stub.url));
    assert_eq!(run.exits(0).json()["faults"], serde_json::json!({ "closed": 1 }));
}

#[test]
fn a_read_that_raced_a_closing_connection_is_not_lost_in_a_proxy() {
    for command in ["mock", "pace"] {
        let stub =
            Stub::raw(|_, number, stream| number != 1 && stream.write_all(reply(200, "", "").as_bytes()).is_ok());
        let home = Home::with_scenario("[api]");
        let mut proxy =
            home.start(&format!("{command} scenario.toml --json --listen 127.0.0.1:0 --upstream {}", stub.url));
        let url = proxy.url_after(if command == "mock" { "Serving" } else { "Pacing" });
        assert_eq!([0, 1].map(|_| send(&url, "GET /a", "k", "").target().to_owned()), ["200", "200"], "{command}");
        let sent = proxy.stop(Signal::TERM).json()["attempts"]["sent"].clone();
        assert_eq!((stub.seen().len(), sent), (3, if command == "mock" { 2 } else { 3 }.into()));
    }
}

#[test]
fn a_delete_needs_consent_however_it_is_spelt() {
    let home = Home::with_scenario(
        "[api.operations]\nthing = { kind = 'read', path = '/v1/{thing}' }\npurge = { kind = 'delete', method = 'GET', path = '/v1/purge' }\n\
         query = { kind = 'read', path = '/graphql' }\ndel = { kind = 'delete', path = '/graphql', match = { '$.operationName' = 'Del' } }",
    );
    let stub = Stub::ok();
    let (_mock, url) = home.mock(&format!("scenario.toml --upstream {} --allow write", stub.url));
    let status = |(line, body): (&str, &str)| {
        let request = format!("{line} HTTP/1.1\r\nHost: mock\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        exchange(&url, request).unwrap().target().to_owned()
    };
    for request in [
        ("GET /v1/%70urge", ""),
        ("GET //v1//Purge;a=1", ""),
        ("GET /v1/a?_method=delete", ""),
        ("POST /v1/a", "a=1&_method=DELETE"),
        ("POST /graphql", r#"[{"operationName":"List"},{"operationName":"Del"}]"#),
    ] {
        assert_eq!(status(request), "403", "{request:?}");
    }
    assert!(stub.seen().is_empty());
    assert_eq!(
        [("GET //v1/A?method=DELETE", ""), ("POST /graphql", r#"[{"operationName":"List"}]"#)].map(status),
        ["200", "200"]
    );
}

const LOOK_AND_DELETE: &str = "[api.operations]
look = { kind = 'read', method = 'GET', path = '/t/{{row.id}}', rows_file = 'ids.csv', capture = { id = '$.id' } }
remove = { kind = 'delete', method = 'DELETE', WHICH }
[flows.sweep]
steps = ['look', 'remove', 'look']
[jobs.j]
order = 'sequence'
work = [{ op = 'look', calls = 1 }, { op = 'sweep', calls = 2 }]
";

#[test]
fn a_flow_deletes_the_row_that_it_looked_at_or_is_refused() {
    let stub = Stub::new(|_, _| reply(200, "", r#"{"id":7}"#));
    let run = |delete: &str, ids: &str| {
        let home = Home::with_scenario(&LOOK_AND_DELETE.replace("WHICH", delete));
        home.write("ids.csv", ids);
        home.run(&format!("run scenario.toml --allow delete --target {}", stub.url))
    };
    let (by_row, by_answer) = ("path = '/t/{{row.id}}', rows_file = 'ids.csv'", "path = '/t/{{flow.id}}'");
    run(by_row, "id\na1\na1\nb2\nc3\n").exits(2).says("remove the repeats");
    run(by_answer, "id\na1\nb2\nTotal\n").exits(2).says("chooses what a flow deletes");
    assert!(stub.seen().is_empty());
    run(by_row, "id\na1\nb2\nc3\n").exits(0);
    let asked: Vec<_> = stub.seen().iter().map(|request| request.first_line.replace(" HTTP/1.1", "")).collect();
    assert_eq!(asked[1..], ["GET /t/a1", "DELETE /t/a1", "GET /t/a1", "GET /t/b2", "DELETE /t/b2", "GET /t/b2"]);
}

#[test]
fn a_manifest_takes_no_secret_that_a_request_has_written_out() {
    let manifest = |fields: &str| {
        let home = Home::with_scenario(&format!(
            "[api.operations.op]\nkind = 'read'\n{fields}\n[jobs.j]\nwork = [{{ op = 'op', calls = 1 }}]"
        ));
        home.write("body.xml", "<login><password>Zq85xk</password></login>");
        home.write("rows.csv", "partner\nZq85xk\n");
        home.run("kubernetes scenario.toml --shards 1 --image image")
    };
    for fields in [
        r#"body = '{"client_secret": "Zq85xk"}'"#,
        "body = 'a=1&refresh_token=Zq85xk'",
        "body_file = 'body.xml'",
        "path = '/a?token=Zq85xk'",
        "rows_file = 'rows.csv'\nheaders = { X-Partner-Token = '{{row.partner}}' }",
    ] {
        let refused = manifest(fields).exits(2).says("a manifest is no place");
        assert!(!(refused.stdout + &refused.stderr).contains("Zq85xk"));
    }
    manifest(r#"body = '{"max_tokens": "9", "author": "Ann", "password": "{{env.PASSWORD}}"}'"#).exits(0);
}

#[test]
fn leftovers_hold_nothing_that_is_sent_as_a_credential() {
    let home = Home::with_scenario(
        "[api.operations]\nmake = { kind = 'write', capture = { id = '$.id', sid = '$.sid' } }\n\
         undo = { kind = 'delete', path = '/t/{{flow.id}}', body = '{\"password\":\"{{flow.sid}}\"}' }\n\
         [flows.both]\nsteps = ['make', 'undo']\n[jobs.j]\nwork = [{ op = 'both', calls = 1 }]",
    );
    let stub = Stub::new(|_, number| reply(if number == 0 { 201 } else { 500 }, "", r#"{"id":41,"sid":"Zq85xk"}"#));
    home.run(&format!("run scenario.toml --out out --allow write,delete --target {}", stub.url));
    assert_eq!(home.read("out/leftovers.csv"), "operation,row,column,value\nmake,1,id,41\nmake,1,sid,[masked]\n");
}

#[test]
fn a_proxys_own_pause_is_not_the_upstreams() {
    let stub = Stub::raw(|_, _, _| false);
    let home = Home::with_scenario("[api]");
    let mut pace = home.start(&format!("pace scenario.toml --listen 127.0.0.1:0 --upstream {}", stub.url));
    assert_eq!(send(&pace.url_after("Pacing"), "POST /a", "k", "").target(), "502");
    pace.signal(Signal::STOP);
    std::thread::sleep(Duration::from_millis(1300));
    pace.signal(Signal::CONT);
    let ended = pace.stop(Signal::TERM).exits(3).says("quotabench itself was paused");
    assert!(!ended.stdout.contains("SERVER"), "{}", ended.stdout);
}

#[test]
fn an_error_does_not_quote_a_secret_that_was_put_in_the_wrong_place() {
    for (scenario, flags) in [
        ("[api]\n[keys.k]\nvalue = 'Zq85xk'", ""),
        ("[api]\nheaders = 'X: Zq85xk'", ""),
        ("[api]", "--set keys.k=Zq85xk"),
    ] {
        let refused = Home::with_scenario(scenario).run(&format!("run scenario.toml {flags}")).exits(2);
        assert!(!refused.stderr.contains("Zq85xk"), "{}", refused.stderr);
    }
}

#[test]
fn a_signal_ends_a_command_that_waits_for_its_input() {
    let home = one_job("", "work = [{ op = 'op', calls = 1 }]");
    let pipe = home.path("pipe");
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    for command in [
        "run ./pipe",
        "kubernetes ./pipe --shards 1 --image image",
        "mock scenario.toml --tls-cert pipe --tls-key pipe",
        "probe https://127.0.0.1:9 --body-file pipe",
        "run scenario.toml --target https://127.0.0.1:9 --ca pipe",
    ] {
        let running = home.start(command);
        // This returns once the command has opened the other end.
        let _writer = std::fs::File::options().write(true).open(&pipe).unwrap();
        running.stop(Signal::TERM).exits(143);
    }
    assert!(!home.path("reports").exists());
}

#[test]
fn a_bound_on_requests_does_not_hold_without_any() {
    let home = Home::with_scenario("[api]\nlimits.all.rate = '9/s'\n[expect]\nrequests = '<=10'");
    let (mock, _) = home.mock("scenario.toml");
    assert_eq!(mock.stop(Signal::TERM).exits(3).json()["expectations"][0]["result"], "unknown");
}

#[test]
fn calls_that_an_interrupt_kept_back_are_no_failure() {
    let (home, stub) = (one_job("", "pace = '2/s'\nwork = [{ op = 'op', calls = 500 }]"), Stub::ok());
    let running = home.start(&format!("run scenario.toml --out out --target {}", stub.url));
    eventually(|| !stub.seen().is_empty());
    running.stop(Signal::INT).exits(130);
    assert!(!home.read("out/junit.xml").contains("<failure"));
    home.run("report out").exits(3);
}

#[test]
fn a_probe_that_was_paused_with_a_request_in_flight_concludes_nothing() {
    let (go_on, told) = std::sync::mpsc::channel::<()>();
    let told = std::sync::Mutex::new(told);
    let stub = Stub::new(move |_, _| {
        let _ = told.lock().unwrap().recv();
        reply(200, "", "{}")
    });
    let home = Home::new();
    let running = home.start(&format!("probe {} --max-requests 5 --yes", stub.url));
    eventually(|| !stub.seen().is_empty());
    running.signal(Signal::STOP);
    std::thread::sleep(Duration::from_millis(1200));
    running.signal(Signal::CONT);
    drop(go_on);
    running.wait().exits(3).says("quotabench itself was paused");
}
