//! One field at several values: a table, `sweep.csv` and plots.

use tiny_sort::stable::sort_by_key;

use super::wording::{NAME, capitalised, finish, how_often, spoken_unit};
use crate::formats::report::chart::{Axis, Chart, Colour, Series, Shape, Unit};
use crate::formats::report::document::{Cell, Section, Table, Tone};
use crate::model::summary::{JobOutlook, Outlook, PlanSummary, Range, Sweep};
use crate::model::words::{clipped, percent, spreadsheet_safe};

const MOST_JOBS: usize = 3;

/// The batches to show: those with a deadline first.
fn batches(sweep: &Sweep) -> Vec<(&String, &JobOutlook)> {
    let jobs = sweep.points.iter().take(1).flat_map(|point| &point.outlook.jobs);
    let mut batches: Vec<_> = jobs.filter(|(_, job)| job.finish_s.is_some()).collect();
    sort_by_key(&mut batches, |(_, job)| (job.late == 0, job.deadline_s.is_none()));
    batches.truncate(MOST_JOBS);
    batches
}

/// That of the job that loses most.
fn lost(outlook: &Outlook) -> Range {
    outlook.jobs.values().map(|job| job.lost_percent).max_by(|a, b| a.most.total_cmp(&b.most)).unwrap_or_default()
}

/// `jobs.sync.concurrency` as `the concurrency of the job "sync"`.
fn in_words(field: &str) -> String {
    let parts: Vec<_> = field.split('.').map(|part| clipped(part.trim_matches('"'), 24)).collect();
    let parts: Vec<_> = parts.iter().map(String::as_str).collect();
    let (owner, rest) = match parts[..] {
        ["api", "limits", name, "rate" | "concurrent"] => return format!("the limit \"{name}\""),
        ["api", "limits", name, ref rest @ ..] => (format!("the limit \"{name}\""), rest),
        ["api", "operations", name, ref rest @ ..] => (format!("the operation \"{name}\""), rest),
        ["jobs", name, "work", step, ref rest @ ..] => {
            (format!("step {} of the job \"{name}\"", step.parse().map_or(1, |step: usize| step + 1)), rest)
        }
        ["jobs", name, ref rest @ ..] => (format!("the job \"{name}\""), rest),
        ["api", ref rest @ ..] => ("the API".to_owned(), rest),
        ref rest => ("the scenario".to_owned(), rest),
    };
    format!("the {} of {owner}", rest.join(" ").replace('_', " "))
}

pub fn what_if(plan: &PlanSummary) -> Section {
    let Some(sweep) = &plan.sweep else { return Section::new("") };
    let batches = batches(sweep);
    let finishes = batches.iter().map(|(name, _)| format!("{} finishes", clipped(name, 20)));
    let columns = ["Value", "Fits"].map(String::from).into_iter().chain(finishes);
    let mut table = Table::new(columns.chain(["Lost, at worst", "Refused"].map(String::from)));
    for point in &sweep.points {
        let outlook = &point.outlook;
        let (tone, word) = if outlook.fits() { (Tone::Good, "yes") } else { (Tone::Bad, "no") };
        let fits = if outlook.fits() || outlook.fitting == 0 { word.to_owned() } else { how_often(outlook) };
        let finishes = batches.iter().map(|(name, _)| outlook.jobs.get(*name).and_then(finish).unwrap_or_default());
        let figures = finishes.chain([percent(lost(outlook).most), percent(outlook.throttled_percent.median)]);
        table.row([Cell::from(&point.value), Cell::toned(tone, fits)].into_iter().chain(figures.map(Cell::from)));
    }
    let section = Section::new(format!("What if {} changed", in_words(&sweep.field))).table(table);
    charts("sweep", std::slice::from_ref(sweep)).into_iter().fold(section, Section::chart)
}

pub fn curves(plan: &PlanSummary) -> Section {
    let asked = plan.binding.as_ref().and_then(|name| plan.ask.get(name));
    let figure = asked.and_then(|ask| ask.split(|letter: char| !letter.is_ascii_digit()).next()?.parse::<f64>().ok());
    let marked = charts("binding-limit", &plan.curves).into_iter().map(|chart| match asked.zip(figure) {
        Some((ask, x)) => chart.mark(format!("Ask: {ask}"), x),
        None => chart,
    });
    marked.fold(Section::new("The binding limit at other figures"), Section::chart)
}

