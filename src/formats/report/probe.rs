//! What `probe` leads with: the limits that it found, the API's claims against them, and its experiments.

use tiny_sort::stable::sort_by;

use super::chart::{Axis, Chart, Colour, Series, Shape, Unit};
use super::document::{Document, Entry, Headline, Section, Table, Tone};
use crate::model::summary::{
    Advertised, ClaimCheck, ExperimentSummary, FitQuality, FitSummary, ProbeEnd, ProbeSummary, Summary, Truthfulness,
    WaitCheck,
};
use crate::model::time::Rate;
use crate::model::words::{count, counted, number, seconds};

pub fn lead(document: &mut Document, summary: &Summary, probe: &ProbeSummary, fit: &FitSummary) {
    let sections = [super::fit::section(fit, true), claims(probe, fit), experiments(summary, probe)];
    let paused = "quotabench itself was paused while it measured, so probe again.";
    let headline =
        if summary.blames_pause() { Headline::new(Tone::Warn, "UNDECIDED", paused) } else { headline(probe, fit) };
    document.lead(headline, sections);
}

fn headline(probe: &ProbeSummary, fit: &FitSummary) -> Headline {
    let (tone, verdict) = match (probe.ended, fit.quality) {
        (ProbeEnd::Stopped, _) => (Tone::Bad, "STOPPED"),
        (ProbeEnd::Interrupted, _) => (Tone::Warn, "INCOMPLETE"),
        _ if fit.is_settled() => (Tone::Good, "FOUND"),
        (_, FitQuality::Close | FitQuality::Rough) => (Tone::Warn, "BEST FIT"),
        (_, FitQuality::NothingFits) => (Tone::Warn, "NO FIT"),
        (_, FitQuality::NoLimitSeen) if probe.slowdown.is_some() => (Tone::Warn, "ONLY DELAYS"),
        (_, FitQuality::NoLimitSeen) => (Tone::Warn, "NO LIMIT REACHED"),
    };
    let sentence = match probe.at_least {
        Some(_) if probe.slowdown.is_some() => "The API refused nothing, and only delayed its answers.".to_owned(),
        Some(1) => "One request was admitted, and none was refused.".to_owned(),
        Some(admitted) => {
            format!("The API allows at least {} in {}.", counted(admitted, "request"), seconds(fit.span_s))
        }
        None if fit.quality == FitQuality::NoLimitSeen => {
            "No request succeeded, so nothing is known of the limits.".to_owned()
        }
        None => fit.headline(),
    };
    let cap = match probe.ended {
        ProbeEnd::RequestCap => Some("--max-requests"),
        ProbeEnd::RefusalCap => Some("--max-refusals"),
        ProbeEnd::TimeCap => Some("--max-time"),
        ProbeEnd::Settled if fit.quality == FitQuality::Close && !fit.is_settled() => Some("--max-time"),
        _ => None,
    };
    let queued = probe.slowdown.filter(|_| fit.refusals == 0);
    let next = match (queued, cap.filter(|_| !fit.is_settled() && fit.safe_rate.is_none())) {
        (Some(queued), _) => {
            let most = number(queued.per_second);
            Some(format!(
                "try a rate under {most} a second with `quotabench run`. Its delays may begin at a far lower one."
            ))
        }
        (_, Some(cap)) => Some(format!("raise `{cap}`, which may show more.")),
        _ => fit.next_step(),
    };
    Headline { next, ..Headline::new(tone, verdict, sentence) }
}

fn outcome(summary: &Summary, probe: &ProbeSummary) -> String {
    let end = match probe.ended {
        ProbeEnd::Settled => "had no further experiment to try within its caps",
        ProbeEnd::RequestCap => "reached `--max-requests`",
        ProbeEnd::RefusalCap => "reached `--max-refusals`",
        ProbeEnd::TimeCap => "reached `--max-time`",
        ProbeEnd::Stopped => "had to stop",
        ProbeEnd::Interrupted => "was interrupted",
    };
    let queue = probe.slowdown.map(|slowdown| {
        let (alone, held, rate) = (seconds(slowdown.alone_s), seconds(slowdown.held_s), number(slowdown.per_second));
        format!(
            " Under load, answers took {held} instead of {alone} and came at {rate} a second: the server holds \
             requests back, by a limit or for lack of capacity."
        )
    });
    let (sent, refused) = (summary.total.attempts.sent, summary.total.attempts.throttled);
    let (sent, refused) = (counted(sent, "request"), counted(refused, "refusal"));
    format!("The probe sent {sent}, drew {refused} and {end}.{}", queue.unwrap_or_default())
}

