mod damage;
mod services;

use std::io::Write;
use std::ops::ControlFlow;

use clap::Parser;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::analysis::audit::Row;
use crate::model::attempt::{Attempt, Caller, Idempotency, KeyId};
use crate::model::outcome::{Fault, Outcome, Wait};
use crate::model::policy::{Kind, Operation, Signature, Wire};

const CSV: &str = "time,key,method,path,status,latency_ms,retry_after
2027-01-13T10:00:00.250Z,sk-alpha-77,POST,/list,200,20.5,
2027-01-13T10:00:01.500Z,sk-alpha-77,POST,/list,429,1.5,3
";
const JSON_LINES: &str = r#"{"msec":1799834400.270,"request_uri":"/list?a=b","status":200,"request_time":0.020,"http_authorization":"Bearer sk-alpha-77"}
{"msec":1799834401.501,"request_uri":"/list","status":"429","request_time":"0.001","http_authorization":"Bearer sk-alpha-77","sent_http_retry_after":"3"}
"#;
const COMBINED: &str = r#"192.0.2.1 - - [13/Jan/2027:11:00:00 +0100] "POST /list?api_key=sk-alpha-77 HTTP/1.1" 200 11 "-" "sync/1.0 \"x\""
api.example.test:443 192.0.2.1 - - [13/Jan/2027:11:00:01 +0100] "POST /list HTTP/2.0" 429 - "-" "report/2.0" "Bearer sk-alpha-77" 0.002 retry_after=3
"#;
const HAPROXY: &str = r#"Jan 13 10:00:00 host haproxy[17]: 192.0.2.1:55616 [13/Jan/2027:10:00:00.250] api~ api/one 0/0/1/19/20 200 79 - - ---- 1/1/0/0/0 0/0 {Bearer sk-alpha-77|sync/1.0} {} "POST /list HTTP/1.1"
192.0.2.1:55616 [13/Jan/2027:10:00:01.500] api api/<NOSRV> 0/-1/-1/-1/+1 429 225 - - PR-- 1/1/0/0/0 0/0 {Bearer sk-alpha-77|sync/1.0} {3} "POST /list HTTP/1.1"
"#;
const K6_CSV: &str = "metric_name,timestamp,metric_value,method,scenario,status,url,extra_tags
http_reqs,1799834400270,1.000000,POST,sync,200,https://api.example.test/list,key=sk-alpha-77
http_req_duration,1799834400270,20.000000,POST,sync,200,https://api.example.test/list,key=sk-alpha-77
vus,1799834401000,1.000000,,,,,
http_req_duration,1799834401501,1.000000,POST,sync,429,https://api.example.test/list,key=sk-alpha-77
";
const K6_JSON: &str = r#"{"type":"Metric","data":{"name":"http_req_duration","type":"trend"},"metric":"http_req_duration"}
{"metric":"http_req_duration","type":"Point","data":{"time":"2027-01-13T10:00:00.27Z","value":20,"tags":{"scenario":"sync","status":"200","url":"https://api.example.test/list"}}}
{"metric":"http_req_waiting","type":"Point","data":{"time":"2027-01-13T10:00:00.27Z","value":19,"tags":{"status":"200"}}}
{"metric":"http_req_duration","type":"Point","data":{"time":"2027-01-13T10:00:01.501Z","value":1,"tags":{"scenario":"sync","status":"429","url":"https://api.example.test/list"}}}
"#;
const VEGETA: &str = r#"{"attack":"sync","seq":0,"code":200,"timestamp":"2027-01-13T11:00:00.25+01:00","latency":20000000,"bytes_out":2,"bytes_in":2,"error":"","body":"e30=","method":"POST","url":"https://api.example.test/list","headers":{"Date":["Wed, 13 Jan 2027 10:00:00 GMT"]}}
{"attack":"sync","seq":1,"code":429,"timestamp":"2027-01-13T11:00:01.5+01:00","latency":1000000,"bytes_out":2,"bytes_in":9,"error":"429 Too Many Requests","body":"VEhST1RUTEVE","method":"POST","url":"https://api.example.test/list","headers":{"Retry-After":["3"]}}
"#;
const HAR: &str = r#"{"log": {"version": "1.2", "entries": [
{"startedDateTime": "2027-01-13T12:00:01.500+02:00", "time": 1, "timings": {"blocked": -1, "send": 0, "wait": 1},
 "request": {"method": "POST", "url": "https://api.example.test/list", "headers": [{"name": "authorization", "value": "Bearer sk-alpha-77"}, {"name": "Idempotency-Key", "value": "one"}]},
 "response": {"status": 429, "headers": [{"name": "Retry-After", "value": "3"}], "content": {"text": "VEhST1RUTEVE", "encoding": "base64"}}},
{"startedDateTime": "2027-01-13T10:00:00.100Z", "time": 200, "timings": {"blocked": 10, "dns": 40, "connect": 100, "ssl": 60, "send": 1, "wait": 19, "receive": 30},
 "request": {"method": "POST", "url": "https://api.example.test/list", "headers": [{"name": "authorization", "value": "Bearer sk-alpha-77"}], "postData": {"text": "{}"}},
 "response": {"status": 200, "headers": [], "content": {}}}]}}"#;
