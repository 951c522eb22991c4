//! `audit`: reads logs, and replays limits over them.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use crate::analysis::audit::{self, Audit, Audited, Basis, Caveats, Demand, Stretch};
use crate::analysis::plan::{KnownShapes, LoggedTraffic};
use crate::commands::Invocation;
use crate::commands::traffic_file::traffic_base;
use crate::formats::logs::{self, Causes, DeclaredKey, Legend, Log};
use crate::formats::report::write_file;
use crate::formats::results::{Finished, Recording};
use crate::formats::scenario::{self, Scenario};
use crate::model::failure::{Blame, Failure};
use crate::model::policy::{Policy, Signature};
use crate::model::summary::Command;
use crate::model::time::Span;
use crate::model::words::listed;
use crate::net::secrets::KeySecrets;
use crate::net::signals::off_thread;

/// The most intervals in the latency log, each of which costs as much as thousands of rows.
const LATENCY_INTERVALS: u64 = 12;

/// What to audit.
#[derive(Clone)]
pub struct AuditRequest {
    pub logs: Vec<PathBuf>,
    /// A scenario's name or path. With none, the limits are fitted.
    pub api: Option<String>,
    pub set: Vec<String>,
    pub status: Option<u16>,
    pub reading: logs::Options,
}

impl AuditRequest {
    pub fn name(&self) -> String {
        format!("Audit of {}", listed(self.logs.iter().map(|path| log_name(path)), 2))
    }
}

/// A log that has been read, and the limits to hold it to.
pub struct ReadLog {
    pub scenario: Option<Scenario>,
    pub policy: Policy,
    pub log: Log,
    pub basis: Basis,
}

/// An interrupt leaves nothing while the logs are still being read, and after that a result marked as partial.
pub async fn run(request: AuditRequest, invocation: &Invocation) -> Result<Finished, Failure> {
    let (own_request, own_invocation) = (request.clone(), invocation.clone());
    let read = invocation.interrupt.unless_set(off_thread(move || read(&own_request))).await?;
    off_thread(move || explain(&request, read, &own_invocation)).await
}

fn read(request: &AuditRequest) -> Result<ReadLog, Failure> {
    let scenario =
        request.api.as_deref().map(|api| scenario::load_endless(api, &request.set)).transpose().or_bad_input()?;
    if let Some(scenario) = &scenario {
        crate::formats::scenario::without_latency_bounds(&scenario.workload, "audit").map_err(Failure::bad_input)?;
    }
    read_under(request, scenario)
}

/// `scenario` is the one that the request names.
pub fn read_under(request: &AuditRequest, scenario: Option<Scenario>) -> Result<ReadLog, Failure> {
    let mut policy = scenario.as_ref().map(|scenario| scenario.policy.clone()).unwrap_or_default();
    if let Some(status) = request.status {
        policy.wire.status = status;
        let signatures = &mut policy.wire.refusals;
        signatures.extend((!signatures.is_empty()).then(|| Signature::status(status)));
    }

    let mut log = logs::read(&request.logs, &request.reading, &policy, &declared_keys(scenario.as_ref()))?;

    let mut stretch = Stretch::default();
    log.rows.scan(|row| stretch.push(row))?;
    let basis =
        Basis::settle(&policy, scenario.is_some(), (stretch.finish(), &log.routes), log.vantage, log.rows.may_be_ends);
    if basis.is_stamped_at_end {
        log.rows.restamp_at_ends()?;
    }
    Ok(ReadLog { scenario, policy, log, basis })
}

