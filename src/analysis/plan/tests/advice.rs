//! What binds, and the remedies.

use super::*;
use crate::model::summary::{Growth, Lever};

/// Each remedy's `--set` values, once they are seen to make the scenario fit.
fn remedies(text: &str, plan: &PlanSummary) -> Vec<String> {
    for remedy in plan.remedies.iter().filter(|remedy| !remedy.set.is_empty()) {
        let again = &outlooks(text, &remedy.set.iter().map(String::as_str).collect::<Vec<_>>(), 4)[0];
        assert!(again.fits(), "{:?}", remedy.set);
        assert_eq!(
            again.jobs.values().map(|job| job.finish_s).collect::<Vec<_>>(),
            remedy.outlook.jobs.values().map(|job| job.finish_s).collect::<Vec<_>>()
        );
    }
    plan.remedies.iter().map(|remedy| remedy.set.join(" ")).collect()
}

fn remedies_for(text: &str) -> Vec<String> {
    remedies(text, &plan(text))
}

#[test]
fn the_nightly_sync_needs_more_writes_and_a_better_client() {
    // A fifth of the work in a fifth of the time, which needs the same rates.
    let text = nightly()
        .replace("30m", "6m")
        .replace("48000", "9600")
        .replace("2400", "480")
        .replace("calls = 300", "calls = 60");
    let plan = plan(&text);
    assert_eq!((plan.fits, plan.binding.as_deref()), (false, Some("writes")));
    assert_eq!(plan.ask.keys().collect::<Vec<_>>(), ["writes"]);
    assert!(["110/min", "120/min"].contains(&&*plan.ask["writes"]), "{:?}", plan.ask);
    assert!(remedies(&text, &plan)[0].starts_with("jobs.sync.order=parallel"));
    assert_eq!(plan.ruled_out.iter().map(|tried| tried.lever).collect::<Vec<_>>(), [Lever::Client, Lever::Keys]);
    assert!(plan.remedies.is_sorted_by_key(|remedy| remedy.lever));
}

#[test]
fn the_limit_that_refuses_most_need_not_be_the_one_that_binds() {
    let limits = "limits = { second.rate = '10/s', writes.rate = '60/min' }\nclient = { attempts = 100, pause = 'call', jitter = '0s', longest_step = '1s' }";
    let text =
        plain("", limits, "[jobs.sync]\nconcurrency = 60\ndeadline = '4m'\nwork = [{ op = 'put', calls = 360 }]");
    let Variant { policy, workload } = variant(&text, &[]);
    struct Refusals([u32; 2]);
    impl Observer for Refusals {
        fn attempt(&mut self, attempt: &mut crate::model::attempt::Attempt) {
            attempt.limit.inspect(|limit| self.0[limit.index()] += 1);
        }
        fn call_ended(&mut self, _: &crate::model::attempt::CallEnd) {}
    }
    let mut refusals = Refusals([0, 0]);
    assert!(Simulation::new(&policy, &workload, USUAL_START, Time::NEVER).advance(u32::MAX, &mut refusals));
    assert!(refusals.0[0] > refusals.0[1], "{:?}", refusals.0);
    assert_eq!(plan(&text).binding.as_deref(), Some("writes"));
}

#[test]
fn two_limits_that_hold_a_job_back_alike_are_both_asked_for() {
    let text = plain(
        "",
        "limits = { a.rate = '10/s', b.rate = '10/s', c.rate = '90/s' }",
        "[jobs.sync]\npace = 'budget'\ndeadline = '9.5s'\nwork = [{ op = 'put', calls = 170 }]",
    );
    let plan = plan(&text);
    assert_eq!(remedies(&text, &plan)[0], "api.limits.a.rate=20/s api.limits.b.rate=20/s");
    assert!(plan.binding.is_some_and(|name| name != "c"));
}

