//! `mock`: the presets on the wire, and requests that no good client sends.

use std::io::Write;
use std::net::TcpStream;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Home, Message, eventually, exchange, send};

fn admitted(url: &str, line: &str, token: &str, tries: usize) -> usize {
    (0..tries).filter(|_| send(url, line, token, "").target().starts_with('2')).count()
}

fn body(answer: &Message) -> Value {
    serde_json::from_str(&answer.body).unwrap()
}

#[test]
fn partner_refuses_as_documented_and_reports_when_stopped() {
    let home = Home::new();
    let (mock, url) = home.mock("partner --set api.limits.second.rate=off");
    assert_eq!(admitted(&url, "POST /contacts.delete", "k1", 20), 20);
    let refusal = send(&url, "POST /contacts.delete", "k1", "");
    assert_eq!(["ratelimit-limit", "ratelimit-remaining"].map(|name| refusal.header(name)), [Some("20"), Some("0")]);
    assert_eq!((refusal.target(), refusal.header("retry-after")), ("429", refusal.header("ratelimit-reset")));
    assert_eq!(body(&refusal), json!({ "error": { "name": "PARTNER_API", "message": "RATE_LIMITED" } }));
    assert_eq!(
        (admitted(&url, "POST /contacts.list", "k1", 1), admitted(&url, "POST /contacts.delete", "k2", 1)),
        (1, 1)
    );
    assert_eq!(
        body(&send(&url, "GET /operations", "k1", ""))["operations"][4],
        json!({ "name": "contacts.delete", "kind": "delete" })
    );
    send(&url, "POST /elsewhere?token=hidden", "k1", "");

    let summary = mock.stop(Signal::INT).exits(1).json();
    assert_eq!(
        (&summary["attempts"], &summary["complete"]),
        (&json!({ "sent": 25, "throttled": 1, "errors": 0 }), &json!(true))
    );
    assert!(summary["assumptions"].to_string().contains("POST /elsewhere.") && !summary.to_string().contains("hidden"));
}

#[test]
fn a_replay_repeats_its_answer_and_costs_no_credit() {
    let home = Home::new();
    let (_mock, url) = home
        .mock("partner --set api.limits.second.rate=off --set api.credits=2 --set api.answers.success.body={{uuid}}");
    let answers = ["a", "b", "a", "c"]
        .map(|key| send(&url, "POST /contacts.create", "k1", &format!("Idempotency-Key: {key}\r\n")));
    assert_eq!(answers.each_ref().map(Message::target), ["200", "200", "200", "402"]);
    assert!(answers[0].body == answers[2].body && answers[0].body != answers[1].body);
    assert_eq!(body(&answers[3])["error"]["message"], "INSUFFICIENT_CREDITS");
}

#[test]
fn compudime_shares_a_budget_by_approval_and_names_no_store_for_an_address() {
    let home = Home::with_scenario(
        "[api]\npreset = \"compudime\"\nlimits.key.rate = \"3/h\"\nlimits.address.rate = \"8/h\"\n\
         [keys]\nold.group = \"shop\"\nnew.group = \"shop\"\nsandbox = { group = \"shop\", mode = \"test\" }",
    );
    let (_mock, url) = home.mock("scenario.toml");
    assert_eq!(["old", "sandbox"].map(|key| admitted(&url, "POST /products.list", key, 3)), [3, 3]);
    let [first, second, by_address] = ["new", "sandbox", "other"].map(|key| send(&url, "POST /products.list", key, ""));
    assert_eq!(
        (first.header("content-type"), first.header("ratelimit-limit")),
        (Some("application/json; charset=utf-8"), None)
    );
    let fields = |answer: &Message| body(answer).as_object().unwrap().keys().cloned().collect::<Vec<_>>().join(" ");
    assert_eq!(
        fields(&first),
        "type title status code detail requestId integrationId storeId retryable docsUrl statusUrl support"
    );
    assert_eq!(fields(&by_address), fields(&first).replace("integrationId storeId ", ""));
    assert_eq!((by_address.header("retry-after"), &body(&first)["storeId"]), (Some("30"), &body(&second)["storeId"]));
    assert_ne!(body(&first)["requestId"], body(&second)["requestId"]);
}

