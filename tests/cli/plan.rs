//! `quotabench plan`.

use rustix::process::Signal;

use crate::support::{Home, SECRET, eventually, one_job, send};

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
[support]
account = "ACME-4411"
reason = "We keep 48,000 contacts in step with our shop"
contact = "Integrations, api@example.test"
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
    let plot = home.read("plan/binding-limit-finish.svg");
    assert!(!plot.contains("api.limits") && !plot.contains('…'), "{plot}");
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
    let remedies = summary["plan"]["remedies"].as_array().unwrap();
    assert_eq!(remedies[0]["changes"][0], "have load send at most 600 reads a minute");
    assert!(remedies[1]["command"].as_str().unwrap().starts_with("quotabench pace scenario.toml --upstream"));
    for remedy in remedies {
        home.run(&format!("plan scenario.toml --set {}", remedy["set"][0].as_str().unwrap()))
            .exits(0)
            .says("FITS The job");
    }
}

#[test]
fn a_sweep_gives_a_table_a_file_and_a_plot() {
    let home = one_job(
        "[api.limits.second]\nrate = '10/s'",
        "pace = 'budget'\ndeadline = '5s'\nwork = [{ op = 'op', calls = 120 }]",
    );
    home.run("plan scenario.toml --sweep api.limits.second.rate=40/s,10/s,30/s --out plan")
        .exits(1)
        .says("What if the limit \"second\" changed");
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
    home.run("plan scenario.toml --deadline 5m").exits(2).says("every job here is a stream");
    home.run("plan scenario.toml --scale 0").exits(2).says("from 0.01");
    home.run("plan scenario.toml --from absent.log").exits(2).says("cannot read absent.log");
    assert!(!home.path("reports").exists());
}

#[test]
fn an_interrupted_plan_claims_nothing() {
    let home = one_job("duration = '1h'", "rate = '100000/s'\nmix.op = 1");
    let running = home.start("plan scenario.toml --json --out plan");
    eventually(|| home.path("plan").exists());
    let summary = running.stop(Signal::INT).exits(130).json();
    assert!(summary["complete"] == false && summary["plan"].is_null());

    // As when the interrupt comes after the forecast.
    let home = one_job("duration = '1m'", "rate = '1/s'\nmix.op = 1");
    let mut summary = home.run("plan scenario.toml --json --out plan").says("FITS").json();
    summary["complete"] = false.into();
    home.write("plan/summary.json", summary.to_string());
    let shown = home.run("report plan").says("INCOMPLETE");
    assert!(!shown.stdout.contains("FITS"), "{}", shown.stdout);
}

#[test]
fn a_log_is_planned_as_it_happened_and_then_at_twice_the_size() {
    let home = Home::with_scenario(SYNC);
    let night = home.run("plan scenario.toml --json --seeds 1 --search off --out night").json();
    let row = |row: &std::collections::HashMap<String, String>| {
        ["time", "job", "operation", "status", "retry_after", "latency_ms"].map(|column| &*row[column]).join(",") + "\n"
    };
    let rows: String = home.rows("night/attempts.csv").iter().map(row).collect();
    home.write("log.csv", format!("time,service,path,status,retry_after,latency_ms\n{rows}"));

    let again =
        home.run("plan partner --from log.csv --json --seeds 1 --search off --out again").says("Calls in log").json();
    for (figure, within) in
        [("/jobs/sync/calls/offered", 0.02), ("/jobs/webhook/calls/offered", 0.02), ("/jobs/sync/finish_s", 0.15)]
    {
        let [logged, planned] = [&night, &again].map(|summary| summary.pointer(figure).unwrap().as_f64().unwrap());
        assert!((planned / logged - 1.0).abs() <= within, "{figure}: {logged}, then {planned}");
    }
    home.run("audit log.csv --api partner --out audit");
    assert_eq!(home.read("audit/traffic.toml"), home.read("again/traffic.toml"));

    let doubled =
        home.run("plan partner --from log.csv --scale 2 --deadline 10m --json --seeds 1 --out doubled").exits(1).json();
    assert_eq!(doubled["plan"]["binding"], "writes");
    let letter = home.read("doubled/support-request.md");
    assert!(
        letter.starts_with("> **Before you send this**") && letter.contains("`account`, `reason` and `contact`"),
        "{letter}"
    );
    assert!(!letter.contains("no key") && !letter.contains("How our client behaves"), "{letter}");
}

#[test]
fn a_mock_run_is_planned_and_the_pace_command_of_its_remedy_stops_the_refusals() {
    let home = Home::with_scenario(
        "[api]\nlatency = '5ms'\n[api.limits.few]\nrate = '3/300ms'\nalgorithm = 'sliding-log'\n[api.operations.put]\nkind = 'write'",
    );
    let nine = |url: &str| [(); 9].map(|()| send(url, "POST /put", "k", "").target() == "200");
    let (mock, url) = home.mock("scenario.toml");
    home.write("load.toml", "[api]\npreset = 'scenario.toml'\nclient = { first_wait = '300ms', jitter = '0s' }\n[jobs.load]\nconcurrency = 1\nwork = [{ op = 'put', calls = 9 }]");
    home.run(&format!("run load.toml --target {url} --allow write"));
    mock.stop(Signal::TERM);
    let plan = home.run("plan load.toml --from served --json --out plan").exits(1).says("A mock cannot tell").json();
    assert_eq!(plan["plan"]["logged"]["traffic"]["log"]["calls"], 9);

    let mut commands = plan["plan"]["remedies"].as_array().unwrap().iter().filter_map(|one| one["command"].as_str());
    let command = commands.next().unwrap().strip_prefix("quotabench ").unwrap().replace(":8081", ":0");
    std::fs::remove_dir_all(home.path("served")).unwrap();
    let (_mock, upstream) = home.mock("scenario.toml");
    let mut proxy = home.start(&(command.replace("\"$API_URL\"", &upstream) + " --out paced"));
    assert_eq!(nine(&proxy.url_after("Pacing")), [true; 9]);
    proxy.stop(Signal::TERM).exits(0);
    let paced = home.run("plan scenario.toml --from paced --json --search off").json();
    assert_eq!(paced["calls"]["offered"], 9);
}

