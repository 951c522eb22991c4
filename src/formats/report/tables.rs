//! The figures of a run, by limit, job, kind, operation and key.

use std::cmp::Reverse;

use indexmap::IndexMap;
use tiny_sort::stable::sort_by_key;

use super::checks::ending;
use super::document::{Cell, Section, Table, Tone};
use super::overview::infers_calls;
use crate::model::summary::{Distribution, Summary, Tally};
use crate::model::words::{clipped, count, listed, millis, seconds, share};

const INFERRED: &str = "Attempts are counted exactly. Calls, here and above, are inferred: a request that looks like \
                        one that was just refused is taken for its retry.";

/// The few lines and rows that a terminal has room for.
pub fn in_brief(summary: &Summary) -> Section {
    let mut limits = limits(summary, false);
    limits.rows.truncate(summary.limits.values().filter(|limit| limit.peak_use > 0 || limit.refused > 0).count());
    let shows_jobs = summary.jobs.len() > 1 || summary.jobs.values().any(|job| job.batch);
    let section = Section::new("Traffic").terminal_only().list(totals(summary)).table(limits);
    if shows_jobs { section.table(jobs(summary, false)) } else { section }
}

fn totals(summary: &Summary) -> Vec<String> {
    let Tally { calls, attempts, latency_ms } = &summary.total;
    let counts = |what: &str, counts: &[(u64, &str)]| {
        let some = counts.iter().filter(|(times, _)| *times > 0);
        let some: Vec<_> = some.map(|(times, word)| format!("{} {word}", count(*times))).collect();
        (!some.is_empty()).then(|| format!("{what}: {}", some.join(", ")))
    };
    let times = |what: &str, times: &Option<Distribution>| {
        let times = times.as_ref().filter(|times| times.max > 0.0)?;
        Some(format!("{what}: p50 {}, p99 {}, max {}", millis(times.p50), millis(times.p99), millis(times.max)))
    };
    let endings = [
        (calls.offered, "offered"),
        (calls.succeeded, "succeeded"),
        (calls.failed, "failed"),
        (calls.abandoned, "abandoned"),
        (calls.unsent, "unsent"),
        (calls.unfinished, "unfinished"),
    ];
    let statuses: Vec<_> =
        summary.statuses.iter().map(|(status, &times)| format!("{status} ({})", count(times))).collect();
    let lines = [
        counts(if infers_calls(summary) { "Calls, inferred" } else { "Calls" }, &endings),
        counts(
            "Attempts",
            &[(attempts.sent, "sent"), (attempts.throttled, "refused"), (attempts.errors, "unanswered")],
        ),
        (calls.failed > 0 && !summary.statuses.is_empty()).then(|| format!("Statuses: {}", listed(statuses, 8))),
        // Unless some successes were free, this would only repeat their count.
        counts("Credits", &[(summary.credits_spent, "spent")]).filter(|_| summary.credits_spent != calls.succeeded),
        times("First event", &latency_ms.first_event),
        times("Answers", &latency_ms.service),
        times("Calls, with waits", &latency_ms.call),
    ];
    lines.into_iter().flatten().collect()
}

/// The full tables, for the page.
pub fn sections(summary: &Summary) -> [Section; 6] {
    let page = |title| Section::new(title).page_only();
    let kinds = summary.kinds.iter().map(|(kind, tally)| (kind.name(), tally));
    let operations = summary.operations.iter().map(|(name, tally)| (name.as_str(), tally));
    [
        page("By limit").table(limits(summary, true)),
        page("By job").table(jobs(summary, true)),
        page("By kind").table(tallies("Kind", kinds)),
        page("By operation").table(tallies("Operation", operations)),
        page("By key").table(keys(summary)),
        page("Outcomes")
            .paragraph(if infers_calls(summary) && summary.total.calls.offered > 0 { INFERRED } else { "" })
            .table(endings(summary))
            .table(statuses(summary)),
    ]
}

fn limits(summary: &Summary, in_full: bool) -> Table {
    let mut limits: Vec<_> = summary.limits.iter().collect();
    sort_by_key(&mut limits, |(_, limit)| (Reverse(limit.refused), limit.peak_use == 0));
    let mut table = Table::new(["Limit", "Allows", "Peak use", "Refused", "Used by", "Refusals fell on"]);
    for (name, limit) in limits {
        let shares = |by_job, most| if summary.jobs.len() > 1 { shares(by_job, most) } else { String::new() };
        // A killed run has no record of its budgets, which is not the same as no use.
        let is_known = limit.peak_use > 0 || summary.timeline.limits.contains_key(name);
        let peak = is_known.then(|| format!("{} of {}", count(limit.peak_use), count(limit.ceiling)));
        table.row([
            Cell::from(name),
            Cell::from(&limit.quota),
            Cell::from(peak.unwrap_or_default()),
            alarming(limit.refused),
            Cell::from(shares(&limit.spent_by_job, if in_full { 3 } else { 2 })),
            Cell::from(if in_full { shares(&limit.refused_by_job, 3) } else { String::new() }),
        ]);
    }
    table.without_empty_columns()
}

/// `sync 80% and webhook 20%`.
fn shares(by_job: &IndexMap<String, u64>, most: usize) -> String {
    let whole = by_job.values().copied().fold(0, u64::saturating_add);
    let mut jobs: Vec<_> = by_job.iter().filter(|&(_, &part)| part > 0).collect();
    sort_by_key(&mut jobs, |&(_, &part)| Reverse(part));
    listed(jobs.into_iter().map(|(job, &part)| format!("{} {}", clipped(job, 32), share(part, whole))), most)
}

