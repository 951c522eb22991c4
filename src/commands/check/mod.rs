//! Runs a real program against the mock, provokes refusals and faults, and judges what it does.
//!
//! `analysis::check` decides what to run and what it comes to, with no clock or process; `one_run` makes one run.

mod confinement;
mod issued;
mod one_run;
mod output;
mod proxy;
mod record;
mod repeat;
mod run_mock;
mod secret_argument;

use std::cell::RefCell;
use std::ffi::OsString;
use std::rc::Rc;

use anyhow::Context;
use confinement::Confinement;
use futures_util::{StreamExt, TryStreamExt, stream};
use tiny_sort::stable::sort_by_key;

use issued::IssuedSecrets;
use record::CheckRecord;
use run_mock::RunMock;
use secrecy::ExposeSecret;

use crate::analysis::check::account;
use crate::analysis::check::context::CheckContext;
use crate::analysis::check::drill::{DrillBounds, NamedDrill};
use crate::analysis::check::run::{ProgramRun, RunEnd, RunPlan, RunPurpose};
use crate::analysis::check::schedule::Schedule;
use crate::commands::Invocation;
use crate::commands::upstream::{Upstream, UpstreamOptions};
use crate::formats::report::write_file;
use crate::formats::results::Finished;
use crate::formats::scenario::{Scenario, without_latency_bounds};
use crate::model::failure::{Blame, Failure};
use crate::model::summary::Summary;
use crate::model::time::Span;
use crate::model::words::counted;
use crate::net::clock;
use crate::net::pause::PauseWatch;

/// Runs side by side on the real clock, where they mostly sleep.
const MOST_REAL_RUNS: usize = 32;

pub struct CheckRequest {
    /// The program and its arguments.
    pub command: Vec<OsString>,
    pub is_parallel: bool,
    pub upstream: Option<UpstreamOptions>,
    /// If there are any, the only drills to run.
    pub only: Vec<NamedDrill>,
    /// Jobs of the scenario that spend the same budgets meanwhile.
    pub beside: Vec<String>,
    /// The whole command line, from which a failure's report makes another.
    pub arguments: Vec<OsString>,
}

/// What all the runs of one check share.
struct CheckSetup {
    context: Rc<CheckContext>,
    /// The program and its arguments.
    command: Vec<OsString>,
    confinement: Confinement,
    upstream: Option<Upstream>,
    issued: RefCell<IssuedSecrets>,
    record: RefCell<CheckRecord>,
    invocation: Invocation,
}

pub async fn run(scenario: Scenario, mut request: CheckRequest, invocation: &Invocation) -> Result<Finished, Failure> {
    scenario.policy.check_routes().or_bad_input()?;
    without_latency_bounds(&scenario.workload, "check").map_err(Failure::bad_input)?;
    if let Some(job) = scenario.workload.bounded_jobs().find(|job| !request.beside.iter().any(|own| own == job)) {
        return Err(Failure::bad_input(format!(
            "jobs.{job}.expect: that job does not run in this check; add `--beside {job}`, or bound the program under [expect]"
        )));
    }
    if scenario.check.deadline.and(scenario.check.run_for).is_some() {
        return Err(Failure::bad_input(
            "check.deadline is for a program that ends, and run_for for one that does not; give only one",
        ));
    }
    let upstream = match request.upstream.take() {
        Some(upstream) => Some(invocation.interrupt.unless_set(Upstream::connect(upstream, &scenario)).await?),
        None => None,
    };
    invocation.note(format!("Checking the program against the rules of {}.", scenario.policy.title));
    let confinement = Confinement::new(&scenario.check, upstream.as_ref(), invocation).await?;
    let is_virtual = confinement.is_virtual();
    let setup = Rc::new(CheckSetup::new(&scenario, &request, upstream, confinement).or_blocked()?);
    setup.context.neighbours(clock::now()).context("--beside").or_bad_input()?;
    let mut schedule = Schedule::new(Rc::clone(&setup.context), is_virtual, request.is_parallel, request.only.clone());
    let pauses = PauseWatch::start();
    make_runs(&setup, &mut schedule, request.is_parallel).await?;

    let runs = schedule.runs();
    let undisturbed_end = runs.runs.first().map_or(clock::now(), |first| first.process.ended);
    let beside = runs.runs.first().map_or(&[][..], |first| &first.seen.beside);
    let mut finished =
        setup.record.borrow_mut().finish(&setup.context, beside, undisturbed_end, undisturbed_end.max(clock::now()));
    let summary = &mut finished.summary;
    (summary.name, summary.fingerprint) = (scenario.name.clone(), scenario.fingerprint());
    summary.target = setup.upstream.as_ref().map(|upstream| upstream.target().to_string());
    summary.complete &= !invocation.interrupt.is_set();
    account::fill(summary, &runs, |drills| repeat::command(&request.arguments, drills, &setup.context.mask));
    runs.runs.first().into_iter().for_each(|first| hold_to_deadline(summary, first, scenario.check.deadline));
    summary.check.iter_mut().for_each(|check| check.blocked = setup.confinement.blocked());
    summary.warnings.extend(setup.confinement.warnings());
    pauses.excuse(summary);
    Ok(finished)
}

