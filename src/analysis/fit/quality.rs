//! Whether the best candidate fits closely, roughly or not at all.
//!
//! Errors are measured against the count of the rarer outcome, which is what always guessing the other gets wrong.

use super::candidate::{Candidate, Form, Guess};
use super::evidence::{Evidence, Sample};
use super::misfit::STEADY_NETWORK;
use super::replay::CandidateReplay;
use super::round::count_penalty;
use super::routes::RouteCosts;
use super::search::Scored;
use crate::engine::limiter::Reading;
use crate::model::policy::Stacking;
use crate::model::summary::FitQuality;
use crate::model::time::Span;

/// The share of errors under which a fit is close. It is rough under the second if its figures cannot be sharp, and
/// under the third if its errors are all stray refusals.
pub const CLOSE_SHARE: f64 = 0.05;
const BLURRED_SHARE: f64 = 0.08;
const STRAY_SHARE: f64 = 0.25;
/// The same for a close and for a rough fit, with the near misses counted in.
const CLOSE_COST: f64 = 0.15;
const ROUGH_COST: f64 = 0.4;
/// A limit that is right foresees where each run of refusals starts. One that only has the right rate misses more.
const MOST_MISSED_STARTS: f64 = 0.15;
/// Coarse times let nearly any limit pass without an outright error, so there the near misses are bounded too.
const MOST_UNFORESEEN: f64 = 0.25;
/// Past these values of [`outage_oddness`], a fit is no longer close, and is no fit at all.
const ODD: f64 = 0.2;
const TOO_ODD: f64 = 0.5;

/// The count of the rarer outcome among `all` attempts.
pub fn rarer<N: Copy + Ord + std::ops::Sub<Output = N>>(refused: N, all: N) -> N {
    refused.min(all - refused)
}

/// `precision` is how far a recorded time can be off.
pub fn quality(Scored { candidate, misfit, .. }: &Scored, evidence: &Evidence, precision: Span) -> FitQuality {
    let rarer = rarer(evidence.refusals(), evidence.samples.len()) as f64;
    let (errors, cost) = (f64::from(misfit.errors()) / rarer, misfit.of_outcomes() / rarer);
    let oddness = outage_oddness(candidate, evidence);

    let is_counted_success =
        |one: &Sample| !one.refused && candidate.limits.iter().any(|limit| limit.units.of(one.class()) > 0);
    let forbids_too_much = misfit.contradicted as usize * 3 > evidence.count(is_counted_success);
    let foresees_too_little = evidence.is_coarse && f64::from(misfit.unforeseen) / rarer > MOST_UNFORESEEN;
    if oddness > TOO_ODD || forbids_too_much || foresees_too_little {
        return FitQuality::NothingFits;
    }

    let is_blurred = oddness > ODD || is_too_fine(candidate, evidence, precision);
    let missed_starts = f64::from(misfit.unexplained_starts) / evidence.count(|one| one.starts_run).max(4) as f64;
    if errors < CLOSE_SHARE && cost < CLOSE_COST && missed_starts < MOST_MISSED_STARTS && !is_blurred {
        return FitQuality::Close;
    }

    // With a cost for nearly every route, any limit fits roughly.
    let is_overfitted = candidate.limits.iter().any(|limit| limit.has_costs() && limit.units.choices > 3);
    // Jitter excuses so much that the true limit forbids next to no success.
    let fails_despite_jitter =
        evidence.jitter > STEADY_NETWORK && !evidence.is_coarse && f64::from(misfit.contradicted) > rarer * 0.01 + 1.0;
    let has_few_errors = || {
        errors < if is_blurred { BLURRED_SHARE } else { CLOSE_SHARE }
            || (errors < STRAY_SHARE && leaves_only_strays(candidate, evidence))
    };
    if !is_overfitted && !fails_despite_jitter && cost < ROUGH_COST && has_few_errors() {
        FitQuality::Rough
    } else {
        FitQuality::NothingFits
    }
}

/// Whether some limit works on a shorter time than the log's clock can show.
fn is_too_fine(candidate: &Candidate, evidence: &Evidence, precision: Span) -> bool {
    // Whole seconds give a bucket's rate and size only roughly, unless each token takes longer.
    let grain = |limit: &Guess| {
        if limit.form == Form::Bucket && evidence.is_coarse { limit.rate.time_for(4) } else { limit.window() }
    };
    candidate.limits.iter().any(|limit| !limit.is_cap() && grain(limit) < precision * 4)
}

/// Some count fits any one outage, so only a plain window with a round one speaks for a quota.
fn outage_oddness(candidate: &Candidate, evidence: &Evidence) -> f64 {
    let oddness = |limit: &Guess| match count_penalty(limit.capacity) {
        _ if limit.is_bucket() || limit.counts_refused => 1.0,
        // One route breaks far more often than it has a quota of its own.
        penalty if limit.units != RouteCosts::ONE_EACH || limit.is_per_route => penalty.max(0.3),
        penalty => penalty,
    };
    candidate.limits.iter().filter(|limit| may_be_an_outage(limit, evidence)).map(oddness).fold(0.0, f64::max)
}

/// Whether the refusals of what a limit counts began only once, and it was never seen to fill again.
pub fn may_be_an_outage(limit: &Guess, evidence: &Evidence) -> bool {
    let counted = || evidence.samples.iter().filter(|sample| limit.units.of(sample.class()) > 0);
    let Some(first) = counted().find(|sample| sample.refused).filter(|_| limit.window() > evidence.span()) else {
        return false;
    };
    counted().filter(|sample| sample.starts_run).count() == 1
        || counted().all(|sample| sample.refused || sample.at <= first.at + first.doubt)
}

/// Whether the refusals that a candidate leaves come about as often with its budgets empty as with them nearly full.
/// Those of several servers, or of a budget that others spend, do not: the candidate is then only their average.
fn leaves_only_strays(candidate: &Candidate, evidence: &Evidence) -> bool {
    // Such a stack counts the strays, which then help it to explain the rest.
    if candidate.limits.len() > 1 && candidate.stacking != Stacking::Atomic {
        return false;
    }
    let (mut readings, mut refused, mut all) = (CandidateReplay::new(candidate, evidence), [0.0; 2], [0.0; 2]);
    while let Some((sample, reading)) = readings.next() {
        if matches!(reading, Reading::Agreed | Reading::Unexplained) {
            let mut levels = readings.replay.levels(&sample.attempt);
            let half = usize::from(levels.any(|(limit, level)| level * 2 >= candidate.limits[limit.index()].capacity));
            refused[half] += f64::from(sample.refused);
            all[half] += 1.0;
        }
    }
    refused[0] > 0.0 && refused[0] * all[1] * 3.0 >= refused[1] * all[0]
}
