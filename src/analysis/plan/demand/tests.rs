//! Workloads that are simulated, logged and recovered.

use std::fmt::Write;

use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use super::*;
use crate::analysis::audit::{Audit, Link, Route, Row};
use crate::analysis::plan::{Observer, Simulation};
use crate::analysis::retries::RequestPrint;
use crate::formats::scenario::{self, Scenario};
use crate::model::attempt::{Attempt, CallEnd, Names, Vantage};
use crate::model::outcome::{Outcome, Wait};
use crate::model::policy::OperationId;
use crate::model::summary::{JobFigures, LogFile};
use crate::model::workload::{Pace, Traffic};

const START: Time = Time::from_nanos(1_800_000_012_000_000_000);

/// A run's attempts, and by job its calls and the end of the last.
#[derive(Default)]
struct Night {
    attempts: Vec<Attempt>,
    jobs: foldhash::HashMap<JobId, (u64, Time)>,
}

impl Observer for Night {
    fn attempt(&mut self, attempt: &mut Attempt) {
        self.attempts.push(*attempt);
    }

    fn call_ended(&mut self, end: &CallEnd) {
        let job = self.jobs.entry(end.job).or_default();
        *job = (job.0 + end.count, end.ended);
    }
}

fn parse(text: &str) -> Scenario {
    scenario::parse(text, &[]).unwrap_or_else(|error| panic!("{error}\n{text}"))
}

fn night(Scenario { policy, workload, .. }: &Scenario) -> Night {
    let mut night = Night::default();
    assert!(Simulation::new(policy, workload, START, START + Span::DAY).advance(u32::MAX, &mut night));
    night
}

/// From a log in which all requests of one operation look alike, unless it `has_ids`.
fn recover(scenario: &Scenario, names: &Names, attempts: &[Attempt], has_ids: bool) -> Recovered {
    let mut demand = LoggedTraffic::new(&scenario.policy, Span::ZERO);
    let mut audit = Audit::new(&scenario.policy, names, Vantage::CLIENT, vec![LogFile::default()]);
    for &attempt in attempts {
        let path = format!("/{}", attempt.operation.map_or(0, OperationId::index));
        let call = attempt.call.filter(|_| has_ids);
        let link = call.map_or(Link::Looks(RequestPrint::of("POST", &path, None)), Link::Stated);
        audit
            .push(Row { attempt: Attempt { call, ..attempt }, link, route: 0, file: 0, line: 1 })
            .iter()
            .for_each(|audited| demand.observe(audited));
    }
    audit.rest().iter().for_each(|audited| demand.observe(audited));
    let routes = [Route { method: "GET".to_owned(), path: "/orders/{id}".to_owned() }];
    demand.scenario(&scenario.merged, names, &routes, &KnownShapes::default())
}

fn recovered(jobs: &str) -> String {
    let scenario = parse(&format!("grace = '5m'\n[api]\npreset = 'partner'\nlatency = '80ms'\n{jobs}"));
    let text = recover(&scenario, &scenario.workload.names(), &night(&scenario).attempts, false).text;
    text[text.find("[jobs.").unwrap()..].to_owned()
}

