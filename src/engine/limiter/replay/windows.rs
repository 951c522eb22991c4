//! The places where a fixed window that opens with a request can lie.
//!
//! A request near a window's end either closed that window or opened the next, and every later window follows from
//! which. Both readings are kept until an outcome rules one out.

use smallvec::{SmallVec, smallvec};

use super::Instants;
use super::budget::Counted;
use crate::model::time::{Rate, Span, Time};

/// Beyond this many readings, neighbours are merged, which only widens what they allow.
const MOST_READINGS: usize = 8;

#[derive(Clone, Copy, Debug)]
struct Window {
    ends: Instants,
    least: u64,
    most: u64,
    /// The window before it can have been full until then.
    earlier_full_until: Time,
}

impl Window {
    fn merge(&mut self, other: &Self) {
        self.ends =
            Instants { first: self.ends.first.min(other.ends.first), last: self.ends.last.max(other.ends.last) };
        (self.least, self.most) = (self.least.min(other.least), self.most.max(other.most));
        self.earlier_full_until = self.earlier_full_until.max(other.earlier_full_until);
    }
}

type Readings = SmallVec<[Window; 2]>;

#[derive(Clone, Debug)]
pub struct Windows {
    limit: u64,
    period: Span,
    /// Never empty.
    readings: Readings,
    /// The last attempt was refused, and whether that went unexplained.
    after_refusal: Option<bool>,
}

impl Windows {
    pub fn new(rate: Rate) -> Self {
        let ends = Instants { first: Time::EPOCH, last: Time::EPOCH };
        let none_yet = Window { ends, least: 0, most: 0, earlier_full_until: Time::EPOCH };
        Self { limit: rate.count(), period: rate.period(), readings: smallvec![none_yet], after_refusal: None }
    }

    /// The least that can be in use.
    pub fn least(&self, now: Time) -> u64 {
        self.readings.iter().map(|window| if now < window.ends.first { window.least } else { 0 }).min().unwrap_or(0)
    }

    /// The first instant, from `now` on, at which there can be room.
    pub fn ready_at(&self, now: Time, units: u64) -> Time {
        let ready = |window: &Window| if window.least + units > self.limit { now.max(window.ends.first) } else { now };
        if units > self.limit { Time::NEVER } else { self.readings.iter().map(ready).min().unwrap_or(now) }
    }

    fn is_full(&self, window: &Window, when: Instants, units: u64) -> bool {
        when.first < window.ends.last && window.most + units > self.limit
    }

    pub fn may_refuse(&self, when: Instants, units: u64) -> bool {
        let refuses = |window: &Window| self.is_full(window, when, units) || when.first < window.earlier_full_until;
        units > self.limit || self.readings.iter().any(refuses)
    }

    pub fn note_refusal(&mut self, when: Instants, units: u64, is_sole_cause: bool, is_unexplained: bool) {
        self.after_refusal = Some(is_unexplained || self.after_refusal == Some(true));
        let refusing = self.readings.iter().filter_map(|window| {
            let ends = Instants { first: window.ends.first.max(when.first), ..window.ends };
            let by_earlier = (when.first < window.earlier_full_until).then_some(*window);
            by_earlier.or_else(|| self.is_full(window, when, units).then_some(Window { ends, ..*window }))
        });
        let refusing: Readings = refusing.collect();
        if is_sole_cause && !refusing.is_empty() {
            self.readings = refusing;
        }
    }

    /// Counts an attempt, and says whether there can have been room for it.
    pub fn count(&mut self, when: Instants, units: u64, counted: Counted) -> bool {
        let mut next = Readings::new();
        for window in &self.readings {
            let is_in_earlier = when.first < window.earlier_full_until && counted != Counted::Admitted;
            let untouched = (counted == Counted::Perhaps || is_in_earlier).then_some(*window);
            let opened = self.opening(window, when, units).filter(|_| counted != Counted::Refused);
            for reading in [untouched, self.staying(window, when, units, counted), opened].into_iter().flatten() {
                self.keep(&mut next, reading);
            }
        }
        let had_room = !next.is_empty();
        if !had_room {
            let forced = |window: &Window| Window { least: window.least + units, most: window.most + units, ..*window };
            next = self.readings.iter().map(forced).collect();
        }
        // Once the readings have been wrong, as in a log that starts within a window, the first success after a
        // refusal shows where the server's window really opens.
        if counted == Counted::Admitted && self.after_refusal.take().is_some_and(|unexplained| unexplained || !had_room)
        {
            let ends = Instants { first: when.first + self.period, last: when.last + self.period };
            self.keep(&mut next, Window { ends, least: units, most: units, earlier_full_until: Time::EPOCH });
        }
        self.readings = next;
        had_room && units <= self.limit
    }

    /// The reading in which the attempt falls within `window`.
    fn staying(&self, window: &Window, when: Instants, units: u64, counted: Counted) -> Option<Window> {
        let ends =
            Instants { first: window.ends.first.max(when.first), last: window.ends.last.min(when.last + self.period) };
        let (least, most) = (window.least + units, window.most + units);
        let stays = Window { ends, least, most, ..*window };
        match counted {
            _ if when.first >= window.ends.last || ends.first > ends.last => None,
            Counted::Admitted => (least <= self.limit).then_some(Window { most: most.min(self.limit), ..stays }),
            _ => Some(stays),
        }
    }

    /// The reading in which the attempt opens the window after `window`.
    fn opening(&self, window: &Window, when: Instants, units: u64) -> Option<Window> {
        let was_full = window.most + units > self.limit;
        (when.last >= window.ends.first).then(|| Window {
            ends: Instants { first: when.first.max(window.ends.first) + self.period, last: when.last + self.period },
            least: units,
            most: units,
            earlier_full_until: if was_full { window.ends.last.min(when.last) } else { window.earlier_full_until },
        })
    }

    fn keep(&self, readings: &mut Readings, new: Window) {
        let apart = |kept: &Window| kept.ends.first.apart(new.ends.first).nanos();
        let is_crowded = readings.len() >= MOST_READINGS;
        let is_same_window = |kept: &Window| {
            kept.ends.first <= new.ends.last
                && new.ends.first <= kept.ends.last
                && apart(kept) < self.period.nanos() / 2
        };
        match readings.iter_mut().filter(|kept| is_crowded || is_same_window(kept)).min_by_key(|kept| apart(kept)) {
            Some(kept) => kept.merge(&new),
            None => readings.push(new),
        }
    }
}
