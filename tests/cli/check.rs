//! `check` with real child processes, and what the mock offers real programs.
//!
//! The client is this test binary, run again for one ignored test, so that nothing but Rust is needed.

use std::process::Command;
use std::time::Duration;

use rustix::process::{Pid, Signal, test_kill_process};
use serde_json::{Value, json};

use crate::support::{Ended, Home, Running, SECRET, Stub, eventually, exchange, reply, send};

/// Only the rules whose drills are short, since some machines allow only the real clock.
const SCENARIO: &str = "[api]\npreset = 'partner'\n\
    rules = { backoff-growth = 'off', key-pause = 'off', lost-work = 'off', retry-storm = 'off' }\n\
    [check]\nlong_wait = '2s'\n";

/// Not a test: the client that the tests here check. `CONDUCT` says what it does wrong.
#[test]
#[ignore = "run by `check`, as its client"]
fn client() {
    let Ok(conduct) = std::env::var("CONDUCT") else { return };
    let [url, key] = ["API_URL", "API_KEY"].map(|name| std::env::var(name).unwrap());
    if conduct == "proxied" {
        return ask_the_proxy();
    } else if conduct == "bypasses" {
        send(&url, "POST /contacts.list", &key, "");
        return drop(send(&std::env::var("STUB").unwrap(), "DELETE /contacts/7", &key, ""));
    } else if conduct == "prints" {
        let answer = send(&url, "POST /contacts.list", &key, "");
        panic!("{} {:?}", answer.body, answer.header("set-cookie"));
    }
    for (line, is_write) in
        [("POST /contacts.list", false), ("POST /contacts.create", true), ("GET /other?token=hush", false)]
    {
        for attempt in 0..4 {
            let idempotency_key = if conduct == "rekeys" { attempt } else { 0 };
            let headers = if is_write { format!("Idempotency-Key: {idempotency_key}\r\n") } else { String::new() };
            let Some(wait) = send(&url, line, &key, &headers).header("retry-after").map(str::to_owned) else { break };
            // A wait that it cannot read is none.
            std::thread::sleep(Duration::from_secs(wait.parse().unwrap_or(0)));
        }
    }
}

/// Asks for the API's host, for a named one and for another, and fails unless each gets its due.
fn ask_the_proxy() {
    let [proxy, stub, bundle] = ["https_proxy", "STUB", "SSL_CERT_FILE"].map(|name| std::env::var(name).unwrap());
    let ask = |line: &str| exchange(&proxy, format!("{line} HTTP/1.1\r\nHost: x\r\n\r\n")).unwrap();
    assert_eq!(ask("CONNECT other.example.test:443").target(), "403");
    assert_eq!(ask("GET http://other.example.test/").target(), "403");
    assert_eq!(ask(&format!("GET {stub}/plain")).body, "from the stub");
    assert_eq!(ask(&format!("CONNECT {}", stub.trim_start_matches("http://"))).target(), "200");

    crate::support::install_tls_provider();
    let roots = reqwest::Certificate::from_pem_bundle(&std::fs::read(bundle).unwrap()).unwrap();
    let client =
        reqwest::Client::builder().proxy(reqwest::Proxy::all(&proxy).unwrap()).tls_certs_only(roots).build().unwrap();
    let request = async { client.post("https://api.example.test/contacts.list").send().await };
    assert!(crate::support::runtime().block_on(request).is_ok());
}

fn command(home: &Home, options: &str) -> Command {
    home.command(format!("check scenario.toml --json --out out --parallel {options} --").split_whitespace())
}

fn with_client(home: &Home, options: &str, conduct: &str) -> Command {
    let mut command = command(home, options);
    command
        .arg(std::env::current_exe().unwrap())
        .args(["--ignored", "--exact", "check::client"])
        .env("CONDUCT", conduct);
    command
}

fn check(home: &Home, options: &str, conduct: &str) -> Ended {
    Running::start(&mut with_client(home, options, conduct)).wait()
}

fn check_script(home: &Home, options: &str, script: &str) -> Running {
    Running::start(command(home, options).args(["sh", "-c", script]))
}

#[test]
fn a_correct_client_passes_and_every_attempt_is_recorded() {
    let home = Home::with_scenario(SCENARIO);
    let summary = check(&home, "", "correct").exits(0).json();
    assert!(summary["verdicts"].as_object().unwrap().values().all(|finding| finding["verdict"] == "pass"), "{summary}");
    assert_eq!(summary["check"]["unmatched"], json!(["GET /other"]));
    assert_eq!(summary["attempts"]["sent"], home.rows("out/attempts.csv").len());
    assert_eq!(home.read("out/junit.xml").matches("<testcase").count(), 5);
    assert!(!home.read("out/report.html").contains("hush"));
}