impl CheckSetup {
    /// The keys are made up for this check, unless an upstream comes with a secret that it needs.
    fn new(
        scenario: &Scenario,
        request: &CheckRequest,
        upstream: Option<Upstream>,
        confinement: Confinement,
    ) -> anyhow::Result<Self> {
        let invocation = confinement.invocation.clone();
        let throwaway = || format!("qb_test_{:032x}", rand::random::<u128>());
        let real = upstream.as_ref().and_then(|upstream| upstream.secret.as_ref());
        let keys = [real.map_or_else(throwaway, |secret| secret.expose_secret().to_owned()), throwaway()];
        let mut mask = crate::net::secrets::redactor(&scenario.workload);
        keys.iter().for_each(|key| mask.add(key));
        let context = Rc::new(CheckContext {
            policy: scenario.policy.clone(),
            workload: scenario.workload.clone(),
            options: scenario.check.clone(),
            keys,
            mask,
            has_upstream: upstream.is_some(),
            beside: request.beside.clone(),
            operations: RefCell::default(),
            unmatched: RefCell::default(),
        });
        let outputs = invocation.folder.join(account::OUTPUTS);
        std::fs::create_dir_all(&outputs).with_context(|| format!("cannot make {}", outputs.display()))?;
        Ok(Self {
            confinement,
            record: RefCell::new(CheckRecord::new(&invocation.folder, &context, clock::now())?),
            context,
            issued: RefCell::default(),
            command: request.command.clone(),
            upstream,
            invocation,
        })
    }
}

/// Makes every run that is needed, or stops early on an interrupt.
async fn make_runs(setup: &Rc<CheckSetup>, schedule: &mut Schedule, is_parallel: bool) -> Result<(), Failure> {
    let invocation = &setup.invocation;
    while let round @ [first, ..] = &schedule.next_round()[..]
        && !invocation.interrupt.is_set()
    {
        let is_real = round.iter().any(|plan| !plan.is_virtual);
        let width = match is_parallel {
            false => 1,
            true if is_real => MOST_REAL_RUNS,
            true => std::thread::available_parallelism().map_or(2, |cores| cores.get() + 1),
        };
        if is_real && matches!(first.purpose, RunPurpose::Drills(_)) {
            invocation.note(forecast(setup, schedule, round, width));
        }
        let started = stream::iter(round.iter().enumerate()).take_until(invocation.interrupt.stop.cancelled());
        let made = started.map(|(place, plan)| {
            let schedule = &*schedule;
            async move {
                let run = make_run(setup, schedule, plan).await;

                match setup.upstream.as_ref().and_then(Upstream::withheld) {
                    Some(withheld) => Err(Failure::bad_input(withheld)),
                    None => Ok((place, run?)),
                }
            }
        });
        let mut runs: Vec<_> = made.buffer_unordered(width).try_collect().await?;
        sort_by_key(&mut runs, |(place, _)| *place);
        for (_, run) in runs {
            if run.plan.purpose == RunPurpose::Undisturbed {
                let (requests, length) = (counted(run.seen.requests, "request"), run.length().in_words());
                invocation.note(format!("Undisturbed, it made {requests} in {length}."));
            }
            if let Some(doubt) = schedule.add(run) {
                invocation.note(format!("It failed, but {doubt}. Running it again on the real clock."));
            }
        }
    }
    Ok(())
}

