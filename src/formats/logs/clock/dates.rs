//! A date and a time of day in words and figures, as any locale writes them.

use std::str::FromStr;

use jiff::civil::{self, Date};

use super::{UNKNOWN_WORD, UNREADABLE};
use crate::formats::logs::RowError;
use crate::formats::logs::number::{Decimal, TimeUnit};
use crate::model::time::Span;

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

/// Reads the dates of one file, and learns from them which part comes first.
pub struct DateReader {
    order: Option<DateOrder>,
    /// Neighbouring rows nearly always share their date.
    last_date: Option<(String, Date, Option<bool>)>,
}

impl DateReader {
    pub const fn new(order: Option<DateOrder>) -> Self {
        Self { order, last_date: None }
    }

    /// The date, and whether a word after it says that the time is in the afternoon.
    pub fn read(&mut self, text: &str) -> Result<(Date, Option<bool>), RowError> {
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
            (None, []) => return Err(RowError::Unreadable("its time has no date")),
            _ => return Err(UNREADABLE),
        };
        let small = |number: i16| i8::try_from(number).map_err(|_| UNREADABLE);
        let year = if year < 100 { year + 2000 } else { year };
        let date = Date::new(year, small(month)?, small(day)?).map_err(|_| UNREADABLE)?;
        self.last_date = Some((text.to_owned(), date, afternoon));
        Ok((date, afternoon))
    }

    /// Nobody who writes dates with dots puts the month first.
    fn order_of(&mut self, first: i16, second: i16, may_be_year: bool, is_dotted: bool) -> Result<DateOrder, RowError> {
        match self.order {
            Some(order) => Ok(order),
            None if may_be_year && first > 12 => Err(RowError::Ambiguous(
                "a date with a year of two digits is ambiguous; pass --date-order ymd if the year comes first, or dmy"
                    .into(),
            )),
            None if first > 12 || (is_dotted && second <= 12) => Ok(*self.order.insert(DateOrder::Dmy)),
            None if second > 12 => Ok(*self.order.insert(DateOrder::Mdy)),
            None if first == second => Ok(DateOrder::Dmy),
            None => Err(RowError::Ambiguous(format!(
                "the date {first:02}/{second:02} is ambiguous; pass --date-order dmy if the day comes first, or mdy"
            ))),
        }
    }
}

/// `None` unless the word names a half of the day.
pub fn is_afternoon(word: &str) -> Option<bool> {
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
pub fn split_at_clock(text: &str) -> Option<(&str, &str, &str)> {
    // An access log also has a colon after the year.
    let start = text.match_indices(':').find_map(|(colon, _)| {
        let digits = text[..colon].bytes().rev().take_while(u8::is_ascii_digit).count();
        (1..=2).contains(&digits).then_some(colon - digits)
    })?;
    let (date, rest) = text.split_at(start);
    let end = rest.bytes().position(|byte| !matches!(byte, b'0'..=b'9' | b':' | b'.' | b',')).unwrap_or(rest.len());
    Some((date, &rest[..end], &rest[end..]))
}

pub fn time_of_day(text: &str, afternoon: Option<bool>) -> Option<(civil::Time, Span)> {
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
