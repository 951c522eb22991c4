//! The course of one run: which request meets which drill, what is kept of the rest, and when the run can end.

use std::rc::Rc;

use super::drill::{Drill, DrillBounds, DrillTask};
use super::episode::Episode;
use super::run::{KNOWN_CALLS, Observed, OperationCount, RunPurpose};
use crate::analysis::retries::drilled::{Baseline, Exchange, HOLD, ProgramRequest, Return};
use crate::model::attempt::Attempt;
use crate::model::outcome::{Fault, Outcome};
use crate::model::time::{Span, Time};

/// Time for a better match to follow the first, before the run is ended.
const LINGER: Span = Span::from_millis(300);
/// How long a program that goes on with other work is watched for a retry of a fault.
const WATCH: Span = Span::from_secs(10);
/// The same in calls, where time is cheap.
const WATCHED_CALLS: u64 = 200;
/// The latest requests are always at hand, as the context of a drill that is about to begin.
const RECENT: usize = 32;
/// The requests that are kept from the start of each drill, and again of those that look like its call.
const KEPT_BY_DRILL: u64 = 200;
/// A request that is kept keeps this many of its values. They are in order of hash, so like requests keep the same.
const KEPT_VALUES: usize = 1000;

/// What the server is to do with a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instruction {
    pub serial: u64,
    pub not_before: Time,
    /// The drill that answers it, and how many answers that has forced before.
    pub drill: Option<(Drill, u32)>,
}

pub struct Script {
    purpose: RunPurpose,
    baseline: Rc<Baseline>,
    bounds: DrillBounds,
    run_for: Option<Span>,
    started: Time,
    /// When the first and the latest request came.
    arrivals: Option<(Time, Time)>,
    unanswered: u64,
    kept_lookalikes: u64,
    /// How many exchanges the last clearing left.
    cleared_to: usize,
    done_at: Option<Time>,
    seen: Observed,
}

impl Script {
    pub fn new(
        purpose: RunPurpose,
        baseline: Rc<Baseline>,
        bounds: DrillBounds,
        run_for: Option<Span>,
        started: Time,
    ) -> Self {
        let left_over = if let RunPurpose::Drills(tasks) = &purpose { tasks.clone() } else { Vec::new() };
        Self {
            purpose,
            baseline,
            bounds,
            run_for,
            started,
            arrivals: None,
            unanswered: 0,
            kept_lookalikes: 0,
            cleared_to: 0,
            done_at: None,
            seen: Observed { left_over, ..Observed::default() },
        }
    }

    pub const fn has_drills(&self) -> bool {
        matches!(self.purpose, RunPurpose::Drills(_))
    }

    /// `attempt` is the request's record so far. Follow with [`Script::answered`].
    pub fn arrived(&mut self, request: &ProgramRequest, attempt: Attempt) -> Instruction {
        let (serial, now) = (self.seen.requests, attempt.sent);
        let (first, latest) = self.arrivals.unwrap_or((now, self.started));
        self.arrivals = Some((first, now));
        self.seen.longest_gap = self.seen.longest_gap.max(now - latest);
        self.seen.is_concurrent |= self.unanswered > 0;
        (self.seen.requests, self.unanswered) = (serial + 1, self.unanswered + 1);
        if self.seen.counts.len() <= request.operation {
            self.seen.counts.resize(request.operation + 1, OperationCount::default());
        }

        let mut kept = request.clone();
        kept.content.values = request.content.values.iter().copied().take(KEPT_VALUES).collect();
        let is_kept = !self.has_drills() && self.seen.counts[request.operation].begun < KNOWN_CALLS;
        self.seen.exchanges.push(Exchange { serial, request: kept.clone(), attempt, link: None, is_kept });
        let instruction = self.retry(serial, request, &kept, now).unwrap_or_else(|| self.new_call(serial, &kept, now));
        let is_followed = |last: &&mut Episode| last.returned.is_none() || last.calls_since <= 2;
        if let Some(episode) = self.seen.episodes.last_mut().filter(is_followed)
            && serial < episode.serials.start + KEPT_BY_DRILL
        {
            episode.serials.end = serial + 1;
            self.keep_latest(1);
        }
        self.make_room();
        instruction
    }

