//! Counts over time, in a bounded number of equal bins.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::tally::add_by_name;
use crate::model::time::Span;

/// Bin `n` starts `n * bin_s` seconds after the run. A series that ends early is zero from there on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Timeline {
    /// A power of two: it doubles whenever the run outgrows [`Timeline::MOST_BINS`].
    pub bin_s: u64,
    /// Calls, by their scheduled time. A batch's call is scheduled when its turn comes.
    pub offered: Vec<u64>,
    /// Attempts that got an answer other than a refusal, by the time that they were sent.
    pub admitted: Vec<u64>,
    pub refused: Vec<u64>,
    pub errors: Vec<u64>,
    pub limits: IndexMap<String, LimitSeries>,
    /// Each job's calls that ended with an attempt made.
    pub done_by_job: IndexMap<String, Vec<u64>>,
}

/// One limit over time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct LimitSeries {
    /// The most that its fullest budget had in use.
    pub peak_use: Vec<u64>,
    pub refused: Vec<u64>,
    /// The units that each job spent, over all of the limit's budgets.
    pub spent_by_job: IndexMap<String, Vec<u64>>,
}

type Combine = fn(u64, u64) -> u64;

fn combine_into(own: &mut Vec<u64>, other: &[u64], shift: usize, combine: Combine) {
    own.resize(own.len().max(other.len() + shift), 0);
    for (own, other) in own[shift..].iter_mut().zip(other) {
        *own = combine(*own, *other);
    }
}

impl Timeline {
    pub const MOST_BINS: usize = 512;

    /// Whether any attempt was sent in the bins that cover these times from the start.
    pub fn has_attempts(&self, from: Span, to: Span) -> bool {
        let bin = |time: Span| (time.secs_f64() as u64 / self.bin_s.max(1)) as usize;
        let has_any =
            |series: &&Vec<u64>| series.iter().take(bin(to) + 1).skip(bin(from)).any(|&attempts| attempts > 0);
        [&self.admitted, &self.refused, &self.errors].iter().any(has_any)
    }

    /// The number of bins.
    pub fn len(&self) -> usize {
        let series = [&self.offered, &self.admitted, &self.refused, &self.errors];
        series.into_iter().chain(self.done_by_job.values()).map(Vec::len).max().unwrap_or(0)
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    fn each_series(&mut self, mut visit: impl FnMut(&mut Vec<u64>, Combine)) {
        let counts = [&mut self.offered, &mut self.admitted, &mut self.refused, &mut self.errors];
        for series in counts.into_iter().chain(self.done_by_job.values_mut()) {
            visit(series, u64::saturating_add);
        }
        for limit in self.limits.values_mut() {
            visit(&mut limit.peak_use, u64::max);
            for series in limit.spent_by_job.values_mut().chain([&mut limit.refused]) {
                visit(series, u64::saturating_add);
            }
        }
    }

    /// Doubles the width of the bins.
    pub fn coarsen(&mut self) {
        self.bin_s = self.bin_s.saturating_mul(2).max(1);
        self.each_series(|series, combine| {
            *series = series.chunks(2).map(|pair| pair.iter().copied().fold(0, combine)).collect();
        });
    }

    /// Adds a timeline that started `later_s` seconds after this one.
    pub fn add(&mut self, other: &Self, later_s: u64) {
        let mut other = other.clone();
        while other.bin_s < self.bin_s.max(1) || later_s / other.bin_s + other.len() as u64 > Self::MOST_BINS as u64 {
            other.coarsen();
        }
        while self.bin_s < other.bin_s {
            self.coarsen();
        }
        let shift = (later_s / self.bin_s) as usize;
        let sum = |own: &mut Vec<u64>, other: &Vec<u64>| combine_into(own, other, shift, u64::saturating_add);
        sum(&mut self.offered, &other.offered);
        sum(&mut self.admitted, &other.admitted);
        sum(&mut self.refused, &other.refused);
        sum(&mut self.errors, &other.errors);
        add_by_name(&mut self.done_by_job, &other.done_by_job, sum);
        add_by_name(&mut self.limits, &other.limits, |own, other| {
            combine_into(&mut own.peak_use, &other.peak_use, shift, u64::max);
            sum(&mut own.refused, &other.refused);
            add_by_name(&mut own.spent_by_job, &other.spent_by_job, sum);
        });
    }
}
