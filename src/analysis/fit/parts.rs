//! Where no one policy accounts for a log: whether its beginning and its end, or its keys, each have one.

use foldhash::HashMap;
use tiny_sort::stable::sort_by_key;

use crate::model::attempt::{Attempt, KeyId};
use crate::model::outcome::Outcome;
use crate::model::summary::{FitQuality, FitSummary, FittedPolicy};

/// A part with fewer refusals or successes than this fits too many policies.
const FEWEST: usize = 50;

/// The share of the rarer outcome that the best fit gets wrong.
pub fn error_share(fit: &FitSummary) -> f64 {
    let rarer = fit.refusals.min(fit.attempts - fit.refusals).max(1);
    fit.best.as_ref().map_or(1.0, |best| (best.unexplained + best.contradicted) as f64 / rarer as f64)
}

fn rarer_outcome(attempts: &[Attempt]) -> usize {
    let refused = attempts.iter().filter(|attempt| attempt.outcome == Outcome::Refused).count();
    refused.min(attempts.len() - refused)
}

/// A sentence on parts that `fit` accounts for far better than it does for the `whole`, if there are such.
pub fn disagreement(
    attempts: &[Attempt],
    whole: &FitSummary,
    fit: impl Fn(&[Attempt]) -> FitSummary,
) -> Option<String> {
    let own_policy = |part: &[Attempt]| -> Option<FittedPolicy> {
        let own = (rarer_outcome(part) >= FEWEST).then(|| fit(part))?;
        let is_clear = own.quality == FitQuality::Close && error_share(&own) * 3.0 < error_share(whole);
        own.best.filter(|_| is_clear)
    };
    let differ = |one: &[Attempt], other: &[Attempt]| {
        let one = own_policy(one)?.to_string();
        own_policy(other).map(|other| other.to_string()).filter(|other| *other != one).map(|other| (one, other))
    };
    let part = attempts.len() * 2 / 5;
    if let Some((first, last)) = differ(&attempts[..part], &attempts[attempts.len() - part..]) {
        return Some(format!(
            "The limits seem to have changed: the start fits {first}, and the end {last}. Audit each apart."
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
        differ(one, other).map(|(one, other)| format!("one fits {one}, and another {other}"))?
    };
    Some(format!("The limits seem to differ by key: {which}. Audit each key's requests apart."))
}
