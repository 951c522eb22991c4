//! The runs and their verdicts, put into a summary.

use indexmap::{IndexMap, IndexSet};

use super::drill::{Drill, NamedDrill};
use super::episode::Episode;
use super::run::{ProgramRun, RunEnd, waits_of};
use super::verdicts::CheckRuns;
use crate::analysis::distinct::distinct;
use crate::analysis::plan::Harm;
use crate::analysis::retries::drilled::Exchange;
use crate::model::attempt::Attempt;
use crate::model::outcome::Outcome;
use crate::model::summary::{BesideJob, CheckSummary, Coverage, DrillRun, DrillStep, Summary, Verdict};
use crate::model::time::Span;
use crate::model::words::{counted, listed};

/// A timeline has this many attempts of the drilled call, and this many other requests.
const MOST_STEPS: usize = 14;
/// The folder for the program's output.
pub const OUTPUTS: &str = "client";

/// Sets the summary's verdicts and its `check` part. `repeat` gives the command that runs only these drills.
pub fn fill(summary: &mut Summary, runs: &CheckRuns<'_>, repeat: impl Fn(&[NamedDrill]) -> String) {
    let (options, unmatched) = (&runs.context.options, runs.context.unmatched.borrow());
    summary.assumptions.extend(unmatched.assumption());
    let mut check = CheckSummary {
        accepted: options.accept.clone(),
        unmatched: unmatched.0.iter().cloned().collect(),
        coverage: coverage(runs),
        is_partial: runs.is_partial,
        beside: runs.runs.iter().take(1).flat_map(|first| &first.seen.beside).map(neighbour).collect(),
        clock: if runs.runs.iter().any(|run| run.plan.is_virtual) { "virtual" } else { "real" }.to_owned(),
        longest_wait_s: runs.longest_wait_kept().map(Span::secs_f64),
        finish_s: runs.runs.first().filter(|first| first.has_exited()).map(|first| first.length().secs_f64()),
        ..CheckSummary::default()
    };
    let mut telling: Vec<&Episode> = Vec::new();
    summary.verdicts.clear();
    for (rule, ruling) in runs.rulings() {
        let is_telling = matches!(ruling.finding.verdict, Verdict::Fail | Verdict::Inconclusive);
        if let Some((run, episode)) = ruling.shown_by.filter(|_| is_telling) {
            check.shown_by.insert(rule, run.plan.name.clone());
            telling.extend(episode);
        }
        check.not_applicable.extend(ruling.cannot_apply.then_some(rule));
        summary.verdicts.insert(rule, ruling.finding);
    }
    for run in runs.runs {
        let is_telling = |episode: &&Episode| telling.iter().any(|one| std::ptr::eq(*one, *episode));
        let shown: Vec<&Episode> = run.seen.episodes.iter().filter(is_telling).collect();
        let drills: Vec<NamedDrill> = shown.iter().map(|episode| named(runs, episode)).collect();
        let repeat = (!drills.is_empty()).then(|| repeat(&drills));
        check.runs.push(DrillRun { repeat, ..described(runs, run, &shown) });
    }
    if let Some((run, trouble)) = runs.trouble() {
        check.last_output.clone_from(&run.process.last_output);
        check.trouble = Some(trouble);
    }
    if runs.runs.first().is_some_and(|first| first.seen.requests == 0) {
        summary.warnings.push(format!(
            "No request arrived. The program must take its base URL from {}; for a hard-coded host, use --host.",
            options.url_env
        ));
    }
    summary.warnings.extend(unreported_losses(runs));
    summary.check = Some(check);
}

fn neighbour(harm: &Harm) -> (String, BesideJob) {
    let job = BesideJob {
        calls: harm.tally.calls.offered,
        refused: harm.tally.attempts.throttled,
        late: harm.late,
        lost: harm.tally.calls.lost(),
        longest_s: harm.longest.secs_f64(),
        missed_deadline: harm.missed_deadline(),
    };
    (harm.job.clone(), job)
}

fn named(runs: &CheckRuns<'_>, episode: &Episode) -> NamedDrill {
    let task = episode.task;
    NamedDrill { drill: task.drill, call: task.after + 1, operation: runs.context.operation_name(task.operation) }
}

fn coverage(runs: &CheckRuns<'_>) -> IndexMap<String, Coverage> {
    let counts = runs.runs.first().map_or(&[][..], |first| &first.seen.counts);
    let covered = |(operation, calls): (usize, u64)| {
        let done = || runs.episodes().map(|(_, episode)| episode.task).filter(|task| task.operation == operation);
        let drills = distinct(done().map(|task| task.drill.to_string()));
        let missed = runs.missed.iter().filter(|task| task.operation == operation).map(|task| task.drill.to_string());
        let missed = distinct(missed.filter(|drill| !drills.contains(drill)));
        let drilled = (distinct(done().map(|task| task.after)).len() as u64).min(calls);
        let coverage = Coverage { calls, drilled, drills, missed };
        (runs.context.operation_name(operation), coverage)
    };
    counts.iter().map(|count| count.applied).enumerate().filter(|&(_, calls)| calls > 0).map(covered).collect()
}

