//! Where no one policy accounts for a log: whether its beginning and its end, or its keys, each have one.

use foldhash::HashMap;
use tiny_sort::stable::sort_by_key;

use super::quality::rarer;
use crate::model::attempt::{Attempt, KeyId};
use crate::model::outcome::Outcome;
use crate::model::summary::{FitQuality, FitSummary, FittedPolicy};

/// A part with fewer refusals or successes than this fits too many policies.
const FEWEST: usize = 50;

/// The share of the rarer outcome that the best fit gets wrong.
pub fn error_share(fit: &FitSummary) -> f64 {
    let rarer = rarer(fit.refusals, fit.attempts).max(1);
    fit.best.as_ref().map_or(1.0, |best| (best.unexplained + best.contradicted) as f64 / rarer as f64)
}

fn rarer_outcome(attempts: &[Attempt]) -> usize {
    let refused = attempts.iter().filter(|attempt| attempt.outcome == Outcome::Refused).count();
    rarer(refused, attempts.len())
}

/// A sentence on parts that `fit` accounts for far better than it does for the `whole`, if there are such.
pub fn disagreement(
    attempts: &[Attempt],
    whole: &FitSummary,
    fit: impl Fn(&[Attempt]) -> FitSummary,
) -> Option<String> {
    let fitted = |part: &[Attempt]| (rarer_outcome(part) >= FEWEST).then(|| fit(part));
    let own_policy = |part: &[Attempt]| {
        let own =
            fitted(part).filter(|own| own.quality == FitQuality::Close && error_share(own) * 3.0 < error_share(whole));
        own?.best
    };
    // The end begins with budgets that are already spent, and so with refusals that nothing explains.
    let end_policy =
        |part: &[Attempt]| fitted(part)?.best.filter(|own| own.contradicted as usize * 100 <= rarer_outcome(part));
    // The end is fitted only roughly, so nothing but its first limit's figure is trusted to show a change.
    let allowance = |policy: &FittedPolicy| policy.limits.first().map(|limit| (limit.rate, limit.concurrent));
    let part = attempts.len() * 2 / 5;
    if let Some(first) = own_policy(&attempts[..part])
        && let Some(last) = end_policy(&attempts[attempts.len() - part..])
        && allowance(&first) != allowance(&last)
    {
        return Some(format!(
            "The limits seem to have changed: the start fits {first}, and the end roughly {last}. Audit each apart."
        ));
    }
    let mut by_key = HashMap::<KeyId, Vec<Attempt>>::default();
    attempts.iter().for_each(|attempt| by_key.entry(attempt.caller.key).or_default().push(*attempt));
    let mut keys = Vec::from_iter(by_key);
    sort_by_key(&mut keys, |(key, attempts)| (std::cmp::Reverse(rarer_outcome(attempts)), *key));
    let [(_, one), (_, other), ..] = &keys[..] else { return None };
    let which = if rarer_outcome(other) == 0 {
        format!("one fits {} by itself, and the others do not", own_policy(one)?)
    } else {
        // The sentence must not name two policies that read the same.
        let one = own_policy(one)?.to_string();
        format!("one fits {one}, and another {}", own_policy(other).filter(|other| other.to_string() != one)?)
    };
    Some(format!("The limits seem to differ by key: {which}. Audit each key's requests apart."))
}
