//! Logs that are joined, repeated, broken in places, or unclear.

use std::io::repeat;

use super::*;

fn counts(files: &[&str]) -> Vec<(u64, u64)> {
    let (options, policy) = (Options::default(), policy());
    let mut reader = Reader::new(&options, &policy, &[]);
    files.iter().for_each(|text| reader.add("log", text.as_bytes()).unwrap());
    let mut log = reader.finish().unwrap();
    assert_eq!(rows(&mut log).len() as u64, log.files.iter().map(|file| file.requests).sum::<u64>());
    log.files.iter().map(|file| (file.requests, file.repeated)).collect()
}

/// Three rows to a second, of which two are alike.
fn table(rows: impl Iterator<Item = u64>) -> String {
    let rows = rows.map(|n| format!("{},/{},200\n", 1_799_834_400 + n / 3, n % 3 / 2));
    format!("time,path,status\n{}", rows.collect::<String>())
}

/// The same, each for another page.
fn pages(rows: impl Iterator<Item = u64>) -> String {
    format!(
        "time,path,status\n{}",
        rows.map(|n| format!("{},/?page={n},200\n", 1_799_834_400 + n / 3)).collect::<String>()
    )
}

#[test]
fn what_is_given_twice_counts_once() {
    let total = |files: &[&str]| counts(files).iter().map(|(requests, _)| requests).sum::<u64>();
    let whole = table(0..90);
    assert_eq!(counts(&[&whole, &whole, &whole]), [(90, 0), (0, 90), (0, 90)]);
    assert_eq!(counts(&[&whole.repeat(3)]), [(90, 180)]);
    assert_eq!(total(&[&table(0..61), &table((29..90).rev())]), 90);
    assert_eq!(total(&[&(pages(0..61) + &pages(29..90))]), 90);
    assert_eq!(total(&[&(pages((29..90).rev()) + &pages((0..61).rev()))]), 90);
    assert_eq!(total(&[CSV, CSV]), 2);
    assert_eq!(counts(&[&table(0..40), &table(40..90)]), [(40, 0), (50, 0)]);
}

#[test]
fn two_servers_rows_that_are_alike_all_count() {
    let (one, other) = (table((0..300).filter(|n| n % 2 == 0)), table((0..300).filter(|n| n % 2 == 1)));
    assert_eq!(counts(&[&one, &other]), [(150, 0), (150, 0)]);
    assert_eq!(counts(&[&(one + &other)]), [(300, 0)]);
    let (steady, nearly) = (table(0..300), table((0..300).filter(|&n| n != 150)));
    assert_eq!(counts(&[&steady, &nearly]), [(300, 0), (299, 0)]);
    assert_eq!(counts(&[&(steady + &nearly)]), [(599, 0)]);
    let out_of_order = table((0..3000).map(|n| n / 20 % 2 * 1500 + n / 40 * 20 + n % 20));
    assert_eq!(counts(&[&out_of_order]), [(3000, 0)]);
}

#[test]
fn an_entry_with_an_id_of_its_own_counts_once() {
    let line = |id| format!("{{\"RayID\":\"{id}\",\"EdgeResponseStatus\":429,\"EdgeStartTimestamp\":1799834400}}\n");
    assert_eq!(counts(&[&["a", "a", "b", "c", "b"].map(line).concat()]), [(3, 2)]);
}

#[test]
fn a_request_that_both_sidecars_logged_counts_once_unless_one_hides_a_refusal() {
    let line = |(id, way, status): (u8, &str, u16)| {
        format!(
            "[2027-01-13T10:00:0{id}.000Z] \"GET /list HTTP/1.1\" {status} - via_upstream - \"-\" 0 0 1 1 \"-\" \"-\" \"{id}\" \
             \"api\" \"-\" {way}|80|| - - 192.0.2.1:1 - default\n"
        )
    };
    let statuses = |lines: &[(u8, &str, u16)]| -> Vec<_> {
        attempts(lines.iter().copied().map(line).collect::<String>(), &[]).iter().filter_map(|one| one.status).collect()
    };
    assert_eq!(
        statuses(&[(1, "inbound", 200), (1, "outbound", 200), (2, "outbound", 429), (3, "inbound", 201)]),
        [200, 429, 201]
    );
    assert_eq!(statuses(&[(1, "inbound", 429), (1, "inbound", 200), (1, "outbound", 200)]), [429, 200]);
    assert_eq!(statuses(&[(1, "inbound", 429), (1, "inbound", 429), (1, "outbound", 429)]), [429, 429]);
    let onward = line((1, "inbound", 200)) + &line((1, "outbound", 200)).replace("\"api\"", "\"other\"");
    assert_eq!(counts(&[&onward]), [(2, 0)]);
}

