//! The wait that a refusal announces.

use std::time::UNIX_EPOCH;

use http::{HeaderMap, HeaderName, header};
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use super::hints::all_hints;
use crate::model::attempt::Attempt;
use crate::model::outcome::{Outcome, Wait};
use crate::model::policy::{SHOULD_RETRY, Wire};
use crate::model::time::{Span, Time};

/// The names under which OpenAI and Azure give the wait in milliseconds.
const IN_MILLISECONDS: [&str; 2] = ["retry-after-ms", "x-ms-retry-after-ms"];

/// Puts an answer's status, its outcome and any wait that it asks for in the record of its attempt.
pub fn read_answer(attempt: &mut Attempt, status: u16, headers: &HeaderMap, body: &[u8], wire: &Wire) {
    (attempt.status, attempt.outcome) = (Some(status), wire.classify(status, headers, body));
    if attempt.outcome == Outcome::Refused {
        attempt.wait = announced_wait(headers, attempt.answered, wire);
    }
}

/// The wait that a refusal's headers ask for, counted from `received`.
///
/// A stated wait wins, the finer one first. Then comes the reset of a limit that is spent, and then the wait that the
/// vendor documents.
pub fn announced_wait(headers: &HeaderMap, received: Time, wire: &Wire) -> Wait {
    let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or("?"));
    let mut millis = IN_MILLISECONDS.into_iter().filter_map(|name| text(name)?.trim().parse::<f64>().ok());
    if let Some(millis) = millis.find(|millis| (0.0..f64::INFINITY).contains(millis)) {
        return Wait::Nonstandard(Span::from_secs_f64(millis / 1000.0));
    }
    let stated =
        text(header::RETRY_AFTER.as_str()).map_or(Wait::Absent, |value| read(value, || server_time(headers, received)));
    if stated.span().is_some() {
        return stated;
    }
    let reset = until_reset(headers, received).filter(|&wait| Span::ZERO < wait && wait <= Span::DAY * 32);
    reset.map(Wait::Nonstandard).or(wire.default_wait.map(Wait::Implied)).unwrap_or(stated)
}

/// The usual names of the headers that tell of a wait, besides `Retry-After`, for a reader of logs to look for.
pub fn wait_headers() -> impl Iterator<Item = HeaderName> {
    let families = [
        "ratelimit-*",
        "x-ratelimit-*",
        "x-rate-limit-*",
        "x-ratelimit-*-requests",
        "x-ratelimit-*-tokens",
        "anthropic-ratelimit-requests-*",
        "anthropic-ratelimit-tokens-*",
    ];
    let pairs = families.into_iter().flat_map(|family| ["remaining", "reset"].map(|field| family.replace('*', field)));
    let single = ["ratelimit", "x-ratelimit-reset-after"].into_iter().chain(IN_MILLISECONDS).chain(SHOULD_RETRY);
    pairs.chain(single.map(str::to_owned)).filter_map(|name| name.parse().ok())
}

/// The last reset of the limits that have nothing left. If no limit says what is left, the first reset of any.
fn until_reset(headers: &HeaderMap, received: Time) -> Option<Span> {
    let all = all_hints(headers, received);
    if all.iter().all(|hint| hint.remaining.is_none()) {
        return all.iter().filter_map(|hint| hint.reset).min();
    }
    all.iter().filter(|hint| hint.remaining == Some(0)).filter_map(|hint| hint.reset).max()
}

/// When an answer was sent, by the server's own clock. Dates are measured from that, so that skew cannot shorten a wait.
pub(super) fn server_time(headers: &HeaderMap, received: Time) -> Time {
    headers.get(header::DATE).and_then(|date| http_date(date.to_str().ok()?, received)).unwrap_or(received)
}

/// One `Retry-After` value. A date is measured from `now`, and a past one is no wait.
pub fn retry_after(value: &str, now: Time) -> Wait {
    read(value, || now)
}

fn read(value: &str, now: impl FnOnce() -> Time) -> Wait {
    let value = value.trim();
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    if is_digits(value) {
        return Wait::Standard(value.parse().map_or(Span::MAX, Span::from_secs));
    }
    if value.split_once('.').is_some_and(|(whole, fraction)| is_digits(whole) && is_digits(fraction)) {
        return value.parse().map_or(Wait::Unreadable, |secs| Wait::Nonstandard(Span::from_secs_f64(secs)));
    }
    let now = now();
    http_date(value, now).map_or(Wait::Unreadable, |date| Wait::Standard(date - now))
}

/// The three date forms of RFC 9110. `httpdate` alone refuses leap seconds and pivots two-digit years at 1970.
pub(super) fn http_date(text: &str, now: Time) -> Option<Time> {
    if text.contains('-') {
        return rfc_850_date(text, now);
    }
    let leap = if text.contains(":60 ") { Span::SECOND } else { Span::ZERO };
    let since_epoch = httpdate::parse_http_date(&text.replace(":60 ", ":59 ")).ok()?.duration_since(UNIX_EPOCH).ok()?;
    Some(Time::EPOCH + Span::from(since_epoch) + leap)
}

