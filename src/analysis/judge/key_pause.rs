//! `key-pause`: no other call starts on a key while it is waiting.

use super::ledger::{EvidenceNames, Grounds, Ledger};
use super::table::BoundedMap;
use super::{TOLERANCE, binding_wait};
use crate::model::attempt::{Attempt, KeyId};
use crate::model::outcome::Outcome;
use crate::model::time::{Span, Time};

/// One wait, or several that overlap.
#[derive(Clone, Copy)]
struct Pause {
    from: Time,
    until: Time,
    /// It has been counted as kept, or was not kept.
    is_judged: bool,
}

struct EarlyCall {
    after: Span,
    left: Span,
}

pub struct KeyPause {
    ledger: Ledger<EarlyCall>,
    pauses: BoundedMap<KeyId, Pause>,
    precision: Span,
    in_flight: Span,
}

impl KeyPause {
    pub fn new(precision: Span, in_flight: Span) -> Self {
        Self { ledger: Ledger::default(), pauses: BoundedMap::default(), precision, in_flight }
    }

    pub fn observe(&mut self, attempt: &Attempt) {
        self.judge(attempt);
        if attempt.outcome == Outcome::Refused {
            self.pause(attempt);
        }
    }

    fn judge(&mut self, attempt: &Attempt) {
        let Some(pause) = self.pauses.entries.get_mut(&attempt.caller.key) else { return };
        let is_retry = attempt.call.is_some_and(|call| call.attempt > 1 && call.certain);
        // The generator chose to send it `lag` before it left.
        let decided = attempt.sent - attempt.lag.unwrap_or_default();
        if is_retry || decided <= pause.from + self.in_flight + self.precision {
            return;
        }
        let is_new_call = attempt.call.is_some_and(|call| call.attempt == 1);
        let allowed = attempt.sent + TOLERANCE;
        if allowed + self.precision < pause.until {
            let early = EarlyCall { after: attempt.sent - pause.from, left: pause.until - attempt.sent };
            let doubt = "it came during the key's wait, either as another call or as an early retry";
            self.ledger.broken_if(is_new_call, attempt, early, doubt);
        } else if allowed < pause.until {
            self.ledger.suspect(attempt, "it looks early, but by less than the log's clock can show");
        } else if pause.until - pause.from <= self.precision * 2 + self.in_flight {
            self.ledger.unseen("the waits were too short to tell a new call from one that was already under way");
        } else if !pause.is_judged {
            self.ledger.held();
        }
        pause.is_judged = true;
    }

    fn pause(&mut self, refusal: &Attempt) {
        let Some(wait) = binding_wait(refusal) else {
            return self.ledger.unseen("the refusals announced no usable wait, or the source does not record it");
        };
        let fresh = Pause { from: refusal.answered, until: refusal.answered + wait, is_judged: false };
        self.pauses.make_room(|pause| pause.until < refusal.sent, |_| {});
        let pause = self.pauses.entries.entry(refusal.caller.key).or_insert(fresh);
        // Joined only where no instant between the two is excused as under way.
        if fresh.from + self.in_flight + self.precision <= pause.until {
            pause.until = pause.until.max(fresh.until);
        } else if fresh.until > pause.until {
            *pause = fresh;
        }
    }

    pub fn grounds(&self, labels: &EvidenceNames<'_>) -> Grounds {
        self.ledger.grounds(labels, "no other call followed a refusal on its key", |early| {
            let (after, left) = (early.after.in_words(), early.left.in_words());
            format!("started {after} after another call was refused, with {left} of the wait left")
        })
    }
}
