//! The times that a worker stood still, and whether the calls that piled up meanwhile drew the refusals.

use crate::model::outcome::Outcome;
use crate::model::time::{Span, Time};

/// A backlog leaves within this time, and has upset a short window for as long.
const CATCHING_UP: Span = Span::from_millis(1500);

#[derive(Default)]
pub struct OwnPauses {
    pub longest: Span,
    /// When the latest ended. One before any answer left no backlog that the scenario did not ask for.
    resumed: Option<Time>,
    has_answer: bool,
    /// `None` until a refusal has come.
    drew_refusal: Option<bool>,
}

impl OwnPauses {
    pub fn ended(&mut self, length: Span, now: Time) {
        self.longest = self.longest.max(length);
        self.resumed = self.has_answer.then_some(now);
    }

    /// Whether the refusals began after a pause, and they or the lost calls are no more than two for each call
    /// that piled up at `rate` a second.
    pub fn explain(&self, refusals: u64, rate: f64) -> bool {
        self.drew_refusal == Some(true) && refusals as f64 <= 2.0 * (self.longest.secs_f64() * rate).ceil()
    }

    pub fn answered(&mut self, sent: Time, outcome: Outcome) {
        self.has_answer = true;
        if outcome == Outcome::Refused && self.drew_refusal.is_none() {
            self.drew_refusal = Some(self.resumed.is_some_and(|resumed| sent <= resumed + CATCHING_UP));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_few_refusals_on_the_heels_of_a_pause_are_its_doing() {
        let at = |seconds| Time::EPOCH + Span::from_secs(seconds);
        for (before, refused_at, is_drawn) in [
            (Some(Outcome::Success), 6, true),
            (Some(Outcome::Success), 9, false),
            (Some(Outcome::Refused), 6, false),
            (None, 5, false),
        ] {
            let mut pauses = OwnPauses::default();
            before.into_iter().for_each(|outcome| pauses.answered(at(1), outcome));
            pauses.ended(Span::from_millis(300), at(5));
            pauses.answered(at(refused_at), Outcome::Refused);
            assert_eq!([6, 7].map(|refusals| pauses.explain(refusals, 9.0)), [is_drawn, false]);
        }
    }
}