#[test]
fn every_sort_of_limit_can_be_asked_for() {
    let batch =
        "[jobs.sync]\npace = 'budget'\nconcurrency = 50\ndeadline = '10.5s'\nwork = [{ op = 'put', calls = 170 }]";
    let burst =
        "[jobs.load]\nclient = 'single-shot'\nmix.get = 1\nstages = [{ burst = 17 }]\n[api.rules]\nbudget = 'off'";
    for (api, job, set) in [
        ("latency = '1s'\nlimits.a.concurrent = 2", batch, "api.limits.a.concurrent=20"),
        ("limits.a = { rate = '100/day', calendar = 'day' }", batch, "api.limits.a.rate=200/day"),
        ("limits.a.rate = '100/month'", batch, "api.limits.a.rate=200/month"),
        ("limits.'a b' = { rate = '100/h', cost.write = 10 }", batch, "api.limits.\"a b\".rate=2000/h"),
        ("limits.a = { rate = '1/s', algorithm = 'token-bucket', burst = 5 }", burst, "api.limits.a.burst=20"),
    ] {
        let remedies = remedies_for(&plain("", api, job));
        assert!(remedies.contains(&set.to_owned()), "{remedies:?}");
    }
}

#[test]
fn where_no_limit_would_help_it_says_what_would() {
    let sync = |fields: &str| format!("[jobs.sync]\ndeadline = '100s'\n{fields}");
    let puts = "work = [{ op = 'put', calls = 170 }]";
    for (top, api, job, set) in [
        ("", "latency = '2s'", sync(puts), "jobs.sync.concurrency=4"),
        ("", "", sync(&format!("pace = '1/s'\n{puts}")), "jobs.sync.work.0.pace=109/min jobs.sync.pace=none"),
        ("", "", sync("work = [{ op = 'put', calls = 188, pace = '1/s' }]"), "jobs.sync.work.0.pace=120/min"),
        ("", "credits = 50\nlatency = '50ms'", sync(puts), "api.credits=200"),
        ("timeout = '100ms'", "latency = '200ms'", sync(puts), "timeout=1s"),
    ] {
        let text = plain(top, &format!("{api}\nlimits.a.rate = '50/s'"), &job);
        let plan = plan(&text);
        assert_eq!((&*remedies(&text, &plan)[0], &plan.binding, plan.request.is_some()), (set, &None, false));
    }
}

#[test]
fn nothing_is_asked_for_when_a_change_to_the_client_is_enough() {
    let job = "[jobs.sync]\npace = 'budget'\ndeadline = '30s'\nwork = [{ op = 'get', rows = 10000, page = 20 }]";
    let expected = ["jobs.sync.work.0.page=100", "jobs.sync.deadline=1m"];
    assert_eq!(remedies_for(&plain("", "limits.a.rate = '10/s'", job)), expected);
}

#[test]
fn a_key_per_tool_is_offered_only_where_it_is_allowed_and_helps() {
    let jobs =
        "[jobs.a]\nrate = '7/s'\npace = 'budget'\nmix.get = 1\n[jobs.b]\nrate = '7/s'\npace = 'budget'\nmix.get = 1";
    for (api, is_offered) in [
        ("limits.a.rate = '10/s'", true),
        ("limits.a.rate = '10/s'\nrules.key-spreading = 'require'", false),
        ("limits.a = { rate = '10/s', scope = 'store' }", false),
    ] {
        assert_eq!(
            remedies_for(&plain("duration = '1m'", api, jobs))[0] == "keys.b-key={} jobs.b.key=b-key",
            is_offered,
            "{api}"
        );
    }
}

#[test]
fn a_batch_that_meets_its_deadline_but_harms_a_stream_does_not_fit() {
    let jobs = "[jobs.hook]\nrate = '1/s'\nmix.get = 1\nexpect.p99 = '<1s'\n[jobs.sync]\ndeadline = '9m'\nwork = [{ op = 'put', calls = 200 }]";
    let text = plain("grace = '1m'", "limits.a.rate = '50/10s'", jobs);
    let plan = plan(&text);
    let outlook = &plan.outlooks[0];
    assert_eq!((plan.fits, outlook.jobs["sync"].late, outlook.broken[0].job.as_deref()), (false, 0, Some("hook")));
    assert_eq!(
        remedies(&text, &plan),
        ["jobs.sync.work.0.pace=240/min", "jobs.hook.pace=budget jobs.sync.pace=budget"]
    );
    assert_eq!((&*plan.remedies[0].changes[0], plan.ask.len()), ("have sync send at most 240 writes a minute", 0));
}

