//! Whether a job is a batch or a stream, and what set a batch's speed.

use std::ops::Range;

use foldhash::HashMap;

use super::reader::JobReader;
use super::trace::{LOOP_SCATTER, LoggedPhase, OperationRun, PACE_SCATTER, TIMER_SCATTER, Trace};
use super::{Called, LogTerms};
use crate::engine::limiter::{BudgetKey, Claims, Request};
use crate::model::attempt::Caller;
use crate::model::policy::{Algorithm, Kind, Limit, PauseScope, Quota};
use crate::model::time::{Span, Time};

/// The logged traffic that one job of the scenario is written from.
pub struct JobSource<'a> {
    pub name: String,
    /// `None` for the implicit key.
    pub key: Option<String>,
    /// How many keys take its calls in turn.
    pub keys: u64,
    pub caller: Caller,
    pub sender: &'a JobReader,
    pub trace: &'a Trace,
}

/// What the user has said of the jobs.
#[derive(Clone, Debug, Default)]
pub struct KnownShapes {
    /// Some job is a batch.
    pub has_batch: bool,
    pub batches: Vec<String>,
    pub streams: Vec<String>,
}

/// How hard a phase pressed on a limit, with the other jobs' calls at the time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pressure {
    /// The share of what the limit allows in that time that was spent, and the job's own part of that.
    pub load: f64,
    pub part: f64,
    /// Whether it could hardly have been over sooner.
    pub is_held_back: bool,
}

/// The logged jobs, and the limits that each is judged against.
pub struct JobShapes<'a> {
    pub sources: &'a [JobSource<'a>],
    terms: &'a LogTerms<'a>,
    claims: Vec<Claims>,
    start: Time,
    end: Time,
}

