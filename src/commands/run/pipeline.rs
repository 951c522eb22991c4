//! One run from end to end: all that is checked before sending, then its workers, then one summary.

use std::net::SocketAddr;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use anyhow::Context;

use super::early_login::{EarlyLogin, log_in};
use super::generator::Generator;
use super::leftovers::{CreatedRecords, Leftovers};
use super::requests::Requests;
use super::{amounts, kinds, review, worker};
use crate::analysis::stats::Recorder;
use crate::commands::Invocation;
use crate::commands::mock::Mock;
use crate::engine::client::{Cap, Client};
use crate::engine::limiter::Request;
use crate::engine::share::{Share, Split, SplitError};
use crate::formats::results::{Finished, Recording, mark_running};
use crate::formats::scenario::Scenario;
use crate::model::attempt::{KeyId, Vantage};
use crate::model::failure::{Blame, Failure};
use crate::model::policy::OperationId;
use crate::model::summary::{Command, Shards, Summary};
use crate::model::time::{Span, Time};
use crate::model::workload::{Numbering, Traffic};
use crate::net::client::{ConnectOptions, Connector, HttpClient};
use crate::net::consent::Consent;
use crate::net::metrics::{Gauge, Live};
use crate::net::pause::thread_time;
use crate::net::secrets::Secrets;
use crate::net::signals::{Interrupt, off_thread};
use crate::net::target::Target;
use crate::net::{catalog, clock};

/// The calls a second that one worker can be trusted to keep to.
const RATE_PER_WORKER: f64 = 50_000.0;
/// Time for workers to get ready, so that the first calls are not late.
const LEAD: Span = Span::from_millis(30);

/// `--shard I/N`.
#[derive(Clone, Copy, Debug)]
pub struct Shard {
    pub index: u32,
    pub count: u32,
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let numbers =
            text.split_once('/').and_then(|(index, count)| index.trim().parse().ok().zip(count.trim().parse().ok()));
        let shard = numbers.filter(|(index, count)| index < count).map(|(index, count)| Self { index, count });
        shard.ok_or("write I/N with I counted from 0, so the first of three is 0/3 and the last is 2/3")
    }
}

/// What the command line adds to a scenario.
#[derive(Clone, Debug, Default)]
pub struct RunOptions {
    /// `None` is the embedded mock.
    pub target: Option<Target>,
    pub consent: Consent,
    pub caps: Vec<Cap>,
    pub shard: Option<Shard>,
    pub start_at: Option<Time>,
    pub workers: Option<u32>,
    pub connect: ConnectOptions,
    pub metrics: Option<SocketAddr>,
}

/// The checks that need neither secrets nor the target. Gives the part of the workload to send.
pub fn check_sendable(scenario: &Scenario, options: &RunOptions) -> anyhow::Result<Share> {
    let has_jobs = !scenario.workload.jobs.is_empty();
    anyhow::ensure!(
        has_jobs,
        "{} has no [jobs], so there is nothing to send; `quotabench init` lists examples",
        scenario.name
    );
    if options.target.is_some() {
        amounts::check_allowed(scenario, &options.consent)?;
    }
    amounts::check_ids(scenario)?;
    Ok(shard_share(scenario, options)?)
}

pub async fn run(scenario: Scenario, options: RunOptions, invocation: &Invocation) -> Result<Finished, Failure> {
    let (live, interrupt) = (Live::new(&scenario.policy), &invocation.interrupt);
    let mut run = PreparedRun::prepare(scenario, options)?;
    invocation.serve_metrics(&live, run.options.metrics)?;
    interrupt.unless_set(run.consult_catalog()).await?;
    invocation.note(run.announcement());
    if let Some(time) = run.options.start_at.filter(|&time| time > clock::now()) {
        invocation.note(format!("Starting in {}.", (time - clock::now()).in_words()));
    }
    let (folder, own_interrupt, own_live) = (invocation.folder.clone(), interrupt.child(), live.clone());
    let watch = async {
        interrupt.stop.run_until_cancelled(invocation.show_traffic(&live)).await;
        invocation.note("Stopping: waiting for the attempts in flight. Interrupt again to give them up.");
        std::future::pending().await
    };
    tokio::select! {
        finished = off_thread(move || run.execute(&folder, &own_interrupt, &own_live).or_blocked()) => finished,
        never = watch => never,
    }
}

/// A run that has passed its checks.
struct PreparedRun {
    scenario: Scenario,
    options: RunOptions,
    connector: Connector,
    requests: Requests,
    /// One for each worker.
    shares: Vec<Share>,
    /// The catalog's request spent this key's budget.
    catalog_key: Option<KeyId>,
    /// That key's token, if it had to log in first.
    early_login: Option<EarlyLogin>,
    /// Serves for as long as it is kept.
    mock: Option<Mock>,
}

