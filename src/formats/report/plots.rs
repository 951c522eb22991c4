//! The charts that every command gets: traffic, each limit's use, work left and latency.

use std::cmp::Reverse;

use tiny_sort::stable::sort_by_key;

use super::chart::{Axis, Chart, Colour, Series, Shape, Unit};
use super::document::Section;
use super::tables;
use crate::model::summary::{Distribution, LimitSeries, LimitSummary, Summary};
use crate::model::words::{clipped, count, seconds, share};

/// More limits than this are only in the table.
const MOST_LIMITS: usize = 12;

pub fn sections(summary: &Summary) -> [Section; 3] {
    let mut limits: Vec<_> = (summary.limits.iter())
        .filter_map(|(name, limit)| Some((name, limit, summary.timeline.limits.get(name)?)))
        .filter(|(_, limit, _)| limit.peak_use > 0 || limit.refused > 0)
        .collect();
    sort_by_key(&mut limits, |(_, limit, _)| {
        Reverse((limit.refused, limit.peak_use.saturating_mul(100) / limit.ceiling.max(1)))
    });
    let charts = limits.iter().take(MOST_LIMITS).map(|(name, limit, series)| limit_use(summary, name, limit, series));
    let left_out = if limits.len() > MOST_LIMITS { " Only the limits under most strain are plotted." } else { "" };
    let reading = match limits.len() {
        0 => String::new(),
        _ => format!(
            "Each plot shows how much of the limit's fullest budget was in use. With several jobs, that is divided \
             by their shares of what was lately spent.{left_out}"
        ),
    };
    [
        Section::new("Over time").chart(traffic(summary)).chart(work_left(summary)),
        charts.fold(Section::new("Use of each limit").page_only().paragraph(reading), Section::chart),
        Section::new("Latency").page_only().chart(latency(summary)).table(tables::latencies(summary)),
    ]
}

/// When each bin starts and, last of all, when the run ends.
fn edges(summary: &Summary) -> Vec<f64> {
    let (bins, width) = (summary.timeline.len(), summary.timeline.bin_s.max(1) as f64);
    let mut edges: Vec<f64> = (0..=bins).map(|bin| bin as f64 * width).collect();
    if let [.., start, end] = edges.as_mut_slice() {
        *end = summary.duration_s.ceil().min(*end).max(*start + 1.0);
    }
    edges
}

fn at(series: &[u64], bin: usize) -> f64 {
    series.get(bin).map_or(0.0, |&value| value as f64)
}

/// A point at the start of each bin, and one that ends the last.
fn steps(edges: &[f64], value: impl Fn(usize) -> f64) -> Vec<(f64, f64)> {
    let Some(last) = edges.len().checked_sub(2) else { return Vec::new() };
    edges.iter().enumerate().map(|(bin, &edge)| (edge, value(bin.min(last)))).collect()
}

/// One of the timeline's counts as steps of so many a second.
pub fn per_second(summary: &Summary, counts: &[u64]) -> Vec<(f64, f64)> {
    let edges = edges(summary);
    steps(&edges, |bin| at(counts, bin) / (edges[bin + 1] - edges[bin]))
}

fn traffic(summary: &Summary) -> Chart {
    let timeline = &summary.timeline;
    let series = |name, shape, counts: &[u64], colour| {
        let points = if counts.iter().any(|&times| times > 0) { per_second(summary, counts) } else { Vec::new() };
        Series::new(name, shape, points).colour(colour)
    };
    let averaged = match timeline.bin_s {
        0 | 1 => String::new(),
        width => format!(" Each step is the mean of {}.", seconds(width as f64)),
    };
    Chart::new("traffic", "Offered, admitted and refused", Axis::elapsed(), Axis::new("Per second", Unit::Number))
        .caption(format!("Attempts are stacked by outcome. Retries can lift them above the calls offered.{averaged}"))
        .with([
            series("Admitted", Shape::Stacked, &timeline.admitted, Colour::BLUE),
            series("Refused", Shape::Stacked, &timeline.refused, Colour::VERMILION),
            series("No answer", Shape::Stacked, &timeline.errors, Colour::GREY),
            series("Calls offered", Shape::Steps, &timeline.offered, Colour::BLACK),
        ])
}

