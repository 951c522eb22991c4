//! One run of the program: what is planned for it, and its record.

use std::collections::BTreeMap;

use super::drill::DrillTask;
use super::episode::Episode;
use super::retry_search::Likeness;
use crate::analysis::plan::Harm;
use crate::model::attempt::{Attempt, Idempotency};
use crate::model::content::Content;
use crate::model::policy::Rule;
use crate::model::summary::Finding;
use crate::model::time::{Span, Time};

/// What comes of a request being applied twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Read,
    /// A PUT or a delete: nothing.
    Repeatable,
    /// A POST or PATCH that writes: a duplicate.
    Once,
    /// A POST that the scenario does not list.
    Unknown,
}

#[derive(Clone, Debug)]
pub struct ProgramRequest {
    pub content: Content,
    /// Its place in the table of operations.
    pub operation: usize,
    pub effect: Effect,
    pub idempotency: Idempotency,
}

impl ProgramRequest {
    pub const fn is_write(&self) -> bool {
        matches!(self.effect, Effect::Repeatable | Effect::Once)
    }
}

/// A request, and what became of it.
#[derive(Clone, Debug)]
pub struct Exchange {
    /// Counts the run's requests from 0.
    pub serial: u64,
    pub request: ProgramRequest,
    pub attempt: Attempt,
    /// Why it is taken for a retry.
    pub link: Option<Likeness>,
    /// It stays in the record when others make room.
    pub is_kept: bool,
}

/// What one run did with one operation.
#[derive(Clone, Copy, Debug, Default)]
pub struct OperationCount {
    /// Requests, but for the retries of drilled calls.
    pub begun: u64,
    /// Requests that were carried out.
    pub applied: u64,
    /// When the first and the last request came, from the start of the run.
    pub first_at: Span,
    pub last_at: Span,
}

/// Why a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunEnd {
    /// The program ended by itself, with this code or on a signal.
    Exited(Option<i32>),
    /// It had been watched for long enough.
    Answered,
    TimeLimit,
    Interrupted,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RunPurpose {
    /// The whole job, against the limits.
    Undisturbed,
    /// The same again, to see which fields vary. It can stop once each operation has had this many calls.
    Again(Option<Vec<u64>>),
    Drills(Vec<DrillTask>),
}

#[derive(Clone, Debug)]
pub struct RunPlan {
    pub name: String,
    pub purpose: RunPurpose,
    pub is_virtual: bool,
}

/// What the mock saw of a run, in memory that does not grow with its length.
#[derive(Clone, Debug, Default)]
pub struct Observed {
    pub requests: u64,
    /// By limits, not by drills.
    pub refused: u64,
    /// In order of arrival: the first calls of each operation, or those around each drill.
    pub exchanges: Vec<Exchange>,
    /// By operation.
    pub counts: Vec<OperationCount>,
    pub episodes: Vec<Episode>,
    /// The drills whose turn never came.
    pub left_over: Vec<DrillTask>,
    /// A request came while another was unanswered.
    pub is_concurrent: bool,
    pub longest_gap: Span,
    /// How the jobs beside the program fared.
    pub beside: Vec<Harm>,
    /// What the run shows as a whole, apart from its drills.
    pub findings: BTreeMap<Rule, Finding>,
}

/// What the program's process did in a run.
#[derive(Clone, Debug)]
pub struct ProcessRecord {
    pub started: Time,
    pub ended: Time,
    pub ending: RunEnd,
    /// The longest that the machine kept the mock waiting. The program was probably kept as long.
    pub stall: Span,
    /// The end of what the program wrote, with secrets masked.
    pub last_output: String,
    /// Why skipping time could have changed the run's course.
    pub doubt: Option<String>,
}

#[derive(Clone, Debug)]
pub struct ProgramRun {
    pub plan: RunPlan,
    pub process: ProcessRecord,
    pub seen: Observed,
}

impl ProgramRun {
    pub const fn has_exited(&self) -> bool {
        matches!(self.process.ending, RunEnd::Exited(_))
    }

    pub const fn has_succeeded(&self) -> bool {
        matches!(self.process.ending, RunEnd::Exited(Some(0)))
    }

    pub fn length(&self) -> Span {
        self.process.ended - self.process.started
    }

    pub fn count(&self, operation: usize) -> OperationCount {
        self.seen.counts.get(operation).copied().unwrap_or_default()
    }

    /// The attempts of the call that an episode drilled, once retries have been linked.
    pub fn drilled_call(&self, episode: &Episode) -> Vec<&Exchange> {
        let id = |exchange: &Exchange| exchange.attempt.call.map(|call| call.id);
        let from_first = || self.seen.exchanges.iter().skip_while(|exchange| exchange.serial < episode.serials.start);
        let picked = from_first().next().and_then(id);
        from_first().filter(|exchange| id(exchange) == picked).collect()
    }
}
