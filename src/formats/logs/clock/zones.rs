//! Which instant a local time stands for: by its offset, its zone or `--zone` and, in the hour that repeats when the
//! clocks go back, by the order of the rows.

use jiff::civil;
use jiff::tz::{Offset, TimeZone};

use super::{RowOrder, UNKNOWN_WORD, UNREADABLE};
use crate::formats::logs::RowError;
use crate::model::time::{Span, Time};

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

/// Places the local times of one file.
#[derive(Default)]
pub struct ZoneReader<'a> {
    /// `--zone`.
    given: Option<&'a TimeZone>,
    /// An abbreviation that `--zone` does not use, and was taken to stand for.
    abbreviation: Option<String>,
    assumed_utc: bool,
    ordered_repeated_hour: bool,
}

impl<'a> ZoneReader<'a> {
    pub fn new(given: Option<&'a TimeZone>) -> Self {
        Self { given, ..Self::default() }
    }

    pub const fn assumption(&self) -> Option<&'static str> {
        if self.ordered_repeated_hour {
            Some("Times in the hour that repeats when the clocks go back are told apart by the order of the rows.")
        } else if self.assumed_utc {
            Some("Times that name no zone are read as UTC; --zone changes that.")
        } else {
            None
        }
    }

    pub fn in_zone(&mut self, local: civil::DateTime, zone: &str, order: RowOrder) -> Result<Time, RowError> {
        let is_abbreviation = (2..=5).contains(&zone.len()) && zone.bytes().all(|byte| byte.is_ascii_uppercase());
        match offset(zone) {
            Some(offset) => at_offset(local, offset),
            None if zone.is_empty() => self.in_given_zone(local, order),
            None if is_abbreviation => self.abbreviated(local, zone),
            None => self.in_order(local, &TimeZone::get(zone.trim_matches(['[', ']'])).map_err(|_| UNREADABLE)?, order),
        }
    }

    /// `CEST` or `CET` says which of the two times is meant when the clocks go back.
    fn abbreviated(&mut self, local: civil::DateTime, name: &str) -> Result<Time, RowError> {
        let ambiguous = || {
            RowError::Ambiguous(format!(
                "the zone {name} is ambiguous; name it with --zone, as in --zone Europe/Berlin"
            ))
        };
        let Some(zone) = self.given else {
            return at_offset(local, offset_of_abbreviation(name).ok_or_else(ambiguous)?);
        };
        let [earlier, later] = candidates(local, zone)?;
        match [earlier, later].into_iter().find(|time| zone.to_offset_info(time.timestamp()).abbreviation() == name) {
            Some(time) => Ok(time),
            None if !name.ends_with(['T', 'Z']) => Err(UNKNOWN_WORD),
            None if earlier == later && self.abbreviation.get_or_insert_with(|| name.to_owned()) == name => Ok(earlier),
            None => Err(ambiguous()),
        }
    }

    pub fn in_given_zone(&mut self, local: civil::DateTime, order: RowOrder) -> Result<Time, RowError> {
        if let Some(zone) = self.given {
            return self.in_order(local, zone, order);
        }
        self.assumed_utc = true;
        let time = at_offset(local, Offset::UTC)?;
        let against_order = if order.direction < 0 { time - order.last } else { order.last - time };
        // Clocks go back early on a Sunday: in October or November in the north, and in April in the south.
        let may_have_gone_back = (Span::MINUTE * 30..=Span::MINUTE * 60).contains(&against_order)
            && order.direction != 0
            && local.weekday() == civil::Weekday::Sunday
            && local.hour() <= 3
            && [4, 10, 11].contains(&local.month());
        if may_have_gone_back {
            let why =
                "an hour repeats, as when the clocks go back; name the times' zone with --zone, even if it is UTC";
            return Err(RowError::Ambiguous(why.to_owned()));
        }
        Ok(time)
    }

    /// The hour that repeats when the clocks go back is read so as to keep the rows in order.
    fn in_order(&mut self, local: civil::DateTime, zone: &TimeZone, order: RowOrder) -> Result<Time, RowError> {
        /// Rows are logged this far out of order.
        const SLACK: Span = Span::from_secs(120);
        let [earlier, later] = candidates(local, zone)?;
        if earlier == later {
            return Ok(earlier);
        } else if order.last == Time::EPOCH {
            let fix = "give its offset, as in --zone +02:00, or start the log earlier";
            return Err(RowError::Ambiguous(format!(
                "the log begins in the hour that repeats when the clocks go back; {fix}"
            )));
        }
        self.ordered_repeated_hour = true;
        let is_newest_first = order.direction < 0 || (order.direction == 0 && order.last > later);
        let is_later = if is_newest_first { later <= order.last + SLACK } else { earlier + SLACK < order.last };
        Ok(if is_later { later } else { earlier })
    }
}

/// The earlier and the later instant that a local time can stand for.
fn candidates(local: civil::DateTime, zone: &TimeZone) -> Result<[Time; 2], RowError> {
    let either = zone.to_ambiguous_timestamp(local);
    let both = either.earlier().and_then(|earlier| Ok([earlier, either.later()?]));
    both.map(|both| both.map(Time::from)).map_err(|_| UNREADABLE)
}

fn at_offset(local: civil::DateTime, offset: Offset) -> Result<Time, RowError> {
    offset.to_timestamp(local).map(Time::from).map_err(|_| UNREADABLE)
}

fn offset_of_abbreviation(name: &str) -> Option<Offset> {
    let &(hours, _) = ABBREVIATIONS.iter().find(|(_, names)| names.split(' ').any(|own| own == name))?;
    Some(Offset::constant(hours))
}

/// Whether a word is an offset or a zone's abbreviation, even one that stands for several zones.
pub fn is_zone(word: &str) -> bool {
    let is_standard_time =
        word.len() == 3 && word.ends_with("ST") && word.bytes().all(|byte| byte.is_ascii_uppercase());
    offset(word).is_some() || is_standard_time || offset_of_abbreviation(word).is_some()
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
