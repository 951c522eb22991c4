//! The jobs' client as a state machine: it takes the time and answers, and gives attempts and its next deadline.
//!
//! A driver calls [`Client::poll`] until it gives nothing, sends those attempts, reports each with
//! [`Client::answered`], and comes back by [`Client::next_wake`]. `run` and `plan` drive the same one.

mod agenda;
mod any_phase;
mod backoff;
mod caps;
mod costs;
mod dispatch;
mod ending;
mod flows;
mod job;
mod lanes;
mod learning;
mod logins;
mod pacer;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use agenda::{Agenda, Reason, Wake};
use backoff::Conduct;
pub use caps::Cap;
use costs::CallCosts;
pub use costs::CostEstimator;
use flows::Flows;
use job::{JobState, Source};
use lanes::Gate;
use logins::Logins;
pub use pacer::{BudgetId, Pacer};
use tiny_sort::stable::sort_by_key;

use crate::engine::limiter::Request;
use crate::engine::share::Share;
use crate::model::attempt::{Attempt, CallEnd, CallRef, Caller, Ending, JobId, KeyId};
use crate::model::outcome::{Fault, Outcome};
use crate::model::policy::{Kind, Operation, OperationId, Policy, RequestCost};
use crate::model::time::{Span, Time};
use crate::model::workload::{Pace, Traffic, Workload};

/// One thing that a job wants done.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Call {
    pub job: JobId,
    /// Unique within its job, and the same in every shard and command.
    pub id: u64,
    /// Its step, or its operation's place in the mix.
    pub slot: u16,
    /// Its place among the calls of that slot, from 0.
    pub ordinal: u64,
    pub operation: OperationId,
    pub key: KeyId,
    /// When it arrived or, in a batch, when its turn came.
    pub scheduled: Time,
    /// Those made so far, one that has just been dispatched included.
    pub attempts: u32,
}

/// An attempt to send now.
#[derive(Clone, Copy, Debug)]
pub struct Dispatch {
    pub call: Call,
    pub caller: Caller,
    /// When it could have gone, had the driver been on time.
    pub due: Time,
    pub sent: Time,
    /// A driver that reads the answer settles this before it reports the attempt.
    pub cost: RequestCost,
}

impl Dispatch {
    pub const fn request(&self) -> Request {
        Request { cost: self.cost, ..Request::new(self.caller, Some(self.call.operation)) }
    }

    /// Its record, for the driver to add what the answer said.
    pub fn attempt(&self, answered: Time, outcome: Outcome) -> Attempt {
        Attempt {
            answered,
            lag: Some(self.sent - self.due),
            job: self.call.job,
            operation: Some(self.call.operation),
            call: Some(CallRef { id: self.call.id + 1, attempt: self.call.attempts, certain: true }),
            units: if outcome == Outcome::Refused { self.cost.estimated } else { self.cost.settled },
            ..Attempt::new(self.sent, self.caller, outcome)
        }
    }
}

/// Why the client gave up the rest of its work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Halt {
    EmptyBalance,
    KeyRejected { key: KeyId, status: u16 },
    LoginFailed { key: KeyId, status: Option<u16> },
}

/// Why calls were given up without being sent, besides time running out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Withheld {
    pub by_cap: u64,
    pub for_lack_of_ids: u64,
    pub by_full_queue: u64,
    pub by_long_wait: u64,
    pub by_failed_step: u64,
    pub by_cost: u64,
}

/// The client of all jobs of a workload.
#[derive(Clone, Debug)]
pub struct Client {
    /// In order of priority: streams, then batches.
    jobs: Vec<JobState>,
    /// By [`JobId`]: the job's place in `jobs`.
    places: Vec<usize>,
    /// The places of the jobs that may have something to send, so that idle ones cost nothing.
    stirred: BinaryHeap<Reverse<usize>>,
    callers: Vec<Caller>,
    kinds: Vec<Kind>,
    share: Share,
    caps: Vec<Cap>,
    pacer: Pacer,
    final_refusal_statuses: Vec<u16>,
    conduct: Conduct,
    flows: Flows,
    logins: Logins,
    costs: CallCosts,
    agenda: Agenda,
    start: Time,
    /// The time of the last thing that could have let an attempt go.
    cause: Time,
    /// When the streams' time ends, before the grace. With `awaits_batches`, no earlier than this.
    streams_end: Time,
    awaits_batches: bool,
    grace: Span,
    /// When the streams' waiting calls are given up, once that is known.
    cut_off: Time,
    streams_are_over: bool,
    is_stopped: bool,
    stream_calls_left: u64,
    batch_calls_left: u64,
    ended: Vec<CallEnd>,
    withheld: Withheld,
    halt: Option<Halt>,
}

impl Client {
    /// The most stream calls that wait at once. Past it a new one is counted as unsent, so memory stays level.
    pub const MOST_WAITING: u64 = 100_000;

