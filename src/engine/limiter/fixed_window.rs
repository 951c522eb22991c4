//! A count that resets when its window ends.

use jiff::ToSpan;
use jiff::tz::TimeZone;

use crate::model::policy::CalendarUnit;
use crate::model::time::{Span, Time};

/// Where periods start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    FirstRequest,
    /// This long after the clock's.
    Clock(Span),
}

impl Phase {
    /// The start of the period that an attempt at `now` opens.
    pub fn start(self, now: Time, period: Span) -> Time {
        match self {
            Self::FirstRequest => now,
            Self::Clock(offset) => (now - offset).floor(period) + offset,
        }
    }
}

/// What decides where a window ends.
#[derive(Clone, Debug)]
pub enum Boundary {
    Period(Span, Phase),
    Calendar(CalendarUnit, TimeZone),
}

impl Boundary {
    #[inline(never)]
    fn after(&self, now: Time) -> Time {
        match self {
            Self::Period(period, phase) => phase.start(now, *period) + *period,
            Self::Calendar(unit, zone) => calendar_end(now, *unit, zone).map_or(Time::NEVER, Time::from),
        }
    }
}

fn calendar_end(now: Time, unit: CalendarUnit, zone: &TimeZone) -> Result<jiff::Timestamp, jiff::Error> {
    let local = now.timestamp().to_zoned_datetime(zone.clone());
    let next_day = match unit {
        CalendarUnit::Hour => {
            let into_hour = local.minute().minutes().seconds(local.second()).nanoseconds(local.subsec_nanosecond());
            return local.timestamp().checked_sub(into_hour)?.checked_add(1.hour());
        }
        CalendarUnit::Day => local.date().tomorrow()?,
        CalendarUnit::Month => local.date().last_of_month().tomorrow()?,
    };
    Ok(next_day.to_zoned_datetime(zone.clone())?.timestamp())
}

#[derive(Clone, Debug)]
pub struct FixedWindow {
    limit: u64,
    boundary: Boundary,
    ends: Time,
    count: u64,
}

impl FixedWindow {
    pub const fn new(limit: u64, boundary: Boundary) -> Self {
        Self { limit, boundary, ends: Time::EPOCH, count: 0 }
    }

    pub fn ready_at(&self, now: Time, units: u64) -> Time {
        if units > self.limit {
            Time::NEVER
        } else if self.used(now) + units <= self.limit {
            now
        } else {
            self.ends
        }
    }

    pub fn charge(&mut self, now: Time, units: u64) {
        if now >= self.ends {
            (self.ends, self.count) = (self.boundary.after(now), 0);
        }
        self.count = self.count.saturating_add(units);
    }

    pub fn used(&self, now: Time) -> u64 {
        if now < self.ends { self.count } else { 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn end(unit: CalendarUnit, zone: &str, now: &str) -> String {
        let boundary = Boundary::Calendar(unit, TimeZone::get(zone).unwrap());
        boundary.after(now.parse().unwrap()).timestamp().to_string()
    }

    #[test]
    fn calendar_windows_end_in_their_own_zone() {
        assert_eq!(end(CalendarUnit::Hour, "Asia/Kolkata", "2027-01-01T10:45:10.5Z"), "2027-01-01T11:30:00Z");
        assert_eq!(end(CalendarUnit::Month, "UTC", "2028-02-29T23:59:59Z"), "2028-03-01T00:00:00Z");
        // The clocks go forward that night, so the day has 23 hours.
        assert_eq!(end(CalendarUnit::Day, "America/New_York", "2027-03-14T05:00:00Z"), "2027-03-15T04:00:00Z");
    }
}
