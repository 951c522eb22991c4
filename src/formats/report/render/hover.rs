//! The values that show when a pointer rests on a plot.

use tiny_sort::stable::sort_by;

use super::escape;
use super::scale::{Scale, spell};
use crate::formats::report::chart::{Chart, Series, Shape};
use crate::model::words::{clipped, number};

/// More than this would be narrower than a pointer can pick.
const MOST_STOPS: usize = 600;

/// One upright strip of a plot.
pub struct HoverStrip {
    /// How far across the plot it ends, from 0 to 1. It starts where the one before ends.
    pub end: f64,
    /// Escaped lines: the place on the x axis, then each series' value.
    pub text: String,
}

pub fn stops(chart: &Chart, scale: &Scale) -> Vec<HoverStrip> {
    // A chart of steps has a strip for each step; any other has one around each point.
    let is_stepped = chart.series.iter().any(Series::is_stepped);
    let leading = chart.series.iter().filter(|series| series.is_stepped() == is_stepped);
    let mut places: Vec<f64> = leading.flat_map(|series| series.points.iter().map(|&(x, _)| x)).collect();
    sort_by(&mut places, f64::total_cmp);
    places.dedup();
    let places: Vec<f64> = places.iter().copied().step_by(places.len().div_ceil(MOST_STOPS).max(1)).collect();

    let stop = |(index, &x): (usize, &f64)| {
        let next = places.get(index + 1).copied();
        let (end, heading) = match next {
            Some(next) if is_stepped => {
                (scale.fraction(next), format!("{} to {}", spell(chart.x.unit, x), spell(chart.x.unit, next)))
            }
            None if is_stepped => return None,
            _ => (next.map_or(1.0, |next| scale.fraction(x).midpoint(scale.fraction(next))), spell(chart.x.unit, x)),
        };
        let values = chart.series.iter().filter_map(|series| {
            let value = reading(chart, series, x, next.filter(|_| is_stepped))?;
            Some(format!("\n{}: {}", escape(&clipped(&series.name, 72)), escape(&value)))
        });
        Some(HoverStrip { end, text: escape(&heading) + &values.collect::<String>() })
    };
    places.iter().enumerate().filter_map(stop).collect()
}

/// A series' value at `x`, or in the step from there to `until`.
fn reading(chart: &Chart, series: &Series, x: f64, until: Option<f64>) -> Option<String> {
    let points = &series.points;
    let from = points.partition_point(|point| point.0 < x);
    let after = points.partition_point(|point| point.0 <= x);
    let within = points.get(from..until.map_or(after, |until| points.partition_point(|point| point.0 < until)))?;
    let between = |value: &dyn Fn(usize) -> Option<f64>| {
        let before = after.checked_sub(1)?;
        let (start, height) = (points[before].0, value(before)?);
        if start == x {
            return Some(height);
        }
        Some(height + (value(after)? - height) * (x - start) / (points.get(after)?.0 - start))
    };
    let height = |index: usize| Some(points.get(index)?.1);
    let spelt = |value| spell(chart.y.unit, value);
    Some(match &series.shape {
        Shape::Steps | Shape::Stacked => spelt(height(after.checked_sub(1).filter(|_| after < points.len())?)?),
        Shape::Line => spelt(between(&height)?),
        Shape::Band(lows) => {
            format!("{} to {}", spelt(between(&|index| lows.get(index).copied())?), spelt(between(&height)?))
        }
        Shape::Points => spelt(within.last()?.1),
        Shape::Events => number(within.iter().map(|point| point.1).reduce(|sum, more| sum + more)?),
    })
}
