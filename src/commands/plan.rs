//! `plan`: simulates a scenario, and records one run of it in full.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use crate::analysis::plan::{
    KnownShapes, Observer, PlanOptions, PlanProgress, Planner, Simulation, SweepValues, Variant,
};
use crate::commands::Invocation;
use crate::commands::logged_workload::{self, LoggedWorkload};
use crate::commands::run::explain_client;
use crate::formats::logs;
use crate::formats::report::write_file;
use crate::formats::results::{Finished, Recording, read_summary};
use crate::formats::scenario::{self, Scenario};
use crate::model::attempt::{Attempt, CallEnd, Vantage};
use crate::model::failure::{Blame, Failure};
use crate::model::policy::Rule;
use crate::model::summary::{Command, ConductEvidence, PlanSummary, Summary, Verdict};
use crate::model::support::{SupportDetails, shown_by};
use crate::model::time::{Span, Time};
use crate::model::words::{count, listed, printable, share, shell_word};
use crate::model::workload::Traffic;
use crate::net::clock;
use crate::net::signals::off_thread;

/// About 100 MB. A simulated day can have a hundred times as many attempts.
const MOST_ROWS: u64 = 1_000_000;

/// How often the progress line changes.
const REFRESH: Span = Span::from_millis(100);

/// What to plan.
pub struct PlanRequest {
    pub scenario: String,
    pub overrides: Vec<String>,
    /// Logs or a saved run, whose workload takes the place of the scenario's.
    pub from: Vec<PathBuf>,
    pub reading: logs::Options,
    /// The jobs of a log that are to be read as batches, and as streams.
    pub batches: Vec<String>,
    pub streams: Vec<String>,
    /// In percent.
    pub scale: Option<u64>,
    pub deadline: Option<Span>,
    /// A saved `check`.
    pub evidence: Option<PathBuf>,
    pub sweep: Option<SweepValues>,
    pub options: PlanOptions,
    pub all_attempts: bool,
}

/// All that a plan is made from, checked before anything is simulated.
pub struct CheckedPlan {
    pub name: String,
    request: PlanRequest,
    fingerprint: String,
    base: Variant,
    sweep: Vec<Variant>,
    /// With the workload as the log had it.
    logged: Option<(LoggedWorkload, Variant)>,
    support: SupportDetails,
    evidence: Option<ConductEvidence>,
}

impl PlanRequest {
    pub fn check(self) -> Result<CheckedPlan, Failure> {
        let known = KnownShapes {
            has_batch: self.deadline.is_some(),
            batches: self.batches.clone(),
            streams: self.streams.clone(),
        };
        let read = || logged_workload::read(&self.scenario, &self.overrides, &self.from, &self.reading, known);
        let mut logged = (!self.from.is_empty()).then(read).transpose()?;
        if let Some(logged) = logged.as_mut().filter(|_| self.scale.is_some() || self.deadline.is_some()) {
            logged.warnings.extend(logged.recovered.undecided.iter().take(3).map(|job| undecided(job)));
        }
        self.check_with(logged).or_bad_input()
    }

    fn check_with(mut self, logged: Option<LoggedWorkload>) -> anyhow::Result<CheckedPlan> {
        let load = |overrides: &[String]| match &logged {
            Some(logged) => scenario::parse(&logged.recovered.text, overrides),
            None => scenario::load(&self.scenario, overrides),
        };
        // The recovered text has its preset, and files that it names are found from there.
        self.overrides.retain(|set| logged.is_none() || !set.starts_with("api.preset="));
        let (mut scenario, mut overrides) = (load(&self.overrides)?, self.overrides.clone());
        if let Some(deadline) = self.deadline {
            ensure!(
                scenario.workload.has_batch(),
                "--deadline is for batches, and every job here is a stream, which has no end"
            );
            let batches = scenario.workload.jobs.iter().filter(|job| matches!(job.traffic, Traffic::Batch(_)));
            overrides
                .splice(..0, batches.map(|job| format!("jobs.{}.deadline={deadline}", toml_edit::Key::new(&job.name))));
            scenario = load(&overrides)?;
        }
        let checked = |Scenario { policy, workload, .. }, scale: Option<u64>| {
            let variant = Variant { policy, workload };
            let Variant { policy, workload } = scale.map(|percent| variant.scaled(percent)).unwrap_or(variant);
            anyhow::Ok(Variant::checked(policy, workload)?)
        };
        let swept = self.sweep.iter().flat_map(|sweep| sweep.values.iter().map(|value| (&sweep.field, value))).map(
            |(field, value)| {
                let loaded =
                    load(&[&overrides[..], &[format!("{field}={value}")]].concat()).map_err(anyhow::Error::from);
                loaded.and_then(|scenario| checked(scenario, self.scale)).with_context(|| format!("--sweep at {value}"))
            },
        );
        let unchanged = logged.as_ref().map(|logged| {
            let mut variant = checked(load(&[])?, None)?;
            variant.workload.duration = Some(logged.recovered.length);
            anyhow::Ok(variant)
        });
        let saved = self.evidence.as_deref().map(read_summary).transpose().context("--evidence")?;
        let evidence = match (&saved, logged.as_ref().and_then(|logged| logged.check.as_ref())) {
            (Some(saved), _) => Some(evidence(saved, &scenario).context("--evidence")?),
            (None, from) => from.and_then(|check| evidence(check, &scenario).ok()),
        };
        let sources =
            listed(self.from.iter().map(|path| path.file_name().unwrap_or(path.as_os_str()).to_string_lossy()), 2);
        Ok(CheckedPlan {
            name: if logged.is_some() { format!("Plan from {sources}") } else { scenario.name.clone() },
            fingerprint: scenario.fingerprint() + &self.scale.map(|percent| format!("-{percent}")).unwrap_or_default(),
            support: scenario.support.clone(),
            base: checked(scenario, self.scale)?,
            sweep: swept.collect::<anyhow::Result<_>>()?,
            logged: unchanged.transpose()?.zip(logged).map(|(variant, logged)| (logged, variant)),
            evidence,
            request: self,
        })
    }

