//! Takes a flow from each call to the next. A flow holds its first call's place in its job until it is over.

use foldhash::HashMap;

use super::{Call, Client};
use crate::model::attempt::{CallEnd, Ending, JobId};
use crate::model::policy::{Follow, OperationId, Policy};
use crate::model::time::Time;
use crate::model::workload::{Carried, Job, Workload};

/// A later call's id is that of its flow's first, and this for each call before it. So shards need not agree on any.
const ID_STEP: u64 = 1_000_000_000_000;

impl Call {
    /// The same for all calls of one flow.
    pub const fn flow(&self) -> (JobId, u64) {
        (self.job, self.id % ID_STEP)
    }
}

/// Where a success in one slot leads.
#[derive(Clone, Debug)]
struct NextSlots {
    next: Option<u16>,
    /// For a list: the slot of its later pages.
    pages: Option<(u16, Follow)>,
}

#[derive(Clone, Debug)]
struct OpenFlow {
    first: Call,
    /// Of the current step, before the current call.
    pages: u64,
    /// `None` where no answer is read, as in a plan.
    carried: Option<Carried>,
}

#[derive(Clone, Debug)]
pub struct Flows {
    /// By job, then by slot.
    next_slots: Vec<Vec<NextSlots>>,
    open: HashMap<(JobId, u64), OpenFlow>,
}

impl Flows {
    pub fn new(policy: &Policy, workload: &Workload) -> Self {
        Self { next_slots: workload.jobs.iter().map(|job| next_slots(policy, job)).collect(), open: HashMap::default() }
    }
}

fn next_slots(policy: &Policy, job: &Job) -> Vec<NextSlots> {
    let of = |(slot, operation): (usize, OperationId)| NextSlots {
        next: None,
        pages: policy.operation(operation).follow.clone().map(|follow| (slot as u16, follow)),
    };
    let mut next_slots: Vec<_> = job.operations().into_iter().enumerate().map(of).collect();
    let mut last: Vec<usize> = (0..job.entries().len()).collect();
    for (step, slot) in job.later.iter().zip(last.len()..) {
        let before = std::mem::replace(&mut last[step.entry], slot);
        if step.is_rest_of_list {
            next_slots[before].pages = next_slots[slot].pages.clone();
        } else {
            next_slots[before].next = Some(slot as u16);
            next_slots[step.entry].next.get_or_insert(slot as u16);
        }
    }
    next_slots
}

impl Client {
    /// What the earlier calls of its flow learned.
    pub fn carried(&self, call: &Call) -> Option<&Carried> {
        self.flows.open.get(&call.flow())?.carried.as_ref()
    }

    /// For a driver to add what an answer said, before [`Client::answered`].
    pub fn carried_mut(&mut self, call: &Call) -> &mut Carried {
        let begun = OpenFlow { first: *call, pages: 0, carried: None };
        self.flows.open.entry(call.flow()).or_insert(begun).carried.get_or_insert_default()
    }

    /// Offers the call that follows one that has ended. If there is none, gives the flow's first call.
    pub(super) fn go_on(&mut self, call: &Call, count: u64, ending: Ending, now: Time) -> Option<Call> {
        let place = self.places[call.job.index()];
        if self.jobs[place].slots.len() == self.jobs[place].entries && self.flows.open.is_empty() {
            return Some(*call);
        } else if self.is_login(call) {
            self.login_ended(call, ending, now);
            return None;
        }
        let begun = OpenFlow { first: *call, pages: 0, carried: None };
        let mut flow = self.flows.open.remove(&call.flow()).unwrap_or(begun);
        (flow.first.attempts, flow.pages) = (flow.first.attempts.max(call.attempts), flow.pages + 1);
        let NextSlots { next, pages } = &self.flows.next_slots[call.job.index()][usize::from(call.slot)];
        let has_more = |(_, follow): &&(u16, Follow)| {
            let is_offered =
                flow.carried.as_ref().map_or(flow.pages < follow.expected_pages, |own| own.next_page.is_some());
            ending == Ending::Succeeded && is_offered && follow.most_pages.is_none_or(|most| flow.pages < most)
        };
        let page = pages.as_ref().filter(has_more).map(|&(slot, _)| slot);
        if page.is_none() {
            flow.pages = 0;
            flow.carried.iter_mut().for_each(Carried::leave_list);
        }
        let (mut next, mut goes_on) = (page.or(*next), ending == Ending::Succeeded && !self.is_over(place));
        while let Some(slot) = next {
            let state = &mut self.jobs[place].slots[usize::from(slot)];
            state.offered += count;
            let later =
                Call { id: call.id + ID_STEP, slot, operation: state.operation, scheduled: now, attempts: 0, ..*call };
            if goes_on && self.may_start(place, &later) {
                self.flows.open.insert(call.flow(), flow);
                self.jobs[place].queue(later);
                return None;
            }
            self.withheld.by_failed_step += u64::from(matches!(ending, Ending::Failed | Ending::Abandoned));
            self.ended.push(CallEnd {
                job: call.job,
                key: call.key,
                operation: Some(later.operation),
                scheduled: now,
                ended: now,
                ending: Ending::Unsent,
                count,
                has_waited: false,
            });
            (next, goes_on) = (self.flows.next_slots[call.job.index()][usize::from(slot)].next, false);
        }
        Some(flow.first)
    }

    /// Counts a later call against the caps, if they and its ids allow it.
    fn may_start(&mut self, place: usize, call: &Call) -> bool {
        let (job, kind) = (&self.jobs[place], self.kinds[call.operation.index()]);
        if !job.is_batch() && call.ordinal >= job.slots[usize::from(call.slot)].most_calls {
            self.withheld.for_lack_of_ids += 1;
            return false;
        } else if self.caps.iter().any(|cap| cap.calls == 0 && cap.covers(kind)) {
            self.withheld.by_cap += 1;
            return false;
        }
        self.caps.iter_mut().filter(|cap| cap.covers(kind)).for_each(|cap| cap.calls -= 1);
        true
    }
}
