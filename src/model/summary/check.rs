//! What `check` adds to a summary: the runs of the client, and what stands in the way of a pass.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{Conclusion, Finding, Verdict};
use crate::model::policy::{Level, Rule};

/// One request of a run.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct DrillStep {
    /// When it arrived, from the start of the run.
    pub at_s: f64,
    pub answered_s: f64,
    /// Its operation or, if the scenario lists none, its method and path.
    pub request: String,
    pub key: String,
    pub call: u64,
    pub attempt: u32,
    /// False if it is only a guess that this is a retry.
    pub certain: bool,
    /// Numbers the run's different `Idempotency-Key`s from 1.
    pub idempotency_key: Option<usize>,
    /// `None` if the connection closed first.
    pub status: Option<u16>,
    pub retry_after_s: Option<f64>,
    /// The drill forced this answer.
    pub forced: bool,
}

/// One run of the client.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct DrillRun {
    pub name: String,
    pub duration_s: f64,
    pub requests: u64,
    /// What the client did, in a few words.
    pub conduct: String,
    /// How the run ended.
    pub ending: String,
    /// The file with the client's output, from the results' folder.
    pub output: String,
    /// Its drills, as `--only` names them.
    #[serde(default)]
    pub drills: Vec<String>,
    /// The command that repeats the drills of this run that show a failure or a doubt.
    #[serde(default)]
    pub repeat: Option<String>,
    /// The requests around those drills or, with none, around the first refusal.
    pub steps: Vec<DrillStep>,
}

/// How a job of the scenario fared beside the undisturbed program.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct BesideJob {
    pub calls: u64,
    /// Attempts that a limit refused.
    pub refused: u64,
    /// A stream's calls that succeeded only after a wait.
    pub late: u64,
    pub lost: u64,
    /// The longest that one call took, waits included.
    pub longest_s: f64,
    pub missed_deadline: bool,
}

impl BesideJob {
    pub const fn is_hurt(&self) -> bool {
        self.refused + self.lost > 0 || self.missed_deadline
    }
}

/// How far one operation was tested.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Coverage {
    /// Its calls in one undisturbed run.
    pub calls: u64,
    /// How many of them met a drill.
    pub drilled: u64,
    pub drills: Vec<String>,
    /// The drills whose call never came.
    pub missed: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct CheckSummary {
    pub runs: Vec<DrillRun>,
    /// The run that shows each failed or undecided rule best, by name.
    pub shown_by: BTreeMap<Rule, String>,
    /// Rules that nothing in this program or API falls under. They need no verdict.
    pub not_applicable: Vec<Rule>,
    /// Known failures, with the scenario's reasons.
    pub accepted: BTreeMap<Rule, String>,
    /// The method and path of requests that matched no operation.
    pub unmatched: Vec<String>,
    /// What went wrong while the client was undisturbed: a crash, a hang, or no request at all.
    pub trouble: Option<String>,
    /// The end of the client's output in that run.
    pub last_output: String,
    /// By operation.
    #[serde(default)]
    pub coverage: IndexMap<String, Coverage>,
    /// Only some drills were asked for, with `--only`.
    #[serde(default)]
    pub is_partial: bool,
    /// The longest wait that the program was told and sat out.
    #[serde(default)]
    pub longest_wait_s: Option<f64>,
    /// The undisturbed program's length in its own time, if it ended.
    #[serde(default)]
    pub finish_s: Option<f64>,
    /// `virtual` or `real`.
    #[serde(default = "real_clock")]
    pub clock: String,
    /// The `host:port` of each connection that the fence stopped.
    #[serde(default)]
    pub blocked: Vec<String>,
    /// By job, with `--beside`.
    #[serde(default)]
    pub beside: IndexMap<String, BesideJob>,
}

fn real_clock() -> String {
    "real".to_owned()
}

impl CheckSummary {
    /// What the check comes to, broken rules aside.
    pub fn conclusion(&self, verdicts: &BTreeMap<Rule, Finding>) -> Conclusion {
        if self.trouble.is_some() {
            Conclusion::Undecided
        } else if self.stale(verdicts).next().is_some() || self.beside.values().any(BesideJob::is_hurt) {
            Conclusion::Failed
        } else if self.is_partial
            || !self.blocked.is_empty()
            || self.uncovered().next().is_some()
            || self.unproved(verdicts).next().is_some()
        {
            Conclusion::Undecided
        } else {
            Conclusion::Held
        }
    }

    /// The operations that some drill never reached.
    pub fn uncovered(&self) -> impl Iterator<Item = &String> {
        self.coverage.iter().filter(|(_, coverage)| !coverage.missed.is_empty()).map(|(name, _)| name)
    }

    /// Accepted failures that no longer happen.
    pub fn stale<'a>(&'a self, verdicts: &'a BTreeMap<Rule, Finding>) -> impl Iterator<Item = Rule> {
        let is_kept = |rule: &Rule| verdicts.get(rule).is_some_and(|finding| finding.verdict == Verdict::Pass);
        self.accepted.keys().copied().filter(move |rule| {
            self.trouble.is_none() && !self.is_partial && (is_kept(rule) || self.not_applicable.contains(rule))
        })
    }

    /// Required rules that apply and have no verdict.
    pub fn unproved<'a>(&'a self, verdicts: &'a BTreeMap<Rule, Finding>) -> impl Iterator<Item = Rule> {
        let is_open = |finding: &Finding| finding.level == Level::Require && finding.verdict < Verdict::Pass;
        verdicts
            .iter()
            .filter(move |(rule, finding)| is_open(finding) && !self.not_applicable.contains(rule))
            .map(|(&rule, _)| rule)
    }
}
