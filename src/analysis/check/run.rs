//! One run of the program: what is planned for it, and its record.

use std::collections::BTreeMap;

use super::drill::DrillTask;
use super::episode::Episode;
use crate::analysis::plan::Harm;
use crate::analysis::retries::drilled::{Baseline, Exchange, RunFacts};
use crate::model::policy::Rule;
use crate::model::summary::Finding;
use crate::model::time::{Span, Time};

/// An undisturbed run keeps this many calls of each operation, and its last.
pub const KNOWN_CALLS: u64 = 200;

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

    /// Whether skipping time could have changed its course, so that a failure must show again on the real clock.
    pub const fn has_doubtful_clock(&self) -> bool {
        self.plan.is_virtual && self.process.doubt.is_some()
    }

    pub fn length(&self) -> Span {
        self.process.ended - self.process.started
    }

    pub fn count(&self, operation: usize) -> OperationCount {
        self.seen.counts.get(operation).copied().unwrap_or_default()
    }

    /// The attempts of the call that an episode drilled, once retries have been linked.
    pub fn drilled_call(&self, episode: &Episode) -> Vec<&Exchange> {
        let from_first = || self.seen.exchanges.iter().skip_while(|exchange| exchange.serial < episode.serials.start);
        let picked = from_first().next().and_then(Exchange::call_id);
        from_first().filter(|exchange| exchange.call_id() == picked).collect()
    }
}

/// From each answer to the call's next attempt.
pub fn waits_of(call: &[&Exchange]) -> Vec<Span> {
    call.windows(2).map(|pair| pair[1].attempt.sent - pair[0].attempt.answered).collect()
}

/// What two undisturbed runs show of the program.
pub fn baseline(first: &ProgramRun, second: &ProgramRun) -> Baseline {
    let usual_calls = |operation| {
        let calls = first.count(operation).applied;
        (first.has_exited() && (!second.has_exited() || second.count(operation).applied == calls)).then_some(calls)
    };
    let facts = RunFacts {
        usual_calls: (0..first.seen.counts.len()).map(usual_calls).collect(),
        cut_after: (!first.has_exited()).then(|| first.length()),
        is_concurrent: first.seen.is_concurrent || second.seen.is_concurrent,
        longest_gap: first.seen.longest_gap,
    };
    Baseline::learn(&first.seen.exchanges, &second.seen.exchanges, facts)
}
