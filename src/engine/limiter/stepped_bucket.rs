//! A bucket that gets a period's tokens all at once.

use super::Spending;
use super::fixed_window::Phase;
use crate::model::time::{Rate, Span, Time};

#[derive(Clone, Debug)]
pub struct SteppedBucket {
    rate: Rate,
    burst: u64,
    phase: Phase,
    /// The first step after the last charge.
    next_step: Time,
    spent: u64,
}

impl SteppedBucket {
    /// Steps that began with a request keep their times until the bucket has been unused for this long.
    const FORGOTTEN_AFTER: Span = Span::DAY;

    pub const fn new(rate: Rate, burst: u64, phase: Phase) -> Self {
        Self { rate, burst, phase, next_step: Time::EPOCH, spent: 0 }
    }

    fn steps_by(&self, now: Time) -> u64 {
        if now < self.next_step { 0 } else { (now - self.next_step).nanos() / self.rate.period().nanos() + 1 }
    }

    pub fn ready_at(&self, now: Time, units: u64) -> Time {
        let Some(spare) = self.burst.checked_sub(units) else { return Time::NEVER };
        match self.spent.saturating_sub(spare).div_ceil(self.rate.count()) {
            0 => now,
            steps => now.max(self.next_step + self.rate.period() * (steps - 1)),
        }
    }

    #[inline(never)]
    pub fn charge(&mut self, now: Time, units: u64) {
        let (period, spent) = (self.rate.period(), (self.used(now) + units).min(self.burst));
        self.next_step = if self.is_idle(now) {
            self.phase.start(now, period) + period
        } else {
            self.next_step + period * self.steps_by(now)
        };
        self.spent = spent;
    }

    pub fn used(&self, now: Time) -> u64 {
        self.spent.saturating_sub(self.steps_by(now).saturating_mul(self.rate.count()))
    }

    pub fn is_idle(&self, now: Time) -> bool {
        let keeps_its_steps = self.phase == Phase::FirstRequest && self.spent > 0;
        self.used(now) == 0 && (!keeps_its_steps || now >= self.next_step + Self::FORGOTTEN_AFTER)
    }
}

/// Admits only what a stepped bucket would admit wherever its steps fall: each token comes back a whole period after
/// it was spent, and no more than the rate's count come back in any period.
#[derive(Clone, Debug)]
pub struct LateSteps {
    rate: Rate,
    burst: u64,
    returns: Spending,
}

impl LateSteps {
    const ENTRIES_PER_PERIOD: u64 = 1024;

    pub fn new(rate: Rate, burst: u64) -> Self {
        Self { rate, burst, returns: Spending::default() }
    }

    pub fn ready_at(&self, now: Time, units: u64) -> Time {
        let Some(kept) = self.burst.checked_sub(units) else { return Time::NEVER };
        self.returns.last_to_leave(kept).map_or(now, |time| time.max(now))
    }

    pub fn charge(&mut self, now: Time, units: u64) {
        let (count, period) = (self.rate.count(), self.rate.period());
        self.returns.forget(|time, _| time + period <= now);
        // A bucket gets no emptier than empty.
        let mut left = units.min(self.burst);
        while left > 0 {
            let part = left.min(count);
            let from = self.returns.last_to_leave(count - part).map_or(now, |time| time.max(now));
            self.returns.add(from + period, part, Span::from_nanos(period.nanos() / Self::ENTRIES_PER_PERIOD));
            left -= part;
        }
    }

    pub fn used(&self, now: Time) -> u64 {
        self.returns.since(now + Span::from_nanos(1))
    }
}