/// How long a round of drills takes in real time, and what the real clock leaves out.
fn forecast(setup: &CheckSetup, schedule: &Schedule, round: &[RunPlan], width: usize) -> String {
    let lengths = || round.iter().filter(|plan| !plan.is_virtual).map(|plan| schedule.real_length(plan));
    let all = lengths().sum::<Span>().scaled(1.0 / width as f64);
    let length = Span::from_secs(lengths().fold(all, Span::max).ceil_secs());
    let bounds = DrillBounds::new(&setup.context.options, false);
    format!(
        "On the real clock, the next {} will take about {}{}. A late answer is held for {}, and endless refusals let up after {}.",
        counted(lengths().count() as u64, "run"),
        length.in_words(),
        if width == 1 && round.len() > 1 { "; --parallel shortens that" } else { "" },
        bounds.late_answer.in_words(),
        bounds.endless.in_words(),
    )
}

async fn make_run(setup: &Rc<CheckSetup>, schedule: &Schedule, plan: &RunPlan) -> Result<ProgramRun, Failure> {
    let (options, is_first) = (&setup.context.options, plan.purpose == RunPurpose::Undisturbed);
    let grace = match plan.purpose {
        RunPurpose::Undisturbed => Span::ZERO,
        RunPurpose::Again(_) | RunPurpose::Drills(_) => options.time_limit * 2,
    };
    let mut kept = None;
    let make_mock = |clock: clock::ProgramClock| {
        let job =
            setup.record.borrow_mut().begin_run(&plan.name, is_first.then_some(&setup.context.beside), clock.now());
        let api = RefCell::new(Some(schedule.api(plan, clock.now())));
        let mock = RunMock { setup: Rc::clone(setup), clock, job, grace, is_virtual: plan.is_virtual, api };
        Rc::clone(kept.insert(Rc::new(mock)))
    };
    let (process, output) = one_run::run(setup, plan.is_virtual, make_mock, &setup.invocation.interrupt.stop).await?;
    let was_stopped = !matches!(process.ending, RunEnd::Exited(_));
    let seen = kept.map(|mock| mock.finish(was_stopped, process.ended)).unwrap_or_default();
    let path = setup.invocation.folder.join(account::output_path(&plan.name));
    // A run that confirms a failure has the failed run's name, and may not get as far.
    let earlier = std::fs::read_to_string(&path).map(|earlier| earlier + "\n[run again, on the real clock]\n");
    write_file(&path, earlier.unwrap_or_default() + &output).or_blocked()?;
    Ok(ProgramRun { plan: plan.clone(), process, seen })
}

/// The undisturbed run is a job, and has the program's length and deadline.
fn hold_to_deadline(summary: &mut Summary, undisturbed: &ProgramRun, deadline: Option<Span>) {
    let (job, length) =
        (summary.jobs.entry(undisturbed.plan.name.clone()).or_default(), undisturbed.length().secs_f64());
    job.deadline_s = deadline.map(Span::secs_f64);
    (job.finish_s, job.cut_off_s) =
        if undisturbed.has_exited() { (Some(length), None) } else { (None, deadline.map(|_| length)) };
}
