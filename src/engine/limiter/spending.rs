//! What was spent when.

use std::collections::VecDeque;

use crate::model::time::{Span, Time};

/// Entries, oldest first, with running totals so that any stretch is two binary searches.
#[derive(Clone, Debug, Default)]
pub struct Spending {
    times: VecDeque<Time>,
    /// The total after each entry. Empty while each has one unit, which halves what many keys keep in the cache.
    totals: VecDeque<u64>,
    forgotten: u64,
    total: u64,
    /// The last of `times`, which among many keys is seldom in the cache.
    newest: Time,
}

impl Spending {
    /// Entries in one `grain` of time merge into the later one, which bounds their number.
    /// A time before the last entry's counts as that entry's.
    #[inline(always)]
    pub fn add(&mut self, time: Time, units: u64, grain: Span) {
        let joins = |last: Time| time <= last || (grain > Span::ZERO && time.floor(grain) <= last);
        let joined = Some(self.newest).filter(|&last| !self.times.is_empty() && joins(last));
        let needs_totals = units != 1 || joined.is_some() || !self.totals.is_empty();
        if needs_totals && self.totals.is_empty() {
            self.totals.extend(self.forgotten + 1..=self.total);
        }
        if joined.is_some() {
            self.times.pop_back();
            self.totals.pop_back();
        }
        self.total += units;
        self.newest = joined.map_or(time, |last| last.max(time));
        push(&mut self.times, self.newest);
        if needs_totals {
            push(&mut self.totals, self.total);
        }
    }

    /// Adds one unit to a log of single units that keeps its last `most`, if that needs no entry read and no more room.
    #[inline(always)]
    pub(super) fn add_in_place(&mut self, time: Time, most: u64) -> bool {
        let is_full = self.times.len() as u64 == most;
        let fits =
            self.totals.is_empty() && time > self.newest && (is_full || self.times.len() < self.times.capacity());
        if fits {
            self.forgotten += u64::from(is_full && self.times.pop_front().is_some());
            self.times.push_back(time);
            (self.total, self.newest) = (self.total + 1, time);
        }
        fits
    }

    #[inline]
    fn total_after(&self, entry: usize) -> u64 {
        self.totals.get(entry).copied().unwrap_or(self.forgotten + entry as u64 + 1)
    }

    /// Drops the oldest entries for as long as `is_stale` says so, given an entry's time and the units since.
    #[inline]
    pub fn forget(&mut self, is_stale: impl Fn(Time, u64) -> bool) {
        while let Some(&time) = self.times.front()
            && is_stale(time, self.total - self.total_after(0))
        {
            self.forgotten = self.total_after(0);
            self.times.pop_front();
            self.totals.pop_front();
        }
    }

    /// The units spent at `from` or later.
    pub fn since(&self, from: Time) -> u64 {
        // A busy log has dropped nearly all that is stale, and a search of it would miss the cache at every step.
        let near_front = (0..8).find(|&entry| self.times.get(entry).is_none_or(|&time| time >= from));
        let older = near_front.unwrap_or_else(|| self.times.partition_point(|&time| time < from));
        self.total - older.checked_sub(1).map_or(self.forgotten, |last| self.total_after(last))
    }

    /// The time of the newest entry that must leave before at most `kept` units remain.
    #[inline]
    pub(super) fn last_to_leave(&self, kept: u64) -> Option<Time> {
        let must_leave = self.total.checked_sub(kept).filter(|&running| running > self.forgotten)?;
        let entry = match self.totals.front() {
            None => (must_leave - self.forgotten - 1) as usize,
            // A full log is the common case, and there only the oldest entry has to go.
            Some(&running) if running >= must_leave => 0,
            Some(_) => self.totals.partition_point(|&running| running < must_leave),
        };
        self.times.get(entry).copied()
    }

    pub fn times(&self) -> impl Iterator<Item = Time> {
        self.times.iter().copied()
    }
}

/// Grows by half, from one: among very many keys, most never have a second entry.
#[inline(always)]
fn push<T>(list: &mut VecDeque<T>, item: T) {
    if list.len() == list.capacity() {
        list.reserve_exact(list.len() / 2 + 1);
    }
    list.push_back(item);
}
