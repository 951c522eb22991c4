//! How far a candidate is from the evidence, by the replay that `audit` uses.
//!
//! It is replayed twice. An outcome that is wrong wherever the decisions can have fallen is an error. One that is
//! wrong only at the likeliest instants is a near miss: were those free, a limit that is always just about to refuse
//! would explain anything. So is a refusal that the candidate allows for at those instants, but does not foresee.

use super::candidate::{Candidate, Form, Guess};
use super::evidence::{Evidence, Portion, Sample};
use super::replay::CandidateReplay;
use crate::engine::limiter::{Confidence, Instants, Reading};
use crate::model::policy::Stacking;
use crate::model::summary::Sharing;
use crate::model::time::Span;

/// One misplaced instant can put a whole run of refusals out, so those after the first cost less.
const NEAR_MISS_COSTS: (f64, f64) = (0.4, 0.15);
/// In whole seconds even the true limit has many, each for itself.
const COARSE_NEAR_MISS_COSTS: (f64, f64) = (0.15, 0.15);
/// The cost of disagreeing with every announced wait. Servers' waits are often wrong, so they only break ties.
const WAITS_COST: f64 = 1.5;
/// See [`Misfit::weighed`].
const CONTRADICTION_SURCHARGE: f64 = 2.0;
/// How far off the likeliest instants are, and how far in whole seconds, where only their order places them.
const LIKELIEST: Span = Span::from_micros(500);
const COARSE_LIKELIEST: Span = Span::from_millis(120);
/// A bucket gives room back between the ticks, so even the true one depends on where in its second a request fell.
/// It gets up to one token's time. A window with this much doubt would explain servers that count apart.
const COARSE_FOR_A_BUCKET: Span = Span::from_millis(250);
/// With less jitter than this, the likeliest instants are near the true ones.
pub const STEADY_NETWORK: Span = Span::from_millis(5);
/// A candidate is held against the best at this many points, so that a hopeless one is given up early.
const CHECKPOINTS: usize = 16;

/// The cost so far at each checkpoint of the evidence.
pub type RunningCost = [f32; CHECKPOINTS];
pub const UNBOUNDED: RunningCost = [f32::INFINITY; CHECKPOINTS];

#[derive(Clone, Copy, Debug, Default)]
pub struct Misfit {
    /// Refusals for which the candidate has room.
    pub unexplained: u32,
    /// Successes that it refuses.
    pub contradicted: u32,
    /// The unexplained refusals that came straight after a success.
    pub unexplained_starts: u32,
    /// The number of near misses.
    pub unforeseen: u32,
    /// The limits that foresee some refusal, as bits.
    causes: u8,
    near_misses: f64,
    /// The share of them that the network's jitter accounts for, which says nothing of one candidate against another.
    excused: f64,
    waits: u32,
    wrong_waits: u32,
    pub progress: RunningCost,
}

impl Misfit {
    pub const fn errors(&self) -> u32 {
        self.unexplained + self.contradicted
    }

    /// A limit that refuses nothing can still seem to help, by changing how the others count.
    pub fn uses_all_of(&self, candidate: &Candidate) -> bool {
        candidate.limits.len() == 1 || self.causes.count_ones() as usize == candidate.limits.len()
    }

    /// The cost of the outcomes alone, which never falls as a replay goes on.
    pub fn of_outcomes(&self) -> f64 {
        f64::from(self.errors()) + self.near_misses
    }

    /// Under jitter, a limit that is a little too tight foresees more refusals. That must not make up for the
    /// successes that it forbids.
    fn weighed(&self) -> f64 {
        self.of_outcomes() + self.excused * (CONTRADICTION_SURCHARGE * f64::from(self.contradicted) - self.near_misses)
    }

    pub fn cost(&self) -> f64 {
        self.weighed() + WAITS_COST * f64::from(self.wrong_waits) / f64::from(self.waits.max(1))
    }

    pub fn of(candidate: &Candidate, evidence: &Evidence, part: Portion) -> Self {
        Self::within(candidate, evidence, part, &UNBOUNDED).unwrap_or_default()
    }