/// A line for the median of each sweep and, where seeds differ, a band for their range.
fn drawn(sweep: &Sweep, name: String, rank: usize, figure: impl Fn(&Outlook) -> Option<Range>) -> Vec<Series> {
    let colour = Colour::CYCLE[rank % Colour::CYCLE.len()];
    let ranges: Vec<_> = sweep.points.iter().filter_map(|point| Some((point.x, figure(&point.outlook)?))).collect();
    let varies = sweep.unit.is_some() && ranges.iter().any(|(_, range)| range.most > range.least);
    let band = ranges.iter().filter(|_| varies).map(|(x, range)| (*x, range.least, range.most));
    let shape = if sweep.unit.is_some() { Shape::Line } else { Shape::Points };
    vec![
        Series::band(format!("{name}, best to worst seed"), band).colour(colour),
        Series::new(name, shape, ranges.iter().map(|(x, range)| (*x, range.median))).colour(colour),
    ]
}

/// Finish times and lost calls, each if there are any. The sweeps are all of one field.
fn charts(file: &str, sweeps: &[Sweep]) -> Vec<Chart> {
    let Some(first) = sweeps.first() else { return Vec::new() };
    let field = in_words(&first.field);
    let x = match first.unit.as_deref() {
        None | Some("") => Axis::new(capitalised(&field), Unit::Number),
        Some("s") => Axis::new(capitalised(&field), Unit::Seconds),
        Some(unit) => Axis::new(format!("{}, {}", capitalised(&field), spoken_unit(unit).trim()), Unit::Number),
    };
    let chart = |name: &str, title: &str, y| {
        let chart = Chart::new(format!("{file}-{name}"), format!("{title} against {field}"), x.clone(), y);
        first
            .points
            .iter()
            .filter(|_| first.unit.is_none())
            .fold(chart, |chart, point| chart.mark(clipped(&point.value, 20), point.x))
    };
    let (mut finish, mut losses) = (
        chart("finish", "Finish time", Axis::new("Time to finish", Unit::Seconds)),
        chart("lost", "Lost calls", Axis::new("Calls lost by the worst hit job", Unit::Percent)),
    );
    let batches = batches(first);
    for (place, &(name, job)) in batches.iter().enumerate() {
        for (rank, sweep) in sweeps.iter().enumerate() {
            let label = if sweeps.len() > 1 {
                format!("{}, {}", clipped(name, 20), sweep.label.to_lowercase())
            } else {
                clipped(name, NAME)
            };
            let finished = |outlook: &Outlook| outlook.jobs.get(name).filter(|job| job.cut_off == 0)?.finish_s;
            finish = finish.with(drawn(sweep, label, place * sweeps.len() + rank, finished));
        }
        let is_constant = first
            .points
            .iter()
            .all(|point| point.outlook.jobs.get(name).map(|own| own.deadline_s) == Some(job.deadline_s));
        if let Some(deadline) = job.deadline_s.filter(|_| is_constant) {
            finish = finish.ceiling(format!("Deadline of {}", clipped(name, 20)), deadline);
        }
    }
    if sweeps.iter().flat_map(|sweep| &sweep.points).any(|point| lost(&point.outlook).most > 0.0) || batches.is_empty()
    {
        let lines = sweeps
            .iter()
            .enumerate()
            .flat_map(|(rank, sweep)| drawn(sweep, sweep.label.clone(), rank, |outlook| Some(lost(outlook))));
        losses = losses.with(lines);
    }
    vec![finish, losses]
}

/// A row for each value and job.
pub fn csv(sweep: &Sweep) -> anyhow::Result<Vec<u8>> {
    let mut out = csv::Writer::from_writer(Vec::new());
    let columns = "field,value,fits,seeds,fitting_seeds,algorithm,job,finish_s,finish_least_s,finish_most_s,deadline_s,\
                   lost_percent,lost_most_percent,throttled_percent";
    out.write_record(columns.split(','))?;
    let rounded = |figure: f64| (figure * 1000.0).round() / 1000.0;
    for point in &sweep.points {
        let outlook = &point.outlook;
        for (name, job) in &outlook.jobs {
            let finish = job.finish_s.filter(|_| job.cut_off == 0);
            let [median, least, most] = finish
                .map_or([None; 3], |range| [range.median, range.least, range.most].map(|figure| Some(rounded(figure))));
            let shares =
                [job.lost_percent.median, job.lost_percent.most, outlook.throttled_percent.median].map(rounded);
            let [field, value, name] = [&sweep.field, &point.value, name].map(|text| spreadsheet_safe(text));
            let verdict = (outlook.fits(), outlook.seeds, outlook.fitting, outlook.algorithm);
            out.serialize((field, value, verdict, name, median, least, most, job.deadline_s, shares))?;
        }
    }
    Ok(out.into_inner()?)
}
