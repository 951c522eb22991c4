use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use super::stretch::with_best_algorithms;
use super::*;
use crate::analysis::retries::RequestPrint;
use crate::engine::limiter::Limiter;
use crate::formats::scenario;
use crate::model::attempt::{Caller, JobId, KeyId};
use crate::model::policy::{Algorithm, Quota};
use crate::model::time::{Span, Time};

fn policy(limit: &str) -> Policy {
    scenario::parse(&format!("[api.limits.only]\n{limit}"), &[]).unwrap().policy
}

fn sliding(rate: &str) -> Policy {
    policy(&format!("rate = \"{rate}\"\nalgorithm = \"sliding-log\""))
}

fn names() -> Names {
    Names { jobs: vec!["report".to_owned(), "webhook".to_owned()], keys: vec!["key#1".to_owned()] }
}

fn at(millis: u64) -> Time {
    Time::EPOCH + Span::DAY + Span::from_millis(millis)
}

/// Two minutes of about ten calls a second, a fifth of them the webhook's, as `served_by` answers them.
fn traffic(served_by: &Policy) -> Vec<Attempt> {
    let (mut random, mut limiter, mut now) = (Pcg64::seed_from_u64(1), Limiter::new(served_by), 0);
    let mut next = || {
        now += random.random_range(0..200);
        let job = JobId(random.random_ratio(1, 5).into());
        let mut attempt = Attempt { job, ..Attempt::new(at(now), Caller::alone(KeyId(0)), Outcome::Success) };
        if let Err(refused) = limiter.attempt(attempt.sent, (&attempt).into()) {
            (attempt.outcome, attempt.wait) =
                (Outcome::Refused, Wait::Standard(Span::from_secs(refused.wait.ceil_secs())));
        }
        attempt
    };
    (0..1200).map(|_| next()).collect()
}

fn row(line: u64, attempt: Attempt) -> Row {
    Row { attempt, link: Link::Looks(RequestPrint::of("GET", &format!("/{line}"), None)), route: 0, file: 0, line }
}

fn audited(policy: &Policy, attempts: &[Attempt], is_policy_sure: bool) -> AuditSummary {
    let (names, files) = (names(), vec![LogFile { name: "log".to_owned(), ..LogFile::default() }]);
    let mut audit = Audit::new(policy, &names, Vantage::CLIENT, files);
    let given: usize = (1..).zip(attempts).map(|(line, &attempt)| audit.push(row(line, attempt)).len()).sum();
    assert_eq!(given + audit.rest().len(), attempts.len());
    audit.finish(is_policy_sure, || None)
}

#[test]
fn the_busy_job_holds_the_budget_and_the_other_is_hurt() {
    let (policy, attempts) = (sliding("50/10s"), traffic(&sliding("50/10s")));
    let refused =
        |job| attempts.iter().filter(|one| (one.job, one.outcome) == (JobId(job), Outcome::Refused)).count() as u64;
    let summary = audited(&policy, &attempts, true);
    assert_eq!((summary.explained, summary.unexplained, summary.contradicted), (refused(0) + refused(1), 0, 0));
    let blame = &summary.limits["only"];
    assert!((75.0..85.0).contains(&blame.used_by["report"]), "{blame:?}");
    assert_eq!(Vec::from_iter(&blame.hurt), [(&"webhook".to_owned(), &refused(1))]);
    assert_eq!((summary.diagnosis, summary.waits_too_short.count), (Diagnosis::Consistent, 0));
}

#[test]
fn a_wrong_policy_is_told_from_missing_traffic() {
    let attempts = traffic(&sliding("50/10s"));
    let too_high = audited(&sliding("80/10s"), &attempts, true);
    assert_eq!(too_high.diagnosis, Diagnosis::PolicyWrong);
    assert!(too_high.reasons[0].contains("about 50 of the 80"), "{:?}", too_high.reasons);
    assert_eq!(audited(&sliding("30/10s"), &attempts, true).diagnosis, Diagnosis::PolicyWrong);

    let one_job: Vec<_> = attempts.iter().copied().filter(|attempt| attempt.job == JobId(0)).collect();
    assert_eq!(audited(&sliding("50/10s"), &one_job, true).diagnosis, Diagnosis::TrafficMissing);
    let no_waits: Vec<_> = one_job.iter().map(|&attempt| Attempt { wait: Wait::Absent, ..attempt }).collect();
    assert_eq!(audited(&sliding("50/10s"), &no_waits, true).diagnosis, Diagnosis::Unclear);
    let late_start = audited(&sliding("50/10s"), &attempts[60..], true);
    assert_eq!(late_start.diagnosis, Diagnosis::TrafficMissing);
    assert!(late_start.reasons[0].contains("first 10 s"), "{:?}", late_start.reasons);
}

