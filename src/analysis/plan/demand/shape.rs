//! Whether a job is a batch or a stream, and what set a batch's speed.

use foldhash::HashMap;

use super::retries::RetryReader;
use super::trace::{LoggedPhase, Trace};
use super::{Called, LogTerms};
use crate::engine::limiter::{BudgetKey, Claims, Request};
use crate::model::attempt::Caller;
use crate::model::policy::{Algorithm, PauseScope, Quota};
use crate::model::time::{Span, Time};

/// A job of the scenario to write.
pub struct Strand<'a> {
    pub name: String,
    /// `None` for the implicit key.
    pub key: Option<String>,
    /// How many keys take its calls in turn.
    pub keys: u64,
    pub caller: Caller,
    pub sender: &'a RetryReader,
    pub trace: &'a Trace,
}

/// How hard a phase pressed on its tightest limit, with the other jobs' calls at the time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pressure {
    /// The share of what the limit allows in that time that was spent, and the job's own part of that.
    pub load: f64,
    pub part: f64,
    /// Whether it could hardly have been over sooner.
    pub is_held_back: bool,
}

/// The logged jobs, and what they are judged against.
pub struct Scene<'a> {
    pub strands: &'a [Strand<'a>],
    setting: &'a LogTerms<'a>,
    claims: Vec<Claims>,
    start: Time,
    end: Time,
}