#[test]
fn a_fault_fails_in_junit_and_on_the_jobs_page_with_its_timeline_and_its_fix() {
    let home = Home::with_scenario(SCENARIO);
    let page = home.write("page.md", "earlier step\n");
    Running::start(with_client(&home, "", "rekeys").env("GITHUB_STEP_SUMMARY", page))
        .wait()
        .exits(1)
        .says("broke `idempotency-key`");
    assert_eq!(home.read("out/junit.xml").matches("<failure").count(), 1);
    let page = home.read("page.md");
    for part in
        ["earlier step", "contacts.create", "value 2", "outside the retry loop", "with the same Idempotency-Key"]
    {
        assert!(page.contains(part), "{part} is not in {page}");
    }
}

#[test]
fn a_date_that_is_read_as_a_number_fails_in_each_form() {
    let summary = check(&Home::with_scenario(SCENARIO), "--drill date", "correct").exits(1).json();
    assert_eq!(summary["verdicts"]["retry-after"]["broken"], 3 * 3, "three forms, on three operations");
}

#[test]
fn nothing_proved_is_exit_3_and_a_missing_program_is_exit_2() {
    let checked = |options, script| check_script(&Home::with_scenario(SCENARIO), options, script).wait().exits(3);
    checked("", "true").says("must take its base URL from API_URL");
    checked("", "echo no such table >&2; exit 7").says("exited with code 7").says("no such table");
    checked("--clock real --time-limit 200ms", "trap '' TERM; sleep 100").says("had not ended after");
    Home::new().run("check partner -- no-such-program-here").exits(2).says("cannot start `no-such-program-here`");
}

#[test]
fn keys_are_masked_in_the_clients_output_and_its_variables_can_be_renamed() {
    let home = Home::with_scenario(&format!("{SCENARIO}key_env = 'TOKEN'\n"));
    let ended = check_script(&home, "", "echo $TOKEN $API_KEY_2; echo $API_KEY >&2; exit 1").wait().exits(3);
    assert_eq!(home.read("out/client/undisturbed.log"), "[masked] [masked]\n[$API_KEY]\n");
    assert!(!format!("{ended:?}").contains(SECRET));
}

