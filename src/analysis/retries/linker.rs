//! Recognises retries in a source that does not know its calls, in fixed memory.
//!
//! A retry repeats a request that was refused or failed and is not yet resolved. A poller repeats
//! successes, and the next page differs in a field that is no timestamp.

use super::print::RequestPrint;
use super::{EXPECTED_FOR, IN_FLIGHT, Link, Lookalikes, Resemblance, binding_wait, invites_retry};
use crate::model::attempt::{Attempt, CallRef, Idempotency, KeyId, Vantage};
use crate::model::hash::hash;
use crate::model::time::{Span, Time};

/// Each table has this many places, and a newcomer takes the place over.
const PLACES: usize = 1 << 13;

const fn place(hash: u64) -> usize {
    hash as usize % PLACES
}

/// A call whose last attempt invites a retry.
#[derive(Clone, Copy)]
struct Open {
    call: CallRef,
    look: RequestPrint,
    key: KeyId,
    idempotency: Idempotency,
    has_payload: bool,
    answered: Time,
    wait_ends: Time,
    /// Other calls are known to look the same.
    has_twins: bool,
}

/// Gives each attempt its call.
pub struct Linker {
    precision: Span,
    /// Each at the place of its `Idempotency-Key` or, with none, of its key and look.
    open: Vec<Option<Open>>,
    /// Places in `open`, by the other things that a retry may have in common with its call.
    by_likeness: Vec<u16>,
    /// The key and look of recent calls.
    seen: Vec<u64>,
    /// No open call is expected back after this.
    expects_until: Time,
    calls: u64,
    repeated_calls: u64,
}

impl Linker {
    pub fn new(vantage: Vantage) -> Self {
        Self {
            precision: vantage.precision,
            open: vec![None; PLACES],
            by_likeness: vec![0; PLACES],
            seen: vec![0; PLACES],
            expects_until: Time::EPOCH,
            calls: 0,
            repeated_calls: 0,
        }
    }

    /// Sets `attempt.call`. Give it each attempt once its outcome is known, in the order that the judge gets them.
    pub fn link(&mut self, attempt: &mut Attempt, look: RequestPrint) {
        let key = attempt.caller.key;
        let own = hash((key, look.whole));
        let earlier = (attempt.sent <= self.expects_until).then(|| self.take_earlier(attempt, look, own)).flatten();
        let (call, has_twins) = match earlier {
            Some(open) => {
                let certain = self.resemblance(&open, attempt, look).is_certain();
                (CallRef { id: open.call.id, attempt: open.call.attempt.saturating_add(1), certain }, open.has_twins)
            }
            None => {
                let has_twins = std::mem::replace(&mut self.seen[place(own)], own) == own;
                self.calls += 1;
                self.repeated_calls += u64::from(has_twins);
                (CallRef { id: self.calls, attempt: 1, certain: true }, has_twins)
            }
        };
        attempt.call = Some(call);
        if invites_retry(attempt) {
            let Attempt { answered, idempotency, .. } = *attempt;
            let wait_ends = answered + binding_wait(attempt).unwrap_or_default();
            let has_payload = attempt.has_payload == Some(true);
            let at = place(if let Idempotency::Key(value) = idempotency { value } else { own });
            self.open[at] = Some(Open { call, look, key, idempotency, has_payload, answered, wait_ends, has_twins });
            for likeness in [own, look.whole, look.route] {
                self.by_likeness[place(likeness)] = at as u16;
            }
            self.expects_until = self.expects_until.max(wait_ends + EXPECTED_FOR);
        }
    }

    /// The same for a log's row, which may name its call outright.
    pub fn link_logged(&mut self, attempt: &mut Attempt, link: Link) {
        match link {
            Link::Stated(call) => attempt.call = Some(call),
            Link::Looks(look) => {
                // One job does not retry another's call.
                let job = hash(attempt.job);
                self.link(attempt, RequestPrint { route: look.route ^ job, whole: look.whole ^ job, ..look });
            }
        }
    }

    fn take_earlier(&mut self, attempt: &Attempt, look: RequestPrint, own: u64) -> Option<Open> {
        let key = attempt.caller.key;
        let mut take = |at: usize, fits: &dyn Fn(&Open) -> bool| {
            self.open[at].take_if(|open| {
                let is_in_time =
                    open.answered <= attempt.sent + self.precision && attempt.sent <= open.wait_ends + EXPECTED_FOR;
                is_in_time && open.look.route == look.route && fits(open)
            })
        };
        let alike = |likeness| usize::from(self.by_likeness[place(likeness)]);
        let looks_the_same = |open: &Open| open.key == key && open.look.whole == look.whole;
        let same_idempotency_key = match attempt.idempotency {
            Idempotency::Key(value) => take(place(value), &|open| open.idempotency == attempt.idempotency),
            Idempotency::Missing | Idempotency::Unknown => take(place(own), &looks_the_same),
        };
        same_idempotency_key
            // Among twins, another Idempotency-Key is simply another write.
            .or_else(|| take(alike(own), &|open| looks_the_same(open) && !open.has_twins))
            .or_else(|| {
                let is_emptied = attempt.has_payload == Some(false);
                is_emptied.then(|| take(alike(look.route), &|open| open.key == key && open.has_payload)).flatten()
            })
            .or_else(|| {
                let is_new_here = look.is_distinctive && self.seen[place(own)] != own;
                let is_moved =
                    |open: &Open| open.look.whole == look.whole && !open.has_twins && attempt.sent < open.wait_ends;
                is_new_here.then(|| take(alike(look.whole), &is_moved)).flatten()
            })
    }

    fn resemblance(&self, open: &Open, attempt: &Attempt, look: RequestPrint) -> Resemblance {
        let is_unchanged = open.idempotency == attempt.idempotency && open.look.whole == look.whole;
        let (sent, wait_ends) = (attempt.sent + self.precision, open.wait_ends);
        let alone = Resemblance { lookalikes: Lookalikes::Unlikely, is_unchanged, sent, wait_ends };
        if matches!(attempt.idempotency, Idempotency::Key(_)) && open.idempotency == attempt.idempotency {
            // Some clients send one key with every call.
            return Resemblance { is_unchanged: is_unchanged || attempt.has_payload == Some(false), ..alone };
        }
        let is_repetitive_source = self.repeated_calls * 2 > self.calls;
        let is_same_connection = look.connection.is_some() && look.connection == open.look.connection;
        let was_under_way = !is_same_connection && attempt.sent < open.answered + IN_FLIGHT;
        let stands_out = open.key == attempt.caller.key
            && open.look.is_distinctive
            && !(open.has_twins || is_repetitive_source || was_under_way);
        if stands_out { alone } else { Resemblance { lookalikes: Lookalikes::Possible, ..alone } }
    }
}
