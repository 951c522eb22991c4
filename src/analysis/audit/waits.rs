//! Holds the server to the waits that it announced.

use foldhash::HashMap;

use crate::analysis::retries::{LONGEST_WAIT, TOLERANCE};
use crate::engine::limiter::{Cause, Confidence};
use crate::model::attempt::{Attempt, KeyId, Vantage};
use crate::model::outcome::{Outcome, Wait};
use crate::model::policy::{LimitId, OperationId, Policy, Scope};
use crate::model::summary::{Finding, ServerFault};
use crate::model::time::{Span, Time};

const MOST_PROMISES: usize = 100_000;

/// What the server did wrong in a refusal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitFault {
    /// The key's last refusal announced a wait, the client kept it, and nothing was spent meanwhile.
    EarlierTooShort,
    Nonsensical,
}

impl WaitFault {
    pub const fn name(self) -> &'static str {
        match self {
            Self::EarlierTooShort => "the previous wait was too short",
            Self::Nonsensical => "nonsensical wait",
        }
    }
}

/// A refusal that was its key's last attempt so far.
#[derive(Clone, Copy)]
struct Promise {
    answered: Time,
    wait: Span,
    operation: (Option<OperationId>, u16),
    limit: Option<LimitId>,
}

pub struct Waits<'a> {
    policy: &'a Policy,
    precision: Span,
    /// Whether other keys can take the room that a wait promised.
    is_shared: bool,
    promises: HashMap<KeyId, Promise>,
    last_admitted: Time,
    /// Seen in the log itself.
    pub too_short: ServerFault,
    /// Worked out from the policy, and so only as sure as it is.
    pub too_short_by_policy: ServerFault,
    pub nonsensical: ServerFault,
}

fn note(fault: &mut ServerFault, evidence: impl FnOnce() -> String) {
    fault.count += 1;
    if fault.evidence.len() < Finding::MOST_EVIDENCE {
        fault.evidence.push(evidence());
    }
}

impl<'a> Waits<'a> {
    pub fn new(policy: &'a Policy, vantage: Vantage) -> Self {
        Self {
            policy,
            precision: vantage.precision,
            is_shared: policy.limits.iter().any(|limit| !limit.scope.contains(&Scope::Key)),
            promises: HashMap::default(),
            last_admitted: Time::EPOCH,
            too_short: ServerFault::default(),
            too_short_by_policy: ServerFault::default(),
            nonsensical: ServerFault::default(),
        }
    }

    /// `place` says where the attempt is in the log.
    pub fn observe(
        &mut self,
        attempt: &Attempt,
        route: u16,
        cause: Option<Cause>,
        place: impl Fn() -> String,
    ) -> Option<WaitFault> {
        let earlier = (!self.promises.is_empty()).then(|| self.promises.remove(&attempt.caller.key)).flatten();
        if attempt.outcome != Outcome::Refused {
            self.last_admitted = self.last_admitted.max(attempt.answered);
            return None;
        }
        if let Some(why) = self.nonsense(attempt.wait, cause) {
            note(&mut self.nonsensical, || format!("{}: {why}", place()));
            return Some(WaitFault::Nonsensical);
        }
        let (operation, limit) = ((attempt.operation, route), cause.map(|cause| cause.limit));
        if let Wait::Standard(wait) | Wait::Nonstandard(wait) = attempt.wait {
            if self.promises.len() < MOST_PROMISES {
                self.promises
                    .insert(attempt.caller.key, Promise { answered: attempt.answered, wait, operation, limit });
            }
            if let Some(Cause { holds_for, .. }) =
                cause.filter(|cause| cause.confidence == Confidence::Certain && cause.holds_for > wait + TOLERANCE)
            {
                let (wait, holds_for) = (wait.in_words(), holds_for.in_words());
                note(&mut self.too_short_by_policy, || {
                    format!("{}: said to wait {wait}, but the limit held for {holds_for}", place())
                });
            }
        }
        let broken = earlier.filter(|promise| {
            let was_kept = attempt.sent >= promise.answered + promise.wait + self.precision;
            let room_was_taken = self.is_shared && self.last_admitted >= promise.answered;
            // A refusal long after the wait, or one with no known cause, may well be for traffic that the log lacks.
            let is_prompt = attempt.sent <= promise.answered + promise.wait + self.precision + Span::SECOND;
            was_kept
                && !room_was_taken
                && (promise.operation, promise.limit) == (operation, limit)
                && (is_prompt || limit.is_some())
        })?;
        let (told, waited) = (broken.wait.in_words(), (attempt.sent - broken.answered).in_words());
        note(&mut self.too_short, || {
            format!("{}: told to wait {told}, the client waited {waited} and was refused again", place())
        });
        Some(WaitFault::EarlierTooShort)
    }

    fn nonsense(&self, wait: Wait, cause: Option<Cause>) -> Option<String> {
        let wait = match wait {
            Wait::Unreadable => return Some("its Retry-After is neither a number of seconds nor a date".to_owned()),
            Wait::Standard(wait) | Wait::Nonstandard(wait) => wait,
            Wait::Absent | Wait::Implied(_) => return None,
        };
        let limit =
            cause.filter(|cause| cause.confidence == Confidence::Certain).map(|cause| self.policy.limit(cause.limit));
        let longest_hold = limit.and_then(|limit| {
            let set = limit.block.max(limit.retry_after).unwrap_or_default();
            Some(limit.quota.sustained()?.period().max(set))
        });
        // Milliseconds sent as seconds look like this. A ban can be long too, so the bar is high.
        let dwarfs_limit = longest_hold.is_some_and(|hold| wait > Span::HOUR && wait > hold * 100);
        (wait > LONGEST_WAIT || dwarfs_limit).then(|| format!("it said to wait {}", wait.in_words()))
    }
}
