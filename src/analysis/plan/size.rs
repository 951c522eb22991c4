//! How large a run is, worked out without simulating it.

use super::floor;
use crate::model::policy::Policy;
use crate::model::time::Span;
use crate::model::workload::{Batch, Job, Pace, Step, Stream, Traffic, Workload};

/// Some minutes of simulation.
const MOST_CALLS: f64 = 500e6;
const LONGEST: Span = Span::from_secs(10 * 366 * 86_400);

/// A workload that cannot be planned.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unplannable {
    #[error("the scenario has no [jobs], so there is nothing to plan; `quotabench init` lists examples")]
    NoJobs,
    #[error(
        "the jobs come to about {:.0} million calls, and a plan simulates at most {:.0} million; \
         plan a shorter `duration`, or fewer keys with their part of the traffic",
        .0 / 1e6, MOST_CALLS / 1e6
    )]
    TooManyCalls(f64),
    #[error("at these limits and paces the work takes over ten years, which is more than a plan simulates")]
    TooLong,
}

/// The size of one run.
#[derive(Clone, Copy, Debug)]
pub struct WorkSize {
    /// About how many calls it offers, if no batch is held up by another job.
    pub calls: f64,
    /// About how long its batches take, one after another.
    pub batch_time: Span,
    /// Streams that last as long as the batches can starve them for ever. By this time, they are taken to.
    pub horizon: Span,
}

pub fn batches(workload: &Workload) -> impl Iterator<Item = (&Job, &Batch)> {
    workload.jobs.iter().filter_map(|job| match &job.traffic {
        Traffic::Batch(batch) => Some((job, batch)),
        Traffic::Stream(_) => None,
    })
}

pub fn streams(workload: &Workload) -> impl Iterator<Item = &Stream> {
    workload.jobs.iter().filter_map(|job| match &job.traffic {
        Traffic::Stream(stream) => Some(stream),
        Traffic::Batch(_) => None,
    })
}

pub fn calls_in(batch: &Batch) -> u64 {
    batch.steps.iter().map(|step| step.calls).sum()
}

impl WorkSize {
    pub fn of(policy: &Policy, workload: &Workload) -> Self {
        let all_calls = |job: &Job, batch: &Batch| calls_in(batch) as f64 * job.calls_per_start(policy);
        let alone = |(job, batch): (&Job, &Batch)| {
            let calls = all_calls(job, batch) as u64;
            let by_places = policy.latency.min(workload.timeout) * calls.div_ceil(job.concurrency.into());
            let by_pace = if let Pace::Rate(pace) = job.pace { pace.time_for(calls) } else { Span::ZERO };
            let slowest = |phase: &[Step]| phase.iter().filter_map(|step| Some(step.pace?.time_for(step.calls))).max();
            let by_steps = batch.phases().filter_map(slowest).sum::<Span>();
            by_steps.max(floor(policy, workload, job).unwrap_or_default()).max(by_places).max(by_pace)
        };
        let last_start = batches(workload).map(|(_, batch)| batch.start).max().unwrap_or_default();
        let batch_time = batches(workload).map(alone).sum::<Span>() + last_start;
        let streamed = streams(workload).map(|stream| {
            stream.expected_calls(workload.length_of(stream).unwrap_or(batch_time.max(stream.staged_length())))
        });
        let calls = streamed.chain(batches(workload).map(|(job, batch)| all_calls(job, batch))).sum();

        let endless = streams(workload).filter(|stream| workload.length_of(stream).is_none());
        let time_for = {
            let rate = endless.map(Stream::peak_rate).fold(0.0, |sum, rate| sum + rate);
            move |calls: f64| Span::from_secs_f64(calls / rate)
        };
        let deadlines: Option<Vec<Span>> = batches(workload).map(|(_, batch)| batch.deadline).collect();
        let patience = match deadlines {
            Some(deadlines) => deadlines.into_iter().fold(batch_time.max(Span::MINUTE), Span::max) * 4 + last_start,
            None => (batch_time * 20).max(time_for(200_000.0)),
        };
        let staged = streams(workload).map(Stream::staged_length).max().unwrap_or_default() + workload.grace;
        let horizon =
            if time_for(1.0) == Span::MAX { Span::MAX } else { patience.min(time_for(MOST_CALLS * 2.0)) + staged };
        Self { calls, batch_time, horizon }
    }

    /// Refuses a workload that would take too long to simulate.
    pub fn checked(policy: &Policy, workload: &Workload) -> Result<Self, Unplannable> {
        match Self::of(policy, workload) {
            _ if workload.jobs.is_empty() => Err(Unplannable::NoJobs),
            size if size.batch_time > LONGEST => Err(Unplannable::TooLong),
            size if size.calls > MOST_CALLS => Err(Unplannable::TooManyCalls(size.calls)),
            size => Ok(size),
        }
    }
}
