//! The times of one log, however they are spelled, and how precise they are.

mod dates;
mod zones;

pub use dates::DateOrder;
use dates::{DateReader, is_afternoon, split_at_clock, time_of_day};
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::Offset;
use zones::ZoneReader;
pub use zones::offset;

use super::number::{Decimal, TimeUnit};
use super::{Options, RowError};
use crate::model::time::{Span, Time};

/// What numbers too small to be a Unix time count.
#[derive(Clone, Copy)]
enum SmallTimes {
    SpreadsheetDays,
    SinceStart,
}

const UNREADABLE: RowError = RowError::Unreadable("its time cannot be read");
const UNKNOWN_WORD: RowError =
    RowError::Unreadable("its time has a word that is not known, and may mean the afternoon");

/// 2000 to 2099 as a spreadsheet numbers days, and the number that it gives 1970-01-01.
const SPREADSHEET_DAYS: std::ops::Range<u64> = 36_526..73_051;
const SPREADSHEET_EPOCH: u64 = 25_569;

/// How the times have run so far.
#[derive(Clone, Copy, Default)]
struct RowOrder {
    /// The epoch until a time has been read.
    last: Time,
    /// Steps forward in time less steps back.
    direction: i64,
}

/// Reads the times of one file.
pub struct Clock<'a> {
    options: &'a Options,
    dates: DateReader,
    zones: ZoneReader<'a>,
    small_times: Option<SmallTimes>,
    order: RowOrder,
    finest_step: Span,
    /// Whether any time falls between whole seconds.
    pub has_fractions: bool,
    repeats: u64,
}

impl<'a> Clock<'a> {
    /// Where a log that counts from its own start is put: 2000-01-01.
    const ARBITRARY_START: Time = Time::from_nanos(946_684_800_000_000_000);
    /// This many repeated whole seconds show that the `.000` after them is padding.
    const PADDING_REPEATS: u64 = 20;

    pub fn new(options: &'a Options) -> Self {
        Self {
            options,
            dates: DateReader::new(options.date_order),
            zones: ZoneReader::new(options.zone.as_ref()),
            small_times: None,
            order: RowOrder::default(),
            finest_step: Span::MAX,
            has_fractions: false,
            repeats: 0,
        }
    }

    /// `unit` is what the column's name says of a plain number.
    pub fn read(&mut self, text: &str, unit: Option<TimeUnit>) -> Result<Time, RowError> {
        let (time, step) = match (&self.options.time_format, Decimal::parse(text)) {
            (Some(format), _) => self.read_by_format(text, format)?,
            (None, Some(number)) => self.read_number(number, unit).ok_or(UNREADABLE)?,
            (None, None) => self.read_text(text)?,
        };
        if time == Time::EPOCH || time > Time::EPOCH + Span::DAY * (366 * 230) {
            return Err(RowError::Unreadable("its time is not between 1970 and 2200"));
        }
        self.finest_step = self.finest_step.min(step);
        self.has_fractions = self.has_fractions || time.floor(Span::SECOND) != time;
        self.repeats += u64::from(time == self.order.last);
        self.order.direction += if self.order.last == Time::EPOCH { 0 } else { time.cmp(&self.order.last) as i64 };
        self.order.last = time;
        Ok(time)
    }

    /// How far a time can be off. The finest spelling counts, since many writers drop trailing zeros.
    pub fn precision(&self) -> Span {
        let is_padded = !self.has_fractions && self.repeats >= Self::PADDING_REPEATS;
        if is_padded { self.finest_step.max(Span::SECOND) } else { self.finest_step }
    }

