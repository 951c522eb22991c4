//! The calls of one job: when they began, of which operations, and how many were open at once.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::bursts::Bursts;
use super::cadence::{Cadence, ROUNDING};
use super::gaps::GapSample;
use super::{Called, LogTerms};
use crate::analysis::retries::estimate::Sent;
use crate::model::time::{Span, Time};

const MOST_BINS: u64 = 1024;
const MOST_RUNS: usize = 400;
const MOST_OPEN: usize = 10_000;
/// An operation that has not come up in this many calls is over, and begins a new run if it comes back.
const RUN_GAP: u64 = 40;
/// Random arrivals bring this many calls in a third of their usual time less than once in a million.
const OPENING_CALLS: u64 = 30;

// Bounds on a job's scatter, which is about 1 for random arrivals. The less else speaks for a reading, the lower its bound.
/// A timer, where whole seconds hide its gaps.
pub const TIMER_SCATTER: f64 = 0.2;
/// A loop, with no other sign of a batch.
pub const LOOP_SCATTER: f64 = 0.3;
/// An even stream of many calls, whose gaps a pause may have upset.
pub const EVEN_SCATTER: f64 = 0.4;
/// A pace, which makes a batch only together with other signs.
pub const PACE_SCATTER: f64 = 0.45;

/// A stretch in which one operation keeps coming up.
#[derive(Clone, Copy, Debug)]
pub struct OperationRun {
    pub called: Called,
    pub calls: u64,
    /// When its first and its last call began, and when its last attempt ended.
    pub first: Time,
    pub last: Time,
    end: Time,
    /// The places of those two among the job's calls.
    places: (u64, u64),
    /// The place of its last attempt, or none while that waits for a retry.
    seen: Option<u64>,
    refused: u64,
    waited: Span,
    /// The number of times that the job had stopped before it.
    episode: u32,
}

/// Runs that overlap.
#[derive(Clone, Debug)]
pub struct LoggedPhase {
    /// Each operation's calls, and when the last of them began.
    pub calls: IndexMap<Called, (u64, Time), RandomState>,
    pub first: Time,
    pub end: Time,
    pub refused: u64,
    /// The time that its calls spent waiting to retry, added up.
    pub waited: Span,
    pub episode: u32,
    last_place: u64,
}

impl LoggedPhase {
    pub fn total(&self) -> u64 {
        self.calls.values().map(|&(calls, _)| calls).sum()
    }

    pub fn absorb(&mut self, other: &Self) {
        for (&called, &(calls, last)) in &other.calls {
            let own = self.calls.entry(called).or_default();
            *own = (own.0 + calls, own.1.max(last));
        }
        (self.end, self.last_place) = (self.end.max(other.end), self.last_place.max(other.last_place));
        (self.refused, self.episode) = (self.refused + other.refused, other.episode);
        self.waited += other.waited;
    }
}

#[derive(Clone, Debug, Default)]
pub struct Trace {
    pub calls: u64,
    pub attempts: u64,
    pub refused: u64,
    /// When its first and its last call began, and when its last attempt ended.
    pub first: Time,
    pub last: Time,
    pub end: Time,
    /// The calls that began in each `bin_s` seconds from the first.
    pub bins: Vec<u32>,
    pub bin_s: u64,
    pub runs: Vec<OperationRun>,
    latest_runs: HashMap<Called, usize>,
    pub episodes: u32,
    /// The calls that are waiting to retry.
    pub held: usize,
    /// The time for which there were any, and the calls that began in it.
    while_held: (Span, u64),
    /// Each with whether its end can tell of the cadence.
    in_flight: BinaryHeap<Reverse<(Time, bool)>>,
    /// How long each number of calls was open, up to `counted_to`.
    time_open: Vec<Span>,
    counted_to: Time,
    /// The gaps between calls, added up by their order of magnitude in milliseconds.
    gaps: [Span; 32],
    squared_gaps: f64,
    pub shortest_gap: Option<Span>,
    pub longest_gap: Span,
    /// How long its opening calls took.
    opening: Option<Span>,
    /// From attempt to attempt, retries included, and from call to call.
    pub attempt_gaps: GapSample,
    pub call_gaps: GapSample,
    pub cadence: Cadence,
    pub bursts: Bursts,
    /// The calls that asked for something of their own.
    unique: u64,
}

