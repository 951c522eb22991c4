//! One experiment: when its attempts go, and what ends it early.

use std::collections::VecDeque;

use super::design::Allowance;
use crate::model::summary::Purpose;
use crate::model::time::{Span, Time};

/// Refusals in a row that end a burst: one alone could be a stray.
const BURST_REFUSALS: u32 = 2;
/// Refusals in a row that show a forecast to be wrong, so that going on would only waste requests.
const UNEXPECTED_ENDURING: u32 = 4;
const UNEXPECTED_SEPARATING: u32 = 12;
const MOST_IN_FLIGHT: usize = 128;
const ONE_MORE_EVERY: u32 = 8;
/// Answers can come in batches, and the one more must not take a place that an answer on its way back has freed.
const ONE_MORE_GAP: Span = Span::from_millis(15);
const SHORTEST_GAP: Span = Span::from_micros(500);
/// A burst waits this long for an answer at first, and less with each attempt.
const FIRST_PATIENCE: Span = Span::from_millis(10);
const FIRST_POLL: Span = Span::from_millis(20);
const POLL_GROWTH: f64 = 1.45;

#[derive(Clone, Debug)]
pub struct Experiment {
    pub purpose: Purpose,
    /// The attempts still to send. A burst has only its first here.
    times: VecDeque<Time>,
    most_in_flight: usize,
    /// When an overlap ends, even with attempts left.
    until: Time,
    /// After this many attempts, an overlap tries one more than its width.
    one_more_at: u32,
    last_sent: Option<Time>,
    sent: u32,
    refused_in_a_row: u32,
    is_cut_short: bool,
}

impl Experiment {
    pub fn new(purpose: Purpose, times: impl IntoIterator<Item = Time>) -> Self {
        let times = times.into_iter().collect();
        let most_in_flight = if purpose == Purpose::Recover { 1 } else { MOST_IN_FLIGHT };
        Self {
            purpose,
            times,
            most_in_flight,
            until: Time::NEVER,
            one_more_at: ONE_MORE_EVERY,
            last_sent: None,
            sent: 0,
            refused_in_a_row: 0,
            is_cut_short: false,
        }
    }

    /// Keeps `width` requests in flight, replacing each as it is answered. A concurrency cap admits them all,
    /// whatever their rate, and refuses only the one more that is tried now and then.
    pub fn overlap(width: u64, allowance: Allowance) -> Self {
        let times = std::iter::repeat_n(allowance.from, allowance.requests);
        Self { most_in_flight: width as usize, until: allowance.until, ..Self::new(Purpose::Overlap, times) }
    }

    /// Stays within a known cap on requests in flight.
    pub fn under(self, cap: Option<u64>) -> Self {
        Self { most_in_flight: cap.map_or(self.most_in_flight, |cap| cap as usize), ..self }
    }

    /// Polls at growing gaps until `end`, and once at the time that the server announced.
    pub fn recovery(now: Time, announced: Option<Time>, end: Time) -> Self {
        let longest_gap = (end - now).scaled(0.03).max(Span::SECOND);
        let next = |&(at, gap): &(Time, Span)| Some((at + gap, gap.scaled(POLL_GROWTH).min(longest_gap)));
        let polls = std::iter::successors(Some((now + FIRST_POLL, FIRST_POLL)), next).map(|(at, _)| at);
        let mut times: Vec<Time> = polls.take_while(|&at| at < end).collect();
        times.extend(announced.filter(|&at| now <= at && at < end));
        tiny_sort::unstable::sort(&mut times);
        Self::new(Purpose::Recover, times)
    }

    /// Whether it ended on its answers, not by running out of attempts.
    pub const fn is_cut_short(&self) -> bool {
        self.is_cut_short
    }

    pub fn is_over(&self) -> bool {
        self.is_cut_short || (self.times.is_empty() && self.purpose != Purpose::Burst)
    }

    /// When the next attempt should go. `None` if it must wait for an answer, or there is none.
    pub fn next_at(&self, in_flight: usize) -> Option<Time> {
        let tries_one_more = self.purpose == Purpose::Overlap && self.sent >= self.one_more_at;
        if self.is_over() || in_flight >= self.most_in_flight + usize::from(tries_one_more) {
            return None;
        }
        let Some(last) = self.last_sent else { return self.times.front().copied() };
        // A limiter may hold requests instead of refusing them, so a burst does not wait for slow answers.
        let patience = if in_flight == 0 { Span::ZERO } else { FIRST_PATIENCE.scaled(0.98f64.powf(self.sent.into())) };
        let gap = if in_flight >= self.most_in_flight { ONE_MORE_GAP } else { SHORTEST_GAP };
        Some(self.times.front().copied().unwrap_or(last + patience).max(last + gap))
    }

    pub fn sent(&mut self, now: Time) {
        self.times.pop_front();
        if now >= self.until {
            self.times.clear();
        }
        // Polls that came due while an answer was slow would go all at once.
        while self.purpose == Purpose::Recover && self.times.pop_front_if(|&mut at| at <= now).is_some() {}
        (self.last_sent, self.sent) = (Some(now), self.sent + 1);
    }

    pub fn answered(&mut self, refused: bool) {
        if refused {
            self.one_more_at = self.sent + ONE_MORE_EVERY;
        }
        self.refused_in_a_row = if refused { self.refused_in_a_row + 1 } else { 0 };
        self.is_cut_short |= match self.purpose {
            Purpose::Greet | Purpose::Obey => false,
            Purpose::Recover => !refused,
            Purpose::Burst => self.refused_in_a_row >= BURST_REFUSALS,
            Purpose::Endure | Purpose::Overlap => self.refused_in_a_row >= UNEXPECTED_ENDURING,
            Purpose::Separate => self.refused_in_a_row >= UNEXPECTED_SEPARATING,
        };
    }
}
