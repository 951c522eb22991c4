//! What a log's jobs wanted to send, as a scenario: retries left out, and batches told from streams.
//!
//! It reads each row once, in memory that does not grow with the log.

mod bursts;
mod cadence;
mod file;
mod gaps;
mod jobs;
mod keys;
mod reader;
mod shape;
mod stages;
#[cfg(test)]
mod tests;
mod trace;

use foldhash::fast::RandomState;
use indexmap::IndexMap;

pub use file::Recovered;
use reader::JobReader;
pub use shape::KnownShapes;

use crate::analysis::audit::Audited;
use crate::analysis::retries::estimate::{Called, Looks, RetryTerms};
use crate::model::attempt::{Caller, JobId, KeyId};
use crate::model::policy::Policy;
use crate::model::time::{Span, Time};

/// As many as a scenario can have.
const MOST_JOBS: usize = 100;
const MOST_KEYS: usize = 90_000;
/// The rows that are held back to learn how clients retry: by one job or key, and by all together.
const MOST_UNREAD: (usize, usize) = (8192, 32_768);

/// What every trace of one log is read with.
#[derive(Clone, Debug)]
struct LogTerms<'a> {
    policy: &'a Policy,
    /// How far a logged time can be off.
    precision: Span,
    /// A job that is silent for longer is not waiting for a budget: it has stopped.
    longest_wait: Span,
    most_unread: usize,
}

impl LogTerms<'_> {
    fn for_retries(&self) -> RetryTerms<'_> {
        RetryTerms { backoff: &self.policy.backoff, precision: self.precision }
    }

    fn share_unread(&mut self, readers: usize) {
        self.most_unread = (MOST_UNREAD.1 / readers).clamp(512, MOST_UNREAD.0);
    }
}

/// One logged job.
struct LoggedSender {
    caller: Caller,
    whole: JobReader,
    /// The attempts of each key.
    keys: IndexMap<KeyId, u64, RandomState>,
    /// Each key by itself, once there are several. `None` if the log has too many for that.
    by_key: Option<IndexMap<KeyId, (Caller, JobReader), RandomState>>,
}

/// Takes a log's rows in the order that they were sent.
pub struct LoggedTraffic<'a> {
    terms: LogTerms<'a>,
    looks: Looks,
    /// The least busy jobs of a log with too many are the one with no id.
    jobs: IndexMap<Option<JobId>, LoggedSender, RandomState>,
    /// The pairs of a job and a key that are followed apart, and those that are counted.
    followed: usize,
    counted: usize,
    start: Time,
    end: Time,
    /// The answers that were no refusals, and the seconds that they took.
    answers: (u64, f64),
}

impl<'a> LoggedTraffic<'a> {
    /// `policy` has the limits that the log was made under.
    pub fn new(policy: &'a Policy, precision: Span) -> Self {
        let periods = policy.limits.iter().filter_map(|limit| Some(limit.quota.sustained()?.period()));
        let longest_wait = periods.filter(|&period| period <= Span::HOUR).map(|period| period.scaled(1.05));
        let longest_wait = longest_wait.fold(Span::MINUTE * 5, Span::max);
        Self {
            terms: LogTerms { policy, precision, longest_wait, most_unread: MOST_UNREAD.0 },
            looks: Looks::default(),
            jobs: IndexMap::default(),
            followed: 0,
            counted: 0,
            start: Time::NEVER,
            end: Time::EPOCH,
            answers: (0, 0.0),
        }
    }

    pub fn observe(&mut self, Audited { row, reading, .. }: &Audited) {
        let (attempt, caller) = (&row.attempt, row.attempt.caller);
        let sent = self.looks.read(attempt, row.link, row.route, *reading, self.terms.precision);
        let readers = self.jobs.len() + self.followed.min(MOST_JOBS);
        (self.start, self.end) = (self.start.min(attempt.sent), self.end.max(attempt.answered));
        if attempt.outcome.was_admitted() {
            self.answers = (self.answers.0 + 1, self.answers.1 + attempt.latency().secs_f64());
        }
        let job = self.jobs.entry(Some(attempt.job).filter(|job| job.index() < MOST_JOBS - 1)).or_insert_with(|| {
            self.terms.share_unread(readers + 1);
            LoggedSender {
                caller,
                whole: JobReader::new(attempt.sent, &self.terms),
                keys: IndexMap::from_iter([(caller.key, 0)]),
                by_key: Some(IndexMap::default()),
            }
        });
        if let Some(attempts) = job.keys.get_mut(&caller.key) {
            *attempts += 1;
        } else {
            self.followed += 1;
            if self.followed >= MOST_JOBS {
                job.by_key = None;
            } else if let Some(by_key) = &mut job.by_key {
                self.terms.share_unread(readers + 1);
                by_key.entry(job.caller.key).or_insert_with(|| (job.caller, job.whole.clone()));
                by_key.insert(caller.key, (caller, JobReader::new(attempt.sent, &self.terms)));
            }
            if self.counted < MOST_KEYS {
                self.counted += 1;
                job.keys.insert(caller.key, 1);
            }
        }
        job.whole.observe(&sent, &self.terms);
        if let Some((_, own)) = job.by_key.as_mut().and_then(|by_key| by_key.get_mut(&caller.key)) {
            own.observe(&sent, &self.terms);
        }
    }

    fn catch_up(&mut self) {
        for job in self.jobs.values_mut() {
            job.whole.catch_up(&self.terms);
            job.by_key.iter_mut().flatten().for_each(|(_, (_, own))| own.catch_up(&self.terms));
        }
    }
}
