//! A limit on every stretch of one period, kept as a log of what was spent and when.

use super::Spending;
use crate::model::time::{Rate, Span, Time};

#[derive(Clone, Debug)]
pub struct SlidingLog {
    rate: Rate,
    spending: Spending,
}

impl SlidingLog {
    /// Up to this count the log is exact. Above it, memory matters more: a unit may then come back
    /// late by up to this fraction of the period, and never early.
    const EXACT_UP_TO: u64 = 4096;

    pub fn new(rate: Rate) -> Self {
        Self { rate, spending: Spending::default() }
    }

    pub fn ready_at(&self, now: Time, units: u64) -> Time {
        let Some(kept) = self.rate.count().checked_sub(units) else { return Time::NEVER };
        self.spending.last_to_leave(kept).map_or(now, |time| now.max(time + self.rate.period()))
    }

    #[inline(always)]
    pub fn charge(&mut self, now: Time, units: u64) {
        let limit = self.rate.count();
        if !(units == 1 && limit <= Self::EXACT_UP_TO && self.spending.add_in_place(now, limit)) {
            self.charge_and_tidy(now, units);
        }
    }

    #[inline(never)]
    fn charge_and_tidy(&mut self, now: Time, units: u64) {
        let (limit, period) = (self.rate.count(), self.rate.period());
        let grain = if limit > Self::EXACT_UP_TO { period.nanos() / Self::EXACT_UP_TO } else { 0 };
        self.spending.add(now, units, Span::from_nanos(grain));
        // A second period is kept because a replay also asks about instants a little before its last charge.
        let stale = now.nanos().checked_sub((period * 2).nanos());
        self.spending.forget(|time, units_since| units_since >= limit || Some(time.nanos()) <= stale);
    }

    pub fn used(&self, now: Time) -> u64 {
        self.spending.since(now + Span::from_nanos(1) - self.rate.period())
    }
}
