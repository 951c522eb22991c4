//! Tells retries by their timing, among requests that look alike.
//!
//! Pairing each attempt with one earlier failure goes wrong among many, and one wrong pair misplaces the end of a chain.
//! So an attempt is shared out between a new call and the retries that are due, and a failure passes those shares on.
//! Each share is used exactly once, so the count of calls rests only on how many chains reach their last attempt.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use foldhash::HashMap;

use super::model::RetryModel;
use super::sent::Sent;
use super::{MOST_WAITING, RetryTerms, SWEEP_EVERY};
use crate::model::time::{Span, Time};

/// Longer chains count as this long.
const LONGEST: usize = 11;
const MOST_GROUPS: usize = 2000;
/// A smaller share joins that of the next shorter chain.
const LEAST_SHARE: f64 = 0.005;
const MILLION: f64 = 1e6;
/// The seconds over which the rate of new calls is averaged.
const MEMORY: f64 = 60.0;
/// The seconds within which a retry that is overdue is expected.
const SOON: f64 = 0.02;
/// Where the spans of [`CallStarts`] begin.
const EDGES: [Span; 9] = {
    const fn millis(count: u64) -> Span {
        Span::from_millis(count)
    }
    [Span::ZERO, millis(5), millis(20), millis(80), millis(320), millis(1280), millis(5000), millis(20_000), Span::MAX]
};

/// A share of a retry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Expected {
    from: Time,
    /// When the last of its failures was answered.
    failed: Time,
    failures: usize,
    millionths: u32,
}

/// One whose time has come.
#[derive(Clone, Copy, Debug)]
struct DueRetry {
    until: Time,
    failures: usize,
    share: f64,
    left: f64,
}

/// The calls that look like each other.
#[derive(Clone, Debug, Default)]
struct LookalikeCalls {
    expected: BinaryHeap<Reverse<Expected>>,
    due: VecDeque<DueRetry>,
    /// By failures so far.
    overdue: [f64; LONGEST],
    failed: Time,
    first: Time,
    last: Time,
    over_at: Time,
    /// Fading with `MEMORY`.
    new_calls: f64,
    /// What is left over from rounding shares to whole retries.
    owed: f64,
}

/// How soon after one call's end new calls begin: at once in a pool of workers, and at any time in a stream.
#[derive(Clone, Debug, Default)]
struct CallStarts {
    ends: BinaryHeap<Reverse<Time>>,
    last_end: Time,
    counted_to: Time,
    /// By the time since the last end: the new calls, and the time spent.
    spans: [(f64, Span); EDGES.len() - 1],
    all: (f64, Span),
}

impl CallStarts {
    /// The span that `now` is in, and how many times the mean rate new calls have there.
    fn at(&mut self, now: Time) -> (usize, f64) {
        while let Some(&Reverse(end)) = self.ends.peek().filter(|end| end.0 <= now + Span::from_millis(1)) {
            self.ends.pop();
            self.count_to(end.min(now));
            self.last_end = self.counted_to;
        }
        let span = self.count_to(now);
        let ((calls, time), mean) = (self.spans[span], (self.all.0 + 1.0) / (self.all.1.secs_f64() + 1.0));
        (span, (calls + 2.0) / (time.secs_f64() * mean + 2.0))
    }

    fn count_to(&mut self, now: Time) -> usize {
        let (from, to) = (self.counted_to - self.last_end, now - self.last_end);
        self.all.1 += now - self.counted_to;
        self.counted_to = self.counted_to.max(now);
        let mut span = 0;
        loop {
            self.spans[span].1 += to.min(EDGES[span + 1]) - from.max(EDGES[span]);
            if to < EDGES[span + 1] {
                return span;
            }
            span += 1;
        }
    }
}

/// One job's attempts, read as those of a client with one model.
#[derive(Clone, Debug)]
pub struct TimedRetries {
    pub model: RetryModel,
    groups: HashMap<u64, LookalikeCalls>,
    starts: CallStarts,
    swept: Time,
    /// The retries whose time is not over.
    waiting: f64,
    /// The calls that had their last attempt, and the variance of that count.
    pub given_up: f64,
    pub variance: f64,
    /// The logarithm of how likely the attempts are under the model, if that is wanted.
    pub score: Option<f64>,
}

impl TimedRetries {
    pub fn new(model: RetryModel, score: Option<f64>) -> Self {
        let (groups, starts) = (HashMap::default(), CallStarts::default());
        Self { model, groups, starts, swept: Time::EPOCH, waiting: 0.0, given_up: 0.0, variance: 0.0, score }
    }