impl<'a> JobShapes<'a> {
    pub fn new(sources: &'a [JobSource<'a>], terms: &'a LogTerms<'a>, start: Time, end: Time) -> Self {
        let claims = terms.policy.limits.iter().map(|limit| Claims::new(limit, &terms.policy.operations));
        Self { sources, terms, claims: claims.collect(), start, end }
    }

    /// On its tightest limit. It is held back if any limit holds it.
    pub fn pressure(&self, source: &JobSource<'_>, phase: &LoggedPhase) -> Pressure {
        self.pressures(source, phase).into_iter().fold(Pressure::default(), |worst, own| Pressure {
            is_held_back: worst.is_held_back || own.is_held_back,
            ..if own.load > worst.load { own } else { worst }
        })
    }

    /// On each limit that had too little for it at once.
    fn pressures(&self, source: &JobSource<'_>, phase: &LoggedPhase) -> Vec<Pressure> {
        let (length, mut pressures) = ((phase.end - phase.first).secs_f64().max(1e-3), Vec::new());
        // A small part of a job says little about it, and there can be hundreds.
        if phase.total() * 30 * u64::from(source.trace.episodes) < source.trace.calls {
            return pressures;
        }
        let in_bursts = source.trace.comes_in_bursts(self.terms.precision);
        for (limit, claims) in self.terms.policy.limits.iter().zip(&self.claims) {
            let Some((rate, (budget, own))) = limit.quota.sustained().zip(busiest_budget(claims, source, phase)) else {
                continue;
            };
            let all = own + self.spent_beside(source, claims, budget, phase.first..phase.end);
            let (capacity, period) = (limit.quota.capacity() as f64, rate.period().secs_f64());
            if all <= capacity {
                continue;
            }
            let load = all / rate.per_second() / length;
            let is_bucket = matches!(limit.quota, Quota::Rate { algorithm: Some(Algorithm::TokenBucket), .. });
            let soonest =
                if is_bucket { (all - capacity) / rate.per_second() } else { ((all / capacity).ceil() - 1.0) * period };
            // Beside other jobs, a client that keeps to a budget spreads its calls over each window.
            let is_held_back = soonest >= length * if in_bursts { 0.8 } else { 0.95 }
                || ((all > own || is_bucket && load > 0.98) && load > 0.93 && (!is_bucket || load < 1.1));
            pressures.push(Pressure { load, part: own / all, is_held_back });
        }
        pressures
    }

    fn others(&self, source: &JobSource<'_>) -> impl Iterator<Item = &JobSource<'a>> {
        self.sources.iter().filter(|other| other.name != source.name)
    }

    /// The units that the other jobs took from a budget in that time.
    fn spent_beside(&self, source: &JobSource<'_>, claims: &Claims, budget: BudgetKey, time: Range<Time>) -> f64 {
        let runs = self.others(source).flat_map(|other| other.trace.runs.iter().map(move |run| (other, run)));
        let spent = runs.filter_map(|(other, run)| {
            let shared = run.last.min(time.end) - run.first.max(time.start);
            let calls = run.calls as f64 * shared.secs_f64() / (run.last - run.first).secs_f64().max(1e-9);
            spends(claims, other, run.called, calls)
        });
        spent.filter(|&(theirs, _)| theirs == budget).map(|(_, units)| units).sum()
    }

    /// Whether a job that fell silent was only starved: others kept its budget full, and it went on as one of them ended.
    pub fn was_starved(&self, source: &JobSource<'_>, before: &LoggedPhase, after: &LoggedPhase) -> bool {
        let seconds = (after.first - before.end).secs_f64();
        let was_full = |(limit, claims): (&Limit, &Claims)| {
            limit.quota.sustained().zip(busiest_budget(claims, source, after)).is_some_and(|(rate, (budget, _))| {
                self.spent_beside(source, claims, budget, before.end..after.first) > 0.8 * rate.per_second() * seconds
            })
        };
        let ends_then = |run: &OperationRun| run.last.apart(after.first) < Span::MINUTE;
        self.others(source).flat_map(|other| &other.trace.runs).any(ends_then)
            && self.terms.policy.limits.iter().zip(&self.claims).any(was_full)
    }

    /// Whether its calls come evenly. Times in whole seconds hide that from the gaps, but not from the counts.
    pub fn is_even(&self, trace: &Trace) -> bool {
        trace.has_equal_gaps() || (self.terms.precision * 10 > trace.mean_gap() && trace.scatter() < TIMER_SCATTER)
    }

    fn has_a_pace(&self, trace: &Trace) -> bool {
        self.is_even(trace) || trace.scatter() < PACE_SCATTER
    }

    /// Whether it was still going when the log ended, and for long enough to be taken as going on.
    pub fn outlasts_the_log(&self, trace: &Trace) -> bool {
        let (length, whole) = (trace.last - trace.first, self.end - self.start);
        let is_lasting = trace.calls >= 10 && length >= whole.scaled(0.5).max(Span::from_secs(50));
        is_lasting && self.end - trace.end <= (trace.longest_gap * 2).max(whole.scaled(0.05))
    }

    /// Whether it only reads the same things again, with this long between.
    fn polls(&self, trace: &Trace, gap: Span) -> bool {
        let writes = |run: &OperationRun| match run.called {
            Called::Listed(id) => self.terms.policy.operation(id).kind != Kind::Read,
            Called::Unlisted(_) => false,
        };
        let is_slow = gap > Span::from_secs(20);
        is_slow || (gap >= Span::from_millis(500) && !trace.works_through_a_list() && !trace.runs.iter().any(writes))
    }

    /// Whether it keeps a steady pace that may be a batch's own, and not a timer's.
    pub fn may_be_paced(&self, JobSource { trace, .. }: &JobSource<'_>) -> bool {
        let is_poll = trace.mean_gap() >= Span::from_secs(4) && self.polls(trace, trace.mean_gap());
        could_be_batch(trace) && !is_poll && self.has_a_pace(trace)
    }

    fn is_batch(&self, source: &JobSource<'_>) -> bool {
        let trace = source.trace;
        if !could_be_batch(trace) {
            return false;
        } else if trace.is_worker_pool() || trace.cadence.sleep().is_some_and(|sleep| !self.polls(trace, sleep)) {
            return true;
        }
        let phases = trace.phases();
        let (in_bursts, is_even) = (trace.comes_in_bursts(self.terms.precision), self.is_even(trace));
        let is_regular = !in_bursts && self.has_a_pace(trace);
        // Arrivals do not keep to a limit by themselves: too many of them are refused.
        let is_seldom_refused = trace.refused * 20 < trace.attempts;
        // A pause on the whole key holds a stream up too.
        let stalls = trace.stalls_when_refused() && self.terms.policy.backoff.pause != PauseScope::Key;
        // After a rush of arrivals, more would come than the limit ever admits.
        let is_mostly_done = |load| is_seldom_refused || (load < 1.3 && trace.refused * 4 < trace.attempts * 3);
        let binds = |Pressure { load, part, .. }| {
            let is_the_cause = match () {
                () if source.sender.never_retries() => false,
                () if trace.starts_fast() && load > 0.9 && is_mostly_done(load) && part > 0.2 => true,
                () if in_bursts || stalls => part > 0.3,
                () if is_even => part > 0.5 && load > 0.9 && is_seldom_refused,
                () if is_regular => part > 0.5,
                () => load > 0.95 && is_seldom_refused && (part > 0.7 || (part > 0.5 && trace.scatter() < 0.8)),
            };
            load > 0.8 && is_the_cause
        };
        let is_bound = |phase: &&LoggedPhase| self.pressures(source, phase).into_iter().any(binds);
        let bound_time: f64 = phases.iter().filter(is_bound).map(|phase| (phase.end - phase.first).secs_f64()).sum();
        let mut large = phases.iter().filter(|phase| phase.total() >= 3);
        let has_steps = large
            .next()
            .is_some_and(|first| large.any(|other| other.calls.keys().all(|called| !first.calls.contains_key(called))));
        let is_passing = trace.end - trace.first < (self.end - self.start).scaled(0.8) || trace.episodes > 1;
        bound_time > 0.3 * trace.mean_gap().secs_f64() * trace.calls as f64
            || (has_steps && (is_regular || in_bursts || trace.calls >= 50))
            || (is_regular && (trace.changes_its_mix() || (is_passing && !is_even)))
            || (is_regular && trace.works_through_a_list() && (is_passing || self.sources.len() == 1))
    }

    /// For each job.
    pub fn batches(&self, known: &KnownShapes) -> Vec<bool> {
        let is_open = |source: &JobSource<'_>| !known.streams.contains(&source.name);
        let those = |holds: &dyn Fn(&JobSource<'_>) -> bool| {
            let batches: Vec<_> = self.sources.iter().map(|source| is_open(source) && holds(source)).collect();
            Some(batches).filter(|batches| batches.contains(&true))
        };
        // With no batch to hold them up, calls that are steady but on no timer are a loop's.
        let is_loop = |JobSource { trace, .. }: &JobSource<'_>| {
            let is_steady = trace.is_steady(LOOP_SCATTER, self.terms.precision);
            could_be_batch(trace) && is_steady && !self.is_even(trace)
        };
        let is_even = |JobSource { trace, .. }: &JobSource<'_>| could_be_batch(trace) && self.is_even(trace);
        those(&|source| known.batches.contains(&source.name) || self.is_batch(source))
            .or_else(|| {
                those(&|source| is_loop(source) || (known.has_batch && is_even(source) && self.may_be_paced(source)))
            })
            .or_else(|| those(&|source| known.has_batch && (is_even(source) || self.sources.len() == 1)))
            .unwrap_or_else(|| vec![false; self.sources.len()])
    }
}