    /// `None` if the request brings no drilled call back.
    fn retry(
        &mut self,
        serial: u64,
        request: &ProgramRequest,
        kept: &ProgramRequest,
        now: Time,
    ) -> Option<Instruction> {
        let is_open =
            |episode: &&mut Episode| episode.returned.is_none() && episode.first.operation == request.operation;
        let mut open = self.seen.episodes.iter_mut().rev().filter(is_open).peekable();
        open.peek()?;
        let (baseline, prints) = (&self.baseline, self.baseline.prints(request));
        let (likeness, episode) =
            open.find_map(|episode| Some((episode.likeness(request, prints, baseline)?, episode)))?;
        let returns = episode.recognise(request, likeness, baseline, now);
        let unheard = (returns.is_some() && now < episode.answered).then_some(episode.latest.0);
        let mut instruction = Instruction { serial, not_before: now, drill: None };
        if returns.is_some() {
            episode.answered = episode.answered.min(now);
            if unheard.is_none() && episode.goes_on(&self.bounds, now) {
                instruction.drill = Some((episode.task.drill, episode.forced));
                instruction.not_before = episode.force(serial, kept, baseline, &self.bounds, now);
                episode.calls_since = 0;
            } else {
                episode.returned = returns;
            }
        }
        if let Some(earlier) = unheard.and_then(|serial| self.exchange(serial)) {
            let outcome = Outcome::Error(Fault::Timeout);
            earlier.attempt = Attempt { answered: now, outcome, drilled: true, ..earlier.attempt };
        }
        if returns.is_some() || self.kept_lookalikes < KEPT_BY_DRILL {
            self.kept_lookalikes += 1;
            self.keep_latest(1);
        }
        returns.map(|_| instruction)
    }

    fn new_call(&mut self, serial: u64, request: &ProgramRequest, now: Time) -> Instruction {
        let count = &mut self.seen.counts[request.operation];
        let (before, at) = (count.begun, now - self.started);
        *count = OperationCount {
            begun: before + 1,
            first_at: if before == 0 { at } else { count.first_at },
            last_at: at,
            ..*count
        };
        for episode in &mut self.seen.episodes {
            episode.calls_since += u64::from(now >= episode.answered + episode.told());
        }
        let is_due = |task: &DrillTask| {
            task.operation == request.operation && (task.after == before || (0 < task.after && task.after < before))
        };
        let due = self.seen.left_over.iter().position(is_due).filter(|_| self.is_free(now));
        if let Some(task) = due.map(|place| self.seen.left_over.remove(place)) {
            let mut episode = Episode::begin(DrillTask { after: before, ..task }, serial, request, &self.baseline, now);
            let not_before = episode.force(serial, request, &self.baseline, &self.bounds, now);
            self.seen.episodes.push(episode);
            self.kept_lookalikes = 0;
            self.keep_latest(RECENT);
            return Instruction { serial, not_before, drill: Some((task.drill, 0)) };
        }
        // Held past the allowance, so that whatever a worker does next is surely a new call.
        let paused = self.seen.episodes.last().filter(|last| matches!(last.task.drill, Drill::Wait(..)));
        Instruction { serial, not_before: paused.map_or(now, |episode| now.max(episode.answered + HOLD)), drill: None }
    }

    /// Whether another drill can begin without muddling those before it.
    fn is_free(&self, now: Time) -> bool {
        self.seen.episodes.iter().all(|episode| match episode.task.drill {
            Drill::Balance => false,
            drill if drill.refuses() => episode.is_delivered(),
            _ => match episode.returned {
                Some(returned) => returned != Return::Twin,
                None => now >= episode.answered + if self.baseline.facts.is_concurrent { WATCH } else { Span::ZERO },
            },
        })
    }

