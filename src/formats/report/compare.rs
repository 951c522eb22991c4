//! The report of `compare`: what changed, and the two runs' plots laid over one another.

use tiny_sort::stable::sort_by_key;

use super::chart::{Axis, Chart, Colour, Series, Shape, Unit};
use super::document::{Cell, Document, Entry, Figure, Headline, Section, Table, Tone};
use super::plots;
use crate::analysis::compare::{CompareResult, FigureChange, Metric, RunComparison, Shift, VerdictChange};
use crate::model::summary::{Summary, Timeline, Verdict};
use crate::model::words::{clipped, listed, millis, number, percent, seconds};

const MOST_BATCHES: usize = 4;

pub fn document(comparison: &RunComparison, base: &Summary, new: &Summary) -> Document {
    let started = |run: &Summary| run.started.timestamp().strftime("%Y-%m-%d %H:%M:%S UTC");
    let title = if base.name == new.name { new.name.clone() } else { format!("{} against {}", new.name, base.name) };
    let method = format!(
        "A figure regresses when it is more than {} worse and noise cannot explain the difference. Noise is chance, \
         given the number of samples, and the stalls that the generator itself measured. A required rule, an \
         expectation or a deadline regresses whenever it newly fails.",
        percent(comparison.tolerance_percent)
    );
    Document {
        title,
        facts: vec![
            "quotabench compare".to_owned(),
            format!("base {}", started(base)),
            format!("new {}", started(new)),
        ],
        headline: headline(comparison),
        notices: comparison.warnings.iter().take(8).cloned().collect(),
        figures: key_figures(comparison),
        sections: vec![
            verdicts(&comparison.verdicts),
            figures(&comparison.figures),
            charts(base, new).into_iter().fold(Section::new("Both runs"), Section::chart),
            Section::new("Method").page_only().paragraph(method),
        ],
    }
}

fn headline(comparison: &RunComparison) -> Headline {
    let clauses = |change| {
        let verdicts = comparison.verdicts.iter().filter(|verdict| verdict.change == change);
        let (overall, named): (Vec<_>, Vec<_>) = verdicts.partition(|verdict| verdict.name == VerdictChange::OVERALL);
        let now = |verdict: &VerdictChange| match verdict.new {
            Some(Verdict::Pass) => "now passes",
            Some(Verdict::Fail) => "now fails",
            _ => "is now undecided",
        };
        let figures = comparison.figures.iter().filter(|figure| figure.change == change).map(|figure| {
            let [was, is] = readings(figure);
            format!("{} went from {was} to {is}", label(figure))
        });
        let all: Vec<_> = named
            .iter()
            .map(|verdict| format!("`{}` {}", clipped(&verdict.name, 60), now(verdict)))
            .chain(figures)
            .collect();
        match overall.first() {
            Some(overall) if all.is_empty() => format!("the run {}", now(overall)),
            _ => listed(all, 3),
        }
    };
    let (tone, verdict, sentence) = match comparison.result {
        CompareResult::Regression => {
            (Tone::Bad, "REGRESSION", format!("The new run is worse: {}.", clauses(Shift::Regressed)))
        }
        CompareResult::NoRegression => {
            (Tone::Good, "NO REGRESSION", "Nothing got worse by more than the tolerance and noise allow.".to_owned())
        }
        CompareResult::Undecided => match clauses(Shift::Doubtful).as_str() {
            "" => (Tone::Warn, "UNDECIDED", "Nothing got worse, but too little was measured to be sure.".to_owned()),
            doubts => (Tone::Warn, "UNDECIDED", format!("These runs cannot show whether it is real, but {doubts}.")),
        },
    };
    let better = Some(clauses(Shift::Improved)).filter(|better| !better.is_empty());
    Headline { detail: better.map(|better| format!("Better: {better}.")), ..Headline::new(tone, verdict, sentence) }
}

const fn badge(change: Shift) -> (Tone, &'static str) {
    match change {
        Shift::Regressed => (Tone::Bad, "worse"),
        Shift::Doubtful => (Tone::Warn, "doubtful"),
        Shift::Changed => (Tone::Plain, "changed"),
        Shift::Improved => (Tone::Good, "better"),
        Shift::Same => (Tone::Muted, "same"),
    }
}

/// A metric's name, and how its values are written.
fn described(metric: Metric) -> (&'static str, fn(f64) -> String) {
    match metric {
        Metric::RefusedPercent => ("attempts refused", percent),
        Metric::LostPercent => ("calls lost", percent),
        Metric::ErrorPercent => ("attempts unanswered", percent),
        Metric::AttemptsPerCall => ("attempts per call", number),
        Metric::FinishS => ("finish time", seconds),
        Metric::Requests => ("requests", number),
        Metric::ServiceP50Ms => ("answer p50", millis),
        Metric::ServiceP90Ms => ("answer p90", millis),
        Metric::ServiceP99Ms => ("answer p99", millis),
        Metric::CallP50Ms => ("whole call p50", millis),
        Metric::CallP90Ms => ("whole call p90", millis),
        Metric::CallP99Ms => ("whole call p99", millis),
    }
}

fn label(figure: &FigureChange) -> String {
    let job = figure
        .job
        .as_ref()
        .or(figure.operation.as_ref())
        .map(|job| format!(" in {}", clipped(job, 40)))
        .unwrap_or_default();
    format!("{}{job}", described(figure.metric).0)
}

fn readings(figure: &FigureChange) -> [String; 2] {
    [figure.base, figure.new].map(|value| value.map(described(figure.metric).1).unwrap_or_default())
}

