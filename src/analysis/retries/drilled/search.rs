//! Looks for the retries of drilled calls, once the run is over.

use foldhash::HashMap;

use super::{Baseline, Exchange, Likeness, Prints, Sameness, Twins, UNDER_WAY, hold_for, likeness};
use crate::analysis::retries::{Lookalikes, Resemblance};
use crate::model::attempt::{Attempt, CallRef};
use crate::model::outcome::Outcome;
use crate::model::time::{Span, Time};

/// How near to its usual time a poll comes.
const POLL_TOLERANCE: Span = Span::from_millis(40);

/// By operation: the least like its call that a sure retry has been.
pub type UsualLikeness = HashMap<usize, Likeness>;

/// Gives each exchange its call. `is_familiar` takes the serial number of a drilled call's first request.
pub fn link(
    exchanges: &mut [Exchange],
    baseline: &Baseline,
    usual: &mut UsualLikeness,
    is_familiar: impl Fn(u64) -> bool,
) {
    let prints: Vec<Prints> = exchanges.iter().map(|exchange| baseline.prints(&exchange.request)).collect();
    exchanges.iter_mut().for_each(|exchange| exchange.attempt.call = None);
    // The place of each call's first attempt.
    let mut firsts = Vec::new();
    for index in 0..exchanges.len() {
        let call = *exchanges[index].attempt.call.get_or_insert_with(|| {
            firsts.push(index);
            CallRef { id: firsts.len() as u64, attempt: 1, certain: true }
        });
        if !exchanges[index].attempt.drilled || exchanges[index].attempt.outcome == Outcome::Success {
            continue;
        }
        let (first, operation) = (firsts[call.id as usize - 1], exchanges[index].request.operation);
        let (usual_likeness, is_familiar) = (usual.get(&operation).copied(), is_familiar(exchanges[first].serial));
        let search = RetrySearch { baseline, exchanges, prints: &prints, usual_likeness, is_familiar, first, index };
        if let Some((retry, likeness, certain)) = search.retry() {
            if certain && likeness < Likeness::Regrouped {
                usual.insert(operation, usual_likeness.map_or(likeness, |usual| usual.max(likeness)));
            }
            exchanges[retry].attempt.call = Some(CallRef { id: call.id, attempt: call.attempt + 1, certain });
            exchanges[retry].link = Some(likeness);
        }
    }
}

/// The search for the retry of the exchange at `index`, whose call began at `first`.
struct RetrySearch<'a> {
    baseline: &'a Baseline,
    exchanges: &'a [Exchange],
    prints: &'a [Prints],
    usual_likeness: Option<Likeness>,
    is_familiar: bool,
    first: usize,
    index: usize,
}