    /// For a retry, gives about when the attempt before it failed.
    pub fn observe(&mut self, attempt: &Sent, terms: &RetryTerms<'_>) -> Option<Time> {
        let (now, look) = (attempt.sent, attempt.look?);
        self.sweep(now);
        if self.groups.is_empty() {
            if !attempt.has_failed {
                return None;
            }
            (self.starts.counted_to, self.starts.last_end) = (now, now);
        }
        if attempt.has_failed && self.groups.len() < MOST_GROUPS {
            self.groups.entry(look).or_insert_with(|| LookalikeCalls {
                first: now,
                last: now,
                ..LookalikeCalls::default()
            });
        }
        let (span, factor) = self.starts.at(now);
        let Some(group) = self.groups.get_mut(&look) else {
            self.starts.ends.push(Reverse(attempt.answered));
            return None;
        };
        let width = terms.earliness() + self.model.spread + terms.precision;
        self.waiting -= group.advance(now, width);
        let factor = if terms.is_precise() { factor } else { 1.0 };
        let rate = (group.new_calls + 0.5) / ((now - group.first).secs_f64() + 1.0).min(MEMORY) * factor;
        let (mut shares, mut new) = ([0.0; LONGEST], 1.0);
        group.share_due(now, rate, &mut shares, &mut new);
        self.waiting -= 1.0 - new;
        if let Some(score) = &mut self.score {
            *score += (rate + group.due.iter().map(|due| due.share).sum::<f64>() / width.secs_f64()).ln() - new;
        }
        group.new_calls += new;
        self.starts.spans[span].0 += new;
        self.starts.all.0 += new;
        group.share_overdue(rate, &mut shares, &mut new);
        shares[0] = new;
        group.owed += 1.0 - new;

        let mut given_up = 1.0;
        if attempt.has_failed {
            let expected = group.expect(attempt, shares, self.model, terms);
            given_up -= expected;
            (self.waiting, self.given_up) = (self.waiting + expected, self.given_up + given_up);
            self.variance += (given_up * expected).max(0.0);
            self.score = self.score.map(|score| score - expected);
        }
        self.starts.ends.extend((given_up > 0.5).then_some(Reverse(attempt.answered)));
        let is_retry = group.owed > 0.5;
        group.owed -= f64::from(is_retry);
        is_retry.then_some(group.failed)
    }

    /// The calls that are waiting to retry. Shares of a call that is not there must not add up to one.
    pub fn held(&self) -> usize {
        (self.waiting + 0.2) as usize
    }

    /// Forgets the groups whose retries are long overdue.
    fn sweep(&mut self, now: Time) {
        if self.groups.is_empty() || now - self.swept < SWEEP_EVERY {
            return;
        }
        self.swept = now;
        // Calls that have gone quiet no longer count as waiting.
        for group in self.groups.values_mut().filter(|group| now - group.last > SWEEP_EVERY) {
            self.waiting -= group.advance(now, self.model.spread + Span::SECOND);
        }
        self.groups.retain(|_, group| now <= group.over_at);
    }
}

impl LookalikeCalls {
    /// Gives the shares that became overdue.
    fn advance(&mut self, now: Time, width: Span) -> f64 {
        self.new_calls *= (-(now - self.last).secs_f64() / MEMORY).exp();
        self.last = self.last.max(now);
        while let Some(&Reverse(next)) = self.expected.peek().filter(|next| next.0.from <= now) {
            self.expected.pop();
            self.failed = next.failed;
            let (until, share) = (next.from + width, f64::from(next.millionths) / MILLION);
            // Joining those that are due together keeps the list short however many there are.
            let mut near = self.due.iter_mut().rev().take_while(|due| (until - due.until) * 4 < width);
            match near.find(|due| due.failures == next.failures) {
                Some(due) => (due.share, due.left) = (due.share + share, due.left + share),
                None => self.due.push_back(DueRetry { until, failures: next.failures, share, left: share }),
            }
        }
        let mut missed = 0.0;
        while let Some(due) = self.due.pop_front_if(|due| due.until < now) {
            self.overdue[due.failures] += due.left;
            missed += due.left;
        }
        missed
    }

    /// Moves a part of `new` to each retry that is due, the more the less time it has left.
    fn share_due(&mut self, now: Time, rate: f64, shares: &mut [f64; LONGEST], new: &mut f64) {
        let urgency = |due: &DueRetry| due.left / ((due.until - now).secs_f64() + 0.001);
        let mut rivals = rate + self.due.iter().map(urgency).sum::<f64>();
        for due in &mut self.due {
            let own = urgency(due);
            let share = (*new * own / rivals).min(due.left);
            (rivals, due.left, *new) = (rivals - own, due.left - share, *new - share);
            shares[due.failures] += share;
        }
    }

    fn share_overdue(&mut self, rate: f64, shares: &mut [f64; LONGEST], new: &mut f64) {
        let all: f64 = self.overdue.iter().sum();
        if all > 0.0 {
            let part = (*new / (all + rate * SOON)).min(1.0);
            for (overdue, share) in self.overdue.iter_mut().zip(shares) {
                let taken = *overdue * part;
                (*overdue, *share) = (*overdue - taken, *share + taken);
            }
            *new -= all * part;
        }
    }

    /// Passes a failure's shares on to its retry. Gives the part of it that has one.
    fn expect(&mut self, failure: &Sent, shares: [f64; LONGEST], model: RetryModel, terms: &RetryTerms<'_>) -> f64 {
        let (backoff, failed) = (terms.backoff, failure.answered);
        if failure.waits[0] > backoff.patience || self.expected.len() >= MOST_WAITING {
            return 0.0;
        }
        self.over_at = self.over_at.max(failed + failure.waits[1].max(backoff.longest_step) + Span::MINUTE);
        let (mut share, mut all) = (0.0, 0.0);
        for failures in (1..=LONGEST.min(model.attempts as usize - 1)).rev() {
            share += shares[failures - 1];
            if share < LEAST_SHARE {
                continue;
            }
            let step = if model.doubles { backoff.step(failures as u32) } else { Span::ZERO };
            let waits = failure.waits.map(|wait| if model.heeds_wait { wait.max(step) } else { step });
            let waits = &waits[..if waits[0] == waits[1] { 1 } else { 2 }];
            let (millionths, failures) = ((share * MILLION) as u32 / waits.len() as u32, failures.min(LONGEST - 1));
            let expected =
                |&wait| Reverse(Expected { from: failed + wait - terms.earliness(), failed, failures, millionths });
            self.expected.extend(waits.iter().map(expected));
            all += std::mem::take(&mut share);
        }
        all
    }
}
