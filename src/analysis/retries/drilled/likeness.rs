//! How like an earlier request a later one is.

use super::ProgramRequest;
use super::baseline::{Baseline, Prints, Sameness};

/// Why a later request may be the retry of an earlier one, the best reason first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likeness {
    IdempotencyKey,
    Same(Sameness),
    /// It holds the same records in a smaller or a larger batch.
    Regrouped,
    /// The body is gone, as when a stream is read twice.
    Emptied,
    /// The program never sends this unprovoked, and it differs in one field, such as a count of tries.
    Near,
    /// The program never sends this unprovoked, and it goes to the same place.
    Novel,
}

/// How a drilled call came back and was served.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Return {
    /// The call itself, or the next poll.
    Whole,
    /// Its content, in other requests.
    InParts,
    /// Either it or the next call like it. Only the count of calls in a whole run can tell.
    Twin,
}

impl Likeness {
    pub const fn sameness(self) -> Option<Sameness> {
        if let Self::Same(level) = self { Some(level) } else { None }
    }

    /// Whether another call could be this alike, if some are known to be the same at `twin_level`.
    pub fn may_be_twin(self, twin_level: Option<Sameness>) -> bool {
        self.sameness().zip(twin_level).is_some_and(|(level, twin_level)| twin_level <= level)
    }

    /// How a request this alike brings a drilled call back, as far as can be told when it arrives. `concurrent` is the
    /// sameness of the most like request that came while an answer was held.
    pub fn on_arrival(
        self,
        twin_level: Option<Sameness>,
        concurrent: Option<Sameness>,
        is_write: bool,
    ) -> Option<Return> {
        match self {
            // Among calls that run side by side and differ only in an id, the id must be the same.
            Self::Same(level) if level > Sameness::Exact && self.may_be_twin(concurrent) => None,
            Self::Same(level) if self.may_be_twin(twin_level) && (is_write || level == Sameness::Masked) => {
                Some(Return::Twin)
            }
            Self::Regrouped => Some(Return::InParts),
            Self::Novel => None,
            _ => Some(Return::Whole),
        }
    }
}

/// `is_familiar` says that the undisturbed runs show this part of the job, so that a request they lack was provoked.
pub fn likeness(
    baseline: &Baseline,
    (earlier, before): (&ProgramRequest, Prints),
    (later, now): (&ProgramRequest, Prints),
    is_familiar: bool,
) -> Option<Likeness> {
    if (earlier.content.route, earlier.operation) != (later.content.route, later.operation) {
        return None;
    }
    let sameness = before.sameness(now);
    if sameness.is_none_or(|level| level == Sameness::Masked) && is_regrouped(baseline, earlier, later) {
        return Some(Likeness::Regrouped);
    }
    let is_keyed_alike = earlier.idempotency.key().is_some() && earlier.idempotency == later.idempotency;
    if is_keyed_alike && !baseline.shares_idempotency_keys {
        return Some(Likeness::IdempotencyKey);
    }
    if let Some(level) = sameness {
        return Some(Likeness::Same(level));
    }
    let only_in = |one, other: &ProgramRequest| {
        baseline.masked(one).filter(|field| !other.content.fields.contains(field)).count()
    };
    match baseline.is_novel(now) {
        true if earlier.content.has_payload && !later.content.has_payload => Some(Likeness::Emptied),
        // A batch of other records is the next batch, wherever a split has moved its edges.
        true if is_familiar && own_records(baseline, later).all(|record| earlier.content.has(record)) => {
            let is_near = baseline.is_repeatable && only_in(earlier, later).max(only_in(later, earlier)) <= 1;
            Some(if is_near { Likeness::Near } else { Likeness::Novel })
        }
        _ => None,
    }
}

/// The records of a request that are not common to many calls.
fn own_records<'a>(baseline: &'a Baseline, request: &'a ProgramRequest) -> impl Iterator<Item = u64> {
    baseline.values(request).filter(|(value, calls)| value.is_record && *calls <= 1).map(|(value, _)| value.hash)
}

pub fn is_regrouped(baseline: &Baseline, earlier: &ProgramRequest, later: &ProgramRequest) -> bool {
    let [before, now] = [earlier, later].map(|request| own_records(baseline, request).count());
    let shared = own_records(baseline, earlier).filter(|&record| later.content.has(record)).count();
    before != now && shared * 2 > before.min(now)
}
