//! The times of one log, however they are spelled, and how precise they are.

use std::str::FromStr;

use jiff::civil::{self, Date};
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::{Offset, TimeZone};

use super::number::{Decimal, TimeUnit};
use super::{Options, Trouble};
use crate::model::time::{Span, Time};

/// Which comes first in a date such as 01/02/2027.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DateOrder {
    Dmy,
    Mdy,
    Ymd,
}

impl FromStr for DateOrder {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name.to_lowercase().as_str() {
            "dmy" => Ok(Self::Dmy),
            "mdy" => Ok(Self::Mdy),
            "ymd" => Ok(Self::Ymd),
            _ => Err("write dmy, mdy or ymd"),
        }
    }
}

/// What numbers too small to be a Unix time count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum SmallTimes {
    SpreadsheetDays,
    SinceStart,
}

/// The hours ahead of UTC of the zones that an abbreviation settles. CST, IST and BST each stand for several.
const ABBREVIATIONS: [(i8, &str); 15] = [
    (-10, "HST"),
    (-8, "PST"),
    (-7, "PDT MST"),
    (-6, "MDT"),
    (-5, "EST CDT"),
    (-4, "EDT"),
    (0, "WET"),
    (1, "CET WEST MEZ"),
    (2, "CEST EET MESZ SAST"),
    (3, "EEST MSK"),
    (9, "JST KST"),
    (10, "AEST"),
    (11, "AEDT"),
    (12, "NZST"),
    (13, "NZDT"),
];

const UNREADABLE: Trouble = Trouble::Line("its time cannot be read");
const UNKNOWN_WORD: Trouble = Trouble::Line("its time has a word that is not known, and may mean the afternoon");