/// A count that should be zero.
fn alarming(times: u64) -> Cell {
    Cell::toned(if times > 0 { Tone::Bad } else { Tone::Muted }, count(times))
}

const TALLY_COLUMNS: [&str; 8] =
    ["Calls", "Lost", "Attempts", "Refused", "Share refused", "No answer", "Call p50", "Call p99"];

/// A cell for each of [`TALLY_COLUMNS`], empty where the source does not know.
fn tally_cells(tally: &Tally) -> [Cell; 8] {
    let Tally { calls, attempts, latency_ms } = tally;
    let if_any = |whole: u64, cell: Cell| if whole > 0 { cell } else { Cell::default() };
    let call = |pick: fn(&Distribution) -> f64| latency_ms.call.as_ref().map(pick).map(millis).unwrap_or_default();
    [
        if_any(calls.offered, count(calls.offered).into()),
        if_any(calls.offered, alarming(calls.lost())),
        count(attempts.sent).into(),
        alarming(attempts.throttled),
        share(attempts.throttled, attempts.sent).into(),
        if_any(attempts.errors, alarming(attempts.errors)),
        call(|times| times.p50).into(),
        call(|times| times.p99).into(),
    ]
}

/// Those who fared worst come first.
fn harm(tally: &Tally) -> Reverse<(u64, u64)> {
    Reverse((tally.calls.lost(), tally.attempts.throttled))
}

fn tallies<'a>(heading: &str, rows: impl Iterator<Item = (&'a str, &'a Tally)>) -> Table {
    let mut rows: Vec<_> = rows.filter(|(_, tally)| tally.attempts.sent > 0 || tally.calls.offered > 0).collect();
    sort_by_key(&mut rows, |(_, tally)| harm(tally));
    let mut table = Table::new([heading].into_iter().chain(TALLY_COLUMNS));
    for (name, tally) in rows {
        table.row([Cell::from(name)].into_iter().chain(tally_cells(tally)));
    }
    table.without_empty_columns()
}

fn jobs(summary: &Summary, in_full: bool) -> Table {
    let mut jobs: Vec<_> = summary.jobs.iter().collect();
    sort_by_key(&mut jobs, |(_, job)| harm(&job.tally));
    let mut table = Table::new(["Job"].into_iter().chain(TALLY_COLUMNS).chain(["Batch", "Deadline"]));
    for (name, job) in jobs {
        let tone = if job.missed_deadline() { Tone::Bad } else { Tone::Plain };
        let batch = if job.batch { Cell::toned(tone, ending(job)) } else { Cell::default() };
        let deadline = job.deadline_s.filter(|_| in_full).map(seconds).unwrap_or_default();
        let mut cells = tally_cells(&job.tally);
        if !in_full {
            let [.., share_refused, no_answer, median, _] = &mut cells;
            [*share_refused, *no_answer, *median] = Default::default();
        }
        table.row([Cell::from(name)].into_iter().chain(cells).chain([batch, deadline.into()]));
    }
    table.without_empty_columns()
}

fn keys(summary: &Summary) -> Table {
    let mut table = Table::new(["Key", "Attempts", "Refused", "Share refused", "No answer"]);
    for (name, key) in &summary.keys {
        let refused = share(key.throttled, key.sent);
        table.row([name.into(), count(key.sent).into(), alarming(key.throttled), refused.into(), alarming(key.errors)]);
    }
    table
}

fn endings(summary: &Summary) -> Table {
    let calls = summary.total.calls;
    let mut table = Table::new(["How calls ended", "Calls", "Share"]);
    for (ending, times) in [
        ("Succeeded", calls.succeeded),
        ("Failed: a final answer that is no success", calls.failed),
        ("Abandoned: refused until the client gave up", calls.abandoned),
        ("Unsent: never had an attempt", calls.unsent),
        ("Unfinished: the run ended first", calls.unfinished),
    ] {
        if times > 0 {
            table.row([ending.to_owned(), count(times), share(times, calls.offered)]);
        }
    }
    table
}

fn statuses(summary: &Summary) -> Table {
    let mut table = Table::new(["HTTP status", "Attempts", "Share"]);
    for (status, &times) in &summary.statuses {
        let reason = status.parse::<http::StatusCode>().ok().and_then(|code| code.canonical_reason());
        let name = reason.map_or_else(|| status.clone(), |reason| format!("{status} {reason}"));
        table.row([name, count(times), share(times, summary.total.attempts.sent)]);
    }
    table
}

pub fn latencies(summary: &Summary) -> Table {
    let latency = &summary.total.latency_ms;
    let mut table = Table::new(["Time taken by", "Samples", "p50", "p90", "p99", "p99.9", "Longest"]);
    for (name, times) in [
        ("Whole calls, with waits", &latency.call),
        ("Answers, refusals left out", &latency.service),
        ("Refusals", &latency.throttled),
        ("The generator's own lateness", &latency.lag),
    ] {
        if let Some(times) = times.as_ref().filter(|times| times.max > 0.0) {
            let figures = [times.p50, times.p90, times.p99, times.p999, times.max].map(millis);
            table.row([name.to_owned(), count(times.histogram.len())].into_iter().chain(figures));
        }
    }
    table
}