#[test]
fn an_unknown_algorithm_is_the_one_that_fits() {
    let unknown = policy("rate = \"50/10s\"");
    for algorithm in [Algorithm::SlidingLog, Algorithm::FixedWindow] {
        let (best, misfits) = with_best_algorithms(&unknown, &traffic(&unknown.assuming(algorithm)), Vantage::CLIENT);
        assert!(matches!(best.limits[0].quota, Quota::Rate { algorithm: Some(found), .. } if found == algorithm));
        assert_eq!(misfits, 0);
    }
}

fn one_success_then(refusals: &[(u64, Wait)]) -> Vec<Attempt> {
    let attempt = |millis, outcome| Attempt::new(at(millis), Caller::default(), outcome);
    let refusals = refusals.iter().map(|&(millis, wait)| Attempt { wait, ..attempt(millis, Outcome::Refused) });
    std::iter::once(attempt(0, Outcome::Success)).chain(refusals).collect()
}

#[test]
fn a_wait_that_was_rounded_down_is_the_servers_fault() {
    let one = Wait::Standard(Span::SECOND);
    let kept = audited(&sliding("1/2s"), &one_success_then(&[(400, one), (1400, one)]), false);
    assert_eq!(
        kept.waits_too_short.evidence,
        ["log line 3: told to wait 1 s, the client waited 1 s and was refused again"]
    );
    let never_retried = one_success_then(&[(400, one)]);
    assert_eq!(audited(&sliding("1/2s"), &never_retried, true).waits_too_short.count, 1);
    assert_eq!(audited(&sliding("1/2s"), &never_retried, false).waits_too_short.count, 0, "the algorithm is a guess");
}

#[test]
fn nonsensical_waits_are_the_servers_fault() {
    let secs = |secs| Wait::Standard(Span::from_secs(secs));
    let attempts =
        one_success_then(&[(100, Wait::Unreadable), (200, secs(1_800_000_000)), (300, secs(60_000)), (400, secs(600))]);
    assert_eq!(audited(&sliding("1/min"), &attempts, true).waits_nonsensical.count, 3);
}

#[test]
fn a_redirect_or_an_upgrade_is_no_lost_call() {
    let answered = |status| Attempt {
        status: Some(status),
        ..Attempt::new(at(status.into()), Caller::default(), Outcome::Failed)
    };
    let summary = audited(&Policy::default(), &[101, 302, 404].map(answered), true);
    assert_eq!((summary.lost_at_least, summary.lost_at_most), (1, 1));
}

/// The bounds for requests that are a second apart: each one's page, its key, and whether it was refused.
fn lost_among(requests: &[(u8, u32, bool)]) -> (u64, u64) {
    let (policy, names) = (Policy::default(), names());
    let mut audit = Audit::new(&policy, &names, Vantage::CLIENT, vec![LogFile::default()]);
    for (line, &(page, key, is_refused)) in (1..).zip(requests) {
        let outcome = if is_refused { Outcome::Refused } else { Outcome::Success };
        audit.push(Row { line, ..row(page.into(), Attempt::new(at(line * 1000), Caller::alone(KeyId(key)), outcome)) });
    }
    audit.rest();
    let summary = audit.finish(true, || None);
    (summary.lost_at_least, summary.lost_at_most)
}

#[test]
fn a_poll_is_no_sure_retry_and_a_retry_may_change_its_key() {
    let retried = [(1, 0, true), (1, 0, true), (1, 0, false)];
    assert_eq!(lost_among(&retried), (0, 0));
    assert_eq!(lost_among(&[&retried[..], &[(1, 0, false)]].concat()), (0, 2));
    assert_eq!(lost_among(&[(1, 0, true), (1, 1, false)]), (0, 1));
}