/// Reads the times of one file.
#[derive(Debug)]
pub struct Clock<'a> {
    options: &'a Options,
    order: Option<DateOrder>,
    counting: Option<SmallTimes>,
    assumed_utc: bool,
    /// Neighbouring rows nearly always share their date.
    last_date: Option<(String, Date, Option<bool>)>,
    last: Time,
    /// Steps forward in time less steps back.
    direction: i64,
    /// An abbreviation that `--zone` does not use, and was taken to stand for.
    abbreviation: Option<String>,
    ordered_repeated_hour: bool,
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

    pub const fn new(options: &'a Options) -> Self {
        Self {
            options,
            order: options.date_order,
            counting: None,
            assumed_utc: false,
            last_date: None,
            last: Time::EPOCH,
            direction: 0,
            abbreviation: None,
            ordered_repeated_hour: false,
            finest_step: Span::MAX,
            has_fractions: false,
            repeats: 0,
        }
    }

    /// `unit` is what the column's name says of a plain number.
    pub fn read(&mut self, text: &str, unit: Option<TimeUnit>) -> Result<Time, Trouble> {
        let (time, step) = match (&self.options.time_format, Decimal::parse(text)) {
            (Some(format), _) => self.formatted(text, format)?,
            (None, Some(number)) => self.counted(number, unit).ok_or(UNREADABLE)?,
            (None, None) => self.spelled(text)?,
        };
        if time == Time::EPOCH || time > Time::EPOCH + Span::DAY * (366 * 230) {
            return Err(Trouble::Line("its time is not between 1970 and 2200"));
        }
        self.finest_step = self.finest_step.min(step);
        self.has_fractions = self.has_fractions || time.floor(Span::SECOND) != time;
        self.repeats += u64::from(time == self.last);
        self.direction += if self.last == Time::EPOCH { 0 } else { time.cmp(&self.last) as i64 };
        self.last = time;
        Ok(time)
    }

    /// How far a time can be off. The finest spelling counts, since many writers drop trailing zeros.
    pub fn precision(&self) -> Span {
        let is_padded = !self.has_fractions && self.repeats >= Self::PADDING_REPEATS;
        if is_padded { self.finest_step.max(Span::SECOND) } else { self.finest_step }
    }

    /// What was taken for granted in reading the times.
    pub const fn assumption(&self) -> Option<&'static str> {
        match self.counting {
            Some(SmallTimes::SpreadsheetDays) => {
                Some("Times are read as a spreadsheet's day numbers, in UTC or --zone.")
            }
            Some(SmallTimes::SinceStart) => Some("Times are read as counted from the log's start, dated 2000-01-01."),
            None if self.ordered_repeated_hour => {
                Some("Times in the hour that repeats when the clocks go back are told apart by the order of the rows.")
            }
            None if self.assumed_utc => Some("Times that name no zone are read as UTC; --zone changes that."),
            None => None,
        }
    }

    fn counted(&mut self, number: Decimal, unit: Option<TimeUnit>) -> Option<(Time, Span)> {
        let by_size = match number.magnitude() {
            Some(18) => TimeUnit::Nanos,
            Some(15) => TimeUnit::Micros,
            Some(12) => TimeUnit::Millis,
            Some(9) => TimeUnit::Seconds,
            _ => return self.counted_otherwise(number, unit),
        };
        Some((Time::EPOCH + number.span(by_size), number.step(by_size)))
    }

    fn counted_otherwise(&mut self, number: Decimal, unit: Option<TimeUnit>) -> Option<(Time, Span)> {
        // Among real dates a small number is damage, such as a line cut short.
        if self.counting.is_none() && self.last != Time::EPOCH {
            return None;
        }
        let is_this_century = unit.is_none() && (36_526..73_051).contains(&number.whole());
        let unit = unit.unwrap_or(TimeUnit::Seconds);
        let (span, step) = (number.span(unit), number.step(unit));
        if span > Span::DAY * 366 {
            return None;
        }
        let first_guess = if is_this_century { SmallTimes::SpreadsheetDays } else { SmallTimes::SinceStart };
        match self.counting.get_or_insert(first_guess) {
            SmallTimes::SinceStart => Some((Self::ARBITRARY_START + span, step)),
            SmallTimes::SpreadsheetDays => {
                let since_1970 = Time::EPOCH + (span - Span::from_secs(25_569)) * 86_400;
                let local = Offset::UTC.to_datetime(since_1970.timestamp());
                Some((self.in_given_zone(local).ok()?, (step * 86_400).max(Span::from_millis(1))))
            }
        }
    }

    fn formatted(&mut self, text: &str, format: &str) -> Result<(Time, Span), Trouble> {
        let parts = BrokenDownTime::parse(format, text).map_err(|_| UNREADABLE)?;
        let step = match (parts.subsec_nanosecond(), parts.second()) {
            (Some(_), _) => Span::from_millis(1),
            (None, Some(_)) => Span::SECOND,
            (None, None) => parts.timestamp().map_or(Span::MINUTE, |_| Span::SECOND),
        };
        match parts.to_timestamp() {
            Ok(time) => Ok((time.into(), step)),
            Err(_) => Ok((self.in_given_zone(parts.to_datetime().map_err(|_| UNREADABLE)?)?, step)),
        }
    }

    fn spelled(&mut self, text: &str) -> Result<(Time, Span), Trouble> {
        let (date, clock, after) = split_at_clock(text).ok_or(UNREADABLE)?;
        let (mut zone, mut year, mut afternoon) = ("", None, None);
        let mut words = after.split_whitespace();
        while let Some(word) = words.next() {
            match word.as_bytes() {
                [b'1' | b'2', _, _, _] => year = Some(word),
                [b'Z' | b'+' | b'-', ..] if zone.is_empty() => zone = word,
                // Spanish has a space within `p. m.`
                [half @ (b'a' | b'p'), b'.'] if words.next().is_some() => afternoon = Some(*half == b'p'),
                _ if is_afternoon(word).is_some() => afternoon = is_afternoon(word),
                _ if zone.is_empty() => zone = word,
                _ => {}
            }
        }
        let (date, said_before) = match year {
            Some(year) => self.date(&format!("{date} {year}"))?,
            None => self.date(date)?,
        };
        let (time, step) = time_of_day(clock, afternoon.or(said_before)).ok_or(UNREADABLE)?;
        Ok((self.in_zone(date.to_datetime(time), zone)?, step))
    }

    /// The date, and whether a word after it says that the time is in the afternoon.
    fn date(&mut self, text: &str) -> Result<(Date, Option<bool>), Trouble> {
        if let Some((_, date, afternoon)) = self.last_date.as_ref().filter(|(last, ..)| last == text) {
            return Ok((*date, *afternoon));
        }
        let after = text.rsplit(|c: char| c.is_ascii_digit()).next().unwrap_or_default();
        let after = after.trim_start_matches(['日', '일']).trim_matches(|c: char| !c.is_alphabetic());
        let afternoon = is_afternoon(after);
        if afternoon.is_none() && !["", "T", "t", "at", "um", "à", "г"].contains(&after) {
            return Err(UNKNOWN_WORD);
        }
        let words = text.split(|c: char| !c.is_alphanumeric());
        let named_month = words.filter_map(month_named).next_back();
        let numerals: Vec<&str> = text.split(|c: char| !c.is_ascii_digit()).filter(|run| !run.is_empty()).collect();
        let numbers: Option<Vec<i16>> = numerals.iter().map(|run| run.parse().ok()).collect();
        let year_first = numerals.first().is_some_and(|run| run.len() == 4);
        let (year, month, day) = match (named_month, numbers.ok_or(UNREADABLE)?.as_slice()) {
            (Some(month), &[year, day]) | (None, &[year, month, day]) if year_first => (year, month, day),
            (Some(month), &[day, year]) => (year, month, day),
            (None, &[first, second, third]) => {
                let may_be_year = numerals[0].len() == 2 && numerals[2].len() <= 2 && third <= 31 && second <= 12;
                match self.order_of(first, second, may_be_year && first != third, text.contains('.'))? {
                    DateOrder::Dmy => (third, second, first),
                    DateOrder::Mdy => (third, first, second),
                    DateOrder::Ymd => (first, second, third),
                }
            }
            (None, []) => return Err(Trouble::Line("its time has no date")),
            _ => return Err(UNREADABLE),
        };
        let small = |number: i16| i8::try_from(number).map_err(|_| UNREADABLE);
        let year = if year < 100 { year + 2000 } else { year };
        let date = Date::new(year, small(month)?, small(day)?).map_err(|_| UNREADABLE)?;
        self.last_date = Some((text.to_owned(), date, afternoon));
        Ok((date, afternoon))
    }

    /// Nobody who writes dates with dots puts the month first.
    fn order_of(&mut self, first: i16, second: i16, may_be_year: bool, is_dotted: bool) -> Result<DateOrder, Trouble> {
        match self.order {
            Some(order) => Ok(order),
            None if may_be_year && first > 12 => Err(Trouble::Log(
                "a date with a year of two digits is ambiguous; pass --date-order ymd if the year comes first, or dmy"
                    .into(),
            )),
            None if first > 12 || (is_dotted && second <= 12) => Ok(*self.order.insert(DateOrder::Dmy)),
            None if second > 12 => Ok(*self.order.insert(DateOrder::Mdy)),
            None if first == second => Ok(DateOrder::Dmy),
            None => Err(Trouble::Log(format!(
                "the date {first:02}/{second:02} is ambiguous; pass --date-order dmy if the day comes first, or mdy"
            ))),
        }
    }

    fn in_zone(&mut self, local: civil::DateTime, zone: &str) -> Result<Time, Trouble> {
        let is_abbreviation = (2..=5).contains(&zone.len()) && zone.bytes().all(|byte| byte.is_ascii_uppercase());
        match offset(zone) {
            Some(offset) => offset.to_timestamp(local).map(Time::from).map_err(|_| UNREADABLE),
            None if zone.is_empty() => self.in_given_zone(local),
            None if is_abbreviation => self.abbreviated(local, zone),
            None => self.in_order(local, &TimeZone::get(zone.trim_matches(['[', ']'])).map_err(|_| UNREADABLE)?),
        }
    }

    /// `CEST` or `CET` says which of the two times is meant when the clocks go back.
    fn abbreviated(&mut self, local: civil::DateTime, name: &str) -> Result<Time, Trouble> {
        let ambiguous =
            || Trouble::Log(format!("the zone {name} is ambiguous; name it with --zone, as in --zone Europe/Berlin"));
        let Some(zone) = &self.options.zone else {
            let (hours, _) = ABBREVIATIONS
                .iter()
                .find(|(_, names)| names.split(' ').any(|own| own == name))
                .ok_or_else(ambiguous)?;
            return Offset::constant(*hours).to_timestamp(local).map(Time::from).map_err(|_| UNREADABLE);
        };
        let [earlier, later] = readings(local, zone)?;
        match [earlier, later].into_iter().find(|time| zone.to_offset_info(time.timestamp()).abbreviation() == name) {
            Some(time) => Ok(time),
            None if !name.ends_with(['T', 'Z']) => Err(UNKNOWN_WORD),
            None if earlier == later && self.abbreviation.get_or_insert_with(|| name.to_owned()) == name => Ok(earlier),
            None => Err(ambiguous()),
        }
    }

    fn in_given_zone(&mut self, local: civil::DateTime) -> Result<Time, Trouble> {
        if let Some(zone) = &self.options.zone {
            return self.in_order(local, zone);
        }
        self.assumed_utc = true;
        let time = Time::from(Offset::UTC.to_timestamp(local).map_err(|_| UNREADABLE)?);
        let against_order = if self.direction < 0 { time - self.last } else { self.last - time };
        let may_have_gone_back = (Span::MINUTE * 30..=Span::MINUTE * 60).contains(&against_order)
            && self.direction != 0
            && (local.weekday(), local.hour() <= 3) == (civil::Weekday::Sunday, true)
            && [4, 10, 11].contains(&local.month());
        if may_have_gone_back {
            let why =
                "an hour repeats, as when the clocks go back; name the times' zone with --zone, even if it is UTC";
            return Err(Trouble::Log(why.to_owned()));
        }
        Ok(time)
    }

    /// The hour that repeats when the clocks go back is read so as to keep the rows in order.
    fn in_order(&mut self, local: civil::DateTime, zone: &TimeZone) -> Result<Time, Trouble> {
        /// Rows are logged this far out of order.
        const SLACK: Span = Span::from_secs(120);
        let [earlier, later] = readings(local, zone)?;
        if earlier == later {
            return Ok(earlier);
        } else if self.last == Time::EPOCH {
            let fix = "give its offset, as in --zone +02:00, or start the log earlier";
            return Err(Trouble::Log(format!(
                "the log begins in the hour that repeats when the clocks go back; {fix}"
            )));
        }
        self.ordered_repeated_hour = true;
        let is_newest_first = self.direction < 0 || (self.direction == 0 && self.last > later);
        let is_later = if is_newest_first { later <= self.last + SLACK } else { earlier + SLACK < self.last };
        Ok(if is_later { later } else { earlier })
    }
}

