//! Looks for the retries of drilled calls, with hindsight and the program's [`Habits`].

use foldhash::HashMap;

use super::episode::{UNDER_WAY, hold_for};
use super::habits::{Habits, Prints, Sameness};
use super::run::{Exchange, ProgramRequest};
use crate::analysis::retries::{Lookalikes, Resemblance};
use crate::model::attempt::{Attempt, CallRef};
use crate::model::outcome::Outcome;
use crate::model::time::{Span, Time};

/// How near to its usual time a poll comes.
const ON_THE_BEAT: Span = Span::from_millis(40);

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

/// `is_familiar` says that the undisturbed runs show this part of the job, so that a request they lack was provoked.
pub fn likeness(
    habits: &Habits,
    (earlier, before): (&ProgramRequest, Prints),
    (later, now): (&ProgramRequest, Prints),
    is_familiar: bool,
) -> Option<Likeness> {
    if (earlier.content.route, earlier.operation) != (later.content.route, later.operation) {
        return None;
    }
    let sameness = before.sameness(now);
    if sameness.is_none_or(|level| level == Sameness::Masked) && is_regrouped(habits, earlier, later) {
        return Some(Likeness::Regrouped);
    }
    let is_keyed_alike = earlier.idempotency.key().is_some() && earlier.idempotency == later.idempotency;
    if is_keyed_alike && !habits.shares_idempotency_keys {
        return Some(Likeness::IdempotencyKey);
    }
    if let Some(level) = sameness {
        return Some(Likeness::Same(level));
    }
    let only_in =
        |one, other: &ProgramRequest| habits.masked(one).filter(|field| !other.content.fields.contains(field)).count();
    match habits.is_novel(now) {
        true if earlier.content.has_payload && !later.content.has_payload => Some(Likeness::Emptied),
        // A batch of other records is the next batch, wherever a split has moved its edges.
        true if is_familiar && own_records(habits, later).all(|record| earlier.content.has(record)) => {
            let is_near = habits.is_repeatable && only_in(earlier, later).max(only_in(later, earlier)) <= 1;
            Some(if is_near { Likeness::Near } else { Likeness::Novel })
        }
        _ => None,
    }
}

/// The records of a request that are not common to many calls.
fn own_records<'a>(habits: &'a Habits, request: &'a ProgramRequest) -> impl Iterator<Item = u64> {
    habits.values(request).filter(|(value, calls)| value.is_record && *calls <= 1).map(|(value, _)| value.hash)
}

pub fn is_regrouped(habits: &Habits, earlier: &ProgramRequest, later: &ProgramRequest) -> bool {
    let [before, now] = [earlier, later].map(|request| own_records(habits, request).count());
    let shared = own_records(habits, earlier).filter(|&record| later.content.has(record)).count();
    before != now && shared * 2 > before.min(now)
}

/// By operation: the least like its call that a sure retry has been.
pub type UsualLikeness = HashMap<usize, Likeness>;

