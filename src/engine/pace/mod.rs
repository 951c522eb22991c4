//! The queue of `pace` as a state machine: requests, answers and the time go in, and turns come out.
//!
//! A driver gives each request to [`Scheduler::arrive`], calls [`Scheduler::poll`] until it gives nothing, reports
//! each answer's start and end, and comes back by [`Scheduler::next_wake`].
//!
//! Requests that spend the same budgets form a lane, and only a lane's first is looked at. It waits at the budget
//! that holds it, and no later request takes from that budget meanwhile. So a full budget holds up only those that
//! need it, and cheap requests cannot starve a dear one.

mod keys;
mod pauses;
#[cfg(test)]
mod tests;

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;

use foldhash::HashMap;
use http::HeaderMap;
pub use keys::KeyNumbers;
use pauses::{PauseId, Pauses};
use smallvec::SmallVec;

use crate::engine::client::{BudgetId, Pacer};
use crate::engine::limiter::Request;
use crate::model::attempt::{Attempt, Caller};
use crate::model::outcome::Outcome;
use crate::model::policy::{Dialect, LimitId, Policy};
use crate::model::time::{Span, Time};
use crate::model::workload::Stream;

/// A request's place in the order of service: streams first, then by arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket {
    is_batch: bool,
    pub number: u64,
}

/// A request, from its arrival to its last answer.
#[derive(Clone, Copy, Debug)]
pub struct PacedCall {
    pub ticket: Ticket,
    pub request: Request,
    pub arrived: Time,
}

/// What a request is told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    /// It counts as sent from now.
    Go,
    /// It cannot go within the longest wait, and could go after this.
    TooLate(Span),
    /// The queue is full or closing. It could go after this.
    NoPlace(Span),
    /// It costs more than that limit ever allows.
    NeverFits(LimitId),
}

/// Those with the same priority that spend the same budgets.
type SpendingClass = (bool, SmallVec<[BudgetId; 4]>);
type QueuedUnits = SmallVec<[u64; 4]>;

#[derive(Debug)]
struct QueuedCall {
    call: PacedCall,
    lane: (SpendingClass, PauseId),
    /// The end of its own backoff.
    not_before: Time,
    gate: Option<BudgetId>,
    wake_at: Time,
}

#[derive(Debug)]
pub struct Scheduler {
    pacer: Pacer,
    pauses: Pauses,
    pub keys: KeyNumbers,
    /// When what is idle was last forgotten, and how much was left.
    swept: (Time, usize),
    max_wait: Span,
    /// By operation: the limits whose cost its answer reports.
    settled_limits: Vec<Vec<LimitId>>,
    /// By number, which is also the order of their deadlines.
    waiting: BTreeMap<u64, QueuedCall>,
    /// How many streams' requests wait, and how many others.
    counts: [usize; 2],
    lanes: HashMap<(SpendingClass, PauseId), BTreeSet<Ticket>>,
    /// The units that wait, in each of the budgets.
    backlogs: HashMap<SpendingClass, QueuedUnits>,
    gates: HashMap<BudgetId, BTreeSet<Ticket>>,
    timers: BTreeSet<(Time, Ticket)>,
    /// Worth looking at now.
    ready: BTreeSet<Ticket>,
    tickets: u64,
    is_closed: bool,
}

impl Scheduler {
    /// For streams and for the others, each.
    pub const MOST_WAITING: usize = 10_000;

    /// `streams` are the jobs whose share is kept free, each with its callers if they are known.
    pub fn new(
        policy: &Policy,
        streams: &[(&Stream, Vec<Caller>)],
        declared_keys: u32,
        max_wait: Span,
        seed: u64,
    ) -> Self {
        let says_what_is_left = !matches!(policy.wire.dialect, Dialect::None | Dialect::RetryAfter);
        let patience = Span::from_millis(if says_what_is_left { 500 } else { 250 }).min(max_wait.scaled(0.5));
        let settled_limits = policy.operations.iter().map(|operation| {
            let is_settled = |name| operation.metered.iter().any(|cost| cost.limit == name && !cost.actual.is_empty());
            policy.limit_ids().filter(|&id| is_settled(policy.limit(id).name.as_str())).collect()
        });
        Self {
            settled_limits: settled_limits.collect(),
            pacer: Pacer::for_doors(policy, streams, patience),
            pauses: Pauses::new(policy, seed),
            keys: KeyNumbers::after(declared_keys),
            swept: (Time::EPOCH, 0),
            max_wait,
            waiting: BTreeMap::new(),
            counts: [0; 2],
            lanes: HashMap::default(),
            backlogs: HashMap::default(),
            gates: HashMap::default(),
            timers: BTreeSet::new(),
            ready: BTreeSet::new(),
            tickets: 0,
            is_closed: false,
        }
    }

