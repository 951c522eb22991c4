//! The calls that may yet be retried, and what each was last told.

use super::ledger::Subject;
use super::table::BoundedMap;
use crate::analysis::retries::{EXPECTED_FOR, binding_wait, invites_retry};
use crate::model::attempt::{Attempt, Idempotency, JobId, KeyId};
use crate::model::outcome::{Outcome, Wait};
use crate::model::policy::Rule;
use crate::model::time::{Span, Time};

/// The rules that are judged from a call's retries.
pub const FOLLOW_CALLS: [Rule; 6] =
    [Rule::RetryAfter, Rule::BackoffGrowth, Rule::Jitter, Rule::IdempotencyKey, Rule::FinalError, Rule::KeySpreading];

/// The waits of one call after refusals in a row that all announced the same wait.
#[derive(Clone, Copy, Debug)]
pub struct Streak {
    /// The retry that ended the last wait.
    pub subject: Subject,
    pub told: Span,
    pub waits: u32,
    /// All the call's refusals before the last wait, in this streak or not.
    pub refusals: u32,
    pub first: Span,
    pub last: Span,
    pub longest: Span,
}

/// The last attempt of a call that is not over.
#[derive(Clone, Copy, Debug)]
pub struct Earlier {
    pub answered: Time,
    pub key: KeyId,
    pub outcome: Outcome,
    pub status: Option<u16>,
    pub told: Option<Span>,
    /// The wait was announced with a fraction, which RFC 9110 does not allow.
    pub is_fractional: bool,
    pub idempotency: Idempotency,
    pub has_payload: Option<bool>,
    pub drilled: bool,
    /// Its limit asks for a wait until its reset, which need not grow.
    awaits_reset: bool,
    /// The call's refusals so far.
    pub refusals: u32,
    streak: Option<Streak>,
}

/// An attempt's link to the one before it.
pub struct Retry {
    pub earlier: Earlier,
    pub waited: Span,
    pub certain: bool,
}

impl Retry {
    /// Whether it follows a refusal on the same key. A wait binds only the key that was told it.
    pub fn follows_refusal(&self, attempt: &Attempt) -> bool {
        self.earlier.outcome == Outcome::Refused && self.earlier.key == attempt.caller.key
    }

    /// The announced wait, if this retry surely shows how the client answers one.
    pub fn shows_backoff(&self, attempt: &Attempt) -> Option<Span> {
        self.earlier.told.filter(|_| self.certain && self.follows_refusal(attempt))
    }
}

#[derive(Default)]
pub struct Calls {
    open: BoundedMap<(JobId, u64), Earlier>,
}

impl Calls {
    /// What went before this attempt, if it is a retry.
    pub fn resume(&mut self, attempt: &Attempt) -> Option<Retry> {
        let call = attempt.call.filter(|call| call.attempt > 1)?;
        let earlier = self.open.entries.remove(&(attempt.job, call.id))?;
        Some(Retry { earlier, waited: attempt.sent - earlier.answered, certain: call.certain })
    }

    /// Remembers the attempt if a retry may follow. Each streak that is over goes to `ended`.
    pub fn follow(
        &mut self,
        attempt: &Attempt,
        retry: Option<&Retry>,
        awaits_reset: bool,
        mut ended: impl FnMut(&Streak),
    ) {
        let streak = retry.and_then(|retry| extend(retry, attempt, &mut ended));
        let Some(call) = attempt.call.filter(|_| invites_retry(attempt)) else {
            return streak.iter().for_each(ended);
        };
        let is_stale = |open: &Earlier| open.answered + open.told.unwrap_or_default() + EXPECTED_FOR < attempt.sent;
        self.open.make_room(is_stale, |open| open.streak.iter().for_each(&mut ended));
        let Attempt { answered, outcome, status, idempotency, has_payload, drilled, .. } = *attempt;
        let refusals =
            retry.map_or(0, |retry| retry.earlier.refusals).saturating_add((outcome == Outcome::Refused).into());
        let (key, told) = (attempt.caller.key, binding_wait(attempt));
        let is_fractional = matches!(attempt.wait, Wait::Nonstandard(wait) if wait.nanos() % Span::SECOND.nanos() > 0);
        let earlier = Earlier {
            answered,
            key,
            outcome,
            status,
            told,
            is_fractional,
            idempotency,
            has_payload,
            drilled,
            awaits_reset,
            refusals,
            streak,
        };
        self.open.entries.insert((attempt.job, call.id), earlier);
    }

    /// Ends the streaks of the calls that are still open.
    pub fn close(&mut self, mut ended: impl FnMut(&Streak)) {
        self.open.entries.drain().filter_map(|(_, open)| open.streak).for_each(|streak| ended(&streak));
    }

    /// Whether some calls were forgotten while a retry could still come.
    pub const fn is_sample(&self) -> bool {
        self.open.thinnings > 0
    }
}

/// The call's streak with this retry's wait in it. A wait after another announcement starts a new one.
fn extend(retry: &Retry, attempt: &Attempt, ended: &mut impl FnMut(&Streak)) -> Option<Streak> {
    let told = retry.shows_backoff(attempt).filter(|_| !retry.earlier.awaits_reset);
    let (subject, refusals, last) = (attempt.into(), retry.earlier.refusals, retry.waited);
    match retry.earlier.streak {
        Some(streak) if told == Some(streak.told) => {
            let (waits, longest) = (streak.waits.saturating_add(1), streak.longest.max(last));
            Some(Streak { subject, waits, refusals, last, longest, ..streak })
        }
        over => {
            over.iter().for_each(ended);
            told.map(|told| Streak { subject, told, waits: 1, refusals, first: last, last, longest: last })
        }
    }
}
