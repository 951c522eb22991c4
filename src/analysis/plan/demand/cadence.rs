//! Whether a job's answers are what start its next calls. A timer or an arrival takes no notice of them.

use super::gaps::GapSample;
use crate::model::time::{Span, Time};

/// A worker sends its next request within this time of an answer.
const PROMPT: Span = Span::from_millis(10);
/// Rounding can put that request before the answer.
pub const ROUNDING: Span = Span::from_millis(2);

#[derive(Clone, Debug, Default)]
pub struct Cadence {
    /// The successes that took long enough to tell, and those with an attempt just after and just before their end.
    answers: u64,
    followed: u64,
    preceded: u64,
    /// The times with no call open, and those from the end of one such rest to the end of the next.
    rests: GapSample,
    rounds: GapSample,
    round_began: Option<Time>,
}

impl Cadence {
    pub fn can_tell(latency: Span) -> bool {
        latency > PROMPT + ROUNDING * 2
    }

    /// A success ended between the starts of two attempts.
    #[inline]
    pub fn answered(&mut self, answered: Time, [before, after]: [Time; 2]) {
        let since = answered - before;
        self.answers += 1;
        self.followed += u64::from(after - answered <= PROMPT || since <= ROUNDING);
        self.preceded += u64::from(since > ROUNDING && since <= ROUNDING + PROMPT);
    }

    /// A call began with no other open.
    #[inline]
    pub fn woke(&mut self, now: Time, rested_from: Time) {
        if let Some(began) = self.round_began.replace(now) {
            self.rests.add(now - rested_from);
            self.rounds.add(now - began);
        }
    }

    /// Whether most successes are followed at once, far more often than a busy job's would be by chance.
    pub fn is_pool(&self) -> bool {
        self.answers >= 20 && self.followed * 10 > self.answers * 7 && self.followed > self.preceded + self.answers / 2
    }

    /// The sleep of a loop: its rests are alike, and its rounds differ as its answers do. A timer has it the other way.
    pub fn sleep(&self) -> Option<Span> {
        let ((rest, rests_range), (round, rounds_range)) = self.rests.middle().zip(self.rounds.middle())?;
        ((rests_range + ROUNDING) * 3 < rounds_range && rounds_range < round).then_some(rest)
    }
}
