//! How many calls never succeeded. A log seldom shows which requests were retries, so this gives both bounds.

use std::collections::VecDeque;

use foldhash::HashMap;
use indexmap::IndexMap;

use super::{Link, invites_retry};
use crate::model::attempt::{Attempt, Names, Vantage};
use crate::model::hash::hash;
use crate::model::order::sort_by_value;
use crate::model::outcome::Outcome;
use crate::model::summary::LostCalls;
use crate::model::time::{Span, Time};

/// The most failed attempts that wait for a retry. Past that they are taken as retried, which only widens the bounds.
const MOST_OPEN: usize = 1 << 16;
/// How long after its wait a retry can come from a queue of jobs, and from a client that backs off.
const LATEST: Span = Span::DAY;
const ON_TIME: Span = Span::from_secs(70);

#[derive(Clone, Copy, Default)]
struct JobAttempts {
    failed: u64,
    sure_retries: u64,
    /// The failures that a client might retry, and the requests that then asked on time for the same, as no other did.
    retriable: u64,
    clear_repeats: u64,
    /// Those that the linker takes for retries.
    linked: u64,
    /// Those that follow a failure like them. The linker follows only one of several calls that look the same.
    alike: u64,
}

pub struct Losses {
    precision: Span,
    jobs: Vec<JobAttempts>,
    /// By what they look like: when each failed attempt was answered, and when its wait ended.
    open: HashMap<u64, (usize, VecDeque<(Time, Time)>)>,
    open_count: usize,
    /// By the same: the clear repeats of late, and when the last was sent.
    repeated: HashMap<u64, (u64, Time)>,
}

impl Losses {
    pub fn new(names: &Names, vantage: Vantage) -> Self {
        let jobs = vec![JobAttempts::default(); names.jobs.len()];
        Self {
            precision: vantage.precision,
            jobs,
            open: HashMap::default(),
            open_count: 0,
            repeated: HashMap::default(),
        }
    }

    /// Takes each attempt once the [`Linker`](super::Linker) has given it its call.
    pub fn observe(&mut self, attempt: &Attempt, link: Link) {
        let (job, retry) = (&mut self.jobs[attempt.job.index()], attempt.call.filter(|call| call.attempt > 1));
        // A redirect or an upgrade is an answer that the client goes on from.
        let leads_on = attempt.outcome == Outcome::Failed && matches!(attempt.status, Some(100..=199 | 300..=399));
        job.failed += u64::from(attempt.outcome != Outcome::Success && !leads_on);
        job.linked += u64::from(retry.is_some());
        job.retriable += u64::from(invites_retry(attempt));
        let is_certain = retry.is_some_and(|call| call.certain);
        match link {
            Link::Stated(_) => job.sure_retries += u64::from(is_certain),
            Link::Looks(look) if self.open_count + self.repeated.len() > 0 || invites_retry(attempt) => {
                // A job may try again on another key.
                let likeness = hash((attempt.job, attempt.idempotency.key(), look.whole));
                self.follow(attempt, likeness, is_certain);
            }
            Link::Looks(_) => {}
        }
    }

    fn follow(&mut self, attempt: &Attempt, likeness: u64, is_certain: bool) {
        if let Some((job, failures)) = self.open.get_mut(&likeness) {
            let before = failures.len();
            while failures.pop_front_if(|&mut (_, due)| due + LATEST < attempt.sent).is_some() {}
            let retried = failures.pop_front_if(|&mut (answered, _)| answered <= attempt.sent + self.precision);
            if let Some((_, due)) = retried {
                let (job, is_keyed) = (&mut self.jobs[*job], attempt.idempotency.key().is_some());
                job.alike += 1;
                job.sure_retries += u64::from(is_keyed);
                if !is_keyed && is_certain && attempt.sent <= due + ON_TIME {
                    job.clear_repeats += 1;
                    let (repeats, last) = self.repeated.entry(likeness).or_default();
                    (*repeats, *last) = (*repeats + 1, attempt.sent);
                }
            }
            self.open_count -= before - failures.len();
            if failures.is_empty() {
                self.open.remove(&likeness);
            }
        } else if !self.repeated.is_empty()
            && let Some((repeats, last)) = self.repeated.remove(&likeness)
            && attempt.sent <= last + ON_TIME
        {
            // It asks the same again after a success, so it polls, and those were polls too.
            let job = &mut self.jobs[attempt.job.index()];
            job.clear_repeats = job.clear_repeats.saturating_sub(repeats);
        }
        if self.repeated.len() > MOST_OPEN {
            self.repeated.clear();
        }
        if invites_retry(attempt) {
            let due = attempt.answered + attempt.wait.span().unwrap_or_default();
            let (_, failures) = self.open.entry(likeness).or_insert_with(|| (attempt.job.index(), VecDeque::new()));
            failures.push_back((attempt.answered, due));
            self.open_count += 1;
        }
        if self.open_count > MOST_OPEN {
            for (_, (job, failures)) in self.open.drain() {
                self.jobs[job].alike +=
                    failures.iter().filter(|&&(_, due)| due + LATEST >= attempt.sent).count() as u64;
            }
            self.open_count = 0;
        }
    }

    /// The jobs that may have lost calls, the worst hit first. Each failed attempt ends a call, unless a retry follows.
    pub fn finish(self, names: &Names) -> IndexMap<String, LostCalls> {
        let bounds = self.jobs.iter().map(|job| {
            // A client that retries does so as a rule. A few repeats may be chance.
            let is_habit = job.clear_repeats * 3 >= (job.retriable - job.sure_retries.min(job.retriable)) * 2;
            LostCalls {
                lost_at_least: job.failed.saturating_sub(job.linked.max(job.alike)),
                lost_at_most: job
                    .failed
                    .saturating_sub(job.sure_retries + if is_habit { job.clear_repeats } else { 0 }),
            }
        });
        let mut lost: IndexMap<_, _> =
            names.jobs.iter().cloned().zip(bounds).filter(|(_, lost)| lost.lost_at_most > 0).collect();
        sort_by_value(&mut lost, |a, b| (b.lost_at_most, b.lost_at_least).cmp(&(a.lost_at_most, a.lost_at_least)));
        lost
    }
}
