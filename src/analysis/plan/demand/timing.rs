//! Tells retries by their timing, among requests that look alike.
//!
//! Pairing each attempt with one earlier failure goes wrong in a crowd, and one wrong pair misplaces the end of a chain.
//! So an attempt is shared out between a new call and the retries that are due, and a failure passes those shares on.
//! Each share is used exactly once, so the count of calls rests only on how many chains reach their last attempt.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use foldhash::HashMap;

use super::LogTerms;
use super::sent::Sent;
use crate::model::time::{Span, Time};

/// Longer chains count as this long.
const LONGEST: usize = 11;
const MOST_WAITING: usize = 20_000;
const MOST_CROWDS: usize = 2000;
/// A smaller share joins that of the next shorter chain.
const LEAST_SHARE: f64 = 0.005;
const MILLION: f64 = 1e6;
/// The seconds over which the rate of new calls is averaged.
const MEMORY: f64 = 60.0;
/// The seconds within which a retry that is overdue is expected.
const SOON: f64 = 0.02;
/// Where the spans of [`Rhythm`] begin.
const EDGES: [Span; 9] = {
    const fn millis(count: u64) -> Span {
        Span::from_millis(count)
    }
    [Span::ZERO, millis(5), millis(20), millis(80), millis(320), millis(1280), millis(5000), millis(20_000), Span::MAX]
};

/// How a client retries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Habit {
    pub heeds_wait: bool,
    pub doubles: bool,
    /// How much later than that a retry can be.
    pub spread: Span,
    pub attempts: u32,
}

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

/// The calls of one look.
#[derive(Clone, Debug, Default)]
struct Crowd {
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
struct Rhythm {
    ends: BinaryHeap<Reverse<Time>>,
    last_end: Time,
    counted_to: Time,
    /// By the time since the last end: the new calls, and the time spent.
    spans: [(f64, Span); EDGES.len() - 1],
    all: (f64, Span),
}

impl Rhythm {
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

/// One job's attempts, read as those of a client with one habit.
#[derive(Clone, Debug)]
pub struct TimedRetries {
    pub habit: Habit,
    crowds: HashMap<u64, Crowd>,
    rhythm: Rhythm,
    swept: Time,
    /// The retries whose time is not over.
    waiting: f64,
    /// The calls that had their last attempt, and the variance of that count.
    pub given_up: f64,
    pub variance: f64,
    /// The logarithm of how likely the attempts are under the habit, if that is wanted.
    pub score: Option<f64>,
}

impl TimedRetries {
    pub fn new(habit: Habit, score: Option<f64>) -> Self {
        let (crowds, rhythm) = (HashMap::default(), Rhythm::default());
        Self { habit, crowds, rhythm, swept: Time::EPOCH, waiting: 0.0, given_up: 0.0, variance: 0.0, score }
    }

    /// For a retry, gives about when the attempt before it failed.
    pub fn observe(&mut self, attempt: &Sent, terms: &LogTerms<'_>) -> Option<Time> {
        let (now, look) = (attempt.sent, attempt.look?);
        self.sweep(now);
        if self.crowds.is_empty() {
            if !attempt.has_failed {
                return None;
            }
            (self.rhythm.counted_to, self.rhythm.last_end) = (now, now);
        }
        if attempt.has_failed && self.crowds.len() < MOST_CROWDS {
            self.crowds.entry(look).or_insert_with(|| Crowd { first: now, last: now, ..Crowd::default() });
        }
        let (span, factor) = self.rhythm.at(now);
        let Some(crowd) = self.crowds.get_mut(&look) else {
            self.rhythm.ends.push(Reverse(attempt.answered));
            return None;
        };
        let width = terms.earliness() + self.habit.spread + terms.precision;
        self.waiting -= crowd.advance(now, width);
        let factor = if terms.is_precise() { factor } else { 1.0 };
        let rate = (crowd.new_calls + 0.5) / ((now - crowd.first).secs_f64() + 1.0).min(MEMORY) * factor;
        let (mut shares, mut new) = ([0.0; LONGEST], 1.0);
        crowd.share_due(now, rate, &mut shares, &mut new);
        self.waiting -= 1.0 - new;
        if let Some(score) = &mut self.score {
            *score += (rate + crowd.due.iter().map(|due| due.share).sum::<f64>() / width.secs_f64()).ln() - new;
        }
        crowd.new_calls += new;
        self.rhythm.spans[span].0 += new;
        self.rhythm.all.0 += new;
        crowd.share_overdue(rate, &mut shares, &mut new);
        shares[0] = new;
        crowd.owed += 1.0 - new;

        let mut given_up = 1.0;
        if attempt.has_failed {
            let expected = crowd.expect(attempt, shares, self.habit, terms);
            given_up -= expected;
            (self.waiting, self.given_up) = (self.waiting + expected, self.given_up + given_up);
            self.variance += (given_up * expected).max(0.0);
            self.score = self.score.map(|score| score - expected);
        }
        self.rhythm.ends.extend((given_up > 0.5).then_some(Reverse(attempt.answered)));
        let is_retry = crowd.owed > 0.5;
        crowd.owed -= f64::from(is_retry);
        is_retry.then_some(crowd.failed)
    }

    /// The calls that are waiting to retry. Shares of a call that is not there must not add up to one.
    pub fn held(&self) -> usize {
        (self.waiting + 0.2) as usize
    }

    /// Forgets the looks whose retries are long overdue.
    fn sweep(&mut self, now: Time) {
        if self.crowds.is_empty() || now - self.swept < Span::from_secs(5) {
            return;
        }
        self.swept = now;
        // A crowd that has gone quiet holds no place in its job.
        for crowd in self.crowds.values_mut().filter(|crowd| now - crowd.last > Span::from_secs(5)) {
            self.waiting -= crowd.advance(now, self.habit.spread + Span::SECOND);
        }
        self.crowds.retain(|_, crowd| now <= crowd.over_at);
    }
}

impl Crowd {
    /// Gives the shares that became overdue.
    fn advance(&mut self, now: Time, width: Span) -> f64 {
        self.new_calls *= (-(now - self.last).secs_f64() / MEMORY).exp();
        self.last = self.last.max(now);
        while let Some(&Reverse(next)) = self.expected.peek().filter(|next| next.0.from <= now) {
            self.expected.pop();
            self.failed = next.failed;
            let (until, share) = (next.from + width, f64::from(next.millionths) / MILLION);
            // Joining those that are due together keeps the list short in any crowd.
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
    fn expect(&mut self, failure: &Sent, shares: [f64; LONGEST], habit: Habit, terms: &LogTerms<'_>) -> f64 {
        let (backoff, failed) = (&terms.policy.backoff, failure.answered);
        if failure.waits[0] > backoff.patience || self.expected.len() >= MOST_WAITING {
            return 0.0;
        }
        self.over_at = self.over_at.max(failed + failure.waits[1].max(backoff.longest_step) + Span::MINUTE);
        let (mut share, mut all) = (0.0, 0.0);
        for failures in (1..=LONGEST.min(habit.attempts as usize - 1)).rev() {
            share += shares[failures - 1];
            if share < LEAST_SHARE {
                continue;
            }
            let step = if habit.doubles { backoff.step(failures as u32) } else { Span::ZERO };
            let waits = failure.waits.map(|wait| if habit.heeds_wait { wait.max(step) } else { step });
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
