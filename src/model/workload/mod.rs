//! The traffic that a scenario asks for: keys, jobs and the bounds that a run must keep.

mod arrivals;
mod expectation;
mod flow;
mod request;

use std::ops::Range;

pub use arrivals::{Arrival, Arrivals};
pub use expectation::{Bound, Comparison, Expectation, Measure};
pub use flow::{Carried, LaterStep};
pub use request::{CallValues, Escape, FilledRequest, Numbering, RequestTemplate, RequestValue, Rows};
use serde::{Deserialize, Serialize};

use crate::model::attempt::{Caller, JobId, KeyId, Names};
use crate::model::policy::OperationId;
use crate::model::time::{Rate, Span};

/// All the traffic of a scenario.
#[derive(Clone, Debug)]
pub struct Workload {
    /// How long streams offer calls. If unset, until their stages or the batches end.
    pub duration: Option<Span>,
    /// Time, once streams stop offering, for their calls to end.
    pub grace: Span,
    /// The most that one attempt may take, body included.
    pub timeout: Span,
    pub seed: u64,
    /// Indexed by [`KeyId`].
    pub keys: Vec<Key>,
    /// Indexed by [`JobId`].
    pub jobs: Vec<Job>,
    /// Always holds a bound on `lost` for the whole run.
    pub expectations: Vec<Expectation>,
}

impl Default for Workload {
    fn default() -> Self {
        Self {
            duration: None,
            grace: Span::from_secs(5),
            timeout: Span::from_secs(30),
            seed: 1,
            keys: Vec::new(),
            jobs: Vec::new(),
            expectations: vec![Expectation::NOTHING_LOST],
        }
    }
}

impl Workload {
    /// The names of the jobs that have bounds of their own.
    pub fn bounded_jobs(&self) -> impl Iterator<Item = &str> {
        let is_bounded = |&id: &JobId| self.expectations.iter().any(|bound| bound.is_stated && bound.job == Some(id));
        self.job_ids().filter(is_bounded).map(|id| self.job(id).name.as_str())
    }

    pub fn has_batch(&self) -> bool {
        self.jobs.iter().any(|job| matches!(job.traffic, Traffic::Batch(_)))
    }

    pub fn names(&self) -> Names {
        Names {
            jobs: self.jobs.iter().map(|job| job.name.clone()).collect(),
            keys: self.keys.iter().map(|key| key.name.clone()).collect(),
        }
    }

    pub fn job(&self, id: JobId) -> &Job {
        &self.jobs[id.index()]
    }

    pub fn job_ids(&self) -> impl Iterator<Item = JobId> + use<> {
        (0..self.jobs.len() as u16).map(JobId)
    }

    pub fn caller(&self, key: KeyId) -> Caller {
        self.keys[key.index()].caller
    }

    /// How long a stream offers calls; `None` if until the batches end.
    pub fn length_of(&self, stream: &Stream) -> Option<Span> {
        let own = stream.lasting_rate().is_none().then(|| stream.staged_length());
        own.into_iter().chain(self.duration).min()
    }
}

/// One API key. Its secret is not kept here.
#[derive(Clone, Debug)]
pub struct Key {
    pub name: String,
    /// The environment variable that holds the secret.
    pub env: Option<String>,
    /// For keys declared with `count`: this key's place among them, and how many they are.
    pub fleet: Option<(u32, u32)>,
    /// It stands in for the key of jobs that name none, and is not sent to a real target.
    pub implicit: bool,
    pub caller: Caller,
}

/// One program's traffic.
#[derive(Clone, Debug)]
pub struct Job {
    pub name: String,
    /// The numbers of its keys, which take its calls in turn. Never empty.
    pub keys: Range<u32>,
    pub traffic: Traffic,
    /// Most attempts in flight. A batch's call also keeps its place while it waits to retry.
    pub concurrency: u32,
    pub pace: Pace,
    /// The attempts that may go at once under a pace that is a rate.
    pub pace_burst: u64,
    pub client: ClientKind,
    /// The rest of its flows, in order. `traffic` has only the first operation of each.
    pub later: Vec<LaterStep>,
    /// The operation that trades its keys' secrets for tokens.
    pub login: Option<OperationId>,
}

impl Job {
    /// The operations that it calls, by slot: one for each entry of its mix or work, then `later`, then `login`.
    pub fn operations(&self) -> Vec<OperationId> {
        let mut operations = self.entries();
        operations.extend(self.later.iter().map(|step| step.operation).chain(self.login));
        operations
    }
}

#[derive(Clone, Debug)]
pub enum Traffic {
    Stream(Stream),
    Batch(Batch),
}

