//! The search for the candidates that fit best, within a fixed amount of work.
//!
//! It sweeps single limits, then holds the best ones and sweeps another beside them, alternating.
//! Each promising result is improved by small changes until none helps.

use indexmap::IndexMap;
use tiny_sort::stable::{sort_by, sort_by_key};

use super::candidate::{Candidate, Guess};
use super::evidence::{Evidence, Portion};
use super::misfit::{Misfit, RunningCost, UNBOUNDED};
use super::neighbours::Neighbourhood;
use super::sweep::{COSTS_MUST_LEAVE, LimitSweep, Proposal};
use crate::analysis::distinct::is_first;
use crate::model::policy::Stacking;
use crate::model::summary::Sharing;

/// A candidate whose score is worse than another's by more than this is not worth replaying to the end.
const HOPELESS: f64 = 6.0;
/// Noise lets any added freedom remove some share of the errors, so penalties grow with them.
const PENALTY_PER_ERROR: f64 = 0.06;
/// A full queue looks like a cap on requests in flight, but the rate at which it drains is the limit.
/// And where every answer takes the same time, a cap looks like a window of that length.
const LOOKALIKE_PENALTY: f64 = 4.0;
/// For each sample. In whole seconds a slightly odd figure always fits a little better than the true one.
const COARSE_ODDNESS_PENALTY: f64 = 0.006;
const REFINED_PER_SWEEP: usize = 5;
const FIRST_HOLDS: usize = 3;
const MOST_SWEEPS: usize = 10;
const MOST_REFINING_ROUNDS: usize = 25;
/// What making a candidate costs, and replaying one sample under one limit, in the steps of a sweep.
const STEPS_PER_CANDIDATE: usize = 100;
const STEPS_PER_SAMPLE: usize = 8;

/// A candidate and how well it does.
#[derive(Clone, Debug)]
pub struct Scored {
    pub candidate: Candidate,
    pub misfit: Misfit,
    /// The misfit and the candidate's penalty together. Lower is better.
    pub score: f64,
}

impl Scored {
    /// The cost past which another candidate has fallen too far behind this one.
    fn bounds(&self, factor: f64) -> RunningCost {
        let slack = HOPELESS + self.misfit.cost().sqrt();
        self.misfit.progress.map(|cost| (f64::from(cost) * factor + slack) as f32)
    }
}

pub fn first_of_each_family(mut scored: Vec<Scored>) -> Vec<Scored> {
    let mut families = Vec::new();
    scored.retain(|one| is_first(&mut families, one.candidate.family()));
    scored
}

/// One search of one part of the evidence.
pub struct CandidateSearch<'a> {
    evidence: &'a Evidence,
    part: Portion,
    neighbourhood: Neighbourhood<'a>,
    /// Every candidate that was replayed to the end, and the bound at which each other one was given up.
    tried: IndexMap<Candidate, Result<Misfit, f32>, foldhash::fast::RandomState>,
    refined: Vec<Candidate>,
    best_score: f64,
    steps_left: usize,
}

impl<'a> CandidateSearch<'a> {
    /// `steps` bounds the work.
    pub fn new(evidence: &'a Evidence, part: Portion, sharings: Vec<Sharing>, steps: usize) -> Self {
        let (neighbourhood, tried) = (Neighbourhood::new(evidence, sharings), IndexMap::default());
        Self { evidence, part, neighbourhood, tried, refined: Vec::new(), best_score: f64::MAX, steps_left: steps }
    }

    pub const fn grant(&mut self, steps: usize) {
        self.steps_left += steps;
    }

    pub fn best(&self) -> Option<Scored> {
        self.ranked(Candidate::MOST_LIMITS).into_iter().next()
    }

