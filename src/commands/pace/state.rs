//! What all of the proxy's requests share: the queue, the callers and the record.

use std::cell::{Cell, RefCell};
use std::io;
use std::path::Path;

use foldhash::HashMap;
use http::request::Parts;
use tokio::sync::{Notify, oneshot};

use super::doors::Door;
use crate::commands::run::SendOrder;
use crate::engine::limiter::Request;
use crate::engine::mock::{Callers, RequestContent, Unmatched};
use crate::engine::pace::{Admission, KeyNumbers, PacedCall, Scheduler, Ticket};
use crate::formats::results::{Finished, Recording, mark_running};
use crate::formats::scenario::Scenario;
use crate::model::attempt::{Attempt, CallEnd, Caller, Ending, JobId, Names, Vantage};
use crate::model::policy::{Level, OperationId, Policy, Routes, Rule, Scope, below_base};
use crate::model::redact;
use crate::model::summary::{Command, Summary};
use crate::model::time::{Span, Time};
use crate::model::words::{count, counted};
use crate::model::workload::Traffic;
use crate::net::alarm::Alarm;
use crate::net::clock;
use crate::net::forward::Forwarder;
use crate::net::metrics::{BudgetFigures, Gauge, PaceFigures, QueueFigures};
use crate::net::secrets::known_secrets;

/// `attempts.csv` is started afresh at this size, and the one before is kept.
const MOST_ROW_BYTES: u64 = 64 << 20;
/// For each limit, in the metrics.
const MOST_BUDGETS_SHOWN: usize = 20;
/// Callers have timeouts of their own, and a model may think for minutes.
const TIMEOUT: Span = Span::from_secs(600);

pub struct PacingProxy {
    /// `None` before the start and after the stop.
    state: RefCell<Option<PaceState>>,
    /// When the timer means to look at the queue again.
    alarm_at: Cell<Time>,
    replan: Notify,
    pub forwarder: Forwarder,
    pub policy: Policy,
    /// For an answer to begin.
    pub timeout: Span,
    /// The same, once its caller has left.
    pub timeout_unwatched: Span,
    /// Of the requests' bodies that are held.
    pub body_bytes: Cell<usize>,
}

impl PacingProxy {
    pub fn new(scenario: &Scenario, forwarder: Forwarder) -> Self {
        Self {
            state: RefCell::new(None),
            alarm_at: Cell::new(Time::NEVER),
            replan: Notify::new(),
            forwarder,
            policy: scenario.policy.clone(),
            timeout: if scenario.merged.contains_key("timeout") { scenario.workload.timeout } else { TIMEOUT },
            timeout_unwatched: scenario.workload.timeout,
            body_bytes: Cell::new(0),
        }
    }

    pub fn start(&self, state: PaceState) {
        self.state.replace(Some(state));
    }

    pub fn stop(&self) -> Option<PaceState> {
        self.state.take()
    }

    /// Changes the state, then tells those whose turn that has brought.
    pub fn with<T>(&self, change: impl FnOnce(&mut PaceState) -> T) -> Option<T> {
        let mut state = self.state.borrow_mut();
        let state = state.as_mut()?;
        let changed = change(state);
        if !state.waiting.is_empty() {
            state.hand_out(clock::now());
            if state.scheduler.next_wake() < self.alarm_at.get() {
                self.replan.notify_one();
            }
        }
        Some(changed)
    }

    /// Looks at the queue whenever time may have moved it on.
    pub async fn keep_time(&self, alarm: &Alarm) -> io::Error {
        loop {
            self.alarm_at.set(Time::EPOCH);
            self.with(|_| ());
            let next = self.state.borrow().as_ref().map_or(Time::NEVER, |state| state.scheduler.next_wake());
            self.alarm_at.set(next);
            tokio::select! {
                rang = alarm.ring_at(next), if next < Time::NEVER => if let Err(error) = rang { return error },
                () = self.replan.notified() => {}
            }
        }
    }
}

pub struct PaceState {
    pub scheduler: Scheduler,
    callers: Callers,
    routes: Routes,
    base_path: String,
    unmatched: Unmatched,
    waiting: HashMap<Ticket, (JobId, oneshot::Sender<Admission>)>,
    recording: Recording,
    order: SendOrder,
    /// By job.
    queues: Vec<QueueFigures>,
    /// Calls that have arrived and not ended, by job and operation.
    open: HashMap<(JobId, Option<OperationId>), u64>,
    has_dropped_rows: bool,
}