/// A batch, mostly beside a stream and sometimes beside a second batch, all on one key.
fn drawn(seed: u64) -> String {
    let mut random = Pcg64::seed_from_u64(seed);
    let mut pick = |choices: &[&'static str]| choices[random.random_range(0..choices.len())];
    let (api, [list, get, put]) = match pick(&["sliding-log", "fixed-window", ""]) {
        "" => ("preset = 'compudime'".to_owned(), ["products.list", "orders.estimate", "orders.create"]),
        algorithm => {
            let limits = ["second", "minute", "writes", "deletes"]
                .map(|name| format!("limits.{name}.algorithm = '{algorithm}'\n"));
            (format!("preset = 'partner'\n{}", limits.concat()), ["contacts.list", "contacts.get", "contacts.update"])
        }
    };
    let pace = pick(&["none", "none", "budget", "35/min"]);
    let mut text = format!(
        "seed = {seed}\ngrace = '5m'\n[api]\nlatency = '{}'\n{api}\n[jobs.sync]\npace = '{pace}'\nconcurrency = {}\norder = '{}'\n\
         work = [{{ op = '{list}', calls = {} }}, {{ op = '{put}', calls = {} }}]\n",
        pick(&["30ms", "120ms", "400ms"]),
        pick(&["1", "2", "4", "12"]),
        pick(&["sequence", "parallel"]),
        pick(&["5", "80", "400"]),
        pick(&["400", "650"]),
    );
    let shared = if pace == "budget" { pace } else { "none" };
    if let arrivals @ ("poisson" | "even") = pick(&["poisson", "poisson", "even", ""]) {
        let rate = pick(&["20/min", "45/min"]);
        let _ = writeln!(
            text,
            "[jobs.hook]\nrate = '{rate}'\narrivals = '{arrivals}'\npace = '{shared}'\nmix = {{ '{get}' = 3, '{put}' = 1 }}"
        );
    }
    if let start @ ("2m" | "25m") = pick(&["2m", "25m", "", ""]) {
        let _ = writeln!(
            text,
            "[jobs.report]\nstart = '{start}'\npace = '{shared}'\nconcurrency = 3\nwork = [{{ op = '{get}', calls = 2100 }}]"
        );
    }
    text
}

/// The jobs of a night that a plan from its log misses by over 2% of their calls or 15% of their time.
fn misses(seed: u64, has_waits: bool) -> Vec<String> {
    let text = drawn(seed);
    let scenario = parse(&text);
    let mut logged = night(&scenario);
    logged.attempts.iter_mut().filter(|_| !has_waits).for_each(|attempt| attempt.wait = Wait::Absent);
    let recovered = recover(&scenario, &scenario.workload.names(), &logged.attempts, seed % 4 == 3);
    let mut again = parse(&recovered.text);
    again.workload.duration = Some(recovered.length);
    let replayed = night(&again);
    let missed = scenario.workload.job_ids().zip(&scenario.workload.jobs).filter_map(|(id, job)| {
        let twin = again.workload.job_ids().find(|&twin| again.workload.job(twin).name == job.name).unwrap();
        let ((calls, end), (own_calls, own_end)) = (logged.jobs[&id], replayed.jobs[&twin]);
        let is_on_time = match (&job.traffic, &again.workload.job(twin).traffic) {
            (Traffic::Batch(batch), Traffic::Batch(_)) => {
                own_end.apart(end) <= (end - START - batch.start).scaled(0.15)
            }
            // At one even pace and with one mix, a batch looks just as a stream does.
            (Traffic::Batch(_), Traffic::Stream(_)) if matches!(job.pace, Pace::Rate(_)) => {
                own_end.apart(end) < Span::MINUTE
            }
            (Traffic::Stream(_), Traffic::Stream(_)) => true,
            _ => false,
        };
        let ([took, takes], range) =
            ([end, own_end].map(|end| (end - START).ceil_secs()), recovered.jobs[&job.name].calls_between);
        (!is_on_time || calls.abs_diff(own_calls) * 50 > calls).then(|| {
            let jobs = &recovered.text[recovered.text.find("[jobs.").unwrap()..];
            format!(
                "seed {seed}, {}: {calls} calls by {took} s, then {own_calls} ({range:?}) by {takes} s\n{text}\n{jobs}",
                job.name
            )
        })
    });
    missed.collect()
}

/// Over a longer run of seeds, about one night in two hundred misses.
#[test]
fn a_simulated_night_is_recovered_from_its_log() {
    let missed: Vec<_> = (0..50).flat_map(|seed| misses(seed, true)).collect();
    assert!(missed.is_empty(), "{}", missed.join("\n"));
}

/// The jobs that a night's log is read as.
fn jobs_read_from(seed: u64) -> String {
    assert_eq!(misses(seed, true), [""; 0]);
    let scenario = parse(&drawn(seed));
    let text = recover(&scenario, &scenario.workload.names(), &night(&scenario).attempts, false).text;
    text[text.find("[jobs.").unwrap()..].to_owned()
}

#[test]
fn a_batch_that_takes_what_others_leave_of_a_budget_is_no_stream() {
    // It opens with a rush; it is held by a limit that is not the fullest.
    for (seed, batches) in [(9045, 1), (12337, 2)] {
        assert_eq!(jobs_read_from(seed).matches("work = ").count(), batches);
    }
}

#[test]
fn a_batch_that_another_starves_is_one_job() {
    assert!(!jobs_read_from(12204).contains("report (2)"));
}

#[test]
fn refused_attempts_do_not_slow_a_pace_or_scatter_a_timer() {
    assert!(jobs_read_from(12000).contains("pace = \"35/min\""));
    assert!(jobs_read_from(20321).contains("arrivals = \"even\""));
}

#[test]
fn a_night_is_recovered_from_a_log_without_retry_after() {
    let missed: Vec<_> = (0..20).flat_map(|seed| misses(seed, false)).collect();
    assert!(missed.is_empty(), "{}", missed.join("\n"));
}

/// The calls of the job `load` as they were and as they are read, with their range, for a client with this backoff.
fn calls_under(backoff: &str, job: &str) -> (u64, JobFigures) {
    let api = "grace = '5m'\n[api]\nlatency = '50ms'\nlimits.only = { rate = '60/min', algorithm = 'sliding-log' }\noperations.op.kind = 'write'";
    let actual = parse(&format!("{api}\nclient = {{ pause = 'call', {backoff} }}\n[jobs.load]\n{job}"));
    let (logged, stated) = (night(&actual), parse(&format!("{api}\n[jobs.load]\n{job}")));
    (logged.jobs[&JobId(0)].0, recover(&stated, &actual.workload.names(), &logged.attempts, false).jobs["load"])
}

const BUSY_STREAM: &str = "arrivals = 'poisson'\nmix.op = 1\nstages = [{ rate = '75/min', duration = '10m' }]";

#[test]
fn a_client_that_gives_up_sooner_than_documented_is_read_as_it_is() {
    for attempts in 1..=4 {
        let (calls, read) = calls_under(&format!("attempts = {attempts}, jitter = '0s'"), BUSY_STREAM);
        assert!(calls.abs_diff(read.calls) * 50 <= calls, "{attempts} attempts: {calls} calls, read as {read:?}");
    }
}

#[test]
fn a_log_that_cannot_tell_retries_from_new_calls_gives_a_range() {
    let (calls, read) =
        calls_under("attempts = 1", "mix.op = 1\nclient = 'single-shot'\nstages = [{ rate = '2/s', duration = '2m' }]");
    assert_eq!((calls, read.calls_between), (240, Some([120, 240])));
    assert_eq!(calls_under("jitter = '0s'", BUSY_STREAM).1.calls_between, None);
}

#[test]
fn a_lone_worker_that_is_refused_is_not_taken_for_a_timer() {
    let text = recovered("[jobs.sync]\nconcurrency = 1\nwork = [{ op = 'contacts.get', calls = 900 }]");
    assert!(text.contains("concurrency = 1\n") && !text.contains("single-shot"), "{text}");
    assert_eq!(misses(7286, true), [""; 0]);
}

#[test]
fn a_batch_keeps_its_steps_and_a_stream_goes_on() {
    let jobs = "[jobs.hook]\nrate = '30/min'\narrivals = 'poisson'\nmix.'contacts.get' = 1\n\
                [jobs.sync]\nstart = '1m'\nconcurrency = 4\norder = 'sequence'\nwork = [{ op = 'contacts.list', calls = 30 }, \
                { op = 'contacts.create', calls = 100 }, { op = 'contacts.update', calls = 100, alongside = true }, \
                { op = 'contacts.delete', calls = 50 }]";
    insta::assert_snapshot!(recovered(jobs));
}

#[test]
fn a_client_that_never_retries_wanted_every_call_that_it_sent() {
    let text = recovered(
        "[jobs.load]\nclient = 'single-shot'\nmix.'contacts.get' = 1\nstages = [{ rate = '15/s', duration = '20s' }]",
    );
    assert!(text.contains("single-shot") && text.contains("300/20s"), "{text}");
}

#[test]
fn a_job_that_ran_twice_is_two_batches() {
    let scenario =
        parse("[api]\npreset = 'partner'\nlatency = '1s'\n[jobs.sync]\nwork = [{ op = 'contacts.get', calls = 40 }]");
    let once = night(&scenario).attempts;
    let later =
        once.iter().map(|&one| Attempt { sent: one.sent + Span::HOUR, answered: one.answered + Span::HOUR, ..one });
    let twice =
        recover(&scenario, &scenario.workload.names(), &once.iter().copied().chain(later).collect::<Vec<_>>(), false);
    let jobs: Vec<_> =
        twice.jobs.iter().map(|(name, job)| (name.as_str(), job.calls, job.finish_s.map(f64::round))).collect();
    assert_eq!(jobs, [("sync", 40, Some(40.0)), ("sync (2)", 40, Some(40.0))]);
    assert!(twice.text.contains("start = \"1h\""), "{}", twice.text);
}

#[test]
fn any_number_of_jobs_and_keys_gives_a_scenario_with_every_call() {
    let scenario = parse("[api.limits.only]\nrate = '50/10s'");
    for (jobs, keys) in [(1, 1), (3, 34), (2, 3), (101, 1), (101, 997), (1, 3000)] {
        let names = Names { jobs: (0..jobs).map(|job| format!("job {job}")).collect(), keys: Vec::new() };
        let attempts = (0..3000_u32).map(|turn| Attempt {
            job: JobId((turn % jobs) as u16),
            ..Attempt::new(
                START + Span::from_millis(100) * turn.into(),
                Caller::alone(KeyId(turn % keys)),
                Outcome::Success,
            )
        });
        let recovered = recover(&scenario, &names, &attempts.collect::<Vec<_>>(), false);
        let mut again = parse(&recovered.text);
        again.workload.duration = Some(recovered.length);
        assert_eq!(again.policy.limits, scenario.policy.limits);
        let calls: u64 = night(&again).jobs.values().map(|&(calls, _)| calls).sum();
        assert!(calls.abs_diff(3000) <= 60, "{calls} calls of {jobs} jobs on {keys} keys\n{}", recovered.text);
    }
}

const PARTNER: &str = "[api]\npreset = 'partner'";

/// The jobs that are read from one job's calls of `operation`, which begin and end at these seconds.
fn read_from(operation: &str, calls: impl Iterator<Item = (f64, f64)>) -> Recovered {
    let (scenario, at) = (parse(PARTNER), |seconds| START + Span::from_secs_f64(seconds));
    let attempts = calls.map(|(sent, answered)| Attempt {
        answered: at(answered),
        operation: scenario.policy.operation_named(operation),
        ..Attempt::new(at(sent), Caller::default(), Outcome::Success)
    });
    recover(&scenario, &Names { jobs: vec!["job".to_owned()], keys: Vec::new() }, &Vec::from_iter(attempts), false)
}

/// Calls of varying latency, each of which begins `next` after the start of the last, given how long that took.
fn in_turn(count: usize, next: impl Fn(usize, f64) -> f64) -> impl Iterator<Item = (f64, f64)> {
    let (mut random, mut now) = (Pcg64::seed_from_u64(1), 0.0);
    (0..count).map(move |place| {
        let (sent, latency) = (now, random.random_range(0.05..0.25));
        now += next(place, latency);
        (sent, sent + latency)
    })
}

#[test]
fn a_loop_that_sleeps_is_a_batch_unless_it_polls_and_a_timer_is_left_open() {
    let read = |operation, next: fn(usize, f64) -> f64| {
        let recovered = read_from(operation, in_turn(200, next));
        (recovered.jobs["job"].finish_s.is_some(), !recovered.undecided.is_empty())
    };
    assert_eq!(read("contacts.update", |_, latency| latency + 1.5), (true, false));
    assert_eq!(read("contacts.list", |_, latency| latency + 5.0), (false, false));
    assert_eq!(read("contacts.update", |_, _| 1.5), (false, true));
}

#[test]
fn a_limiter_of_its_own_keeps_its_burst_apart_from_its_pace() {
    let recovered = read_from("contacts.get", in_turn(200, |place, latency| if place < 100 { latency } else { 1.0 }));
    let mut again = parse(&recovered.text);
    let job = &mut again.workload.jobs[0];
    assert_eq!((job.pace, job.pace_burst / 10), (Pace::Rate("60/min".parse().unwrap()), 8), "{}", recovered.text);
    assert_eq!((night(&again).jobs[&JobId(0)].1 - START).ceil_secs() / 10, 11);
}

#[test]
fn bursts_are_kept_through_a_whole_day() {
    let sent = (0..288 * 14).map(|call| f64::from(call / 14) * 300.0 + f64::from(call % 14) * 0.001);
    let recovered = read_from("contacts.get", sent.map(|sent| (sent, sent + 0.1)));
    let mut again = parse(&recovered.text);
    again.workload.duration = Some(recovered.length);
    let replayed = night(&again);
    let refused = replayed.attempts.iter().filter(|attempt| attempt.outcome == Outcome::Refused).count();
    assert_eq!((replayed.jobs[&JobId(0)].0, refused), (288 * 14, 288 * 4));
}

#[test]
fn workers_that_back_off_for_longer_than_documented_are_a_batch() {
    let api = "[api]\nlatency = '150ms'\nlimits.only = { rate = '2/s', algorithm = 'token-bucket', burst = 20 }\noperations.op.kind = 'write'";
    let job = "[jobs.sync]\nconcurrency = 12\nwork = [{ op = 'op', calls = 400 }]";
    let actual = parse(&format!("{api}\nclient = {{ pause = 'call', attempts = 30, jitter = '1s' }}\n{job}"));
    let stated = parse(&format!("{api}\nclient = {{ pause = 'key', attempts = 2 }}"));
    let read = recover(&stated, &actual.workload.names(), &night(&actual).attempts, true).jobs["sync"];
    assert_eq!((read.calls, read.finish_s.is_some()), (400, true));
}
