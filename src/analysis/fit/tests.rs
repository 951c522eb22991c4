//! Fitting against random policies in virtual time.

use rand::RngExt;

use super::trial::{Trial, Variety};
use super::*;
use crate::engine::limiter::Replay;
use crate::formats::scenario;
use crate::model::attempt::{Caller, KeyId};
use crate::model::outcome::Outcome;
use crate::model::summary::FitQuality;
use crate::model::time::Span;

fn fixed(rate: &str) -> Trial {
    Trial::limited(&format!("rate = '{rate}', algorithm = 'fixed-window'"))
}

fn fit(attempts: &[Attempt], vantage: Vantage) -> Fitted {
    super::fit(attempts, &[], vantage, &[])
}

fn best(attempts: &[Attempt]) -> String {
    fit(attempts, Vantage::CLIENT).summary.best.unwrap().to_string()
}

fn assert_recovered(seed: u64, variety: Variety) {
    let mut trial = Trial::random(seed, variety);
    // A long limit is named only once it has been met again.
    let attempts = trial.traffic(if variety == Variety::Stacked { 1200 } else { 500 }, 1);
    let fitted = super::fit(&attempts, &trial.truth.operations, Vantage::CLIENT, &[]);
    let (summary, truth) = (&fitted.summary, &trial.truth.limits);
    assert_eq!(summary.quality, FitQuality::Close, "seed {seed}: {truth:?}");
    let (file, best) =
        (scenario::parse(&fitted.api_toml().unwrap(), &[]).unwrap().policy, summary.best.as_ref().unwrap());
    assert!(trial.is_recovered_by(&file), "seed {seed}: {truth:?} was fitted as {best}");
    assert_eq!(file.limits, fitted.policy.unwrap().limits);
    assert_eq!(Replay::misfits(&file, &attempts, Vantage::CLIENT), (best.unexplained, best.contradicted));
}

#[test]
fn random_policies_are_recovered_and_their_files_say_the_same() {
    (0..).zip(Variety::OF_ONE_ROUTE).for_each(|(seed, variety)| assert_recovered(seed, variety));
}

#[test]
fn limits_and_costs_by_method_and_route_are_recovered() {
    (0..).zip(Variety::OF_ROUTES).for_each(|(seed, variety)| assert_recovered(seed, variety));
}

#[test]
fn a_bucket_and_a_window_of_one_rate_are_told_apart() {
    let found = |algorithm| best(&Trial::limited(&format!("rate = '10/s', algorithm = '{algorithm}'")).traffic(250, 1));
    assert_eq!(found("token-bucket"), "10/s (token bucket, burst 10)");
    assert_eq!(found("sliding-log"), "10/s (sliding log)");
}

#[test]
fn budgets_that_keys_or_addresses_share_are_found() {
    let found = |scope| {
        best(&Trial::limited(&format!("rate = '20/2s', algorithm = 'fixed-window', scope = '{scope}'")).traffic(400, 4))
    };
    assert_eq!(found("everyone"), "20/2s (fixed window, shared by all keys)");
    assert_eq!(found("address"), "20/2s (fixed window, per address)");
}

#[test]
fn a_concurrency_cap_is_not_taken_for_a_rate() {
    for varies in [0, 400] {
        let mut trial = Trial::limited("concurrent = 5");
        trial.service = (Span::from_millis(250), Span::from_millis(varies));
        assert_eq!(best(&trial.traffic(300, 1)), "5 in flight (concurrency cap)");
    }
}

#[test]
fn two_servers_that_count_apart_give_no_limit_but_a_rate_that_is_safe() {
    for algorithm in ["fixed-window", "sliding-log"] {
        let trial = || {
            let mut trial = Trial::limited(&format!("rate = '10/2s', algorithm = '{algorithm}'"));
            trial.servers.push(trial.servers[0].clone());
            trial
        };
        let summary = fit(&trial().traffic(500, 1), Vantage::CLIENT).summary;
        assert_eq!(summary.quality, FitQuality::NothingFits, "{}", summary.headline());
        let (mut trial, rate) = (trial(), summary.safe_rate.unwrap());
        let refused = (0..200).filter(|&n| trial.send(trial.start + rate.time_for(n), 0).outcome == Outcome::Refused);
        assert!(refused.count() <= 2 && rate.per_second() >= 2.5, "{rate}");
    }
}

