//! `quotabench compare`. Noise and its thresholds are tested beside the code, on made-up runs.

use serde_json::{Value, json};

use crate::support::Home;

const BURST: &str = r#"
[api.limits.hourly]
rate = "100/h"
[api.operations.op]
kind = "read"
[jobs.load]
client = "single-shot"
work = [{ op = "op", calls = 60 }]
"#;

fn change_in(comparison: &Value, metric: &str) -> Value {
    let figures = comparison["figures"].as_array().unwrap();
    figures.iter().find(|figure| figure["metric"] == metric).unwrap()["change"].clone()
}

#[test]
fn a_lowered_limit_is_a_regression_with_a_page_json_and_markdown() {
    let home = Home::with_scenario(BURST);
    home.run("run scenario.toml --out base").exits(0);
    home.run("run scenario.toml --set api.limits.hourly.rate=30/h --out new").exits(1);

    let ended = home.run("compare base new/summary.json --json --out both").exits(1);
    let comparison = ended.says("100/h in the base run, 30/h in the new").json();
    assert_eq!(comparison["result"], "regression");
    assert_eq!(change_in(&comparison, "refused_percent"), "regressed");
    assert_eq!(comparison, serde_json::from_str::<Value>(&home.read("both/compare.json")).unwrap());
    assert!(home.read("both/refused.svg").contains("Base: 0\nNew: "));
    assert!(home.read("both/report.html").contains("REGRESSION"));

    let markdown = home.run("compare base new --markdown").exits(1).stdout;
    assert_eq!(markdown, home.read("both/compare.md"));
    assert!(markdown.contains("| attempts refused | 0% | 50% | +50.0 points | **worse** |"), "{markdown}");
    assert_eq!(change_in(&home.run("compare new base --json").json(), "refused_percent"), "improved");
}

#[test]
fn a_run_passes_against_itself_and_a_partial_one_cannot_pass() {
    let home = Home::new();
    let mut summary: Value = serde_json::from_str(include_str!("../data/format-1/run/summary.json")).unwrap();
    home.write("base.json", summary.to_string());
    home.run("compare base.json base.json --tolerance 0%").exits(0).says("NO REGRESSION");
    summary["complete"] = json!(false);
    home.write("new.json", summary.to_string());
    home.run("compare base.json new.json").exits(3).says("The new run is partial");
}

#[test]
fn bad_input_writes_nothing() {
    let home = Home::new();
    home.run("compare base new").exits(2).says("base");
    home.run("compare base new --tolerance 0.1").exits(2).says("with its sign");
    assert!(!home.path("reports").exists());
}
