//! The candidates that are still in the running, each ready to predict what one caller's next attempts get.

use foldhash::HashMap;

use super::candidate::{Candidate, Guess};
use super::evidence::Evidence;
use super::replay::CandidateReplay;
use super::search::Scored;
use crate::engine::limiter::{Instants, Limiter, Reading, Replay, Request};
use crate::model::attempt::{Attempt, Caller};
use crate::model::outcome::Outcome;
use crate::model::policy::{LimitId, Policy};
use crate::model::time::{Span, Time};

const MOST_CONTENDERS: usize = 40;
const MOST_OF_A_FAMILY: usize = 10;
/// A candidate this many errors behind the best is ruled out.
const RULED_OUT: f64 = 3.5;

/// A candidate's rate limits, having followed the attempts so far.
#[derive(Clone, Debug)]
pub struct Forecast {
    rates: Candidate,
    /// Its limit on requests in flight, which a schedule cannot test.
    pub cap: Option<u64>,
    /// How believable it is beside the best, from 0 to 1.
    pub weight: f64,
    /// How far off the time of a decision can be.
    pub doubt: Span,
    limiter: Limiter,
    replay: Replay,
}

fn request() -> Request {
    Request::new(Caller::default(), None)
}

impl Forecast {
    /// The best first.
    pub(super) fn contenders(ranked: &[Scored], evidence: &Evidence) -> Vec<Self> {
        let mut families = HashMap::default();
        let contends = |scored: &&Scored| {
            let members = families.entry(scored.candidate.family()).or_insert(0);
            let is_open = scored.misfit.of_outcomes() < ranked[0].misfit.of_outcomes() + RULED_OUT;
            *members += usize::from(is_open);
            is_open && *members <= MOST_OF_A_FAMILY
        };
        let follow = |scored: &Scored| Self::after(&scored.candidate, (ranked[0].score - scored.score).exp(), evidence);
        ranked.iter().filter(contends).take(MOST_CONTENDERS).map(follow).collect()
    }

    fn after(candidate: &Candidate, weight: f64, evidence: &Evidence) -> Self {
        let (caps, rates): (Vec<Guess>, Vec<_>) = candidate.limits.iter().partition(|limit| limit.is_cap());
        let (cap, rates) = (caps.iter().map(|cap| cap.capacity).min(), Candidate::new(rates, candidate.stacking));
        let limits = rates.limits.iter().map(|limit| limit.limit()).collect();
        let mut limiter = Limiter::new(&Policy { limits, stacking: rates.stacking, ..Policy::default() });
        let locking = rates.limits.iter().position(|limit| limit.block.is_some()).map(LimitId::new);
        let mut replay = CandidateReplay::new(&rates, evidence);
        for (sample, _) in &mut replay {
            match (sample.refused, limiter.assess(sample.at, request())) {
                (true, Some(refusal)) => limiter.charge_refused(sample.at, request(), refusal.limit),
                // Whatever it missed, a refusal has started its lock-out.
                (true, None) => {
                    locking.into_iter().for_each(|limit| limiter.charge_refused(sample.at, request(), limit))
                }
                (false, Some(held)) if held.until <= sample.instants().last => limiter.charge(held.until, request()),
                (false, _) => limiter.charge(sample.at, request()),
            }
        }
        Self { rates, cap, weight, doubt: evidence.doubt, limiter, replay: replay.replay }
    }

    pub fn limits(&self) -> &[Guess] {
        &self.rates.limits
    }

    /// The first instant, from `now` on, at which it would admit an attempt.
    pub fn room_at(&self, now: Time) -> Time {
        self.limiter.assess(now, request()).map_or(now, |refusal| refusal.until)
    }

    /// Counts an attempt, and says whether it is refused.
    pub fn refuses(&mut self, at: Time) -> bool {
        self.limiter.attempt(at, request()).is_err()
    }

    /// The attempts that it expects of sending at `times`.
    pub fn predict(&self, times: &[Time]) -> Vec<Attempt> {
        let mut limiter = self.limiter.clone();
        let mut outcome = |at| if limiter.attempt(at, request()).is_ok() { Outcome::Success } else { Outcome::Refused };
        times.iter().map(|&at| Attempt::new(at, Caller::default(), outcome(at))).collect()
    }

    /// How many of these attempts would tell against it beyond doubt, up to `most`.
    pub fn errors_on(&self, attempts: &[Attempt], most: usize) -> usize {
        let mut replay = self.replay.clone();
        let is_wrong = |attempt: &&Attempt| {
            let when = Instants { first: attempt.sent - self.doubt, last: attempt.sent + self.doubt };
            let reading = replay.observe_within(attempt, when, std::iter::empty());
            matches!(reading, Reading::Unexplained | Reading::Contradicted(_))
        };
        attempts.iter().filter(is_wrong).take(most).count()
    }
}
