//! Folds attempts and the ends of calls into a [`Summary`], in memory that does not grow with their number.

mod bins;
mod budget_use;
mod interval_log;
mod latencies;
mod parts;
mod progress;

use std::collections::BTreeMap;

use bins::{Bins, of_job, slot};
use budget_use::BudgetUse;
use interval_log::IntervalLog;
use latencies::LatencyKind;
use parts::Parts;
use progress::Buckets;
pub use progress::Progress;

use crate::model::attempt::{Attempt, CallEnd, Ending, JobId, KeyId, Names, Vantage};
use crate::model::outcome::{Fault, Outcome};
use crate::model::policy::{LimitId, OperationId, Policy};
use crate::model::summary::{AttemptCounts, Command, FORMAT, Summary};
use crate::model::time::{Span, Time};

/// Keys past this many are counted together.
const MOST_KEYS_APART: usize = 100_001;

/// The statistics of one command.
#[derive(Clone, Debug)]
pub struct Recorder {
    policy: Policy,
    names: Names,
    start: Time,
    parts: Parts,
    bins: Bins,
    budgets: BudgetUse,
    keys: Vec<AttemptCounts>,
    most_keys_apart: usize,
    other_keys: AttemptCounts,
    /// By status.
    statuses: Vec<u64>,
    faults: BTreeMap<Fault, u64>,
    credits_spent: u64,
    service: Buckets,
    derives_calls: bool,
    log: IntervalLog,
    interval_starts: Span,
    interval_ends: Time,
    shortest_interval: Span,
}

impl Recorder {
    pub fn new(policy: &Policy, names: Names, start: Time, vantage: Vantage) -> Self {
        Self {
            parts: Parts::new(policy, &names),
            bins: Bins::new(policy, start),
            budgets: BudgetUse::new(policy, vantage),
            policy: policy.clone(),
            names,
            start,
            keys: Vec::new(),
            most_keys_apart: MOST_KEYS_APART,
            other_keys: AttemptCounts::default(),
            statuses: Vec::new(),
            faults: BTreeMap::new(),
            credits_spent: 0,
            service: Buckets::default(),
            derives_calls: false,
            log: IntervalLog::new(start),
            interval_starts: Span::ZERO,
            interval_ends: start + Span::SECOND,
            shortest_interval: Span::SECOND,
        }
    }

    /// Lengthens the intervals of the latency log, which are costly beside attempts that take no real time.
    pub fn set_interval(&mut self, length: Span) {
        self.shortest_interval = length;
        self.interval_ends = self.start + self.interval_starts + length;
    }

    /// For a source that has worked out its refusals' causes: one that names no limit then stays unexplained.
    pub fn name_no_causes(&mut self) {
        self.budgets.name_no_causes();
    }

    /// Later keys are counted together, and the use of their own budgets is not followed.
    pub fn keep_keys_apart(&mut self, most: u32) {
        self.most_keys_apart = most as usize;
        self.budgets.follow_keys_up_to(most - 1);
    }

    pub const fn policy(&self) -> &Policy {
        &self.policy
    }

    pub const fn names(&self) -> &Names {
        &self.names
    }

    /// For a source that meets its jobs and keys as it goes. Add a name before the first attempt that uses it.
    pub const fn names_mut(&mut self) -> &mut Names {
        &mut self.names
    }

    pub const fn start(&self) -> Time {
        self.start
    }

    pub fn offered(&mut self, job: JobId, operation: Option<OperationId>, calls: u64) {
        self.parts.of(job, operation).into_iter().for_each(|part| part.calls.offered += calls);
    }

    /// Counts an attempt and, if it is a refusal, names its limit where the policy can. Best given in the order sent.
    pub fn attempt(&mut self, attempt: &mut Attempt) {
        self.reach(attempt.answered);
        self.budgets.observe(attempt, &mut self.bins);
        let (bin, timeline) = (self.bins.at(attempt.sent), &mut self.bins.timeline);
        let (series, kind) = match attempt.outcome {
            Outcome::Refused => (&mut timeline.refused, Some(LatencyKind::Throttled)),
            Outcome::Error(fault) => {
                *self.faults.entry(fault).or_default() += 1;
                // A timeout is the slowest answer of all, but the time to fail to connect says nothing of the service.
                (&mut timeline.errors, (fault == Fault::Timeout).then_some(LatencyKind::Service))
            }
            Outcome::Success | Outcome::Exhausted | Outcome::Failed => {
                (&mut timeline.admitted, Some(LatencyKind::Service))
            }
        };
        *slot(series, bin) += 1;
        let [job, operation] = self.parts.of(attempt.job, attempt.operation);
        if let Some(lag) = attempt.lag {
            job.recent.record(LatencyKind::Lag, lag);
        }
        for part in [job, operation] {
            part.attempts.count(attempt.outcome);
            if let Some(kind) = kind {
                part.recent.record(kind, attempt.latency());
            }
        }
        if kind == Some(LatencyKind::Service) {
            self.service.record(attempt.latency());
        }
        self.key(attempt.caller.key).count(attempt.outcome);
        if let Some(status) = attempt.status {
            *slot(&mut self.statuses, status.into()) += 1;
        }
        let is_billed = attempt.operation.is_none_or(|operation| self.policy.operation(operation).billed);
        self.credits_spent += u64::from(is_billed && attempt.outcome == Outcome::Success);
    }

