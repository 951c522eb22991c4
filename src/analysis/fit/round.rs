//! The numbers that people choose for limits, and what an odd one costs a candidate.
//!
//! A penalty is in the units of a replay's cost: 1 is one outcome predicted wrongly.

use crate::model::time::{Rate, Span};

const USUAL_PERIODS: [Span; 4] = [Span::SECOND, Span::MINUTE, Span::HOUR, Span::DAY];
const FAMILIAR_MILLIS: [u64; 3] = [100, 250, 500];
const FAMILIAR_SECS: [u64; 14] = [2, 3, 4, 5, 6, 10, 15, 20, 30, 120, 300, 600, 900, 1800];
const OTHER_MILLIS: [u64; 8] = [50, 200, 300, 400, 750, 800, 1500, 2500];
const OTHER_SECS: [u64; 27] = [
    7, 8, 9, 11, 12, 13, 14, 16, 18, 22, 25, 35, 40, 45, 50, 75, 90, 100, 180, 240, 450, 1200, 2700, 7200, 14_400,
    21_600, 43_200,
];

fn familiar_periods() -> impl Iterator<Item = Span> {
    FAMILIAR_MILLIS.map(Span::from_millis).into_iter().chain(FAMILIAR_SECS.map(Span::from_secs))
}

/// The periods to try on traffic that lasts `span`, shortest first. The last one outlasts it.
pub fn periods(span: Span) -> Vec<Span> {
    let others = OTHER_MILLIS.map(Span::from_millis).into_iter().chain(OTHER_SECS.map(Span::from_secs));
    let longest = USUAL_PERIODS.into_iter().find(|&period| period > span).unwrap_or(Span::DAY);
    let all = USUAL_PERIODS.into_iter().chain(familiar_periods()).chain(others);
    let mut periods: Vec<Span> = all.filter(|&period| period <= span * 2 || period == longest).collect();
    tiny_sort::unstable::sort(&mut periods);
    periods
}

pub fn count_penalty(count: u64) -> f64 {
    let mut digits = count.max(1);
    while digits.is_multiple_of(10) {
        digits /= 10;
    }
    match digits {
        1 | 2 | 3 | 5 => 0.0,
        4 | 6 | 8 | 12 | 15 | 25 => 0.1,
        ..10 => 0.2,
        ..100 if digits.is_multiple_of(5) || digits.is_multiple_of(6) => 0.25,
        _ => 0.2 + 0.25 * f64::from(digits.ilog10()),
    }
}

pub fn period_penalty(period: Span) -> f64 {
    let whole = |unit: Span| period.nanos().is_multiple_of(unit.nanos()).then(|| period.nanos() / unit.nanos());
    if USUAL_PERIODS.contains(&period) {
        0.0
    } else if familiar_periods().any(|familiar| familiar == period) {
        0.15
    } else if let Some(count) = whole(Span::MINUTE).or(whole(Span::SECOND)) {
        0.3 + count_penalty(count)
    } else {
        0.7 + 2.0 * count_penalty(period.nanos())
    }
}

pub fn rate_penalty(rate: Rate) -> f64 {
    count_penalty(rate.count()) + period_penalty(rate.period())
}

/// The whole number from `low` to `high` that ends in most zeros.
pub fn roundest_count(low: f64, high: f64) -> Option<u64> {
    let steps = (0..=high.max(1.0).log10() as u32).rev().flat_map(|power| [5, 1].map(|lead| lead * 10u64.pow(power)));
    steps.map(|step| ((low / step as f64).ceil() as u64).max(1) * step).find(|&count| count as f64 <= high)
}

/// The roundest whole number of milliseconds between two multiples of `period`.
pub fn roundest_period(period: Span, low: f64, high: f64) -> Option<Span> {
    roundest_count(period.millis_f64() * low, period.millis_f64() * high).map(Span::from_millis)
}

/// The roundest way to write a rate of `low` to `high` a second.
pub fn roundest_rate(low: f64, high: f64) -> Option<Rate> {
    let whole_seconds = familiar_periods().filter(|&period| period > Span::SECOND);
    (USUAL_PERIODS.into_iter().chain(whole_seconds).chain([7, 8, 9].map(Span::from_secs)))
        .filter_map(|period| Rate::new(roundest_count(low * period.secs_f64(), high * period.secs_f64())?, period))
        .map(|rate| (rate_penalty(rate) + 0.01 * (rate.count() as f64).log10(), rate))
        .min_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, rate)| rate)
}

/// Round rates from `low` to `high` a second: one from each stretch whose ends differ by the factor `step`.
pub fn rates(low: f64, high: f64, step: f64) -> impl Iterator<Item = Rate> {
    let edges = std::iter::successors(Some(low), move |edge| Some(edge * step));
    edges.take_while(move |&edge| edge < high).filter_map(move |edge| roundest_rate(edge, edge * step))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_roundest_value_of_a_range_is_chosen() {
        assert_eq!(roundest_count(281.0, 322.0), Some(300));
        assert_eq!(roundest_count(41.0, 47.0), Some(45));
        assert_eq!(roundest_count(3.1, 3.9), None);
        assert_eq!(roundest_rate(9.8, 10.3).unwrap().to_string(), "10/s");
        assert_eq!(roundest_rate(1.64, 1.69).unwrap().to_string(), "100/min");
    }

    #[test]
    fn one_period_outlasts_the_traffic() {
        assert_eq!(periods(Span::from_secs(2)).last(), Some(&Span::MINUTE));
    }
}