/// The earlier and the later instant that a local time can stand for.
fn readings(local: civil::DateTime, zone: &TimeZone) -> Result<[Time; 2], Trouble> {
    let either = zone.to_ambiguous_timestamp(local);
    let both = either.earlier().and_then(|earlier| Ok([earlier, either.later()?]));
    both.map(|both| both.map(Time::from)).map_err(|_| UNREADABLE)
}

/// Whether a word after a time of day is part of it: a half of the day, an offset or a zone.
pub fn qualifies_a_time(word: &str) -> bool {
    let is_zone = || {
        let is_unsettled =
            word.len() == 3 && word.ends_with("ST") && word.bytes().all(|byte| byte.is_ascii_uppercase());
        is_unsettled || ABBREVIATIONS.iter().any(|(_, names)| names.split(' ').any(|own| own == word))
    };
    word.len() <= 9 && (offset(word).is_some() || is_zone() || is_afternoon(word).is_some())
}

/// `None` unless the word names a half of the day.
fn is_afternoon(word: &str) -> Option<bool> {
    const HALVES: [[&str; 2]; 7] = [
        ["am", "pm"],
        ["上午", "下午"],
        ["午前", "午後"],
        ["오전", "오후"],
        ["vorm", "nachm"],
        ["πμ", "μμ"],
        ["ص", "م"],
    ];
    let word = word.replace('.', "").to_lowercase();
    HALVES.iter().find_map(|halves| halves.iter().position(|half| *half == word)).map(|half| half == 1)
}