#[test]
fn a_token_that_the_upstream_issued_is_masked_too() {
    let stub = Stub::new(|_, _| {
        reply(200, "Set-Cookie: sid=Zq86xk; Path=/\r\n", r#"{"access_token":"Zq85xk","token_type":"bearer"}"#)
    });
    let home = Home::with_scenario(SCENARIO);
    let ended = check(&home, &format!("--upstream {}", stub.url), "prints");
    let log = home.read("out/client/undisturbed.log");
    assert!(log.contains(r#"{"access_token":"[masked]","token_type":"bearer"} Some("sid=[masked]; Path=/")"#), "{log}");
    assert!(!format!("{ended:?}").contains("Zq8"));
}

#[test]
fn no_process_outlives_a_check_however_it_ends() {
    let leaves_the_group = if cfg!(target_os = "linux") { "setsid" } else { "" };
    for (signal, code) in [(None, 3), (Some(Signal::INT), 130), (Some(Signal::TERM), 143), (Some(Signal::HUP), 143)] {
        let (home, ending) = (Home::with_scenario(SCENARIO), if signal.is_some() { "wait" } else { "exit" });
        let script =
            format!("sleep 100 & one=$!; {leaves_the_group} sleep 100 & echo $one $! > new; mv new ids; {ending}");
        // The virtual clock may skip the sleeps before the signal comes.
        let running = check_script(&home, if signal.is_some() { "--clock real" } else { "" }, &script);
        eventually(|| home.path("ids").exists());
        signal.inspect(|&signal| running.signal(signal));
        assert_eq!(running.wait().exits(code).json()["complete"], signal.is_none());
        for id in home.read("ids").split_whitespace() {
            eventually(|| test_kill_process(Pid::from_raw(id.parse().unwrap()).unwrap()).is_err());
        }
    }
}

#[test]
fn the_proxy_answers_for_the_api_and_refuses_hosts_that_are_not_named() {
    let (home, stub) = (Home::with_scenario(SCENARIO), Stub::new(|_, _| reply(200, "", "from the stub")));
    let options = "--host API.example.test --pass-host 127.0.0.1";
    let ended = Running::start(with_client(&home, options, "proxied").env("STUB", &stub.url)).wait();
    let summary = ended.says("--pass-host other.example.test").json();
    assert_eq!((&summary["check"]["trouble"], &summary["check"]["runs"][0]["requests"]), (&Value::Null, &json!(1)));
    assert_eq!(stub.seen()[0].target(), "/plain");
}

#[test]
fn an_upstream_gets_writes_only_with_consent_and_gets_the_real_key() {
    let scenario = format!("{SCENARIO}[keys.main]\nenv = 'API_KEY'\n");
    let stub = Stub::ok();
    let writes =
        || stub.seen().into_iter().filter(|request| request.target() == "/contacts.create").collect::<Vec<_>>();
    check(&Home::with_scenario(&scenario), &format!("--upstream {}", stub.url), "correct")
        .exits(2)
        .says("pass --allow write");
    assert!(writes().is_empty());
    check(&Home::with_scenario(&scenario), &format!("--upstream {} --allow write", stub.url), "correct").exits(0);
    assert_eq!(writes()[0].header("authorization").unwrap(), format!("Bearer {SECRET}"));
}

#[test]
fn an_upstreams_urls_in_a_body_lead_back_to_the_mock() {
    let stub = Stub::new(|request, _| {
        let host = request.header("host").unwrap();
        let body =
            format!(r#"["http://{host}/v1/a?p=2","http:\/\/{host}\/v1\/b","http://{host}/v1","http://{host}/v12/c"]"#);
        let kind = if request.target().ends_with("file") { "application/octet-stream" } else { "application/hal+JSON" };
        reply(200, &format!("Content-Type: {kind}\r\n"), &body)
    });
    let home = Home::with_scenario("[api]\nlimits.all.rate = '100/s'");
    let (_mock, url) = home.mock(&format!("scenario.toml --upstream {}/v1", stub.url));
    let expected = format!(r#"["http://mock/a?p=2","http:\/\/mock\/b","http://mock","{}/v12/c"]"#, stub.url);
    assert_eq!(send(&url, "GET /list", "k", "").body, expected);
    assert!(!send(&url, "GET /file", "k", "").body.contains("mock"));
}

#[test]
fn a_client_reaches_the_upstream_only_through_the_mock_unless_its_host_is_passed() {
    for (options, is_reached) in [("", false), ("--pass-host 127.0.0.1", true)] {
        let (home, stub) = (Home::with_scenario(SCENARIO), Stub::ok());
        let options = format!("--upstream {} {options}", stub.url);
        let ended = Running::start(with_client(&home, &options, "bypasses").env("STUB", &stub.url)).wait();
        if format!("{ended:?}").contains("This machine allows no fence") {
            return;
        }
        assert_eq!(stub.seen().iter().any(|request| request.target() == "/contacts/7"), is_reached);
        let blocked = ended.json()["check"]["blocked"].to_string();
        assert_eq!(blocked.contains(stub.url.trim_start_matches("http://127.0.0.1")), !is_reached, "{blocked}");
    }
}

#[test]
fn the_mock_puts_its_limits_in_front_of_an_upstream() {
    let catalog = r#"[{"name":"contacts.get","kind":"delete"}]"#;
    let stub = Stub::new(move |request, _| match request.target() {
        "/v1/operations" => reply(200, "", catalog),
        _ => reply(201, &format!("Link: <http://{}/v1/next>\r\n", request.header("host").unwrap()), "theirs"),
    });
    let home = Home::new();
    let (mock, url) =
        home.mock(&format!("partner --set api.limits.second.rate=3/min --upstream {}/v1 --allow write", stub.url));
    let first = send(&url, "POST /contacts.list?page=2", "k", "");
    assert_eq!(
        (first.target(), first.body.as_str(), first.header("ratelimit-remaining")),
        ("201", "theirs", Some("2"))
    );
    assert_eq!(first.header("link"), Some("<http://mock/next>"));
    let statuses = ["POST /contacts.get", "POST /contacts.purge", "POST /contacts.list"]
        .map(|line| send(&url, line, "k", "").target().to_owned());
    assert_eq!(statuses, ["403", "403", "429"]);
    let forwarded: Vec<_> =
        stub.seen().iter().map(|request| format!("{} {}", request.target(), request.body)).collect();
    assert_eq!(forwarded, ["/v1/operations ", "/v1/contacts.list?page=2 {}"]);
    let summary = mock.stop(Signal::TERM).says("--allow write,delete").json();
    assert_eq!(summary["statuses"], json!({ "201": 1, "403": 2, "429": 1 }));
}

#[test]
fn the_mock_serves_an_openapi_file_a_login_and_a_list_that_ends() {
    let home = Home::with_scenario(
        "[api]\noperations_file = 'api.yaml'\nlimits.few.rate = '4/min'\noperations.list.pages = { rows = 5, size = 2 }\noperations.login.exempt = true",
    );
    let login =
        "{ operationId: login, responses: { 200: { content: { application/json: { example: { token: t } } } } } }";
    home.write("api.yaml", format!("openapi: 3.0.3\nservers: [url: /v1]\npaths:\n  /pets: {{ get: {{ operationId: list }} }}\n  /login: {{ post: {login} }}"));
    let (_mock, url) = home.mock("scenario.toml");
    (0..6).for_each(|_| assert_eq!(send(&url, "POST /login", "k", "").body, r#"{"token":"t"}"#));
    let (mut next, mut rows) = (Some("/v1/pets".to_owned()), Vec::new());
    while let Some(target) = next {
        let page = send(&url, &format!("GET {target}"), "k", "");
        rows.extend(serde_json::from_str::<Value>(&page.body).unwrap()["data"].as_array().unwrap().clone());
        next = page
            .header("link")
            .map(|link| link.trim_start_matches("<http://mock").split('>').next().unwrap().to_owned());
    }
    assert_eq!(rows, (1..=5).map(|id| json!({ "id": id })).collect::<Vec<_>>());
}

#[test]
fn a_failure_gives_the_command_that_repeats_it_and_that_never_passes() {
    let summary = check(&Home::with_scenario(SCENARIO), "", "rekeys").exits(1).json();
    let repeat = summary["check"]["runs"].as_array().unwrap().iter().find_map(|run| run["repeat"].as_str()).unwrap();
    let only = repeat.split(' ').skip_while(|word| *word != "--only").take(2).collect::<Vec<_>>().join(" ");
    let again = check(&Home::with_scenario(SCENARIO), &only, "rekeys").exits(1).json();
    assert_eq!(again["check"]["runs"].as_array().unwrap().len(), 3);
    check(&Home::with_scenario(SCENARIO), &only, "correct").exits(3).says("without --only");
    check(&Home::with_scenario(SCENARIO), "--only soon", "correct").exits(2).says("DRILL:CALL:OPERATION");
}

#[test]
fn bounds_a_deadline_and_jobs_beside_it_hold_for_the_undisturbed_program() {
    let checked = |more: &str, options: &str| {
        let home = Home::with_scenario(&format!("{SCENARIO}{more}"));
        check(&home, &format!("--only balance:1:contacts.list {options}"), "correct")
    };
    checked("[expect.requests]\n'contacts.list' = '<=1'", "").exits(3);
    checked("[expect.requests]\n'contacts.list' = '<1'", "").exits(1).says("requests in contacts.list came to 1");
    checked("[expect.requests]\nlist = 1", "").exits(2).says("name an operation that is listed");
    checked("[expect]\np99 = '<1s'", "").exits(2).says("cannot bound latency");
    checked("deadline = '1ms'", "").exits(1).says("the deadline is");

    let flood = "[jobs.flood]\nconcurrency = 30\nwork = [{ op = 'contacts.get', calls = 30 }]";
    let summary = checked(flood, "--beside flood").exits(1).says("Beside it, `flood`").json();
    assert_eq!(summary["check"]["beside"]["flood"]["calls"], 30);
    let bounded = |bound| format!("[jobs.hook]\nwork = [{{ op = 'contacts.get', calls = 2 }}]\nexpect = {bound}");
    checked(&bounded("{ requests = '<2' }"), "").exits(2).says("add `--beside hook`");
    checked(&bounded("{ requests = '<2' }"), "--beside hook").exits(1).says("requests in hook came to 2");
    let summary = checked(&bounded("{ p99 = '<1m' }"), "--beside hook").json();
    assert_eq!(summary["expectations"][0]["result"], "held");
    checked(flood, "--beside other").exits(2).says("no job named `other`");
}

#[test]
fn the_mock_holds_its_clients_to_the_scenarios_bounds_and_refuses_a_key_on_two_writes() {
    let home = Home::with_scenario("[api]\npreset = 'partner'\n[expect]\nrequests = '<=1'");
    let (mock, url) = home.mock("scenario.toml");
    let statuses = ["create?n=1", "create?n=1", "create?n=2", "update?n=1"]
        .map(|call| send(&url, &format!("POST /contacts.{call}"), "k", "Idempotency-Key: 1\r\n").target().to_owned());
    assert_eq!(statuses, ["200", "200", "422", "422"]);
    let summary = mock.stop(Signal::TERM).json();
    assert_eq!(summary["verdicts"]["idempotency-key"]["broken"], 2);
    assert_eq!(summary["expectations"][0]["result"], "broken");
}
