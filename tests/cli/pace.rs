//! `pace` on loopback. Its queue's rules are tested in virtual time, beside their code.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::{Mutex, mpsc};

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Home, Running, SECRET, Stub, eventually, exchange, reply, send};

const PUT: &str = "[api.operations.put]\nkind = \"write\"\n";
const QUICK_RETRY: &str = "[api.client]\nfirst_wait = \"10ms\"\njitter = \"0s\"\nattempts = 3\n";

/// The proxy, its URL and that of its metrics.
fn pace(home: &Home, upstream: &str, flags: &str) -> (Running, String, String) {
    let mut proxy =
        home.start(&format!("pace scenario.toml --json --out paced --metrics 0 --upstream {upstream} {flags}"));
    let (metrics, url) = (proxy.url_after("Metrics"), proxy.url_after("Pacing"));
    (proxy, url, metrics)
}

fn shows(metrics: &str, line: &str) -> bool {
    send(metrics, "GET /metrics", "", "").body.lines().any(|own| own == line)
}

/// Sends a request, and leaves its answer unread.
fn begin(url: &str) -> TcpStream {
    let mut stream = TcpStream::connect(url.trim_start_matches("http://")).unwrap();
    write!(stream, "POST /put HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer k\r\nContent-Length: 0\r\n\r\n").unwrap();
    stream
}

fn read_up_to(stream: &mut TcpStream, end: &str) -> String {
    let mut text = String::new();
    while !text.ends_with(end) {
        let mut byte = [0];
        stream.read_exact(&mut byte).unwrap_or_else(|error| panic!("{error} after {text}"));
        text.push(byte[0].into());
    }
    text
}

#[test]
fn naive_workers_are_never_refused_and_their_key_is_not_shown() {
    let home =
        Home::with_scenario(&format!("[api.limits.all]\nrate = \"5/100ms\"\n[api.limits.few]\nconcurrent = 2\n{PUT}"));
    let (mock, upstream) = home.mock("scenario.toml");
    let (proxy, url, metrics) = pace(&home, &upstream, "--listen sync=0");
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| (0..4).for_each(|_| assert_eq!(send(&url, "POST /put", SECRET, "").target(), "200")));
        }
    });
    assert!(shows(&metrics, "quotabench_wait_seconds_count{door=\"sync\"} 32"));
    assert!(shows(&metrics, "quotabench_budget_capacity{limit=\"all\",key=\"key#1\"} 5.0"));
    let ended = proxy.stop(Signal::TERM).exits(0);
    assert_eq!(ended.json()["jobs"]["sync"]["calls"]["succeeded"], 32);
    assert_eq!(mock.stop(Signal::TERM).json()["attempts"], json!({ "sent": 32, "throttled": 0, "errors": 0 }));
    assert_eq!(home.rows("paced/attempts.csv").len(), 32);
    assert!(![ended.stdout, ended.stderr, home.read("paced/attempts.csv")].concat().contains(SECRET));
}

#[test]
fn only_a_refusal_is_sent_again_and_with_the_same_bytes() {
    let home = Home::with_scenario(&format!(
        "[api]\nrefused_when = [{{ status = 200, body = \"THROTTLED\" }}]\n{QUICK_RETRY}{PUT}"
    ));
    let chunked = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nTHROT\r\n4\r\nTLED\r\n0\r\n\r\n";
    let stub = Stub::new(move |_, number| match number {
        0 => chunked.to_owned(),
        1 => reply(500, "", "broken"),
        _ => reply(429, "", "slow down"),
    });
    let (proxy, url, _) = pace(&home, &format!("{}/v1", stub.url), "");
    let answer = send(&url, "POST /put?a=1", "k", "Idempotency-Key: one\r\nConnection: x-hop\r\nX-Hop: 1\r\n");
    assert_eq!((answer.target(), answer.body.as_str()), ("500", "broken"));
    let [first, second] = &stub.seen()[..] else { panic!("{:?}", stub.seen()) };
    assert_eq!((&first.first_line, &first.headers, &first.body), (&second.first_line, &second.headers, &second.body));
    assert_eq!(
        (first.target(), first.header("idempotency-key"), first.header("x-hop")),
        ("/v1/put?a=1", Some("one"), None)
    );
    assert_eq!(first.header("host"), stub.url.strip_prefix("http://"));

    let last = send(&url, "POST /put", "k", "");
    assert_eq!(
        (last.target(), last.header("retry-after"), last.body.as_str(), stub.seen().len()),
        ("429", Some("1"), "slow down", 5)
    );
    let calls = &proxy.stop(Signal::INT).exits(0).json()["calls"];
    assert_eq!([&calls["offered"], &calls["failed"], &calls["abandoned"]], [2, 1, 1]);
}