    pub fn new(policy: &Policy, workload: &Workload, share: &Share, start: Time) -> Self {
        let mut jobs: Vec<_> = workload.job_ids().map(|id| JobState::new(id, workload, share, start)).collect();
        sort_by_key(&mut jobs, JobState::is_batch);
        let stream_lengths = workload.jobs.iter().filter_map(|job| match &job.traffic {
            Traffic::Stream(stream) => Some(stream.staged_length()),
            Traffic::Batch(_) => None,
        });
        let mut client = Self {
            places: workload.job_ids().filter_map(|id| jobs.iter().position(|job| job.id == id)).collect(),
            batch_calls_left: jobs.iter().flat_map(|job| &job.slots).map(|slot| slot.left).sum(),
            stirred: (0..jobs.len()).map(Reverse).collect(),
            jobs,
            callers: workload.keys.iter().map(|key| key.caller).collect(),
            kinds: policy.operations.iter().map(Operation::effect).collect(),
            share: share.clone(),
            caps: Vec::new(),
            final_refusal_statuses: policy.wire.final_refusal_statuses(),
            pacer: Pacer::new(policy, workload),
            conduct: Conduct::new(policy, workload.keys.len(), workload.seed ^ share.first_key()),
            flows: Flows::new(policy, workload),
            logins: Logins::new(policy, workload),
            costs: CallCosts::new(policy, workload),
            agenda: Agenda::default(),
            start,
            cause: start,
            streams_end: start + workload.duration.or(stream_lengths.max()).unwrap_or_default(),
            awaits_batches: workload.duration.is_none(),
            grace: workload.grace,
            cut_off: Time::NEVER,
            streams_are_over: false,
            is_stopped: false,
            stream_calls_left: 0,
            ended: Vec::new(),
            withheld: Withheld::default(),
            halt: None,
        };
        for job in 0..client.jobs.len() {
            client.await_arrival(job);
            client.agenda.set(Wake { at: start, job, reason: Reason::Pace });
        }
        if !client.awaits_batches || client.batch_calls_left == 0 {
            client.cut_off = client.streams_end + client.grace;
        }
        client
    }

    /// Calls past a cap end as unsent.
    pub fn cap(&mut self, caps: &[Cap]) {
        self.caps = caps.to_vec();
    }

    /// A stream's calls of one slot end as unsent from this ordinal on, having no id left to delete.
    pub fn run_out_at(&mut self, job: JobId, slot: usize, ordinal: u64) {
        let job = &mut self.jobs[self.places[job.index()]];
        if !job.is_batch() {
            job.slots[slot].most_calls = ordinal;
        }
    }

    /// Counts a request that was sent outside the jobs, such as for the catalog, and answered by `now`.
    pub fn spent(&mut self, now: Time, request: Request) {
        self.pacer.sent(now, request);
        self.pacer.answered(now, request, Outcome::Success, |_| {});
    }

    /// The next attempt to send, if one can go now.
    pub fn poll(&mut self, now: Time) -> Option<Dispatch> {
        if now < self.start {
            return None;
        }
        loop {
            if now >= self.cut_off && !self.streams_are_over {
                self.end_streams(now);
            }
            if let Some(dispatch) = self.ready(now) {
                return Some(dispatch);
            }
            let Wake { at, job, reason } = self.agenda.due(now)?;
            self.cause = self.cause.max(at);
            self.stir(job);
            match reason {
                Reason::Retry(call) => self.jobs[job].queue(call),
                Reason::Gate(line, gate) => self.jobs[job].lanes(line).wake(gate),
                Reason::Arrival => self.arrive(job, now),
                Reason::Pace => {}
            }
        }
    }

    /// Like [`Client::poll`], but only for what an answer has let go; what time has made due is left waiting.
    pub fn ready(&mut self, now: Time) -> Option<Dispatch> {
        while let Some(&Reverse(place)) = self.stirred.peek() {
            // The room that this job would take may be what an earlier one is about to be woken for.
            if self.jobs[place].pace == Pace::Budget && self.agenda.is_due_before(place, now) {
                return None;
            }
            self.stirred.pop();
            if let Some(dispatch) = self.dispatch(place, now) {
                self.stir(place);
                return Some(dispatch);
            }
        }
        None
    }

    /// Has a job looked at again. Call it after anything that could let the job send.
    fn stir(&mut self, place: usize) {
        if self.stirred.peek() != Some(&Reverse(place)) {
            self.stirred.push(Reverse(place));
        }
    }

    /// Counts a program outside the jobs as a batch, which the streams go on beside until [`Client::outsider_ended`].
    pub const fn await_outsider(&mut self) {
        self.batch_calls_left += 1;
        self.cut_off = Time::NEVER;
    }

