//! One refused request, as each gateway logs it and as each log service exports that.

use serde_json::{Value, json};

use super::*;

/// Each left at 10:00:00.250 from 192.0.2.1, and took half a second. With its format's name.
const GATEWAYS: [(&str, &str); 15] = [
    (
        "Caddy",
        r#"{"level":"info","ts":1799834400.75,"logger":"http.log.access","msg":"handled request","request":{"remote_ip":"192.0.2.1","method":"POST","uri":"/list","headers":{"Authorization":["REDACTED"]}},"user_id":"","duration":0.5,"status":429,"resp_headers":{}}"#,
    ),
    (
        "Caddy",
        "2027/01/13 10:00:00.750\tINFO\thttp.log.access\thandled request\t{\"request\": {\"remote_ip\": \"192.0.2.1\", \"method\": \"POST\", \"uri\": \"/list\"}, \"duration\": 0.5, \"status\": 429, \"resp_headers\": {}}",
    ),
    (
        "Kong",
        r#"{"service":{"name":"up","path":"/"},"request":{"uri":"/list","method":"POST","querystring":{}},"upstream_status":"","response":{"status":429},"latencies":{"kong":1,"request":500},"client_ip":"192.0.2.1","started_at":1799834400250,"tries":[{"ip":"192.0.2.9"}]}"#,
    ),
    (
        "Envoy",
        r#"[2027-01-13T10:00:00.250Z] "POST /list HTTP/2" 429 RL 2 0 500 - "192.0.2.1,198.51.100.7" "-" "id" "api.example.test" "-""#,
    ),
    (
        "Envoy",
        r#"[2027-01-13T10:00:00.250Z] "POST /list HTTP/1.1" 429 - local_rate_limited - "-" 0 18 500 - "-" "-" "id" "api.example.test" "-" inbound|80|| - 192.0.2.9:80 192.0.2.1:40100 - default"#,
    ),
    (
        "Envoy",
        r#"{"start_time":"2027-01-13T10:00:00.250Z","method":"POST","path":"/list","response_code":429,"response_flags":"RL","duration":500,"x_forwarded_for":null,"downstream_remote_address":"192.0.2.1:40100","upstream_service_time":null}"#,
    ),
    (
        "Traefik",
        r#"{"ClientAddr":"192.0.2.1:40100","ClientUsername":"-","DownstreamStatus":429,"Duration":500000000,"OriginStatus":0,"RequestMethod":"POST","RequestPath":"/list","ServiceName":"api@file","StartUTC":"2027-01-13T10:00:00.25Z","msg":"","time":"2027-01-13T10:00:00Z"}"#,
    ),
    (
        "API Gateway",
        r#"{"requestId":"a","ip":"192.0.2.1","requestTime":"13/Jan/2027:10:00:00 +0000","requestTimeEpoch":"1799834400250","httpMethod":"POST","path":"/prod/list","resourcePath":"/list","status":"429","responseLatency":"500","user":"-"}"#,
    ),
    (
        "API Gateway",
        r#"<request id="a"> <ip>192.0.2.1</ip> <requestTimeEpoch>1799834400250</requestTimeEpoch> <httpMethod>POST</httpMethod> <routeKey>POST /list</routeKey> <status>429</status> <responseLatency>500</responseLatency> </request>"#,
    ),
    (
        "ALB",
        r#"h2 2027-01-13T10:00:00.750000Z app/a/1 192.0.2.1:40100 - -1 -1 -1 429 - 34 366 "POST https://api.example.test:443/list HTTP/2.0" "-" - - - "Root=1" "-" "-" 0 2027-01-13T10:00:00.250000Z "waf" "-" "-""#,
    ),
    (
        "ALB",
        r#"2027-01-13T10:00:00.250000Z classic 192.0.2.1:40100 192.0.2.9:80 0.1 0.3 0.1 429 429 0 29 "POST http://api.example.test:80/list HTTP/1.1" "-" - -"#,
    ),
    (
        "CloudFront",
        r#"{"timestamp(ms)":"1799834400750","date":"2027-01-13","time":"10:00:00","x-edge-location":"FRA2","c-ip":"192.0.2.1","cs-method":"POST","cs-uri-stem":"/list","sc-status":"429","time-taken":"0.500"}"#,
    ),
    (
        "Cloudflare",
        r#"{"ClientIP":"192.0.2.1","ClientRequestMethod":"POST","ClientRequestURI":"/list","EdgeStartTimestamp":"2027-01-13T10:00:00.250Z","EdgeEndTimestamp":"2027-01-13T10:00:00.750Z","EdgeResponseStatus":429,"OriginResponseStatus":0}"#,
    ),
    (
        "Elastic",
        r#"{"event":{"start":"2027-01-13T10:00:00.250Z","duration":500000000},"client":{"ip":"192.0.2.1"},"url":{"path":"/list"},"http":{"response":{"status_code":429}}}"#,
    ),
    (
        "JSON Lines",
        r#"start=2027-01-13T10:00:00.250Z level=warn msg="slow down" ip=192.0.2.1 method=POST path="/list" status=429 duration=500ms"#,
    ),
];