#[test]
fn an_export_that_says_it_is_only_a_part_is_known_for_one() {
    let page = |(second, about): (u64, &str)| {
        format!("{{\"events\":[{{\"time\":{},\"status\":200}}]{about}}}\n", 1_799_834_400 + second)
    };
    let shortfall = |pages: &[&str]| log((0..).zip(pages.iter().copied()).map(page).collect::<String>(), &[]).shortfall;
    let (next, matched) = (r#","nextToken":"a""#, r#","statistics":{"recordsMatched":2.0},"status":"Complete""#);
    for (pages, why) in [
        (&[next, next][..], "another page"),
        (&[matched], "matched more"),
        (&[r#","status":"Running""#], "not finished"),
    ] {
        assert!(shortfall(pages).unwrap().contains(why), "{pages:?}");
    }
    for pages in [&[next, ""][..], &["", next], &[matched, matched], &[r#","nextForwardToken":"a""#]] {
        assert_eq!(shortfall(pages), None, "{pages:?}");
    }
}

#[test]
fn a_table_of_counts_is_no_log() {
    let sums = "_time,status,count\n2027-01-13T10:00:00Z,429,0\n";
    assert!(error(sums, &[]).contains("counts of requests"));
    assert_eq!(attempts(sums, &["--column", "count="]).len(), 1);
    assert_eq!(attempts(r#"{"time":1799834400,"method":"GET","status":200,"count":50}"#, &[]).len(), 1);
}

#[test]
fn a_line_in_pieces_or_with_a_last_comma_is_read_whole() {
    let (first, second) = JSON_LINES.trim_end().split_once('\n').unwrap();
    let cri = |tag: &str, text: &str| format!("2027-01-13T10:00:05.000Z {tag} {text}\n");
    let pieces = [
        cri("stdout P", &first[..30]),
        cri("stderr F", second),
        cri("stdout P", &first[30..60]),
        cri("stdout F", &first[60..]),
    ];
    for text in [pieces.concat(), JSON_LINES.replace("}\n", ", }\n")] {
        assert_eq!(attempts(&text, &[]), attempts(JSON_LINES, &[]), "{text}");
    }
}

#[test]
fn joined_files_are_each_read_in_their_own_way() {
    let other = "\u{feff}\"Latency (ms)\";Status;Time\n210;429;2027-01-13T10:00:02Z\n";
    let seen = attempts(format!("{CSV}{other}"), &[]);
    assert_eq!((seen.len(), seen[2].status, seen[2].latency()), (3, Some(429), Span::from_millis(210)));
    assert_eq!(log(format!("{CSV}time,path,latency\n2027-01-13T10:00:02Z,/list,200\n"), &[]).files[0].unreadable, 1);
    let later = HAR.replace("01-13", "01-14");
    for text in [format!("{HAR}{later}"), format!("{}\n\u{feff}{later}", HAR.replace('\n', ""))] {
        assert_eq!(attempts(text, &[]).len(), 4);
    }
}

#[test]
fn a_huge_line_or_string_costs_only_itself() {
    let (first, second) = JSON_LINES.split_once('\n').unwrap();
    let (header, body) = CSV.split_once('\n').unwrap();
    for (before, after) in [
        (format!("{header}\n"), format!("\n{body}")),
        (format!("{first}\n{{\"a\":\""), format!("\"}}\n{second}")),
        (format!("[{first},{{\"a\":\""), format!("\"}},{second}]")),
        ("{\"a\":\"".to_owned(), format!("\"}}\n{JSON_LINES}")),
    ] {
        let mut bytes = Vec::new();
        before.as_bytes().chain(repeat(b'x').take(17 << 20)).chain(after.as_bytes()).read_to_end(&mut bytes).unwrap();
        let file = log(bytes, &[]).files.remove(0);
        assert_eq!(
            (file.requests, file.unreadable, file.samples[0].reason.as_str()),
            (2, 1, source::TOO_LONG),
            "{before}"
        );
    }
}

#[test]
fn a_line_cut_short_costs_only_itself() {
    for sample in [JSON_LINES, COMBINED] {
        for cut in [10, 30, 52] {
            let file = log(format!("{}\n{sample}", &sample[..cut]), &[]).files.remove(0);
            assert_eq!((file.requests, file.unreadable), (2, 1), "{}", &sample[..cut]);
        }
    }
}

#[test]
fn a_refusal_in_another_shape_is_read_or_doubted() {
    let read = |rest: &str| {
        let mut log = log(format!("{JSON_LINES}{{\"time\":1799834402,{rest}}}"), &[]);
        (rows(&mut log).iter().filter(|row| row.attempt.outcome == Outcome::Refused).count() - 1, log.files[0].unclear)
    };
    assert_eq!(read(r#""url":"/list","status":null,"err":{"response":{"status":429}}"#), (1, 0));
    assert_eq!(read(r#""url":"/list","error":{"statusCode":429}"#), (1, 0));
    assert_eq!(read(r#""url":"/list","status":null"#), (0, 1));
    assert_eq!(read(r#""url":"/list","err":{"code":"E_SLOW"}"#), (0, 1));
    assert_eq!(read(r#""msg":"retrying","err":{"status":429}"#), (0, 1));
    assert_eq!(read(r#""msg":"Request failed with status code 429""#), (0, 1));
    assert_eq!(read(r#""event":"waiting","retry_after":2"#), (0, 1));
    assert_eq!(read(r#""url":"/list","outcome":"denied""#), (0, 1));

    assert_eq!(read(r#""msg":"called","rpc.grpc.status_code":8"#), (0, 1));
    assert_eq!(read(r#""msg":"saved 429 rows","status":"ok""#), (0, 0));
    assert_eq!(read(r#""msg":"saved","rows":429,"path":"/var/rows""#), (0, 0));
}

#[test]
fn a_line_for_each_requests_start_raises_no_doubt() {
    let start = r#"{"time":1799834400,"msg":"started","url":"/list"}"#;
    let text: String = JSON_LINES.lines().map(|line| format!("{start}\n{line}\n")).collect();
    assert_eq!(log(text, &[]).files[0].unclear, 0);
}

#[test]
fn an_answer_that_asks_to_wait_or_speaks_of_a_limit_is_suspect() {
    let suspect = |row: &str| log(format!("time,status,retry_after,body\n1799834400,{row}"), &[]).suspect_status;
    assert_eq!(["400,3,", "500,,Rate exceeded", "200,,ratelimited"].map(suspect), [400, 500, 200].map(Some));
    assert_eq!(["400,,no such page", "202,3,", "429,3,"].map(suspect), [None; 3]);
}

#[test]
fn fences_comments_and_pythons_nan_cost_nothing() {
    for text in [format!("```json\n{HAR}\n```"), format!("// saved\n{HAR}"), format!("```\n{CSV}```")] {
        assert_eq!(counts(&[&text]), [(2, 0)]);
        assert_eq!(log(&text, &[]).files[0].unreadable, 0);
    }
    assert_eq!(counts(&[&JSON_LINES.replace("0.020", "NaN")]), [(2, 0)]);
}

#[test]
fn a_date_is_read_right_or_refused() {
    for time in
        ["2027/1/13 下午1:00:00", "2027. 1. 13. 오후 1:00:00", "13/01/2027 1:00:00 p. m.", "2027年1月13日 午後1:00"]
    {
        assert_eq!(sent(time, &[]), "2027-01-13T13:00:00Z", "{time}");
    }
    assert!(error("time;status\n2027/1/13 ÖS 1:00:00;200", &[]).contains("afternoon"));
    assert!(error("time;status\n13/01/2027 1:00:00 CH;200", &["--zone", "+07:00"]).contains("afternoon"));
    assert!(error("time;status\n27-01-13 10:00:00;200", &[]).contains("--date-order"));
    assert_eq!(sent("27-01-13 10:00:00", &["--date-order", "ymd"]), "2027-01-13T10:00:00Z");
    assert_eq!(sent("13/01/27 10:00:00", &["--date-order", "dmy"]), "2027-01-13T10:00:00Z");
}

#[test]
fn the_repeated_hour_is_read_by_its_zone_or_its_order_or_refused() {
    let berlin = ["--zone", "Europe/Berlin"];
    assert_eq!(sent("2027-10-31 02:10:00 CEST", &berlin), "2027-10-31T00:10:00Z");
    assert_eq!(sent("2027-10-31 02:10:00 CET", &berlin), "2027-10-31T01:10:00Z");
    assert_eq!(
        ["CEST", "CET"].map(|zone| sent(&format!("2027-10-31 02:10:00 {zone}"), &[])),
        ["2027-10-31T00:10:00Z", "2027-10-31T01:10:00Z"]
    );
    assert!(error("time;status\n2027-10-31 02:10:00 IST;200", &[]).contains("--zone"));
    let night = |times: &[&str]| {
        format!("time,status\n{}", times.iter().map(|time| format!("2027-10-31 {time}:00,200\n")).collect::<String>())
    };
    let minutes = |times: &[&str]| -> Vec<u64> {
        attempts(night(times), &berlin).iter().map(|one| one.sent.nanos() / 60_000_000_000 % 1440).collect()
    };
    assert_eq!(minutes(&["01:59", "02:40", "02:20", "03:01"]), [1439, 40, 80, 121]);
    assert_eq!(minutes(&["03:01", "02:20", "02:40", "01:59"]), [1439, 40, 80, 121]);
    assert!(error(night(&["02:40"]), &berlin).contains("begins in the hour"));
    assert!(error(night(&["02:58", "02:59", "02:00"]), &[]).contains("--zone"));
}

#[test]
fn envoys_own_mark_makes_a_refusal_of_any_status() {
    let text = |status, flags| {
        format!(r#"[2027-01-13T10:00:00.000Z] "GET /a HTTP/2" {status} {flags} 0 0 1 - "-" "-" "id" "h" "-""#)
    };
    let json = |fields| format!(r#"{{"start_time":1799834400,"response_code":200,"upstream_cluster":"a",{fields}}}"#);
    let is_refused = |line: String| attempts(line, &[])[0].outcome == Outcome::Refused;
    let marked = [text(500, "RL"), text(200, "UO,RL"), json(r#""response_code_details":"local_rate_limited""#)];
    assert_eq!(marked.map(is_refused), [true; 3]);
    assert_eq!([text(500, "RLSE"), json(r#""response_flags":"UF""#)].map(is_refused), [false; 2]);
}

#[test]
fn a_sign_of_refusal_in_another_field_casts_doubt_on_any_status() {
    let suspect = |(status, fields): (u16, &str)| {
        log(format!(r#"{{"time":1799834400,"path":"/a","status":{status},{fields}}}"#), &[]).suspect_status
    };
    for marked in [
        (500, r#""flags":"UO,RL""#),
        (500, r#""x-edge-result-type":"LimitExceeded""#),
        (500, r#""type":"QUOTA_EXCEEDED""#),
        (502, r#""upstream_status":429"#),
        (200, r#""upstream_status":"429, 200""#),
        (502, r#""OriginStatus":429"#),
        (200, r#""upstream_status":["200","429"]"#),
        (200, r#""grpc_status":"ResourceExhausted""#),
        (403, r#""EdgeResponseStatus":403,"SecuritySources":["ratelimit"]"#),
    ] {
        assert_eq!(suspect(marked), Some(marked.0), "{marked:?}");
    }
    let plain = [
        (500, r#""note":"/RL/URL""#),
        (200, r#""grpc_status":0"#),
        (200, r#""bytes":429"#),
        (200, r#""SecuritySources":["ratelimit"]"#),
    ];
    assert_eq!(plain.map(suspect), [None; 4]);
}

#[test]
fn the_policys_own_refusal_status_in_another_field_casts_doubt_too() {
    let failures = vec![Signature { body: Some("banned".to_owned()), ..Signature::status(403) }];
    let policy = Policy { wire: Wire { status: 403, failures, ..Wire::default() }, ..policy() };
    let suspect = |fields: &str| {
        read_under(&policy, format!(r#"{{"time":1799834400,"path":"/a",{fields}}}"#), &[]).unwrap().suspect_status
    };
    for upstream in ["403", r#""403, 200""#, r#"["200","403"]"#, "429"] {
        assert_eq!(suspect(&format!(r#""status":200,"upstream_status":{upstream}"#)), Some(200), "{upstream}");
    }
    assert_eq!(
        [r#""status":200,"upstream_status":"404, 200""#, r#""status":403,"body":"banned""#].map(suspect),
        [None; 2]
    );
}

#[test]
fn what_caddy_logs_once_more_at_its_debug_level_is_no_request() {
    let line = |rest| {
        format!(
            "{{\"ts\":1799834400.5,\"request\":{{\"remote_port\":\"1\",\"proto\":\"HTTP/1.1\",\"uri\":\"/list\"}},\"status\":200,\"upstream\":\"a\",{rest}}}\n"
        )
    };
    assert_eq!(counts(&[&[r#""headers":{}"#, r#""resp_headers":{}"#].map(line).concat()]), [(1, 0)]);
}

#[test]
fn what_firefox_answered_in_no_time_came_from_its_cache() {
    let with_time = |time| HAR.replace(r#""time": 200,"#, &format!(r#""time": {time}, "_securityState": "secure","#));
    assert_eq!([0, 200].map(|time| attempts(with_time(time), &[]).len()), [1, 2]);
}

#[test]
fn a_time_before_a_lines_fields_is_read_whole() {
    for lead in [
        "2027-01-13 01:00:00 PM INFO",
        "2027-01-13 15:00:00 +02:00 [INF]",
        "2027-01-13 05:00:00 PST POST",
        "web-1  | 2027/01/13 13:00:00.000\tINFO",
        "I, [2027-01-13T13:00:00.000000 #1]  INFO -- :",
        "[2027-01-13 13:00:00] INFO",
    ] {
        for fields in [r#"{"path":"/list","status":200}"#, "path=/list status=200"] {
            let sent = attempts(format!("{lead} {fields}"), &[])[0].sent;
            assert_eq!(sent.to_string(), "2027-01-13T13:00:00.000000Z", "{lead} {fields}");
        }
    }
    assert!(error("2027-01-13 13:00:00 IST path=/list status=200", &[]).contains("--zone"));
}
