//! Estimates which of a log's attempts are retries. That can size a job, but never accuse it.
//!
//! A request that the log tells from all others is followed by its call. Among requests that look alike, retries are
//! counted by their `timing`, under the `model` of the client that fits best.

mod model;
mod sent;
mod timing;

use foldhash::HashMap;
pub use model::Regularity;
use model::RetryModel;
pub use sent::{Called, Looks, Sent};
use timing::TimedRetries;

use super::EXPECTED_FOR;
use crate::model::policy::Backoff;
use crate::model::time::{Span, Time};

/// The failures that a model is fitted to, and those after which it is taken as known.
const MOST_FITTED: usize = 1500;
const ENOUGH: usize = 400;
/// Bounds the retries that are expected at one time.
const MOST_WAITING: usize = 20_000;
/// How often those that are long overdue are forgotten.
const SWEEP_EVERY: Span = Span::from_secs(5);

/// What all of one log's retries are estimated with.
#[derive(Clone, Copy)]
pub struct RetryTerms<'a> {
    /// As the API documents it.
    pub backoff: &'a Backoff,
    /// How far a logged time can be off.
    pub precision: Span,
}

impl RetryTerms<'_> {
    /// Times in whole seconds hide the order and the gaps within each.
    pub fn is_precise(&self) -> bool {
        self.precision < Span::from_millis(100)
    }

    /// How early a retry that is on time can look.
    fn earliness(&self) -> Span {
        self.precision.scaled(0.9) + Span::from_millis(2)
    }
}

/// A failed call that the log tells from all others.
#[derive(Clone, Copy, Debug)]
struct Waiting {
    failed: Time,
    due: Time,
    /// Whether the client is thought to be holding on to it.
    is_held: bool,
}

/// Takes one job's attempts in the order that they were sent.
#[derive(Clone)]
pub struct RetryEstimator {
    timing: TimedRetries,
    /// By call.
    named: HashMap<u64, Waiting>,
    held: usize,
    swept: Time,
    /// The failures among requests that look alike, and how many of them the model was fitted to.
    failures: usize,
    fitted: usize,
    /// How many fewer and more calls there are for each such failure, under other models that fit.
    doubt: [f64; 2],
    /// The attempts that only their timing marks as retries.
    pub guessed: u64,
    /// Whether its retries keep to one pace with its new calls.
    pub is_paced: bool,
}

impl RetryEstimator {
    pub fn new(first: Time, backoff: &Backoff) -> Self {
        let documented =
            RetryModel { heeds_wait: true, doubles: true, spread: backoff.jitter, attempts: backoff.attempts };
        Self {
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

    /// Until then, show rows with ambiguous failures to [`RetryEstimator::learn`] before they are observed.
    pub const fn knows_model(&self) -> bool {
        self.fitted >= ENOUGH
    }

    /// Fits the model again, if `rows` have far more to go on than the last fit had.
    pub fn learn(&mut self, rows: &[Sent], regularity: impl FnOnce(&[Sent]) -> Regularity, terms: &RetryTerms<'_>) {
        let places = rows.iter().enumerate().filter(|(_, attempt)| attempt.is_ambiguous_failure());
        let failures = places.clone().count().min(MOST_FITTED);
        if failures > self.fitted * 2 {
            let rows = &rows[..places.map(|(place, _)| place).nth(MOST_FITTED).unwrap_or(rows.len())];
            let regularity = regularity(rows);
            (self.fitted, self.is_paced) = (failures, regularity != Regularity::Irregular);
            (self.timing.model, self.doubt) = model::fit(rows, regularity, terms);
        }
    }

    /// For a retry, gives about when the attempt before it failed.
    pub fn observe(&mut self, attempt: &Sent, terms: &RetryTerms<'_>) -> Option<Time> {
        if !self.named.is_empty() && attempt.sent - self.swept > SWEEP_EVERY {
            self.swept = attempt.sent;
            self.named.retain(|_, own| attempt.sent <= own.due + EXPECTED_FOR);
            self.named.values_mut().for_each(|own| own.is_held &= attempt.sent <= own.due + Span::MINUTE);
            self.held = self.named.values().filter(|own| own.is_held).count();
        }
        let named = (attempt.call.attempt > 1).then(|| self.named.remove(&attempt.call.id)).flatten();
        let timed = self.timing.observe(attempt, terms);
        self.held -= usize::from(named.is_some_and(|own| own.is_held));
        self.guessed += u64::from(timed.is_some());
        self.failures += usize::from(attempt.is_ambiguous_failure());
        if attempt.has_failed && attempt.look.is_none() && self.named.len() < MOST_WAITING {
            let (failed, is_held) =
                (attempt.answered, attempt.is_refused && attempt.call.attempt < terms.backoff.attempts);
            self.named.insert(attempt.call.id, Waiting { failed, due: failed + attempt.waits[1], is_held });
            self.held += usize::from(is_held);
        }
        named.map(|own| own.failed).or(timed)
    }

    /// The calls that are waiting to retry.
    pub fn held(&self) -> usize {
        self.held + self.timing.held()
    }

    /// Whether the model that fits best makes no retries.
    pub const fn is_single_shot(&self) -> bool {
        self.timing.model.attempts == 1
    }

    /// How many fewer and how many more calls there may have been.
    pub fn doubt(&self) -> [f64; 2] {
        let [fewer, more] = self.doubt.map(|each| (each * self.failures as f64).max(2.0 * self.timing.variance.sqrt()));
        [fewer.min(self.timing.given_up), more]
    }
}