const PLAIN: &str = "start,latency_ms,ip,path,status\n2027-01-13T10:00:00.250Z,500,192.0.2.1,/list,429";

fn quoted(cell: &str) -> String {
    format!("\"{}\"", cell.replace('"', "\"\""))
}

/// The line as log services export it, received some seconds later and after a line that is no request.
fn envelopes(line: &str) -> Vec<String> {
    const LATER: &str = "2027-01-13T10:00:05.000Z";
    let both = |wrap: &dyn Fn(&str) -> Value| json!([wrap("starting, please wait"), wrap(line)]);
    let on_lines = |list: Value| format!("{}\n{}\n", list[0], list[1]);
    let docker = |line: &str| json!({ "log": format!("{line}\n"), "stream": "stdout", "time": LATER });
    let event = |line: &str| json!({ "timestamp": 1_799_834_405_000u64, "message": line, "logStreamName": "a" });
    let fields =
        |line: &str| json!([{ "field": "@timestamp", "value": LATER }, { "field": "@message", "value": line }]);
    let splunk = |line: &str| json!({ "preview": false, "result": { "_raw": line, "_time": LATER, "source": "a" } });
    let datadog = |line: &str| json!({ "attributes": { "timestamp": LATER, "status": "info", "message": line } });
    let otlp = |line: &str| json!({ "timeUnixNano": "1799834405000000000", "body": { "stringValue": line } });
    let batch = json!({ "messageType": "DATA_MESSAGE", "logEvents": [event(line)] });
    vec![
        on_lines(both(&docker)),
        on_lines(both(&splunk)),
        on_lines(both(&|line| event(&docker(line).to_string()))),
        format!("{:#}", json!({ "events": both(&event), "nextToken": "a" })),
        format!("{}{batch}", json!({ "messageType": "CONTROL_MESSAGE", "logEvents": [event("checking")] })),
        json!({ "results": both(&fields), "status": "Complete" }).to_string(),
        json!({ "data": both(&datadog), "meta": { "status": "done" } }).to_string(),
        json!({ "resourceLogs": [{ "scopeLogs": [{ "logRecords": both(&otlp) }] }] }).to_string(),
        format!("@timestamp,@message\n{LATER},\"starting,\nplease wait\"\n{LATER},{}\n", quoted(line)),
        format!("Date,Host,Content\n{LATER},a,{}\n", quoted(line)),
        format!("Date,Host,Content\n{LATER},a,{}\n", quoted(&json!(line).to_string())),
        json!({ "fields": ["_time", "_raw"], "rows": [[LATER, line]] }).to_string(),
        format!(
            "<results>\n<field k='_raw'><v trunc='0'>{}</v></field>\n</results>",
            line.replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;").replace("POST", "<sg>POST</sg>")
        ),
    ]
}

