//! `resume-pace`: after a wait, the client does not go back to the pace that got it refused.
//!
//! The proof is a second refusal at a pace no slower than the first: a burst that the limits allow is no fault.

use super::ledger::{EvidenceNames, Grounds, Ledger};
use super::{TOLERANCE, binding_wait};
use crate::model::attempt::{Attempt, KeyId};
use crate::model::outcome::Outcome;
use crate::model::time::{Span, Time};

/// Keys share this many places, and a newcomer takes the place over.
const PLACES: usize = 1024;
/// This many admitted attempts after a wait show a pace that the limits accept.
const ENOUGH: u64 = 5;
/// A longer gap is a rest, and counts as only this long.
const LONGEST_GAP: Span = Span::from_secs(2);

#[derive(Clone, Copy)]
struct KeyPace {
    key: KeyId,
    last_sent: Time,
    /// A moving average of the time between attempts.
    gap: Option<Span>,
    resumption: Option<Resumption>,
}

/// What a key has sent since its last wait.
#[derive(Clone, Copy)]
struct Resumption {
    refused_gap: Span,
    wait_ends: Time,
    first_sent: Time,
    sent: u64,
}

struct RefusedAgain {
    before: Span,
    after: Span,
}

pub struct ResumePace {
    ledger: Ledger<RefusedAgain>,
    precision: Span,
    places: Vec<Option<KeyPace>>,
}

impl ResumePace {
    pub fn new(precision: Span) -> Self {
        Self { ledger: Ledger::default(), precision, places: vec![None; PLACES] }
    }

    pub fn observe(&mut self, attempt: &Attempt) {
        let key = attempt.caller.key;
        let place = &mut self.places[key.index() % PLACES];
        let Some(pace) = place.as_mut().filter(|pace| pace.key == key) else {
            *place = Some(KeyPace { key, last_sent: attempt.sent, gap: None, resumption: None });
            return;
        };
        let is_refused = attempt.outcome == Outcome::Refused && !attempt.drilled;
        let mut is_first_back = false;
        if let Some(since) = pace.resumption.as_mut().filter(|since| attempt.sent + TOLERANCE >= since.wait_ends) {
            is_first_back = since.sent == 0;
            since.first_sent = since.first_sent.min(attempt.sent);
            since.sent += 1;
            if is_refused && !is_first_back {
                let span = pace.last_sent.max(attempt.sent) - since.first_sent;
                let again =
                    RefusedAgain { before: since.refused_gap, after: span.scaled(1.0 / (since.sent - 1) as f64) };
                if self.precision > span {
                    self.ledger.unseen("the log's clock is too coarse to measure the pace");
                } else if again.after <= again.before.scaled(1.25) + TOLERANCE {
                    self.ledger.broken(attempt, again);
                } else {
                    self.ledger.held();
                }
            } else if since.sent == ENOUGH {
                self.ledger.held();
            }
        }
        if !is_first_back {
            let gap = (attempt.sent - pace.last_sent).min(LONGEST_GAP);
            pace.gap = Some(pace.gap.map_or(gap, |mean| Span::from_nanos((mean.nanos() * 3 + gap.nanos()) / 4)));
        }
        pace.last_sent = pace.last_sent.max(attempt.sent);
        if is_refused {
            pace.resumption = pace.gap.zip(binding_wait(attempt)).map(|(refused_gap, wait)| Resumption {
                refused_gap,
                wait_ends: attempt.answered + wait,
                first_sent: Time::NEVER,
                sent: 0,
            });
        }
    }

    pub fn grounds(&self, labels: &EvidenceNames<'_>) -> Grounds {
        self.ledger.grounds(labels, "too few calls followed a wait that a limit had asked for", |again| {
            let (before, after) = (again.before.in_words(), again.after.in_words());
            format!("refused at a call every {before}, it waited, went on at one every {after} and was refused again")
        })
    }
}
