//! Numbers as logs and spreadsheets write them, read exactly.

use std::str::FromStr;

use crate::model::time::Span;

/// A unit of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeUnit {
    Nanos = 0,
    Micros = 3,
    Millis = 6,
    Seconds = 9,
}

impl TimeUnit {
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "ns" | "nano" | "nanos" | "nanoseconds" => Some(Self::Nanos),
            "us" | "µs" | "μs" | "usec" | "micro" | "micros" | "microseconds" => Some(Self::Micros),
            "ms" | "msec" | "msecs" | "milli" | "millis" | "milliseconds" => Some(Self::Millis),
            "s" | "sec" | "secs" | "seconds" => Some(Self::Seconds),
            _ => None,
        }
    }
}

impl FromStr for TimeUnit {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Self::named(&name.to_lowercase()).ok_or("write s, ms, us or ns")
    }
}

/// The powers of ten that 64 bits hold.
const POWERS: [u64; 20] = {
    let (mut powers, mut place) = ([1; 20], 1);
    while place < 20 {
        powers[place] = powers[place - 1] * 10;
        place += 1;
    }
    powers
};

/// `digits` times ten to the power of `exponent`. Never negative.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Decimal {
    digits: u64,
    exponent: i32,
}

impl Decimal {
    /// Reads `12`, `12.5`, `12,5` or `1.25e1`.
    #[inline(always)]
    pub fn parse(text: &str) -> Option<Self> {
        let (mut number, mut rest) = (Self { digits: 0, exponent: 0 }, text.as_bytes());
        let mut count = number.take_digits(&mut rest);
        if let [b'.' | b',', fraction @ ..] = rest {
            rest = fraction;
            let places = number.take_digits(&mut rest);
            (count, number.exponent) = (count + places, number.exponent - places);
        }
        match rest {
            [] => {}
            [b'e' | b'E', power @ ..] => number.exponent += i32::from(str::from_utf8(power).ok()?.parse::<i8>().ok()?),
            _ => return None,
        }
        (count > 0 && text.len() <= 64).then_some(number)
    }

    /// Moves the digits that `text` begins with into the number, and counts them. Those that do not fit become zeros.
    #[inline(always)]
    fn take_digits(&mut self, text: &mut &[u8]) -> i32 {
        let length = text.len();
        while let [digit @ b'0'..=b'9', rest @ ..] = *text {
            *text = rest;
            if self.digits < POWERS[18] {
                self.digits = self.digits * 10 + u64::from(digit - b'0');
            } else {
                self.exponent += 1;
            }
        }
        (length - text.len()) as i32
    }

    #[inline]
    fn shifted(self, places: i32) -> u64 {
        let places = self.exponent + places;
        match POWERS.get(places.unsigned_abs() as usize) {
            scale if places >= 0 => self.digits.saturating_mul(scale.copied().unwrap_or(u64::MAX)),
            scale => scale.map_or(0, |scale| self.digits / scale),
        }
    }

    pub fn whole(self) -> u64 {
        self.shifted(0)
    }

    /// The power of ten of its first digit. `None` for zero.
    pub fn magnitude(self) -> Option<i32> {
        Some(self.digits.checked_ilog10()? as i32 + self.exponent)
    }

    pub fn span(self, unit: TimeUnit) -> Span {
        Span::from_nanos(self.shifted(unit as i32))
    }

    /// What the last written digit is worth.
    pub fn step(self, unit: TimeUnit) -> Span {
        Self { digits: 1, ..self }.span(unit)
    }
}

/// Reads one file's lengths of time, and learns from them what a comma means.
#[derive(Default)]
pub struct LatencyReader {
    /// `None` until a value shows it.
    comma_is_decimal: Option<bool>,
    /// A value such as `1,234` came before any that showed it.
    pub guessed: bool,
}

impl LatencyReader {
    pub const fn with_decimal_comma() -> Self {
        Self { comma_is_decimal: Some(true), guessed: false }
    }

    /// A unit in the text itself, as in `12 ms` or `0.02s`, wins over `unit`. Also says whether there was one.
    #[inline]
    pub fn read(&mut self, text: &str, unit: TimeUnit) -> Option<(Span, bool)> {
        if let Some(plain) = Decimal::parse(text)
            && text.bytes().all(|byte| byte != b',')
        {
            self.comma_is_decimal.get_or_insert(false);
            return Some((plain.span(unit), false));
        }
        self.read_with_unit_or_commas(text, unit)
    }

    fn read_with_unit_or_commas(&mut self, text: &str, unit: TimeUnit) -> Option<(Span, bool)> {
        let number = text.trim_end_matches(char::is_alphabetic);
        let own = if number.len() < text.len() { Some(text[number.len()..].parse().ok()?) } else { None };
        Some((Decimal::parse(&self.ungrouped(number))?.span(own.unwrap_or(unit)), own.is_some()))
    }

    fn ungrouped(&mut self, number: &str) -> String {
        let narrow =
            |c: char| if ('．'..='９').contains(&c) { char::from((c as u32 - '．' as u32) as u8 + b'.') } else { c };
        let number: String = number.chars().filter(|&c| !c.is_whitespace() && c != '\'').map(narrow).collect();
        let Some((before, after)) = number.rsplit_once(',') else {
            let is_grouped = number.matches('.').count() > 1 && number.split('.').skip(1).all(|group| group.len() == 3);
            return if is_grouped { number.replace('.', "") } else { number };
        };
        let could_group = after.len() == 3 && (1..=3).contains(&before.len()) && !before.starts_with('0');
        let is_decimal = if after.contains('.') || before.contains(',') {
            *self.comma_is_decimal.insert(false)
        } else if !could_group || before.contains('.') {
            *self.comma_is_decimal.insert(true)
        } else {
            self.guessed |= self.comma_is_decimal.is_none();
            self.comma_is_decimal.unwrap_or(true)
        };
        number.replace(if is_decimal { '.' } else { ',' }, "")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn micros(cells: &[&str]) -> Vec<Option<u64>> {
        let mut latencies = LatencyReader::default();
        cells.iter().map(|cell| Some(latencies.read(cell, TimeUnit::Millis)?.0.micros())).collect()
    }

    #[test]
    fn an_epoch_keeps_every_digit() {
        let time = Decimal::parse("1798756204.523000001").unwrap();
        assert_eq!(time.span(TimeUnit::Seconds).nanos(), 1_798_756_204_523_000_001);
        assert_eq!(Decimal::parse("1.798756204523E+9").unwrap().step(TimeUnit::Seconds), Span::from_millis(1));
    }

    #[test]
    fn a_cell_may_carry_its_unit() {
        assert_eq!(micros(&["12 ms", "0.02s", "5µs", "2e1"]), [12_000, 20_000, 5, 20_000].map(Some));
        assert_eq!(micros(&["１２．5"]), [Some(12_500)]);
        assert_eq!(micros(&["NaN", "-1", "about 3", "3 parsecs", "."]), [None; 5]);
    }

    #[test]
    fn earlier_values_settle_what_a_comma_means() {
        assert_eq!(micros(&["0,5", "1,234", "1.234,5"]), [500, 1234, 1_234_500].map(Some));
        assert_eq!(micros(&["1.250.000", "1.2.3"]), [Some(1_250_000_000), None]);
        assert_eq!(micros(&["850", "1,234", "1,234.5"]), [850_000, 1_234_000, 1_234_500].map(Some));
    }
}