    /// Counts the samples of `part`, while the budgets follow them all.
    /// Past its `bounds` it gives up, and says after how many samples.
    pub fn within(
        candidate: &Candidate,
        evidence: &Evidence,
        part: Portion,
        bounds: &RunningCost,
    ) -> Result<Self, usize> {
        // Only a limit that has earned its place gets the benefit of the doubt, for its figures.
        let is_excused = part == Portion::All && !evidence.is_coarse;
        let excused = 1.0 - STEADY_NETWORK.secs_f64() / evidence.jitter.max(STEADY_NETWORK).secs_f64();
        let mut misfit = Self { excused: if is_excused { excused } else { 0.0 }, ..Self::default() };
        let loose = CandidateReplay::new(candidate, evidence);
        let (off, costs) = match evidence.is_coarse {
            true => (coarse_likeliest(candidate).min(loose.reach.scaled(0.25)), COARSE_NEAR_MISS_COSTS),
            false => (LIKELIEST, NEAR_MISS_COSTS),
        };
        // That much doubt leaves few causes sure. Only these can lose track altogether, and then allow for anything.
        let can_lose_track =
            candidate.stacking != Stacking::Atomic || candidate.limits.iter().any(|limit| limit.form == Form::FIXED);
        let must_be_sure = !evidence.is_coarse || can_lose_track;
        let (mut tight, mut has_missed) = (loose.replay.clone(), vec![false; evidence.holders(Sharing::Key)]);
        for (at, (sample, reading)) in loose.enumerate() {
            let likeliest = Instants { first: sample.at - off, last: sample.at + off };
            let tight_reading = tight.observe_within(&sample.attempt, likeliest, std::iter::empty());
            let has_missed = &mut has_missed[sample.holder(Sharing::Key)];
            *has_missed &= sample.refused;
            let foreseen = match tight_reading {
                Reading::Explained(cause) if cause.confidence == Confidence::Certain => Some(cause),
                Reading::Explained(cause) if cause.holds_for > Span::ZERO || !must_be_sure => Some(cause),
                _ => None,
            };
            misfit.causes |= foreseen.map_or(0, |cause| 1 << cause.limit.index());
            match (reading, foreseen) {
                _ if !part.holds(sample) => {}
                (Reading::Contradicted(_), _) => misfit.contradicted += 1,
                (Reading::Unexplained, _) => {
                    misfit.unexplained += 1;
                    misfit.unexplained_starts += u32::from(sample.starts_run);
                }
                (_, Some(cause)) => misfit.weigh_wait(sample, cause.holds_for),
                _ if tight_reading == Reading::Agreed => {}
                _ => {
                    misfit.near_misses += if *has_missed { costs.1 } else { costs.0 };
                    misfit.unforeseen += 1;
                    *has_missed = sample.refused;
                }
            }
            let (checkpoint, cost) = (at * CHECKPOINTS / evidence.samples.len(), misfit.weighed() as f32);
            if cost > bounds[checkpoint] {
                return Err(at);
            }
            misfit.progress[checkpoint] = cost;
        }
        for checkpoint in 1..CHECKPOINTS {
            misfit.progress[checkpoint] = misfit.progress[checkpoint].max(misfit.progress[checkpoint - 1]);
        }
        Ok(misfit)
    }

    /// A wait agrees if it is within a second, which is its rounding.
    fn weigh_wait(&mut self, sample: &Sample, holds_for: Span) {
        let Some(wait) = sample.attempt.wait.span() else { return };
        let slack = Span::SECOND + sample.doubt;
        self.waits += 1;
        self.wrong_waits += u32::from(wait > holds_for + slack || holds_for > wait + slack);
    }
}

fn coarse_likeliest(candidate: &Candidate) -> Span {
    match candidate.limits[..] {
        [Guess { form: Form::Bucket, counts_refused: false, rate, .. }] => {
            rate.time_for(1).clamp(COARSE_LIKELIEST, COARSE_FOR_A_BUCKET)
        }
        _ => COARSE_LIKELIEST,
    }
}
