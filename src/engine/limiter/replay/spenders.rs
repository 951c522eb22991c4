//! Whose units fill a budget.

use std::collections::VecDeque;

use crate::model::attempt::JobId;

/// A budget larger than this is followed in lumps, which bounds its memory.
const EXACT_UP_TO: u64 = 1024;

/// When a budget is full, whatever its algorithm, it holds the last `capacity` units that were spent.
#[derive(Clone, Debug)]
pub struct RecentSpenders {
    capacity: u64,
    total: u64,
    /// Oldest first.
    runs: VecDeque<(JobId, u64)>,
    by_job: Vec<(JobId, u64)>,
}

impl RecentSpenders {
    pub const fn new(capacity: u64) -> Self {
        Self { capacity, total: 0, runs: VecDeque::new(), by_job: Vec::new() }
    }

    pub fn by_job(&self) -> &[(JobId, u64)] {
        &self.by_job
    }

    pub fn add(&mut self, job: JobId, units: u64) {
        if let [(only, held)] = &mut self.by_job[..]
            && *only == job
            && self.runs.len() == 1
        {
            self.total = self.capacity.min(self.total + units);
            (*held, self.runs[0].1) = (self.total, self.total);
            return;
        }
        let lump = self.capacity / EXACT_UP_TO;
        let recent = self.runs.iter_mut().rev().take(if lump > 1 { self.by_job.len() * 2 } else { 1 });
        match recent.enumerate().find(|(back, run)| run.0 == job && (*back == 0 || run.1 < lump)) {
            Some((_, run)) => run.1 += units,
            None => self.runs.push_back((job, units)),
        }
        match self.by_job.iter_mut().find(|(own, _)| *own == job) {
            Some((_, held)) => *held += units,
            None => self.by_job.push((job, units)),
        }
        self.total += units;
        while self.total > self.capacity
            && let Some((oldest, run)) = self.runs.front_mut()
        {
            let leaving = (self.total - self.capacity).min(*run);
            (*run, self.total) = (*run - leaving, self.total - leaving);
            self.by_job.retain_mut(|(own, held)| {
                *held -= if own == oldest { leaving } else { 0 };
                *held > 0
            });
            self.runs.pop_front_if(|(_, run)| *run == 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_last_units_count() {
        let mut spenders = RecentSpenders::new(4);
        [(0, 3), (1, 1), (2, 2), (1, 1)].into_iter().for_each(|(job, units)| spenders.add(JobId(job), units));
        assert_eq!(spenders.by_job(), [(JobId(1), 2), (JobId(2), 2)]);
    }

    #[test]
    fn a_large_budget_keeps_its_shares_in_bounded_memory() {
        let mut spenders = RecentSpenders::new(250_000);
        (0..600_000).for_each(|turn| spenders.add(JobId(u16::from(turn % 4 == 0)), 1));
        let quarter = spenders.by_job().iter().find(|(job, _)| *job == JobId(1)).unwrap().1;
        assert!(quarter.abs_diff(62_500) < 1000, "{quarter}");
        assert!(spenders.runs.len() < 4096, "{}", spenders.runs.len());
    }
}