    pub const fn pacer(&self) -> &Pacer {
        &self.pacer
    }

    /// With no admission, one will come from [`Scheduler::poll`].
    pub fn arrive(&mut self, now: Time, request: Request, is_batch: bool) -> (PacedCall, Option<Admission>) {
        self.tickets += 1;
        let call = PacedCall { ticket: Ticket { is_batch, number: self.tickets }, request, arrived: now };
        if let Some(limit) = self.pacer.never_fits(request) {
            return (call, Some(Admission::NeverFits(limit)));
        }
        let is_first = self.waiting.is_empty() && !self.is_closed && self.pauses.until(request) <= now;
        if is_first && self.pacer.hold(now, request, is_batch).is_none() {
            return (call, Some(self.let_go(now, &call)));
        }
        let wait = self.wait_for_newcomer(now, &call);
        if self.is_closed || self.counts[usize::from(is_batch)] >= Self::MOST_WAITING {
            return (call, Some(Admission::NoPlace(wait)));
        } else if wait > self.max_wait {
            return (call, Some(Admission::TooLate(wait)));
        }
        self.enqueue(call, now);
        (call, None)
    }

    fn let_go(&mut self, now: Time, call: &PacedCall) -> Admission {
        self.pacer.sent_by_door(now, call.request, call.ticket.is_batch);
        self.keys.sent(call.request.caller.key);
        Admission::Go
    }

    /// Forgets each key that has whole budgets, no pause, and nothing waiting or in flight. Call it often: it does
    /// the work only once there is a quarter more to look at, or after some seconds.
    pub fn forget_idle(&mut self, now: Time) {
        let (size, (last, left)) = (self.remembered(), self.swept);
        if size <= KeyNumbers::LASTING as usize || (size < left + left / 4 && now < last + Span::from_secs(5)) {
            return;
        }
        self.pacer.forget_idle(now);
        let waiting = self.waiting.values().map(|queued| queued.call.request.caller.key);
        self.keys.keep(self.pacer.holders().chain(self.pauses.forget_over(now)).chain(waiting));
        self.swept = (now, self.remembered());
    }

    fn remembered(&self) -> usize {
        self.keys.len() + self.pacer.budget_count() + self.pauses.len()
    }

    fn spenders(&self, call: &PacedCall) -> SpendingClass {
        (call.ticket.is_batch, self.pacer.claims(call.request).map(|(budget, _)| budget).collect())
    }

    /// The least that such a request would wait if it came now. Only those that spend the very same budgets count as
    /// ahead of it, since it may pass any other.
    fn wait_for_newcomer(&self, now: Time, call: &PacedCall) -> Span {
        let mut spenders = self.spenders(call);
        let mut ahead = self.backlogs.get(&spenders).cloned().unwrap_or_default();
        let from = now.max(self.pauses.until(call.request));
        let mut earliest = self.pacer.earliest(from, call.request, call.ticket.is_batch, &ahead);
        if std::mem::take(&mut spenders.0)
            && let Some(streams) = self.backlogs.get(&spenders)
        {
            ahead.resize(streams.len(), 0);
            ahead.iter_mut().zip(streams).for_each(|(units, more)| *units += more);
            earliest = earliest.max(self.pacer.earliest(from, call.request, false, &ahead));
        }
        earliest - now
    }

