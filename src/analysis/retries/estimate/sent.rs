//! A log's row, cut down to what tells a new call from a retry.

use foldhash::HashMap;

use crate::analysis::retries::{Link, is_transient_failure};
use crate::engine::limiter::Reading;
use crate::model::attempt::{Attempt, CallRef};
use crate::model::hash::hash;
use crate::model::outcome::Outcome;
use crate::model::policy::OperationId;
use crate::model::time::{Span, Time};

const MOST_LOOKS: usize = 7000;
/// A chain of more attempts than this, with nothing to prove it, is several calls that look alike.
const LONGEST_CHAIN: u32 = 20;

/// The operation of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Called {
    Listed(OperationId),
    /// The number of its route.
    Unlisted(u16),
}

#[derive(Clone, Copy, Debug)]
pub struct Sent {
    pub sent: Time,
    pub answered: Time,
    pub called: Called,
    pub is_refused: bool,
    pub has_failed: bool,
    /// As far as the source could tell.
    pub call: CallRef,
    /// Only if other calls look the same, so that `call` means little.
    pub look: Option<u64>,
    /// The log shows what it asked for, and no other call asked the same.
    pub is_unique: bool,
    /// The least and the most that a failure can have told the client to wait.
    pub waits: [Span; 2],
}

impl Sent {
    /// Whether it failed, and only timing can tell its retry from another call.
    pub const fn is_ambiguous_failure(&self) -> bool {
        self.has_failed && self.look.is_some()
    }
}

/// What recent requests looked like, and whether more than one call looked so.
#[derive(Default)]
pub struct Looks {
    is_shared: HashMap<u64, bool>,
}

impl Looks {
    /// `route` stands in for an operation that the attempt lacks, and `reading` for a wait.
    pub fn read(&mut self, attempt: &Attempt, link: Link, route: u16, reading: Reading, precision: Span) -> Sent {
        let called = attempt.operation.map_or(Called::Unlisted(route), Called::Listed);
        let call = attempt.call.unwrap_or(CallRef { id: 0, attempt: 1, certain: true });
        let is_refused = attempt.outcome == Outcome::Refused;
        let has_failed = is_transient_failure(attempt);
        let (likeness, has_twin) = match link {
            Link::Looks(look) => (look.whole, call.attempt == 1 || call.attempt > LONGEST_CHAIN),
            Link::Stated(_) => (hash(called), !call.certain),
        };
        let look = hash((attempt.job, attempt.caller.key, likeness, attempt.idempotency.key()));
        let look = self.is_shared(look, has_twin).then_some(look);
        let waits = match (attempt.wait.span(), reading) {
            (Some(told), _) => [told; 2],
            // The log lacks the wait, but the limit shows it, give or take the time that requests were under way.
            (None, Reading::Explained(cause)) => {
                let doubt = attempt.latency() * 2 + Span::from_millis(100) + precision;
                [cause.holds_for, cause.holds_for + doubt].map(|wait| Span::from_secs(wait.ceil_secs()))
            }
            (None, _) => [Span::ZERO; 2],
        };
        let (sent, answered) = (attempt.sent, attempt.answered);
        let is_unique = look.is_none() && matches!(link, Link::Looks(_));
        Sent { sent, answered, called, is_refused, has_failed, call, look, is_unique, waits }
    }

    fn is_shared(&mut self, look: u64, has_twin: bool) -> bool {
        if self.is_shared.len() >= MOST_LOOKS {
            self.is_shared.retain(|_, is_shared| *is_shared);
            if self.is_shared.len() > MOST_LOOKS / 2 {
                self.is_shared.clear();
            }
        }
        *self.is_shared.entry(look).and_modify(|is_shared| *is_shared |= has_twin).or_default()
    }
}