#[test]
fn a_request_is_not_sent_if_its_caller_has_left_or_it_would_wait_too_long() {
    let (home, stub) = (Home::with_scenario(&format!("[api.limits.slow]\nrate = \"1/h\"\n{PUT}")), Stub::ok());
    let (proxy, url, metrics) = pace(&home, &stub.url, "--max-wait 90m");
    send(&url, "POST /put", "k", "");
    let waiting = begin(&url);
    eventually(|| shows(&metrics, "quotabench_queued{door=\"traffic\"} 1"));
    let late = send(&url, "POST /put", "k", "");
    assert!(late.target() == "429" && (7100..=7201).contains(&late.header("retry-after").unwrap().parse().unwrap()));
    drop(waiting);
    eventually(|| shows(&metrics, "quotabench_queued{door=\"traffic\"} 0"));
    assert_eq!((&proxy.stop(Signal::TERM).exits(0).json()["calls"]["unsent"], stub.seen().len()), (&json!(2), 1));
}

#[test]
fn at_a_stop_an_answer_streams_to_its_end_and_those_waiting_are_told_to_come_back() {
    let home = Home::with_scenario(&format!("[api.limits.one]\nconcurrent = 1\n{PUT}"));
    let (go_on, told) = mpsc::channel::<()>();
    let told = Mutex::new(told);
    let stub = Stub::raw(move |_, _, stream| {
        write!(stream, "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\nfirst").unwrap();
        told.lock().unwrap().recv().unwrap();
        write!(stream, "last").unwrap();
        false
    });
    let (proxy, url, metrics) = pace(&home, &stub.url, "");
    let mut streaming = begin(&url);
    read_up_to(&mut streaming, "first");
    let mut waiting = begin(&url);
    eventually(|| shows(&metrics, "quotabench_queued{door=\"traffic\"} 1"));
    proxy.signal(Signal::TERM);
    let head = read_up_to(&mut waiting, "\r\n\r\n");
    assert!(head.starts_with("HTTP/1.1 503") && head.contains("Retry-After: 1"), "{head}");
    go_on.send(()).unwrap();
    read_up_to(&mut streaming, "last\r\n0\r\n\r\n");
    assert_eq!((&proxy.wait().exits(0).json()["calls"]["succeeded"], stub.seen().len()), (&json!(1), 1));
}

#[test]
fn a_request_in_flight_keeps_its_place_when_its_caller_leaves() {
    let home = Home::with_scenario(&format!("[api.limits.one]\nconcurrent = 1\n{PUT}"));
    let (go_on, told) = mpsc::channel::<()>();
    let told = Mutex::new(told);
    let stub = Stub::new(move |_, _| told.lock().unwrap().recv().map(|()| reply(200, "", "{}")).unwrap());
    let (_proxy, url, metrics) = pace(&home, &stub.url, "");
    let left = begin(&url);
    eventually(|| stub.seen().len() == 1);
    drop(left);
    let mut next = begin(&url);
    eventually(|| shows(&metrics, "quotabench_queued{door=\"traffic\"} 1"));
    assert_eq!(stub.seen().len(), 1);
    (0..2).for_each(|_| go_on.send(()).unwrap());
    assert!(read_up_to(&mut next, "{}").starts_with("HTTP/1.1 200"));
}

#[test]
fn it_reaches_only_its_upstream_and_lends_no_secret() {
    let (home, stub, other) = (
        Home::with_scenario(&format!("{PUT}[jobs.hook]\nrate = \"1/s\"\nmix = {{ put = 1 }}")),
        Stub::ok(),
        Stub::ok(),
    );
    let (_proxy, url, _) = pace(&home, &format!("{}/v1", stub.url), "");
    exchange(&url, format!("GET {}/put HTTP/1.1\r\nHost: a\r\n\r\n", other.url));
    assert_eq!(send(&url, "GET /../admin", "k", "").target(), "400");
    assert_eq!((stub.seen().len(), other.seen().len()), (1, 0));
    let start = |flags: String| home.run(&format!("pace scenario.toml {flags}")).exits(2);
    assert!(
        !start(format!("--upstream {}?key={SECRET}", stub.url)).says("no user name or query").stderr.contains(SECRET)
    );
    start(format!("--upstream {} --listen hok=0", stub.url)).says("no job is named `hok`; the scenario has hook");
}