/// Gives each exchange its call. `is_familiar` takes the serial number of a drilled call's first request.
pub fn link(exchanges: &mut [Exchange], habits: &Habits, usual: &mut UsualLikeness, is_familiar: impl Fn(u64) -> bool) {
    let prints: Vec<Prints> = exchanges.iter().map(|exchange| habits.prints(&exchange.request)).collect();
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
        let search = RetrySearch { habits, exchanges, prints: &prints, usual_likeness, is_familiar, first, index };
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
    habits: &'a Habits,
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

    fn likeness(&self, other: usize) -> Option<Likeness> {
        let seen = |index: usize| (&self.exchanges[index].request, self.prints[index]);
        likeness(self.habits, seen(self.index), seen(other), self.is_familiar)
    }

    /// The retry's place, why it is taken for one, and whether that is certain.
    fn retry(&self) -> Option<(usize, Likeness, bool)> {
        let failed = self.failed();
        let twin_level = self.twin_level();
        let is_one_at_a_time = self.is_one_at_a_time();
        let candidates = (self.index + 1..self.exchanges.len()).filter_map(|index| {
            let later = &self.exchanges[index].attempt;
            let likeness = (later.call.is_none() && later.sent >= failed.answered).then(|| self.likeness(index))??;
            let may_be_twin = matches!(likeness, Likeness::Same(level) if twin_level.is_some_and(|twin| twin <= level));
            let is_under_way = may_be_twin && !is_one_at_a_time && later.sent < failed.answered + UNDER_WAY;
            // This program's retries keep an id, so a twin without it is the next call.
            let is_next_call = may_be_twin && self.usual_likeness.is_some_and(|usual| usual < likeness);
            // Among sure links the first counts, or a call that is later made again would hide an early retry.
            let rank = if may_be_twin || likeness > Likeness::Emptied { Some(likeness) } else { None };
            (!is_under_way && !is_next_call && !self.is_next_poll(later, may_be_twin)).then_some((
                rank,
                index,
                likeness,
                may_be_twin,
            ))
        });
        let (_, index, likeness, may_be_twin) = candidates.min()?;
        let later = &self.exchanges[index].attempt;

        // A program that had to be stopped may have a slow poll that was never seen twice.
        let may_be_next_poll = failed.outcome == Outcome::Exhausted
            && self.habits.cut_after.is_some_and(|watched| later.sent - failed.answered > watched.scaled(0.5));
        let is_told_from_twins = || {
            (is_one_at_a_time || self.is_off_the_beat(later))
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

    /// After a final answer, a twin that keeps the program's usual rhythm is its next poll, and so are those after it.
    fn is_next_poll(&self, later: &Attempt, may_be_twin: bool) -> bool {
        let failed = self.failed();
        let gap = self.habits.twins(self.prints[self.index]).map_or(0.0, |twins| twins.gap.secs_f64());
        let is_on_the_beat = |since: Time| {
            let beats = (later.sent - since).secs_f64() / gap;
            beats >= 0.9 && (beats - beats.round()).abs() <= 0.05 * beats.round()
        };
        may_be_twin
            && failed.outcome == Outcome::Exhausted
            && gap > 0.0
            && (is_on_the_beat(failed.answered) || is_on_the_beat(failed.sent))
    }

    /// Polls that are too far apart to be held side by side are told from a retry by their rhythm.
    fn is_off_the_beat(&self, later: &Attempt) -> bool {
        let twins = self.habits.twins(self.prints[self.index]).filter(|&twins| hold_for(Some(twins)).is_none());
        twins.filter(|_| !self.habits.is_concurrent).is_some_and(|twins| {
            let beats = |since: Time| (later.sent - since).secs_f64() / twins.gap.secs_f64();
            let is_near =
                |beats: f64, whole: f64| (beats - whole).abs() * twins.gap.secs_f64() < ON_THE_BEAT.secs_f64();
            let since_first = beats(self.exchanges[self.first].attempt.sent);
            !is_near(beats(self.failed().answered), 1.0) && !is_near(since_first, since_first.round().max(1.0))
        })
    }

    /// The other calls that came before the answer, and how like this one each is.
    fn company(&self) -> impl Iterator<Item = (&Attempt, Sameness)> {
        let failed = self.failed();
        let id = |attempt: &Attempt| attempt.call.map(|call| call.id);
        let before = self.exchanges.iter().enumerate().take_while(|(_, other)| other.attempt.sent < failed.answered);
        before
            .filter(move |(_, other)| id(&other.attempt) != id(failed))
            .filter_map(|(index, other)| Some((&other.attempt, self.prints[index].sameness(self.prints[self.index])?)))
    }

    /// The strictest level at which another call is known to look like this one.
    fn twin_level(&self) -> Option<Sameness> {
        let habitual = self.habits.twins(self.prints[self.index]).map(|twins| twins.level);
        self.company().map(|(_, level)| level).chain(habitual).min()
    }

    /// Whether twins wait for each other, as polls do: none came while the drill held the first answer back.
    fn is_one_at_a_time(&self) -> bool {
        let began = self.exchanges[self.first].attempt.sent;
        hold_for(self.habits.twins(self.prints[self.index])).is_some()
            && self.company().all(|(other, _)| other.answered <= began)
    }
}