#[test]
fn the_average_of_servers_that_count_apart_is_not_called_a_rough_fit() {
    let mut trial = Trial::limited("rate = '8/5s', algorithm = 'fixed-window', anchor = 'clock'");
    trial.servers = vec![trial.servers[0].clone(); 3];
    let attempts: Vec<_> = (0..500).map(|n| trial.send(trial.start + Span::from_millis(n * 90), 0)).collect();
    let summary = fit(&attempts, Vantage::CLIENT).summary;
    assert_eq!(summary.quality, FitQuality::NothingFits, "{}", summary.headline());
}

#[test]
fn stray_refusals_leave_the_limit_and_add_none() {
    let mut trial = Trial::limited("rate = '20/4s', algorithm = 'sliding-log'");
    let mut attempts = trial.traffic(400, 1);
    let stray = |one: &Attempt| Attempt { outcome: Outcome::Refused, status: Some(429), ..*one };
    attempts.extend(attempts.iter().step_by(20).map(stray).collect::<Vec<_>>());
    attempts.sort_by_key(|attempt| attempt.sent);
    assert_eq!(best(&attempts), "20/4s (sliding log)");
}

#[test]
fn a_bucket_that_holds_a_request_for_half_a_token_is_one_limit() {
    // As Traefik's does.
    let mut trial = Trial::limited("rate = '10/s', algorithm = 'token-bucket', burst = 5");
    let (mut now, mut attempts) = (trial.start, Vec::new());
    for turn in 0..150 {
        now += Span::from_millis(if turn % 50 == 0 { 1000 } else { trial.random.random_range(20..30) });
        let request = crate::engine::limiter::Request::new(Caller::default(), None);
        let room = trial.servers[0].assess(now, request).map(|refusal| refusal.until);
        let attempt = trial.send(room.filter(|&room| room - now <= Span::from_millis(50)).unwrap_or(now), 0);
        attempts.push(Attempt { sent: now, ..attempt });
        now = attempt.answered;
    }
    let Fitted { policy, summary } = fit(&attempts, Vantage::CLIENT);
    assert!(summary.quality == FitQuality::Close && trial.is_recovered_by(&policy.unwrap()), "{}", summary.headline());
}

#[test]
fn the_rest_of_a_long_log_can_make_a_close_fit_rough() {
    let part = fit(&fixed("10/s").traffic(150, 1), Vantage::CLIENT);
    for (unexplained, quality) in [(10, FitQuality::Close), (400, FitQuality::Rough)] {
        let (mut fitted, whole) = (part.clone(), AttemptCounts { sent: 9000, throttled: 1000, errors: 0 });
        fitted.tested_on(whole, &AuditSummary { unexplained, ..AuditSummary::default() });
        assert_eq!(fitted.summary.quality, quality);
        assert!(fitted.api_toml().unwrap().contains(&format!("explains {} of 1000 refusals", 1000 - unexplained)));
    }
}

#[test]
fn a_stretch_of_overload_is_not_taken_for_a_second_limit() {
    let mut trial = fixed("10/s");
    let mut attempts = trial.traffic(400, 1);
    attempts[200..215].iter_mut().for_each(|attempt| attempt.outcome = Outcome::Refused);
    assert_eq!(best(&attempts), "10/s (fixed window)");
}

fn fit_in_whole_seconds(mut attempts: Vec<Attempt>) -> Fitted {
    for attempt in &mut attempts {
        (attempt.sent, attempt.answered) = (attempt.sent.floor(Span::SECOND), attempt.sent.floor(Span::SECOND));
    }
    fit(&attempts, Vantage { precision: Span::SECOND, ..Vantage::SERVER })
}

#[test]
fn a_log_in_whole_seconds_gives_a_long_limit() {
    let fitted = fit_in_whole_seconds(fixed("50/min").traffic(500, 1));
    assert_eq!(fitted.summary.best.unwrap().to_string(), "50/min (fixed window)");
}

#[test]
fn a_bucket_in_whole_seconds_is_not_taken_for_a_window_that_counts_refusals() {
    let attempts = Trial::limited("rate = '4/s', algorithm = 'token-bucket', burst = 20").traffic(400, 1);
    let summary = fit_in_whole_seconds(attempts).summary;
    let [limit] = &summary.best.as_ref().unwrap().limits[..] else { panic!("{}", summary.headline()) };
    assert!((limit.rate.unwrap().per_second() - 4.0).abs() <= 1.0 && limit.burst.is_some(), "{limit}");
    assert!(summary.quality == FitQuality::Rough && summary.safe_rate.unwrap().per_second() <= 4.0);
}