fn spends(claims: &Claims, source: &JobSource<'_>, called: Called, calls: f64) -> Option<(BudgetKey, f64)> {
    let operation = if let Called::Listed(id) = called { Some(id) } else { None };
    let (budget, units) = claims.of(Request::new(source.caller, operation))?;
    Some((budget, calls * units as f64 / source.keys as f64))
}

/// The budget of a limit from which a phase took the most, and how many units.
fn busiest_budget(claims: &Claims, source: &JobSource<'_>, phase: &LoggedPhase) -> Option<(BudgetKey, f64)> {
    let mut own = HashMap::<BudgetKey, f64>::default();
    let spent = phase.calls.iter().filter_map(|(&called, &(calls, _))| spends(claims, source, called, calls as f64));
    spent.for_each(|(budget, units)| *own.entry(budget).or_default() += units);
    own.into_iter().max_by(|a, b| a.1.total_cmp(&b.1).then(a.0.cmp(&b.0)))
}

fn could_be_batch(trace: &Trace) -> bool {
    /// A job that runs more often is better written as a stream of bursts.
    const MOST_EPISODES: u32 = 30;
    trace.episodes <= MOST_EPISODES
        && trace.calls >= if trace.episodes == 1 { 3 } else { u64::from(trace.episodes) * 10 }
}