    pub fn outsider_ended(&mut self, now: Time) {
        self.batch_calls_ended(1, now);
    }

    /// Takes the outcome of a dispatched attempt. Poll again afterwards.
    pub fn answered(&mut self, dispatch: &Dispatch, attempt: &Attempt) {
        let (call, now) = (dispatch.call, attempt.answered);
        let place = self.places[call.job.index()];
        self.cause = self.cause.max(now.min(self.agenda.next_at()));
        self.jobs[place].in_flight -= 1;
        self.stir(place);
        self.pacer.answered(now, Request { status: attempt.status, ..dispatch.request() }, attempt.outcome, |budget| {
            for (job, line) in self.agenda.answered(Gate::Budget(budget)) {
                self.jobs[job].lanes(line).wake(Gate::Budget(budget));
                self.stirred.push(Reverse(job));
            }
        });
        if self.needs_new_token(dispatch, attempt) {
            if self.is_over(place) {
                return self.end(&call, 1, Ending::Unfinished, now);
            }
            return self.jobs[place].queue(call);
        }
        let ending = match attempt.outcome {
            Outcome::Success => Ending::Succeeded,
            Outcome::Error(Fault::Cancelled) => Ending::Unfinished,
            Outcome::Error(Fault::Closed)
                if self.kinds[call.operation.index()] == Kind::Read && !self.is_over(place) =>
            {
                // This ends: each such fault uses up an idle connection, and a new one cannot have it.
                return self.agenda.set(Wake { at: now, job: place, reason: Reason::Retry(call) });
            }
            Outcome::Exhausted | Outcome::Failed | Outcome::Error(_) => Ending::Failed,
            Outcome::Refused => {
                let retry = self.conduct.refused(now, call.key, call.operation, call.attempts, attempt.wait);
                match retry.filter(|_| self.jobs[place].is_compliant) {
                    None => Ending::Abandoned,
                    Some(_) if self.is_over(place) => Ending::Unfinished,
                    Some(at) => return self.agenda.set(Wake { at, job: place, reason: Reason::Retry(call) }),
                }
            }
        };
        let own_end = self.ended.len();
        self.end(&call, 1, ending, now);
        // The time that it takes to fail says nothing of latency, and would flatter the percentiles.
        if matches!(attempt.outcome, Outcome::Error(fault) if !matches!(fault, Fault::Timeout | Fault::Cancelled))
            && let Some(end) = self.ended.get_mut(own_end)
        {
            end.has_waited = false;
        }
        let halt = match (attempt.outcome, attempt.status) {
            (Outcome::Exhausted, status)
                if status.is_none_or(|status| !self.final_refusal_statuses.contains(&status)) =>
            {
                Halt::EmptyBalance
            }
            (Outcome::Failed, Some(status @ (401 | 403))) => Halt::KeyRejected { key: call.key, status },
            _ => return,
        };
        self.halt.get_or_insert(halt);
        self.stop(now);
    }

    /// Lets the pacer learn from a real server. Call it after [`Client::answered`].
    pub fn heard(&mut self, dispatch: &Dispatch, attempt: &Attempt, headers: Option<&http::HeaderMap>) {
        if self.jobs[self.places[dispatch.call.job.index()]].pace == Pace::Budget {
            self.pacer.heard(dispatch.request(), attempt, headers);
        }
    }

    /// When to poll again if no answer comes first.
    pub fn next_wake(&self) -> Time {
        let is_pending =
            !self.streams_are_over || (self.is_stopped && self.stream_calls_left + self.batch_calls_left > 0);
        self.agenda.next_at().min(if is_pending { self.cut_off } else { Time::NEVER })
    }

    /// Whether every call has been offered and has ended.
    pub fn is_done(&self) -> bool {
        let is_offering = |job: &JobState| matches!(job.source, Source::Stream { next: Some(_), .. });
        self.stream_calls_left + self.batch_calls_left == 0 && !self.jobs.iter().any(is_offering)
    }

    /// Whether nothing more will be sent and the grace is over, so that attempts in flight are to be cancelled.
    pub fn is_out_of_time(&self, now: Time) -> bool {
        now >= self.cut_off && (self.is_stopped || self.batch_calls_left == 0)
    }

    /// The calls that have ended since this was last asked.
    pub fn take_ended(&mut self) -> impl Iterator<Item = CallEnd> {
        self.ended.drain(..)
    }

    /// The calls offered so far, by job and operation.
    pub fn offered(&self) -> impl Iterator<Item = (JobId, OperationId, u64)> {
        self.jobs.iter().flat_map(|job| job.slots.iter().map(|slot| (job.id, slot.operation, slot.offered)))
    }

    pub const fn halt(&self) -> Option<Halt> {
        self.halt
    }

    pub const fn withheld(&self) -> Withheld {
        self.withheld
    }
}