impl Trace {
    pub fn new(first: Time) -> Self {
        Self { first, last: first, end: first, counted_to: first, bin_s: 1, episodes: 1, ..Self::default() }
    }

    /// For a retry, `failed` is when the attempt before it was answered.
    pub fn attempt(&mut self, attempt: &Sent, failed: Option<Time>, terms: &LogTerms<'_>) {
        let now = attempt.sent.max(self.counted_to);
        let has_stopped = failed.is_none() && now - self.end > terms.longest_wait;
        if self.held > 0 && !has_stopped {
            self.while_held =
                (self.while_held.0 + (now - self.counted_to), self.while_held.1 + u64::from(failed.is_none()));
        }
        if self.attempts > 0 {
            self.attempt_gaps.add(now - self.counted_to);
        }
        self.count_open_time(now, has_stopped);
        let is_precise = terms.for_retries().is_precise();
        let can_tell = is_precise && !attempt.has_failed && Cadence::can_tell(attempt.answered - now);
        self.in_flight.push(Reverse((attempt.answered, can_tell)));
        if failed.is_none() && self.held == 0 && is_precise && now + ROUNDING >= self.end {
            self.cadence.woke(now, self.end);
        }
        self.episodes += u32::from(has_stopped);
        let (called, place, episode) = (attempt.called, self.calls, self.episodes - 1);
        let goes_on =
            |run: &OperationRun| run.episode == episode && run.seen.is_none_or(|seen| place - seen <= RUN_GAP);
        let latest = self.latest_runs.get(&called).copied();
        let index = latest.filter(|&at| failed.is_some() || self.runs.len() >= MOST_RUNS || goes_on(&self.runs[at]));
        let index = index.unwrap_or_else(|| {
            self.runs.push(OperationRun {
                called,
                calls: 0,
                first: now,
                last: now,
                end: now,
                places: (place, place),
                seen: None,
                refused: 0,
                waited: Span::ZERO,
                episode,
            });
            self.latest_runs.insert(called, self.runs.len() - 1);
            self.runs.len() - 1
        });
        let (run, refused) = (&mut self.runs[index], u64::from(attempt.is_refused));
        run.seen = (!attempt.has_failed).then_some(place);
        (run.end, run.refused) = (run.end.max(attempt.answered), run.refused + refused);
        (self.end, self.refused, self.attempts) = (self.end.max(run.end), self.refused + refused, self.attempts + 1);
        if let Some(failed) = failed {
            run.waited += now - failed;
        } else {
            (run.calls, run.last, run.places.1) = (run.calls + 1, now, place);
            self.unique += u64::from(attempt.is_unique);
            self.bursts.add(now);
            self.count_call(now, has_stopped);
        }
    }

    fn count_call(&mut self, now: Time, has_stopped: bool) {
        let gap = now - std::mem::replace(&mut self.last, now);
        self.shortest_gap = (self.calls > 0).then(|| self.shortest_gap.unwrap_or(gap).min(gap));
        self.longest_gap = self.longest_gap.max(gap);
        if self.calls > 0 {
            self.call_gaps.add(gap);
        }
        if !has_stopped {
            self.gaps[(gap.micros() / 1000 + 1).ilog2().min(31) as usize] += gap;
            self.squared_gaps += gap.secs_f64().powi(2);
        }
        if self.calls == OPENING_CALLS {
            self.opening = Some(now - self.first);
        }
        self.calls += 1;
        let elapsed = (now - self.first).nanos() / Span::SECOND.nanos();
        while elapsed >= self.bin_s * MOST_BINS {
            self.bin_s *= 2;
            self.bins = self.bins.chunks(2).map(|pair| pair.iter().sum()).collect();
        }
        let bin = (elapsed >> self.bin_s.ilog2()) as usize;
        if bin >= self.bins.len() {
            self.bins.resize(bin + 1, 0);
        }
        self.bins[bin] += 1;
    }

