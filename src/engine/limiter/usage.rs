//! How full each budget is, for attempts whose outcomes and causes are already known. It decides nothing.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::{Limiter, Request, Spent};
use crate::model::attempt::Attempt;
use crate::model::outcome::Outcome;
use crate::model::policy::{LimitId, Policy, Quota};
use crate::model::time::Time;

/// Takes attempts in the order that they were sent.
#[derive(Clone, Debug)]
pub struct Usage {
    limiter: Limiter,
    /// By the time of their answers, latest first. Kept only for concurrency limits.
    in_flight: Option<BTreeMap<(Reverse<Time>, u64), Request>>,
    seen: u64,
}

impl Usage {
    pub fn new(policy: &Policy) -> Self {
        let counts_in_flight = policy.limits.iter().any(|limit| matches!(limit.quota, Quota::Concurrent { .. }));
        Self { limiter: Limiter::new(policy), in_flight: counts_in_flight.then(BTreeMap::new), seen: 0 }
    }

    /// Leaves out the budgets that belong to later keys alone.
    pub fn follow_keys_up_to(&mut self, last: u32) {
        self.limiter.limits.iter_mut().for_each(|budgets| budgets.last_key = last);
    }

    pub const fn limiter(&self) -> &Limiter {
        &self.limiter
    }

    /// Tells `on_spent` what an admitted attempt spends under each limit.
    pub fn count(&mut self, attempt: &Attempt, mut on_spent: impl FnMut(LimitId, Spent)) {
        let (now, request) = (attempt.sent, Request::from(attempt));
        while let Some(entry) = self.in_flight.as_mut().and_then(BTreeMap::last_entry)
            && entry.key().0.0 <= now
        {
            self.limiter.release(entry.remove());
        }
        if let Some(limit) = attempt.limit.filter(|_| attempt.outcome == Outcome::Refused) {
            self.limiter.charge_refused(now, request, limit);
        } else if attempt.outcome.was_admitted() {
            for (index, budgets) in self.limiter.limits.iter_mut().enumerate() {
                if let Some(spent) = budgets.spend(now, request) {
                    on_spent(LimitId::new(index), spent);
                }
            }
            if let Some(in_flight) = &mut self.in_flight {
                self.seen += 1;
                in_flight.insert((Reverse(attempt.answered), self.seen), request);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::attempt::{Caller, KeyId};

    #[test]
    fn later_keys_spend_shared_budgets_and_have_none_of_their_own() {
        let text = "[api.limits]\nown = { rate = '9/h' }\nall = { rate = '9/h', scope = 'everyone' }";
        let mut usage = Usage::new(&crate::formats::scenario::parse(text, &[]).unwrap().policy);
        usage.follow_keys_up_to(1);
        let mut used = Vec::new();
        for key in [1, 1, 2, 2] {
            let attempt = Attempt::new(Time::from_nanos(1 << 60), Caller::alone(KeyId(key)), Outcome::Success);
            usage.count(&attempt, |_, spent| used.push(spent.used));
        }
        assert_eq!(used, [1, 1, 2, 2, 1, 3, 1, 4]);
    }
}
