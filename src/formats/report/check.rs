//! What `check` adds to the reports: its answer, a timeline for each failure, and the list of runs.

use tiny_sort::stable::sort_by_key;

use super::chart::{Axis, Chart, Colour, Series, Shape, Unit};
use super::document::{Cell, Document, Entry, Figure, Section, Table, Tone};
use super::overview::broken_expectation;
use crate::model::policy::{Level, Rule};
use crate::model::summary::{CheckSummary, Checked, Conclusion, Coverage, DrillRun, DrillStep, Summary, Verdict};
use crate::model::words::{clipped, count, counted, listed, seconds};

/// The terminal shows this many timelines, each with this many rows; the page shows all.
const BRIEF_TIMELINES: usize = 2;
const BRIEF_ROWS: usize = 8;

pub fn lead(document: &mut Document, summary: &Summary, check: &CheckSummary) {
    if summary.complete && !summary.blames_pause() {
        document.headline.sentence = answer(summary, check);
    }
    let unproved = summary.conclusion() == Conclusion::Failed;
    document.headline.detail = check
        .trouble
        .as_ref()
        .filter(|_| unproved)
        .map(|trouble| format!("No drill was run: {trouble}."))
        .or_else(|| covered(check));
    document.figures = figures(summary, check);
    let own = [output(check), known_failures(summary, check), beside(check), coverage(summary, check)]
        .into_iter()
        .chain(timelines(summary, check))
        .chain([unmatched(check), runs(check)]);
    // The verdicts stay first.
    let after = document.sections.len().min(1);
    document.sections.splice(after..after, own);
}

fn rules(rules: impl Iterator<Item = Rule>) -> Option<String> {
    Some(listed(rules.map(|rule| format!("`{rule}`")), Rule::ALL.len())).filter(|text| !text.is_empty())
}

fn answer(summary: &Summary, check: &CheckSummary) -> String {
    let broken = rules(summary.broken_rules()).map(|rules| format!("The program broke {rules}."));
    let stale = rules(check.stale(&summary.verdicts))
        .map(|rules| format!("Remove {rules} from `check.accept`: it no longer fails."));
    let late = summary.jobs.values().find(|job| job.missed_deadline()).and_then(|job| {
        Some(format!(
            "It took {}, and the deadline is {}.",
            seconds(job.finish_s.or(job.cut_off_s)?),
            seconds(job.deadline_s?)
        ))
    });
    let bounds = summary.expectations.iter().filter(|bound| bound.result == Checked::Broken).map(broken_expectation);
    let bounds =
        Some(listed(bounds, 2)).filter(|text| !text.is_empty()).map(|text| format!("A bound was broken: {text}."));
    let hurt = listed(
        check.beside.iter().filter(|(_, job)| job.is_hurt()).map(|(name, _)| format!("`{}`", clipped(name, 40))),
        3,
    );
    let hurt = (!hurt.is_empty()).then(|| format!("Beside it, {hurt} was refused or ran late."));
    let failures: Vec<String> = broken.into_iter().chain(late).chain(hurt).chain(bounds).chain(stale).collect();
    let uncovered = listed(check.uncovered(), 3);
    match (&check.trouble, rules(check.unproved(&summary.verdicts))) {
        _ if !failures.is_empty() => failures.join(" "),
        _ if !check.blocked.is_empty() => {
            format!("The program tried to reach {}, which is not the mock.", listed(&check.blocked, 3))
        }
        (Some(trouble), _) => format!("No drill was run: {trouble}."),
        _ if check.is_partial && check.runs.iter().all(|run| run.drills.is_empty()) => {
            "The program never made the call that --only names.".to_owned()
        }
        _ if check.is_partial => {
            "These drills found no fault. Run the whole check, without --only, for a pass.".to_owned()
        }
        _ if !uncovered.is_empty() => {
            format!("Some drills never reached {uncovered}. The program must do the same work in every run.")
        }
        (None, Some(rules)) => format!("No required rule was broken, but {rules} could not be shown to hold."),
        _ if summary.conclusion() != Conclusion::Held => {
            "No required rule was broken, but a bound could not be measured.".to_owned()
        }
        (None, None) if check.accepted.is_empty() => "The program kept every required rule.".to_owned(),
        (None, None) => "The program kept every required rule but for its known failures.".to_owned(),
    }
}

