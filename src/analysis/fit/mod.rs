//! Finds the policies that fit a set of attempts, by replaying candidates through our own meters.
//!
//! The search sees two thirds of the outcomes. A limit is named only if it also earns its place on the rest.
//! Time and memory are bounded by a count of steps, so the result never depends on the machine.

mod api_file;
mod candidate;
mod evidence;
mod findings;
mod forecast;
mod misfit;
mod neighbours;
mod parts;
mod quality;
mod quantiles;
mod replay;
mod round;
mod routes;
mod safe_rate;
mod search;
mod sweep;
#[cfg(test)]
mod tests;
#[cfg(test)]
pub(crate) mod trial;
mod views;

pub(crate) use candidate::{Candidate, Form, Guess};
use evidence::{Evidence, Portion};
pub(crate) use forecast::Forecast;
use misfit::Misfit;
use quality::{CLOSE_SHARE, rarer};
use search::{CandidateSearch, Scored};

use crate::model::attempt::{Attempt, Vantage};
use crate::model::policy::{Operation, Policy, Stacking};
use crate::model::summary::{AttemptCounts, AuditSummary, FitQuality, FitSummary};
use crate::model::time::Span;
use crate::model::words::count;

/// The most work of one search, in samples swept: for each sample, and in all.
const STEPS: (usize, usize) = (45_000, 120_000_000);
/// With more than this share of the rarer outcome wrong, parts of the log are fitted apart, each with less work.
const CLEAN_SHARE: f64 = 0.02;
const PART_WORK_DIVISOR: usize = 4;
/// A fit is loose if it gets more than this share of the rarer outcome wrong.
const LOOSE_SHARE: f64 = 0.06;
/// A limit that opened and closed this often has been met more than once.
const MANY_RUNS: usize = 5;
/// The candidates that are taken from the training part to all of the evidence.
const MOST_CARRIED: usize = 40;

/// What a set of attempts shows of the limits.
#[derive(Clone, Debug)]
pub struct Fitted {
    /// The best fit. `None` if nothing was refused or nothing fits. It has operations only if its limits need them.
    pub policy: Option<Policy>,
    pub summary: FitSummary,
}

impl Fitted {
    /// For a log of which the fit saw only a part: takes the figures of its audit, which saw the whole.
    pub fn tested_on(&mut self, whole: AttemptCounts, audit: &AuditSummary) {
        let (fit, attempts) = (&mut self.summary, whole.sent - whole.errors);
        if attempts <= fit.attempts {
            return;
        }
        let (seen, all) = (count(fit.attempts), count(attempts));
        fit.notes.push(format!("The search saw {seen} of {all} requests, around the first refusal."));
        (fit.attempts, fit.refusals) = (attempts, whole.throttled);
        fit.notes.extend(fit.safe_rate.map(|_| "The safe rate comes from that part alone.".to_owned()));
        let Some(best) = &mut fit.best else { return };
        (best.unexplained, best.contradicted) = (audit.unexplained, audit.contradicted);
        let rarer = rarer(whole.throttled, attempts) as f64;
        if fit.quality == FitQuality::Close && (best.unexplained + best.contradicted) as f64 >= rarer * CLOSE_SHARE {
            fit.quality = FitQuality::Rough;
            fit.notes.push("The rest fits less well: the limits may have changed. Audit it apart.".to_owned());
        }
    }

    /// No limit is named for a whole log whose parts each fit another one far better. It takes what [`fit`] did.
    pub fn unless_parts_differ(self, attempts: &[Attempt], operations: &[Operation], vantage: Vantage) -> Self {
        let of_part = |part: &[Attempt]| fit_within(part, operations, vantage, &[], PART_WORK_DIVISOR).summary;
        let is_in_doubt = parts::error_share(&self.summary) > CLEAN_SHARE;
        let Some(note) = is_in_doubt.then(|| parts::disagreement(attempts, &self.summary, of_part)).flatten() else {
            return self;
        };
        let mut fitted =
            findings::conclude(attempts, operations, vantage, &Evidence::new(attempts, operations, vantage), &[]);
        fitted.summary.notes.insert(0, note);
        fitted
    }

    /// The `[api]` tables of a scenario, under a comment on how well they fit. Keys and jobs can follow them.
    pub fn api_toml(&self) -> Option<String> {
        api_file::text(self.policy.as_ref()?, &self.summary)
    }
}

/// Fits limits to attempts in the order that they were sent, each to one of `operations` unless there are none.
/// `seeds` are tried too, and get no favour.
pub(crate) fn fit(attempts: &[Attempt], operations: &[Operation], vantage: Vantage, seeds: &[Candidate]) -> Fitted {
    fit_within(attempts, operations, vantage, seeds, 1)
}