    /// Takes the whole record of a request whose answer has been given, or whose sender has left.
    pub fn answered(&mut self, instruction: Instruction, request: &ProgramRequest, attempt: Attempt) {
        self.unanswered -= 1;
        let is_applied =
            attempt.outcome == Outcome::Success || instruction.drill.is_some_and(|(drill, _)| drill.loses_answer());
        self.seen.counts[request.operation].applied += u64::from(is_applied);
        let is_refused = attempt.outcome == Outcome::Refused && !attempt.drilled;
        self.seen.refused += u64::from(is_refused);
        for episode in &mut self.seen.episodes {
            if episode.latest.0 == instruction.serial {
                episode.answered = episode.answered.min(attempt.answered);
                if attempt.outcome == Outcome::Success {
                    episode.returned.get_or_insert(Return::Whole);
                }
            } else if is_applied && instruction.serial > episode.serials.start {
                episode.got_through(request, &self.baseline);
            }
        }
        if let Some(exchange) = self.exchange(instruction.serial).filter(|exchange| !exchange.attempt.drilled) {
            exchange.attempt = attempt;
        }
        if is_refused && self.seen.refused <= 10 {
            self.keep_latest(4);
        }
        if self.is_done(attempt.answered) {
            self.done_at.get_or_insert(attempt.answered + LINGER);
        } else {
            self.done_at = None;
        }
    }

    fn is_done(&self, now: Time) -> bool {
        let Observed { counts, episodes, left_over, .. } = &self.seen;
        let count = |operation: usize| counts.get(operation).copied().unwrap_or_default();
        let is_over = |episode: &Episode| match (episode.task.drill, episode.returned) {
            // Only a call that follows the wait can show that the key was paused.
            (Drill::Wait(..), _) => episode.is_delivered() && episode.calls_since > 0,
            (drill, _) if drill.refuses() => episode.is_delivered(),
            (drill, Some(Return::Twin)) if drill.loses_answer() => self.run_for.is_some(),
            (_, Some(_)) => true,
            (_, None) => {
                now >= episode.answered + WATCH && (!self.bounds.is_virtual || episode.calls_since >= WATCHED_CALLS)
            }
        };
        let is_blocked = episodes.iter().any(|episode| episode.task.drill == Drill::Balance);
        let can_come = |task: &DrillTask| {
            let begun = count(task.operation).begun;
            !is_blocked
                && (begun == 0 || task.after > 0)
                && self.baseline.usual_calls(task.operation).is_none_or(|calls| begun < calls)
        };
        match &self.purpose {
            RunPurpose::Undisturbed | RunPurpose::Again(None) => false,
            RunPurpose::Again(Some(enough)) => (0..).zip(enough).all(|(place, &calls)| count(place).applied >= calls),
            RunPurpose::Drills(_) => episodes.iter().all(is_over) && !left_over.iter().any(can_come),
        }
    }

    /// When to stop the program, as things stand.
    pub fn ends_at(&self) -> Option<Time> {
        let (first, latest) = self.arrivals?;
        let drill_ends = self.seen.episodes.last().map(|last| last.answered + last.time_to_retry());
        let given_up = match (self.run_for, drill_ends) {
            (Some(length), Some(drill_ends)) => Some(drill_ends + length.max(Span::MINUTE.min(self.bounds.patience))),
            (Some(length), None) => Some(first + length),
            (None, drill_ends) => {
                drill_ends.map(|end| end.max(latest) + self.bounds.patience + self.baseline.facts.longest_gap * 2)
            }
        };
        self.done_at.into_iter().chain(given_up).min()
    }

    /// The time that the drills so far may fairly have added to the run.
    pub fn time_added(&self) -> Span {
        let added = |episode: &Episode| episode.lasted() + episode.time_to_retry();
        self.seen.episodes.iter().map(added).sum::<Span>()
    }

    fn exchange(&mut self, serial: u64) -> Option<&mut Exchange> {
        let place = self.seen.exchanges.binary_search_by_key(&serial, |exchange| exchange.serial).ok()?;
        self.seen.exchanges.get_mut(place)
    }

    fn keep_latest(&mut self, count: usize) {
        self.seen.exchanges.iter_mut().rev().take(count).for_each(|exchange| exchange.is_kept = true);
    }

    /// Forgets all that is not kept, recent or the latest of its operation.
    fn make_room(&mut self) {
        let exchanges = &mut self.seen.exchanges;
        if exchanges.len() < self.cleared_to + 1024 {
            return;
        }
        let mut latest = vec![0; self.seen.counts.len()];
        exchanges.iter().for_each(|exchange| latest[exchange.request.operation] = exchange.serial);
        let recent = self.seen.requests - RECENT as u64;
        exchanges.retain(|one| one.is_kept || one.serial >= recent || one.serial == latest[one.request.operation]);
        self.cleared_to = exchanges.len();
    }

    pub fn finish(&mut self) -> Observed {
        std::mem::take(&mut self.seen)
    }
}