#[test]
fn a_request_spends_its_own_cost_as_its_answer_settles_it() {
    let costs = "costs = { tokens = { plus = '$.most', actual = '$.used' } }";
    let home = Home::with_scenario(&format!("[api.limits.tokens]\nrate = '100/h'\n{PUT}{costs}"));
    let stub = Stub::new(|_, number| {
        match number {
        0 => reply(200, "", r#"{"used":10}"#),
        _ => "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n13\r\ndata: {\"used\":20}\n\n\r\n0\r\n\r\n".to_owned(),
    }
    });
    let (_proxy, url, metrics) = pace(&home, &stub.url, "");
    let status = |most: u32| send(&url, &format!("POST /put?most={most}"), "k", "").target().to_owned();
    assert_eq!([101, 90].map(status), ["413", "200"]);
    let mut streaming = TcpStream::connect(url.trim_start_matches("http://")).unwrap();
    write!(streaming, "POST /put?most=90 HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer k\r\n\r\n").unwrap();
    read_up_to(&mut streaming, "0\r\n\r\n");
    eventually(|| shows(&metrics, "quotabench_budget_used{limit=\"tokens\",key=\"key#1\"} 30.0"));
    assert_eq!([71, 70].map(status), ["429", "200"]);
}

/// Sends a body of that many MiB to its end, as most clients do before they read.
fn upload(url: &str, mib: usize) -> TcpStream {
    let mut stream = TcpStream::connect(url.trim_start_matches("http://")).unwrap();
    let length = mib << 20;
    write!(stream, "POST /put HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer k\r\nContent-Length: {length}\r\n\r\n")
        .unwrap();
    let piece = vec![b'x'; 1 << 20];
    (0..mib).for_each(|_| stream.write_all(&piece).unwrap());
    stream
}

#[test]
fn held_bodies_are_bounded_but_not_against_a_stream_and_their_room_comes_back() {
    let jobs = "[jobs.hook]\nrate = '1/h'\nmix = { put = 1 }\n[jobs.sync]\nwork = [{ op = 'put', calls = 1 }]";
    let (home, stub) = (Home::with_scenario(&format!("[api.limits.slow]\nrate = '1/h'\n{PUT}{jobs}")), Stub::ok());
    let (mut proxy, sync, metrics) = pace(&home, &stub.url, "--max-wait 24h --listen sync=0 --listen hook=0");
    let hook = proxy.url_after("Pacing");
    let queued = |door: &str, count: u32| {
        eventually(|| shows(&metrics, &format!("quotabench_queued{{door=\"{door}\"}} {count}")));
    };
    send(&hook, "POST /put", "k", "");
    let mut held = Vec::from([64; 4].map(|mib| upload(&sync, mib)));
    queued("sync", 4);
    let head = read_up_to(&mut upload(&sync, 32), "\r\n\r\n");
    assert!(head.starts_with("HTTP/1.1 503") && head.contains("Retry-After: 1"), "{head}");
    let first = upload(&hook, 8);
    queued("hook", 1);
    drop((first, held.pop()));
    queued("hook", 0);
    queued("sync", 3);
    held.push(upload(&sync, 64));
    queued("sync", 4);
    let calls = &proxy.stop(Signal::TERM).exits(0).json()["calls"];
    assert_eq!((&calls["offered"], &calls["unsent"], stub.seen().len()), (&json!(8), &json!(7), 1));
}

#[test]
fn the_mock_run_plan_and_pace_agree_on_offsets_steps_methods_and_operations() {
    let rest = "[api.operations]\nget = { kind = 'read', method = 'GET' }\nput = { kind = 'write', method = 'PUT' }\n\
                [jobs.all]\npace = 'budget'\norder = 'sequence'\nwork = [{ op = 'put', calls = 4 }, { op = 'get', calls = 4 }]";
    for (fields, admitted, periods) in [
        ("algorithm = 'fixed-window'\noffset = '70ms'", "ooxxxxxx", 3.0),
        ("algorithm = 'token-bucket'\nrefill = 'steps'\nburst = 5", "oooooxxx", 2.0),
        ("methods = 'PUT'", "ooxxoooo", 1.0),
        ("operations = 'get'", "ooooooxx", 1.0),
    ] {
        let home = Home::with_scenario(&format!("[api.limits.l]\nrate = '2/100ms'\n{fields}\n{rest}"));
        let marks = |url: &str| -> String {
            let requests = ["PUT /put", "GET /get"].into_iter().flat_map(|request| [request; 4]);
            requests.map(|request| if send(url, request, "k", "").target() == "200" { 'o' } else { 'x' }).collect()
        };
        let (_slow, url) = home.mock("scenario.toml --set api.limits.l.rate=2/day");
        assert_eq!(marks(&url), admitted, "{fields}");

        let run = home.run("run scenario.toml --json").exits(0).json();
        assert_eq!(run["attempts"], json!({ "sent": 8, "throttled": 0, "errors": 0 }), "{fields}");
        let plan = home.run("plan scenario.toml --json --set api.latency=0s").exits(0).json();
        assert_eq!((plan["jobs"]["all"]["finish_s"].as_f64().unwrap() * 10.0).round(), periods, "{fields}");

        let mut mock = home.start("mock scenario.toml --out quick");
        let (proxy, url, _) = pace(&home, &mock.url_after("Serving"), "");
        assert_eq!(marks(&url), "oooooooo", "{fields}");
        proxy.stop(Signal::TERM).exits(0).says("PACED Sent 8 of 8 requests, and the API refused none.");
    }
}
