//! One job's calls that have not ended yet.

use std::collections::VecDeque;

use super::Call;
use super::lanes::Lanes;
use crate::engine::share::Share;
use crate::model::attempt::{JobId, KeyId};
use crate::model::policy::OperationId;
use crate::model::time::{Rate, Span, Time};
use crate::model::workload::{Arrival, Arrivals, ClientKind, Job, Order, Pace, Traffic, Workload};

/// A job's first tries and its retries queue apart, since a full batch can start only the latter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum QueueKind {
    Retry,
    First,
}

/// A step of a batch, or an operation of a stream's mix.
#[derive(Clone, Debug)]
pub struct Slot {
    pub operation: OperationId,
    pub offered: u64,
    /// Offered and not ended.
    pub left: u64,
    /// Attempted and not ended.
    pub open: u32,
    pub pace: Option<Rate>,
    pub next_at: Time,
    /// Its calls' ordinals stay below this: a step's size, or the ids that a stream has to delete.
    pub most_calls: u64,
    /// The id of a step's first call.
    first_id: u64,
    /// Whether it starts with the step before it.
    alongside: bool,
}

#[derive(Clone, Debug)]
pub enum Source {
    Stream {
        arrivals: Box<Arrivals>,
        next: Option<Arrival>,
        /// If it offers calls for as long as the batches last: how long it does regardless.
        endless_after: Option<Span>,
    },
    Batch {
        order: Order,
        /// By lane: the ordinal of its next call. A batch's calls exist only once they are sent.
        ordinals: Vec<u64>,
    },
}

#[derive(Clone, Debug)]
pub struct JobState {
    pub id: JobId,
    pub source: Source,
    pub slots: Vec<Slot>,
    /// The slots from here on are later steps and the login. Their calls queue as retries do, ahead of new work.
    pub entries: usize,
    pub pace: Pace,
    pub is_compliant: bool,
    pub concurrency: u32,
    pub in_flight: u32,
    /// Attempted and not ended.
    pub open: u32,
    /// The next turn of its own pace, and the last that a wake-up was set for.
    pub next_at: Time,
    pub woken_at: Time,
    /// When its pace would have had room for all that it has sent, and how far ahead of that a burst may be.
    pub paced_until: Time,
    pub head_start: Span,
    first_key: u32,
    keys: usize,
    /// By [`Line`], then by lane. Filled as they are needed.
    queues: [Vec<VecDeque<Call>>; 2],
    lanes: [Lanes; 2],
    turns: u64,
    /// The steps of a batch that have been opened, and how many of those have calls left.
    opened: usize,
    active: u32,
}

impl JobState {
    pub fn new(id: JobId, workload: &Workload, share: &Share, start: Time) -> Self {
        let job = workload.job(id);
        let mut state = Self {
            id,
            source: source(id, job, workload),
            slots: job.operations().into_iter().map(Slot::new).collect(),
            entries: job.entries().len(),
            pace: job.pace,
            is_compliant: job.client == ClientKind::Compliant,
            concurrency: share.concurrency(id.index(), job.concurrency),
            in_flight: 0,
            open: 0,
            next_at: Time::EPOCH,
            woken_at: Time::EPOCH,
            paced_until: Time::EPOCH,
            head_start: if let Pace::Rate(pace) = job.pace { pace.time_for(job.pace_burst - 1) } else { Span::ZERO },
            first_key: job.keys.start,
            keys: job.keys.len(),
            queues: Default::default(),
            lanes: Default::default(),
            turns: 0,
            opened: 0,
            active: 0,
        };
        if let Traffic::Batch(batch) = &job.traffic {
            let mut first_id = 0;
            for (slot, step) in state.slots.iter_mut().zip(&batch.steps) {
                (slot.pace, slot.most_calls, slot.first_id) = (step.pace, step.calls, first_id);
                slot.alongside = step.alongside || batch.order == Order::Parallel;
                first_id += step.calls;
            }
            state.next_at = start + batch.start;
            state.slots[state.entries..].iter_mut().for_each(|slot| slot.most_calls = 0);
            state.deal_batch(share);
        }
        state
    }

    /// Keys take a batch's calls in turn.
    fn deal_batch(&mut self, share: &Share) {
        let keys = self.keys as u64;
        let first_ordinals = (0..self.slots.len() * self.keys).map(|lane| {
            let (slot, key) = self.place_of(lane);
            let turn = (u64::from(key.0 - self.first_key) + keys - self.slots[slot].first_id % keys) % keys;
            if share.has_key(key) { turn } else { u64::MAX }
        });
        let first_ordinals = first_ordinals.collect();
        let Source::Batch { ordinals, .. } = &mut self.source else { return };
        *ordinals = first_ordinals;
        for lane in 0..self.slots.len() * self.keys {
            let calls = self.waiting(QueueKind::First, lane);
            let slot = &mut self.slots[lane / self.keys];
            slot.offered += calls;
            slot.left += calls;
        }
        self.open_next_steps();
    }

    fn open_next_steps(&mut self) {
        while self.active == 0 && self.opened < self.slots.len() {
            let others = self.slots[self.opened + 1..].iter().take_while(|slot| slot.alongside).count();
            let steps = self.opened..self.opened + 1 + others;
            self.opened = steps.end;
            self.active = self.slots[steps.clone()].iter().filter(|slot| slot.left > 0).count() as u32;
            for key in 0..self.keys {
                steps.clone().for_each(|slot| self.enlist(QueueKind::First, slot * self.keys + key));
            }
        }
    }

