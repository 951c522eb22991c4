//! The search of evidence too long to sweep whole.
//!
//! An excerpt shows the short limits, and a thinned copy the long ones. What they suggest is then
//! judged on all of the evidence, and the refusals that it leaves are searched in the same way.

use indexmap::IndexSet;

use super::candidate::{Candidate, Guess};
use super::evidence::{Evidence, Portion};
use super::search::{CandidateSearch, Scored};
use super::sweep::LimitSweep;
use super::{misfit, round};
use crate::model::summary::Sharing;
use crate::model::time::Rate;

/// The most samples that are swept.
const VIEW: usize = 4000;
const FAMILIES_PER_VIEW: usize = 3;

/// Searches in about `steps`, through views if the evidence is long.
pub fn search<'a>(evidence: &'a Evidence, part: Portion, seeds: &[Candidate], steps: usize) -> CandidateSearch<'a> {
    if evidence.samples.len() <= VIEW {
        let mut search = CandidateSearch::new(evidence, part, evidence.sharings(), steps);
        search.explore(seeds);
        return search;
    }
    let share = steps / 3;
    let mut search = CandidateSearch::new(evidence, part, evidence.sharings(), share);
    search.improve(seeds.iter().cloned().chain(suggestions(evidence, part, share * 2)).collect());
    for size in 1..Candidate::MOST_LIMITS {
        let Some(Scored { candidate: held, misfit, .. }) = search.best() else { break };
        if held.limits.len() == size && misfit.unexplained as usize > evidence.refusals() / 500 {
            let open = misfit::left_open(&held, evidence);
            let others = suggestions(&evidence.keeping(|at, sample| open[at] || !sample.refused), part, share);
            let limits = others.iter().flat_map(|other| &other.limits);
            search.grant(share);
            search.improve(limits.flat_map(|&limit| held.adding(limit)).collect());
        }
    }
    search
}

fn suggestions(evidence: &Evidence, part: Portion, steps: usize) -> IndexSet<Candidate> {
    let (mut sharings, mut found) = (evidence.sharings(), IndexSet::new());
    // Under a wrong sharing nothing fits, and every route and cost would be tried to mend that.
    let is_plain = |&sharing: &Sharing| {
        LimitSweep::new(&evidence.most_refused(sharing, VIEW).excerpt(VIEW), part, &Candidate::default())
            .has_plain_answer(sharing)
    };
    if let Some(plain) = sharings.iter().copied().filter(|_| sharings.len() > 1).find(is_plain) {
        sharings = vec![plain];
    }
    for &sharing in &sharings {
        let busiest = evidence.most_refused(sharing, VIEW);
        let factor = busiest.samples.len().div_ceil(VIEW);
        let thinned = (factor > 1).then(|| (busiest.thinned(sharing, factor), factor));
        for (view, factor) in [(busiest.excerpt(VIEW), 1)].into_iter().chain(thinned) {
            let mut search = CandidateSearch::new(&view, part, vec![sharing], steps / sharings.len() / factor.min(2));
            search.explore(&[]);
            let mut families = IndexSet::new();
            let ranked = search.ranked(Candidate::MOST_LIMITS);
            let best = ranked.into_iter().filter(|scored| families.insert(scored.candidate.family()));
            for Scored { candidate, .. } in best.take(FAMILIES_PER_VIEW) {
                for blur in [0.0, 0.02] {
                    let limits = || candidate.limits.iter().map(|&limit| scaled(limit, factor as f64, blur));
                    found.insert(Candidate::new(limits(), candidate.stacking));
                    found.extend(limits().map(|limit| Candidate::new([limit], candidate.stacking)));
                }
            }
        }
    }
    found
}

/// A limit `factor` times as large, with the roundest figures within the share `blur`, since thinning blurs them.
fn scaled(limit: Guess, factor: f64, blur: f64) -> Guess {
    let (low, high) = (1.0 - blur, 1.0 + blur);
    let scale =
        |count: u64| round::roundest_count(count as f64 * factor * low, count as f64 * factor * high).unwrap_or(count);
    let period = round::roundest_period(limit.rate.period(), low, high).unwrap_or(limit.rate.period());
    let rate = Rate::new(scale(limit.rate.count()), period).unwrap_or(limit.rate);
    Guess { rate, capacity: scale(limit.capacity), ..limit }
}