/// Calls that arrive whatever the server does.
#[derive(Clone, Debug)]
pub struct Stream {
    pub profile: Profile,
    pub spacing: Spacing,
    /// Weights above zero. Never empty.
    pub mix: Vec<(OperationId, f64)>,
}

impl Stream {
    /// The calls a second that it keeps up for ever: a steady rate, or that of a last stage with no end.
    pub fn lasting_rate(&self) -> Option<f64> {
        match &self.profile {
            Profile::Steady(rate) => Some(rate.per_second()),
            Profile::Staged(stages) => stages.last().filter(|last| last.length == Span::MAX).map(|last| last.from),
        }
    }

    /// How long the stages that have an end take.
    pub fn staged_length(&self) -> Span {
        let Profile::Staged(stages) = &self.profile else { return Span::ZERO };
        stages.iter().filter(|stage| stage.length < Span::MAX).fold(Span::ZERO, |total, stage| total + stage.length)
    }

    /// The mean number of calls that it offers in `length`.
    pub fn expected_calls(&self, length: Span) -> f64 {
        let stages = match &self.profile {
            Profile::Steady(rate) => return rate.per_second() * length.secs_f64(),
            Profile::Staged(stages) => stages,
        };
        let (mut calls, mut starts) = (0.0, Span::ZERO);
        for stage in stages {
            if starts > length || (starts == length && stage.length > Span::ZERO) {
                break;
            }
            calls += stage.calls_in(length - starts);
            starts += stage.length;
        }
        calls
    }

    /// The highest rate that it reaches, in calls a second, bursts aside.
    pub fn peak_rate(&self) -> f64 {
        match &self.profile {
            Profile::Steady(rate) => rate.per_second(),
            Profile::Staged(stages) => stages.iter().map(|stage| stage.from.max(stage.to)).fold(0.0, f64::max),
        }
    }

    /// Each operation's share of the calls.
    pub fn shares(&self) -> impl Iterator<Item = (OperationId, f64)> {
        let total: f64 = self.mix.iter().map(|&(_, weight)| weight).sum();
        self.mix.iter().map(move |&(operation, weight)| (operation, weight / total))
    }
}

/// A stream's rate over time.
#[derive(Clone, Debug)]
pub enum Profile {
    Steady(Rate),
    Staged(Vec<Stage>),
}

/// One stretch of a staged stream. A step has equal rates, a ramp different ones, a pause zeros.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stage {
    /// [`Span::MAX`] for a last stage that goes on as a steady rate does.
    pub length: Span,
    /// Calls a second at its start.
    pub from: f64,
    /// Calls a second at its end.
    pub to: f64,
    /// Calls that all arrive at its start.
    pub burst: u64,
}

impl Stage {
    pub const MOST_IN_A_BURST: u64 = 100_000;

    /// The mean number of calls that it offers in its first `length`.
    pub fn calls_in(&self, length: Span) -> f64 {
        let run = self.length.min(length).secs_f64();
        let reached = self.from + (self.to - self.from) * run / self.length.secs_f64().max(f64::MIN_POSITIVE);
        self.burst as f64 + f64::midpoint(self.from, reached) * run
    }
}

/// How a stream's calls fall in time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Spacing {
    #[default]
    Even,
    Poisson,
    // Like Poisson, but a stage has exactly its number of calls.
    Scattered,
}

/// A finite amount of work, done as fast as the job's pace and concurrency allow.
#[derive(Clone, Debug)]
pub struct Batch {
    /// Never empty.
    pub steps: Vec<Step>,
    pub order: Order,
    /// From the start of the run.
    pub start: Span,
    /// From its own start.
    pub deadline: Option<Span>,
}

impl Batch {
    /// The steps that run at the same time, one group after another.
    pub fn phases(&self) -> impl Iterator<Item = &[Step]> {
        self.steps.chunk_by(|_, next| next.alongside || self.order == Order::Parallel)
    }
}

/// Some calls of one operation.
#[derive(Clone, Debug)]
pub struct Step {
    pub operation: OperationId,
    pub calls: u64,
    /// Set when `calls` comes from reading rows in pages.
    pub paging: Option<Paging>,
    /// The fastest that this step may send, beside the job's own pace.
    pub pace: Option<Rate>,
    /// In a sequence, it starts with the step before it.
    pub alongside: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Paging {
    pub rows: u64,
    pub page: u64,
}

/// Whether a batch's steps wait for one another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Order {
    Sequence,
    Parallel,
}

/// What holds a job back before the server does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pace {
    #[default]
    None,
    /// Never send what the known limits would refuse.
    Budget,
    Rate(Rate),
}

/// What a job does about a refusal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum ClientKind {
    /// The API's documented conduct.
    #[default]
    Compliant,
    /// One attempt, and it never waits.
    SingleShot,
}