/// What the verdict rests on, in one line.
fn covered(check: &CheckSummary) -> Option<String> {
    let sum = |part: fn(&Coverage) -> u64| check.coverage.values().map(part).sum::<u64>();
    let drills: usize = check.runs.iter().map(|run| run.drills.len()).sum();
    let waits = check.longest_wait_s.map(|wait| format!(", with waits of up to {}", seconds(wait))).unwrap_or_default();
    (drills > 0).then(|| {
        format!(
            "{} on {} of {}, in {}{waits}.",
            counted(drills as u64, "drill"),
            count(sum(|row| row.drilled)),
            counted(sum(|row| row.calls), "call"),
            counted(sum(|row| u64::from(row.drilled > 0)), "operation")
        )
    })
}

fn beside(check: &CheckSummary) -> Section {
    let mut table = Table::new(["Job", "Calls", "Refusals", "Calls that waited", "Lost", "Longest call", "Deadline"]);
    for (name, job) in &check.beside {
        let deadline = if job.missed_deadline { "missed" } else { "" }.to_owned();
        table.row([
            clipped(name, 40),
            count(job.calls),
            count(job.refused),
            count(job.late),
            count(job.lost),
            seconds(job.longest_s),
            deadline,
        ]);
    }
    Section::new("Jobs beside the program").table(table.without_empty_columns())
}

/// The terminal shows it only if something is missing.
fn coverage(summary: &Summary, check: &CheckSummary) -> Section {
    let mut table = Table::new(["Operation", "Calls", "Drilled", "Not reached by", "Drills"]);
    let has_drills = check.trouble.is_none() && summary.complete;
    for (name, row) in check.coverage.iter().filter(|_| has_drills) {
        table.row([
            clipped(name, 60),
            count(row.calls),
            count(row.drilled),
            row.missed.join(", "),
            row.drills.join(", "),
        ]);
    }
    let section = Section::new("Coverage");
    if check.uncovered().next().is_some() { section } else { section.page_only() }.table(table.without_empty_columns())
}

fn figures(summary: &Summary, check: &CheckSummary) -> Vec<Figure> {
    let required = summary
        .verdicts
        .iter()
        .filter(|(rule, one)| one.level == Level::Require && !check.not_applicable.contains(rule));
    let kept = required.clone().filter(|(_, finding)| finding.verdict == Verdict::Pass).count();
    vec![
        Figure::new("Required rules kept", format!("{kept} of {}", required.count()), ""),
        Figure::new(
            "Runs of the program",
            count(check.runs.len() as u64),
            counted(summary.total.attempts.sent, "request"),
        ),
    ]
}

fn output(check: &CheckSummary) -> Section {
    let lines: Vec<String> = check.last_output.lines().map(|line| clipped(line, 200)).collect();
    Section::new("The end of the program's output").preformatted(lines.join("\n"))
}

fn known_failures(summary: &Summary, check: &CheckSummary) -> Section {
    let entry = |(&rule, reason): (&Rule, &String)| {
        let is_stale = check.stale(&summary.verdicts).any(|stale| stale == rule);
        let (tone, badge) = if is_stale { (Tone::Bad, "STALE") } else { (Tone::Warn, "ACCEPTED") };
        Entry::new(tone, badge, rule.name(), reason)
    };
    Section::new("Known failures").entries(check.accepted.iter().map(entry))
}

