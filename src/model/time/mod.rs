//! Instants, spans and rates in integer nanoseconds. Nothing here reads a clock.

mod spelling;

use std::num::NonZeroU64;
use std::ops::{Add, AddAssign, Mul, Sub};
use std::time::Duration;

/// A length of time. Arithmetic saturates, so an absurd wait stays a long one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span(u64);

impl std::iter::Sum for Span {
    fn sum<I: Iterator<Item = Self>>(spans: I) -> Self {
        spans.fold(Self::ZERO, |sum, span| sum + span)
    }
}

impl Span {
    pub const ZERO: Self = Self(0);
    pub const SECOND: Self = Self::from_secs(1);
    pub const MINUTE: Self = Self::from_secs(60);
    pub const HOUR: Self = Self::from_secs(3600);
    pub const DAY: Self = Self::from_secs(86_400);
    pub const MAX: Self = Self(u64::MAX);

    pub const fn from_nanos(nanos: u64) -> Self {
        Self(nanos)
    }

    pub const fn from_micros(micros: u64) -> Self {
        Self(micros.saturating_mul(1_000))
    }

    pub const fn from_millis(millis: u64) -> Self {
        Self(millis.saturating_mul(1_000_000))
    }

    pub const fn from_secs(secs: u64) -> Self {
        Self(secs.saturating_mul(1_000_000_000))
    }

    /// Negative and NaN become zero; too large becomes [`Span::MAX`].
    pub fn from_secs_f64(secs: f64) -> Self {
        Self((secs * 1e9).round() as u64)
    }

    pub const fn nanos(self) -> u64 {
        self.0
    }

    pub const fn micros(self) -> u64 {
        self.0 / 1_000
    }

    pub fn secs_f64(self) -> f64 {
        self.0 as f64 / 1e9
    }

    pub fn millis_f64(self) -> f64 {
        self.0 as f64 / 1e6
    }

    /// Whole seconds, rounded up: a client that obeys a wait must not be refused for it.
    pub const fn ceil_secs(self) -> u64 {
        self.0.div_ceil(1_000_000_000)
    }

    pub fn scaled(self, factor: f64) -> Self {
        Self((self.0 as f64 * factor).round() as u64)
    }

    /// The difference, in either order.
    pub const fn apart(self, other: Self) -> Self {
        Self::from_nanos(self.nanos().abs_diff(other.nanos()))
    }
}

impl Add for Span {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl AddAssign for Span {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for Span {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Mul<u64> for Span {
    type Output = Self;
    fn mul(self, times: u64) -> Self {
        Self(self.0.saturating_mul(times))
    }
}

impl From<Duration> for Span {
    fn from(duration: Duration) -> Self {
        Self(u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX))
    }
}

impl From<Span> for Duration {
    fn from(span: Span) -> Self {
        Self::from_nanos(span.0)
    }
}

/// An instant, counted from the Unix epoch so that windows can follow the clock and the calendar.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(u64);

impl Time {
    pub const EPOCH: Self = Self(0);
    pub const NEVER: Self = Self(u64::MAX);

    pub const fn from_nanos(nanos: u64) -> Self {
        Self(nanos)
    }

    pub const fn nanos(self) -> u64 {
        self.0
    }

    /// The last multiple of `period`, counted from the epoch, that is not after this instant.
    pub const fn floor(self, period: Span) -> Self {
        Self(self.0 - self.0 % period.0)
    }

    pub fn timestamp(self) -> jiff::Timestamp {
        jiff::Timestamp::from_nanosecond(i128::from(self.0)).expect("64 bits of nanoseconds end in the year 2554")
    }

    /// The time between the two, in either order.
    pub fn apart(self, other: Self) -> Span {
        Span::from_nanos(self.nanos().abs_diff(other.nanos()))
    }

    /// As a `Date` header has it.
    pub fn http_date(self) -> String {
        httpdate::fmt_http_date(std::time::UNIX_EPOCH + Duration::from_nanos(self.0))
    }
}

impl From<jiff::Timestamp> for Time {
    /// Instants before 1970 or after 2554 saturate.
    fn from(timestamp: jiff::Timestamp) -> Self {
        Self(timestamp.as_nanosecond().clamp(0, u64::MAX.into()) as u64)
    }
}

impl Add<Span> for Time {
    type Output = Self;
    fn add(self, span: Span) -> Self {
        Self(self.0.saturating_add(span.0))
    }
}

impl AddAssign<Span> for Time {
    fn add_assign(&mut self, span: Span) {
        *self = *self + span;
    }
}

impl Sub<Span> for Time {
    type Output = Self;
    fn sub(self, span: Span) -> Self {
        Self(self.0.saturating_sub(span.0))
    }
}

impl Sub for Time {
    type Output = Span;
    /// Zero when `earlier` is in fact later.
    fn sub(self, earlier: Self) -> Span {
        Span(self.0.saturating_sub(earlier.0))
    }
}

/// A count per period, such as 300 a minute. Neither part is ever zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rate {
    count: NonZeroU64,
    period: NonZeroU64,
}

impl Rate {
    /// `None` if either part is zero.
    pub fn new(count: u64, period: Span) -> Option<Self> {
        Some(Self { count: NonZeroU64::new(count)?, period: NonZeroU64::new(period.0)? })
    }

    pub const fn count(self) -> u64 {
        self.count.get()
    }

    pub const fn period(self) -> Span {
        Span(self.period.get())
    }

    pub fn per_second(self) -> f64 {
        self.count() as f64 / self.period().secs_f64()
    }

    /// How long `count` events take at this rate, rounded up.
    pub fn time_for(self, count: u64) -> Span {
        let nanos = (u128::from(count) * u128::from(self.period.get())).div_ceil(self.count().into());
        Span(u64::try_from(nanos).unwrap_or(u64::MAX))
    }
}
