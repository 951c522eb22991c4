//! A policy's limits, stacked into one decision.
//!
//! Looking ([`Limiter::assess`]) is kept apart from spending ([`Limiter::charge`]), so that one
//! implementation can enforce, predict and explain. Time is always an argument.

mod budgets;
mod claim;
mod fixed_window;
mod meter;
#[cfg(test)]
mod properties;
mod replay;
mod sliding_counter;
mod sliding_log;
mod spending;
mod stepped_bucket;
mod token_bucket;
mod usage;

use budgets::Budgets;
pub use budgets::Spent;
pub use claim::{BudgetKey, Claims, Request};
pub use meter::Meter;
pub use replay::{Cause, Confidence, Instants, Reading, Replay};
pub use sliding_counter::Counts;
pub use spending::Spending;
pub use usage::Usage;

use crate::model::policy::{Limit, LimitId, Policy, Stacking};
use crate::model::time::{Span, Time};

/// Who refuses an attempt, and until when.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// The limit that holds it longest or, in a chain, the one that stopped it.
    pub limit: LimitId,
    /// When the same attempt will be admitted. [`Time::NEVER`] if that waits on an answer, not on time.
    pub until: Time,
}

/// A refusal as the server tells it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refused {
    pub limit: LimitId,
    /// The wait to announce, not yet rounded.
    pub wait: Span,
}

/// The state of the budget that a request spends under one limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BudgetState {
    pub limit: LimitId,
    pub capacity: u64,
    pub remaining: u64,
    /// Until some of what is spent comes back.
    pub next_in: Span,
    /// Until all of it has.
    pub full_in: Span,
}

/// Every budget of a policy.
#[derive(Clone, Debug)]
pub struct Limiter {
    stacking: Stacking,
    limits: Vec<Budgets>,
    /// A refusal changes nothing, and its wait is that of the limit that holds it longest.
    waits_are_plain: bool,
}

impl Limiter {
    pub fn new(policy: &Policy) -> Self {
        let limits = policy.limits.iter().map(|limit| Budgets::new(limit, &policy.operations)).collect();
        let is_plain = |limit: &Limit| limit.block.is_none() && limit.retry_after.is_none();
        let waits_are_plain = policy.stacking == Stacking::Atomic && policy.limits.iter().all(is_plain);
        Self { stacking: policy.stacking, limits, waits_are_plain }
    }

    /// Whether the request would be refused now. Changes nothing.
    pub fn assess(&self, now: Time, request: Request) -> Option<Refusal> {
        let mut refusal: Option<Refusal> = None;
        for (index, budgets) in self.limits.iter().enumerate() {
            let until = budgets.ready_at(now, request);
            if until > refusal.map_or(now, |longest| longest.until) {
                let stopped_by = refusal.filter(|_| self.stacking == Stacking::Chain).map(|first| first.limit);
                refusal = Some(Refusal { limit: stopped_by.unwrap_or(LimitId::new(index)), until });
            }
        }
        refusal
    }

    /// The first instant, from `now` on, at which one limit admits the request.
    pub fn ready_at(&self, limit: LimitId, now: Time, request: Request) -> Time {
        self.limits[limit.index()].ready_at(now, request)
    }

    /// Counts an admitted attempt. Follow it with [`Limiter::release`] once it is answered.
    pub fn charge(&mut self, now: Time, request: Request) {
        for budgets in &mut self.limits {
            budgets.charge(now, request);
        }
    }

    /// Counts what the stacking keeps of an attempt that `refused_by` refused, and starts lock-outs.
    pub fn charge_refused(&mut self, now: Time, request: Request, refused_by: LimitId) {
        let spends = self.stacking != Stacking::Atomic;
        let reached = if self.stacking == Stacking::Chain { refused_by.index() + 1 } else { self.limits.len() };
        for (index, budgets) in self.limits[..reached].iter_mut().enumerate() {
            if !spends && budgets.limit.block.is_none() {
                continue;
            }
            let refuses = index == refused_by.index()
                || (self.stacking != Stacking::Chain && budgets.ready_at(now, request) > now);
            if refuses {
                budgets.lock_out(now, request);
            }
            if spends && !budgets.counts_in_flight() && (!refuses || budgets.limit.counts_refused) {
                budgets.charge(now, request);
            }
        }
    }

    /// An admitted attempt has been answered, which frees its place under concurrency limits.
    pub fn release(&mut self, request: Request) {
        for budgets in self.limits.iter_mut().filter(|budgets| budgets.counts_in_flight()) {
            budgets.release(request);
        }
    }

    /// Decides on an attempt as the server does, and counts it.
    pub fn attempt(&mut self, now: Time, request: Request) -> Result<(), Refused> {
        let Some(Refusal { limit, until }) = self.assess(now, request) else {
            self.charge(now, request);
            return Ok(());
        };
        if self.waits_are_plain && until != Time::NEVER {
            return Err(Refused { limit, wait: until - now });
        }
        self.charge_refused(now, request, limit);
        let wait = self.limits[limit.index()].limit.retry_after.unwrap_or_else(|| {
            // A limit with a fixed wait speaks only for itself.
            let computed = self.limits.iter().filter(|budgets| budgets.limit.retry_after.is_none());
            let waits = computed.map(|budgets| wait_until(budgets.ready_at(now, request), now));
            waits.max().unwrap_or_default()
        });
        Err(Refused { limit, wait })
    }

    /// The budget and the units that the request spends under a limit, if that limit counts it.
    pub fn claim(&self, limit: LimitId, request: Request) -> Option<(BudgetKey, u64)> {
        self.limits[limit.index()].claims.of(request)
    }

    /// The units that count against one budget's ceiling now.
    pub fn used(&self, limit: LimitId, now: Time, budget: BudgetKey) -> u64 {
        self.limits[limit.index()].used(now, budget)
    }

    /// What rate-limit headers say of a limit, if it counts the request.
    pub fn budget_state(&self, limit: LimitId, now: Time, request: Request) -> Option<BudgetState> {
        let budgets = &self.limits[limit.index()];
        let (key, _) = budgets.claims.of(request)?;
        let capacity = budgets.limit.quota.capacity();
        let is_locked_out = budgets.room_at(now, key, 1) > now;
        let remaining = if is_locked_out { 0 } else { capacity.saturating_sub(budgets.used(now, key)) };
        let until_room_for = |units: u64| wait_until(budgets.room_at(now, key, units.min(capacity)), now);
        Some(BudgetState {
            limit,
            capacity,
            remaining,
            next_in: until_room_for(remaining + 1),
            full_in: until_room_for(capacity),
        })
    }
}

/// The wait to announce: a second when room depends on an answer, whose time nobody knows.
fn wait_until(ready: Time, now: Time) -> Span {
    if ready == Time::NEVER { Span::SECOND } else { ready - now }
}