const SAMPLES: [&str; 8] = [CSV, JSON_LINES, HAPROXY, K6_CSV, K6_JSON, VEGETA, HAR, COMBINED];

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    options: Options,
}

fn policy() -> Policy {
    Policy { operations: vec![Operation::new("list", Kind::Read)], ..Policy::default() }
}

fn read_under(policy: &Policy, bytes: impl AsRef<[u8]>, flags: &[&str]) -> Result<Log, String> {
    let options = Flags::parse_from([&["audit"], flags].concat()).options;
    let keys =
        [DeclaredKey { name: "main".to_owned(), secret: Some("sk-main-1".into()), caller: Caller::alone(KeyId(0)) }];
    let mut reader = Reader::new(&options, policy, &keys);
    reader.add("log", bytes.as_ref()).and_then(|()| reader.finish()).map_err(|error| error.to_string())
}

fn log(bytes: impl AsRef<[u8]>, flags: &[&str]) -> Log {
    read_under(&policy(), bytes, flags).unwrap_or_else(|error| panic!("{error}"))
}

fn error(bytes: impl AsRef<[u8]>, flags: &[&str]) -> String {
    read_under(&policy(), bytes, flags).err().expect("an error")
}

fn rows(log: &mut Log) -> Vec<Row> {
    let mut rows = Vec::new();
    log.rows
        .scan(|row| {
            rows.push(row);
            ControlFlow::Continue(())
        })
        .unwrap();
    rows
}

fn attempts(bytes: impl AsRef<[u8]>, flags: &[&str]) -> Vec<Attempt> {
    rows(&mut log(bytes, flags)).into_iter().map(|row| row.attempt).collect()
}

fn sent(time: &str, flags: &[&str]) -> String {
    attempts(format!("time;status\n{time};200\n"), flags)[0].sent.timestamp().to_string()
}

#[test]
fn every_format_gives_the_same_requests() {
    for sample in &SAMPLES[..7] {
        let mut log = log(sample, &[]);
        let seen = rows(&mut log).into_iter().map(|Row { attempt, .. }| {
            (attempt.sent.to_string(), attempt.latency().micros() / 1000, attempt.outcome, attempt.operation.is_some())
        });
        let expected = [
            ("2027-01-13T10:00:00.250000Z".to_owned(), 20, Outcome::Success, true),
            ("2027-01-13T10:00:01.500000Z".to_owned(), 1, Outcome::Refused, true),
        ];
        assert_eq!(seen.collect::<Vec<_>>(), expected, "{sample}");
        assert_eq!((log.files[0].unreadable, log.names.keys.len()), (0, 2), "{sample}");
    }
}

#[test]
fn the_wait_is_found_wherever_a_format_keeps_it() {
    for sample in [CSV, JSON_LINES, COMBINED, VEGETA, HAR] {
        assert_eq!(attempts(sample, &[])[1].wait, Wait::Standard(Span::from_secs(3)), "{sample}");
    }
    assert_eq!(attempts(HAPROXY, &["--column", "retry_after=response1"])[1].wait, Wait::Standard(Span::from_secs(3)));
    assert_eq!(attempts(CSV.replace(",3\n", ",-1\n"), &[])[1].wait, Wait::Unreadable);
}

