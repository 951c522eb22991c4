//! All the budgets under one limit.

use foldhash::HashMap;

use super::{BudgetKey, Claims, Meter, Request};
use crate::model::policy::{Limit, Operation, Quota};
use crate::model::time::Time;

#[derive(Clone, Debug)]
struct Budget {
    meter: Meter,
    locked_until: Time,
}

/// What an attempt took from one budget, and how much of it is then in use.
#[derive(Clone, Copy, Debug)]
pub struct Spent {
    pub budget: BudgetKey,
    pub units: u64,
    pub used: u64,
}

/// How many budgets a limit may have before the idle ones are forgotten again, given how many the last sweep kept.
/// Doubling keeps the cost of sweeping constant for each new budget.
pub fn next_sweep(kept: usize) -> usize {
    (kept * 2).max(1024)
}

/// A budget exists only while something is spent from it.
#[derive(Clone, Debug)]
pub struct Budgets {
    pub limit: Limit,
    pub claims: Claims,
    spent: HashMap<BudgetKey, Budget>,
    sweep_at: usize,
    /// [`Budgets::spend`] keeps nothing for later keys.
    pub last_key: u32,
}

impl Budgets {
    pub fn new(limit: &Limit, operations: &[Operation]) -> Self {
        Self {
            limit: limit.clone(),
            claims: Claims::new(limit, operations),
            spent: HashMap::default(),
            sweep_at: next_sweep(0),
            last_key: u32::MAX,
        }
    }

    pub const fn counts_in_flight(&self) -> bool {
        matches!(self.limit.quota, Quota::Concurrent { .. })
    }

    /// The first instant, from `now` on, at which this limit admits the request.
    pub fn ready_at(&self, now: Time, request: Request) -> Time {
        self.claims.of(request).map_or(now, |(key, units)| self.room_at(now, key, units))
    }

    pub fn room_at(&self, now: Time, key: BudgetKey, units: u64) -> Time {
        match self.spent.get(&key) {
            Some(budget) => budget.meter.ready_at(now, units).max(budget.locked_until),
            None if units <= self.limit.quota.capacity() => now,
            None => Time::NEVER,
        }
    }

    pub fn used(&self, now: Time, key: BudgetKey) -> u64 {
        self.spent.get(&key).map_or(0, |budget| budget.meter.used(now))
    }

    pub fn charge(&mut self, now: Time, request: Request) {
        if let Some((key, units)) = self.claims.of(request) {
            self.budget(now, key).meter.charge(now, units);
        }
    }

    /// Charges an admitted request, and says what it spent and left in use.
    pub fn spend(&mut self, now: Time, request: Request) -> Option<Spent> {
        let (budget, units) = self.claims.of(request)?;
        if budget.holder().0 > self.last_key {
            return Some(Spent { budget, units, used: units });
        }
        let meter = &mut self.budget(now, budget).meter;
        meter.charge(now, units);
        Some(Spent { budget, units, used: meter.used(now) })
    }

    pub fn release(&mut self, request: Request) {
        if let Some((key, units)) = self.claims.of(request)
            && let Some(budget) = self.spent.get_mut(&key)
        {
            budget.meter.release(units);
        }
    }

    /// Starts the lock-out, if the limit has one. Refusals during it do not lengthen it.
    pub fn lock_out(&mut self, now: Time, request: Request) {
        if let Some(block) = self.limit.block
            && let Some((key, _)) = self.claims.of(request)
        {
            let budget = self.budget(now, key);
            if budget.locked_until <= now {
                budget.locked_until = now + block;
            }
        }
    }

    fn budget(&mut self, now: Time, key: BudgetKey) -> &mut Budget {
        if self.spent.len() >= self.sweep_at {
            self.spent.retain(|_, budget| budget.locked_until > now || !budget.meter.is_idle(now));
            self.sweep_at = next_sweep(self.spent.len());
        }
        let unspent = || Budget { meter: Meter::new(&self.limit.quota), locked_until: Time::EPOCH };
        self.spent.entry(key).or_insert_with(unspent)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::attempt::{Caller, KeyId};
    use crate::model::time::Span;

    #[test]
    fn idle_budgets_are_forgotten_and_busy_ones_are_not() {
        let mut budgets = Budgets::new(&Limit::new("one", Quota::rate("1/s".parse().unwrap(), None)), &[]);
        let request = |key| Request::new(Caller::alone(KeyId(key)), None);
        let at = |millis: u32| Time::EPOCH + Span::HOUR + Span::from_millis(millis.into());
        for key in 0..100_000 {
            budgets.charge(at(key), request(key));
            let oldest_in_use = key.saturating_sub(999);
            assert_eq!(budgets.ready_at(at(key), request(oldest_in_use)), at(oldest_in_use + 1000));
        }
        assert!(budgets.spent.len() <= 2048, "{}", budgets.spent.len());
    }
}