/// The date, the time of day, and what follows.
fn split_at_clock(text: &str) -> Option<(&str, &str, &str)> {
    // An access log also has a colon after the year.
    let start = text.match_indices(':').find_map(|(colon, _)| {
        let digits = text[..colon].bytes().rev().take_while(u8::is_ascii_digit).count();
        (1..=2).contains(&digits).then_some(colon - digits)
    })?;
    let (date, rest) = text.split_at(start);
    let end = rest.bytes().position(|byte| !matches!(byte, b'0'..=b'9' | b':' | b'.' | b',')).unwrap_or(rest.len());
    Some((date, &rest[..end], &rest[end..]))
}

fn time_of_day(text: &str, afternoon: Option<bool>) -> Option<(civil::Time, Span)> {
    let mut parts = text.splitn(3, ':');
    let (hour, minute): (i8, i8) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
    let hour = afternoon.map_or(hour, |afternoon| hour % 12 + if afternoon { 12 } else { 0 });
    let (into_minute, step) = match parts.next() {
        Some(seconds) => {
            Decimal::parse(seconds).map(|read| (read.span(TimeUnit::Seconds), read.step(TimeUnit::Seconds)))?
        }
        None => (Span::ZERO, Span::MINUTE),
    };
    // A leap second is read as the second before it.
    let second = Some(into_minute.nanos() / 1_000_000_000).filter(|&second| second <= 60)?.min(59);
    Some((civil::Time::new(hour, minute, second as i8, (into_minute.nanos() % 1_000_000_000) as i32).ok()?, step))
}

