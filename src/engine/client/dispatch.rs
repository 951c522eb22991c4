//! Choosing the next attempt: streams' arrivals, and all that can hold a call back.

use super::agenda::{Reason, Wake};
use super::job::{QueueKind, Source};
use super::lanes::Gate;
use super::{Call, Client, Dispatch};
use crate::engine::limiter::Request;
use crate::model::attempt::Ending;
use crate::model::time::Time;
use crate::model::workload::Pace;

/// What stands between a lane and the wire.
enum Obstacle {
    Gate(Gate, Time),
    Capped,
    /// Its key is paused for longer than the client will wait.
    LongWait,
    /// Its next call costs more than a budget holds.
    TooCostly,
}

impl Client {
    /// Sets the wake-up for a stream's next call.
    pub(super) fn await_arrival(&mut self, place: usize) {
        let job = &mut self.jobs[place];
        let Source::Stream { arrivals, next, .. } = &mut job.source else { return };
        // With no place in flight, none of the job's keys is in this share.
        *next =
            if job.concurrency == 0 { None } else { arrivals.find(|call| self.share.has_call(call.key, call.call)) };
        if let Some(arrival) = next {
            self.agenda.set(Wake { at: self.start + arrival.offset, job: place, reason: Reason::Arrival });
        }
    }

    /// Offers a stream's call that has come due.
    pub(super) fn arrive(&mut self, place: usize, now: Time) {
        let job = &mut self.jobs[place];
        let Source::Stream { next: Some(arrival), .. } = job.source else { return };
        let slot = &mut job.slots[arrival.choice];
        slot.offered += 1;
        slot.left += 1;
        self.stream_calls_left += 1;
        let call = Call {
            job: job.id,
            id: arrival.call,
            slot: arrival.choice as u16,
            ordinal: arrival.ordinal,
            operation: slot.operation,
            key: arrival.key,
            scheduled: self.start + arrival.offset,
            attempts: 0,
        };
        if call.ordinal >= slot.most_calls {
            self.withheld.for_lack_of_ids += 1;
            self.end(&call, 1, Ending::Unsent, now);
        } else if self.stream_calls_left > Self::MOST_WAITING {
            self.withheld.by_full_queue += 1;
            self.end(&call, 1, Ending::Unsent, now);
        } else {
            job.queue(call);
        }
        self.await_arrival(place);
    }

    /// One job's next attempt, retries first.
    pub(super) fn dispatch(&mut self, place: usize, now: Time) -> Option<Dispatch> {
        let job = &mut self.jobs[place];
        if job.in_flight >= job.concurrency {
            return None;
        }
        if job.next_at > now {
            if std::mem::replace(&mut job.woken_at, job.next_at) != job.next_at {
                self.agenda.set(Wake { at: job.next_at, job: place, reason: Reason::Pace });
            }
            return None;
        }
        self.next_in(place, QueueKind::Retry, now).or_else(|| {
            let job = &self.jobs[place];
            let is_full = job.is_batch() && job.open >= job.concurrency;
            if is_full { None } else { self.next_in(place, QueueKind::First, now) }
        })
    }

    fn next_in(&mut self, place: usize, line: QueueKind, now: Time) -> Option<Dispatch> {
        loop {
            let turn = self.jobs[place].lanes(line).next()?;
            let obstacle = (self.obstacle(place, line, turn.lane, now))
                .or_else(|| Some(Obstacle::Gate(self.await_login(place, turn.lane, now)?, Time::NEVER)));
            let lanes = self.jobs[place].lanes(line);
            if let Some(Obstacle::Gate(gate, at)) = obstacle {
                if lanes.hold(turn, gate) {
                    self.agenda.set(Wake { at, job: place, reason: Reason::Gate(line, gate) });
                }
                continue;
            }
            lanes.pass(turn);
            match obstacle {
                Some(Obstacle::Capped) => {
                    self.withheld.by_cap += self.give_up(place, line, turn.lane, Ending::Unsent, now)
                }
                Some(Obstacle::TooCostly) => {
                    let job = &mut self.jobs[place];
                    let call = job.pop(line, turn.lane).or_else(|| Some(job.start(turn.lane, now, false)?.0))?;
                    job.enlist(line, turn.lane);
                    self.withheld.by_cost += 1;
                    self.end(&call, 1, Ending::Unsent, now);
                }
                Some(_) => self.withheld.by_long_wait += self.give_up(place, line, turn.lane, Ending::Abandoned, now),
                None => return self.send(place, line, turn.lane, now),
            }
        }
    }

    fn obstacle(&mut self, place: usize, line: QueueKind, lane: usize, now: Time) -> Option<Obstacle> {
        let Some(cost) = self.next_cost(place, line, lane, now) else { return Some(Obstacle::TooCostly) };
        let job = &self.jobs[place];
        let (index, key) = job.place_of(lane);
        let slot = &job.slots[index];
        let kind = self.kinds[slot.operation.index()];
        if line == QueueKind::First && self.caps.iter().any(|cap| cap.calls == 0 && cap.covers(kind)) {
            return Some(Obstacle::Capped);
        }
        let key_at = self.conduct.next_at(key);
        if job.is_compliant && key_at > now {
            let is_too_long = self.conduct.is_too_long(key_at - now);
            return Some(if is_too_long { Obstacle::LongWait } else { Obstacle::Gate(Gate::Key(key), key_at) });
        }
        if slot.next_at > now {
            return Some(Obstacle::Gate(Gate::StepPace(index), slot.next_at));
        }
        if line == QueueKind::First && job.has_its_share(index) {
            return Some(Obstacle::Gate(Gate::StepShare(place, index), Time::NEVER));
        }
        let request = Request { cost, ..Request::new(self.callers[key.index()], Some(slot.operation)) };
        let (budget, until) = (job.pace == Pace::Budget).then(|| self.pacer.hold(now, request, job.is_batch()))??;
        Some(Obstacle::Gate(Gate::Budget(budget), until))
    }

    fn send(&mut self, place: usize, line: QueueKind, lane: usize, now: Time) -> Option<Dispatch> {
        let job = &mut self.jobs[place];
        let due = self.cause.max(job.next_at).max(job.slots[job.place_of(lane).0].next_at).min(now);
        let mut call = job.pop(line, lane).or_else(|| Some(job.start(lane, due, false)?.0))?;
        job.enlist(line, lane);
        call.attempts += 1;
        job.in_flight += 1;
        let slot = &mut job.slots[usize::from(call.slot)];
        if line == QueueKind::First {
            job.open += 1;
            slot.open += 1;
            let kind = self.kinds[call.operation.index()];
            self.caps.iter_mut().filter(|cap| cap.covers(kind)).for_each(|cap| cap.calls -= 1);
        }
        // Counting from the due time keeps a timer's lateness from slowing the pace.
        if let Some(pace) = slot.pace {
            slot.next_at = due + pace.time_for(1);
        }
        if let Pace::Rate(pace) = job.pace {
            job.paced_until = job.paced_until.max(due) + pace.time_for(1);
            job.next_at = job.paced_until - job.head_start;
        }
        let dispatch =
            Dispatch { call, caller: self.callers[call.key.index()], due, sent: now, cost: self.cost_of(&call) };
        self.conduct.sent(now, call.key);
        self.pacer.sent(due, dispatch.request());
        Some(dispatch)
    }
}