impl PaceState {
    pub fn new(
        scenario: &Scenario,
        doors: &[Door],
        jobs: Vec<String>,
        max_wait: Span,
        folder: &Path,
    ) -> anyhow::Result<Self> {
        let (workload, secrets) = (&scenario.workload, known_secrets(&scenario.workload));
        let streams =
            workload.job_ids().filter(|&id| doors.iter().any(|door| door.declared == Some(id))).filter_map(|id| {
                let job = workload.job(id);
                let Traffic::Stream(stream) = &job.traffic else { return None };
                // Without its secret a declared key cannot be told from any other.
                let known = job.keys.clone().map(|key| key as usize).filter(|&key| secrets[key].is_some());
                Some((stream, known.map(|key| Caller { address: 0, ..workload.keys[key].caller }).collect()))
            });
        // The callers never see a refusal, so no rule that is broken here is their failure.
        let mut policy = scenario.policy.clone();
        let required = Rule::ALL.iter().filter(|&&rule| scenario.policy.rules.level(rule) == Level::Require);
        policy.rules.levels.extend(required.map(|&rule| (rule, Level::Advise)));
        let (queues, start) = (jobs.iter().map(|job| QueueFigures::new(job)).collect(), clock::now());
        let mut recording =
            Recording::new(Some(folder), &policy, Names { jobs, ..workload.names() }, start, Vantage::CLIENT)?;
        let (streams, declared): (Vec<_>, _) = (streams.collect(), workload.keys.len() as u32);
        let scheduler = Scheduler::new(&policy, &streams, declared, max_wait, rand::random());
        recording.stats.keep_keys_apart(scheduler.keys.lasting);
        // Only what the limits allow is sent, so a replay of them would explain no refusal.
        recording.stats.name_no_causes();
        let (begun, _) = recording.stats.clone().finish(Command::Pace, start);
        mark_running(folder, &Summary { name: scenario.name.clone(), ..begun })?;
        Ok(Self {
            scheduler,
            callers: Callers::new(&policy, workload, &secrets),
            routes: Routes::new(&policy.operations),
            base_path: policy.answers.base_path.clone().unwrap_or_default(),
            unmatched: Unmatched::default(),
            waiting: HashMap::default(),
            recording,
            order: SendOrder::default(),
            queues,
            open: HashMap::default(),
            has_dropped_rows: false,
        })
    }

    /// What a request spends. `sent_path` has the upstream's own path before it. `None` if too many keys are in use.
    pub fn identify(&mut self, head: &Parts, body: &[u8], sent_path: &str) -> Option<Request> {
        let caller = match self.callers.declared(&head.headers) {
            // The API sees one address, ours.
            Ok(declared) => Caller { address: 0, ..declared },
            Err(token) => Caller::alone(self.scheduler.keys.of(token)?),
        };
        let asked = RequestContent::new(head, body);
        let find = |path: &str| self.routes.find_request(head.method.as_str(), path, || asked.payload());
        let operation = (find(head.uri.path()).or_else(|| find(sent_path)))
            .or_else(|| find(below_base(&self.base_path, sent_path)?));
        let cost = asked.estimate(operation.map(|id| self.recording.stats.policy().operation(id)));
        let mut request = Request { cost, ..Request::new(caller, operation) };
        if operation.is_none() {
            let token = str::from_utf8(self.callers.token(&head.headers)).ok();
            self.unmatched.note(|| format!("{} {}", head.method, redact::route(head.uri.path(), token)));
            request.endpoint = asked.endpoint(self.recording.stats.policy());
        }
        Some(request)
    }

    pub fn arrive(
        &mut self,
        now: Time,
        request: Request,
        door: Door,
    ) -> (PacedCall, Result<Admission, oneshot::Receiver<Admission>>) {
        let (call, admission) = self.scheduler.arrive(now, request, door.is_batch);
        self.recording.stats.offered(door.job, request.operation, 1);
        *self.open.entry((door.job, request.operation)).or_default() += 1;
        (call, admission.ok_or_else(|| self.await_turn(call.ticket, door.job)))
    }

    pub fn await_turn(&mut self, ticket: Ticket, job: JobId) -> oneshot::Receiver<Admission> {
        let (tell, told) = oneshot::channel();
        self.waiting.insert(ticket, (job, tell));
        told
    }

    pub fn withdraw(&mut self, ticket: Ticket) {
        self.waiting.remove(&ticket);
        self.scheduler.withdraw(ticket);
    }

    fn hand_out(&mut self, now: Time) {
        while let Some((call, admission)) = self.scheduler.poll(now) {
            // A caller that leaves withdraws first, so someone is listening.
            let _ = self.waiting.remove(&call.ticket).map(|(_, tell)| tell.send(admission));
        }
    }

    /// The number to give with the attempt's record.
    pub fn sent(&mut self, job: JobId, now: Time, waited: Option<Span>) -> u64 {
        waited.into_iter().for_each(|wait| self.queues[job.index()].sent_after(wait));
        self.order.sent(now)
    }