#[test]
fn the_calls_of_logged_flows_are_planned_once_and_never_sent() {
    let home = Home::new();
    let night = home.run("plan record-lifecycle --json --search off --out night").json();
    let again = home.run("plan record-lifecycle --from night --json --search off --out again").exits(0).json();
    assert_eq!(again["calls"]["offered"], night["calls"]["offered"]);
    home.run("run again/traffic.toml").exits(2).says("jobs.records.logged");
}

#[test]
fn bounds_on_a_job_that_a_log_lacks_never_pass() {
    let home = Home::with_scenario(
        "[api]\npreset = 'partner'\n[jobs.sync]\nwork = [{ op = 'contacts.get', calls = 1 }]\nexpect.throttled = '0%'",
    );
    let log = |job| format!("time,service,path,status\n2026-01-01T00:00:00Z,{job},/contacts.get,200\n");
    home.write("own.csv", log("sync"));
    home.write("other.csv", log("export"));
    home.run("audit own.csv --api scenario.toml").exits(0);
    home.run("audit other.csv --api scenario.toml").exits(3).says("no job for [jobs.sync.expect]");
    home.run("plan scenario.toml --from other.csv").exits(2).says("the jobs of --from are export");
}

#[test]
fn a_request_claims_only_the_conduct_that_a_check_has_shown() {
    let home = Home::with_scenario(&SYNC.replace("1.8/s", "1/min"));
    let saved = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/format-1/check/summary.json");
    let mut check: serde_json::Value = serde_json::from_str(&std::fs::read_to_string(saved).unwrap()).unwrap();
    check["api"] = "another API".into();
    home.write("other.json", check.to_string());
    home.run("plan scenario.toml --evidence other.json").exits(2).says("that check was against another API");

    check["api"] = "the Partner API".into();
    check["verdicts"]["retry-after"]["verdict"] = "pass".into();
    check["verdicts"]["backoff-growth"]["verdict"] = "fail".into();
    check["verdicts"]["backoff-growth"]["level"] = "require".into();
    home.write("check.json", check.to_string());
    home.run("plan scenario.toml --evidence check.json --seeds 1 --out plan").exits(1);
    let letter = home.read("plan/support-request.md");
    assert!(letter.contains("only after the wait that you ask for") && !letter.contains("waits longer"), "{letter}");
    assert!(letter.contains("shows the program breaking `backoff-growth`"), "{letter}");
    assert!(home.read("plan/support-evidence.md").contains("| broken |"));
}

#[test]
fn a_plan_with_no_limits_promises_no_room_to_grow() {
    let home =
        Home::with_scenario("[api.operations.op]\nkind = 'read'\n[jobs.sync]\nwork = [{ op = 'op', calls = 5 }]");
    assert!(!home.run("plan scenario.toml").exits(0).says("has no limits").stdout.contains("can grow"));
}

#[test]
fn a_steady_job_of_a_log_is_read_as_the_user_says() {
    let home = Home::new();
    let rows = (0..100_u64).map(|call| format!("{},export,/contacts.update,200\n", 1_800_000_000_001 + call * 1500));
    home.write("log.csv", format!("start,job,path,status\n{}", rows.collect::<String>()));
    let plan = |flags: &str| home.run(&format!("plan partner --from log.csv --search off --scale 3 {flags}"));
    plan("--out a").exits(1).says("--batch export");
    let batch = plan("--batch export --json --out b").exits(0).json();
    assert_eq!(batch["jobs"]["export"]["finish_s"].as_f64().map(f64::round), Some(449.0));
    assert_eq!(plan("--stream export --json --out c").exits(1).json()["warnings"], serde_json::json!([]));
    plan("--batch exports --out d").exits(2).says("the jobs of --from are export");
}

#[test]
fn a_promised_pace_is_within_the_limit_that_is_asked_for() {
    let home = Home::with_scenario(
        "[api]\npreset = 'partner'\nlatency = '244ms'\n[jobs.sync]\nconcurrency = 4\norder = 'sequence'\ndeadline = '6m'\n\
         work = [{ op = 'contacts.list', calls = 180, pace = '66/min' }, { op = 'contacts.update', calls = 1500 }]",
    );
    let plan = home.run("plan scenario.toml --seeds 2 --json --out out").exits(1).json()["plan"].take();
    let per_minute = |text: &str| text.strip_suffix("/min").unwrap().parse::<u64>().unwrap();
    let remedy = plan["remedies"].as_array().unwrap().iter().find(|remedy| remedy["ask"] == plan["ask"]).unwrap();
    let mut sets = remedy["set"].as_array().unwrap().iter();
    let pace = sets.find_map(|set| set.as_str()?.strip_prefix("jobs.sync.work.1.pace=")).unwrap();
    assert!(per_minute(pace) <= per_minute(plan["ask"]["writes"].as_str().unwrap()), "{remedy}");
}
