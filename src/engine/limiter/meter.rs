//! The counter of one budget, whatever its algorithm.

use super::fixed_window::{Boundary, FixedWindow, Phase};
use super::sliding_counter::SlidingCounter;
use super::sliding_log::SlidingLog;
use super::stepped_bucket::{LateSteps, SteppedBucket};
use super::token_bucket::TokenBucket;
use crate::model::policy::{Algorithm, Anchor, Quota};
use crate::model::time::{Rate, Time};

/// With no further charge, a meter that admits something at one instant admits it at every later one.
#[derive(Clone, Debug)]
pub enum Meter {
    TokenBucket(TokenBucket),
    SteppedBucket(SteppedBucket),
    LateSteps(LateSteps),
    FixedWindow(FixedWindow),
    SlidingLog(SlidingLog),
    SlidingCounter(SlidingCounter),
    InFlight { most: u64, count: u64 },
}

impl Meter {
    /// An unspent budget.
    pub fn new(quota: &Quota) -> Self {
        match *quota {
            Quota::Rate { rate, algorithm, anchor, offset, is_stepped, .. } => {
                let phase = if anchor == Anchor::Clock { Phase::Clock(offset) } else { Phase::FirstRequest };
                match algorithm.unwrap_or(Algorithm::SlidingLog) {
                    Algorithm::TokenBucket if is_stepped => {
                        Self::SteppedBucket(SteppedBucket::new(rate, quota.capacity(), phase))
                    }
                    Algorithm::TokenBucket => Self::TokenBucket(TokenBucket::new(rate, quota.capacity())),
                    Algorithm::FixedWindow => {
                        Self::FixedWindow(FixedWindow::new(rate.count(), Boundary::Period(rate.period(), phase)))
                    }
                    Algorithm::SlidingLog => Self::SlidingLog(SlidingLog::new(rate)),
                    Algorithm::SlidingCounter => Self::SlidingCounter(SlidingCounter::new(rate, phase)),
                }
            }
            Quota::Calendar { count, unit, ref zone } => {
                Self::FixedWindow(FixedWindow::new(count, Boundary::Calendar(unit, zone.clone())))
            }
            Quota::Concurrent { most } => Self::InFlight { most, count: 0 },
        }
    }

    /// For a client: admits only what a stepped bucket would, wherever the server's steps fall.
    pub fn late_steps(rate: Rate, burst: u64) -> Self {
        Self::LateSteps(LateSteps::new(rate, burst))
    }

    /// The first instant, from `now` on, at which `units` fit. [`Time::NEVER`] if time alone cannot make room.
    pub fn ready_at(&self, now: Time, units: u64) -> Time {
        match self {
            Self::TokenBucket(meter) => meter.ready_at(now, units),
            Self::SteppedBucket(meter) => meter.ready_at(now, units),
            Self::LateSteps(meter) => meter.ready_at(now, units),
            Self::FixedWindow(meter) => meter.ready_at(now, units),
            Self::SlidingLog(meter) => meter.ready_at(now, units),
            Self::SlidingCounter(meter) => meter.ready_at(now, units),
            Self::InFlight { most, count } if count + units <= *most => now,
            Self::InFlight { .. } => Time::NEVER,
        }
    }

    /// Spends `units`, whether or not they fit.
    #[inline(always)]
    pub fn charge(&mut self, now: Time, units: u64) {
        match self {
            Self::SlidingLog(meter) => meter.charge(now, units),
            Self::TokenBucket(meter) => meter.charge(now, units),
            Self::FixedWindow(meter) => meter.charge(now, units),
            Self::SteppedBucket(meter) => meter.charge(now, units),
            Self::LateSteps(meter) => meter.charge(now, units),
            Self::SlidingCounter(meter) => meter.charge(now, units),
            Self::InFlight { count, .. } => *count += units,
        }
    }

    /// An attempt has been answered. Only a concurrency limit gets anything back.
    pub const fn release(&mut self, units: u64) {
        if let Self::InFlight { count, .. } = self {
            *count = count.saturating_sub(units);
        }
    }

    /// The units that count against the ceiling now. Counted refusals can take this past it.
    #[inline(always)]
    pub fn used(&self, now: Time) -> u64 {
        match self {
            Self::TokenBucket(meter) => meter.used(now),
            Self::SteppedBucket(meter) => meter.used(now),
            Self::LateSteps(meter) => meter.used(now),
            Self::FixedWindow(meter) => meter.used(now),
            Self::SlidingLog(meter) => meter.used(now),
            Self::SlidingCounter(meter) => meter.used(now),
            Self::InFlight { count, .. } => *count,
        }
    }

    /// Whether it would behave from now on exactly as an unspent one.
    pub fn is_idle(&self, now: Time) -> bool {
        match self {
            Self::SlidingCounter(meter) => meter.is_idle(now),
            Self::SteppedBucket(meter) => meter.is_idle(now),
            _ => self.used(now) == 0,
        }
    }
}