/// Points for a share, and a percentage of the base for the rest.
fn difference(figure: &FigureChange) -> String {
    let (Some(was), Some(is)) = (figure.base, figure.new) else { return String::new() };
    let (amount, unit) = match figure.metric {
        Metric::RefusedPercent | Metric::LostPercent | Metric::ErrorPercent => (is - was, " points"),
        _ => ((is / was - 1.0) * 100.0, "%"),
    };
    if amount.is_finite() && amount.abs() >= 0.05 { format!("{amount:+.1}{unit}") } else { String::new() }
}

fn key_figures(comparison: &RunComparison) -> Vec<Figure> {
    let card = |(title, metric)| {
        let figure = comparison.figures.iter().find(|figure| figure.job.is_none() && figure.metric == metric)?;
        let [was, is] = readings(figure);
        figure.base.and(figure.new).map(|_| Figure::new(title, is, format!("was {was}")))
    };
    let cards = [
        ("Refused", Metric::RefusedPercent),
        ("Lost", Metric::LostPercent),
        ("Attempts per call", Metric::AttemptsPerCall),
        ("Median answer", Metric::ServiceP50Ms),
        ("p99 of whole calls", Metric::CallP99Ms),
    ];
    cards.into_iter().filter_map(card).collect()
}

fn verdicts(verdicts: &[VerdictChange]) -> Section {
    let word =
        |verdict: Option<Verdict>| verdict.map_or_else(|| "not checked".to_owned(), |verdict| verdict.to_string());
    let mut sorted: Vec<_> = verdicts.iter().collect();
    sort_by_key(&mut sorted, |verdict| verdict.change);
    let (same, changed): (Vec<_>, Vec<_>) = sorted.into_iter().partition(|verdict| verdict.change == Shift::Same);
    let changed = changed.into_iter().map(|verdict| {
        let (tone, badge) = badge(verdict.change);
        let remark = format!("was {}, now {}", word(verdict.base), word(verdict.new));
        Entry::new(tone, badge.to_uppercase(), &verdict.name, remark).details(&verdict.evidence)
    });
    let kinds = [Verdict::Fail, Verdict::Inconclusive, Verdict::Pass, Verdict::NotExercised];
    let same = kinds.into_iter().filter_map(|kind| {
        let names = listed(same.iter().filter(|verdict| verdict.new == Some(kind)).map(|verdict| &verdict.name), 12);
        let tone = if kind == Verdict::Fail { Tone::Warn } else { Tone::Muted };
        (!names.is_empty()).then(|| Entry::new(tone, "SAME", names, format!("{kind} in both")))
    });
    Section::new("Verdicts").entries(changed.chain(same))
}

fn figures(figures: &[FigureChange]) -> Section {
    let mut sorted: Vec<_> = figures.iter().collect();
    sort_by_key(&mut sorted, |figure| figure.change);
    let table = |is_shown: fn(&FigureChange) -> bool| {
        let mut table = Table::new(["Figure", "Base", "New", "Difference", "Judged"]);
        for figure in sorted.iter().filter(|figure| is_shown(figure)) {
            let [was, is] = readings(figure);
            let judged = match badge(figure.change) {
                (tone, _) if figure.change == Shift::Same && was != is => Cell::toned(tone, "could be noise"),
                (tone, word) => Cell::toned(tone, word),
            };
            table.row([label(figure).into(), was.into(), is.into(), difference(figure).into(), judged]);
        }
        table
    };
    let brief =
        table(|figure| figure.change != Shift::Same || figure.job.is_none() || figure.metric == Metric::FinishS);
    Section::new("Figures").terminal_only().table(brief).page_only().table(table(|_| true))
}

fn charts(base: &Summary, new: &Summary) -> Vec<Chart> {
    let both = |shape: Shape, points: &dyn Fn(&Summary) -> Vec<(f64, f64)>| {
        [
            Series::new("Base", shape.clone(), points(base)).colour(Colour::ORANGE),
            Series::new("New", shape, points(new)).colour(Colour::BLUE).dashed(),
        ]
    };
    let over_time = |name: &str, title, counts: fn(&Timeline) -> &Vec<u64>| {
        let is_empty = [base, new].iter().all(|run| counts(&run.timeline).iter().all(|&times| times == 0));
        let points = |run: &Summary| if is_empty { Vec::new() } else { plots::per_second(run, counts(&run.timeline)) };
        Chart::new(name, title, Axis::elapsed(), Axis::new("Per second", Unit::Number))
            .with(both(Shape::Steps, &points))
    };
    let service = |run: &Summary| plots::by_percentile(run.total.latency_ms.service.as_ref());
    let call = |run: &Summary| plots::by_percentile(run.total.latency_ms.call.as_ref());
    let mut charts = vec![
        over_time("admitted", "Attempts admitted", |timeline| &timeline.admitted),
        over_time("refused", "Attempts refused", |timeline| &timeline.refused),
        plots::latency_chart("latency-answers", "Answers, refusals left out").with(both(Shape::Line, &service)),
        plots::latency_chart("latency-calls", "Whole calls, with waits").with(both(Shape::Line, &call)),
    ];
    for (name, _) in new.jobs.iter().filter(|(_, job)| job.batch).take(MOST_BATCHES) {
        let title = format!("Work left in {}", clipped(name, 60));
        let chart =
            Chart::new(format!("work-left-{name}"), title, Axis::elapsed(), Axis::new("Calls left", Unit::Number));
        charts.push(chart.with(both(Shape::Line, &|run| plots::calls_left(run, name))));
    }
    charts
}