#[test]
fn an_access_log_gives_its_senders_its_key_and_its_precision() {
    let mut log = log(COMBINED, &[]);
    assert_eq!(rows(&mut log)[1].attempt.sent.to_string(), "2027-01-13T10:00:00.998000Z");
    assert_eq!(log.names.jobs, ["report/2.0", r#"sync/1.0 \"x\"#]);
    assert_eq!(log.names.keys, ["main", "key#1"]);
    assert_eq!(log.vantage, Vantage { side: Side::Server, precision: Span::SECOND });
}

#[test]
fn a_servers_own_format_can_be_given() {
    let apache = r#"192.0.2.1 [13/Jan/2027:10:00:00 +0000] 1500 "GET /list HTTP/1.1" 429 "main" 3"#;
    let nginx = "13/Jan/2027:10:00:00 +0000 429|main|/list|0.0015|3";
    for (line, format) in [
        (apache, r#"%h %t %D \"%r\" %>s \"%{X-Api-Key}i\" %{Retry-After}o"#),
        (nginx, "$time_local $status|$http_x_api_key|$uri|$request_time|$sent_http_retry_after"),
    ] {
        let attempt = attempts(line, &["--log-format", format])[0];
        let seen = (attempt.latency().micros(), attempt.caller.key, attempt.wait.span(), attempt.operation.is_some());
        assert_eq!(seen, (1500, KeyId(0), Some(Span::from_secs(3)), true), "{format}");
    }
}

#[test]
fn a_har_shows_idempotency_keys_and_payloads() {
    let seen = attempts(HAR, &[]);
    assert_eq!((seen[0].idempotency, seen[0].has_payload), (Idempotency::Missing, Some(true)));
    assert!(matches!(seen[1].idempotency, Idempotency::Key(_)));
    assert_eq!(
        attempts(HAR.replace(r#""status": 200"#, r#""status": 0"#), &[])[0].outcome,
        Outcome::Error(Fault::Dropped)
    );
}

#[test]
fn a_table_as_people_save_it_gives_the_same_requests() {
    let (header, body) = CSV.split_once('\n').unwrap();
    let newest_first = body.lines().rev().collect::<Vec<_>>().join("\n");
    let mut zipped = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    zipped.write_all(CSV.as_bytes()).unwrap();
    let saved: [Vec<u8>; 8] = [
        format!("\u{feff}Export, all of it\r\n\r\n{}\r\n,,,\r\n{newest_first}", header.to_uppercase()).into(),
        format!("sep=;\n{}", CSV.replace(',', ";").replace(".5;", ",5;")).into(),
        CSV.replace(',', "\t").replace('\n', "\r").into(),
        CSV.replace(',', ", ").replace("latency_ms", "Response time (ms)").into(),
        CSV.replace("200,", "200.0,").replace("429,", "429 Too Many Requests,").into(),
        format!("{CSV}{header}\n").into(),
        format!("\u{feff}{CSV}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        zipped.finish().unwrap(),
    ];
    assert_eq!(attempts(K6_CSV.replacen("metric_name", "Metric Name", 1), &[]), attempts(K6_CSV, &[]));
    for bytes in saved {
        assert_eq!(attempts(&bytes, &[]), attempts(CSV, &[]), "{}", String::from_utf8_lossy(&bytes));
        assert_eq!(log(&bytes, &[]).files[0].unreadable, 0);
    }
}

#[test]
fn json_may_be_an_array_or_spread_over_lines() {
    let array = format!("[\n{}]", JSON_LINES.replacen("}\n", "},\n", 1));
    for text in [array, JSON_LINES.replace('{', "{\n").replace(",\"", ",\n\"")] {
        assert_eq!(attempts(text, &[]), attempts(JSON_LINES, &[]));
    }
}

#[test]
fn any_space_parts_a_key_from_its_scheme() {
    assert_eq!(attempts(JSON_LINES.replacen("Bearer ", "Bearer\u{a0}", 1), &[]), attempts(JSON_LINES, &[]));
}

#[test]
fn odd_values_in_fields_of_no_interest_cost_no_line() {
    for value in [
        r#""\ud83d\ude00 \\ud83d \ud83d""#,
        "1e999",
        "123456789012345678901234567890",
        r#"[[{"status":500}],null]"#,
        "{}",
    ] {
        let text = JSON_LINES.replace('{', &format!(r#"{{"note":{value},"#));
        assert_eq!(attempts(text, &[]), attempts(JSON_LINES, &[]), "{value}");
    }
}

#[test]
fn a_json_line_reads_the_same_whatever_line_came_before() {
    let values = [
        "429",
        "\"503\"",
        "null",
        "NaN",
        "0",
        "0429",
        "429.",
        "429.0",
        "4.29e2",
        "-1",
        "\"4é\"",
        "4 29",
        "[\"429\"]",
        "[]",
        r#"[{"key":"status","value":500}]"#,
        "{}",
        r#"{"status":404}"#,
        r#""\u0034\u00329""#,
        r#""\ud83d""#,
        "\"a\tb\"",
        r#""a","status":"200""#,
        " 200 ",
        "\"",
    ];
    let read = |lines: &[&str]| {
        let mut log = log(format!("{{\"ts\":1800000000,\"code\":200}}\n{}\n", lines.join("\n")), &[]);
        let last = rows(&mut log).into_iter().find(|row| row.line == lines.len() as u64 + 1);
        last.map(|row| (row.attempt.status, row.attempt.operation, row.attempt.sent))
    };
    for name in ["status", "response", "error", "path"] {
        let line = |value| format!(r#"{{"time":1800000001,"{name}":{value},"uri":"/contacts.list","code":201}}"#);
        for (before, value) in values.into_iter().flat_map(|before| values.map(|value| (before, value))) {
            assert_eq!(read(&[&line(before), &line(value)]), read(&[&line(value)]), "{name}: {before}, then {value}");
        }
    }
}

#[test]
fn times_are_read_in_any_spelling() {
    for time in [
        "2027-01-13 15:30:00+05:30",
        "2027-01-13T11:00:00+01:00[Europe/Berlin]",
        "2027/01/13 10:00:00,000",
        "2027-01-13 10:00:00 +0000 UTC",
        "13.01.2027 10:00",
        "1/13/27 10:00:00 AM",
        "Jan 13, 2027 @ 10:00:00.000",
        "Wed, 13 Jan 2027 10:00:00 GMT",
        "Wed Jan 13 10:00:00 2027",
        "1799834400",
        "1799834400000000",
        "1.7998344000E+09",
    ] {
        assert_eq!(sent(time, &[]), "2027-01-13T10:00:00Z", "{time}");
    }
    assert_eq!(sent("46400.50000000", &[]), "2027-01-13T12:00:00Z");
    assert_eq!(sent("2027-01-13 11:00:00 CET", &["--zone", "Europe/Berlin"]), "2027-01-13T10:00:00Z");
    assert_eq!(sent("20270113-100000", &["--time-format", "%Y%m%d-%H%M%S"]), "2027-01-13T10:00:00Z");
    let apart = attempts("Date,Time,End time,Status\n2027-01-13,10:00:00,10:00:00,200", &[]);
    assert_eq!(apart[0].sent.to_string(), "2027-01-13T10:00:00.000000Z");
}

#[test]
fn what_is_ambiguous_gets_a_message() {
    assert!(error("time,status\n01/02/2027 10:00:00,200", &[]).contains("line 2: the date 01/02 is ambiguous"));
    assert_eq!(sent("01/02/2027 10:00:00", &["--date-order", "dmy"]), "2027-02-01T10:00:00Z");
    assert!(error("time,status\n2027-01-13 10:00:00 IST,200", &[]).contains("--zone"));
    assert!(error("time,status,duration\n1799834400,200,20000000", &[]).contains("--latency-unit"));
    assert!(error("time,status\n1.79983E+09,200", &[]).contains("rounded"));
    assert!(error("when,status,path\n1799834400,200,/", &[]).contains("--column time=NAME"));
    assert!(error(CSV, &["--column", "job=team"]).contains("nothing named \"team\""));
}

#[test]
fn a_path_that_a_read_and_a_write_share_gets_a_message() {
    let mut policy = policy();
    policy.operations.push(Operation { path: "/list".to_owned(), ..Operation::new("change", Kind::Write) });
    assert!(read_under(&policy, CSV, &[]).err().is_some_and(|error| error.contains("same method and path")));
}

#[test]
fn the_repeated_hour_of_autumn_is_read_in_order() {
    let night = "time,status\n2027-10-31 01:59:00,200\n2027-10-31 02:30:00,200\n2027-10-31 02:59:00,200\n2027-10-31 02:01:00,429\n";
    assert_eq!(attempts(night, &["--zone", "Europe/Berlin"])[3].sent.to_string(), "2027-10-31T01:01:00.000000Z");
}

#[test]
fn unreadable_lines_are_counted_and_shown_without_their_words() {
    let text = format!("{CSV}sk-alpha-77,oops\n\n2027-01-13T10:00:02Z,\"sk-alpha-77,POST,/list,200,1,\n{}", &CSV[50..]);
    let file = log(&text, &[]).files.remove(0);
    assert_eq!((file.requests, file.unreadable), (4, 3));
    assert_eq!((file.samples[0].line, file.samples[0].shape.as_str()), (4, "aa-aaaaa-00,aaaa"));
    assert_eq!(file.samples[1].line, 6);
    assert!(!error(r#"{"token":"sk-alpha-77"}"#, &[]).contains("alpha"));
}

#[test]
fn lines_are_numbered_as_an_editor_does() {
    for end in ["\n", "\r\n"] {
        let text = format!("title\n{}", CSV.replacen("\n2027-01-13T10:00:01", "\n\n2027-01-13T10:00:01", 1))
            .replace('\n', end);
        let lines: Vec<_> = rows(&mut log(text.trim_end(), &[])).iter().map(|row| row.line).collect();
        assert_eq!(lines, [3, 5], "{end:?}");
    }
}

#[test]
fn a_file_cut_short_keeps_its_start_and_says_so() {
    let file = log(&HAR[..HAR.len() - 100], &[]).files.remove(0);
    assert_eq!((file.requests, file.damage.is_some_and(|why| why.contains("ends early"))), (1, true));
}

#[test]
fn a_declared_key_is_known_by_its_name_or_its_secret() {
    let text = "time,status,key,job\n1799834400,200,main,\n1799834401,200,Bearer sk-main-1,\n1799834402,200,sk-other,for sk-other";
    let mut log = log(text, &[]);
    assert_eq!(rows(&mut log).iter().map(|row| row.attempt.caller.key.0).collect::<Vec<_>>(), [0, 0, 1]);
    assert_eq!(log.names.jobs, ["main", "key#1"]);
}

#[test]
fn refusals_and_final_errors_are_known_by_body_or_header() {
    let by_body = |status, text: &str| Signature { body: Some(text.to_owned()), ..Signature::status(status) };
    let under = |wire: Wire, text: &str| {
        let mut log = read_under(&Policy { wire, ..policy() }, text, &[]).unwrap();
        (rows(&mut log)[1].attempt.outcome, log.warnings.len())
    };
    for sample in [HAR, VEGETA] {
        let hidden = Wire { refusals: vec![by_body(200, "THROTTLED")], ..Wire::default() };
        assert_eq!(under(hidden, &sample.replace("429", "200")), (Outcome::Refused, 0));
        assert_eq!(
            under(Wire { finals: vec![by_body(429, "THROTTLED")], ..Wire::default() }, sample),
            (Outcome::Exhausted, 0)
        );
    }
    let header = Some((http::HeaderName::from_static("x-ratelimit-remaining"), Some("0".to_owned())));
    let spent =
        || Wire { refusals: vec![Signature { header: header.clone(), ..Signature::status(403) }], ..Wire::default() };
    assert_eq!(
        under(spent(), "time,status,X-RateLimit-Remaining\n1799834400,403,7\n1799834401,403,0"),
        (Outcome::Refused, 0)
    );
    assert_eq!(under(spent(), CSV), (Outcome::Refused, 1));
}

#[test]
fn a_long_log_comes_out_in_order_however_it_went_in() {
    const ROWS: u64 = 70_001;
    let lines_read = |order: &dyn Fn(u64) -> u64| {
        let text: String =
            (0..ROWS).map(order).map(|n| format!("{},{}\n", 1_799_834_400 + n / 10, 200 + n % 10)).collect();
        let seen = attempts(format!("time,status\n{text}"), &[]);
        assert!(seen.len() as u64 == ROWS && seen.is_sorted_by_key(|attempt| attempt.sent));
        seen
    };
    assert!(lines_read(&|n| n) == lines_read(&|n| ROWS - 1 - n), "equal times keep their order, newest first too");
    lines_read(&|n| n * 7919 % ROWS);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_mangled_log_neither_panics_nor_shows_its_key(
        sample in 0..SAMPLES.len(),
        cuts in prop::collection::vec((any::<prop::sample::Index>(), 0..12usize, "[\\[\\]{}\",:; \\\\\n\r0-9é.eE+-]{0,4}"), 1..4),
    ) {
        let mut bytes = SAMPLES[sample].as_bytes().to_vec();
        for (at, length, filler) in cuts {
            let at = at.index(bytes.len());
            bytes.splice(at..bytes.len().min(at + length), filler.bytes());
        }
        let shown = match read_under(&policy(), &bytes, &[]) {
            Ok(mut log) => format!("{} {:?} {:?} {:?}", rows(&mut log).len(), log.files, log.routes, log.names.keys),
            Err(error) => error,
        };
        prop_assert!(!shown.contains("sk-alpha-77"), "{shown}");
    }

    #[test]
    fn no_time_or_layout_panics(time in "[0-9]{0,5}([-/.:, TZ+é]|[0-9]{1,4}|Jan|PM){0,12}", layout in "[$%{}a-z\" é]{1,12}") {
        let _ = read_under(&policy(), format!("time\tstatus\n{time}\t200"), &[]);
        if layout.parse::<layout::Layout>().is_ok() {
            let _ = read_under(&policy(), COMBINED.replace('1', "é"), &["--log-format", &layout]);
        }
    }
}
