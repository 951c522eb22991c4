//! A stream's sharpest bursts, which its counts over time would smooth away.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use tiny_sort::stable::sort_by_key;

use super::stages::StageCount;
use super::trace::Trace;
use crate::model::time::{Span, Time};
use crate::model::workload::Stage;

const MOST_KEPT: usize = 1000;
const LONGEST_GAP: Span = Span::SECOND;
const LONGEST: Span = Span::from_secs(3);
/// Calls this close together come at once.
const AT_ONCE: Span = Span::from_millis(50);
/// About the square of the standard deviations by which a burst must stand out.
const CLEAR: f64 = 40.0;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Burst {
    calls: u64,
    first: Time,
    last: Time,
}

/// The runs of calls with the most in them.
#[derive(Clone, Debug, Default)]
pub struct Bursts {
    open: Burst,
    largest: BinaryHeap<Reverse<Burst>>,
}

impl Bursts {
    #[inline]
    pub fn add(&mut self, now: Time) {
        if now - self.open.last > LONGEST_GAP || now - self.open.first > LONGEST {
            let closed = std::mem::replace(&mut self.open, Burst { calls: 0, first: now, last: now });
            if self.largest.len() < MOST_KEPT {
                self.largest.extend((closed.calls >= 3).then_some(Reverse(closed)));
            } else if let Some(mut least) = self.largest.peek_mut().filter(|least| least.0.calls < closed.calls) {
                least.0 = closed;
            }
        }
        (self.open.calls, self.open.last) = (self.open.calls + 1, now);
    }
}

impl Burst {
    /// With the last call's share.
    fn length(self, precision: Span) -> Span {
        let length = (self.last - self.first).scaled(self.calls as f64 / (self.calls - 1) as f64).max(precision);
        Span::from_millis(length.micros().div_ceil(1000).max(1))
    }

    fn bin(time: Time, trace: &Trace) -> usize {
        ((time - trace.first).secs_f64() as u64 / trace.bin_s) as usize
    }

    /// Against the rate of the minutes around it.
    fn stands_out(self, trace: &Trace, precision: Span) -> bool {
        let (own, reach) = (Self::bin(self.first, trace), 60_u64.div_ceil(trace.bin_s) as usize);
        let around = &trace.bins[own.saturating_sub(reach)..trace.bins.len().min(own + reach + 1)];
        let rate = f64::from(around.iter().sum::<u32>()) / (around.len() as u64 * trace.bin_s) as f64;
        let (calls, usual) = (self.calls as f64, rate * self.length(precision).secs_f64());
        calls > usual * 3.0 && 2.0 * (calls * (calls / usual).ln() - calls + usual) > CLEAR
    }
}

/// At most `most` bursts that chance cannot account for, in order, and the trace's bins without their calls.
pub fn taken_from(trace: &Trace, precision: Span, most: usize) -> (Vec<Burst>, Vec<u32>) {
    let all = trace.bursts.largest.iter().map(|burst| burst.0).chain([trace.bursts.open]);
    let mut bursts: Vec<_> = all.filter(|burst| burst.calls >= 3 && burst.stands_out(trace, precision)).collect();
    sort_by_key(&mut bursts, |&burst| Reverse(burst));
    bursts.truncate(most);
    sort_by_key(&mut bursts, |burst| burst.first);
    let mut bins = trace.bins.clone();
    for burst in &bursts {
        let mut left = burst.calls as u32;
        for calls in &mut bins[Burst::bin(burst.first, trace)..=Burst::bin(burst.last, trace)] {
            (*calls, left) = (calls.saturating_sub(left), left.saturating_sub(*calls));
        }
    }
    (bursts, bins)
}

/// The stretches from `start` on, with each burst in its place. Calls that come at once take no time.
pub fn with_bursts(stretches: &[StageCount], start: Time, bursts: &[Burst], precision: Span) -> Vec<(Span, u64)> {
    let (mut stages, mut bursts) = (Vec::new(), bursts.iter().peekable());
    let (mut now, mut end, mut left) = (Span::ZERO, Span::ZERO, 0);
    for (place, &(seconds, calls)) in stretches.iter().enumerate() {
        let is_last = place + 1 == stretches.len();
        (end, left) = (end + Span::from_secs(seconds), left + calls);
        while let Some(burst) = bursts.next_if(|burst| burst.first - start < end || is_last) {
            let before = Span::from_millis((burst.first - start).micros() / 1000) - now;
            let part = before.secs_f64() / (end - now).max(before).max(Span::from_millis(1)).secs_f64();
            let (calls, length) = ((left as f64 * part).round() as u64, burst.length(precision));
            let length = if length <= AT_ONCE && burst.calls <= Stage::MOST_IN_A_BURST { Span::ZERO } else { length };
            stages.extend([(before, calls), (length, burst.calls)]);
            (now, left) = (now + before + length, left - calls);
        }
        if end > now || is_last {
            stages.push((end - now, std::mem::take(&mut left)));
            now = end;
        }
    }
    stages.retain(|&stage| stage != (Span::ZERO, 0));
    stages
}
