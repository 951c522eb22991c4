//! How a client retries, going by the timing of its requests.

use tiny_sort::unstable::sort;

use super::LogTerms;
use super::gaps::pace_of;
use super::sent::Sent;
use super::timing::{Habit, TimedRetries};
use super::trace::Trace;
use crate::model::time::{Span, Time};

/// How late a retry can be: by a timer, by an answer that the log did not time, by jitter, or in a queue.
const SPREADS_MS: [u64; 4] = [10, 250, 1100, 5000];
const ATTEMPTS: [u32; 7] = [2, 3, 4, 5, 6, 8, u32::MAX];
/// A habit whose score is within this of another's is not ruled out by it.
const MARGIN: f64 = 5.0;
/// The standard deviations by which a difference is more than chance.
const CLEAR: f64 = 2.5;
/// Retries that keep no exact time can hide the end of a call in about this share of failures.
const BLUR: f64 = 0.04;
/// With so many failures, a client that retries would have shown it.
const TELLING: f64 = 15.0;

/// A habit, how well it explains the rows, and the share of their failures that it makes the end of a call.
#[derive(Clone, Copy)]
struct HabitScore {
    habit: Habit,
    score: f64,
    given_up: f64,
}

/// The habit that explains `rows` best, and how many fewer and more calls each failure makes under others that could.
/// `before` has the job's earlier rows, and `is_paced` is what [`is_paced`] says of `rows`.
pub fn fit(before: &Trace, rows: &[Sent], is_paced: bool, terms: &LogTerms<'_>) -> (Habit, [f64; 2]) {
    let documented = terms.policy.backoff.attempts;
    let failures = rows.iter().filter(|attempt| attempt.fails_in_a_crowd()).count() as f64;
    let tried = |habit| {
        let mut timing = TimedRetries::new(habit, Some(0.0));
        rows.iter().for_each(|attempt| _ = timing.observe(attempt, terms));
        HabitScore { habit, score: timing.score.unwrap_or_default(), given_up: timing.given_up / failures }
    };
    // Scores favour long chains, which never miss a retry, and mistake bursts of new calls for very short ones.
    let merit = |own: &HabitScore| match own.habit.attempts {
        attempts if attempts == documented => own.score,
        attempts if attempts > 2 && attempts < documented => own.score - MARGIN - failures * 0.01,
        _ => own.score - MARGIN - failures * 0.1,
    };
    let best = |tries: &[HabitScore]| {
        tries.iter().fold(tries[0], |best, own| if merit(own) > merit(&best) { *own } else { best })
    };
    let patient = Habit { heeds_wait: true, doubles: true, spread: Span::from_secs(5), attempts: documented };
    let never = (Habit { attempts: 1, ..patient }, [1.0, 0.0]);
    let undecided = |own: HabitScore| (own.habit, [own.given_up, 1.0 - own.given_up]);
    if is_paced {
        // Retries keep to the pace if there are any, so only the operations can show them.
        let (mut all, usual) = (before.clone(), tried(patient));
        rows.iter().for_each(|attempt| all.attempt(attempt, None, terms));
        return match () {
            () if repeats_its_failures(rows) => (patient, [usual.given_up; 2]),
            () if all.is_clockwork() && !all.changes_its_mix() => never,
            () => undecided(usual),
        };
    }
    let mut tries = Vec::new();
    for (heeds_wait, doubles) in [(true, true), (true, false), (false, true)] {
        let habit = |millis| Habit { heeds_wait, doubles, spread: Span::from_millis(millis), ..patient };
        tries.extend(SPREADS_MS.map(|millis| tried(habit(millis))));
    }
    let usual @ HabitScore { habit, .. } = best(&tries);
    if !returns_on_time(rows, terms) && !pauses_on_failure(rows) {
        let is_likely = !habit.heeds_wait || tried(never.0).score > usual.score - failures * 0.1;
        return if is_likely && failures >= TELLING && terms.is_precise() { never } else { undecided(usual) };
    }
    let others = ATTEMPTS.into_iter().filter(|&attempts| attempts != documented);
    tries = [usual].into_iter().chain(others.map(|attempts| tried(Habit { attempts, ..habit }))).collect();
    let HabitScore { habit, score, given_up } = best(&tries);
    let rivals = tries.iter().filter(|own| own.score > score - MARGIN).chain([&usual]);
    let widen = |[fewer, more]: [f64; 2], own: &HabitScore| {
        [fewer.max(given_up - own.given_up), more.max(own.given_up - given_up)]
    };
    // One retry for each failure is also how bursts of new calls look.
    let mut least = [0.0, if habit.attempts == 2 { 1.0 - given_up } else { 0.0 }];
    if habit.spread + terms.precision > Span::from_millis(100) {
        least = widen(least, &HabitScore { given_up: given_up + BLUR, ..usual });
    }
    (habit, rivals.fold(least, widen))
}

/// Whether most gaps between attempts are of one length, and hardly any is shorter.
pub fn is_paced(rows: &[Sent]) -> bool {
    // A lone worker's gaps are alike too, but its answers set them.
    let is_prompt = |pair: &&[Sent]| {
        let (answered, next) = (pair[0].answered, pair[1].sent);
        next.apart(answered) * 20 < answered - pair[0].sent
    };
    if rows.windows(2).filter(is_prompt).count() * 2 > rows.len() {
        return false;
    }
    pace_of(rows.windows(2).map(|pair| pair[1].sent - pair[0].sent).collect()).is_some()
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
fn returns_on_time(rows: &[Sent], terms: &LogTerms<'_>) -> bool {
    let mut times: Vec<_> = rows.iter().filter_map(|attempt| Some((attempt.look?, attempt.sent))).collect();
    sort(&mut times);
    let first_wait = terms.policy.backoff.first_wait;
    let shows = |millis, heeds_wait: bool| {
        let (width, mut counted) = (Span::from_millis(millis) + terms.precision, Time::EPOCH);
        let (mut all, mut after, mut before) = (0.0_f64, 0.0_f64, 0.0_f64);
        for failure in rows.iter().filter(|attempt| attempt.fails_in_a_crowd()) {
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
