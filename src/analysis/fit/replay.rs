//! A candidate's limits in the [`Replay`] that `audit` uses, following the evidence sample by sample.

use super::candidate::Candidate;
use super::evidence::{Evidence, Sample};
use crate::engine::limiter::{Claims, Instants, Reading, Replay};
use crate::model::time::Span;

/// Fewer than an audit allows for, since a wrong candidate looks through them at most refusals.
const MOST_OVERTAKING: usize = 64;

pub struct CandidateReplay<'a> {
    pub replay: Replay,
    /// How far a decision may be moved. A window much shorter than the doubt would otherwise explain every refusal.
    pub reach: Span,
    unread: &'a [Sample],
}

impl<'a> CandidateReplay<'a> {
    pub fn new(candidate: &Candidate, evidence: &'a Evidence) -> Self {
        let limits = candidate.limits.iter().map(|guess| {
            let (limit, units) = (guess.limit(), (0..evidence.classes.count()).map(|class| guess.units.of(class)));
            (Claims::with_units(&limit, units), limit)
        });
        let windows = candidate.limits.iter().filter(|limit| !limit.is_cap()).map(|limit| limit.window());
        let reach = windows.min().map_or(Span::DAY, |shortest| shortest.scaled(0.6));
        Self { replay: Replay::of(candidate.stacking, limits), reach, unread: &evidence.samples }
    }
}

impl<'a> Iterator for CandidateReplay<'a> {
    type Item = (&'a Sample, Reading);

    fn next(&mut self) -> Option<Self::Item> {
        let sample = self.unread.split_off_first()?;
        let Instants { first, last } = sample.instants();
        let when = Instants { first: first.max(sample.at - self.reach), last: last.min(sample.at + self.reach) };
        let later = self.unread.iter().take(MOST_OVERTAKING).map(|later| &later.attempt);
        Some((sample, self.replay.observe_within(&sample.attempt, when, later)))
    }
}

/// For each sample, whether it is a refusal that `held` does not explain.
pub fn left_open(held: &Candidate, evidence: &Evidence) -> Vec<bool> {
    CandidateReplay::new(held, evidence).map(|(_, reading)| reading == Reading::Unexplained).collect()
}