impl PreparedRun {
    /// Checks all that can be checked without sending anything.
    fn prepare(scenario: Scenario, options: RunOptions) -> Result<Self, Failure> {
        let share = check_sendable(&scenario, &options).or_bad_input()?;
        let secrets = Secrets::read(&scenario, options.target.is_some(), |key| share.has_key(key)).or_bad_input()?;
        let (target, mock) = match &options.target {
            Some(target) => (target.clone(), None),
            None => {
                let mock = Mock::embedded(&scenario).or_blocked()?;
                (mock.url().parse().or_blocked()?, Some(mock))
            }
        };
        Ok(Self {
            connector: Connector::new(&target, &options.connect).or_bad_input()?,
            shares: worker_shares(&scenario, &options, share).or_bad_input()?,
            requests: Requests::new(&scenario, &target, secrets, mock.is_some()).or_bad_input()?,
            scenario,
            options,
            catalog_key: None,
            early_login: None,
            mock,
        })
    }

    /// Takes the operations' kinds from a real target's catalog, and checks consent again with those.
    async fn consult_catalog(&mut self) -> Result<(), Failure> {
        let mut keys = self.scenario.workload.jobs.iter().flat_map(|job| job.keys.clone().map(KeyId));
        let key = keys.find(|&key| self.shares.iter().any(|share| share.has_key(key))).filter(|_| self.mock.is_none());
        let Some(key) = key.filter(|_| self.scenario.catalog_request.is_some()) else { return Ok(()) };
        let client = HttpClient::new(self.connector.clone());
        self.early_login = log_in(&client, &self.scenario, &self.requests, key).await.or_blocked()?;
        let token = self.early_login.as_ref().map(|login| &login.token);
        let Some(request) = self.requests.catalog(key, token) else { return Ok(()) };
        let entries = catalog::fetch(&client, &request.or_bad_input()?, &self.scenario).await?;
        kinds::apply(&mut self.scenario, entries.as_deref(), &self.options.caps).or_bad_input()?;
        self.requests.correct_kinds(&self.scenario);
        self.catalog_key = Some(key);
        check_sendable(&self.scenario, &self.options).map(drop).or_bad_input()
    }

    /// What is about to be sent, and where.
    fn announcement(&self) -> String {
        let calls = amounts::announcement(&self.scenario, &self.options.caps);
        let place = self.options.target.as_ref().map_or("the embedded mock".to_owned(), Target::to_string);
        match self.options.shard {
            Some(Shard { index, count }) => format!("Sending shard {index}/{count} of {calls} to {place}."),
            None => format!("Sending {calls} to {place}."),
        }
    }

    /// Sends the traffic, and blocks until it has ended.
    fn execute(self, folder: &Path, interrupt: &Interrupt, live: &Live) -> anyhow::Result<Finished> {
        let Self { scenario, options, connector, requests, shares, catalog_key, early_login, mock } = self;
        let ready = clock::now() + LEAD + Span::from_micros(2) * scenario.workload.keys.len() as u64;
        let start = options.start_at.map_or(ready, |start_at| start_at.max(ready));
        let (mut whole, _) =
            Recorder::new(&scenario.policy, Default::default(), start, Vantage::CLIENT).finish(Command::Run, start);
        describe(&mut whole, &scenario, &options);
        mark_running(folder, &whole)?;

        let requests = Arc::new(requests);
        let common = Workers { scenario: &scenario, interrupt, connector: &connector, start };
        let parts = std::thread::scope(|scope| {
            let mut workers = Vec::new();
            for share in shares {
                let recording =
                    Recording::new(Some(folder), &scenario.policy, scenario.workload.names(), start, Vantage::CLIENT)?;
                let mut client = common.client(&share, &options.caps, catalog_key);
                client.estimate_with(requests.clone());
                let mut generator = Generator::new(client, recording, Arc::clone(&requests), mock.is_some(), &scenario);
                early_login.iter().for_each(|login| login.hand_to(&mut generator));
                workers.push((generator, live.gauge()));
            }
            let threads: Vec<_> = workers
                .into_iter()
                .map(|(generator, gauge)| scope.spawn(move || common.work(generator, &gauge)))
                .collect();
            let joined = threads
                .into_iter()
                .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            joined.collect::<anyhow::Result<Vec<_>>>()
        })?;

        let (mut lost, mut leftovers) = (None, Leftovers::default());
        for (part, deleted, created) in parts {
            whole.add(&part.summary);
            lost = lost.or(part.lost);
            leftovers.add(deleted, created);
        }
        whole.hold_to(&scenario.workload);
        if options.target.is_some() {
            match leftovers.write(&scenario, options.shard.is_some(), folder).context("cannot write leftovers.csv") {
                Ok(warning) => whole.warnings.extend(warning),
                Err(error) => lost = lost.or(Some(error)),
            }
        }
        Ok(Finished { summary: whole, lost })
    }
}

