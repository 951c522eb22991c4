//! Floors, needs and finishing times.

use super::*;
use crate::model::policy::Algorithm;

fn floor_s(api: &str, job: &str) -> f64 {
    let Variant { policy, workload } =
        variant(&plain("", api, &format!("[keys.many]\ncount = 4\n[jobs.sync]\n{job}")), &[]);
    floor(&policy, &workload, &workload.jobs[0]).unwrap().secs_f64()
}

#[test]
fn floors_are_those_worked_out_on_paper() {
    let (puts, on_four_keys) =
        ("work = [{ op = 'put', calls = 2400 }]", "key = 'many'\nwork = [{ op = 'put', calls = 2400 }]");
    let both = "order = 'sequence'\nwork = [{ op = 'put', calls = 100 }, { op = 'get', calls = 500 }]";
    for (api, job, seconds) in [
        // The 40th window opens at 39:00, and its 60 calls take 5 s more.
        ("limits = { a.rate = '10/s', b.rate = '60/min' }", puts, 2345.0),
        ("limits = { a.rate = '10/s', b.rate = '300/min' }", both, 89.0),
        ("limits.a = { rate = '120/min', algorithm = 'token-bucket' }", puts, 1140.0),
        ("limits.a.rate = '60/min'", on_four_keys, 540.0),
        ("limits.a = { rate = '60/min', scope = 'address' }", on_four_keys, 2340.0),
        // Two calls of 4 units fill a window of 10.
        ("limits.a = { rate = '10/s', cost.write = 4 }", puts, 1199.0),
        ("limits.a = { rate = '10/s', cost.write = 5 }", both, 99.0),
        ("latency = '2s'\nlimits.a.concurrent = 8", puts, 600.0),
        // At the luckiest start, the first day ends at once.
        ("limits.a = { rate = '1000/day', calendar = 'day' }", puts, 86_400.0),
        ("latency = '1s'", puts, 1.0),
    ] {
        assert_eq!(floor_s(api, job), seconds, "{api}");
    }
}

#[test]
fn need_is_that_of_the_busiest_budget() {
    let Variant { policy, workload } = variant(nightly(), &[]);
    let needs = needs::needs(&policy, &workload);
    let rounded: Vec<_> = needs.iter().map(|(name, need)| (name.as_str(), need.need.round(), need.allowance)).collect();
    assert_eq!(rounded, [("writes", 98.0, 60), ("minute", 206.0, 300), ("deletes", 10.0, 20), ("second", 3.0, 10)]);
    assert_eq!(needs["writes"].by_job.values().map(|part| part.round()).collect::<Vec<_>>(), [80.0, 18.0]);

    let jobs = "[keys.many]\ncount = 4\n[jobs.all]\nkey = 'many'\nrate = '8/s'\nmix.put = 1\n\
                [jobs.peak]\nkey = 'many-2'\nmix.get = 1\nstages = [{ duration = '1m' }, { duration = '5s', rate = '2/s', burst = 7 }]";
    let Variant { policy, workload } =
        variant(&plain("duration = '5m'", "limits.a = { rate = '90/10s', cost.write = 3 }", jobs), &[]);
    assert_eq!(needs::needs(&policy, &workload)["a"].need.round(), 60.0 + 17.0);
}

/// The times are those of a simulator that was written separately, for fixed and for sliding windows.
#[test]
fn the_nightly_sync_agrees_with_another_simulator_to_five_percent() {
    let (head, steps) = nightly().split_once("[jobs.sync]").unwrap();
    let lanes = ["reads", "sync", "deletes"].iter().zip(steps.lines().filter(|line| line.contains("op =")));
    let lanes: String = lanes.map(|(job, step)| format!("[jobs.{job}]\nkey = 'main'\nwork = [{step}]\n")).collect();
    let (sequence, lanes) = (nightly(), &*format!("{head}{lanes}"));
    let (raised, no_webhook) = ("api.limits.writes.rate=120/min", "jobs.webhook.rate=1/365d");
    let paced = |limit| [limit, "jobs.sync.pace=85/min", "jobs.reads.pace=30/min", "jobs.deletes.pace=12/min"];
    let rows: [(_, &[&str], _); 9] = [
        (lanes, &["jobs.sync.pace=budget", "jobs.webhook.pace=budget"], [(57, 9), (57, 9)]),
        (lanes, &[no_webhook], [(38, 57), (39, 30)]),
        (lanes, &[], [(54, 54), (53, 3)]),
        (sequence, &[no_webhook], [(53, 37), (54, 30)]),
        (sequence, &[], [(70, 37), (68, 39)]),
        (sequence, &[raised], [(37, 47), (38, 1)]),
        (lanes, &[raised], [(22, 49), (22, 44)]),
        (lanes, &paced("api.limits.writes.rate=98/min"), [(29, 55), (28, 38)]),
        (lanes, &paced(raised), [(28, 13), (28, 13)]),
    ];
    for (text, overrides, [fixed, sliding]) in rows {
        for outlook in outlooks(text, overrides, 3) {
            let (minutes, seconds) = if outlook.algorithm == Some(Algorithm::FixedWindow) { fixed } else { sliding };
            let ratio = finish(&outlook) / f64::from(minutes * 60 + seconds);
            assert!((ratio - 1.0).abs() < 0.05, "{overrides:?} with {:?}: {ratio}", outlook.algorithm);
        }
    }
}

