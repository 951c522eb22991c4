//! Which request repeats which, and when that is sure enough to accuse a client by.
//!
//! [`Linker`] looks for a retry as traffic passes, and `check` with hindsight. What either finds is a [`Resemblance`].

mod linker;
mod print;

pub use linker::Linker;
pub use print::RequestPrint;

use crate::model::attempt::Attempt;
use crate::model::outcome::Outcome;
use crate::model::time::{Span, Time};

/// How early a client may be: timers round, and clocks drift.
pub const TOLERANCE: Span = Span::from_millis(10);

/// How long after a refusal a request may still have been under way before the client knew of it.
pub const IN_FLIGHT: Span = Span::from_millis(100);

/// How long after its wait a retry is still expected.
pub const EXPECTED_FOR: Span = Span::from_secs(180);

/// Whether a client might send this attempt's call again.
pub fn invites_retry(attempt: &Attempt) -> bool {
    match attempt.outcome {
        Outcome::Success => false,
        Outcome::Refused | Outcome::Exhausted | Outcome::Error(_) => true,
        Outcome::Failed => attempt.status.is_some_and(|status| status >= 500),
    }
}

/// The wait that binds a client after this attempt. One of over a month is the server's mistake.
pub fn binding_wait(attempt: &Attempt) -> Option<Span> {
    attempt.wait.span().filter(|&wait| wait <= Span::DAY * 32)
}

/// Whether another call could look as a retry does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lookalikes {
    RuledOut,
    Unlikely,
    Possible,
}

/// The grounds for taking a request for the retry of an earlier one.
#[derive(Clone, Copy, Debug)]
pub struct Resemblance {
    pub lookalikes: Lookalikes,
    /// Nothing differs but what is made afresh for each attempt.
    pub is_unchanged: bool,
    /// The latest that it can have been sent, and when the earlier one's wait ended.
    pub sent: Time,
    pub wait_ends: Time,
}

impl Resemblance {
    /// A changed request that comes before the wait is over may well be the next call.
    pub fn is_certain(self) -> bool {
        match self.lookalikes {
            Lookalikes::RuledOut => true,
            Lookalikes::Unlikely => self.is_unchanged || self.sent + TOLERANCE >= self.wait_ends,
            Lookalikes::Possible => false,
        }
    }
}
