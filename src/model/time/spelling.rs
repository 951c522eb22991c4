//! Times, spans and rates as people write them: `1h30m`, `300/minute`, `10 / s`.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{Rate, Span, Time};

/// Text that is not the time, span or rate that it should be. The message says how to write one.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SpellingError(String);

const LONGEST: Span = Span::from_secs(10 * 366 * 86_400);
const LARGEST_COUNT: u64 = 1_000_000_000_000;

/// Largest first, as [`Span`]'s `Display` needs them. The first spelling is the one written.
const UNITS: [(Span, &[&str]); 7] = [
    (Span::DAY, &["d", "day", "days"]),
    (Span::HOUR, &["h", "hr", "hrs", "hour", "hours"]),
    (Span::MINUTE, &["m", "min", "mins", "minute", "minutes"]),
    (Span::SECOND, &["s", "sec", "secs", "second", "seconds"]),
    (Span::from_millis(1), &["ms", "msec", "millisecond", "milliseconds"]),
    (Span::from_micros(1), &["us", "µs", "microsecond", "microseconds"]),
    (Span::from_nanos(1), &["ns"]),
];

/// A decimal number as a fraction, so that `1.8/s` stays exact.
fn decimal(text: &str) -> Option<(u128, u128)> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let digits = [whole, fraction].concat().replace('_', "");
    if digits.len() > 20 || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let scale = 10u128.pow(fraction.replace('_', "").len() as u32);
    Some((digits.parse().ok()?, scale))
}

/// Splits `text` after its leading characters that satisfy `belongs`.
fn take(text: &str, belongs: impl Fn(char) -> bool) -> (&str, &str) {
    let (head, rest) = text.split_at(text.find(|c| !belongs(c)).unwrap_or(text.len()));
    (head, rest.trim_start())
}

fn is_numeric(c: char) -> bool {
    c.is_ascii_digit() || c == '.' || c == '_'
}

fn span_nanos(text: &str) -> Option<u128> {
    let (mut rest, mut total) = (text, 0u128);
    loop {
        let (number, after_number) = take(rest, is_numeric);
        let (unit, after_unit) = take(after_number, char::is_alphabetic);
        let (unit, _) = UNITS.iter().find(|(_, names)| names.contains(&unit))?;
        let (digits, scale) = decimal(number)?;
        total = total.checked_add(digits * u128::from(unit.nanos()) / scale)?;
        rest = after_unit;
        if rest.is_empty() {
            return Some(total);
        }
    }
}

impl FromStr for Span {
    type Err = SpellingError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let plain = text.trim().to_lowercase();
        let nanos = if plain == "0" { Some(0) } else { span_nanos(&plain) };
        match nanos {
            Some(nanos) if nanos <= LONGEST.nanos().into() => Ok(Self::from_nanos(nanos as u64)),
            Some(_) => Err(SpellingError(format!("{text:?} is longer than ten years"))),
            None => Err(SpellingError(format!(
                "{text:?} is not a length of time; write a number and its unit, as in \"200ms\", \"1.5s\" or \"1h30m\""
            ))),
        }
    }
}

impl fmt::Display for Span {
    /// Exact, and read back by `FromStr`: `1h30m`, `200ms`.
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::ZERO {
            return out.write_str("0s");
        }
        let mut left = self.nanos();
        for (unit, names) in UNITS {
            if left >= unit.nanos() {
                write!(out, "{}{}", left / unit.nanos(), names[0])?;
                left %= unit.nanos();
            }
        }
        Ok(())
    }
}

impl Span {
    /// Rounded for a sentence: `3.2 ms`, `1.04 s`, `3 s`, `39 min 5 s`.
    pub fn in_words(self) -> String {
        let secs = self.secs_f64();
        let whole = secs.round() as u64;
        match secs {
            _ if self == Self::MAX => "centuries".to_owned(),
            _ if secs < 120.0 && secs.fract() == 0.0 => format!("{whole} s"),
            ..0.001 => format!("{:.2} ms", self.millis_f64()),
            ..0.01 => format!("{:.1} ms", self.millis_f64()),
            ..0.9995 => format!("{:.0} ms", self.millis_f64()),
            ..9.995 => format!("{secs:.2} s"),
            ..119.95 => format!("{secs:.1} s"),
            _ if whole < 7200 && whole.is_multiple_of(60) => format!("{} min", whole / 60),
            _ if whole < 7200 => format!("{} min {} s", whole / 60, whole % 60),
            _ if whole < 3 * 86_400 && whole % 3600 < 60 => format!("{} h", whole / 3600),
            _ if whole < 3 * 86_400 => format!("{} h {} min", whole / 3600, whole / 60 % 60),
            _ => format!("{:.1} days", secs / 86_400.0),
        }
    }
}

const fn greatest_common_divisor(a: u128, b: u128) -> u128 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

impl FromStr for Rate {
    type Err = SpellingError;