/// With a `work_divisor` of 3, in a third of the usual work.
fn fit_within(
    attempts: &[Attempt],
    operations: &[Operation],
    vantage: Vantage,
    seeds: &[Candidate],
    work_divisor: usize,
) -> Fitted {
    let read_as = |reading: &[Attempt]| {
        let evidence = Evidence::new(reading, operations, vantage);
        let ranked = rank(&evidence, seeds, steps(&evidence) / work_divisor);
        let fitted = findings::conclude(attempts, operations, vantage, &evidence, &ranked);
        let is_round = ranked.first().is_some_and(|best| best.candidate.limits.iter().all(|limit| limit.is_round()));
        ((fitted.summary.quality == FitQuality::Close, is_round), fitted)
    };
    let (merit, fitted) = read_as(attempts);
    let is_open = merit != (true, true) && vantage.precision < Span::SECOND;
    let other = is_open.then(|| evidence::as_released(attempts)).flatten().map(|released| read_as(&released));
    other.filter(|&(own, _)| own.0 && own > merit).map_or(fitted, |(_, other)| other)
}

/// The candidates that the attempts leave in the running, proven or not. The best is first.
pub(crate) fn forecasts(attempts: &[Attempt], seeds: &[Candidate]) -> Vec<Forecast> {
    let evidence = Evidence::new(attempts, &[], Vantage::CLIENT);
    let search =
        has_both_outcomes(&evidence).then(|| views::search(&evidence, Portion::All, seeds, steps(&evidence) / 2));
    Forecast::contenders(&search.map(|search| search.ranked(Candidate::MOST_LIMITS)).unwrap_or_default(), &evidence)
}

fn steps(evidence: &Evidence) -> usize {
    (evidence.samples.len().max(300) * STEPS.0).min(STEPS.1)
}

fn has_both_outcomes(evidence: &Evidence) -> bool {
    (1..evidence.samples.len()).contains(&evidence.refusals())
}

/// The candidates that come near the best, with as many limits as earn their place. The best is first.
fn rank(evidence: &Evidence, seeds: &[Candidate], steps: usize) -> Vec<Scored> {
    if !has_both_outcomes(evidence) {
        return Vec::new();
    }
    let trained = views::search(evidence, Portion::Training, seeds, steps);
    let by_size: Vec<_> = (0..=Candidate::MOST_LIMITS).map(|size| trained.ranked(size)).collect();
    let earned = |size: usize| {
        let ranked = &by_size[size][..by_size[size].len().min(MOST_CARRIED)];
        // Where the training part cannot choose between candidates, the held-out part may.
        let contends = |one: &&Scored| findings::fits_as_well(one, &ranked[0]);
        let is_proven = |one: &&Scored| {
            let simpler = by_size[one.candidate.limits.len() - 1].first();
            earns_its_place(&one.candidate, simpler.map(|simpler| &simpler.candidate), evidence)
        };
        let proven = ranked.iter().filter(contends).find(is_proven)?;
        let size = proven.candidate.limits.len();
        Some((size, ranked.iter().map(|one| one.candidate.clone()).filter(|one| one.limits.len() <= size).collect()))
    };
    let Some((size, starts)) = (1..=Candidate::MOST_LIMITS).rev().find_map(earned) else { return Vec::new() };
    let mut search = CandidateSearch::new(evidence, Portion::All, evidence.sharings(), steps / 4);
    search.improve(starts);
    search.ranked(size)
}

/// Whether, on the outcomes that were held out, each limit removes at least half of the errors that the others leave.
/// The same goes for the whole, against the best candidate that is `simpler`.
fn earns_its_place(candidate: &Candidate, simpler: Option<&Candidate>, evidence: &Evidence) -> bool {
    let errors = |candidate: &Candidate| Misfit::of(candidate, evidence, Portion::HeldOut).of_outcomes();
    let own = errors(candidate);
    // Where the truth is outside the models, a further limit can always soak up some of what is left.
    let refused = evidence.count(|sample| sample.refused && Portion::HeldOut.holds(sample));
    let rarer = rarer(refused, evidence.count(|sample| Portion::HeldOut.holds(sample)));
    let is_loose = candidate.limits.len() > 1 && own > rarer as f64 * LOOSE_SHARE + 1.0;
    let to_beat = own * if is_loose { 5.0 } else { 2.0 };
    // Where limits count refusals, each that is unexplained helps to explain the next.
    if (is_loose && candidate.stacking != Stacking::Atomic) || simpler.is_some_and(|simpler| errors(simpler) <= to_beat)
    {
        return false;
    }
    let open = replay::left_open(candidate, evidence);
    candidate.limits.iter().enumerate().all(|(index, limit)| {
        let others = candidate.without(index);
        // Stacked in the same way, since that alone changes what the rest allow for.
        errors(&others).min(errors(&Candidate { stacking: candidate.stacking, ..others.clone() })) > to_beat
            && (limit.is_round() || {
                let open_without = replay::left_open(&others, evidence);
                was_met_again(limit, &evidence.keeping(|at, _| open_without[at] && !open[at]))
            })
    })
}

/// Some odd figure fits any one stretch of refusals, held-out ones included, so only a second stretch tests it.
fn was_met_again(limit: &Guess, explained: &Evidence) -> bool {
    explained.span() > limit.window() || explained.count(|sample| sample.starts_run) >= MANY_RUNS
}