/// A job keeps its colour from plot to plot, as long as there are colours enough.
fn job_colour(summary: &Summary, job: &str, rank: usize) -> Colour {
    let place = summary.jobs.get_index_of(job).filter(|_| summary.jobs.len() <= Colour::CYCLE.len());
    Colour::CYCLE[place.unwrap_or(rank) % Colour::CYCLE.len()]
}

fn limit_use(summary: &Summary, name: &str, limit: &LimitSummary, series: &LimitSeries) -> Chart {
    let edges = edges(summary);
    let refusals = edges.windows(2).zip(&series.refused).filter(|&(_, &times)| times > 0);
    let refusals = refusals.map(|(bin, &times)| (bin[0].midpoint(bin[1]), times as f64));
    let title = format!("Limit \"{}\": {}", clipped(name, 60), limit.quota);
    let chart = Chart::new(format!("limit-{name}"), title, Axis::elapsed(), Axis::new("Units in use", Unit::Number))
        .with(use_by_job(summary, limit, series, &edges))
        .with([Series::new("Refused", Shape::Events, refusals).colour(Colour::VERMILION)]);
    // A ceiling far overhead would press the use flat.
    if limit.peak_use < limit.ceiling / 20 {
        let most = share(limit.peak_use, limit.ceiling);
        chart.caption(format!(
            "The ceiling, {}, is far above this plot: the peak was {most} of it.",
            count(limit.ceiling)
        ))
    } else {
        chart.ceiling(format!("Ceiling: {}", count(limit.ceiling)), limit.ceiling as f64)
    }
}

/// The budget's use, divided by what each job spent over the period before.
fn use_by_job(summary: &Summary, limit: &LimitSummary, series: &LimitSeries, edges: &[f64]) -> Vec<Series> {
    let reach = (limit.period_s.unwrap_or(0.0) / summary.timeline.bin_s.max(1) as f64).ceil().max(1.0) as usize;
    let lately = |spent: &[u64]| -> Vec<f64> {
        let mut sum = 0.0;
        let slide = |bin: usize| {
            sum += at(spent, bin) - bin.checked_sub(reach).map_or(0.0, |old| at(spent, old));
            sum
        };
        (0..edges.len()).map(slide).collect()
    };
    let mut jobs: Vec<_> = series.spent_by_job.iter().filter(|(_, spent)| spent.iter().any(|&n| n > 0)).collect();
    sort_by_key(&mut jobs, |(job, _)| Reverse(limit.spent_by_job.get(*job)));
    if jobs.len() < 2 {
        let name = jobs.first().map_or("In use", |(job, _)| job);
        let points = steps(edges, |bin| at(&series.peak_use, bin));
        return vec![Series::new(name, Shape::Stacked, points).colour(job_colour(summary, name, 0))];
    }

    let mut layers: Vec<(String, Colour, Vec<f64>)> = Vec::new();
    for (rank, (job, spent)) in jobs.iter().enumerate() {
        match layers.get_mut(Colour::CYCLE.len()) {
            Some((.., others)) => others.iter_mut().zip(lately(spent)).for_each(|(sum, more)| *sum += more),
            None if rank < Colour::CYCLE.len() => {
                layers.push(((*job).clone(), job_colour(summary, job, rank), lately(spent)));
            }
            None => layers.push(("Other jobs".to_owned(), Colour::GREY, lately(spent))),
        }
    }
    // A budget can be in use with nothing lately spent, as in a lock-out. The last shares then stand.
    let total = |bin: usize| layers.iter().map(|(.., spent)| spent[bin]).sum::<f64>();
    let layer = |(name, colour, spent): &(String, Colour, Vec<f64>)| {
        let part = |bin| (0..=bin).rev().find(|&bin| total(bin) > 0.0).map_or(0.0, |bin| spent[bin] / total(bin));
        Series::new(name, Shape::Stacked, steps(edges, |bin| at(&series.peak_use, bin) * part(bin))).colour(*colour)
    };
    layers.iter().map(layer).collect()
}