impl RetrySearch<'_> {
    fn failed(&self) -> &Attempt {
        &self.exchanges[self.index].attempt
    }

    fn twins(&self) -> Option<Twins> {
        self.baseline.twins(self.prints[self.index])
    }

    fn likeness(&self, other: usize) -> Option<Likeness> {
        let seen = |index: usize| (&self.exchanges[index].request, self.prints[index]);
        likeness(self.baseline, seen(self.index), seen(other), self.is_familiar)
    }

    /// The retry's place, why it is taken for one, and whether that is certain.
    fn retry(&self) -> Option<(usize, Likeness, bool)> {
        let failed = self.failed();
        let twin_level = self.twin_level();
        let is_one_at_a_time = self.is_one_at_a_time();
        let candidates = (self.index + 1..self.exchanges.len()).filter_map(|index| {
            let later = &self.exchanges[index].attempt;
            let likeness = (later.call.is_none() && later.sent >= failed.answered).then(|| self.likeness(index))??;
            let may_be_twin = likeness.may_be_twin(twin_level);
            let is_under_way = may_be_twin && !is_one_at_a_time && later.sent < failed.answered + UNDER_WAY;
            // This program's retries keep an id, so a twin without it is the next call.
            let is_next_call = may_be_twin && self.usual_likeness.is_some_and(|usual| usual < likeness);
            // Among sure links the first counts, or a call that is later made again would hide an early retry.
            let rank = if may_be_twin || likeness > Likeness::Emptied { Some(likeness) } else { None };
            let is_other_call = is_under_way || is_next_call || (may_be_twin && self.is_next_poll(later));
            (!is_other_call).then_some((rank, index, likeness, may_be_twin))
        });
        let (_, index, likeness, may_be_twin) = candidates.min()?;
        let later = &self.exchanges[index].attempt;
        // A program that had to be stopped may have a slow poll that was never seen twice.
        let may_be_next_poll = failed.outcome == Outcome::Exhausted
            && self.baseline.facts.cut_after.is_some_and(|watched| later.sent - failed.answered > watched.scaled(0.5));
        let is_told_from_twins = || {
            (is_one_at_a_time || self.is_off_schedule(later))
                && failed.outcome == Outcome::Refused
                && failed.idempotency == later.idempotency
        };
        let lookalikes = match likeness {
            Likeness::Same(_) if may_be_twin && is_told_from_twins() => Lookalikes::Unlikely,
            Likeness::Same(_) if may_be_twin || may_be_next_poll => Lookalikes::Possible,
            Likeness::Novel => Lookalikes::Possible,
            _ => Lookalikes::RuledOut,
        };
        let resemblance = Resemblance {
            lookalikes,
            is_unchanged: likeness <= Likeness::Same(Sameness::Steady),
            sent: later.sent,
            wait_ends: failed.wait.span().map_or(Time::NEVER, |wait| failed.answered + wait),
        };
        Some((index, likeness, resemblance.is_certain()))
    }

    /// After a final answer, a twin that keeps the program's usual interval is its next poll, and so are those after it.
    fn is_next_poll(&self, later: &Attempt) -> bool {
        let failed = self.failed();
        let gap = self.twins().map_or(0.0, |twins| twins.gap.secs_f64());
        let is_on_schedule = |since: Time| {
            let polls = (later.sent - since).secs_f64() / gap;
            polls >= 0.9 && (polls - polls.round()).abs() <= 0.05 * polls.round()
        };
        failed.outcome == Outcome::Exhausted
            && gap > 0.0
            && (is_on_schedule(failed.answered) || is_on_schedule(failed.sent))
    }

    /// Polls that are too far apart to be held side by side are told from a retry by their interval.
    fn is_off_schedule(&self, later: &Attempt) -> bool {
        let twins = self.twins().filter(|&twins| hold_for(Some(twins)).is_none());
        twins.filter(|_| !self.baseline.facts.is_concurrent).is_some_and(|twins| {
            let polls = |since: Time| (later.sent - since).secs_f64() / twins.gap.secs_f64();
            let is_near =
                |polls: f64, whole: f64| (polls - whole).abs() * twins.gap.secs_f64() < POLL_TOLERANCE.secs_f64();
            let since_first = polls(self.exchanges[self.first].attempt.sent);
            !is_near(polls(self.failed().answered), 1.0) && !is_near(since_first, since_first.round().max(1.0))
        })
    }

    /// The other calls that came before the answer, and how like this one each is.
    fn earlier_lookalikes(&self) -> impl Iterator<Item = (&Attempt, Sameness)> {
        let failed = self.failed();
        let own = self.exchanges[self.index].call_id();
        let before = self.exchanges.iter().enumerate().take_while(|(_, other)| other.attempt.sent < failed.answered);
        before
            .filter(move |(_, other)| other.call_id() != own)
            .filter_map(|(index, other)| Some((&other.attempt, self.prints[index].sameness(self.prints[self.index])?)))
    }

    /// The strictest level at which another call is known to look like this one.
    fn twin_level(&self) -> Option<Sameness> {
        let usual = self.twins().map(|twins| twins.level);
        self.earlier_lookalikes().map(|(_, level)| level).chain(usual).min()
    }

    /// Whether twins wait for each other, as polls do: none came while the drill held the first answer back.
    fn is_one_at_a_time(&self) -> bool {
        let began = self.exchanges[self.first].attempt.sent;
        hold_for(self.twins()).is_some() && self.earlier_lookalikes().all(|(other, _)| other.answered <= began)
    }
}