    /// A fractional count lengthens the period: `1.8/s` is 9 in 5 seconds.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let fault = |why: &str| SpellingError(format!("{text:?} {why}"));
        let unreadable =
            || fault("is not a rate; write a count and a period, as in \"10/s\", \"300/min\" or \"40/10s\"");
        let plain = text.trim().to_lowercase();
        let (count, period) = plain.split_once('/').or_else(|| plain.split_once("per")).ok_or_else(unreadable)?;
        let (count, period) = (count.trim(), period.trim());
        if count.contains(',') {
            return Err(fault("has a comma, which could mark thousands or a fraction; write 1500 or 1.5"));
        }
        let (digits, scale) = decimal(count).ok_or_else(unreadable)?;
        let one = if period.starts_with(is_numeric) { "" } else { "1" };
        let period = span_nanos(&format!("{one}{period}")).ok_or_else(unreadable)?;
        let common = greatest_common_divisor(digits, scale);
        let (count, period) = (digits / common, period.saturating_mul(scale / common));
        if count > LARGEST_COUNT.into() || period > LONGEST.nanos().into() {
            return Err(fault("is out of range: a rate counts at most a trillion, over at most ten years"));
        }
        Self::new(count as u64, Span::from_nanos(period as u64))
            .ok_or_else(|| fault("is zero; a rate must be above zero"))
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = self.count();
        match self.period() {
            Span::SECOND => write!(out, "{count}/s"),
            Span::MINUTE => write!(out, "{count}/min"),
            Span::HOUR => write!(out, "{count}/h"),
            Span::DAY => write!(out, "{count}/day"),
            period => write!(out, "{count}/{period}"),
        }
    }
}

impl FromStr for Time {
    type Err = SpellingError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.trim().parse::<jiff::Timestamp>().map(Self::from).map_err(|_| {
            SpellingError(format!("{text:?} is not a time with a zone; write it as in \"2027-01-31T02:00:00Z\""))
        })
    }
}

impl fmt::Display for Time {
    /// RFC 3339 in UTC, to the microsecond.
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:.6}", self.timestamp())
    }
}

/// Files hold these values as the text that people would type.
macro_rules! stored_as_text {
    ($($name:ident: $example:literal),*) => {$(
        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
                out.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                struct Text;
                impl de::Visitor<'_> for Text {
                    type Value = $name;
                    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                        write!(out, "text in quotes, such as {:?}", $example)
                    }
                    fn visit_str<E: de::Error>(self, text: &str) -> Result<$name, E> {
                        text.parse().map_err(E::custom)
                    }
                }
                input.deserialize_str(Text)
            }
        }

        #[cfg(test)]
        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }
            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({ "type": "string", "examples": [$example] })
            }
        }
    )*};
}

stored_as_text!(Span: "30s", Rate: "300/min", Time: "2027-01-31T02:00:00Z");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_are_read_as_people_type_them() {
        for (text, millis) in [
            ("200ms", 200),
            ("1.5s", 1_500),
            ("1h30m", 5_400_000),
            (" 1 Hour 30 minutes ", 5_400_000),
            ("0", 0),
            ("2d", 172_800_000),
        ] {
            assert_eq!(text.parse(), Ok(Span::from_millis(millis)), "{text}");
        }
    }

    #[test]
    fn a_span_needs_a_unit_and_a_sane_size() {
        for text in ["", "30", "-1s", "s", "1e9s", "1.2.3s", "99999999999d", "5 fortnights"] {
            assert!(text.parse::<Span>().is_err(), "{text}");
        }
    }

    #[test]
    fn rates_are_read_as_people_type_them() {
        for (text, written) in [
            ("300/minute", "300/min"),
            ("10 / s", "10/s"),
            ("40/10s", "40/10s"),
            ("15 per 3 seconds", "15/3s"),
            ("250_000/Day", "250000/day"),
            ("1.8/s", "9/5s"),
            ("0.5/s", "1/2s"),
            ("240/60s", "240/min"),
        ] {
            assert_eq!(text.parse::<Rate>().unwrap().to_string(), written);
        }
    }

    #[test]
    fn zero_huge_and_ambiguous_rates_are_refused() {
        for text in ["0/s", "10/0s", "1e30/s", "10", "10/", "/s", "1,500/min", "9999999999999/s"] {
            assert!(text.parse::<Rate>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_written_span_reads_back_the_same() {
        for nanos in [0, 1, 1_500_000, 90_000_000_000, 86_400_000_000_001] {
            let span = Span::from_nanos(nanos);
            assert_eq!(span.to_string().parse(), Ok(span));
        }
    }

    #[test]
    fn spans_are_rounded_for_sentences() {
        let words = |millis| Span::from_millis(millis).in_words();
        assert_eq!([words(2), words(1_004), words(2_345_000)], ["2.0 ms", "1.00 s", "39 min 5 s"]);
    }
}