    /// What was taken for granted in reading the times.
    pub const fn assumption(&self) -> Option<&'static str> {
        match self.small_times {
            Some(SmallTimes::SpreadsheetDays) => {
                Some("Times are read as a spreadsheet's day numbers, in UTC or --zone.")
            }
            Some(SmallTimes::SinceStart) => Some("Times are read as counted from the log's start, dated 2000-01-01."),
            None => self.zones.assumption(),
        }
    }

    /// A Unix time of our era has 10, 13, 16 or 19 digits, by its unit.
    fn read_number(&mut self, number: Decimal, unit: Option<TimeUnit>) -> Option<(Time, Span)> {
        let by_size = match number.magnitude() {
            Some(18) => TimeUnit::Nanos,
            Some(15) => TimeUnit::Micros,
            Some(12) => TimeUnit::Millis,
            Some(9) => TimeUnit::Seconds,
            _ => return self.read_small_number(number, unit),
        };
        Some((Time::EPOCH + number.span(by_size), number.step(by_size)))
    }

    fn read_small_number(&mut self, number: Decimal, unit: Option<TimeUnit>) -> Option<(Time, Span)> {
        // Among real dates a small number is damage, such as a line cut short.
        if self.small_times.is_none() && self.order.last != Time::EPOCH {
            return None;
        }
        let is_this_century = unit.is_none() && SPREADSHEET_DAYS.contains(&number.whole());
        let unit = unit.unwrap_or(TimeUnit::Seconds);
        let (span, step) = (number.span(unit), number.step(unit));
        if span > Span::DAY * 366 {
            return None;
        }
        let first_guess = if is_this_century { SmallTimes::SpreadsheetDays } else { SmallTimes::SinceStart };
        match self.small_times.get_or_insert(first_guess) {
            SmallTimes::SinceStart => Some((Self::ARBITRARY_START + span, step)),
            SmallTimes::SpreadsheetDays => {
                let since_1970 = Time::EPOCH + (span - Span::from_secs(SPREADSHEET_EPOCH)) * 86_400;
                let local = Offset::UTC.to_datetime(since_1970.timestamp());
                Some((self.zones.in_given_zone(local, self.order).ok()?, (step * 86_400).max(Span::from_millis(1))))
            }
        }
    }

    fn read_by_format(&mut self, text: &str, format: &str) -> Result<(Time, Span), RowError> {
        let parts = BrokenDownTime::parse(format, text).map_err(|_| UNREADABLE)?;
        let step = match (parts.subsec_nanosecond(), parts.second()) {
            (Some(_), _) => Span::from_millis(1),
            (None, Some(_)) => Span::SECOND,
            (None, None) => parts.timestamp().map_or(Span::MINUTE, |_| Span::SECOND),
        };
        match parts.to_timestamp() {
            Ok(time) => Ok((time.into(), step)),
            Err(_) => Ok((self.zones.in_given_zone(parts.to_datetime().map_err(|_| UNREADABLE)?, self.order)?, step)),
        }
    }

    fn read_text(&mut self, text: &str) -> Result<(Time, Span), RowError> {
        let (date, clock, after) = split_at_clock(text).ok_or(UNREADABLE)?;
        let (mut zone, mut year, mut afternoon) = ("", None, None);
        let mut words = after.split_whitespace();
        while let Some(word) = words.next() {
            match word.as_bytes() {
                [b'1' | b'2', _, _, _] => year = Some(word),
                [b'Z' | b'+' | b'-', ..] if zone.is_empty() => zone = word,
                // Spanish has a space within `p. m.`
                [half @ (b'a' | b'p'), b'.'] if words.next().is_some() => afternoon = Some(*half == b'p'),
                _ if let Some(half) = is_afternoon(word) => afternoon = Some(half),
                _ if zone.is_empty() => zone = word,
                _ => {}
            }
        }
        let (date, said_before) = match year {
            Some(year) => self.dates.read(&format!("{date} {year}"))?,
            None => self.dates.read(date)?,
        };
        let (time, step) = time_of_day(clock, afternoon.or(said_before)).ok_or(UNREADABLE)?;
        Ok((self.zones.in_zone(date.to_datetime(time), zone, self.order)?, step))
    }
}

/// Whether a word after a time of day is part of it: a half of the day, an offset or a zone.
pub fn qualifies_a_time(word: &str) -> bool {
    word.len() <= "GMT+05:30".len() && (zones::is_zone(word) || is_afternoon(word).is_some())
}