#[test]
fn the_worse_algorithm_leads_and_must_fit_too() {
    // The calls at 0.9 s and 1.0 s fall in two fixed windows, and in one sliding window.
    let stages = "stages = [{ duration = '900ms', burst = 1 }, { duration = '100ms', burst = 4 }, { burst = 4 }]";
    let plan = plan(&plain(
        "",
        "limits.a.rate = '5/s'",
        &format!("[jobs.load]\nclient = 'single-shot'\nmix.get = 1\n{stages}"),
    ));
    let fares: Vec<_> =
        plan.outlooks.iter().map(|outlook| (outlook.algorithm.unwrap(), outlook.fits(), outlook.seeds)).collect();
    assert_eq!((plan.fits, fares), (false, vec![(Algorithm::SlidingLog, false, 1), (Algorithm::FixedWindow, true, 1)]));
}

#[test]
fn one_unlucky_seed_is_enough_not_to_fit_and_can_be_run_again() {
    let job = "[jobs.load]\nrate = '3/s'\narrivals = 'poisson'\nclient = 'single-shot'\nmix.get = 1";
    let text = plain("duration = '30s'", "limits.a = { rate = '9/s', algorithm = 'sliding-log' }", job);
    let outlook = &outlooks(&text, &[], 20)[0];
    assert!((1..20).contains(&outlook.fitting) && !outlook.fits() && !outlook.certain, "{outlook:?}");
    let again = &outlooks(&text, &[&format!("seed={}", outlook.worst_seed)], 1)[0];
    assert_eq!(again.jobs["load"].lost_percent.most, outlook.jobs["load"].lost_percent.most);
}

#[test]
fn calendar_quotas_start_as_their_window_opens_unless_told() {
    let limit = "limits.day = { rate = '100/day', calendar = 'day', zone = 'Asia/Kolkata' }";
    let variant = variant(&plain("", limit, "[jobs.sync]\npace = 'budget'\nwork = [{ op = 'put', calls = 150 }]"), &[]);
    for (start, hours) in [(None, 24.0), ("2027-03-01T22:00:00+05:30".parse().ok(), 2.0)] {
        let plan = summary(&variant, PlanOptions { start, search: Search::Off, seeds: None }).plan.unwrap();
        assert_eq!(finish(&plan.outlooks[0]).round(), hours * 3600.0);
    }
}

#[test]
fn a_starved_batch_is_cut_off() {
    let jobs = "[jobs.hook]\nrate = '2/s'\npace = 'budget'\nmix.get = 1\n\
                [jobs.sync]\npace = 'budget'\ndeadline = '1m'\nwork = [{ op = 'put', calls = 50 }]";
    let plan = plan(&plain("", "limits.a = { rate = '1/s', algorithm = 'token-bucket' }", jobs));
    assert_eq!((plan.fits, plan.outlooks[0].jobs["sync"].cut_off, plan.binding.as_deref()), (false, 1, Some("a")));
    assert_eq!(plan.ask["a"], "3/s");
}

#[test]
fn what_would_take_too_long_is_refused() {
    let refusal = |top, api, job| {
        let scenario = scenario::parse(&plain(top, api, job), &[]).unwrap();
        Variant::checked(scenario.policy, scenario.workload).unwrap_err()
    };
    assert_eq!(refusal("", "", ""), Unplannable::NoJobs);
    assert_eq!(
        refusal("duration = '1h'", "", "[jobs.a]\nrate = '1000000/s'\nmix.get = 1"),
        Unplannable::TooManyCalls(3.6e9)
    );
    assert_eq!(
        refusal("", "limits.a.rate = '1/day'", "[jobs.a]\nwork = [{ op = 'get', calls = 999999 }]"),
        Unplannable::TooLong
    );
}

#[test]
fn harm_is_told_under_the_algorithm_that_does_most_of_it() {
    let outlooks = outlooks(nightly(), &[], 2);
    let lost = |outlook: &Outlook| (outlook.jobs["webhook"].lost_percent.most, outlook.broken[0].measured);
    let ([fixed, sliding], worst) = (&outlooks[..], Outlook::at_worst(&outlooks)) else { panic!("{outlooks:?}") };
    assert!(finish(fixed) > finish(sliding) && lost(sliding).0 > 3.0 && lost(fixed).0 < 0.5, "{outlooks:?}");
    assert_eq!((finish(&worst), lost(&worst)), (finish(fixed), lost(sliding)));
}