#[test]
fn each_vendor_preset_refuses_in_its_own_way_and_run_knows_it() {
    for (preset, limit, operation, line, status, header) in [
        ("github", "points", "user.get", "GET /user", "403", "x-ratelimit-used"),
        ("stripe", "endpoint", "customers.list", "GET /v1/customers", "429", "stripe-rate-limited-reason"),
        ("shopify-rest", "bucket", "products.list", "GET /products.json", "429", "x-shopify-shop-api-call-limit"),
        ("openai", "requests", "embeddings", "POST /v1/embeddings", "429", "x-ratelimit-reset-tokens"),
    ] {
        let home = Home::with_scenario(&format!(
            "[api]\npreset = \"{preset}\"\n[api.limits.{limit}]\nrate = \"5/h\"\nalgorithm = \"token-bucket\"\nburst = 5\n\
             [jobs.load]\nclient = \"single-shot\"\nwork = [{{ op = \"{operation}\", calls = 7 }}]"
        ));
        let (_mock, url) = home.mock("scenario.toml");
        assert_eq!(admitted(&url, line, "k1", 6), 5, "{preset}");
        let refusal = send(&url, line, "k1", "");
        assert_eq!((refusal.target(), refusal.header(header).is_some()), (status, true), "{preset}");
        assert_eq!(home.run("run scenario.toml --json").exits(1).json()["limits"][limit]["refused"], 2, "{preset}");
    }
}

#[test]
fn a_final_429_stops_the_run_and_tokens_are_weighed() {
    let home = Home::with_scenario(
        "[api]\npreset = \"openai\"\ncredits = 3\n[jobs.load]\nwork = [{ op = \"chat.completions\", calls = 9 }]",
    );
    let summary = home.run("run scenario.toml --json").exits(1).json();
    assert_eq!(
        (&summary["attempts"], &summary["statuses"]["429"]),
        (&json!({ "sent": 4, "throttled": 0, "errors": 0 }), &json!(1))
    );
    // Five characters and a max_tokens of 16, four times.
    assert_eq!(summary["limits"]["tokens"]["spent_by_job"]["load"], 72);
}

#[test]
fn a_concurrency_limit_refuses_the_excess_and_a_pacer_keeps_to_it() {
    let api = "[api]\nlatency = \"1s\"\nlimits.busy.concurrent = 3\noperations.op.kind = \"read\"\n";
    let home = Home::with_scenario(&format!(
        "{api}[jobs.load]\nclient = \"single-shot\"\nconcurrency = 5\nwork = [{{ op = \"op\", calls = 5 }}]"
    ));
    assert_eq!(home.run("run scenario.toml --json").exits(1).json()["limits"]["busy"]["refused"], 2);
    home.run("run scenario.toml --set jobs.load.pace=budget --set api.latency=50ms").exits(0);
}

#[test]
fn a_canned_header_takes_the_place_of_the_dialects() {
    let home = Home::with_scenario(
        "[api]\nlimits.one.rate = '1/h'\nanswers.refusal.headers = { Retry-After = '{{retry_after}}.0' }",
    );
    let (_mock, url) = home.mock("scenario.toml");
    let [_, refusal] = [(); 2].map(|()| send(&url, "GET /op", "key", ""));
    assert!(refusal.header("retry-after").unwrap().ends_with(".0"), "{refusal:?}");
}

