//! The words of a report: its answer, its key figures, what went wrong and what to doubt.

use tiny_sort::stable::sort_by_key;

use super::document::{Document, Entry, Figure, Headline, Section, Tone};
use crate::model::outcome::Fault;
use crate::model::summary::{Checked, Command, Conclusion, ExpectationResult, JobSummary, Summary};
use crate::model::words::{clipped, count, counted, listed, millis, seconds, share};
use crate::model::workload::{Comparison, Measure};

/// The most characters of a name in a sentence.
const NAME: usize = 60;

/// A document with all that comes before its sections.
pub fn top(summary: &Summary) -> Document {
    let (tone, verdict) = match summary.conclusion() {
        Conclusion::Failed if summary.complete => (Tone::Bad, "FAIL"),
        Conclusion::Failed => (Tone::Bad, "INCOMPLETE"),
        Conclusion::Undecided if summary.complete => (Tone::Warn, "UNDECIDED"),
        Conclusion::Undecided => (Tone::Warn, "INCOMPLETE"),
        Conclusion::Held => (Tone::Good, "PASS"),
    };
    Document {
        title: summary.name.clone(),
        facts: facts(summary),
        headline: Headline {
            detail: refusals(summary),
            next: next_step(summary),
            ..Headline::new(tone, verdict, answer(summary))
        },
        notices: notices(summary),
        figures: figures(summary),
        sections: Vec::new(),
    }
}

/// Whether the source shows only attempts, so that which of them were one call is a guess.
pub const fn infers_calls(summary: &Summary) -> bool {
    matches!(summary.command, Command::Mock | Command::Check | Command::Audit)
}

fn facts(summary: &Summary) -> Vec<String> {
    let is_simulated = summary.command == Command::Plan;
    let facts = [
        Some(format!("quotabench {}", summary.command.name())),
        Some(summary.api.clone()).filter(|api| !api.is_empty() && *api != summary.name),
        summary.target.clone().or_else(|| (summary.command == Command::Run).then(|| "against the mock".to_owned())),
        (!is_simulated).then(|| summary.started.timestamp().strftime("%Y-%m-%d %H:%M:%S UTC").to_string()),
        Some(format!("{}{}", seconds(summary.duration_s), if is_simulated { " simulated" } else { "" })),
        summary.shards.as_ref().map(|shards| format!("{} of {} shards", shards.present.len(), shards.count)),
    ];
    facts.into_iter().flatten().collect()
}

fn answer(summary: &Summary) -> String {
    let (calls, attempts) = (summary.total.calls, summary.total.attempts);
    let failures = failures(summary);
    let work = match calls.offered {
        0 if attempts.sent == 0 => "No request was recorded".to_owned(),
        offered if offered == 0 || infers_calls(summary) => format!("{} seen", counted(attempts.sent, "request")),
        offered => format!("{} of {} succeeded", count(calls.succeeded), counted(offered, "call")),
    };
    match summary.conclusion() {
        Conclusion::Failed if !failures.is_empty() => {
            let mut sentence = format!("{}{}.", if summary.complete { "" } else { "so far, " }, listed(failures, 3));
            // Each clause opens with a word of ours, never with a name.
            sentence[..1].make_ascii_uppercase();
            sentence
        }
        Conclusion::Failed => format!("{work}, but the run failed."),
        Conclusion::Undecided if !summary.complete => format!("{work}, but a partial run proves no pass."),
        Conclusion::Undecided if summary.blames_pause() => {
            format!("{work}, but quotabench itself was paused, so run it again.")
        }
        Conclusion::Undecided => format!("{work}, but too little was measured to call it a pass."),
        Conclusion::Held if summary.expectations.is_empty() => format!("{work}, and no required rule was broken."),
        Conclusion::Held => format!("{work}. Every expectation held, and no required rule was broken."),
    }
}

/// The first sentence of the first broken rule's fix.
fn next_step(summary: &Summary) -> Option<String> {
    let mut broken = summary.broken_rules().filter(|_| !summary.blames_pause());
    let fix = broken.find_map(|rule| summary.verdicts.get(&rule)?.fix.as_deref())?;
    let mut step = fix.split_inclusive(". ").next()?.trim_end().to_owned();
    step.get_mut(..1)?.make_ascii_lowercase();
    Some(step)
}

