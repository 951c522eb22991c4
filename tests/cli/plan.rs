//! `quotabench plan`.

use rustix::process::Signal;

use crate::support::{Home, SECRET, eventually, one_job};

const SYNC: &str = r#"
name = "Sync"
[api]
preset = "partner"
latency = "200ms"
[keys.main]
env = "API_KEY"
[jobs.webhook]
key = "main"
rate = "1.8/s"
arrivals = "poisson"
mix = { "contacts.get" = 5, "contacts.update" = 1 }
[jobs.sync]
key = "main"
deadline = "5m"
order = "sequence"
work = [{ op = "contacts.update", calls = 400 }, { op = "contacts.delete", calls = 50 }]
"#;

#[test]
fn a_plan_that_does_not_fit_says_why_and_writes_the_request() {
    let home = Home::with_scenario(SYNC);
    let ended = home.run("plan scenario.toml --seeds 3 --out plan").exits(1);
    insta::assert_snapshot!("terminal", ended.stdout);
    insta::assert_snapshot!("support_request", home.read("plan/support-request.md"));
    for file in
        ["binding-limit-finish.svg", "work-left.svg", "limit-writes.svg", "report.html", "junit.xml", "latency.hlog"]
    {
        assert!(home.path("plan").join(file).exists(), "{file}");
    }
    for file in std::fs::read_dir(home.path("plan")).unwrap() {
        assert!(!home.read(file.unwrap().path()).contains(SECRET));
    }
}

#[test]
fn the_same_seed_gives_the_same_plan_and_another_seed_another() {
    let home = Home::with_scenario(SYNC);
    let plan =
        |flags: &str| home.run(&format!("plan scenario.toml --json --seeds 2 --search off {flags}")).exits(1).json();
    assert_eq!(plan(""), plan(""));
    assert_ne!(plan("")["calls"], plan("--set seed=7")["calls"]);
}

/// The window outlasts the run, so the counts depend on no timing.
#[test]
fn a_plan_and_a_live_run_agree() {
    let top =
        "duration = '1s'\ngrace = '5m'\ntimeout = '5m'\n[api]\nlatency = '20ms'\n[api.limits.hour]\nrate = '25/h'";
    let home = one_job(top, "rate = '60/s'\narrivals = 'poisson'\nclient = 'single-shot'\nmix.op = 1");
    let [plan, live] = ["plan", "run"]
        .map(|command| home.run(&format!("{command} scenario.toml --json --out {command}")).exits(1).json());
    for figure in
        ["/calls", "/attempts", "/statuses", "/credits_spent", "/limits/hour/refused", "/verdicts/budget/broken"]
    {
        assert_eq!(plan.pointer(figure).unwrap(), live.pointer(figure).unwrap(), "{figure}");
    }
    assert_eq!(plan["calls"]["succeeded"], 25);
    assert_eq!(home.rows("plan/attempts.csv").len(), home.rows("run/attempts.csv").len());
}

/// A busy machine can only make the live run later.
#[test]
fn a_paced_live_run_is_never_sooner_than_its_plan() {
    let top = "timeout = '5m'\n[api]\nlatency = '20ms'\n[api.limits.quick]\nrate = '10/200ms'";
    let home = one_job(top, "pace = 'budget'\nconcurrency = 10\nwork = [{ op = 'op', calls = 50 }]");
    let [plan, live] =
        ["plan", "run"].map(|command| home.run(&format!("{command} scenario.toml --json")).exits(0).json());
    assert_eq!((&plan["calls"], &plan["attempts"]), (&live["calls"], &live["attempts"]));
    let [planned, seen] = [plan, live].map(|summary| summary["jobs"]["load"]["finish_s"].as_f64().unwrap());
    assert!((0.82..0.92).contains(&planned) && seen > planned - 0.01, "{planned} and {seen}");
}

#[test]
fn a_plan_that_fits_but_is_refused_fails_as_its_run_would() {
    let home = one_job("[api.limits.second]\nrate = '10/s'", "work = [{ op = 'op', calls = 50 }]");
    let summary = home.run("plan scenario.toml --json").exits(1).says("FITS, BUT").json();
    assert_eq!(summary["plan"]["remedies"][0]["set"][0], "jobs.load.pace=budget");
    home.run("plan scenario.toml --set jobs.load.pace=budget").exits(0).says("FITS The job");
}

#[test]
fn a_sweep_gives_a_table_a_file_and_a_plot() {
    let home = one_job(
        "[api.limits.second]\nrate = '10/s'",
        "pace = 'budget'\ndeadline = '5s'\nwork = [{ op = 'op', calls = 120 }]",
    );
    home.run("plan scenario.toml --sweep api.limits.second.rate=40/s,10/s,30/s --out plan")
        .exits(1)
        .says("What if api.limits.second.rate");
    let rows = home.rows("plan/sweep.csv");
    let rows: Vec<_> = rows.iter().map(|row| [&*row["value"], &row["fits"], &row["finish_s"]]).collect();
    assert_eq!(rows, [["10/s", "false", "11.022"], ["30/s", "true", "3.006"], ["40/s", "true", "2.004"]]);
    assert!(home.read("plan/sweep-finish.svg").contains("Deadline"));
}

#[test]
fn bad_input_is_refused_before_anything_is_written() {
    let home = one_job("duration = '1h'", "rate = '1/s'\nmix.op = 1");
    home.run("plan partner").exits(2).says("no [jobs]");
    home.run("plan scenario.toml --set jobs.load.rate=1000000/s").exits(2).says("3600 million calls");
    home.run("plan scenario.toml --sweep jobs.load.rate=1/s,soon").exits(2).says("--sweep at soon");
    home.run("plan scenario.toml --sweep jobs.load.rate").exits(2).says("PATH=A,B,C");
    assert!(!home.path("reports").exists());
}

#[test]
fn an_interrupted_plan_claims_nothing() {
    let home = one_job("duration = '1h'", "rate = '100000/s'\nmix.op = 1");
    let running = home.start("plan scenario.toml --json --out plan");
    eventually(|| home.path("plan").exists());
    let summary = running.stop(Signal::INT).exits(130).json();
    assert!(summary["complete"] == false && summary["plan"].is_null());
}