#[test]
fn room_to_grow_is_measured() {
    let growth = |rate| {
        let job = format!("[jobs.load]\nrate = '{rate}'\nclient = 'single-shot'\nmix.get = 1");
        plan(&plain("duration = '3s'", "limits.a.rate = '100/s'", &job)).growth.unwrap()
    };
    assert_eq!(growth("80/s"), Growth { percent: 25, is_most_tried: false });
    assert_eq!(growth("9/s"), Growth { percent: 900, is_most_tried: true });
}

#[test]
fn a_steady_stream_must_fit_for_ever() {
    let planned = |rate| {
        let job = format!("[jobs.load]\nrate = '{rate}'\nmix.get = 1");
        summary(&variant(&plain("duration = '10s'", "limits.a.rate = '300/min'", &job), &[]), PlanOptions::default())
    };
    let (lasting, passing) = (planned("4/s"), planned("8/s"));
    assert_eq!((lasting.plan.unwrap().growth.unwrap().percent, lasting.warnings.len()), (25, 0));
    let plan = passing.plan.unwrap();
    assert_eq!((plan.fits, plan.binding.as_deref(), &*plan.ask["a"]), (false, Some("a"), "550/min"));
    assert!(plan.outlooks[0].objections[0].contains("need 480/min"), "{:?}", plan.outlooks[0]);
}

#[test]
fn work_that_is_spread_over_keys_does_not_fit_where_that_is_forbidden() {
    let job = "[keys.many]\ncount = 4\n[jobs.sync]\nkey = 'many'\npace = 'budget'\ndeadline = '30s'\nwork = [{ op = 'put', calls = 600 }]";
    assert!(plan(&plain("", "limits.a.rate = '10/s'", job)).fits);
    let text = plain("", "limits.a.rate = '10/s'\nrules.key-spreading = 'require'", job);
    let plan = plan(&text);
    assert_eq!((plan.fits, &*remedies(&text, &plan)[0]), (false, "jobs.sync.key=many-0 api.limits.a.rate=22/s"));
}

#[test]
fn a_request_follows_the_vendors_advice_and_asks_for_no_less_than_its_sum() {
    // The first window is free, so 100 a minute would do for one run.
    let job = "[jobs.sync]\ndeadline = '70s'\nwork = [{ op = 'get', rows = 20000, page = 10 }]";
    let request = plan(&plain("", "limits.a.rate = '60/min'", job)).request.unwrap();
    let need = &request.needs["a"];
    assert!(need.need >= 172.0 && need.need <= need.allowance as f64 && need.need.fract() == 0.0, "{need:?}");
    assert_eq!(request.advice[0], "The largest page: we will read 100 rows in each call to get.");
    assert!(request.advice[1].starts_with("Calls spread out") && request.conduct.is_empty());
}

#[test]
fn many_jobs_take_few_more_runs() {
    let runs = |jobs: u32| {
        let job = |job| {
            format!(
                "[jobs.j{job}]\ndeadline = '10s'\npace = 'budget'\nwork = [{{ op = 'put', calls = {} }}]\n",
                200 / jobs
            )
        };
        let variant =
            variant(&plain("", "latency = '2s'\nlimits.a.rate = '10/s'", &(0..jobs).map(job).collect::<String>()), &[]);
        let mut runs = 0;
        let mut watch = |progress: PlanProgress| {
            runs = progress.runs;
            ControlFlow::Continue(())
        };
        let mut planner = Planner::new(&variant, PlanOptions::default(), &mut watch);
        let forecast = planner.forecast().unwrap();
        planner.advise(&forecast, &mut Summary::default()).unwrap();
        runs
    };
    let (few, many) = (runs(10), runs(100));
    assert!(many < few * 2, "{few} runs, then {many}");
}

#[test]
fn an_interrupted_search_keeps_the_forecast() {
    let variant = variant(nightly(), &[]);
    let mut watch =
        |progress: PlanProgress| if progress.runs > 4 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) };
    let mut planner = Planner::new(&variant, PlanOptions { seeds: Some(1), ..PlanOptions::default() }, &mut watch);
    let (forecast, mut summary) = (planner.forecast().unwrap(), Summary::default());
    assert_eq!(planner.advise(&forecast, &mut summary), Err(Halted::Interrupted));
    assert!(summary.plan.is_some_and(|plan| !plan.fits && plan.remedies.is_empty()));
}
