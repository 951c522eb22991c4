//! Which attempts repeat a call. Where requests look alike, that depends on how the client retries, so rows are held
//! back until they show which habit fits best.

use foldhash::HashMap;

use super::LogTerms;
use super::habit::{fit, is_paced};
use super::sent::Sent;
use super::timing::{Habit, TimedRetries};
use super::trace::Trace;
use crate::model::time::{Span, Time};

/// The failures that a habit is fitted to, and those after which it is taken as known.
const MOST_FITTED: usize = 1500;
const ENOUGH: usize = 400;
const MOST_WAITING: usize = 20_000;

/// A failed call that the log tells from all others.
#[derive(Clone, Copy, Debug)]
struct Waiting {
    failed: Time,
    due: Time,
    /// Whether the client is thought to be holding on to it.
    is_held: bool,
}

/// One job's attempts, or those on one of its keys.
#[derive(Clone, Debug)]
pub struct RetryReader {
    pub trace: Trace,
    /// The rows from a failure on, while the habit is not known.
    unread: Vec<Sent>,
    timing: TimedRetries,
    /// By call.
    named: HashMap<u64, Waiting>,
    held: usize,
    swept: Time,
    /// The failures among requests that look alike, and how many of them the habit was fitted to.
    failures: usize,
    fitted: usize,
    /// How many fewer and more calls there are for each such failure, under other habits that fit.
    doubt: [f64; 2],
    /// The attempts that only their timing marks as retries.
    pub guessed: u64,
    /// Whether its retries keep to one pace with its new calls.
    pub is_paced: bool,
}

impl RetryReader {
    pub fn new(first: Time, terms: &LogTerms<'_>) -> Self {
        let backoff = &terms.policy.backoff;
        let documented = Habit { heeds_wait: true, doubles: true, spread: backoff.jitter, attempts: backoff.attempts };
        Self {
            trace: Trace::new(first),
            unread: Vec::new(),
            timing: TimedRetries::new(documented, None),
            named: HashMap::default(),
            held: 0,
            swept: first,
            failures: 0,
            fitted: 0,
            doubt: [0.0; 2],
            guessed: 0,
            is_paced: false,
        }
    }

    pub fn observe(&mut self, attempt: &Sent, terms: &LogTerms<'_>) {
        if self.unread.is_empty() && (self.fitted >= ENOUGH || !attempt.fails_in_a_crowd()) {
            return self.read(attempt, terms);
        }
        self.unread.push(*attempt);
        if self.unread.len() >= terms.most_unread {
            self.catch_up(terms);
        }
    }

    /// Reads the rows that were held back.
    pub fn catch_up(&mut self, terms: &LogTerms<'_>) {
        let mut unread = std::mem::take(&mut self.unread);
        let places = unread.iter().enumerate().filter(|(_, attempt)| attempt.fails_in_a_crowd());
        let failures = places.clone().count().min(MOST_FITTED);
        if failures > self.fitted * 2 {
            let end = places.map(|(place, _)| place).nth(MOST_FITTED).unwrap_or(unread.len());
            (self.fitted, self.is_paced) = (failures, is_paced(&unread[..end]));
            (self.timing.habit, self.doubt) = fit(&self.trace, &unread[..end], self.is_paced, terms);
        }
        unread.iter().for_each(|attempt| self.read(attempt, terms));
        // Its room will most likely be needed again.
        if self.fitted < ENOUGH && unread.capacity() <= terms.most_unread {
            unread.clear();
            self.unread = unread;
        }
    }

    fn read(&mut self, attempt: &Sent, terms: &LogTerms<'_>) {
        if !self.named.is_empty() && attempt.sent - self.swept > Span::from_secs(5) {
            self.swept = attempt.sent;
            self.named.retain(|_, own| attempt.sent <= own.due + Span::MINUTE * 3);
            self.named.values_mut().for_each(|own| own.is_held &= attempt.sent <= own.due + Span::MINUTE);
            self.held = self.named.values().filter(|own| own.is_held).count();
        }
        let named = (attempt.call.attempt > 1).then(|| self.named.remove(&attempt.call.id)).flatten();
        let timed = self.timing.observe(attempt, terms);
        self.trace.attempt(attempt, named.map(|own| own.failed).or(timed), terms);
        self.held -= usize::from(named.is_some_and(|own| own.is_held));
        self.guessed += u64::from(timed.is_some());
        self.failures += usize::from(attempt.fails_in_a_crowd());
        if attempt.has_failed && attempt.look.is_none() && self.named.len() < MOST_WAITING {
            let (failed, is_held) =
                (attempt.answered, attempt.is_refused && attempt.call.attempt < terms.policy.backoff.attempts);
            self.named.insert(attempt.call.id, Waiting { failed, due: failed + attempt.waits[1], is_held });
            self.held += usize::from(is_held);
        }
        self.trace.held = self.held + self.timing.held();
    }

    pub fn never_retries(&self) -> bool {
        let is_ruled_out = self.timing.habit.attempts == 1 && self.trace.retries() * 10 < self.trace.refused;
        self.trace.refused >= 5 && (self.trace.retries() == 0 || is_ruled_out)
    }

    /// The calls of a job on a timer, one for each tick. That is surer than a count that rests on guessed retries.
    pub fn calls_by_timer(&self) -> Option<u64> {
        let ticks = (self.trace.last - self.trace.first).secs_f64() / self.trace.call_gaps.tick()?.secs_f64();
        let calls = ticks.round() as u64 + 1;
        // A larger difference is a timer that stopped for a while, or changed.
        (self.guessed > 0 && calls.abs_diff(self.trace.calls) <= (self.guessed / 2).min(calls / 16)).then_some(calls)
    }

    /// By what share of its calls the count may be too high, and too low.
    pub fn doubt(&self) -> [f64; 2] {
        let [fewer, more] = self.doubt.map(|each| (each * self.failures as f64).max(2.0 * self.timing.variance.sqrt()));
        [fewer.min(self.timing.given_up), more].map(|calls| calls / self.trace.calls.max(1) as f64)
    }
}
