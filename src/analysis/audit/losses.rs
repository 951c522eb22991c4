//! How many calls never succeeded. A log seldom shows which requests were retries, so this gives both bounds.

use std::collections::VecDeque;

use foldhash::HashMap;
use indexmap::IndexMap;

use super::{Link, Row};
use crate::analysis::judge::{EXPECTED_FOR, invites_retry};
use crate::model::attempt::{Attempt, Names, Vantage};
use crate::model::hash::hash;
use crate::model::order::sort_by_value;
use crate::model::outcome::Outcome;
use crate::model::summary::LostCalls;
use crate::model::time::{Span, Time};

/// The most failed attempts that wait for a retry. Past that they are taken as retried, which only widens the bounds.
const MOST_OPEN: usize = 1 << 16;

#[derive(Clone, Copy, Default)]
struct JobAttempts {
    failed: u64,
    sure_retries: u64,
    /// Those that the linker takes for retries.
    linked: u64,
    /// Those that follow a failure like them. The linker follows only one of several calls that look the same.
    alike: u64,
}

pub struct Losses {
    precision: Span,
    jobs: Vec<JobAttempts>,
    /// By what they look like: when each failed attempt was answered, and until when its retry may come.
    open: HashMap<u64, (usize, VecDeque<(Time, Time)>)>,
    open_count: usize,
}

impl Losses {
    pub fn new(names: &Names, vantage: Vantage) -> Self {
        let jobs = vec![JobAttempts::default(); names.jobs.len()];
        Self { precision: vantage.precision, jobs, open: HashMap::default(), open_count: 0 }
    }

    /// The row's attempt names its call.
    pub fn observe(&mut self, row: &Row) {
        let attempt = &row.attempt;
        let (job, retry) = (&mut self.jobs[attempt.job.index()], attempt.call.filter(|call| call.attempt > 1));
        job.failed += u64::from(attempt.outcome != Outcome::Success);
        job.linked += u64::from(retry.is_some());
        job.sure_retries += u64::from(retry.is_some_and(|call| call.certain));
        if let Link::Looks(look) = row.link
            && (self.open_count > 0 || invites_retry(attempt))
        {
            self.follow(
                attempt,
                hash((attempt.job, attempt.caller.key, attempt.idempotency.key(), look.to_parts().0[1])),
            );
        }
    }

    fn follow(&mut self, attempt: &Attempt, likeness: u64) {
        if let Some((job, failures)) = self.open.get_mut(&likeness) {
            let before = failures.len();
            while failures.pop_front_if(|&mut (_, until)| until < attempt.sent).is_some() {}
            let retried = failures.pop_front_if(|&mut (answered, _)| answered <= attempt.sent + self.precision);
            self.jobs[*job].alike += u64::from(retried.is_some());
            self.open_count -= before - failures.len();
            if failures.is_empty() {
                self.open.remove(&likeness);
            }
        }
        if invites_retry(attempt) {
            let until = attempt.answered + attempt.wait.span().unwrap_or_default() + EXPECTED_FOR;
            let (_, failures) = self.open.entry(likeness).or_insert_with(|| (attempt.job.index(), VecDeque::new()));
            failures.push_back((attempt.answered, until));
            self.open_count += 1;
        }
        if self.open_count > MOST_OPEN {
            for (_, (job, failures)) in self.open.drain() {
                self.jobs[job].alike += failures.iter().filter(|&&(_, until)| until >= attempt.sent).count() as u64;
            }
            self.open_count = 0;
        }
    }

    /// The jobs that may have lost calls, the worst hit first. Each failed attempt ends a call, unless a retry follows.
    pub fn finish(self, names: &Names) -> IndexMap<String, LostCalls> {
        let bounds = self.jobs.iter().map(|job| LostCalls {
            lost_at_least: job.failed.saturating_sub(job.linked.max(job.alike)),
            lost_at_most: job.failed.saturating_sub(job.sure_retries),
        });
        let mut lost: IndexMap<_, _> =
            names.jobs.iter().cloned().zip(bounds).filter(|(_, lost)| lost.lost_at_most > 0).collect();
        sort_by_value(&mut lost, |a, b| (b.lost_at_most, b.lost_at_least).cmp(&(a.lost_at_most, a.lost_at_least)));
        lost
    }
}
