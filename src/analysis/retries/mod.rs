//! Which request repeats which. No other module decides that.
//!
//! This file has the rules that every source shares. Each search uses all that its source can show:
//!
//! - [`Linker`] pairs requests as they pass, by their [`RequestPrint`].
//! - [`drilled`] pairs those of `check` afterwards, knowing what the program sends when it is left alone.
//! - [`Losses`] and [`estimate`] only count, for logs in which requests are too alike to pair.
//!
//! Only a pair whose [`Resemblance`] is certain may accuse a client.

pub mod drilled;
pub mod estimate;
mod linker;
mod losses;
mod print;

pub use linker::Linker;
pub use losses::Losses;
pub use print::RequestPrint;

use crate::model::attempt::{Attempt, CallRef};
use crate::model::outcome::Outcome;
use crate::model::time::{Span, Time};

/// How early a client may be: timers round, and clocks drift.
pub const TOLERANCE: Span = Span::from_millis(10);

/// How long after a refusal a request may still have been under way before the client knew of it.
pub const IN_FLIGHT: Span = Span::from_millis(100);

/// How long after its wait a retry is still expected.
pub const EXPECTED_FOR: Span = Span::from_secs(180);

/// A wait of over a month fits no limit, and is the server's mistake.
pub const LONGEST_WAIT: Span = Span::from_secs(32 * 86_400);

/// Whether the same request may well succeed later: it met a refusal, a 5xx or no answer.
pub fn is_transient_failure(attempt: &Attempt) -> bool {
    matches!(attempt.outcome, Outcome::Refused | Outcome::Error(_))
        || attempt.status.is_some_and(|status| status >= 500)
}

/// Whether a client might send this attempt's call again, rightly or not.
pub fn invites_retry(attempt: &Attempt) -> bool {
    match attempt.outcome {
        Outcome::Success => false,
        Outcome::Exhausted => true,
        Outcome::Refused | Outcome::Failed | Outcome::Error(_) => is_transient_failure(attempt),
    }
}

/// The wait that binds a client after this attempt.
pub fn binding_wait(attempt: &Attempt) -> Option<Span> {
    attempt.wait.span().filter(|&wait| wait <= LONGEST_WAIT)
}

/// What a log gives to tell which call a request served.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    /// Only our own attempts say so outright.
    Stated(CallRef),
    Looks(RequestPrint),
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