    pub const fn is_batch(&self) -> bool {
        matches!(self.source, Source::Batch { .. })
    }

    pub fn lane_count(&self) -> usize {
        self.slots.len() * self.keys
    }

    /// A lane's slot and key.
    pub const fn place_of(&self, lane: usize) -> (usize, KeyId) {
        (lane / self.keys, KeyId(self.first_key + (lane % self.keys) as u32))
    }

    pub const fn lanes(&mut self, line: QueueKind) -> &mut Lanes {
        &mut self.lanes[line as usize]
    }

    fn waiting(&self, line: QueueKind, lane: usize) -> u64 {
        match &self.source {
            Source::Batch { ordinals, .. } if line == QueueKind::First => {
                self.slots[lane / self.keys].most_calls.saturating_sub(ordinals[lane]).div_ceil(self.keys as u64)
            }
            _ => self.queues[line as usize].get(lane).map_or(0, VecDeque::len) as u64,
        }
    }

    /// Gives a lane a turn if it has calls: queued calls go oldest first, and a batch's lanes go round.
    pub fn enlist(&mut self, line: QueueKind, lane: usize) {
        let order = match self.queues[line as usize].get(lane).and_then(VecDeque::front) {
            Some(call) => call.id,
            None if self.waiting(line, lane) > 0 => self.turns,
            None => return,
        };
        self.turns += 1;
        self.lanes(line).enlist(lane, order);
    }

    pub fn queue(&mut self, call: Call) {
        let is_new = call.attempts == 0 && usize::from(call.slot) < self.entries;
        let line = if is_new { QueueKind::First } else { QueueKind::Retry };
        let lane = usize::from(call.slot) * self.keys + (call.key.0 - self.first_key) as usize;
        let queues = &mut self.queues[line as usize];
        if queues.len() <= lane {
            queues.resize_with(lane + 1, VecDeque::new);
        }
        queues[lane].push_back(call);
        if queues[lane].len() == 1 {
            self.enlist(line, lane);
        }
    }

    /// The next queued call of a lane.
    pub fn pop(&mut self, line: QueueKind, lane: usize) -> Option<Call> {
        self.queues[line as usize].get_mut(lane)?.pop_front()
    }

    /// The call that a lane would send next.
    pub fn peek(&self, line: QueueKind, lane: usize, now: Time) -> Option<Call> {
        let queued = self.queues[line as usize].get(lane).and_then(VecDeque::front);
        let Source::Batch { ordinals, .. } = &self.source else { return queued.copied() };
        let ((slot, key), ordinal) = (self.place_of(lane), ordinals[lane]);
        let Slot { operation, first_id, .. } = self.slots[slot];
        let id = first_id.checked_add(ordinal)?;
        let fresh = Call { job: self.id, slot: slot as u16, operation, key, id, ordinal, scheduled: now, attempts: 0 };
        Some(queued.copied().unwrap_or(fresh))
    }

    /// The next of a batch's calls that have not been started, scheduled for `now`, and how many it stands for:
    /// one, or with `all` the whole rest of the lane.
    pub fn start(&mut self, lane: usize, now: Time, all: bool) -> Option<(Call, u64)> {
        let (waiting, (slot, key)) = (self.waiting(QueueKind::First, lane), self.place_of(lane));
        let Source::Batch { ordinals, .. } = &mut self.source else { return None };
        let (ordinal, count) = (ordinals[lane], if all { waiting } else { waiting.min(1) });
        ordinals[lane] += count * self.keys as u64;
        let Slot { operation, first_id, .. } = self.slots[slot];
        let call = || Call {
            job: self.id,
            slot: slot as u16,
            operation,
            key,
            id: first_id + ordinal,
            ordinal,
            scheduled: now,
            attempts: 0,
        };
        (count > 0).then(|| (call(), count))
    }

    /// Whether a step that could be asleep in its retries already has its part of the job's places.
    /// Without this, one refused step would come to hold them all and stall the others.
    pub fn has_its_share(&self, slot: usize) -> bool {
        if !matches!(self.source, Source::Batch { order: Order::Parallel, .. }) || self.pace == Pace::Budget {
            return false;
        }
        self.slots[slot].open >= self.concurrency.div_ceil(self.active.max(1))
    }

    pub fn ended(&mut self, call: &Call, count: u64) {
        let slot = &mut self.slots[usize::from(call.slot)];
        slot.left -= count;
        if call.attempts > 0 {
            slot.open -= 1;
            self.open -= 1;
        }
        if slot.left == 0 && self.is_batch() && usize::from(call.slot) < self.opened {
            self.active -= 1;
            self.open_next_steps();
        }
    }

    /// Forgets whose turn it is, once every queue has been emptied.
    pub fn clear_turns(&mut self) {
        self.lanes = Default::default();
    }
}

impl Slot {
    const fn new(operation: OperationId) -> Self {
        Self {
            operation,
            offered: 0,
            left: 0,
            open: 0,
            pace: None,
            next_at: Time::EPOCH,
            most_calls: u64::MAX,
            first_id: 0,
            alongside: false,
        }
    }
}

fn source(id: JobId, job: &Job, workload: &Workload) -> Source {
    match &job.traffic {
        Traffic::Batch(batch) => Source::Batch { order: batch.order, ordinals: Vec::new() },
        Traffic::Stream(stream) => {
            let length = workload.length_of(stream);
            let arrivals = Box::new(Arrivals::new(stream, id, job.keys.clone(), length, workload.seed));
            Source::Stream { arrivals, next: None, endless_after: length.is_none().then(|| stream.staged_length()) }
        }
    }
}
