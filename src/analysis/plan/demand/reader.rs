//! Reads a job's attempts into its trace. Rows are held back until they show how its client retries.

use super::LogTerms;
use super::gaps::pace_of;
use super::trace::Trace;
use crate::analysis::retries::estimate::{Regularity, RetryEstimator, Sent};
use crate::model::time::Time;

/// One job's attempts, or those on one of its keys.
#[derive(Clone)]
pub struct JobReader {
    pub trace: Trace,
    pub retries: RetryEstimator,
    /// The rows from an ambiguous failure on, while it is not known how the client retries.
    unread: Vec<Sent>,
}

impl JobReader {
    pub fn new(first: Time, terms: &LogTerms<'_>) -> Self {
        Self {
            trace: Trace::new(first),
            retries: RetryEstimator::new(first, &terms.policy.backoff),
            unread: Vec::new(),
        }
    }

    pub fn observe(&mut self, attempt: &Sent, terms: &LogTerms<'_>) {
        if self.unread.is_empty() && (self.retries.knows_model() || !attempt.is_ambiguous_failure()) {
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
        self.retries.learn(&unread, |rows| regularity(&self.trace, rows, terms), &terms.for_retries());
        unread.iter().for_each(|attempt| self.read(attempt, terms));
        // Its room will most likely be needed again.
        if !self.retries.knows_model() && unread.capacity() <= terms.most_unread {
            unread.clear();
            self.unread = unread;
        }
    }

    fn read(&mut self, attempt: &Sent, terms: &LogTerms<'_>) {
        self.trace.attempt(attempt, self.retries.observe(attempt, &terms.for_retries()), terms);
        self.trace.held = self.retries.held();
    }

    pub fn never_retries(&self) -> bool {
        let is_ruled_out = self.retries.is_single_shot() && self.trace.retries() * 10 < self.trace.refused;
        self.trace.refused >= 5 && (self.trace.retries() == 0 || is_ruled_out)
    }

    /// The calls of a job on a timer, one for each tick. That is surer than a count that rests on guessed retries.
    pub fn calls_by_timer(&self) -> Option<u64> {
        let ticks = (self.trace.last - self.trace.first).secs_f64() / self.trace.call_gaps.tick()?.secs_f64();
        let calls = ticks.round() as u64 + 1;
        // A larger difference is a timer that stopped for a while, or changed.
        (self.retries.guessed > 0 && calls.abs_diff(self.trace.calls) <= (self.retries.guessed / 2).min(calls / 16))
            .then_some(calls)
    }

    /// By what share of its calls the count may be too high, and too low.
    pub fn doubt(&self) -> [f64; 2] {
        self.retries.doubt().map(|calls| calls / self.trace.calls.max(1) as f64)
    }
}

/// `before` has the job's earlier rows.
fn regularity(before: &Trace, rows: &[Sent], terms: &LogTerms<'_>) -> Regularity {
    if !is_paced(rows) {
        return Regularity::Irregular;
    }
    let mut all = before.clone();
    rows.iter().for_each(|attempt| all.attempt(attempt, None, terms));
    if all.has_equal_gaps() && !all.changes_its_mix() { Regularity::Timer } else { Regularity::Paced }
}

/// Whether most gaps between attempts are of one length, and hardly any is shorter.
fn is_paced(rows: &[Sent]) -> bool {
    // A lone worker's gaps are alike too, but its answers set them.
    let is_prompt = |pair: &&[Sent]| {
        let (answered, next) = (pair[0].answered, pair[1].sent);
        next.apart(answered) * 20 < answered - pair[0].sent
    };
    if rows.windows(2).filter(is_prompt).count() * 2 > rows.len() {
        return false;
    }
    pace_of(rows.windows(2).map(|pair| pair[1].sent - pair[0].sent).collect()).is_some()
}
