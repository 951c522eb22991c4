//! Follows each limit through the attempts: who spent it, whom it refused and how full it got.

use indexmap::IndexMap;

use super::bins::{Bins, of_job, slot};
use crate::engine::limiter::{BudgetKey, Reading, Replay, Spent, Usage};
use crate::model::attempt::{Attempt, JobId, Names, Side, Vantage};
use crate::model::outcome::Outcome;
use crate::model::policy::{LimitId, Policy};
use crate::model::summary::{LimitSummary, Timeline};
use crate::model::time::Time;

#[derive(Clone, Debug, Default)]
struct Watched {
    /// The budget that was fullest when last looked at, to follow while no attempt touches the limit.
    fullest: BudgetKey,
    refused_by_job: Vec<u64>,
}

#[derive(Clone, Debug)]
pub struct BudgetUse {
    usage: Usage,
    /// Only a client has to work out which limit refused it.
    replay: Option<Replay>,
    limits: Vec<Watched>,
    /// The start of the last bin that was sampled.
    sampled: Time,
}

impl BudgetUse {
    pub fn new(policy: &Policy, vantage: Vantage) -> Self {
        let limits = vec![Watched::default(); policy.limits.len()];
        let replay = (vantage.side == Side::Client).then(|| Replay::new(policy, vantage));
        Self { usage: Usage::new(policy), replay, limits, sampled: Time::EPOCH }
    }

    pub fn name_no_causes(&mut self) {
        self.replay = None;
    }

    pub fn follow_keys_up_to(&mut self, last: u32) {
        self.usage.follow_keys_up_to(last);
    }

    /// Names the limit behind a refusal, if the attempt does not and the policy can.
    pub fn observe(&mut self, attempt: &mut Attempt, bins: &mut Bins) {
        if self.limits.is_empty() {
            return;
        }
        let bin = bins.at(attempt.sent);
        self.sample_up_to(bin, bins);
        if let Some(replay) = self.replay.as_mut().filter(|_| !attempt.drilled || attempt.outcome != Outcome::Refused)
            && let Reading::Explained(cause) = replay.observe(attempt, std::iter::empty())
        {
            attempt.limit.get_or_insert(cause.limit);
        }
        self.usage.count(attempt, |limit, Spent { budget, units, used }| {
            let series = bins.limit(limit);
            *slot(of_job(&mut series.spent_by_job, attempt.job), bin) += units;
            let peak = slot(&mut series.peak_use, bin);
            if used >= *peak {
                (*peak, self.limits[limit.index()].fullest) = (used, budget);
            }
        });
        if let Some(limit) = attempt.limit.filter(|_| attempt.outcome == Outcome::Refused) {
            *slot(&mut bins.limit(limit).refused, bin) += 1;
            *slot(&mut self.limits[limit.index()].refused_by_job, attempt.job.index()) += 1;
        }
    }

    /// A budget stays in use through bins in which nothing is sent.
    pub fn sample_up_to(&mut self, last: usize, bins: &mut Bins) {
        if bins.start_of(last) <= self.sampled {
            return;
        }
        for bin in bins.at(self.sampled) + 1..=last {
            let time = bins.start_of(bin);
            for (index, watched) in self.limits.iter().enumerate() {
                let limit = LimitId::new(index);
                let peak = slot(&mut bins.limit(limit).peak_use, bin);
                *peak = (*peak).max(self.usage.limiter().used(limit, time, watched.fullest));
            }
        }
        self.sampled = bins.start_of(last);
    }

    pub fn refused_by(&self, limit: LimitId) -> u64 {
        self.limits[limit.index()].refused_by_job.iter().sum()
    }

    pub fn finish(&self, policy: &Policy, names: &Names, timeline: &Timeline) -> IndexMap<String, LimitSummary> {
        let summaries = policy.limit_ids().zip(timeline.limits.values()).map(|(id, series)| {
            let quota = &policy.limit(id).quota;
            let refused = self.limits[id.index()].refused_by_job.iter().enumerate().filter(|&(_, &count)| count > 0);
            let summary = LimitSummary {
                refused: self.refused_by(id),
                quota: quota.to_string(),
                ceiling: quota.capacity(),
                period_s: quota.sustained().map(|rate| rate.period().secs_f64()),
                peak_use: series.peak_use.iter().copied().max().unwrap_or(0),
                spent_by_job: series
                    .spent_by_job
                    .iter()
                    .map(|(job, spent)| (job.clone(), spent.iter().sum()))
                    .collect(),
                refused_by_job: refused.map(|(job, &count)| (names.job(JobId(job as u16)).to_owned(), count)).collect(),
            };
            (policy.limit(id).name.clone(), summary)
        });
        summaries.collect()
    }
}
