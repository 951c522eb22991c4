//! A limit on every stretch of one period, kept as a log of what was spent and when.

use std::collections::VecDeque;

use crate::model::time::{Rate, Span, Time};

/// What was spent when, oldest first, with running totals so that any stretch is two binary searches.
#[derive(Clone, Debug, Default)]
pub struct Spending {
    entries: VecDeque<(Time, u64)>,
    forgotten: u64,
    total: u64,
}

impl Spending {
    /// Entries in one `grain` of time merge into the later one, which bounds their number.
    /// A time before the last entry's counts as that entry's.
    #[inline(always)]
    pub fn add(&mut self, time: Time, units: u64, grain: Span) {
        self.total += units;
        let (total, is_new) = (self.total, self.entries.capacity() == 0);
        match self.entries.back_mut() {
            Some(last) if time <= last.0 || (grain > Span::ZERO && time.floor(grain) <= last.0) => {
                *last = (time.max(last.0), total);
            }
            // Among very many keys, most never have a second entry.
            None if is_new => self.entries = [(time, total)].into(),
            _ => self.entries.push_back((time, total)),
        }
    }

    /// Drops the oldest entries for as long as `is_stale` says so, given an entry's time and the units since.
    pub fn forget(&mut self, is_stale: impl Fn(Time, u64) -> bool) {
        while let Some(&(time, running)) = self.entries.front()
            && is_stale(time, self.total - running)
        {
            self.forgotten = running;
            self.entries.pop_front();
        }
    }

    /// The units spent at `from` or later.
    pub fn since(&self, from: Time) -> u64 {
        if self.entries.front().is_none_or(|&(time, _)| time >= from) {
            return self.total - self.forgotten;
        }
        // A busy log has dropped nearly all that is stale, and a search of it would miss the cache at every step.
        let near_front = self.entries.iter().take(8).position(|&(time, _)| time >= from);
        let older = near_front.unwrap_or_else(|| self.entries.partition_point(|&(time, _)| time < from));
        self.total - older.checked_sub(1).map_or(self.forgotten, |last| self.entries[last].1)
    }

    /// The time of the newest entry that must leave before at most `kept` units remain.
    #[inline]
    pub(super) fn last_to_leave(&self, kept: u64) -> Option<Time> {
        let must_leave = self.total.checked_sub(kept).filter(|&running| running > self.forgotten)?;
        // A full log is the common case, and there only the oldest entry has to go.
        let at = match self.entries.front() {
            Some(&(_, running)) if running >= must_leave => 0,
            _ => self.entries.partition_point(|&(_, running)| running < must_leave),
        };
        self.entries.get(at).map(|&(time, _)| time)
    }

    pub fn times(&self) -> impl Iterator<Item = Time> {
        self.entries.iter().map(|&(time, _)| time)
    }
}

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

    pub fn charge(&mut self, now: Time, units: u64) {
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
