//! Finds the policies that fit a set of attempts, by replaying candidates through our own meters.
//!
//! Time and memory are bounded by a count of replayed samples, so the result never depends on the machine.

mod api_file;
mod candidate;
mod evidence;
mod findings;
mod neighbours;
mod replay;
mod round;
mod search;
mod sweep;
#[cfg(test)]
mod tests;
#[cfg(test)]
pub(crate) mod trial;

use indexmap::IndexSet;

use candidate::{Candidate, Guess};
use evidence::Evidence;
use search::Scored;

use crate::attempt::{Attempt, Outcome, Vantage};
use crate::policy::Policy;
use crate::summary::FitSummary;
use crate::time::Rate;
use search::Search;

/// [`fit`] weighs at most this many attempts, from a little before the first refusal.
pub const MOST_ATTEMPTS: usize = 400_000;
/// Longer evidence is swept through views of this many samples.
const VIEW: usize = 5000;
/// The work of one fit, in samples replayed.
const STEPS: usize = 120_000_000;

/// What a set of attempts shows of the limits.
#[derive(Clone, Debug)]
pub struct Fitted {
    /// The best fit. `None` if nothing was refused or nothing fits.
    pub policy: Option<Policy>,
    pub summary: FitSummary,
    /// Every candidate that comes near the best, best first.
    pub ranked: Vec<Scored>,
}

impl Fitted {
    /// The `[api]` tables of a scenario, under a comment on how well they fit. Keys and jobs can follow them.
    pub fn api_toml(&self) -> Option<String> {
        api_file::text(&self.summary)
    }
}

/// Fits limits to attempts, which may be in any order. Refusals are those whose outcome says so.
pub fn fit(attempts: &[Attempt], vantage: Vantage) -> Fitted {
    fit_from(attempts, vantage, &[])
}

/// Like [`fit`], also trying `seeds`. They get no favour.
pub(crate) fn fit_from(attempts: &[Attempt], vantage: Vantage, seeds: &[Candidate]) -> Fitted {
    let first_refusal = attempts.iter().position(|attempt| attempt.outcome == Outcome::Refused);
    let start = first_refusal.map_or(0, |first| first.saturating_sub(MOST_ATTEMPTS / 2));
    let start = start.min(attempts.len().saturating_sub(MOST_ATTEMPTS));
    let weighed = &attempts[start..attempts.len().min(start + MOST_ATTEMPTS)];
    let evidence = Evidence::new(weighed, vantage);
    let has_both_outcomes = (1..evidence.samples.len()).contains(&evidence.refusals());
    let ranked = if has_both_outcomes { rank(&evidence, seeds) } else { Vec::new() };
    let summary = findings::summarise(attempts, vantage, &evidence, &ranked);
    Fitted { policy: api_file::policy(&summary), summary, ranked }
}

fn rank(evidence: &Evidence, seeds: &[Candidate]) -> Vec<Scored> {
    if evidence.samples.len() <= VIEW {
        let mut search = Search::new(evidence, evidence.sharings(), STEPS);
        search.explore(seeds);
        return search.ranked();
    }
    let mut search = Search::new(evidence, evidence.sharings(), STEPS / 2);
    search.improve(seeds.iter().cloned().chain(found_in_views(evidence)).collect());
    search.ranked()
}

/// An excerpt shows the short limits and a thinned copy the long ones. Their best are tried alone and stacked.
fn found_in_views(evidence: &Evidence) -> IndexSet<Candidate> {
    let sharings = evidence.sharings();
    let (mut found, mut leaders) = (IndexSet::new(), Vec::new());
    for &sharing in &sharings {
        let busiest = evidence.most_refused(sharing, VIEW);
        let factor = busiest.samples.len().div_ceil(VIEW);
        let thinned = (factor > 1).then(|| (busiest.thinned(sharing, factor), factor));
        for (view, factor) in [(busiest.excerpt(VIEW), 1)].into_iter().chain(thinned) {
            let mut search = Search::new(&view, vec![sharing], STEPS / 3 / sharings.len());
            search.explore(&[]);
            let mut families = IndexSet::new();
            let ranked = search.ranked().into_iter().filter(|scored| families.insert(scored.candidate.family()));
            let best: Vec<_> = ranked.take(3).map(|scored| scaled(&scored.candidate, factor as u64)).collect();
            leaders.extend(best.first().cloned());
            found.extend(best);
        }
    }
    for (index, held) in leaders.iter().enumerate().filter(|(_, held)| held.limits.len() < Candidate::MOST_LIMITS) {
        found.extend(leaders[index + 1..].iter().flat_map(|other| &other.limits).flat_map(|&limit| held.adding(limit)));
    }
    found
}

fn scaled(candidate: &Candidate, factor: u64) -> Candidate {
    let scale = |limit: &Guess| {
        let rate = Rate::new(limit.rate.count() * factor, limit.rate.period()).unwrap_or(limit.rate);
        Guess { rate, capacity: limit.capacity * factor, ..*limit }
    };
    Candidate::new(candidate.limits.iter().map(scale), candidate.stacking)
}