#[test]
fn each_gateway_gives_the_same_request() {
    for (name, line) in GATEWAYS {
        assert_eq!(attempts(line, &[]), attempts(PLAIN, &[]), "{line}");
        assert_eq!(log(line, &[]).files[0].format, name);
    }
}

#[test]
fn any_envelope_can_hold_any_gateways_line() {
    for text in GATEWAYS.iter().flat_map(|(_, line)| envelopes(line)) {
        assert_eq!(attempts(&text, &[]), attempts(PLAIN, &[]), "{text}");
        let file = log(&text, &[]).files.remove(0);
        assert_eq!((file.unreadable, file.unclear), (0, 0), "{text}");
    }
}

#[test]
fn a_service_may_have_parsed_the_line_or_put_its_own_time_first() {
    for (_, line) in GATEWAYS {
        let mut texts = vec![format!("2027-01-13T10:00:05.000Z stdout F {line}")];
        if let Ok(object) = serde_json::from_str::<Value>(line) {
            texts.push(json!([{ "@timestamp": "2027-01-13 10:00:05.000", "@message": object }]).to_string());
            texts.push(json!({ "time": 1_799_834_405, "event": object }).to_string());
            texts.push(json!({ "data": [{ "attributes": { "status": "warn", "attributes": object } }] }).to_string());
        }
        for text in texts.iter().filter(|text| !text.contains("\tINFO")) {
            assert_eq!(attempts(text, &[]), attempts(PLAIN, &[]), "{text}");
        }
    }
}

#[test]
fn tables_and_spans_give_the_same_request() {
    for text in [
        "#Version: 1.0\n#Fields: date time x-edge-location c-ip cs-uri-stem sc-status time-taken\n2027-01-13\t10:00:00.750\tFRA2\t192.0.2.1\t/list\t429\t0.500",
        "#Fields: date time s-ip c-ip cs-uri-stem sc-status time-taken\n#Date: today\n2027-01-13 10:00:00.750 192.0.2.9 192.0.2.1 /list 429 500",
        "1799834400.750\t192.0.2.1\t0.4\t429\t5\tPOST\thttps\ta\t/list\t2\tFRA2\tid\ta\t0.500\tHTTP/2.0\tIPv4\t-",
        "2027-01-13\t10:00:00.750\tFRA2\t5\t192.0.2.1\tPOST\ta\t/list\t429\t-\t-\t-\t-\tError\tid\ta\thttps\t2\t0.500",
        "EVENTS\t1799834405000\tstart=1799834400.250 ip=192.0.2.1 path=/list status=429 duration=500ms\t1799834405000",
        r#"{"SpanContext":{"SpanID":"a"},"SpanKind":2,"StartTime":"2027-01-13T10:00:00.25Z","EndTime":"2027-01-13T10:00:00.75Z","Attributes":[{"Key":"url.path","Value":{"Type":"STRING","Value":"/list"}},{"Key":"client.address","Value":{"Type":"STRING","Value":"192.0.2.1"}},{"Key":"http.response.status_code","Value":{"Type":"INT64","Value":429}}],"Status":{"Code":"Error"}}"#,
        "ts,status,request.client_ip,request.uri,duration\n2027-01-13T10:00:00.750Z,429,192.0.2.1,/list,0.5",
        "| start | latency_ms | ip | path | status |\n| --- | --- |\n| 1799834400.250 | 500 | 192.0.2.1 | /list | 429 |",
        "Date,Host,Service,Status Code,URL Path,Duration,Client IP,Content\n2027-01-13T10:00:00.750Z,a,,429,/list,500000000,192.0.2.1,",
        r#"{"data":{"viewer":{"zones":[{"httpRequestsAdaptive":[{"datetime":"2027-01-13T10:00:00.250Z","latency_ms":500,"clientIP":"192.0.2.1","clientRequestPath":"/list","edgeResponseStatus":429}]}]}}}"#,
        r#"{"trace":{"resource_spans":[{"scope_spans":[{"spans":[{"kind":2,"start_time_unix_nano":1799834400250000000,"end_time_unix_nano":1799834400750000000,"attributes":[{"key":"net.peer.ip","value":{"string_value":"192.0.2.1"}},{"key":"http.target","value":{"string_value":"/list"}},{"key":"http.status_code","value":{"int_value":429}}]}]}]}]}}"#,
        r#"{"requestTimeEpoch":1799834400250,"ip":"192.0.2.1","stage":"prod","path":"/prod/list","resourcePath":"/{proxy+}","status":429,"responseLatency":500}"#,
        "Date,Status,@http.status_code,@http.url,@duration,@network.client.ip\n2027-01-13T10:00:00.750Z,warn,429,/list,500000000,192.0.2.1",
        "time,client_ip,elb_status_code,request_url,request_creation_time\n2027-01-13T10:00:00.750Z,192.0.2.1,429,/list,2027-01-13T10:00:00.250Z",
        "{\n\"context\": {\"span_id\": \"0x1\"}, \"start_time\": \"2027-01-13T10:00:00.250Z\", \"end_time\": \"2027-01-13T10:00:00.750Z\",\n\"status\": {\"status_code\": \"ERROR\"}, \"attributes\": {\"http.url\": \"/list\", \"http.status_code\": 429, \"client.address\": \"192.0.2.1\"}, \"events\": []}",
    ] {
        assert_eq!(attempts(text, &[]), attempts(PLAIN, &[]), "{text}");
    }
}