/// Work that is lost to a 5xx or a 402 breaks no rule, but nobody wants it.
fn unreported_losses(runs: &CheckRuns<'_>) -> Option<String> {
    let is_unreported = |(run, episode): &(&ProgramRun, &Episode)| {
        matches!(episode.task.drill, Drill::ServerError(_) | Drill::Balance)
            && run.has_succeeded()
            && episode.returned.is_none()
            && !episode.is_delivered()
    };
    let names =
        distinct(runs.episodes().filter(is_unreported).map(|(_, one)| runs.context.operation_name(one.task.operation)));
    (!names.is_empty()).then(|| format!("The program exited 0 though a 5xx or a 402 had stopped a call of {}. No rule covers that, but the work is lost unseen.", listed(names, 5)))
}

pub fn output_path(run_name: &str) -> String {
    format!("{OUTPUTS}/{run_name}.log")
}

fn described(runs: &CheckRuns<'_>, run: &ProgramRun, shown: &[&Episode]) -> DrillRun {
    let ending = match run.process.ending {
        RunEnd::Exited(Some(code)) => format!("exit {code}"),
        RunEnd::Exited(None) => "killed by a signal".to_owned(),
        RunEnd::Answered => "stopped: seen enough".to_owned(),
        RunEnd::TimeLimit => "stopped: time limit".to_owned(),
        RunEnd::Interrupted => "interrupted".to_owned(),
    };
    let conduct = match (shown.first().copied().or(run.seen.episodes.first()), run.seen.refused) {
        (Some(episode), _) => conduct(run, episode),
        (None, 0) => "none refused".to_owned(),
        (None, refused) => format!("{refused} refused"),
    };
    DrillRun {
        name: run.plan.name.clone(),
        duration_s: run.length().secs_f64(),
        requests: run.seen.requests,
        conduct,
        ending,
        output: output_path(&run.plan.name),
        drills: run.seen.episodes.iter().map(|episode| named(runs, episode).to_string()).collect(),
        repeat: None,
        steps: steps(runs, run, shown),
    }
}

fn conduct(run: &ProgramRun, episode: &Episode) -> String {
    let call = run.drilled_call(episode);
    let waits = waits_of(&call).into_iter().map(Span::in_words);
    match call.len() {
        0 | 1 => format!("{}: no retry", episode.task.drill),
        2..=6 => format!("{}: waited {}", episode.task.drill, listed(waits, 5)),
        attempts => format!("{}: {}", episode.task.drill, counted(attempts as u64, "attempt")),
    }
}

/// The drills that show something, or else the requests around the first that was turned away.
fn steps(runs: &CheckRuns<'_>, run: &ProgramRun, shown: &[&Episode]) -> Vec<DrillStep> {
    let exchanges = &run.seen.exchanges;
    let around =
        |first: u64| exchanges.iter().map(|one| one.serial).filter(move |serial| serial + 1 >= first).take(MOST_STEPS);
    let mut serials = Vec::new();
    for episode in shown {
        serials.extend(around(episode.serials.start).take_while(|&serial| serial <= episode.serials.end));
        serials.extend(run.drilled_call(episode).iter().take(MOST_STEPS).map(|one| one.serial));
    }
    if shown.is_empty() {
        let is_notable = |one: &&Exchange| {
            one.attempt.drilled || one.attempt.outcome != Outcome::Success || one.attempt.caller.key.index() > 0
        };
        serials.extend(around(exchanges.iter().find(is_notable).map_or(0, |one| one.serial)));
    }
    let (mut idempotency_keys, names) = (IndexSet::new(), runs.context.names());
    let step = |Exchange { request, attempt, .. }: &Exchange| {
        let Attempt { sent, answered, call, status, .. } = *attempt;
        DrillStep {
            at_s: (sent - run.process.started).secs_f64(),
            answered_s: (answered - run.process.started).secs_f64(),
            request: runs.context.operation_name(request.operation),
            key: names.key(attempt.caller.key).into_owned(),
            call: call.map_or(0, |call| call.id),
            attempt: call.map_or(1, |call| call.attempt),
            certain: call.is_some_and(|call| call.certain),
            idempotency_key: attempt.idempotency.key().map(|key| idempotency_keys.insert_full(key).0 + 1),
            status,
            retry_after_s: attempt.wait.span().map(Span::secs_f64),
            forced: attempt.drilled,
        }
    };
    exchanges.iter().filter(|one| serials.contains(&one.serial)).map(step).collect()
}