#[test]
fn the_blur_of_whole_seconds_is_not_taken_for_a_second_limit() {
    // nginx's default log under `rate=7r/s burst=12 nodelay`: a word is a second, and an `x` a refusal.
    let log = "o oo oo ooooo ooooooooooooxoxxoxxxoxxxoxx xoxxxoxxoxxxxoxxoxxxoxxoxxx \
        xoxxxoxxoxxxxoxxoxxxoxxoxxx xoxxxoxxoxxxxoxxoxxxoxxox oo oo oo oo oooo ooooooooooooooo \
        oooooxxoxoxooxx oxoxoxxoxoxooxx oxoxoxxoxoxoxox oxoxoxxoxoxooxx oxoxoxxoxoxoxo oo o";
    let attempts = (0..).zip(log.split(' ')).flat_map(|(second, marks)| {
        let sent = crate::model::time::Time::EPOCH + Span::DAY * 20_000 + Span::from_secs(second);
        let outcome = |mark| if mark == 'x' { Outcome::Refused } else { Outcome::Success };
        marks.chars().map(move |mark| Attempt::new(sent, Caller::default(), outcome(mark)))
    });
    let limits = fit_in_whole_seconds(attempts.collect()).summary.best.unwrap().limits;
    assert_eq!(Vec::from_iter(limits.iter().map(|limit| limit.rate.unwrap().per_second().round())), [7.0]);
}

#[test]
fn no_refusal_means_no_limit_seen() {
    let mut attempts = fixed("10/s").traffic(50, 1);
    attempts.retain(|attempt| attempt.outcome == Outcome::Success);
    for attempts in [&attempts[..], &[]] {
        let fitted = fit(attempts, Vantage::CLIENT);
        assert_eq!((fitted.summary.quality, fitted.api_toml()), (FitQuality::NoLimitSeen, None));
    }
}

#[test]
fn refusals_at_random_fit_nothing() {
    let mut trial = fixed("10/s");
    let mut attempts = trial.traffic(200, 1);
    for attempt in &mut attempts {
        attempt.outcome = if trial.random.random_bool(0.3) { Outcome::Refused } else { Outcome::Success };
    }
    let fitted = fit(&attempts, Vantage::CLIENT);
    assert_eq!(
        (fitted.summary.quality, fitted.policy.is_none()),
        (FitQuality::NothingFits, true),
        "{}",
        fitted.summary.headline()
    );
}

#[test]
fn one_burst_leaves_the_algorithm_and_the_period_open() {
    let mut trial = fixed("20/min");
    let attempts: Vec<_> = (0..30).map(|n| trial.send(trial.start + Span::from_millis(n * n), 0)).collect();
    let summary = fit(&attempts, Vantage::CLIENT).summary;
    let limit = &summary.best.as_ref().unwrap().limits[0];
    assert_eq!((limit.at_once, limit.window_s[1] >= 60.0), ([20, 20], true), "{limit:?}");
    assert!(!summary.rivals.is_empty() && summary.notes.iter().any(|note| note.contains("period is a guess")));
}

#[test]
fn times_at_the_ends_of_the_clock_do_not_panic() {
    let at = |(nanos, outcome)| {
        Attempt::new(crate::model::time::Time::from_nanos(nanos), Caller::alone(KeyId(u32::MAX)), outcome)
    };
    let (admitted, refused) = (Outcome::Success, Outcome::Refused);
    let attempts = [(0, admitted), (0, refused), (u64::MAX, admitted), (u64::MAX, refused)].map(at);
    assert_eq!(fit(&attempts, Vantage::CLIENT).summary.refusals, 2);
}

/// Every `gap` milliseconds.
fn evenly(trial: &mut Trial, count: u64, gap: u64) -> Vec<Attempt> {
    (0..count).map(|n| trial.send(trial.start + Span::from_millis(n * gap), 0)).collect()
}

#[test]
fn one_outage_is_not_taken_for_a_quota() {
    let mut attempts = evenly(&mut fixed("100/s"), 400, 200);
    attempts[317..].iter_mut().for_each(|attempt| attempt.outcome = Outcome::Refused);
    let summary = fit(&attempts, Vantage::CLIENT).summary;
    assert_eq!((summary.quality, summary.safe_rate), (FitQuality::NothingFits, None), "{}", summary.headline());
}