#[test]
fn a_unit_that_caddy_was_set_to_is_not_guessed() {
    let line = GATEWAYS[0].1.replace(":0.5,", ":500,");
    assert!(error(&line, &[]).contains("--latency-unit"));
    assert_eq!(attempts(&line, &["--latency-unit", "ms"]), attempts(PLAIN, &[]));
}

#[test]
fn a_tcp_connection_in_envoys_log_is_no_request() {
    let connection = r#"[2027-01-13T10:00:00.000Z] "- - -" 0 - 10 20 5 - "-" "-" "-" "-" "192.0.2.9:5432""#;
    assert_eq!(attempts(format!("{connection}\n{}", GATEWAYS[3].1), &[]), attempts(PLAIN, &[]));
}

#[test]
fn dockers_pieces_of_a_long_line_are_joined() {
    let line = GATEWAYS[0].1.replace("handled request", &"x".repeat(40_000)) + "\n";
    let record = |piece: &str, stream: &str| format!("{{\"log\":{},\"stream\":\"{stream}\"}}\n", json!(piece));
    let pieces = line.as_bytes().chunks(16 << 10).map(|piece| record(str::from_utf8(piece).unwrap(), "stdout"));
    let pieces: Vec<_> = pieces.collect();
    let whole = pieces.join(&record("working\n", "stderr"));
    assert_eq!(attempts(&whole, &[]), attempts(PLAIN, &[]));
    assert_eq!(log(whole + &pieces[0], &[]).files[0].unreadable, 1);
}

