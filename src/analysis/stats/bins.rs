//! Builds the timeline as attempts come, doubling its bins' width whenever they get too many.

use std::ops::Range;

use indexmap::IndexMap;

use crate::model::attempt::{JobId, Names};
use crate::model::policy::{LimitId, Policy};
use crate::model::summary::{LimitSeries, Timeline};
use crate::model::time::{Span, Time};

/// The slot for a bin, with zeros before it as needed.
#[inline(always)]
pub fn slot(series: &mut Vec<u64>, bin: usize) -> &mut u64 {
    if series.len() <= bin {
        std::hint::cold_path();
        series.resize(bin + 1, 0);
    }
    &mut series[bin]
}

/// A job's series. Jobs go by their numbers until the end, since a log names its jobs only as it is read.
#[inline(always)]
pub fn of_job(by_job: &mut IndexMap<String, Vec<u64>>, job: JobId) -> &mut Vec<u64> {
    if by_job.len() <= job.index() {
        add_jobs_up_to(by_job, job);
    }
    &mut by_job[job.index()]
}

#[cold]
fn add_jobs_up_to(by_job: &mut IndexMap<String, Vec<u64>>, job: JobId) {
    by_job.extend((by_job.len()..=job.index()).map(|number| (number.to_string(), Vec::new())));
}

#[derive(Clone, Debug)]
pub struct Bins {
    pub timeline: Timeline,
    start: Time,
    /// The bin that was found last, and its times.
    latest: (usize, Range<Time>),
}

impl Bins {
    pub fn new(policy: &Policy, start: Time) -> Self {
        let limits = policy.limits.iter().map(|limit| (limit.name.clone(), LimitSeries::default())).collect();
        Self { timeline: Timeline { bin_s: 1, limits, ..Timeline::default() }, start, latest: Default::default() }
    }

    /// The bin that holds `time`. Bins found earlier may have moved.
    #[inline(always)]
    pub fn at(&mut self, time: Time) -> usize {
        if !self.latest.1.contains(&time) {
            let bin = self.find(time);
            self.latest = (bin, self.start_of(bin)..self.start_of(bin + 1));
        }
        self.latest.0
    }

    #[inline(never)]
    fn find(&mut self, time: Time) -> usize {
        let secs = (time - self.start).nanos() / Span::SECOND.nanos();
        while secs >> self.timeline.bin_s.ilog2() >= Timeline::MOST_BINS as u64 {
            self.timeline.coarsen();
        }
        (secs >> self.timeline.bin_s.ilog2()) as usize
    }

    pub fn start_of(&self, bin: usize) -> Time {
        self.start + Span::from_secs(bin as u64 * self.timeline.bin_s)
    }

    pub fn limit(&mut self, limit: LimitId) -> &mut LimitSeries {
        &mut self.timeline.limits[limit.index()]
    }

    pub fn finish(mut self, names: &Names) -> Timeline {
        let by_limit = self.timeline.limits.values_mut().map(|limit| &mut limit.spent_by_job);
        for by_job in by_limit.chain([&mut self.timeline.done_by_job]) {
            let series = std::mem::take(by_job).into_values().enumerate().filter(|(_, series)| !series.is_empty());
            *by_job = series.map(|(job, series)| (names.job(JobId(job as u16)).to_owned(), series)).collect();
        }
        self.timeline
    }
}
