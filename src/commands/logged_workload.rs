//! `plan --from`: the workload of a log or of a saved run.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};

use crate::analysis::audit::Audit;
use crate::analysis::plan::{KnownShapes, LoggedTraffic, Recovered};
use crate::commands::audit::{self, AuditRequest};
use crate::commands::traffic_file::traffic_base;
use crate::formats::results::read_summary;
use crate::formats::{logs, scenario};
use crate::model::failure::{Blame, Failure};
use crate::model::summary::{Command, Summary};
use crate::model::words::{counted, listed};

/// The job of a check's attempts that is the program left alone, and its name in a plan.
const UNDISTURBED: &str = "undisturbed";
const PROGRAM: &str = "program";

pub struct LoggedWorkload {
    pub recovered: Recovered,
    /// The overrides that are in its text already.
    pub built_in: Vec<String>,
    pub warnings: Vec<String>,
    /// Its summary, if it is a saved `check`.
    pub check: Option<Summary>,
}

/// The file of attempts, and the summary if `path` is a run's folder or a file of one.
fn open(path: &Path) -> anyhow::Result<(PathBuf, Option<Summary>)> {
    let is_of_a_run = path.ends_with("summary.json")
        || (path.ends_with("attempts.csv") && path.with_file_name("summary.json").exists());
    let folder = match path.parent() {
        _ if path.is_dir() => path,
        Some(parent) if is_of_a_run => &Path::new(".").join(parent),
        _ => return Ok((path.to_owned(), None)),
    };
    let summary = read_summary(folder)?;
    if let Some(trouble) = summary.check.as_ref().and_then(|check| check.trouble.as_ref()) {
        bail!("the program of {} did not run to its end, so its workload is not known: {trouble}", folder.display());
    }
    Ok((folder.join("attempts.csv"), Some(summary)))
}

pub fn read(
    api: &str,
    overrides: &[String],
    from: &[PathBuf],
    reading: &logs::Options,
    mut known: KnownShapes,
) -> Result<LoggedWorkload, Failure> {
    // A new figure for a limit is a question about the future: the log was made under the old one.
    let (presets, others): (Vec<_>, Vec<_>) = overrides.iter().cloned().partition(|set| set.starts_with("api.preset="));
    let stated = scenario::load_endless(api, &presets).or_bad_input()?;
    let changes_a_limit =
        |set: &str| stated.policy.limits.iter().any(|limit| set.starts_with(&format!("api.limits.{}.", limit.name)));
    let describes_the_log =
        |set: &String| ["api.", "keys.", "support."].iter().any(|top| set.starts_with(top)) && !changes_a_limit(set);
    let set: Vec<_> = presets.iter().cloned().chain(others.into_iter().filter(describes_the_log)).collect();

    let opened: anyhow::Result<(Vec<_>, Vec<_>)> = from.iter().map(|path| open(path)).collect();
    let (files, summaries) = opened.context("--from").or_bad_input()?;
    let mut warnings = Vec::from_iter(
        summaries
            .iter()
            .flatten()
            .any(|summary| !summary.complete)
            .then(|| "The saved run was cut short, so its workload may be only a part of the whole.".to_owned()),
    );
    let is_from_a_mock = summaries.iter().flatten().any(|summary| summary.command == Command::Mock);
    let check = summaries.into_iter().flatten().find(|summary| summary.check.is_some());
    if check.is_some() && files.len() > 1 {
        return Err(Failure::BadInput(anyhow::anyhow!(
            "--from takes a saved check by itself, since its times are not a log's"
        )));
    }
    let request = AuditRequest { logs: files, api: Some(api.to_owned()), set, status: None, reading: reading.clone() };
    let scenario = scenario::load_endless(api, &request.set).or_bad_input()?;
    let audit::ReadLog { scenario, mut log, basis, .. } = audit::read_under(&request, Some(scenario))?;

    let program = log.names.jobs.iter().position(|job| check.is_some() && job == UNDISTURBED);
    if check.is_some() {
        let place = program.context("the program made no request in that check").or_bad_input()?;
        log.names.jobs[place] = PROGRAM.to_owned();
    }
    let mut traffic = LoggedTraffic::new(&basis.policy, log.vantage.precision);
    let mut audit = Audit::new(&basis.policy, &log.names, log.vantage, log.files.clone());
    log.rows.scan(|row| {
        if program.is_none_or(|place| row.attempt.job.index() == place) {
            audit.push(basis.label(row)).iter().for_each(|audited| traffic.observe(audited));
        }
        ControlFlow::Continue(())
    })?;
    audit.rest().iter().for_each(|audited| traffic.observe(audited));
    let mut base = traffic_base(scenario.as_ref().map(|scenario| (api, scenario)), false);
    let deadline = stated.merged.get("check").and_then(|check| check.get("deadline")).filter(|_| check.is_some());
    if let Some(deadline) = deadline.cloned() {
        let job = toml::Table::from_iter([("deadline".to_owned(), deadline)]);
        base.insert("jobs".to_owned(), toml::Table::from_iter([(PROGRAM.to_owned(), job.into())]).into());
    }
    known.has_batch |= check.is_some();
    let mut recovered = traffic.scenario(&base, &log.names, &log.routes, &known);
    if let Some(job) = known.batches.iter().chain(&known.streams).find(|job| !recovered.jobs.contains_key(*job)) {
        let logged = listed(recovered.jobs.keys(), 8);
        return Err(Failure::bad_input(format!("the jobs of --from are {logged}, and \"{job}\" is none of them")));
    } else if let Some(job) = known.batches.iter().find(|job| known.streams.contains(job)) {
        return Err(Failure::bad_input(format!("\"{job}\" cannot be both a --batch and a --stream")));
    }
    let absent = listed(stated.workload.bounded_jobs().filter(|job| !recovered.jobs.contains_key(*job)), 3);
    if !absent.is_empty() {
        let logged = listed(recovered.jobs.keys(), 8);
        return Err(Failure::bad_input(format!(
            "the scenario has bounds under [jobs.NAME.expect] for {absent}, but the jobs of --from are {logged}; rename or remove them"
        )));
    }
    let as_one =
        "A mock cannot tell programs apart, so all on one key are one job. A `pace` run with a port for each can.";
    recovered.assumptions.extend(is_from_a_mock.then(|| as_one.to_owned()).into_iter().chain(log.assumptions));
    warnings.extend(recovered.doubts.drain(..).chain(log.warnings));
    let unreadable: u64 = log.files.iter().map(|file| file.unreadable).sum();
    warnings.extend((unreadable > 0).then(|| {
        format!(
            "{} of the log could not be read, so calls may be missing. `quotabench audit` shows which.",
            counted(unreadable, "line")
        )
    }));
    Ok(LoggedWorkload { recovered, built_in: request.set, warnings, check })
}