#[test]
fn formats_in_whole_seconds_give_their_route_and_their_edge() {
    for (line, sent) in [
        (
            r#"192.0.2.1 - - [13/Jan/2027:10:00:01 +0000] "POST /list HTTP/1.1" 429 17 "-" "-" 7 "api@file" "-" 500ms"#,
            1000,
        ),
        (r#"192.0.2.1 - - [13/Jan/2027:10:00:01 +0000] "POST /list HTTP/1.1" 429 17 "-" "-" 0.500"#, 500),
        (r#"192.0.2.1 - - [13/Jan/2027:10:00:01 +0000] "POST POST /list HTTP/1.1" 429 17 id"#, 1000),
        ("192.0.2.1,13/Jan/2027:10:00:01 +0000,POST,POST /list,HTTP/1.1,429,17,id", 1000),
        ("192.0.2.1,-,-,13/Jan/2027:10:00:01 +0000,POST,/list,HTTP/1.1,429,17,id", 1000),
    ] {
        let attempt = attempts(line, &[])[0];
        let seen = (attempt.sent.nanos() / 1_000_000 - 1_799_834_400_000, attempt.operation.is_some(), attempt.outcome);
        assert_eq!(seen, (sent, true, Outcome::Refused), "{line}");
    }
}

#[test]
fn a_request_with_a_client_span_and_a_server_span_counts_once() {
    let span = |kind: u8, id: &str, parent: &str, attributes: Value| {
        json!({ "kind": kind, "spanId": id, "parentSpanId": parent, "startTimeUnixNano": "1799834400250000000",
                "endTimeUnixNano": "1799834400750000000", "attributes": attributes, "status": { "code": 2 } })
    };
    let http = json!([
        { "key": "url.full", "value": { "stringValue": "https://api.example.test/list" } },
        { "key": "http.response.status_code", "value": { "intValue": "429" } },
        { "key": "http.response.header.retry-after", "value": { "arrayValue": { "values": [{ "stringValue": "3" }] } } },
    ]);
    let batch = |service: &str, spans: Value| {
        let resource = json!({ "attributes": [{ "key": "service.name", "value": { "stringValue": service } }] });
        json!({ "resourceSpans": [{ "resource": resource, "scopeSpans": [{ "spans": spans }] }] })
    };
    let served = batch("api", json!([span(2, "b", "a", http.clone())]));
    let mut log =
        log(format!("{served}\n{}", batch("sync", json!([span(1, "c", "", json!([])), span(3, "a", "c", http)]))), &[]);
    let [Row { attempt, .. }] = rows(&mut log)[..] else { panic!("{:?}", log.files) };
    assert_eq!((log.names.job(attempt.job), attempt.wait.span()), ("sync", Some(Span::from_secs(3))));
    assert_eq!((log.files[0].repeated, log.files[0].passed_over), (1, 1));
}

#[test]
fn keys_stay_apart_in_a_query_and_where_they_are_masked() {
    let keys = |rows: &str| log(format!("time,status,url,authorization,ip\n{rows}"), &[]).names.keys.len() - 1;
    assert_eq!(keys("1799834400,200,/list?key=a,,\n1799834401,200,/list?key=b,,"), 2);
    assert_eq!(keys("1799834400,200,/list?key=a&api_key=c,,\n1799834401,200,/list?key=b&api_key=c,,"), 1);
    for mask in ["REDACTED", "Bearer [Filtered]", "****", "<redacted>"] {
        assert_eq!(
            keys(&format!(
                "1799834400,200,/,{mask},192.0.2.1:1\n1799834401,200,/,{mask},192.0.2.2:1\n1799834402,200,/,{mask},192.0.2.2:2"
            )),
            2
        );
    }
}

#[test]
fn a_browsers_cache_hits_are_no_requests() {
    for mark in [r#""_fromCache": "disk""#, r#""_fetchType": "Memory Cache""#] {
        let text = HAR.replace(r#""time": 200"#, &format!(r#"{mark}, "time": 200"#));
        assert_eq!(attempts(&text, &[]).len(), 1);
        assert_eq!(attempts(text.replace(r#""status": 200"#, r#""status": 304"#), &[]).len(), 2);
    }
}

#[test]
fn an_applications_other_lines_are_no_loss() {
    let text = "2027-01-13 10:00:00,100 INFO  starting the sync -> now (of 3)\n\
                2027-01-13 10:00:00,250 INFO  POST /list -> 200 (20 ms)\n\
                Traceback (most recent call last):\n\
                2027-01-13 10:00:01,500 ERROR POST /list -> 429 (1 ms)\n\
                2027-01-13 10:00:01,501 WARN  rate limited, sleeping\n";
    let flags = ["--log-format", "$time $level $method $url -> $status ($duration_ms ms)"];
    let in_docker: String = text.lines().map(|line| format!("{}\n", json!({ "log": line }))).collect();
    for text in [text, &in_docker] {
        let file = log(text, &flags).files.remove(0);
        assert_eq!((file.requests, file.unreadable, file.passed_over, file.first_unclear), (2, 0, 3, Some(5)));
        assert_eq!(attempts(text, &flags)[1].sent.to_string(), "2027-01-13T10:00:01.500000Z");
    }
}