fn claims(probe: &ProbeSummary, fit: &FitSummary) -> Section {
    let limits = fit.best.iter().flat_map(|best| &best.limits);
    let is_advertised =
        |name: &String| probe.advertised.iter().any(|advertised| advertised.fitted.as_ref() == Some(name));
    let unadvertised = limits.filter(|limit| !is_advertised(&limit.name)).map(|limit| {
        let tone = if probe.advertised.is_empty() { Tone::Muted } else { Tone::Warn };
        Entry::new(tone, "UNADVERTISED", limit.allowance(), "no header names this limit")
    });
    let entries = probe.advertised.iter().map(advertised).chain(unadvertised);
    Section::new("What the API says of itself")
        .entries(entries.chain((fit.refusals > 0).then(|| waits(&probe.retry_after))))
}

fn advertised(claim: &Advertised) -> Entry {
    let rate = claim.window.and_then(|window| Rate::new(claim.limit, window));
    let subject = rate.map_or_else(|| format!("a limit of {}", count(claim.limit)), |rate| rate.to_string());
    let admitted = claim.most_admitted.map(|most| format!("; the most admitted in one window was {}", count(most)));
    let (tone, badge, remark, admitted) = match claim.check {
        ClaimCheck::Confirmed => (Tone::Good, "CONFIRMED", "advertised and observed", None),
        ClaimCheck::Differs => (Tone::Bad, "DIFFERS", "advertised, but not what was observed", admitted),
        ClaimCheck::NotReached => (Tone::Muted, "NOT REACHED", "advertised, and never used up", admitted),
        ClaimCheck::OtherUnit => (Tone::Muted, "NOT CHECKED", "counts tokens, bytes or requests in flight", None),
    };
    Entry::new(tone, badge, subject, format!("{remark}{}", admitted.unwrap_or_default()))
}

fn waits(check: &WaitCheck) -> Entry {
    let tests = counted(check.kept + check.too_short + check.too_long, "test");
    let (tone, badge, remark) = match check.verdict {
        Truthfulness::Absent => (Tone::Muted, "ABSENT", "no refusal announced a wait".to_owned()),
        Truthfulness::Untested => (Tone::Muted, "NOT TESTED", "no announced wait could be tried".to_owned()),
        Truthfulness::Truthful => (Tone::Good, "TRUTHFUL", format!("there was room by the announced time in {tests}")),
        Truthfulness::TooShort => {
            (Tone::Bad, "TOO SHORT", format!("obeying it earned another refusal in {} of {tests}", check.too_short))
        }
        Truthfulness::TooLong => {
            (Tone::Warn, "TOO LONG", format!("room came over a second earlier in {} of {tests}", check.too_long))
        }
    };
    Entry::new(tone, badge, "Retry-After", remark).details(&check.evidence)
}

fn experiments(summary: &Summary, probe: &ProbeSummary) -> Section {
    let mut table = Table::new(["Experiment", "Start (s)", "Admitted", "Refused"]);
    for ExperimentSummary { purpose, admitted_s, refused_s } in &probe.experiments {
        let start = admitted_s.iter().chain(refused_s).copied().fold(f64::INFINITY, f64::min);
        let [admitted, refused] = [admitted_s, refused_s].map(|times| count(times.len() as u64));
        table.row([purpose.in_words().to_owned(), number((start * 10.0).round() / 10.0), admitted, refused]);
    }
    let sorted = |of: fn(&ExperimentSummary) -> &Vec<f64>| {
        let mut times: Vec<f64> = probe.experiments.iter().flat_map(of).copied().collect();
        sort_by(&mut times, f64::total_cmp);
        times
    };
    let (admitted, refused) = (sorted(|one| &one.admitted_s), sorted(|one| &one.refused_s));
    let so_far = |&at: &f64| (at, admitted.partition_point(|&time| time <= at) as f64);
    let chart =
        Chart::new("probe", "Requests admitted so far", Axis::elapsed(), Axis::new("Requests admitted", Unit::Number))
            .caption("Each rise is a burst or a refill. A flat stretch with refusals on it is a budget that was empty.")
            .with([
                Series::new("Admitted", Shape::Steps, admitted.iter().map(so_far)).colour(Colour::BLUE),
                Series::new("Refused", Shape::Points, refused.iter().map(so_far)).colour(Colour::VERMILION),
            ]);
    Section::new("Experiments").paragraph(outcome(summary, probe)).page_only().chart(chart).table(table)
}