    pub fn sweep(&self, held: &Candidate) -> LimitSweep<'a> {
        LimitSweep::new(self.evidence, self.part, held, self.neighbourhood.sharings.clone())
    }

    /// Searches from the `first` sweep, which holds no limit, and from `seeds`.
    pub fn explore(&mut self, first: LimitSweep<'_>, seeds: &[Candidate]) {
        let for_refining = self.steps_left / 4;
        let (mut singles, starts) = self.extend(&Candidate::default(), first);
        // The best single limit is often a compromise between two true ones, so those that forbid least are held too.
        let mut forms = Vec::new();
        let plain = singles.iter().find(|one| !one.needs_block && !one.limit.has_costs());
        let to_beat = plain.map_or(f64::MAX, |plain| plain.score * COSTS_MUST_LEAVE);
        singles.retain(|proposal| !proposal.limit.has_costs() || proposal.score < to_beat);
        // Counting its refusals lets one limit stand in for two, so some of each kind are held.
        singles.retain(|one| !one.needs_block && is_first(&mut forms, (one.limit.form, one.limit.counts_refused)));
        let uncounting = singles.iter().filter(|one| !one.limit.counts_refused).take(FIRST_HOLDS);
        let first_holds =
            singles.iter().take(1).chain(uncounting).flat_map(|single| Candidate::default().adding(single.limit));
        let (first_holds, mut held): (Vec<_>, _) = (first_holds.collect(), Vec::new());
        // Refining is wasted while limits are missing, so the sweeps' results are first kept as they are.
        let mut batches = vec![starts];
        for first in &first_holds[..first_holds.len().min(2)] {
            let mut next = self.score(first, &UNBOUNDED).filter(|_| !held.contains(first));
            while let Some(hold) = next.take().filter(|hold| self.can_grow(hold) && hold.misfit.unexplained > 2) {
                let (_, starts) = self.extend(&hold.candidate, self.sweep(&hold.candidate));
                next = starts.first().filter(|grown| grown.score < hold.score * 0.8).cloned();
                batches.push(starts);
                is_first(&mut held, hold.candidate);
            }
        }
        // Sweeps over many routes can use up all the steps.
        self.steps_left = self.steps_left.max(for_refining);
        // Small candidates are the cheapest to refine, and a good one spares the work on the large.
        sort_by_key(&mut batches, |starts| starts.first().map(|start| start.candidate.limits.len()));
        batches.into_iter().for_each(|starts| self.refine_best(starts));
        self.improve(seeds.to_vec());
        while held.len() < MOST_SWEEPS && self.steps_left > 0 {
            let Some(best) = self.best() else { return };
            let size = best.candidate.limits.len();
            // With odd figures, a stack can fit perfectly and be wrong.
            let is_odd = size > 1 && !best.candidate.limits.iter().all(|limit| limit.is_round());
            if best.score <= Candidate::EXTRA_LIMIT_PENALTY || best.misfit.cost() < 0.5 && size > 1 && !is_odd {
                return;
            }
            let parts = (0..size).filter(|_| size > 1).map(|index| best.candidate.without(index));
            let whole = self.can_grow(&best).then(|| best.candidate.clone());
            let first_holds = first_holds.iter().filter(|_| is_odd || size < 3 && best.misfit.errors() > 0).cloned();
            let Some(next) = parts.chain(whole).chain(first_holds).find(|hold| !held.contains(hold)) else { return };
            let (_, mut starts) = self.extend(&next, self.sweep(&next));
            // A further limit that barely helps will not earn its place, however it is refined.
            starts.retain(|start| start.candidate.limits.len() <= size || start.score < best.score * 0.8 + HOPELESS);
            self.refine_best(starts);
            held.push(next);
        }
    }

    fn can_grow(&self, held: &Scored) -> bool {
        let leaves_room = held.score > Candidate::EXTRA_LIMIT_PENALTY + held.candidate.penalty();
        held.candidate.limits.len() < Candidate::MOST_LIMITS && leaves_room && self.steps_left > 0
    }

    /// Finishes the sweep for one more limit beside `held`, and scores the results.
    fn extend(&mut self, held: &Candidate, sweep: LimitSweep<'_>) -> (Vec<Proposal>, Vec<Scored>) {
        let (proposals, steps) = sweep.finish();
        self.steps_left = self.steps_left.saturating_sub(steps);
        let (blocked, plain): (Vec<&Proposal>, Vec<_>) = proposals.iter().partition(|proposal| proposal.needs_block);
        let blocks = &self.neighbourhood.blocks;
        let blocked =
            blocked.iter().flat_map(|one| blocks.iter().map(|&block| Guess { block: Some(block), ..one.limit }));
        let starts = plain.iter().map(|one| one.limit).chain(blocked).flat_map(|limit| held.adding(limit)).collect();
        (proposals, self.best_by_family(starts))
    }

    /// Scores `starts`, and refines the best of them.
    pub fn improve(&mut self, starts: Vec<Candidate>) {
        let starts = self.best_by_family(starts);
        self.refine_best(starts);
    }

    fn best_by_family(&mut self, starts: Vec<Candidate>) -> Vec<Scored> {
        let mut scored: Vec<Scored> = Vec::new();
        for start in starts {
            let bounds = scored.first().map_or(UNBOUNDED, |best| best.bounds(2.0));
            if let Some(start) = self.score(&start, &bounds) {
                scored.insert(scored.partition_point(|better| better.score <= start.score), start);
            }
        }
        first_of_each_family(scored)
    }

    fn refine_best(&mut self, starts: Vec<Scored>) {
        for (place, start) in starts.into_iter().take(REFINED_PER_SWEEP).enumerate() {
            if start.score <= self.best_score * if place == 0 { 4.0 } else { 1.5 } + 2.0 * HOPELESS {
                self.refine(start);
            }
        }
    }

    fn refine(&mut self, mut best: Scored) {
        for _ in 0..MOST_REFINING_ROUNDS {
            if !is_first(&mut self.refined, best.candidate.clone()) {
                return;
            }
            for near in self.neighbourhood.around(&best.candidate) {
                if self.steps_left == 0 {
                    return;
                }
                best = self.score(&near, &best.bounds(1.1)).filter(|near| near.score < best.score).unwrap_or(best);
            }
        }
    }

    /// `None` if the outcomes alone cost more than `bounds`, or could not tell against it.
    fn score(&mut self, candidate: &Candidate, bounds: &RunningCost) -> Option<Scored> {
        if !candidate.limits.iter().all(|limit| limit.is_testable(self.evidence.doubt, self.evidence.is_coarse)) {
            return None;
        }
        let bound = bounds[bounds.len() - 1];
        let misfit = match self.tried.get(candidate) {
            Some(&Ok(misfit)) => misfit,
            Some(&Err(given_up_at)) if given_up_at >= bound * 0.8 => return None,
            _ => {
                let misfit = Misfit::within(candidate, self.evidence, self.part, bounds);
                let samples = misfit.err().unwrap_or(self.evidence.samples.len());
                let steps = (samples * STEPS_PER_SAMPLE + STEPS_PER_CANDIDATE) * candidate.limits.len();
                self.steps_left = self.steps_left.saturating_sub(steps);
                self.tried.insert(candidate.clone(), misfit.map_err(|_| bound));
                misfit.ok()?
            }
        };
        let scored = self.scored(candidate, misfit);
        self.best_score = self.best_score.min(scored.score);
        Some(scored)
    }

    fn scored(&self, candidate: &Candidate, misfit: Misfit) -> Scored {
        let Evidence { has_queue, shows_overlap, steady_latency, is_coarse, .. } = *self.evidence;
        let is_lookalike = |limit: &Guess| match steady_latency.filter(|_| shows_overlap) {
            _ if limit.is_cap() => has_queue,
            latency => latency.is_some_and(|one| (one.scaled(0.9)..one.scaled(1.1)).contains(&limit.window())),
        };
        let penalty =
            candidate.penalty() + if candidate.limits.iter().any(is_lookalike) { LOOKALIKE_PENALTY } else { 0.0 };
        let oddness: f64 = candidate.limits.iter().map(|limit| (limit.oddness() - 0.5).max(0.0)).sum();
        let blur = if is_coarse { oddness * COARSE_ODDNESS_PENALTY * self.evidence.samples.len() as f64 } else { 0.0 };
        let score = misfit.cost() + blur + penalty * (1.0 + PENALTY_PER_ERROR * misfit.of_outcomes());
        Scored { candidate: candidate.clone(), misfit, score }
    }

    /// The candidates of at most `size` limits that come near the best of them, best first.
    pub fn ranked(&self, size: usize) -> Vec<Scored> {
        let small = || self.tried.iter().filter(|(candidate, _)| candidate.limits.len() <= size);
        let finished = || small().filter_map(|(candidate, misfit)| Some((candidate, misfit.ok()?)));
        // In a coarse log a further limit can always trim the near misses, and so can counting the refusals. So each
        // must also remove outright errors.
        let counts_refused = |candidate: &Candidate| self.evidence.is_coarse && candidate.stacking != Stacking::Atomic;
        let mut fewest = [[u32::MAX; 2]; Candidate::MOST_LIMITS + 1];
        for (candidate, misfit) in finished() {
            let fewest = &mut fewest[candidate.limits.len()][usize::from(counts_refused(candidate))];
            *fewest = misfit.errors().min(*fewest);
        }
        let earned = finished().filter(|(candidate, misfit)| {
            let (size, errors) = (candidate.limits.len(), misfit.errors());
            misfit.uses_all_of(candidate)
                && fewest[..size].iter().flatten().all(|&simpler| errors < simpler)
                && (!counts_refused(candidate) || errors * 2 + 2 < fewest[size][0])
        });
        let mut ranked: Vec<Scored> = earned.map(|(candidate, misfit)| self.scored(candidate, misfit)).collect();
        sort_by(&mut ranked, |a, b| a.score.total_cmp(&b.score));
        let bound = ranked.first().map_or(0.0, |best| best.score * 1.1 + HOPELESS);
        ranked.retain(|scored| scored.score <= bound);
        ranked
    }
}