    /// The proxy that gives real programs the pacer that a remedy's jobs share.
    fn pace_command(&self, file: &str, jobs: &[String], set: &[String]) -> String {
        const MOST_DOORS: usize = 8;
        let limits = self.overrides.iter().chain(set).filter(|set| set.starts_with("api.") && !is_of_a_request(set));
        let doors = (8081..).zip(jobs).map(|(port, job)| format!("{job}=127.0.0.1:{port}"));
        let doors: Vec<_> =
            if (2..=MOST_DOORS).contains(&jobs.len()) { doors.collect() } else { vec!["127.0.0.1:8081".to_owned()] };
        let flags = doors.iter().map(|door| ("listen", door)).chain(limits.map(|set| ("set", set)));
        let flags: String = flags.map(|(flag, value)| format!(" --{flag} {}", shell_word(value))).collect();
        format!("quotabench pace {} --upstream \"$API_URL\"{flags}", shell_word(file))
    }
}

fn undecided(job: &str) -> String {
    let job = printable(job);
    format!(
        "\"{job}\" keeps a steady pace, as both a timer and a paced batch do. It is read as a stream: `--scale` raises \
         its rate, and it has no deadline. Pass `--batch {0}` or `--stream {0}` to settle that.",
        shell_word(&job)
    )
}

/// What `--set` puts in a request may be a secret.
fn is_of_a_request(set: &str) -> bool {
    set.split('=').next().is_some_and(|path| path.split('.').any(|name| ["headers", "query", "body"].contains(&name)))
        || set.contains('{')
}

fn evidence(saved: &Summary, scenario: &Scenario) -> anyhow::Result<ConductEvidence> {
    let check = saved.check.as_ref().context("these are not the results of `quotabench check`")?;
    ensure!(
        saved.api == scenario.policy.title,
        "that check was against {}, and this plan is for {}",
        saved.api,
        scenario.policy.title
    );
    ensure!(saved.complete && check.trouble.is_none(), "that check did not run to its end");
    let mut verdicts = saved.verdicts.clone();
    // A program that is over the present limits is the reason to ask for higher ones.
    verdicts.retain(|rule, _| *rule != Rule::Budget && !check.not_applicable.contains(rule));
    verdicts.values_mut().for_each(|finding| (finding.evidence, finding.fix) = (Vec::new(), None));
    Ok(ConductEvidence { checked_at: saved.started, runs: check.runs.len() as u64, verdicts })
}

pub async fn run(checked: CheckedPlan, invocation: &Invocation) -> Result<Finished, Failure> {
    let invocation = invocation.clone();
    off_thread(move || plan(checked, &invocation).or_blocked()).await
}