    fn enqueue(&mut self, call: PacedCall, not_before: Time) {
        let lane = (self.spenders(&call), self.pauses.id(call.request));
        let backlog = self.backlogs.entry(lane.0.clone()).or_insert_with(|| QueuedUnits::from_elem(0, lane.0.1.len()));
        backlog.iter_mut().zip(self.pacer.claims(call.request)).for_each(|(total, (_, units))| *total += units);
        let tickets = self.lanes.entry(lane.clone()).or_default();
        tickets.insert(call.ticket);
        self.ready.extend(tickets.first().filter(|&&first| first == call.ticket));
        self.counts[usize::from(call.ticket.is_batch)] += 1;
        self.waiting
            .insert(call.ticket.number, QueuedCall { call, lane, not_before, gate: None, wake_at: Time::NEVER });
    }

    /// Takes a request out of the queue, as when its caller has hung up. Poll afterwards.
    pub fn withdraw(&mut self, ticket: Ticket) -> Option<PacedCall> {
        self.park(ticket, None, Time::NEVER);
        let QueuedCall { call, lane, .. } = self.waiting.remove(&ticket.number)?;
        self.counts[usize::from(ticket.is_batch)] -= 1;
        if let Entry::Occupied(mut backlog) = self.backlogs.entry(lane.0.clone()) {
            let totals = backlog.get_mut();
            totals.iter_mut().zip(self.pacer.claims(call.request)).for_each(|(total, (_, units))| *total -= units);
            if totals.iter().all(|&total| total == 0) {
                backlog.remove();
            }
        }
        self.ready.remove(&ticket);
        self.ready.extend(leave(&mut self.lanes, lane, ticket));
        Some(call)
    }

    fn park(&mut self, ticket: Ticket, gate: Option<BudgetId>, wake_at: Time) {
        let Some(queued) = self.waiting.get_mut(&ticket.number) else { return };
        self.timers.remove(&(std::mem::replace(&mut queued.wake_at, wake_at), ticket));
        self.timers.extend((wake_at < Time::NEVER).then_some((wake_at, ticket)));
        let before = std::mem::replace(&mut queued.gate, gate);
        if before != gate {
            self.ready.extend(before.and_then(|gate| leave(&mut self.gates, gate, ticket)));
            if let Some(gate) = gate {
                self.gates.entry(gate).or_default().insert(ticket);
            }
        }
    }

    /// The next request that has waited and now has its answer.
    pub fn poll(&mut self, now: Time) -> Option<(PacedCall, Admission)> {
        if self.waiting.is_empty() {
            return None;
        }
        while let Some(&(at, ticket)) = self.timers.first().filter(|&&(at, _)| at <= now) {
            self.timers.remove(&(at, ticket));
            self.ready.insert(ticket);
        }
        while let Some(ticket) = self.ready.pop_first().filter(|_| !self.is_closed) {
            if let Some(told) = self.examine(now, ticket) {
                return Some(told);
            }
        }
        // At the close the last go first, so that each is told how long those before it would have taken.
        let next = if self.is_closed { self.waiting.last_key_value() } else { self.waiting.first_key_value() };
        let call = next.map(|(_, queued)| queued.call).filter(|call| self.is_closed || self.deadline(call) <= now)?;
        self.withdraw(call.ticket);
        let wait = self.wait_for_newcomer(now, &call);
        Some((call, if self.is_closed { Admission::NoPlace(wait) } else { Admission::TooLate(wait) }))
    }

    fn deadline(&self, call: &PacedCall) -> Time {
        call.arrived + self.max_wait
    }