/// Each reason that the run failed, as a clause.
fn failures(summary: &Summary) -> Vec<String> {
    let stopped = summary.stopped.iter().map(|_| "the run stopped early".to_owned());
    let rules: Vec<_> = summary.broken_rules().map(|rule| format!("`{rule}`")).collect();
    let noun = if rules.len() == 1 { "rule" } else { "rules" };
    let rules = (!rules.is_empty()).then(|| format!("the client broke the {} {noun}", listed(rules, 9)));
    let late: Vec<_> = summary.jobs.iter().filter(|(_, job)| job.missed_deadline()).collect();
    let late = match late.as_slice() {
        [] => None,
        [(name, _)] => Some(format!("the job \"{}\" missed its deadline", clipped(name, NAME))),
        several => Some(format!("{} jobs missed their deadlines", several.len())),
    };
    let broken = summary.expectations.iter().filter(|expected| expected.result == Checked::Broken);
    stopped.chain(rules).chain(late).chain(broken.map(broken_expectation)).collect()
}

pub fn broken_expectation(expected: &ExpectationResult) -> String {
    let job = expected
        .job
        .as_ref()
        .or(expected.operation.as_ref())
        .map(|job| format!(" in {}", clipped(job, NAME)))
        .unwrap_or_default();
    let what = match expected.measure {
        Measure::Throttled => format!("refused attempts{job} came to"),
        Measure::Errors => format!("unanswered attempts{job} came to"),
        Measure::Lost => format!("lost calls{job} came to"),
        Measure::Requests => format!("requests{job} came to"),
        latency => format!("the {} latency{job} was", latency.name()),
    };
    let side = match expected.comparison {
        Comparison::Below => "under",
        Comparison::AtMost => "at most",
        Comparison::AtLeast => "at least",
        Comparison::Above => "over",
    };
    format!("{what} {} (expected {side} {})", expected.measurement(), expected.bound)
}

/// How much was refused, and by which limit most.
fn refusals(summary: &Summary) -> Option<String> {
    let attempts = summary.total.attempts;
    if attempts.throttled == 0 {
        return (attempts.sent > attempts.errors).then(|| "No attempt was refused.".to_owned());
    }
    let part = share(attempts.throttled, attempts.sent);
    let all = format!("{} of {} ({part})", count(attempts.throttled), counted(attempts.sent, "attempt"));
    let Some((name, limit)) = summary.busiest_limit() else { return Some(format!("The API refused {all}.")) };
    let named = format!("The limit \"{}\" ({})", clipped(name, NAME), limit.quota);
    Some(if limit.refused == attempts.throttled {
        format!("{named} refused {all}.")
    } else {
        format!("{named} refused most: {}. In all, the API refused {all}.", count(limit.refused))
    })
}

fn notices(summary: &Summary) -> Vec<String> {
    let some_shards = summary.shards.as_ref().filter(|shards| shards.present.len() < shards.count as usize);
    let partial = match some_shards {
        Some(shards) => Some(format!(
            "Partial results: they cover {} of {} shards. `quotabench report` merges them all.",
            shards.present.len(),
            shards.count
        )),
        None if summary.complete => None,
        None => Some("Partial results: the run was interrupted, or some of its records were lost.".to_owned()),
    };
    let stopped = summary.stopped.as_ref().map(|why| format!("The run stopped early: {}.", why.trim_end_matches('.')));
    let paused = (summary.paused_s > 0.0).then(|| {
        format!(
            "This process stood still for {}, which is in the latencies and is not the server's doing.",
            seconds(summary.paused_s)
        )
    });
    let bound = (summary.generator_bound && !summary.was_paused()).then(|| {
        let lag = summary.total.latency_ms.lag.as_ref().map(|lag| format!(" (p99 {} late)", millis(lag.p99)));
        format!(
            "The generator could not keep its schedule{}, so latency says more about this machine than about the \
             server. Lower the rate, or split the run with `--shard`.",
            lag.unwrap_or_default()
        )
    });
    [partial, stopped, paused, bound].into_iter().flatten().collect()
}

