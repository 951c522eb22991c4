//! When a logged request was sent and answered, from whichever of a start, an end and a latency its row has.

use super::clock::Clock;
use super::fields::LogField;
use super::number::{LatencyReader, TimeUnit};
use super::record::Record;
use super::{Options, RequestEdge, RowError};
use crate::model::time::{Span, Time};

/// No request takes longer.
const LONGEST_LATENCY: Span = Span::DAY;
/// If most requests seem to take longer, the unit is wrong.
const LIKELY_LATENCY: Span = Span::from_secs(20);

/// Times the rows of one file.
pub struct Timing<'a> {
    options: &'a Options,
    pub clock: Clock<'a>,
    latencies: LatencyReader,
    /// Some row's time was taken for its start, with nothing to say so.
    pub assumed_start: bool,
    /// Some row was stamped as nginx stamps them.
    pub saw_end: bool,
    /// Latencies that were taken for milliseconds, and those among them that then seem too long.
    unitless: u64,
    implausible: u64,
    /// Latencies that should have fractions, and those among them that have none.
    fractional: u64,
    whole: u64,
    unreadable_latencies: u64,
}

impl<'a> Timing<'a> {
    pub fn new(options: &'a Options, has_decimal_comma: bool) -> Self {
        Self {
            options,
            clock: Clock::new(options),
            latencies: if has_decimal_comma { LatencyReader::with_decimal_comma() } else { LatencyReader::default() },
            assumed_start: false,
            saw_end: false,
            unitless: 0,
            implausible: 0,
            fractional: 0,
            whole: 0,
            unreadable_latencies: 0,
        }
    }

    pub fn read(&mut self, record: &Record) -> Result<(Time, Time), RowError> {
        let latency = self.latency(record);
        let has_start = record.is_filled(LogField::Start);
        let (time, edge) = if has_start {
            (self.time(record, LogField::Start)?, Some(RequestEdge::Start))
        } else if record.is_filled(LogField::End) {
            (self.time(record, LogField::End)?, Some(RequestEdge::End))
        } else {
            let field = if record.is_filled(LogField::Time) { LogField::Time } else { LogField::Date };
            let by_name = || [field, LogField::Latency].into_iter().find_map(|field| record.cell(field)?.1.edge);
            (self.time(record, field)?, self.options.time_at.or_else(by_name))
        };
        // Between times in whole seconds, a latency says more.
        if has_start
            && record.is_filled(LogField::End)
            && (latency == Span::ZERO || self.clock.precision() < Span::SECOND)
        {
            return Ok((
                time,
                self.time(record, LogField::End).map_or(time, |end| end.clamp(time, time + LONGEST_LATENCY)),
            ));
        }
        self.assumed_start |= edge.is_none() && latency > Span::ZERO;
        self.saw_end |= edge == Some(RequestEdge::End);
        Ok(if edge == Some(RequestEdge::End) {
            (time - latency, time)
        } else {
            (time + record.setup, time + record.setup + latency)
        })
    }

    fn time(&mut self, record: &Record, field: LogField) -> Result<Time, RowError> {
        let (text, column) = record.cell(field).ok_or(RowError::Unreadable("it has no time"))?;
        let is_time_of_day = || text.get(1..3).is_some_and(|start| start.contains(':'));
        match record.get(LogField::Date).filter(|_| field != LogField::Date && is_time_of_day()) {
            Some(date) => self.clock.read(&format!("{date} {text}"), None),
            None => self.clock.read(text, column.unit),
        }
    }

    fn latency(&mut self, record: &Record) -> Span {
        // haproxy and browsers write -1 for a time that does not apply.
        let Some((text, column)) = record.cell(LogField::Latency).filter(|&(text, _)| text != "-1") else {
            return Span::ZERO;
        };
        let unit = self.options.latency_unit.or(column.unit);
        let read = self.latencies.read(text, unit.unwrap_or(TimeUnit::Millis));
        if let (Some((latency, false)), None) = (read, unit) {
            self.unitless += 1;
            self.implausible += u64::from(latency > LIKELY_LATENCY);
        }
        if column.has_fractions && self.options.latency_unit.is_none() {
            self.fractional += 1;
            self.whole += u64::from(text != "0" && text.bytes().all(|byte| byte.is_ascii_digit()));
        }
        let latency = read.map(|(latency, _)| latency).filter(|&latency| latency <= LONGEST_LATENCY);
        self.unreadable_latencies += u64::from(latency.is_none());
        latency.unwrap_or_default()
    }

    /// What makes the whole file's times useless, if anything does.
    pub fn fault(&self) -> Option<&'static str> {
        if self.implausible * 2 > self.unitless {
            Some("its latencies name no unit, and seem too long for milliseconds; pass --latency-unit s, ms, us or ns")
        } else if self.whole * 2 > self.fractional {
            Some("its latencies are whole numbers, so they may not be seconds; pass --latency-unit s, ms or ns")
        } else if self.clock.precision() > Span::MINUTE && self.options.precision.is_none() {
            Some("its times are rounded to more than a minute, as a spreadsheet leaves large numbers; export it again")
        } else {
            None
        }
    }

    pub fn assumptions(&self) -> impl Iterator<Item = String> {
        let unit = "The latencies name no unit and are read as milliseconds; --latency-unit changes that.";
        let comma = "A comma in a latency is read as a decimal mark.";
        let unreadable = format!("Latencies that cannot be read count as none: {} of them.", self.unreadable_latencies);
        let notes = [
            self.clock.assumption().map(str::to_owned),
            (self.unitless > 0).then(|| unit.to_owned()),
            self.latencies.guessed.then(|| comma.to_owned()),
            (self.unreadable_latencies > 0).then_some(unreadable),
        ];
        notes.into_iter().flatten()
    }
}