fn explain(request: &AuditRequest, read: ReadLog, invocation: &Invocation) -> Result<Finished, Failure> {
    let ReadLog { scenario, policy, mut log, basis } = read;
    let (mut finished, traffic) = replay(&mut log, &basis, invocation).or_blocked()?;

    let in_question = finished.summary.audit.as_ref().filter(|_| scenario.is_some());
    let mut demand = in_question.and_then(|audit| Demand::in_question(&basis.policy, log.vantage, audit));
    if let Some(demand) = &mut demand {
        log.rows.scan(|row| {
            demand.observe(row.attempt);
            if demand.is_excessive { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
    }
    let caveats = Caveats {
        shows_keys: log.shows_keys,
        is_status_given: request.status.is_some(),
        suspect_status: log.suspect_status,
        hidden_status: log.hidden_status,
        likely_status: basis.likely_status,
        lacks_details: log.may_miss_refusals,
        is_part: log.shortfall.is_some(),

        kept_to_policy: demand.is_some_and(|demand| !demand.is_excessive),
    };

    let mut fitted = basis.fitted.clone();
    if let Some((fitted, audit)) = fitted.as_mut().zip(finished.summary.audit.as_ref()) {
        fitted.tested_on(finished.summary.total.attempts, audit);
    }
    let api_toml = fitted.as_ref().and_then(|fitted| fitted.api_toml());
    let jobs = traffic.scenario(
        &traffic_base(request.api.as_deref().zip(scenario.as_ref()), api_toml.is_some()),
        &log.names,
        &log.routes,
        &KnownShapes::default(),
    );
    for (name, text) in [("api.toml", api_toml), ("traffic.toml", Some(jobs.text))] {
        finished.lost = finished.lost.or(text.and_then(|text| write_file(&invocation.folder.join(name), text).err()));
    }

    let summary = &mut finished.summary;
    (summary.name, summary.target) = (request.name(), Some(listed(request.logs.iter().map(|path| log_name(path)), 5)));
    summary.complete &= finished.lost.is_none();
    summary.fingerprint = scenario.as_ref().map(Scenario::fingerprint).unwrap_or_default();
    let own = basis.assumptions.into_iter().chain(log.assumptions).chain(audit::unlisted(&policy, &log.routes));
    let assumed: Vec<String> = own.collect();
    summary.assumptions.splice(..0, assumed.clone());
    summary.audit.iter_mut().for_each(|audit| audit.assumed.clone_from(&assumed));
    summary.warnings.extend(log.warnings.into_iter().chain(log.shortfall));
    scenario.iter().for_each(|scenario| summary.hold_to_stated(&scenario.workload));
    summary.fit = fitted.map(|fitted| fitted.summary);
    audit::qualify(summary, caveats);
    Ok(finished)
}

fn log_name(path: &Path) -> String {
    let name = path.file_name().unwrap_or(path.as_os_str()).to_string_lossy();
    if name == "-" { "standard input".to_owned() } else { name.into_owned() }
}

fn declared_keys(scenario: Option<&Scenario>) -> Vec<DeclaredKey> {
    let (keys, mut secrets) = (scenario.iter().flat_map(|scenario| &scenario.workload.keys), KeySecrets::default());
    // An audit sends nothing, so it needs no secret to be set.
    keys.map(|key| DeclaredKey { name: key.name.clone(), secret: secrets.of(key).ok().flatten(), caller: key.caller })
        .collect()
}

/// The one pass that writes the results.
fn replay<'a>(
    log: &mut Log,
    basis: &'a Basis,
    invocation: &Invocation,
) -> anyhow::Result<(Finished, LoggedTraffic<'a>)> {
    let (policy, names, folder) = (&basis.policy, &log.names, invocation.folder.as_path());
    let (start, mut end) = log.rows.extent();
    let mut recording = Recording::new(Some(folder), policy, names.clone(), start, log.vantage)?;
    recording.stats.name_no_causes();
    recording.stats.set_interval(Span::from_secs((end - start).ceil_secs() / LATENCY_INTERVALS + 1));
    let mut causes = Causes::create(folder, Legend { policy, names, routes: &log.routes, files: &log.files })?;
    let mut audit = Audit::new(policy, names, log.vantage, log.files.clone());
    let (mut traffic, mut written) = (LoggedTraffic::new(policy, log.vantage.precision), Ok(()));
    let mut record = |batch: &[Audited]| {
        batch.iter().for_each(|audited| recording.observed(&mut audited.as_judged()));
        for audited in batch {
            traffic.observe(audited);
            end = end.max(audited.row.attempt.answered);
            if written.is_ok() {
                written = causes.write(audited);
            }
        }
    };
    log.rows.scan(|row| {
        let batch = audit.push(basis.label(row));
        if !batch.is_empty() {
            record(batch);
            if invocation.interrupt.is_set() {
                return ControlFlow::Break(());
            }
        }
        ControlFlow::Continue(())
    })?;
    record(audit.rest());
    let mut finished = recording.finish(Command::Audit, end);
    finished.summary.audit = Some(audit.finish(basis.is_sure, || basis.other_fit()));
    finished.lost = finished.lost.or(written.and_then(|()| causes.finish()).err());
    Ok((finished, traffic))
}
