//! How a client retries, going by the timing of its requests.

use tiny_sort::unstable::sort;

use super::RetryTerms;
use super::sent::Sent;
use super::timing::TimedRetries;
use crate::model::time::{Span, Time};

/// How late a retry can be: by a timer, by an answer that the log did not time, by jitter, or in a queue.
const SPREADS_MS: [u64; 4] = [10, 250, 1100, 5000];
const ATTEMPTS: [u32; 7] = [2, 3, 4, 5, 6, 8, u32::MAX];
/// A model whose score is within this of another's is not ruled out by it.
const MARGIN: f64 = 5.0;
/// The standard deviations by which a difference is more than chance.
const CLEAR: f64 = 2.5;
/// Retries that keep no exact time can hide the end of a call in about this share of failures.
const BLUR: f64 = 0.04;
/// With so many failures, a client that retries would have shown it.
const TELLING: f64 = 15.0;

/// How a client retries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RetryModel {
    pub heeds_wait: bool,
    pub doubles: bool,
    /// How much later than that a retry can be.
    pub spread: Span,
    pub attempts: u32,
}

/// How evenly a job sends its attempts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Regularity {
    Irregular,
    /// At one pace, which its retries keep to as well.
    Paced,
    /// Paced, with equal gaps and the same mix of operations all through.
    Timer,
}

/// A model, how well it explains the rows, and the share of their failures that it makes the end of a call.
#[derive(Clone, Copy)]
struct ModelScore {
    model: RetryModel,
    score: f64,
    given_up: f64,
}

/// The model that explains `rows` best, and how many fewer and more calls each failure makes under others that could.
pub fn fit(rows: &[Sent], regularity: Regularity, terms: &RetryTerms<'_>) -> (RetryModel, [f64; 2]) {
    let documented = terms.backoff.attempts;
    let failures = rows.iter().filter(|attempt| attempt.is_ambiguous_failure()).count() as f64;
    let tried = |model| {
        let mut timing = TimedRetries::new(model, Some(0.0));
        rows.iter().for_each(|attempt| _ = timing.observe(attempt, terms));
        ModelScore { model, score: timing.score.unwrap_or_default(), given_up: timing.given_up / failures }
    };
    // Scores favour long chains, which never miss a retry, and mistake bursts of new calls for very short ones.
    let merit = |own: &ModelScore| match own.model.attempts {
        attempts if attempts == documented => own.score,
        attempts if attempts > 2 && attempts < documented => own.score - MARGIN - failures * 0.01,
        _ => own.score - MARGIN - failures * 0.1,
    };
    let best = |tries: &[ModelScore]| {
        tries.iter().fold(tries[0], |best, own| if merit(own) > merit(&best) { *own } else { best })
    };
    let patient = RetryModel { heeds_wait: true, doubles: true, spread: Span::from_secs(5), attempts: documented };
    let never = (RetryModel { attempts: 1, ..patient }, [1.0, 0.0]);
    let undecided = |own: ModelScore| (own.model, [own.given_up, 1.0 - own.given_up]);
    if regularity != Regularity::Irregular {
        // Retries keep to the pace if there are any, so only the operations can show them.
        let usual = tried(patient);
        return match regularity {
            _ if repeats_its_failures(rows) => (patient, [usual.given_up; 2]),
            Regularity::Timer => never,
            _ => undecided(usual),
        };
    }
    let mut tries = Vec::new();
    for (heeds_wait, doubles) in [(true, true), (true, false), (false, true)] {
        let model = |millis| RetryModel { heeds_wait, doubles, spread: Span::from_millis(millis), ..patient };
        tries.extend(SPREADS_MS.map(|millis| tried(model(millis))));
    }
    let usual @ ModelScore { model, .. } = best(&tries);
    if !returns_on_time(rows, terms) && !pauses_on_failure(rows) {
        let is_likely = !model.heeds_wait || tried(never.0).score > usual.score - failures * 0.1;
        return if is_likely && failures >= TELLING && terms.is_precise() { never } else { undecided(usual) };
    }
    let others = ATTEMPTS.into_iter().filter(|&attempts| attempts != documented);
    tries = [usual].into_iter().chain(others.map(|attempts| tried(RetryModel { attempts, ..model }))).collect();
    let ModelScore { model, score, given_up } = best(&tries);
    let rivals = tries.iter().filter(|own| own.score > score - MARGIN).chain([&usual]);
    let widen = |[fewer, more]: [f64; 2], own: &ModelScore| {
        [fewer.max(given_up - own.given_up), more.max(own.given_up - given_up)]
    };
    // One retry for each failure is also how bursts of new calls look.
    let mut least = [0.0, if model.attempts == 2 { 1.0 - given_up } else { 0.0 }];
    if model.spread + terms.precision > Span::from_millis(100) {
        least = widen(least, &ModelScore { given_up: given_up + BLUR, ..usual });
    }
    (model, rivals.fold(least, widen))
}

/// Whether something holds of the next attempt after a failure far more often than after a success.
fn follows_failures(rows: &[Sent], holds: impl Fn(&Sent, &Sent) -> bool) -> bool {
    let [(failures, after_failure), (successes, after_success)] = [true, false].map(|has_failed| {
        let pairs = rows.windows(2).filter(|pair| pair[0].has_failed == has_failed);
        let all = pairs.clone().count().max(1) as f64;
        (all, pairs.filter(|pair| holds(&pair[0], &pair[1])).count() as f64 / all)
    });
    after_failure - after_success > CLEAR / 2.0 * (1.0 / failures + 1.0 / successes).sqrt()
}

fn repeats_its_failures(rows: &[Sent]) -> bool {
    follows_failures(rows, |one, next| one.called == next.called)
}

fn pauses_on_failure(rows: &[Sent]) -> bool {
    [250, 900]
        .into_iter()
        .any(|millis| follows_failures(rows, |one, next| next.sent - one.answered > Span::from_millis(millis)))
}

/// Whether a failure's look comes again just after its wait far more often than just before.
fn returns_on_time(rows: &[Sent], terms: &RetryTerms<'_>) -> bool {
    let mut times: Vec<_> = rows.iter().filter_map(|attempt| Some((attempt.look?, attempt.sent))).collect();
    sort(&mut times);
    let first_wait = terms.backoff.first_wait;
    let shows = |millis, heeds_wait: bool| {
        let (width, mut counted) = (Span::from_millis(millis) + terms.precision, Time::EPOCH);
        let (mut all, mut after, mut before) = (0.0_f64, 0.0_f64, 0.0_f64);
        for failure in rows.iter().filter(|attempt| attempt.is_ambiguous_failure()) {
            let wait = if heeds_wait { failure.waits[0] } else { first_wait };
            let (look, due) = (failure.look.unwrap_or_default(), failure.answered + wait - terms.earliness());
            // Failures that are due together are one piece of evidence.
            if due.apart(counted) < width {
                continue;
            }
            let has_any = |from: Time| {
                let next = times.get(times.partition_point(|&own| own < (look, from)));
                next.is_some_and(|&next| next < (look, from + width))
            };
            let (is_after, is_before) = (has_any(due), has_any(due - width));
            (counted, all) = (due, all + 1.0);
            after += f64::from(is_after && !is_before);
            before += f64::from(is_before && !is_after);
        }
        after - before > CLEAR * (after + before).sqrt() || (millis < 100 && after >= 2.0 && after > all * 0.5)
    };
    SPREADS_MS.into_iter().any(|millis| shows(millis + 2, true) || shows(millis + 2, false))
}