/// The calls that a batch had left over time.
pub fn calls_left(summary: &Summary, name: &str) -> Vec<(f64, f64)> {
    let Some((job, done)) = summary.jobs.get(name).zip(summary.timeline.done_by_job.get(name)) else {
        return Vec::new();
    };
    let end = job.finish_s.unwrap_or(f64::INFINITY);
    let mut left = job.tally.calls.offered as f64;
    let mut points = vec![(0.0, left)];
    for (bin, edge) in edges(summary).into_iter().skip(1).enumerate() {
        left = (left - at(done, bin)).max(0.0);
        points.push((if left == 0.0 { edge.min(end).max(points[bin].0) } else { edge }, left));
        if left == 0.0 {
            break;
        }
    }
    points
}

fn work_left(summary: &Summary) -> Chart {
    let mut batches: Vec<_> = summary.jobs.iter().filter(|(_, job)| job.batch).collect();
    sort_by_key(&mut batches, |(_, job)| Reverse((job.missed_deadline(), job.tally.calls.offered)));
    let mut chart = Chart::new("work-left", "Work left", Axis::elapsed(), Axis::new("Calls left", Unit::Number));
    if batches.len() > Colour::CYCLE.len() {
        chart =
            chart.caption(format!("{} of {} batches: the late and the largest.", Colour::CYCLE.len(), batches.len()));
    }
    batches.truncate(Colour::CYCLE.len());
    for (rank, (name, job)) in batches.iter().enumerate() {
        let line = Series::new(*name, Shape::Line, calls_left(summary, name));
        chart = chart.with([line.colour(job_colour(summary, name, rank))]);
        // A deadline far beyond the run would squeeze the work into the axis.
        let Some(deadline) = job
            .deadline_s
            .map(|allowed| job.start_s + allowed)
            .filter(|&deadline| deadline <= summary.duration_s.max(1.0) * 5.0)
        else {
            continue;
        };
        if batches.iter().any(|(_, other)| other.deadline_s != job.deadline_s) {
            chart = chart.mark(format!("Deadline of {name}"), deadline);
        } else if rank == 0 {
            chart = chart.mark("Deadline", deadline);
        }
    }
    chart
}

/// Milliseconds against percentiles, as far into the tail as there are samples.
pub fn by_percentile(times: Option<&Distribution>) -> Vec<(f64, f64)> {
    const POINTS_PER_NINE: f64 = 20.0;
    let Some(times) = times.filter(|times| times.max > 0.0) else { return Vec::new() };
    let nines = (times.histogram.len() as f64).log10().clamp(1.0, 6.0);
    let quantiles =
        (0..=(nines * POINTS_PER_NINE).ceil() as u32).map(|step| 1.0 - 10_f64.powf(-f64::from(step) / POINTS_PER_NINE));
    quantiles.map(|quantile| (quantile * 100.0, times.at(quantile))).collect()
}

/// An empty chart of latency by percentile.
pub fn latency_chart(name: &str, title: &str) -> Chart {
    let (x, y) = (Axis::new("Percentile", Unit::Percentile), Axis::new("Latency, log scale", Unit::Millis).log());
    Chart::new(name, title, x, y)
}

fn latency(summary: &Summary) -> Chart {
    let latency = &summary.total.latency_ms;
    let line = |name, times: &Option<_>| Series::new(name, Shape::Line, by_percentile(times.as_ref()));
    latency_chart("latency", "Latency by percentile")
        .caption(
            "A whole call runs from its scheduled time to its final answer, so it includes queueing and retries. \
             Refusals are timed apart, since quick refusals would make the API look fast.",
        )
        .with([
            line("Answers, refusals left out", &latency.service).colour(Colour::BLUE),
            line("Refusals", &latency.throttled).colour(Colour::VERMILION),
            line("Whole calls", &latency.call).colour(Colour::BLACK).dashed(),
        ])
}
