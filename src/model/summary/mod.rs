//! `summary.json`: all that a command found. Every report is drawn from this alone.

mod audit;
mod bounds;
mod check;
mod distribution;
mod fit;
mod merge;
mod plan;
mod probe;
#[cfg(test)]
pub(crate) mod sample;
mod tally;
mod timeline;
mod verdict;

use std::collections::BTreeMap;

pub use audit::{AuditSummary, Diagnosis, LimitBlame, LogFile, LostCalls, ServerFault, UnreadableLine};
pub use bounds::{Checked, ExpectationResult};
pub use check::{BesideJob, CheckSummary, Coverage, DrillRun, DrillStep};
pub use distribution::{Distribution, Histogram, Latencies, new_histogram};
pub use fit::{FitQuality, FitSummary, FittedLimit, FittedPolicy, Sharing};
use indexmap::IndexMap;
pub use merge::{MergeError, merge};
pub use plan::{
    ConductEvidence, Growth, JobFigures, JobOutlook, JobWork, Lever, LoggedJob, Need, Outlook, PlanSummary, Range,
    Remedy, SupportRequest, Sweep, SweepPoint,
};
pub use probe::{
    Advertised, ClaimCheck, ExperimentSummary, HeldAnswers, ProbeEnd, ProbeSummary, Purpose, Truthfulness, WaitCheck,
};
use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;
pub use tally::{AttemptCounts, CallCounts, JobSummary, KeySummary, LimitSummary, Tally};
pub use timeline::{LimitSeries, Timeline};
pub use verdict::{Finding, Verdict};

use crate::model::order::sort_by_value;
use crate::model::outcome::Fault;
use crate::model::policy::{Kind, Level, Rule};
use crate::model::time::{Span, Time};

/// The version of the result files that this build writes.
pub const FORMAT: u32 = 1;

/// The command that measured.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub enum Command {
    #[default]
    Run,
    Mock,
    Check,
    Plan,
    Audit,
    Probe,
    Pace,
}

impl Command {
    pub const fn name(self) -> &'static str {
        self.into_str()
    }
}

/// One part of a run that was split across machines.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Shards {
    /// The shards whose results are here, counted from 0.
    pub present: Vec<u32>,
    pub count: u32,
    /// The `--start-at` that lined them up.
    pub start_at: Option<Time>,
}

/// What a command's results come to. The exit code follows from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conclusion {
    Held,
    Failed,
    /// Nothing failed, but too little was proved to call it a pass.
    Undecided,
}

/// The results of one command.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Summary {
    pub format: u32,
    pub command: Command,
    /// The scenario's name.
    pub name: String,
    /// The API's name.
    pub api: String,
    /// Where the traffic went or came from: an origin or file names, never a secret. `None` for the mock and plans.
    pub target: Option<String>,
    /// Equal for runs of the same scenario with the same overrides and seed.
    pub fingerprint: String,
    pub shards: Option<Shards>,
    /// False when interrupted or when results were lost.
    pub complete: bool,
    /// Why the run stopped before its work was done, such as an empty balance. It then fails.
    pub stopped: Option<String>,
    pub started: Time,
    pub duration_s: f64,
    #[serde(flatten)]
    pub total: Tally,
    /// Why the client held calls back for good, such as a cap.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub withheld: Vec<String>,
    /// Complete answers, by status.
    pub statuses: BTreeMap<String, u64>,
    /// Attempts with no complete answer, by cause.
    pub faults: BTreeMap<Fault, u64>,
    pub credits_spent: u64,
    /// The generator could not keep its schedule, so latency says little about the server.
    pub generator_bound: bool,
    /// The longest that the generator itself stood still, as when its process is stopped. Zero for under 50 ms.
    #[serde(default)]
    pub paused_s: f64,
    /// The backlog of such a pause can account for the refusals.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub refused_after_pause: bool,
    pub limits: IndexMap<String, LimitSummary>,
    pub jobs: IndexMap<String, JobSummary>,
    pub operations: IndexMap<String, Tally>,
    pub kinds: BTreeMap<Kind, Tally>,
    /// The most refused first. Past [`Summary::MOST_KEYS`], the rest add up under [`Summary::OTHER_KEYS`].
    pub keys: IndexMap<String, KeySummary>,
    /// A rule that is off has no entry.
    pub verdicts: BTreeMap<Rule, Finding>,
    pub expectations: Vec<ExpectationResult>,
    /// Reasons to doubt a figure, each with what to do about it.
    pub warnings: Vec<String>,
    pub assumptions: Vec<String>,
    pub timeline: Timeline,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plan: Option<PlanSummary>,
    /// Only from `audit`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub audit: Option<AuditSummary>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check: Option<CheckSummary>,
    /// The limits that `probe`, or `audit` with no policy, fitted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fit: Option<FitSummary>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub probe: Option<ProbeSummary>,
}