/// A worker's summary, the rows that it deleted, and the records that it left.
type WorkDone = (Finished, Vec<(OperationId, u64)>, CreatedRecords);

/// What the workers of one run have in common.
#[derive(Clone, Copy)]
struct Workers<'a> {
    scenario: &'a Scenario,
    interrupt: &'a Interrupt,
    connector: &'a Connector,
    start: Time,
}

impl Workers<'_> {
    fn client(self, share: &Share, caps: &[Cap], catalog_key: Option<KeyId>) -> Client {
        let Scenario { policy, workload, .. } = self.scenario;
        let mut client = Client::new(policy, workload, share, self.start);
        client.cap(caps);
        if let Some(key) = catalog_key {
            client.spent(clock::now(), Request::new(workload.caller(key), None));
        }
        let numbering = Numbering::new(workload);
        for job in workload.job_ids() {
            for (slot, operation) in workload.job(job).operations().into_iter().enumerate() {
                if let Some(rows) = self.scenario.ids_to_delete(operation) {
                    client.run_out_at(job, slot, numbering.calls_below(job, slot, rows.len() as u64));
                }
            }
        }
        client
    }

    fn work(self, generator: Generator, gauge: &Gauge) -> anyhow::Result<WorkDone> {
        let driven = clock::runtime().and_then(|runtime| {
            runtime.block_on(worker::drive(generator, self.connector.clone(), self.scenario, self.interrupt, gauge))
        });
        let mut generator =
            driven.inspect_err(|_| self.interrupt.stop.cancel()).context("this machine cannot run the generator")?;
        let busy = thread_time();
        let (deleted, created) =
            (std::mem::take(&mut generator.deleted), std::mem::take(&mut generator.reader.created));
        Ok((review::review(generator, &self.scenario.workload, clock::now(), busy), deleted, created))
    }
}

/// Fills in what is known of a run before it starts.
fn describe(summary: &mut Summary, scenario: &Scenario, options: &RunOptions) {
    summary.name.clone_from(&scenario.name);
    summary.fingerprint = scenario.fingerprint();
    summary.target = options.target.as_ref().map(Target::to_string);
    summary.shards = options.shard.map(|shard| Shards {
        present: vec![shard.index],
        count: shard.count,
        start_at: options.start_at,
    });
    if let Some(late) = options.start_at.map(|start_at| summary.started - start_at).filter(|&late| late > Span::SECOND)
    {
        let which = options.shard.map_or("This run".to_owned(), |shard| format!("Shard {}", shard.index));
        summary
            .warnings
            .push(format!("{which} began {} after --start-at; allow more time to get ready.", late.in_words()));
    }
}

fn shard_share(scenario: &Scenario, options: &RunOptions) -> Result<Share, SplitError> {
    let Some(shard) = options.shard.filter(|shard| shard.count > 1) else { return Ok(Share::default()) };
    if scenario.policy.credits.is_some() && options.target.is_none() {
        return Err(SplitError::Credits);
    }
    let split = Split { policy: &scenario.policy, workload: &scenario.workload, whole: &Share::default() };
    Ok(split.by_budget(shard.count)?.swap_remove(shard.index as usize))
}

/// As many workers as the streams' rates need and the cores allow, unless the user chose.
fn worker_shares(scenario: &Scenario, options: &RunOptions, whole: Share) -> anyhow::Result<Vec<Share>> {
    let rates = scenario.workload.jobs.iter().map(|job| match &job.traffic {
        Traffic::Stream(stream) => stream.peak_rate(),
        Traffic::Batch(_) => 0.0,
    });
    let rate = rates.sum::<f64>() / f64::from(options.shard.map_or(1, |shard| shard.count));
    let cores = std::thread::available_parallelism().map_or(1, usize::from) - usize::from(options.target.is_none());
    let needed = if options.caps.is_empty() { (rate / RATE_PER_WORKER).ceil().min(cores as f64) as u32 } else { 1 };
    let workers = options.workers.unwrap_or(needed);
    if workers <= 1 {
        return Ok(vec![whole]);
    }
    anyhow::ensure!(options.caps.is_empty(), "--cap counts the calls of one worker, so it cannot go with --workers");
    let split = Split { policy: &scenario.policy, workload: &scenario.workload, whole: &whole };
    match split.by_budget(workers).or_else(|error| split.by_turns(workers).ok_or(error)) {
        Err(_) if options.workers.is_none() => Ok(vec![whole]),
        shares => shares.context("workers split a run as shards do"),
    }
}
