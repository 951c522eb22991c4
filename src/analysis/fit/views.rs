//! The search of evidence too long to sweep whole.
//!
//! An excerpt shows the short limits, and a thinned copy the long ones. What they suggest is then
//! judged on all of the evidence, and the refusals that it leaves are searched in the same way.

use super::candidate::{Candidate, Guess};
use super::evidence::{Evidence, Portion};
use super::search::{CandidateSearch, Scored, first_of_each_family};
use super::sweep::LimitSweep;
use super::{replay, round};
use crate::analysis::distinct::distinct;
use crate::model::time::Rate;

/// The most samples that are swept.
const VIEW: usize = 4000;
const FAMILIES_PER_VIEW: usize = 3;

/// Searches in about `steps`, through views if the evidence is long.
pub fn search<'a>(evidence: &'a Evidence, part: Portion, seeds: &[Candidate], steps: usize) -> CandidateSearch<'a> {
    if evidence.samples.len() <= VIEW {
        let mut search = CandidateSearch::new(evidence, part, evidence.sharings(), steps);
        search.explore(search.sweep(&Candidate::default()), seeds);
        return search;
    }
    let share = steps / 3;
    let mut search = CandidateSearch::new(evidence, part, evidence.sharings(), share);
    search.improve(seeds.iter().cloned().chain(suggestions(evidence, part, share * 2)).collect());
    for size in 1..Candidate::MOST_LIMITS {
        let Some(Scored { candidate: held, misfit, .. }) = search.best() else { break };
        if held.limits.len() == size && misfit.unexplained as usize > evidence.refusals() / 500 {
            let open = replay::left_open(&held, evidence);
            let others = suggestions(&evidence.keeping(|at, sample| open[at] || !sample.refused), part, share);
            let limits = others.iter().flat_map(|other| &other.limits);
            search.grant(share);
            search.improve(limits.flat_map(|&limit| held.adding(limit)).collect());
        }
    }
    search
}

fn suggestions(evidence: &Evidence, part: Portion, steps: usize) -> Vec<Candidate> {
    let views = evidence.sharings().into_iter().map(|sharing| {
        let busiest = evidence.most_refused(sharing, VIEW);
        (sharing, busiest.excerpt(VIEW), busiest)
    });
    let (views, mut sweeps): (Vec<_>, _) = (views.collect(), Vec::new());
    for view @ (sharing, excerpt, _) in &views {
        let sweep = LimitSweep::new(excerpt, part, &Candidate::default(), vec![*sharing]);
        // Under a wrong sharing nothing fits, and every route and cost would be tried to mend that.
        if sweep.has_plain_answer() {
            sweeps = vec![(view, sweep)];
            break;
        }
        sweeps.push((view, sweep));
    }
    let (steps, mut found) = (steps / sweeps.len(), Vec::new());
    for (&(sharing, ref excerpt, ref busiest), sweep) in sweeps {
        let mut search = CandidateSearch::new(excerpt, part, vec![sharing], steps);
        search.explore(sweep, &[]);
        found.extend(scaled_up(&search, 1));
        let factor = busiest.samples.len().div_ceil(VIEW);
        if factor > 1 {
            let thinned = busiest.thinned(sharing, factor);
            let mut search = CandidateSearch::new(&thinned, part, vec![sharing], steps / 2);
            search.explore(search.sweep(&Candidate::default()), &[]);
            found.extend(scaled_up(&search, factor));
        }
    }
    distinct(found)
}

/// The best candidates of a view that was thinned by `factor`, whole and limit by limit, at their true size.
fn scaled_up(search: &CandidateSearch<'_>, factor: usize) -> Vec<Candidate> {
    let mut found = Vec::new();
    for Scored { candidate, .. } in
        first_of_each_family(search.ranked(Candidate::MOST_LIMITS)).iter().take(FAMILIES_PER_VIEW)
    {
        for blur in [0.0, 0.02] {
            let limits = || candidate.limits.iter().map(|&limit| scaled(limit, factor as f64, blur));
            found.push(Candidate::new(limits(), candidate.stacking));
            found.extend(limits().map(|limit| Candidate::new([limit], candidate.stacking)));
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
