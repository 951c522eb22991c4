//! `quotabench report`.

use std::fs::File;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::{Ended, Home};

const FLEET: &str = r#"
[api]
preset = "partner"
[keys.store]
count = 3
[jobs.sync]
key = "store"
concurrency = 3
work = [{ op = "contacts.list", calls = 9 }]
"#;

/// Runs each shard into `shard-N`, and gives what they printed.
fn shards(home: &Home) -> [Ended; 3] {
    [0, 1, 2].map(|shard| home.run(&format!("run scenario.toml --json --shard {shard}/3 --out shard-{shard}")))
}

#[test]
fn a_saved_run_is_drawn_again_to_the_byte() {
    let home = Home::with_scenario(FLEET);
    home.run("run scenario.toml --out first").exits(0);
    home.run("report first --out again").exits(0).says("9 of 9 calls succeeded");
    for file in ["report.html", "junit.xml", "timeline.csv", "traffic.svg"] {
        assert!(home.read(format!("first/{file}")) == home.read(format!("again/{file}")), "{file}");
    }
    home.run("report first --out first").exits(2).says("never overwritten");
    let markdown = home.run("report first/summary.json --markdown --out third").exits(0);
    assert!(markdown.stdout.starts_with("## PASS: scenario\n"), "{}", markdown.stdout);
}

#[test]
fn results_of_format_1_still_open_and_can_be_had_as_png() {
    let home = Home::new();
    home.write("old/summary.json", include_str!("../data/format-1/run/summary.json"));
    let drawn = home.run("report old --json --png --out new").exits(0).json();
    assert_eq!(drawn["attempts"], serde_json::from_str::<Value>(&home.read("old/summary.json")).unwrap()["attempts"]);
    assert!(std::fs::read(home.path("new/traffic.png")).unwrap().starts_with(b"\x89PNG"));
}

#[test]
fn shards_add_up_and_a_missing_repeated_or_foreign_one_shows() {
    let home = Home::with_scenario(FLEET);
    shards(&home);
    let whole = home.run("report shard-2 shard-0/summary.json shard-1 --json").exits(0).json();
    assert_eq!((&whole["calls"]["succeeded"], &whole["complete"]), (&json!(9), &json!(true)));
    home.run("report shard-0 shard-2").exits(3).says("INCOMPLETE").says("Missing shards: 1.");
    home.run("report shard-0 shard-0").exits(2).says("shard 0 is given twice");
    home.run("run scenario.toml --set seed=2 --shard 1/3 --out other");
    home.run("report shard-0 other").exits(2).says("different runs");

    home.run("report shard-0 shard-2 --out two").exits(3);
    // An incomplete merge cannot show that its own shards ran to their end.
    home.run("report two shard-1").exits(3).says("9 of 9 calls succeeded");
}

#[test]
fn the_logs_of_pods_merge_from_standard_input() {
    let home = Home::with_scenario(FLEET);
    let pods = shards(&home).map(|pod| pod.stderr + &pod.stdout);
    let merged = |log: String| {
        let log = File::open(home.write("pods.log", log)).unwrap();
        home.command(["report", "-", "--json"]).stdin(log).output().unwrap()
    };
    for prefix in ["", "[pod/fleet-0-x7k2p/quotabench] "] {
        let output = merged(pods.concat().lines().map(|line| format!("{prefix}{line}\n")).collect());
        assert_eq!(output.status.code(), Some(0));
        assert_eq!(serde_json::from_slice::<Value>(&output.stdout).unwrap()["calls"]["succeeded"], 9);
    }
    let cut = merged(pods.concat().trim_end().trim_end_matches('}').to_owned());
    assert_eq!(cut.status.code(), Some(3));
    assert!(String::from_utf8_lossy(&cut.stderr).contains("is cut short"));
    home.run("report -").exits(2).says("no whole summary");
}

/// An HdrHistogram with no counts, whose header claims a length of payload and a precision.
fn histogram(payload: u32, digits: u32) -> Value {
    let words = [0x1c84_9313, payload, 0, digits, 0, 1, u32::MAX >> 1, 0, 0x3ff0_0000, 0];
    let header: Vec<u8> = words.into_iter().flat_map(u32::to_be_bytes).collect();
    let mut bytes = [0x1c84_9314, u32::MAX].map(u32::to_be_bytes).concat();
    std::io::copy(&mut flate2::read::ZlibEncoder::new(header.as_slice(), Default::default()), &mut bytes).unwrap();
    BASE64_STANDARD.encode(bytes).into()
}

#[test]
fn a_damaged_or_newer_summary_is_refused_with_its_cause() {
    let home = Home::new();
    let sound = include_str!("../data/format-1/run/summary.json");
    for (field, value, cause) in [
        ("/format", json!(2), "upgrade it"),
        ("/calls/offered", json!(u64::MAX), "impossibly large"),
        ("/duration_s", json!(-1), "duration_s"),
        ("/started", json!("yesterday"), "not a time"),
        ("/timeline/admitted", json!(vec![1; 5000]), "more than 512 bins"),
        ("/timeline/bin_s", json!(3), "power of two"),
        ("/shards", json!({ "present": [7], "count": 3 }), "shards.present"),
        ("/latency_ms/call/histogram", json!("AAAA"), "histogram"),
        ("/latency_ms/call/histogram", histogram(u32::MAX, 3), "histogram"),
        ("/latency_ms/call/histogram", histogram(0, 5), "histogram"),
    ] {
        let mut summary: Value = serde_json::from_str(sound).unwrap();
        *summary.pointer_mut(field).unwrap() = value;
        home.write("edited.json", summary.to_string());
        home.run("report edited.json").exits(2).says("edited.json").says(cause);
    }
    let mut probed: Value = serde_json::from_str(include_str!("../data/format-1/probe/summary.json")).unwrap();
    probed["fit"]["attempts"] = json!(0);
    home.write("edited.json", probed.to_string());
    home.run("report edited.json").exits(2).says("do not add up");
    home.write("edited.json", &sound[..sound.len() / 2]);
    home.run("report edited.json").exits(2).says("edited.json");
    home.run("report nowhere").exits(2).says("nowhere");
    assert!(!home.path("reports").exists());
}
