//! Counts for the whole run and for each job, operation, kind, key and limit.

use std::hash::Hash;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::Latencies;
use crate::model::attempt::Ending;
use crate::model::outcome::Outcome;

/// The last five add up to the first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct CallCounts {
    pub offered: u64,
    pub succeeded: u64,
    /// A final answer that is no success.
    pub failed: u64,
    /// Their attempts ran out on refusals.
    pub abandoned: u64,
    /// They never had an attempt.
    pub unsent: u64,
    /// The run ended first.
    pub unfinished: u64,
}

impl CallCounts {
    pub const fn end(&mut self, ending: Ending, count: u64) {
        *match ending {
            Ending::Succeeded => &mut self.succeeded,
            Ending::Failed => &mut self.failed,
            Ending::Abandoned => &mut self.abandoned,
            Ending::Unsent => &mut self.unsent,
            Ending::Unfinished => &mut self.unfinished,
        } += count;
    }

    pub const fn ended(&self) -> u64 {
        self.succeeded + self.failed + self.abandoned + self.unsent + self.unfinished
    }

    /// Offered calls that did not succeed.
    pub const fn lost(&self) -> u64 {
        self.offered.saturating_sub(self.succeeded)
    }

    pub const fn add(&mut self, other: &Self) {
        self.offered += other.offered;
        self.succeeded += other.succeeded;
        self.failed += other.failed;
        self.abandoned += other.abandoned;
        self.unsent += other.unsent;
        self.unfinished += other.unfinished;
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct AttemptCounts {
    pub sent: u64,
    /// Refused by a limit.
    pub throttled: u64,
    /// No complete HTTP answer.
    pub errors: u64,
}

impl AttemptCounts {
    pub const fn count(&mut self, outcome: Outcome) {
        self.sent += 1;
        match outcome {
            Outcome::Refused => self.throttled += 1,
            Outcome::Error(_) => self.errors += 1,
            Outcome::Success | Outcome::Exhausted | Outcome::Failed => {}
        }
    }

    pub const fn add(&mut self, other: &Self) {
        self.sent += other.sent;
        self.throttled += other.throttled;
        self.errors += other.errors;
    }
}

/// One key's attempts.
pub type KeySummary = AttemptCounts;

/// The figures of some part of the traffic.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Tally {
    pub calls: CallCounts,
    pub attempts: AttemptCounts,
    pub latency_ms: Latencies,
}

impl Tally {
    pub fn add(&mut self, other: &Self) {
        self.calls.add(&other.calls);
        self.attempts.add(&other.attempts);
        self.latency_ms.add(&other.latency_ms);
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct JobSummary {
    #[serde(flatten)]
    pub tally: Tally,
    /// Whether it is a finite batch, not a stream.
    pub batch: bool,
    /// When a batch began, from the start of the run. Its other times count from here.
    #[serde(default)]
    pub start_s: f64,
    /// When its last call ended. `None` for a batch that was cut off.
    pub finish_s: Option<f64>,
    /// In a plan: the earliest that any client could finish this job alone.
    pub floor_s: Option<f64>,
    pub deadline_s: Option<f64>,
    /// When a batch was cut off with work left.
    pub cut_off_s: Option<f64>,
}

impl JobSummary {
    /// A batch that was cut off before its deadline has not missed it.
    pub fn missed_deadline(&self) -> bool {
        self.deadline_s.zip(self.finish_s.or(self.cut_off_s)).is_some_and(|(deadline, end)| end > deadline)
    }

    pub fn add(&mut self, other: &Self) {
        let later = |own: Option<f64>, other: Option<f64>| own.into_iter().chain(other).reduce(f64::max);
        self.tally.add(&other.tally);
        self.batch |= other.batch;
        self.start_s = self.start_s.max(other.start_s);
        self.deadline_s = self.deadline_s.or(other.deadline_s);
        self.cut_off_s = later(self.cut_off_s, other.cut_off_s);
        self.finish_s = later(self.finish_s, other.finish_s).filter(|_| self.cut_off_s.is_none());
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct LimitSummary {
    /// Each refusal goes to the one limit that holds it longest.
    pub refused: u64,
    /// What it allows, such as `60/min`.
    pub quota: String,
    /// The most that one budget holds.
    pub ceiling: u64,
    /// The period over which a budget is spent. `None` for a concurrency limit.
    pub period_s: Option<f64>,
    /// The most that any one budget had in use.
    pub peak_use: u64,
    /// The units that each job's admitted attempts spent.
    pub spent_by_job: IndexMap<String, u64>,
    pub refused_by_job: IndexMap<String, u64>,
}

impl LimitSummary {
    pub fn add(&mut self, other: &Self) {
        if self.quota.is_empty() {
            (self.quota, self.ceiling, self.period_s) = (other.quota.clone(), other.ceiling, other.period_s);
        }
        self.refused += other.refused;
        self.peak_use = self.peak_use.max(other.peak_use);
        add_by_name(&mut self.spent_by_job, &other.spent_by_job, |own, other| *own += other);
        add_by_name(&mut self.refused_by_job, &other.refused_by_job, |own, other| *own += other);
    }
}

/// Adds each of `other`'s rows to the row of the same name.
pub(super) fn add_by_name<K: Clone + Eq + Hash, V: Default>(
    own: &mut IndexMap<K, V>,
    other: &IndexMap<K, V>,
    add: impl Fn(&mut V, &V),
) {
    for (name, row) in other {
        add(own.entry(name.clone()).or_default(), row);
    }
}
