//! Who held each budget when it refused, and who paid for that.

use indexmap::IndexMap;

use crate::engine::limiter::{Cause, Confidence};
use crate::model::attempt::{JobId, Names};
use crate::model::order::sort_by_value;
use crate::model::summary::LimitBlame;

/// The job with most of a budget.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TopUser {
    pub job: JobId,
    /// From 0 to 1.
    pub share: f64,
}

/// One limit's refusals so far.
#[derive(Clone, Debug)]
pub struct BudgetBlame {
    pub counts: LimitBlame,
    /// By job: its shares of the budget, summed over the refusals.
    held: Vec<f64>,
    hurt: Vec<u64>,
}

impl BudgetBlame {
    pub fn new(names: &Names) -> Self {
        Self { counts: LimitBlame::default(), held: vec![0.0; names.jobs.len()], hurt: vec![0; names.jobs.len()] }
    }

    /// `spenders` is what each job had in the budget.
    pub fn refused(&mut self, refused: JobId, cause: Cause, spenders: &[(JobId, u64)]) -> Option<TopUser> {
        *match cause.confidence {
            Confidence::Certain => &mut self.counts.certain,
            Confidence::Likely => &mut self.counts.likely,
            Confidence::Possible => &mut self.counts.possible,
        } += 1;
        self.counts.contested += u64::from(spenders.iter().any(|&(job, _)| job != refused));
        let total = spenders.iter().map(|&(_, units)| units).sum::<u64>() as f64;
        for &(job, units) in spenders {
            self.held[job.index()] += units as f64 / total;
        }
        // A job that holds as much as any other is no bystander.
        let &(job, units) = spenders.iter().max_by_key(|&&(job, units)| (units, job == refused, job))?;
        self.hurt[refused.index()] += u64::from(job != refused);
        Some(TopUser { job, share: units as f64 / total })
    }

    pub fn finish(self, names: &Names) -> LimitBlame {
        let total: f64 = self.held.iter().sum();
        let percent = |held: f64| (held * 1000.0 / total).round() / 10.0;
        let jobs = || names.jobs.iter().cloned();
        let mut used_by: IndexMap<_, _> =
            jobs().zip(self.held.iter().map(|&held| percent(held))).filter(|&(_, share)| share > 0.0).collect();
        let mut hurt: IndexMap<_, _> = jobs().zip(self.hurt).filter(|&(_, refusals)| refusals > 0).collect();
        sort_by_value(&mut used_by, |a, b| b.total_cmp(a));
        sort_by_value(&mut hurt, |a, b| b.cmp(a));
        LimitBlame { used_by, hurt, ..self.counts }
    }
}
