//! Calls that follow one another, and what they pass on.

use serde_json::Value;

use super::{Job, Traffic, Workload};
use crate::model::policy::{OperationId, Policy};

/// What the steps of one flow have learned so far.
#[derive(Clone, Debug, Default)]
pub struct Carried {
    pub values: Vec<(String, Value)>,
    /// The cursor or URL of a list's next page.
    pub next_page: Option<Value>,
    /// Hashes of those that the list has given.
    pub seen_pages: foldhash::HashSet<u64>,
}

impl Carried {
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.values.iter().find(|(own, _)| own == name).map(|(_, value)| value)
    }

    pub fn leave_list(&mut self) {
        self.next_page = None;
        self.seen_pages.clear();
    }

    pub fn set(&mut self, name: &str, value: Value) {
        self.values.retain(|(own, _)| own != name);
        self.values.push((name.to_owned(), value));
    }
}

/// A step of a flow, other than its first call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LaterStep {
    /// The entry of the job's `mix` or `work` that starts the flow.
    pub entry: usize,
    pub operation: OperationId,
    /// It stands for the later pages of the flow's first call.
    pub is_rest_of_list: bool,
}

impl Workload {
    /// For each step that calls an operation: its calls, or `None` if it is a stream's.
    pub fn batch_calls(&self, operation: OperationId) -> impl Iterator<Item = Option<u64>> {
        let steps = self.jobs.iter().flat_map(|job| job.uses().map(move |(entry, own)| (job, entry, own)));
        steps.filter(move |&(.., own)| own == operation).map(|(job, entry, _)| match &job.traffic {
            Traffic::Batch(batch) => Some(batch.steps[entry].calls),
            Traffic::Stream(_) => None,
        })
    }
}

impl Job {
    /// The first operation of each entry of its `mix` or `work`.
    pub fn entries(&self) -> Vec<OperationId> {
        match &self.traffic {
            Traffic::Stream(stream) => stream.mix.iter().map(|&(operation, _)| operation).collect(),
            Traffic::Batch(batch) => batch.steps.iter().map(|step| step.operation).collect(),
        }
    }

    /// Each step of each entry, with the entry's place.
    pub fn uses(&self) -> impl Iterator<Item = (usize, OperationId)> {
        let later = self.later.iter().filter(|step| !step.is_rest_of_list).map(|step| (step.entry, step.operation));
        self.entries().into_iter().enumerate().chain(later)
    }

    /// For each of [`Job::operations`], the entry whose flow it is a step of. `None` for a login.
    pub fn entry_of(&self, slot: usize) -> Option<usize> {
        let entries = self.entries().len();
        slot.checked_sub(entries).map_or(Some(slot), |later| Some(self.later.get(later)?.entry))
    }

    /// The mean number of calls that one start of an entry comes to.
    pub fn calls_per_start(&self, policy: &Policy) -> f64 {
        let starts: Vec<_> = match &self.traffic {
            Traffic::Stream(stream) => stream.mix.clone(),
            Traffic::Batch(batch) => batch.steps.iter().map(|step| (step.operation, step.calls as f64)).collect(),
        };
        let total =
            |calls: &[(OperationId, f64)]| calls.iter().map(|(_, calls)| calls).sum::<f64>().max(f64::MIN_POSITIVE);
        total(&self.with_later_steps(policy, starts.clone())) / total(&starts)
    }

    /// Given how often each entry starts, the calls of all its steps and pages.
    pub fn with_later_steps(&self, policy: &Policy, starts: Vec<(OperationId, f64)>) -> Vec<(OperationId, f64)> {
        let follows = |operation| policy.operation(operation).follow.as_ref().filter(|_| !self.later.is_empty());
        let pages = |operation| follows(operation).map_or(1, |follow| follow.expected_pages);
        self.uses().map(|(entry, operation)| (operation, starts[entry].1 * pages(operation) as f64)).collect()
    }
}