impl<'a> Scene<'a> {
    pub fn new(strands: &'a [Strand<'a>], setting: &'a LogTerms<'a>, start: Time, end: Time) -> Self {
        let claims = setting.policy.limits.iter().map(|limit| Claims::new(limit, &setting.policy.operations));
        Self { strands, setting, claims: claims.collect(), start, end }
    }

    pub fn pressure(&self, strand: &Strand<'_>, phase: &LoggedPhase) -> Pressure {
        let (length, mut worst) = ((phase.end - phase.first).secs_f64().max(1e-3), Pressure::default());
        // A small part of a job says little about it, and there can be hundreds.
        if phase.total() * 30 * u64::from(strand.trace.episodes) < strand.trace.calls {
            return worst;
        }
        let in_bursts = strand.trace.comes_in_bursts(self.setting.precision);
        for (limit, claims) in self.setting.policy.limits.iter().zip(&self.claims) {
            let Some(rate) = limit.quota.sustained() else { continue };
            let spends = |strand: &Strand<'_>, called, calls: f64| {
                let operation = if let Called::Listed(id) = called { Some(id) } else { None };
                let (budget, units) = claims.of(Request::new(strand.caller, operation))?;
                Some((budget, calls * units as f64 / strand.keys as f64))
            };
            let mut own = HashMap::<BudgetKey, f64>::default();
            let spent = phase.calls.iter().filter_map(|(&called, &(calls, _))| spends(strand, called, calls as f64));
            spent.for_each(|(budget, units)| *own.entry(budget).or_default() += units);
            let Some((budget, own)) = own.into_iter().max_by(|a, b| a.1.total_cmp(&b.1).then(a.0.cmp(&b.0))) else {
                continue;
            };
            let others = self.strands.iter().filter(|other| other.name != strand.name).flat_map(|other| {
                other.trace.runs.iter().filter_map(move |run| {
                    let shared = run.last.min(phase.end) - run.first.max(phase.first);
                    spends(
                        other,
                        run.called,
                        run.calls as f64 * shared.secs_f64() / (run.last - run.first).secs_f64().max(1e-9),
                    )
                })
            });
            let all = own + others.filter(|&(theirs, _)| theirs == budget).map(|(_, units)| units).sum::<f64>();
            let (capacity, period) = (limit.quota.capacity() as f64, rate.period().secs_f64());
            if all <= capacity {
                continue;
            }
            let load = all / rate.per_second() / length;
            let is_bucket = matches!(limit.quota, Quota::Rate { algorithm: Some(Algorithm::TokenBucket), .. });
            let soonest =
                if is_bucket { (all - capacity) / rate.per_second() } else { ((all / capacity).ceil() - 1.0) * period };
            // Beside other jobs, a client that keeps to a budget spreads its calls over each window.
            worst.is_held_back |= soonest >= length * if in_bursts { 0.8 } else { 0.95 }
                || ((all > own || is_bucket && load > 0.98) && load > 0.93 && (!is_bucket || load < 1.1));
            if load > worst.load {
                (worst.load, worst.part) = (load, own / all);
            }
        }
        worst
    }

    /// Whether its calls come evenly. Times in whole seconds hide that from the gaps, but not from the counts.
    pub fn is_even(&self, trace: &Trace) -> bool {
        trace.is_clockwork() || (self.setting.precision * 10 > trace.mean_gap() && trace.scatter() < 0.2)
    }

    /// Whether it was still going when the log ended, and for long enough to be taken as going on.
    pub fn outlasts_the_log(&self, trace: &Trace) -> bool {
        let (length, whole) = (trace.last - trace.first, self.end - self.start);
        let is_lasting = trace.calls >= 10 && length >= whole.scaled(0.5).max(Span::from_secs(50));
        is_lasting && self.end - trace.end <= (trace.longest_gap * 2).max(whole.scaled(0.05))
    }

    fn is_batch(&self, strand: &Strand<'_>) -> bool {
        let trace = strand.trace;
        if !could_be_batch(trace) {
            return false;
        } else if trace.keeps_its_places_full() {
            return true;
        }
        let phases = trace.phases();
        let (in_bursts, is_even) = (trace.comes_in_bursts(self.setting.precision), self.is_even(trace));
        let is_regular = !in_bursts && (is_even || trace.scatter() < 0.45);
        // Arrivals do not keep to a limit by themselves: too many of them are refused.
        let is_seldom_refused = trace.refused * 20 < trace.attempts;
        // A pause on the whole key holds a stream up too.
        let stalls = trace.stalls_when_refused() && self.setting.policy.backoff.pause != PauseScope::Key;
        let is_bound = |phase: &&LoggedPhase| {
            let Pressure { load, part, .. } = self.pressure(strand, phase);
            let is_its_doing = match () {
                () if strand.sender.never_retries() => false,
                () if in_bursts || stalls => part > 0.3,
                () if is_even => part > 0.5 && load > 0.9 && is_seldom_refused,
                () if is_regular => part > 0.5,
                () => load > 0.95 && is_seldom_refused && (part > 0.7 || (part > 0.5 && trace.scatter() < 0.8)),
            };
            load > 0.8 && is_its_doing
        };
        let bound_time: f64 = phases.iter().filter(is_bound).map(|phase| (phase.end - phase.first).secs_f64()).sum();
        let mut large = phases.iter().filter(|phase| phase.total() >= 3);
        let has_steps = large
            .next()
            .is_some_and(|first| large.any(|other| other.calls.keys().all(|called| !first.calls.contains_key(called))));
        let is_passing = trace.end - trace.first < (self.end - self.start).scaled(0.8) || trace.episodes > 1;
        bound_time > 0.3 * trace.mean_gap().secs_f64() * trace.calls as f64
            || (has_steps && (is_regular || in_bursts || trace.calls >= 50))
            || (is_regular && (trace.changes_its_mix() || (is_passing && !is_even)))
    }

    /// For each strand. With `has_batch`, the user has said that one of them is.
    pub fn batches(&self, has_batch: bool) -> Vec<bool> {
        let mut batches: Vec<_> = self.strands.iter().map(|strand| self.is_batch(strand)).collect();
        if !batches.contains(&true) {
            // With no batch to hold them up, calls that are steady but on no timer are a loop's.
            for (is_batch, Strand { trace, .. }) in batches.iter_mut().zip(self.strands) {
                let is_even = self.is_even(trace);
                let is_loop = if is_even {
                    has_batch
                } else {
                    trace.scatter() < 0.3 && !trace.comes_in_bursts(self.setting.precision)
                };
                *is_batch = (has_batch && self.strands.len() == 1) || (could_be_batch(trace) && is_loop);
            }
        }
        batches
    }
}

fn could_be_batch(trace: &Trace) -> bool {
    /// A job that runs more often is better written as a stream of bursts.
    const MOST_EPISODES: u32 = 30;
    trace.episodes <= MOST_EPISODES
        && trace.calls >= if trace.episodes == 1 { 3 } else { u64::from(trace.episodes) * 10 }
}
