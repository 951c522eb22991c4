//! Follows the budgets through attempts whose outcomes are already known, and says which limit refused each.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::{Limiter, Request};
use crate::attempt::{Attempt, Outcome, Vantage};
use crate::policy::{LimitId, Policy, Quota};
use crate::time::{Span, Time};

/// How an attempt's outcome squares with the policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Explanation {
    /// The policy admits it too, or it never reached a limit.
    Admitted,
    RefusedBy(LimitId),
    /// Refused, though every limit had room.
    Unexplained,
}

/// Takes attempts in the order that they were sent.
#[derive(Clone, Debug)]
pub struct Replay {
    limiter: Limiter,
    /// How much earlier than its recorded time the server may have decided on an attempt.
    slack: Span,
    /// By the time of their answers, latest first. Kept only for concurrency limits.
    in_flight: Option<BTreeMap<(Reverse<Time>, u64), Request>>,
    seen: u64,
}

impl Replay {
    /// Servers' clocks tick in milliseconds, and earlier attempts were counted a little after they left.
    const CLOCK_SLACK: Span = Span::from_millis(3);

    pub fn new(policy: &Policy, vantage: Vantage) -> Self {
        let counts_in_flight = policy.limits.iter().any(|limit| matches!(limit.quota, Quota::Concurrent { .. }));
        Self {
            limiter: Limiter::new(policy),
            slack: vantage.precision + Self::CLOCK_SLACK,
            in_flight: counts_in_flight.then(BTreeMap::new),
            seen: 0,
        }
    }

    pub const fn limiter(&self) -> &Limiter {
        &self.limiter
    }

    /// An attempt that already names its limit is taken at its word.
    pub fn observe(&mut self, attempt: &Attempt) -> Explanation {
        let (now, request) = (attempt.sent, Request::from(attempt));
        self.release_answered(now);
        if attempt.outcome == Outcome::Refused {
            let assessed = || self.limiter.assess(now - self.slack, request).map(|refusal| refusal.limit);
            let Some(limit) = attempt.limit.or_else(|| if attempt.drilled { None } else { assessed() }) else {
                return Explanation::Unexplained;
            };
            self.limiter.charge_refused(now, request, limit);
            return Explanation::RefusedBy(limit);
        }
        if attempt.outcome.was_admitted() {
            self.limiter.charge(now, request);
            if let Some(in_flight) = &mut self.in_flight {
                self.seen += 1;
                in_flight.insert((Reverse(attempt.answered), self.seen), request);
            }
        }
        Explanation::Admitted
    }

    fn release_answered(&mut self, now: Time) {
        let Some(in_flight) = &mut self.in_flight else { return };
        while let Some(entry) = in_flight.last_entry().filter(|entry| entry.key().0.0 <= now) {
            self.limiter.release(entry.remove());
        }
    }
}
