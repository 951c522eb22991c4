//! Replays attempts whose outcomes are known but whose exact instants are not.
//!
//! The server decided on each somewhere between its send and its answer. So every budget is followed twice, as
//! empty and as full as it can have been. A refusal is explained if the fullest refuses it, and certain if even the
//! emptiest does. A success that even the emptiest refuses contradicts the policy.

mod budget;
mod spenders;
#[cfg(test)]
mod tests;
mod windows;

use budget::{Bounds, BudgetBounds, Counted};
use indexmap::IndexMap;

use super::budgets::next_sweep;
use super::{BudgetKey, Claims};
use crate::model::attempt::{Attempt, JobId, Vantage};
use crate::model::outcome::{Outcome, Wait};
use crate::model::policy::{Limit, LimitId, Policy, Stacking};
use crate::model::time::{Span, Time};

/// Two limits that wait for the same old attempt to leave tie, though each may have placed it a few ticks apart.
const TIE: Span = Span::from_millis(5);

/// The instants at which the server can have decided on an attempt.
#[derive(Clone, Copy, Debug)]
pub struct Instants {
    pub first: Time,
    pub last: Time,
}

impl Instants {
    /// Servers' clocks tick in milliseconds.
    pub const TICK: Span = Span::from_millis(1);
}

/// How sure it is that a limit refused an attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Confidence {
    /// It refuses however the times are read.
    Certain,
    /// It refuses under most readings, or no other limit does under any.
    Likely,
    /// It is the best of several that refuse under some reading.
    Possible,
}

impl Confidence {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Certain => "certain",
            Self::Likely => "likely",
            Self::Possible => "possible",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cause {
    pub limit: LimitId,
    pub confidence: Confidence,
    /// The least time, from the answer, for which the limit goes on refusing. Zero if that is not known.
    pub holds_for: Span,
}

/// How an attempt's outcome squares with the policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    /// It was not refused, and the policy agrees or has nothing to say.
    Agreed,
    /// A success that this limit refuses at every instant.
    Contradicted(LimitId),
    Explained(Cause),
    /// A refusal for which every limit had room.
    Unexplained,
}

#[derive(Clone, Debug)]
struct ReplayedLimit {
    limit: Limit,
    claims: Claims,
    budgets: IndexMap<BudgetKey, BudgetBounds, foldhash::fast::RandomState>,
    sweep_at: usize,
}

/// What the present attempt asks of one limit.
#[derive(Clone, Copy, Debug)]
struct Claim {
    limit: usize,
    budget: usize,
    units: u64,
    bounds: Bounds,
}

/// Takes attempts in the order that they were sent.
#[derive(Clone, Debug)]
pub struct Replay {
    stacking: Stacking,
    precision: Span,
    limits: Vec<ReplayedLimit>,
    claims: Vec<Claim>,
}

impl Replay {
    /// No refusal can have been overtaken by more attempts than this.
    pub const MOST_OVERTAKING: usize = 4096;

    pub fn new(policy: &Policy, vantage: Vantage) -> Self {
        let limits = policy.limits.iter().map(|limit| (Claims::new(limit, &policy.operations), limit.clone()));
        Self { precision: vantage.precision, ..Self::of(policy.stacking, limits) }
    }

    pub fn of(stacking: Stacking, limits: impl Iterator<Item = (Claims, Limit)>) -> Self {
        let unspent =
            |(claims, limit)| ReplayedLimit { limit, claims, budgets: IndexMap::default(), sweep_at: next_sweep(0) };
        Self { stacking, precision: Span::ZERO, limits: limits.map(unspent).collect(), claims: Vec::new() }
    }

    /// The refusals that a policy leaves unexplained, and the successes that contradict it.
    pub fn misfits(policy: &Policy, attempts: &[Attempt], vantage: Vantage) -> (u64, u64) {
        let (mut replay, mut unexplained, mut contradicted) = (Self::new(policy, vantage), 0, 0);
        for (at, attempt) in attempts.iter().enumerate() {
            let reading = replay.observe(attempt, attempts[at + 1..].iter().take(Self::MOST_OVERTAKING));
            unexplained += u64::from(reading == Reading::Unexplained);
            contradicted += u64::from(matches!(reading, Reading::Contradicted(_)));
        }
        (unexplained, contradicted)
    }

    /// An attempt that was sent by this time may have reached the server before `attempt` did.
    pub fn overtaken_until(&self, attempt: &Attempt) -> Time {
        attempt.answered + self.precision
    }