fn plan(checked: CheckedPlan, invocation: &Invocation) -> anyhow::Result<Finished> {
    let mut shown_at = Time::EPOCH;
    let mut watch = |progress: PlanProgress| {
        if clock::now() - shown_at >= REFRESH {
            shown_at = clock::now();
            let done = share(progress.calls, progress.expected_calls.max(progress.calls));
            invocation.progress(format!(
                "{}: run {}, {} calls, {done}",
                progress.stage,
                progress.runs,
                count(progress.calls)
            ));
        }
        if invocation.interrupt.is_set() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    let mut planner = Planner::new(&checked.base, checked.request.options, &mut watch);
    let forecast = planner.forecast().ok();

    let (request, mut reported) = (&checked.request, planner.reported(forecast.as_ref()));
    let (mut file, mut replayed) = (request.scenario.clone(), None);
    if let Some((logged, unchanged)) = &checked.logged {
        let path = invocation.folder.join("traffic.toml");
        write_file(&path, &logged.recovered.text)?;
        file = path.to_string_lossy().into_owned();
        replayed = planner.replay(unchanged.clone(), &logged.recovered.jobs).ok();
        // With nothing changed, the run on record is the logged one, whose streams stopped with the log.
        if request.scale.is_none_or(|percent| percent == 100)
            && request.overrides.iter().all(|set| logged.built_in.contains(set))
        {
            reported.workload.duration = unchanged.workload.duration;
            replayed.iter().for_each(|&(_, closest)| reported.policy = unchanged.policy.assuming(closest));
        }
    }
    let most_rows = if request.all_attempts { u64::MAX } else { MOST_ROWS };
    let mut record = ReportedRun::new(&invocation.folder, &reported, planner.start(), most_rows)?;
    let (simulation, recorded) = planner.record(&reported, &mut record);
    let mut finished = record.close(&simulation, &reported);
    let summary = &mut finished.summary;
    (summary.name, summary.fingerprint) = (checked.name, checked.fingerprint);

    let is_advised =
        forecast.filter(|_| recorded.is_ok()).is_some_and(|forecast| planner.advise(&forecast, summary).is_ok());
    let Some(plan) = &mut summary.plan else { return Ok(finished) };
    if let Some(sweep) = request.sweep.as_ref().filter(|_| is_advised) {
        plan.sweep = planner.sweep(sweep, checked.sweep).ok();
    }
    if let Some(((logged, _), (jobs, _))) = checked.logged.zip(replayed) {
        plan.logged = jobs;
        summary.assumptions.splice(..0, logged.recovered.assumptions);
        summary.warnings.extend(logged.warnings);
    }
    for remedy in plan.remedies.iter_mut().filter(|remedy| remedy.set.iter().any(|set| set.ends_with(".pace=budget"))) {
        remedy.command = Some(request.pace_command(&file, &checked.base.workload.names().jobs, &remedy.set));
    }
    sign(plan, checked.support, checked.evidence);
    Ok(finished)
}

/// Adds who asks, and what a check has shown of their client.
fn sign(
    plan: &mut PlanSummary,
    SupportDetails { account, reason, contact }: SupportDetails,
    evidence: Option<ConductEvidence>,
) {
    let Some(request) = &mut plan.request else { return };
    [request.account, request.reason, request.contact] =
        [account, reason, contact].map(|text| text.filter(|text| !text.trim().is_empty()));
    let kept =
        evidence.iter().flat_map(|evidence| &evidence.verdicts).filter(|(_, finding)| finding.verdict == Verdict::Pass);
    request.conduct = kept.filter_map(|(rule, _)| shown_by(rule.name())).map(str::to_owned).collect();
    request.evidence = evidence.filter(|_| !request.conduct.is_empty());
}

/// The full record of the run that is reported.
struct ReportedRun {
    recording: Recording,
    attempts: u64,
    most_rows: u64,
}

impl Observer for ReportedRun {
    fn attempt(&mut self, attempt: &mut Attempt) {
        self.attempts += 1;
        if self.attempts <= self.most_rows {
            self.recording.attempt(attempt);
        } else {
            self.recording.stats.attempt(attempt);
            self.recording.judge.observe(attempt);
        }
    }

    fn call_ended(&mut self, end: &CallEnd) {
        self.recording.stats.call_ended(end);
    }
}

impl ReportedRun {
    fn new(folder: &Path, reported: &Variant, start: Time, most_rows: u64) -> anyhow::Result<Self> {
        let mut recording =
            Recording::new(Some(folder), &reported.policy, reported.workload.names(), start, Vantage::CLIENT)?;
        recording.stats.name_no_causes();
        recording.stats.set_interval(Span::MINUTE * 5);
        Ok(Self { recording, attempts: 0, most_rows })
    }

    fn close(mut self, simulation: &Simulation, reported: &Variant) -> Finished {
        for (job, operation, calls) in simulation.client().offered() {
            self.recording.stats.offered(job, Some(operation), calls);
        }
        let mut finished = self.recording.finish(Command::Plan, simulation.now());
        let summary = &mut finished.summary;
        summary.hold_to(&reported.workload);
        // A simulated attempt has no headers to judge.
        summary.verdicts.remove(&Rule::IdempotencyKey);
        explain_client(summary, simulation.client(), &reported.workload);
        if simulation.was_cut_off() {
            summary.stopped = Some("the batches were far from done, with no end in sight".to_owned());
        }
        if self.attempts > self.most_rows {
            summary.warnings.push(format!(
                "attempts.csv has the first {} attempts, and the figures cover all {}. `--all-attempts` writes every one.",
                count(self.most_rows),
                count(self.attempts)
            ));
        }
        finished
    }
}