    pub fn turned_away(&mut self, job: JobId) {
        self.queues[job.index()].turned_away += 1;
    }

    /// A request that found no room for its body or its key, and so never came to the queue.
    pub fn shut_out(&mut self, job: JobId, now: Time) {
        let (key, ending) = (Default::default(), Ending::Unsent);
        let end =
            CallEnd { job, key, operation: None, scheduled: now, ended: now, ending, count: 1, has_waited: false };
        self.recording.stats.offered(job, None, 1);
        self.recording.stats.call_ended(&end);
    }

    pub fn attempt_ended(&mut self, call: &PacedCall, number: u64, attempt: Attempt) {
        self.scheduler.ended(attempt.answered, call, attempt.outcome);
        if let Some(mut passed_over) = self.order.answered(number, attempt) {
            self.recording.attempt(&mut passed_over);
        }
        self.record_in_order(attempt.answered);
    }

    fn record_in_order(&mut self, now: Time) {
        while let Some(mut attempt) = self.order.next(now) {
            self.recording.attempt(&mut attempt);
        }
    }

    pub fn call_ended(&mut self, call: &PacedCall, job: JobId, ending: Ending, ended: Time) {
        let (key, operation, has_waited) = (call.request.caller.key, call.request.operation, ending != Ending::Unsent);
        self.open.entry((job, operation)).and_modify(|open| *open -= 1);
        let end = CallEnd { job, key, operation, scheduled: call.arrived, ended, ending, count: 1, has_waited };
        self.recording.stats.call_ended(&end);
    }

    pub fn is_busy(&self) -> bool {
        self.open.values().any(|&open| open > 0)
    }

    /// Says whether results have been lost.
    pub fn flush(&mut self, folder: &Path, gauge: &Gauge) -> bool {
        let now = clock::now();
        self.scheduler.forget_idle(now);
        self.record_in_order(now);
        self.recording.flush();
        self.has_dropped_rows |= self.recording.rotate(folder, MOST_ROW_BYTES);
        gauge.set(self.recording.stats.progress());
        self.recording.has_lost_results()
    }

    pub fn figures(&self) -> PaceFigures {
        let (mut queues, stats) = (self.queues.clone(), &self.recording.stats);
        self.waiting.values().for_each(|(job, _)| queues[job.index()].waiting += 1);
        let budgets = self.scheduler.pacer().loads(clock::now(), MOST_BUDGETS_SHOWN).into_iter().map(|load| {
            let limit = stats.policy().limit(load.limit);
            let is_by_key = [Scope::Key, Scope::Group, Scope::Store].iter().any(|scope| limit.scope.contains(scope));
            let key = if is_by_key { stats.names().key(load.key).into_owned() } else { "all".to_owned() };
            BudgetFigures {
                limit: limit.name.clone(),
                key,
                used: load.used,
                capacity: limit.quota.capacity(),
                speed: load.speed,
            }
        });
        PaceFigures { queues, budgets: budgets.collect() }
    }

    pub fn finish(mut self, folder: &Path) -> Finished {
        let now = clock::now();
        self.record_in_order(Time::NEVER);
        for (&(job, operation), &count) in self.open.iter().filter(|&(_, &count)| count > 0) {
            let (key, ending) = (Default::default(), Ending::Unfinished);
            let end = CallEnd { job, key, operation, scheduled: now, ended: now, ending, count, has_waited: false };
            self.recording.stats.call_ended(&end);
        }
        let Finished { mut summary, lost } = self.recording.finish(Command::Pace, now);
        summary.assumptions.extend(self.unmatched.assumption());
        let turned_away: u64 = self.queues.iter().map(|queue| queue.turned_away).sum();
        let left = summary.total.calls.unsent.saturating_sub(turned_away);
        let turned_away = (turned_away > 0).then(|| {
            format!(
                "the proxy turned {} away, as past --max-wait, its bounds or its stop",
                counted(turned_away, "request")
            )
        });
        let left = (left > 0).then(|| format!("{} hung up while waiting", counted(left, "caller")));
        summary.withheld.extend(turned_away.into_iter().chain(left));
        if self.scheduler.keys.has_passed_lasting() {
            let lasting = count(KeyNumbers::LASTING.into());
            summary.warnings.push(format!(
                "Every key was paced, but those after the first {lasting} are counted together, and their own \
                 budgets are not in the peaks and plots."
            ));
        }
        if self.has_dropped_rows {
            summary.warnings.push(
                "attempts.csv holds only the latest requests, to bound its size. The counts here are whole.".to_owned(),
            );
        }
        Finished { summary, lost: lost.or_else(|| Recording::join_rotated(folder).err()) }
    }
}