    fn count_open_time(&mut self, now: Time, has_stopped: bool) {
        let starts = [self.counted_to, now];
        loop {
            let ended =
                self.in_flight.peek().map(|&Reverse((answered, _))| answered).filter(|&answered| answered <= now);
            let (until, open) =
                (ended.unwrap_or(now).max(self.counted_to), (self.in_flight.len() + self.held).min(MOST_OPEN));
            if ended.is_some() || !has_stopped {
                if open >= self.time_open.len() {
                    self.time_open.resize(open + 1, Span::ZERO);
                }
                self.time_open[open] += until - self.counted_to;
            }
            self.counted_to = until;
            match ended.and_then(|_| self.in_flight.pop()) {
                Some(Reverse((answered, true))) => self.cadence.answered(answered, starts),
                Some(_) => {}
                None => return,
            }
        }
    }

    pub const fn retries(&self) -> u64 {
        self.attempts - self.calls
    }

    /// The seconds for which at least this many calls were open.
    fn seconds_with(&self, open: usize) -> f64 {
        self.time_open.iter().skip(open).map(|time| time.secs_f64()).sum()
    }

    /// The most calls that it had open for more than a moment.
    pub fn concurrency(&self) -> usize {
        self.open_for(0.02)
    }

    /// The most calls that it had open for more than this share of its busy time.
    pub fn open_for(&self, share: f64) -> usize {
        let (moment, mut above) = (self.seconds_with(1) * share, 0.0);
        let is_usual = |time: &Span| {
            above += time.secs_f64();
            above > moment
        };
        self.time_open.iter().rposition(is_usual).unwrap_or(1).max(1)
    }

    /// Whether one call's end is what starts the next, as in a pool of workers. Arrivals fill no fixed number of places.
    pub fn is_worker_pool(&self) -> bool {
        let places = self.concurrency();
        let full = self.seconds_with(places - places.isqrt() / 2) / self.seconds_with(0);
        // Calls on a timer overlap by a fixed number too.
        if self.has_equal_gaps() {
            return places == 1 && full > 0.9;
        }
        // A retry that was missed seems to take a place more. Arrivals that are kept waiting pile up, and are refused more.
        let all_places = self.seconds_with(0) * places as f64;
        let open: f64 =
            self.time_open.iter().enumerate().map(|(open, time)| open.min(places) as f64 * time.secs_f64()).sum();
        let waited: f64 = self.runs.iter().map(|run| run.waited.secs_f64()).sum();
        self.cadence.is_pool()
            || full > 0.6
            || (open > all_places * 0.55 && waited > all_places * 0.15 && self.refused * 3 < self.attempts)
    }

    /// Whether new calls all but stop while others wait to retry. Arrivals would go on.
    pub fn stalls_when_refused(&self) -> bool {
        let (held, all) = (self.while_held.0.secs_f64(), self.seconds_with(0));
        let expected = (self.calls - self.while_held.1) as f64 * held / (all - held).max(1.0);
        held > all * 0.1 && expected > 50.0 && (self.while_held.1 as f64) < expected * 0.6
    }

    /// The seconds from call to call, added up over the gaps of at least about `least`.
    fn gap_seconds(&self, least: Span) -> f64 {
        self.gaps.iter().skip((least.micros() / 1000 + 1).ilog2() as usize).map(|gaps| gaps.secs_f64()).sum()
    }

    pub fn mean_gap(&self) -> Span {
        Span::from_secs_f64(
            self.gap_seconds(Span::ZERO) / self.calls.saturating_sub(self.episodes.into()).max(1) as f64,
        )
    }

    /// Whether it goes through records or pages, where a poll asks for the same again.
    pub const fn works_through_a_list(&self) -> bool {
        self.unique * 10 > self.calls * 9
    }