/// One for each run that shows a failure or a doubt, those of required rules first.
fn timelines(summary: &Summary, check: &CheckSummary) -> Vec<Section> {
    let shown_by = |run: &DrillRun| -> Vec<Rule> {
        check.shown_by.iter().filter(|(_, name)| **name == run.name).map(|(&rule, _)| rule).collect()
    };
    let is_broken = |rule: &Rule| summary.broken_rules().any(|broken| broken == *rule);
    let mut telling: Vec<_> =
        check.runs.iter().map(|run| (run, shown_by(run))).filter(|(_, rules)| !rules.is_empty()).collect();
    sort_by_key(&mut telling, |(_, rules)| !rules.iter().any(is_broken));
    let section = |(index, (run, shown)): (usize, (&DrillRun, Vec<Rule>))| {
        let title =
            format!("Run {}, which shows {}", run.name, listed(shown.iter().map(|rule| rule.name()), Rule::ALL.len()));
        let is_brief = index < BRIEF_TIMELINES && shown.iter().any(is_broken);
        let brief = &run.steps[..if is_brief { run.steps.len().min(BRIEF_ROWS) } else { 0 }];
        let repeat = run.repeat.as_ref().map(|command| format!("# To repeat it:\n{command}")).unwrap_or_default();
        let in_terminal = Section::new(title).terminal_only().table(steps(brief)).preformatted(if is_brief {
            repeat.clone()
        } else {
            String::new()
        });
        in_terminal.page_only().chart(chart(run)).table(steps(&run.steps)).preformatted(repeat)
    };
    telling.into_iter().enumerate().map(section).collect()
}

fn steps(steps: &[DrillStep]) -> Table {
    let mut table = Table::new(["Arrived", "Request", "Call", "Key", "Idempotency-Key", "Answer"]);
    let has_two_keys = steps.iter().any(|step| step.key != steps[0].key);
    for step in steps {
        let call = match step.attempt {
            1 => step.call.to_string(),
            attempt => format!("{}, try {attempt}{}", step.call, if step.certain { "" } else { "?" }),
        };
        let status = step.status.map_or_else(|| "none".to_owned(), |status| status.to_string());
        let wait = step.retry_after_s.map(|wait| format!(", wait {}", seconds(wait))).unwrap_or_default();
        let tone = if step.forced || step.retry_after_s.is_some() { Tone::Warn } else { Tone::Plain };
        table.row([
            format!("{:.2} s", step.at_s).into(),
            clipped(&step.request, 36).into(),
            call.into(),
            if has_two_keys { step.key.as_str() } else { "" }.into(),
            step.idempotency_key.map(|number| format!("value {number}")).unwrap_or_default().into(),
            Cell::toned(tone, format!("{status} at {:.2} s{wait}", step.answered_s)),
        ]);
    }
    table.without_empty_columns()
}

fn chart(run: &DrillRun) -> Chart {
    let is_turned_away = |step: &DrillStep| step.forced || step.retry_after_s.is_some();
    let points = |name, colour, wanted: bool| {
        let steps = run.steps.iter().filter(|step| is_turned_away(step) == wanted);
        Series::new(name, Shape::Points, steps.map(|step| (step.at_s, step.call as f64))).colour(colour)
    };
    let chart = Chart::new(
        format!("drill-{}", run.name),
        "Requests as they arrived",
        Axis::elapsed(),
        Axis::new("Call", Unit::Number),
    )
    .caption("The attempts of one call share a row. Each vertical line is the end of an announced wait.")
    .with([points("Served", Colour::BLUE, false), points("Turned away", Colour::VERMILION, true)]);
    let ends = run.steps.iter().filter_map(|step| Some(step.answered_s + step.retry_after_s?));
    ends.take(4).fold(chart, |chart, end| chart.mark("wait ends", end))
}

fn runs(check: &CheckSummary) -> Section {
    let mut table = Table::new(["Run", "Requests", "Took", "Drills", "The program", "End", "Output"]);
    for run in check.runs.iter().cloned() {
        table.row([
            run.name,
            count(run.requests),
            seconds(run.duration_s),
            listed(run.drills, 4),
            run.conduct,
            run.ending,
            run.output,
        ]);
    }
    Section::new("Runs")
        .page_only()
        .table(table)
        .paragraph("The limits below, and the plots over time, are those of the first run.")
}

fn unmatched(check: &CheckSummary) -> Section {
    let advice =
        "List these under [api.operations], so that limits on their kind count them and they get fitting answers.";
    let section = Section::new("Requests that matched no operation");
    if check.unmatched.is_empty() {
        return section;
    }
    section
        .paragraph(advice)
        .terminal_only()
        .list([listed(&check.unmatched, BRIEF_ROWS)])
        .page_only()
        .list(&check.unmatched)
}