#[test]
fn faults_follow_the_seed() {
    let home = Home::with_scenario(
        "[api]\nfaults = { errors = \"20%\", drops = \"10%\" }\noperations.op.kind = \"read\"\n[jobs.load]\nwork = [{ op = \"op\", calls = 200 }]",
    );
    let outcomes = |seed: u32, out: &str| {
        home.run(&format!("run scenario.toml --set seed={seed} --out {out}")).exits(1);
        home.rows(&format!("{out}/attempts.csv")).into_iter().map(|row| row["outcome"].clone()).collect::<Vec<_>>()
    };
    let first = outcomes(1, "a");
    let count = |outcome: &str| first.iter().filter(|own| *own == outcome).count();
    assert!((25..55).contains(&count("failed")) && (10..32).contains(&count("dropped")), "{first:?}");
    assert!(first == outcomes(1, "b") && first != outcomes(2, "c"));
}

#[test]
fn slow_huge_and_malformed_requests_leave_it_serving() {
    let home = Home::new();
    let (mock, url) = home.mock("partner");
    let _slow = ["POST /contacts.list HTTP/1.1\r\nHost", "POST /contacts.list HTTP/1.1\r\nContent-Length: 99\r\n\r\n{"]
        .map(|start| {
            let mut stream = TcpStream::connect(url.trim_start_matches("http://")).unwrap();
            stream.write_all(start.as_bytes()).unwrap();
            stream
        });
    let status = |request: &str| exchange(&url, request).map(|answer| answer.target().to_owned());
    assert_eq!(status("\u{1}\u{2} nonsense\r\n\r\n").unwrap(), "400");
    assert_eq!(status("POST /contacts.list HTTP/1.1\r\nContent-Length: 99999999999\r\n\r\n").unwrap(), "413");
    assert!(
        status(&format!("GET / HTTP/1.1\r\nX: {}\r\n\r\n", "x".repeat(1 << 20))).is_none_or(|status| status == "431")
    );
    assert_eq!(
        status(&format!("POST /contacts.list HTTP/1.1\r\nContent-Length: 3000000\r\n\r\n{}", "x".repeat(3_000_000)))
            .unwrap(),
        "200"
    );
    assert_eq!(mock.stop(Signal::TERM).exits(0).json()["attempts"]["sent"], 1);
}

#[test]
fn a_port_in_use_is_named_and_leaves_no_folder() {
    let home = Home::new();
    let (_mock, url) = home.mock("partner");
    home.run(&format!("mock partner --out second --listen {}", url.trim_start_matches("http://")))
        .exits(2)
        .says("cannot listen on");
    assert!(!home.path("second").exists());
}

#[test]
fn run_and_mock_serve_metrics_while_they_work() {
    let home = Home::with_scenario(
        "duration = \"5m\"\n[api]\nlimits.few.rate = \"2/h\"\noperations.op.kind = \"read\"\n[jobs.load]\nrate = \"20/s\"\nmix = { op = 1 }\nclient = \"single-shot\"",
    );
    let mut mock = home.start("mock scenario.toml --metrics 127.0.0.1:0");
    let (mock_metrics, url) = (mock.url_after("Metrics"), mock.url_after("Serving"));
    let mut run = home.start(&format!("run scenario.toml --metrics 127.0.0.1:0 --target {url}"));
    for metrics in [mock_metrics, run.url_after("Metrics")] {
        eventually(|| {
            let text = exchange(&metrics, "GET /metrics HTTP/1.1\r\n\r\n").unwrap().body;
            let lines = [
                "quotabench_attempts_total{outcome=\"admitted\"} 2\n",
                "quotabench_service_seconds_bucket{le=\"+Inf\"} 2\n",
            ];
            lines.iter().all(|line| text.contains(line))
                && !text.contains("quotabench_refusals_total{limit=\"few\"} 0\n")
        });
    }
}

#[test]
fn a_jobs_own_bounds_are_left_to_run() {
    let home = crate::support::one_job("", "work = [{ op = 'op', calls = 1 }]\nexpect = { p99 = '<1s' }");
    let (mock, url) = home.mock("scenario.toml");
    assert_eq!(admitted(&url, "POST /op", "k1", 1), 1);
    assert!(mock.stop(Signal::INT).exits(0).json()["warnings"].to_string().contains("did not judge [jobs."));
}