    /// The calls a second and the burst of a limiter of its own, if it began with many more than that rate gives.
    pub fn pace_after_a_burst(&self) -> Option<(f64, u64)> {
        let calls_in = |bins: &[u32]| f64::from(bins.iter().sum::<u32>());
        let (half, quarter) = (self.bins.len() / 2, self.bins.len() / 4);
        let seconds = |bins: usize| (bins as u64 * self.bin_s) as f64;
        let length = (self.last - self.first).secs_f64();
        let rate = calls_in(&self.bins[half..]) / (length - seconds(half));
        let (burst, early) = (self.calls as f64 - rate * length, calls_in(&self.bins[..quarter]) / seconds(quarter));
        (self.episodes == 1 && quarter > 1 && burst >= (self.calls as f64 * 0.1).max(10.0) && early > rate * 1.4)
            .then_some((rate, burst as u64))
    }

    /// Whether it began far faster than it went on, as a batch does until it has emptied a budget.
    pub fn starts_fast(&self) -> bool {
        self.opening.is_some_and(|opening| opening * 3 < self.mean_gap() * OPENING_CALLS)
    }

    /// Whether the gaps between its calls are all alike.
    pub fn has_equal_gaps(&self) -> bool {
        let gaps = self.calls.saturating_sub(self.episodes.into()) as f64;
        gaps >= 3.0 && self.squared_gaps * gaps < 1.02 * self.gap_seconds(Span::ZERO).powi(2)
    }

    /// Whether it spends much of its time in silences that random arrivals would hardly ever have.
    pub fn comes_in_bursts(&self, precision: Span) -> bool {
        self.gap_seconds((self.mean_gap() * 8).max(precision * 3)) > 0.25 * self.gap_seconds(Span::ZERO)
    }

    /// How much its calls in one stretch differ from those in the next: about 1 if they come at random, and 0 if evenly.
    pub fn scatter(&self) -> f64 {
        let width = (self.mean_gap().secs_f64() * 5.0 / self.bin_s as f64).ceil().max(1.0) as usize;
        let counts: Vec<f64> = self.bins.chunks_exact(width).map(|bins| bins.iter().sum::<u32>().into()).collect();
        let pairs = counts.windows(2).map(|pair| (pair[0] - pair[1], pair[0] + pair[1])).filter(|&(_, sum)| sum > 0.0);
        // A change of rate counts for no more than a large chance difference.
        let scores: Vec<f64> = pairs.map(|(difference, sum)| (difference * difference / sum).min(4.0)).collect();
        // Two more of the random sort keep a short trace from looking even by luck.
        (scores.iter().sum::<f64>() + 2.0) / (scores.len() + 2) as f64
    }

    /// Whether its calls scatter less than `bound`, and not only because they come in regular bursts.
    pub fn is_steady(&self, bound: f64, precision: Span) -> bool {
        self.scatter() < bound && !self.comes_in_bursts(precision)
    }

    /// Whether some operation keeps to a part of the job, far more than chance would have it.
    pub fn changes_its_mix(&self) -> bool {
        let mut operations = HashMap::<Called, (u64, u64, u64)>::default();
        for run in &self.runs {
            let (calls, _, last) = operations.entry(run.called).or_insert((0, run.places.0, 0));
            (*calls, *last) = (*calls + run.calls, run.places.1);
        }
        operations.into_values().any(|(calls, first, last)| {
            let part = (last - first + 1) as f64 / self.calls as f64;
            part < 0.9 && calls as f64 * part.powf(calls as f64 - 1.0) < 1e-5
        })
    }

    /// In order. Workers can begin the first calls of one step before the last of the step before.
    pub fn phases(&self) -> Vec<LoggedPhase> {
        let (mut phases, overlap) = (Vec::<LoggedPhase>::new(), self.concurrency() as u64);
        for &OperationRun { called, calls, first, last, end, places, refused, waited, episode, .. } in &self.runs {
            let calls = IndexMap::from_iter([(called, (calls, last))]);
            let own = LoggedPhase { calls, first, end, refused, waited, episode, last_place: places.1 };
            match phases.last_mut() {
                Some(phase) if places.1 < phase.last_place || places.0 + overlap < phase.last_place => {
                    phase.absorb(&own)
                }
                _ => phases.push(own),
            }
        }
        phases.retain(|phase| phase.total() > 0);
        phases
    }
}