fn figures(summary: &Summary) -> Vec<Figure> {
    let (calls, attempts, latency) = (summary.total.calls, summary.total.attempts, &summary.total.latency_ms);
    let portion = |label, part, whole, noun| {
        let note = format!("{} of {}", count(part), counted(whole, noun));
        (whole > 0).then(|| Figure::new(label, share(part, whole), note))
    };
    let timed = [("Median answer", &latency.service), ("Median call", &latency.call)];
    let timed = timed.map(|(label, times)| {
        let times = times.as_ref().filter(|times| times.max > 0.0)?;
        Some(Figure::new(label, millis(times.p50), format!("99% within {}", millis(times.p99))))
    });
    let counts = [
        portion("Succeeded", calls.succeeded, calls.offered, "call").filter(|_| !infers_calls(summary)),
        portion("Refused", attempts.throttled, attempts.sent, "attempt"),
        portion("No answer", attempts.errors, attempts.sent, "attempt").filter(|_| attempts.errors > 0),
    ];
    counts.into_iter().chain(timed).flatten().collect()
}

/// Attempts with no answer and calls that were never sent, each with its cause.
pub fn trouble(summary: &Summary) -> Section {
    let faults = summary.faults.iter().filter(|&(_, &times)| times > 0).map(|(&fault, &times)| {
        let (tone, side) = match fault {
            Fault::Local => (Tone::Warn, "LOCAL"),
            Fault::Cancelled => (Tone::Muted, "CANCELLED"),
            Fault::Connect | Fault::Tls => (Tone::Bad, "NETWORK"),
            _ if summary.was_paused() => (Tone::Warn, "NO ANSWER"),
            _ => (Tone::Bad, "SERVER"),
        };
        Entry::new(tone, side, counted(times, "attempt"), fault.explanation())
    });
    let mut held_back: Vec<_> = summary.jobs.iter().filter(|(_, job)| job.tally.calls.unsent > 0).collect();
    sort_by_key(&mut held_back, |(_, job)| std::cmp::Reverse(job.tally.calls.unsent));
    let unsent = held_back.into_iter().take(5).map(|(name, job)| {
        let calls = job.tally.calls;
        let subject = format!("{} of {} in {name}", count(calls.unsent), counted(calls.offered, "call"));
        Entry::new(Tone::Warn, "UNSENT", subject, why_unsent(summary, name, job))
    });
    Section::new("What did not get through").entries(faults.chain(unsent))
}

fn why_unsent(summary: &Summary, name: &str, job: &JobSummary) -> String {
    let used = || summary.limits.iter().filter(|(_, limit)| limit.spent_by_job.get(name).is_some_and(|&n| n > 0));
    let is_refused = job.tally.attempts.throttled > 0 || used().any(|(_, limit)| limit.refused > 0);
    let full = used().find(|(_, limit)| limit.peak_use >= limit.ceiling);
    match (full, &job.tally.latency_ms.service) {
        _ if !summary.withheld.is_empty() => format!("in this run, {}", summary.withheld.join("; ")),
        _ if summary.stopped.is_some() => "the run stopped before their turn".to_owned(),
        _ if !summary.complete => "the run was cut short before their turn".to_owned(),
        _ if is_refused => "most likely the client was still waiting out refusals when the run ended".to_owned(),
        (Some((name, limit)), _) => {
            format!("most likely `pace` held them back, since the limit \"{name}\" ({}) was used up", limit.quota)
        }
        _ if summary.generator_bound => "most likely this machine could not send them fast enough".to_owned(),
        (None, Some(service)) => format!(
            "they were still queued when the run ended: `concurrency` or `pace` was too low for answers that took \
             {}, and up to {}",
            millis(service.p50),
            millis(service.max)
        ),
        (None, None) => "they were still queued, behind attempts that got no answer, when the run ended".to_owned(),
    }
}