/// `Sunday, 06-Nov-94 08:49:37 GMT`. A year over 50 years ahead belongs to the past century.
fn rfc_850_date(text: &str, now: Time) -> Option<Time> {
    let (_weekday, rest) = text.split_once(", ")?;
    let date = DateTime::strptime("%d-%b-%y %H:%M:%S GMT", rest).ok()?;
    let latest = now.timestamp().to_zoned_datetime(TimeZone::UTC).year() + 50;
    let year = latest - (latest - date.year()).rem_euclid(100);
    TimeZone::UTC.to_timestamp(date.with().year(year).build().ok()?).ok().map(Time::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(text: &str) -> Time {
        text.parse().unwrap()
    }

    fn announced(pairs: &[(&'static str, &str)], wire: &Wire) -> Wait {
        let headers = pairs.iter().map(|&(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        announced_wait(&headers, at("2027-01-01T00:00:00Z"), wire)
    }

    #[test]
    fn all_three_date_forms_are_read() {
        for date in ["Sun, 06 Nov 1994 08:49:37 GMT", "Sunday, 06-Nov-94 08:49:37 GMT", "Sun Nov  6 08:49:37 1994"] {
            assert_eq!(retry_after(date, at("1994-11-06T08:49:34Z")), Wait::Standard(Span::from_secs(3)), "{date}");
            assert_eq!(retry_after(date, at("2027-01-01T00:00:00Z")), Wait::Standard(Span::ZERO), "{date}");
        }
    }

    #[test]
    fn leap_seconds_and_two_digit_years_follow_the_rfc() {
        let leap = retry_after("Sat, 31 Dec 2016 23:59:60 GMT", at("2016-12-31T23:59:58Z"));
        assert_eq!(leap, Wait::Standard(Span::from_secs(2)));
        let next_century = retry_after("Wednesday, 01-Jan-70 00:00:00 GMT", at("2069-12-31T23:59:00Z"));
        assert_eq!(next_century, Wait::Standard(Span::MINUTE));
    }

    #[test]
    fn numbers_may_be_fractional_or_huge() {
        assert_eq!(retry_after(" 0 ", Time::EPOCH), Wait::Standard(Span::ZERO));
        assert_eq!(retry_after("2.9", Time::EPOCH), Wait::Nonstandard(Span::from_millis(2900)));
        assert_eq!(retry_after(&"9".repeat(30), Time::EPOCH), Wait::Standard(Span::MAX));
    }

    #[test]
    fn nonsense_is_unreadable() {
        for value in ["-1", "NaN", "1e309", "", "+3", "1s", "inf", "1, 2"] {
            assert_eq!(retry_after(value, Time::EPOCH), Wait::Unreadable, "{value}");
        }
    }

    #[test]
    fn a_date_is_measured_on_the_servers_clock() {
        let skewed = [("date", "Thu, 31 Dec 2026 23:00:00 GMT"), ("retry-after", "Thu, 31 Dec 2026 23:00:05 GMT")];
        assert_eq!(announced(&skewed, &Wire::default()), Wait::Standard(Span::from_secs(5)));
    }

    #[test]
    fn every_way_to_say_wait_is_read() {
        let spent = ("x-ratelimit-remaining", "0");
        let forms: [(&[(&str, &str)], u64); 14] = [
            (&[("ratelimit-remaining", "0"), ("ratelimit-reset", "3")], 3000),
            (&[("ratelimit", "limit=10, remaining=0, reset=3")], 3000),
            (&[("ratelimit", "limit=10, reset=3")], 3000),
            (&[("ratelimit", r#""a";r=0;t=3, "b";r=0;t=7, "c";r=5;t=60"#)], 7000),
            (&[("x-ratelimit-reset", "3")], 3000),
            (&[("x-ratelimit-retry-after", "3"), spent], 3000),
            (&[("x-rate-limit-remaining", "0"), ("x-rate-limit-reset", "1798761603000")], 3000),
            (&[spent, ("x-ratelimit-reset", "2027-01-01T01:00:03+01:00")], 3000),
            (&[spent, ("x-ratelimit-reset", "Fri, 01 Jan 2027 00:00:03 GMT")], 3000),
            (&[("x-ratelimit-remaining", "0.0"), ("x-ratelimit-reset", "3")], 3000),
            (&[("x-ratelimit-remaining-tokens", "0"), ("x-ratelimit-reset-tokens", "1m30.5s")], 90_500),
            (
                &[
                    ("anthropic-ratelimit-requests-remaining", "0"),
                    ("anthropic-ratelimit-requests-reset", "2027-01-01T00:00:09Z"),
                ],
                9000,
            ),
            (&[("retry-after", "2"), ("retry-after-ms", "1250")], 1250),
            (&[("retry-after-ms", "-1"), ("x-ms-retry-after-ms", "20")], 20),
        ];
        for (headers, millis) in forms {
            assert_eq!(
                announced(headers, &Wire::default()),
                Wait::Nonstandard(Span::from_millis(millis)),
                "{headers:?}"
            );
        }
    }

    #[test]
    fn a_reset_is_not_lengthened_by_the_fraction_that_the_date_leaves_out() {
        let date = ("date", "Thu, 31 Dec 2026 23:59:59 GMT");
        let headers = [date, ("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", "1798761603")];
        assert_eq!(announced(&headers, &Wire::default()), Wait::Nonstandard(Span::from_secs(3)));
    }

    #[test]
    fn a_reset_then_the_vendors_default_stand_in_for_retry_after() {
        let wire = Wire { default_wait: Some(Span::MINUTE), ..Wire::default() };
        let reset = |remaining| [("x-ratelimit-remaining", remaining), ("x-ratelimit-reset", "1798761630")];
        assert_eq!(announced(&reset("0"), &wire), Wait::Nonstandard(Span::from_secs(30)));
        assert_eq!(announced(&reset("7"), &wire), Wait::Implied(Span::MINUTE));
        assert_eq!(announced(&[], &Wire::default()), Wait::Absent);
    }
}
