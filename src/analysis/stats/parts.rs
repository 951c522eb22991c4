//! Counts and latencies for each job and each operation, from which those of kinds and of the run follow.

use std::collections::BTreeMap;

use super::interval_log::IntervalLog;
use super::latencies::LatencySet;
use crate::model::attempt::{JobId, Names};
use crate::model::policy::{Kind, OperationId, Policy};
use crate::model::summary::{AttemptCounts, CallCounts, JobSummary, Summary, Tally};
use crate::model::time::{Span, Time};

/// The name under which requests that match no operation are counted.
const UNMATCHED: &str = "(unmatched)";

/// With more operations than this, the latency log has only their kinds: each row costs as much as a thousand calls.
const MOST_LOGGED: usize = 300;

/// One job or one operation.
#[derive(Clone, Debug, Default)]
pub struct Part {
    pub calls: CallCounts,
    pub attempts: AttemptCounts,
    /// The open interval's latencies.
    pub recent: LatencySet,
    earlier: LatencySet,
    pub last_end: Option<Time>,
}

impl Part {
    fn into_tally(self) -> Tally {
        Tally { calls: self.calls, attempts: self.attempts, latency_ms: self.earlier.into_latencies() }
    }

    fn close_interval(&mut self) {
        self.earlier.add(&self.recent);
        self.recent.reset();
    }
}

#[derive(Clone, Debug)]
pub struct Parts {
    jobs: Vec<Part>,
    /// First the requests that match no operation, then each operation.
    operations: Vec<Part>,
}

impl Parts {
    pub fn new(policy: &Policy, names: &Names) -> Self {
        Self {
            jobs: vec![Part::default(); names.jobs.len()],
            operations: vec![Part::default(); policy.operations.len() + 1],
        }
    }

    #[inline(always)]
    pub fn of(&mut self, job: JobId, operation: Option<OperationId>) -> [&mut Part; 2] {
        if self.jobs.len() <= job.index() {
            std::hint::cold_path();
            self.jobs.resize_with(job.index() + 1, Part::default);
        }
        [&mut self.jobs[job.index()], &mut self.operations[operation.map_or(0, |id| id.index() + 1)]]
    }

    pub fn totals(&self) -> (CallCounts, AttemptCounts) {
        let (mut calls, mut attempts) = (CallCounts::default(), AttemptCounts::default());
        for job in &self.jobs {
            calls.add(&job.calls);
            attempts.add(&job.attempts);
        }
        (calls, attempts)
    }

    /// Where a source shows only attempts, a call that no answer ended was given up after a refusal.
    pub fn abandon_open_calls(&mut self) {
        for calls in self.jobs.iter_mut().chain(&mut self.operations).map(|part| &mut part.calls) {
            calls.offered = calls.offered.max(calls.ended());
            calls.abandoned += calls.offered - calls.ended();
        }
    }

    pub fn close_interval(
        &mut self,
        log: &mut IntervalLog,
        policy: &Policy,
        names: &Names,
        starts: Span,
        length: Span,
    ) {
        let mut whole = LatencySet::default();
        for (index, job) in self.jobs.iter_mut().enumerate() {
            log.write(Some(("job", names.job(JobId(index as u16)))), &job.recent, starts, length);
            whole.add(&job.recent);
            job.close_interval();
        }
        log.write(None, &whole, starts, length);
        let mut kinds = BTreeMap::<Kind, LatencySet>::new();
        for (operation, part) in policy.operations.iter().zip(&self.operations[1..]) {
            if self.operations.len() <= MOST_LOGGED {
                log.write(Some(("operation", &operation.name)), &part.recent, starts, length);
            }
            kinds.entry(operation.kind).or_default().add(&part.recent);
        }
        self.operations.iter_mut().for_each(Part::close_interval);
        for (kind, latencies) in kinds {
            log.write(Some(("kind", kind.name())), &latencies, starts, length);
        }
    }

    /// Fills in the summary's tallies. The last interval must have been closed.
    pub fn finish(self, summary: &mut Summary, policy: &Policy, names: &Names) {
        for (index, job) in self.jobs.into_iter().enumerate() {
            let finish_s = job.last_end.map(|end| (end - summary.started).secs_f64());
            let row = JobSummary { finish_s, tally: job.into_tally(), ..JobSummary::default() };
            summary.total.add(&row.tally);
            summary.jobs.insert(names.job(JobId(index as u16)).to_owned(), row);
        }
        let mut kinds = BTreeMap::<Kind, Part>::new();
        let operations = std::iter::once(None).chain(policy.operations.iter().map(Some));
        for (operation, part) in
            operations.zip(self.operations).filter(|(_, part)| part.calls.offered + part.attempts.sent > 0)
        {
            if let Some(operation) = operation {
                let kind = kinds.entry(operation.kind).or_default();
                kind.calls.add(&part.calls);
                kind.attempts.add(&part.attempts);
                kind.earlier.add(&part.earlier);
            }
            summary
                .operations
                .insert(operation.map_or(UNMATCHED, |operation| &operation.name).to_owned(), part.into_tally());
        }
        summary.kinds.extend(kinds.into_iter().map(|(kind, part)| (kind, part.into_tally())));
    }
}