impl Summary {
    pub const MOST_KEYS: usize = 1000;
    pub const OTHER_KEYS: &str = "(other keys)";

    /// The required rules that were broken, but for failures that the scenario accepts.
    pub fn broken_rules(&self) -> impl Iterator<Item = Rule> {
        let is_broken = |finding: &Finding| finding.level == Level::Require && finding.verdict == Verdict::Fail;
        let is_accepted = |rule| self.check.as_ref().is_some_and(|check| check.accepted.contains_key(rule));
        self.verdicts
            .iter()
            .filter(move |&(rule, finding)| is_broken(finding) && !is_accepted(rule))
            .map(|(&rule, _)| rule)
    }

    /// The limit that refused most, if any refused.
    pub fn busiest_limit(&self) -> Option<(&str, &LimitSummary)> {
        let refusing = self.limits.iter().rev().filter(|(_, limit)| limit.refused > 0);
        refusing.max_by_key(|(_, limit)| limit.refused).map(|(name, limit)| (name.as_str(), limit))
    }

    /// All of them, but for those on jobs that are wholly in other shards.
    fn own_expectations(&self) -> impl Iterator<Item = &ExpectationResult> {
        let is_part = self.shards.as_ref().is_some_and(|shards| shards.present.len() < shards.count as usize);
        let is_idle = |job: &String| self.jobs.get(job).is_none_or(|job| job.tally.calls.offered == 0);
        self.expectations.iter().filter(move |bound| !(is_part && bound.job.as_ref().is_some_and(is_idle)))
    }

    pub const TELLING_PAUSE: Span = Span::SECOND;

    /// Whether this process stood still for so long that lost calls, and refusals of its backlog, may be its own doing.
    pub fn was_paused(&self) -> bool {
        self.paused_s >= Self::TELLING_PAUSE.secs_f64()
    }

    /// Whether such a pause leaves every failure in doubt. The API's reason for stopping a run still stands.
    pub fn blames_pause(&self) -> bool {
        (self.was_paused() || (self.refused_after_pause && self.has_failed())) && self.stopped.is_none()
    }

    fn has_bound(&self, checked: Checked) -> bool {
        self.own_expectations().any(|bound| bound.result == checked)
    }

    fn check_concludes(&self, conclusion: Conclusion) -> bool {
        self.check.as_ref().is_some_and(|check| check.conclusion(&self.verdicts) == conclusion)
    }

    fn has_failed(&self) -> bool {
        self.broken_rules().next().is_some()
            || self.check_concludes(Conclusion::Failed)
            || self.stopped.is_some()
            || self.plan.as_ref().is_some_and(|plan| !plan.fits)
            || self.has_bound(Checked::Broken)
            || self.jobs.values().any(JobSummary::missed_deadline)
    }

    pub fn conclusion(&self) -> Conclusion {
        if self.probe.is_some() {
            // A probe requires nothing of the API, so it cannot fail: it finds limits, or it does not.
            let has_found = self.fit.as_ref().is_some_and(|fit| fit.best.is_some());
            let is_whole = self.complete && self.stopped.is_none() && !self.was_paused();
            return if has_found && is_whole { Conclusion::Held } else { Conclusion::Undecided };
        }
        if self.blames_pause() {
            return Conclusion::Undecided;
        }
        if self.has_failed() {
            Conclusion::Failed
        } else if !self.complete
            || self.check_concludes(Conclusion::Undecided)
            || self.has_bound(Checked::Unknown)
            || self.audit.as_ref().is_some_and(|audit| !audit.doubts.is_empty())
            || self.jobs.values().any(|job| job.deadline_s.and(job.cut_off_s).is_some())
            || (self.command == Command::Run && self.total.attempts.sent == 0)
        {
            Conclusion::Undecided
        } else {
            Conclusion::Held
        }
    }

    /// Orders the keys, most refused first, and folds those past the cap into one row.
    pub fn trim_keys(&mut self) {
        let mut others = self.keys.shift_remove(Self::OTHER_KEYS);
        sort_by_value(&mut self.keys, |a, b| (b.throttled, b.sent).cmp(&(a.throttled, a.sent)));
        for (_, key) in self.keys.drain(self.keys.len().min(Self::MOST_KEYS)..) {
            others.get_or_insert_default().add(&key);
        }
        self.keys.extend(others.map(|others| (Self::OTHER_KEYS.to_owned(), others)));
        self.keys.shrink_to_fit();
    }
}
