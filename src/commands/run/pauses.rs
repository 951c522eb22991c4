//! The times that a worker stood still, and whether the calls that piled up meanwhile drew the first refusal.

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
    pub drew_refusal: Option<bool>,
}

impl OwnPauses {
    pub fn ended(&mut self, length: Span, now: Time) {
        self.longest = self.longest.max(length);
        self.resumed = self.has_answer.then_some(now);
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
    fn only_a_first_refusal_on_the_heels_of_a_pause_is_its_doing() {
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
            assert_eq!(pauses.drew_refusal, Some(is_drawn));
        }
    }
}