    fn examine(&mut self, now: Time, ticket: Ticket) -> Option<(PacedCall, Admission)> {
        let QueuedCall { call, ref lane, not_before, gate, .. } = *self.waiting.get(&ticket.number)?;
        if self.lanes.get(lane).and_then(BTreeSet::first) != Some(&ticket) {
            // A retry has come back ahead of it.
            self.park(ticket, None, Time::NEVER);
            return None;
        }
        let has_earlier =
            |budget: &BudgetId| self.gates.get(budget).and_then(BTreeSet::first).is_some_and(|&first| first < ticket);
        let from = not_before.max(self.pauses.until(call.request));
        let (gate, wake_at) = if from > now {
            (None, from)
        } else if let Some(budget) = gate.into_iter().chain(lane.0.1.iter().copied()).find(has_earlier) {
            (Some(budget), Time::NEVER)
        } else if let Some((budget, until)) = self.pacer.hold(now, call.request, ticket.is_batch) {
            (Some(budget), until)
        } else {
            self.withdraw(ticket);
            return Some((call, self.let_go(now, &call)));
        };
        let earliest = self.pacer.earliest(from.max(now), call.request, ticket.is_batch, &[]);
        if earliest > self.deadline(&call) {
            self.withdraw(ticket);
            return Some((call, Admission::TooLate(earliest - now)));
        }
        self.park(ticket, gate, wake_at);
        None
    }

    /// An attempt's answer has begun, or there will be none. Follow it with [`Scheduler::ended`].
    pub fn answered(&mut self, call: &PacedCall, attempt: &Attempt, headers: Option<&HeaderMap>) {
        self.give_back(attempt.answered, Request { status: attempt.status, ..call.request }, attempt.outcome, false);
        for (budget, _) in self.pacer.claims(call.request).filter(|_| !self.gates.is_empty()) {
            // What its headers say may let them go, even where its units are still held.
            self.ready.extend(self.gates.get(&budget).and_then(BTreeSet::first));
        }
        self.pacer.heard(call.request, attempt, headers);
        if attempt.outcome == Outcome::Refused {
            self.pauses.refused(call.request, attempt);
        }
    }

    /// The answer is over, and the call's cost is settled. Poll afterwards.
    pub fn ended(&mut self, now: Time, call: &PacedCall, outcome: Outcome) {
        self.give_back(now, call.request, outcome, true);
        self.keys.ended(call.request.caller.key);
    }

    fn give_back(&mut self, now: Time, request: Request, outcome: Outcome, is_end: bool) {
        let settled = request.operation.map_or(&[][..], |operation| &self.settled_limits[operation.index()]);
        self.pacer.answered_in_part(now, request, outcome, (is_end, settled), |budget| {
            self.ready.extend(self.gates.get(&budget).and_then(BTreeSet::first));
        });
    }

    /// Puts a refused request back in its place, or says how long its caller must wait before trying again.
    pub fn retry(&mut self, call: PacedCall, refusal: &Attempt) -> Result<(), Span> {
        let now = refusal.answered;
        match self
            .pauses
            .retry_at(refusal)
            .filter(|_| !self.is_closed && self.pauses.until(call.request) <= self.deadline(&call))
        {
            // The backoff's random part is no reason to give a call up.
            Some((least, with_jitter)) if least <= self.deadline(&call) => {
                self.enqueue(call, with_jitter.min(self.deadline(&call)));
                Ok(())
            }
            _ => Err(self.wait_for_newcomer(now, &call)),
        }
    }

    /// Puts back a read that met a closing connection, unless that is too late.
    pub fn resend(&mut self, call: PacedCall, now: Time) -> bool {
        let is_in_time = !self.is_closed && now <= self.deadline(&call);
        if is_in_time {
            self.enqueue(call, now);
        }
        is_in_time
    }

    /// Nothing more is let go. Poll for those that were waiting.
    pub const fn close(&mut self) {
        self.is_closed = true;
    }

    /// When to poll again if nothing else happens first.
    pub fn next_wake(&self) -> Time {
        let deadline = self.waiting.first_key_value().map(|(_, queued)| self.deadline(&queued.call));
        deadline.into_iter().chain(self.timers.first().map(|&(at, _)| at)).min().unwrap_or(Time::NEVER)
    }
}

/// Takes a ticket out of one of several queues, and gives the one that has moved to its front.
fn leave<K: Eq + Hash>(queues: &mut HashMap<K, BTreeSet<Ticket>>, key: K, ticket: Ticket) -> Option<Ticket> {
    let Entry::Occupied(mut queue) = queues.entry(key) else { return None };
    queue.get_mut().remove(&ticket);
    let first = queue.get().first().copied();
    if first.is_none() {
        queue.remove();
    }
    first.filter(|&first| first > ticket)
}