    /// `later` are the attempts after this one. Only a refusal needs them, up to [`Replay::overtaken_until`].
    pub fn observe<'a>(&mut self, attempt: &Attempt, later: impl Iterator<Item = &'a Attempt> + Clone) -> Reading {
        // Clocks cut digits off, so a true time is never before the recorded one.
        let when = Instants { first: attempt.sent - Instants::TICK, last: attempt.answered + self.precision };
        self.observe_within(attempt, when, later)
    }

    /// Like [`Replay::observe`], for a caller that knows better when the server decided.
    pub fn observe_within<'a>(
        &mut self,
        attempt: &Attempt,
        when: Instants,
        later: impl Iterator<Item = &'a Attempt> + Clone,
    ) -> Reading {
        self.find_claims(attempt, when);
        if attempt.outcome == Outcome::Refused {
            self.refused(attempt, when, &|claims, budget| {
                let overtaking = later.clone().take_while(|other| other.sent <= when.last);
                let spent =
                    overtaking.filter(|other| other.outcome.was_admitted()).filter_map(|other| claims.of(other.into()));
                spent.filter(|&(theirs, _)| theirs == budget).map(|(_, units)| units).sum()
            })
        } else if attempt.outcome.was_admitted() {
            self.admitted(attempt, when)
        } else {
            Reading::Agreed
        }
    }

    /// For each limit that counts `last`, the last attempt, about how much of its budget was in use before it.
    pub fn levels(&self, last: &Attempt) -> impl Iterator<Item = (LimitId, u64)> {
        self.claims.iter().map(|claim| {
            let level = self.limits[claim.limit].budgets[claim.budget].level(last.sent);
            (LimitId::new(claim.limit), level.saturating_sub(if last.outcome.was_admitted() { claim.units } else { 0 }))
        })
    }

    /// The units that each job had in the last attempt's budget under `limit`.
    pub fn spenders(&self, limit: LimitId) -> &[(JobId, u64)] {
        let claim = self.claims.iter().find(|claim| claim.limit == limit.index());
        claim.map_or(&[], |claim| self.limits[claim.limit].budgets[claim.budget].spenders.by_job())
    }

    fn find_claims(&mut self, attempt: &Attempt, when: Instants) {
        self.claims.clear();
        for (limit, followed) in self.limits.iter_mut().enumerate() {
            let Some((key, units)) = followed.claims.of(attempt.into()) else { continue };
            if followed.budgets.len() >= followed.sweep_at {
                followed.budgets.retain(|_, budget| !budget.is_idle(when.first));
                followed.sweep_at = next_sweep(followed.budgets.len());
            }
            let entry = followed.budgets.entry(key);
            let (budget, bounds) = (entry.index(), entry.or_insert_with(|| BudgetBounds::new(&followed.limit.quota)));
            bounds.settle(when.first);
            self.claims.push(Claim { limit, budget, units, bounds: Bounds::default() });
        }
    }

    fn admitted(&mut self, attempt: &Attempt, when: Instants) -> Reading {
        // A request with no answer, or with a key that was not accepted, may never have met a limit.
        let is_doubtful = matches!(attempt.outcome, Outcome::Error(_)) || attempt.status == Some(401);
        let counted = if is_doubtful { Counted::Perhaps } else { Counted::Admitted };
        let mut reading = Reading::Agreed;
        for claim in &self.claims {
            let budget = &mut self.limits[claim.limit].budgets[claim.budget];
            let had_room = budget.count(when, claim.units, counted, attempt);
            if !had_room && attempt.outcome == Outcome::Success && reading == Reading::Agreed {
                reading = Reading::Contradicted(LimitId::new(claim.limit));
            }
        }
        reading
    }

    /// `overtaking` gives the units of a budget that later attempts may have spent first.
    fn refused(
        &mut self,
        attempt: &Attempt,
        when: Instants,
        overtaking: &dyn Fn(&Claims, BudgetKey) -> u64,
    ) -> Reading {
        for claim in &mut self.claims {
            claim.bounds = self.limits[claim.limit].budgets[claim.budget].bounds(when, claim.units, 0);
        }
        let may_be_overtaken = self.claims.iter().all(|claim| claim.bounds.odds == 0.0);
        for claim in self.claims.iter_mut().filter(|_| may_be_overtaken) {
            let followed = &self.limits[claim.limit];
            let Some((&key, budget)) = followed.budgets.get_index(claim.budget) else { continue };
            claim.bounds = budget.bounds(when, claim.units, overtaking(&followed.claims, key));
        }
        let suspects = self.claims.iter().filter(|claim| claim.bounds.odds > 0.0).count();
        let chosen = self.likeliest(attempt.wait);
        self.count_refusal(attempt, when, chosen, suspects == 1 && !may_be_overtaken);
        let Some(Claim { limit, bounds, .. }) = chosen else { return Reading::Unexplained };
        let could_stop_sooner = |claim: &Claim| claim.limit < limit && claim.bounds.odds > 0.0;
        let confidence = match bounds.until {
            Some(_) if self.stacking != Stacking::Chain || !self.claims.iter().any(could_stop_sooner) => {
                Confidence::Certain
            }
            _ if suspects == 1 || bounds.odds >= 0.5 => Confidence::Likely,
            _ => Confidence::Possible,
        };
        let holds_for =
            bounds.until.filter(|&until| until != Time::NEVER).map_or(Span::ZERO, |until| until - when.last);
        Reading::Explained(Cause { limit: LimitId::new(limit), confidence, holds_for })
    }

    /// The limit that holds the attempt longest or, in a chain, stops it first. Where the times leave that open,
    /// the announced wait and then the odds decide.
    fn likeliest(&self, wait: Wait) -> Option<Claim> {
        let suspects = || self.claims.iter().copied().filter(|claim| claim.bounds.odds > 0.0);
        let fits = |claim: &Claim| wait.span().is_none_or(|wait| could_announce(&self.limits[claim.limit].limit, wait));
        let stops = |claim: &Claim| claim.bounds.until.is_some() || (claim.bounds.odds >= 0.5 && fits(claim));
        let first_to_stop = suspects().find(stops).filter(|_| self.stacking == Stacking::Chain);
        let longest = suspects().filter_map(|claim| claim.bounds.until).max();
        let holds_longest = |claim: &Claim| claim.bounds.until.is_some_and(|until| Some(until + TIE) >= longest);
        // Of equals, the last is kept, which in reverse is the first in the file.
        let by_odds =
            || suspects().rev().max_by(|a, b| fits(a).cmp(&fits(b)).then(a.bounds.odds.total_cmp(&b.bounds.odds)));
        first_to_stop.or_else(|| suspects().find(holds_longest)).or_else(by_odds)
    }

    /// Counts what the stacking keeps of a refusal, and starts lock-outs.
    fn count_refusal(&mut self, attempt: &Attempt, when: Instants, chosen: Option<Claim>, is_sole_cause: bool) {
        let mut may_have_stopped = false;
        for claim in &self.claims {
            let ReplayedLimit { limit, budgets, .. } = &mut self.limits[claim.limit];
            let budget = &mut budgets[claim.budget];
            let is_chosen = chosen.is_some_and(|chosen| chosen.limit == claim.limit);
            let surely_refused = claim.bounds.until.is_some() || (is_chosen && is_sole_cause);
            // With no explanation, any limit may have refused it.
            let may_have_refused = claim.bounds.odds > 0.0 || chosen.is_none();
            budget.note_refusal(when, claim.units, is_chosen && is_sole_cause, chosen.is_none());
            if let Some(block) = limit.block.filter(|_| claim.bounds.odds > 0.0) {
                budget.lock_out(when, block, surely_refused && !may_have_stopped);
            }
            let counted = match (limit.counts_refused, surely_refused) {
                _ if self.stacking == Stacking::Atomic || budget.counts_in_flight() => None,
                (false, true) => None,
                _ if may_have_stopped => Some(Counted::Perhaps),
                (true, true) => Some(Counted::Refused),
                (true, false) => Some(Counted::Surely),
                (false, false) if is_chosen || chosen.is_none() => Some(Counted::Perhaps),
                (false, false) => Some(if may_have_refused { Counted::IfRoom } else { Counted::Surely }),
            };
            if let Some(counted) = counted {
                budget.count(when, claim.units, counted, attempt);
            }
            if self.stacking == Stacking::Chain && surely_refused {
                break;
            }
            may_have_stopped |= self.stacking == Stacking::Chain && may_have_refused;
        }
    }
}

/// Whether a limit could be the one behind a wait, which servers round up to a second.
fn could_announce(limit: &Limit, wait: Span) -> bool {
    match (limit.retry_after, limit.quota.sustained()) {
        (Some(fixed), _) => wait.ceil_secs() == fixed.ceil_secs(),
        (None, Some(rate)) => wait <= rate.period().max(limit.block.unwrap_or_default()) + Span::SECOND,
        (None, None) => true,
    }
}