    /// Like [`Recorder::attempt`], for a source that shows attempts but not calls: a first attempt offers
    /// a call, and any answer but a refusal ends one.
    pub fn observed(&mut self, attempt: &mut Attempt) {
        self.attempt(attempt);
        self.derives_calls = true;
        if attempt.call.is_none_or(|call| call.attempt == 1) {
            self.offered(attempt.job, attempt.operation, 1);
            let bin = self.bins.at(attempt.sent);
            *slot(&mut self.bins.timeline.offered, bin) += 1;
        }
        let ending = match attempt.outcome {
            Outcome::Refused => return,
            Outcome::Success => Ending::Succeeded,
            Outcome::Error(Fault::Cancelled) => Ending::Unfinished,
            Outcome::Exhausted | Outcome::Failed | Outcome::Error(_) => Ending::Failed,
        };
        self.count_end(attempt.job, attempt.operation, attempt.answered, ending, 1, None);
    }

    /// How long after it was sent an attempt had its first server-sent event.
    pub fn first_event(&mut self, job: JobId, operation: OperationId, time: Span) {
        self.parts
            .of(job, Some(operation))
            .into_iter()
            .for_each(|part| part.recent.record(LatencyKind::FirstEvent, time));
    }

    pub fn call_ended(&mut self, end: &CallEnd) {
        self.reach(end.ended);
        // A call that was cut off took at least this long, and leaving it out would flatter the percentiles.
        let latency = end.has_waited.then(|| end.ended - end.scheduled);
        self.count_end(end.job, end.operation, end.ended, end.ending, end.count, latency);
        if end.ending != Ending::Unsent || end.count == 1 {
            let bin = self.bins.at(end.scheduled);
            *slot(&mut self.bins.timeline.offered, bin) += 1;
        }
    }

    fn count_end(
        &mut self,
        job: JobId,
        operation: Option<OperationId>,
        at: Time,
        ending: Ending,
        count: u64,
        latency: Option<Span>,
    ) {
        for part in self.parts.of(job, operation) {
            part.calls.end(ending, count);
            part.last_end = part.last_end.max(Some(at));
            if let Some(latency) = latency {
                part.recent.record(LatencyKind::Call, latency);
            }
        }
        if !matches!(ending, Ending::Unsent | Ending::Unfinished) {
            let bin = self.bins.at(at);
            *slot(of_job(&mut self.bins.timeline.done_by_job, job), bin) += count;
        }
    }

    fn key(&mut self, key: KeyId) -> &mut AttemptCounts {
        if self.keys.len() <= key.index() && key.index() < self.most_keys_apart {
            self.keys.resize(key.index() + 1, AttemptCounts::default());
        }
        self.keys.get_mut(key.index()).unwrap_or(&mut self.other_keys)
    }

    /// Intervals lengthen as the run does, so that a day's log stays small.
    fn reach(&mut self, time: Time) {
        if time >= self.interval_ends {
            self.close_interval(self.interval_ends);
            let elapsed = (time - self.start).nanos() / Span::SECOND.nanos();
            self.interval_starts = self.interval_starts.max(Span::from_secs(elapsed));
            self.interval_ends =
                self.start + self.interval_starts + self.shortest_interval.max(Span::from_secs(elapsed / 32));
        }
    }

    fn close_interval(&mut self, end: Time) {
        let length = end - self.start - self.interval_starts;
        self.parts.close_interval(&mut self.log, &self.policy, &self.names, self.interval_starts, length);
        self.interval_starts += length;
    }

    pub fn progress(&self) -> Progress {
        let (calls, attempts) = self.parts.totals();
        let refused = (0..self.policy.limits.len()).map(|limit| self.budgets.refused_by(LimitId::new(limit)));
        Progress { calls, attempts, refused: refused.collect(), service: self.service }
    }

    /// The text of the latency log that has not been taken yet.
    pub fn take_log(&mut self) -> Vec<u8> {
        self.log.take()
    }

    /// The summary, with no verdicts yet, and the rest of the latency log.
    pub fn finish(mut self, command: Command, end: Time) -> (Summary, Vec<u8>) {
        self.close_interval(end);
        let last_bin = self.bins.at(end);
        self.budgets.sample_up_to(last_bin, &mut self.bins);
        if self.derives_calls {
            self.parts.abandon_open_calls();
        }
        let timeline = self.bins.finish(&self.names);
        let statuses = self.statuses.iter().enumerate().filter(|&(_, &count)| count > 0);
        let mut summary = Summary {
            format: FORMAT,
            command,
            api: self.policy.title.clone(),
            complete: true,
            started: self.start,
            duration_s: (end - self.start).secs_f64(),
            statuses: statuses.map(|(status, &count)| (status.to_string(), count)).collect(),
            faults: self.faults,
            credits_spent: self.credits_spent,
            limits: self.budgets.finish(&self.policy, &self.names, &timeline),
            assumptions: self.policy.all_assumptions(),
            timeline,
            ..Summary::default()
        };
        self.parts.finish(&mut summary, &self.policy, &self.names);
        let keys = self.keys.iter().enumerate().map(|(key, counts)| (self.names.key(KeyId(key as u32)), counts));
        let keys = keys.chain([(Summary::OTHER_KEYS.into(), &self.other_keys)]).filter(|(_, counts)| counts.sent > 0);
        summary.keys = keys.map(|(name, &counts)| (name.into_owned(), counts)).collect();
        summary.trim_keys();
        (summary, self.log.take())
    }
}