#[test]
fn a_safe_rate_does_not_count_on_the_first_burst() {
    let mut trial = Trial::limited("rate = '1/s', algorithm = 'token-bucket', burst = 60");
    trial.servers.push(trial.servers[0].clone());
    let rate = fit(&evenly(&mut trial, 600, 200), Vantage::CLIENT).summary.safe_rate.unwrap();
    assert!((1.0..2.0).contains(&rate.per_second()), "{rate}");
}

#[test]
fn a_bucket_with_two_dear_routes_is_recovered() {
    let mut trial = Trial::of(
        "limits.one = { rate = '15/s', algorithm = 'token-bucket', burst = 60 }\n[api.operations]\n\
         list = { kind = 'read', method = 'GET' }\nsearch = { kind = 'read', method = 'GET', costs.one = 4 }\n\
         create = { kind = 'write', method = 'POST', costs.one = 9 }",
        1,
    );
    let attempts = evenly(&mut trial, 500, 170);
    let Fitted { policy, summary } = super::fit(&attempts, &trial.truth.operations, Vantage::CLIENT, &[]);
    assert!(policy.is_some_and(|policy| trial.is_recovered_by(&policy)), "{}", summary.headline());
}

#[test]
fn costs_are_recovered_from_a_window_that_counts_refusals() {
    let mut trial = Trial::of(
        "stacking = 'chain'\nlimits.one = { rate = '60/10s', algorithm = 'fixed-window', counts_refused = true }\n[api.operations]\n\
         list = { kind = 'read', method = 'GET' }\nsearch = { kind = 'read', method = 'GET', costs.one = 3 }\n\
         create = { kind = 'write', method = 'POST', costs.one = 10 }",
        1,
    );
    let attempts = evenly(&mut trial, 600, 450);
    let Fitted { policy, summary } = super::fit(&attempts, &trial.truth.operations, Vantage::CLIENT, &[]);
    assert!(policy.is_some_and(|policy| trial.is_recovered_by(&policy)), "{}", summary.headline());
}

#[test]
fn a_route_that_is_broken_is_no_close_limit() {
    let mut trial =
        Trial::of("limits.one.rate = '100/s'\n[api.operations]\nlist.kind = 'read'\nsearch.kind = 'read'", 1);
    let attempts = evenly(&mut trial, 300, 200);
    let broken_after = |successes| {
        let mut attempts = attempts.clone();
        let searches = attempts.iter_mut().filter(|attempt| attempt.operation.is_some_and(|id| id.index() == 1));
        searches.skip(successes).for_each(|attempt| attempt.outcome = Outcome::Refused);
        super::fit(&attempts, &trial.truth.operations, Vantage::CLIENT, &[]).summary
    };
    let (always, later) = (broken_after(0), broken_after(50));
    assert!(always.best.is_none() && always.notes[0].contains("a route that never succeeded"), "{always:?}");
    assert!(later.quality == FitQuality::Rough && later.notes.iter().any(|note| note.contains("outage")), "{later:?}");
}

#[test]
fn limits_that_changed_or_differ_by_key_are_named_in_their_parts() {
    let [high, low] = ["20/2s", "10/2s"].map(|rate| fixed(rate).traffic(600, 1));
    let later = |one: &Attempt| {
        let shift = high[high.len() - 1].sent - high[0].sent + Span::from_secs(5);
        Attempt { sent: one.sent + shift, answered: one.answered + shift, ..*one }
    };
    let other_key = |one: &Attempt| Attempt { caller: Caller::alone(KeyId(1)), ..*one };
    for (other, note) in
        [(Vec::from_iter(low.iter().map(later)), "changed"), (low.iter().map(other_key).collect(), "by key")]
    {
        let mut attempts = [&high[..], &other].concat();
        attempts.sort_by_key(|attempt| attempt.sent);
        let summary = fit(&attempts, Vantage::CLIENT).unless_parts_differ(&attempts, &[], Vantage::CLIENT).summary;
        assert!(summary.best.is_none(), "{}", summary.headline());
        assert!(
            [note, "20/2s", "10/2s"].iter().all(|word| summary.notes.concat().contains(word)),
            "{:?}",
            summary.notes
        );
    }
}