fn month_named(word: &str) -> Option<i16> {
    const MONTHS: [&str; 12] = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
    let start = word.get(..3)?;
    (1..).zip(MONTHS).find(|(_, month)| month.eq_ignore_ascii_case(start)).map(|(number, _)| number)
}

/// Reads `Z`, `UTC`, `+05:30`, `-0800`, `GMT+1` and `+01:00[Europe/Berlin]`.
pub fn offset(text: &str) -> Option<Offset> {
    let text = text.split('[').next()?;
    let signed = ["Z", "z", "UTC", "GMT"].iter().find_map(|name| text.strip_prefix(name)).unwrap_or(text);
    if signed.is_empty() {
        return (!text.is_empty()).then_some(Offset::UTC);
    }
    let (sign, digits) =
        signed.strip_prefix('+').map(|rest| (1, rest)).or(signed.strip_prefix('-').map(|rest| (-1, rest)))?;
    let unsplit = || if digits.len() == 4 { digits.split_at_checked(2) } else { Some((digits, "0")) };
    let (hours, minutes) = digits.split_once(':').or_else(unsplit)?;
    let (hours, minutes): (u8, u8) = (hours.parse().ok()?, minutes.parse().ok()?);
    Offset::from_seconds(sign * (i32::from(hours) * 3600 + i32::from(minutes) * 60)).ok()
}
