//! Fixed paces for the batches: figures that a program can keep to by itself, and that leave the streams their room.

use foldhash::HashMap;
use indexmap::IndexMap;

use super::change::{Applied, LIFTED, Variant, in_path};
use super::floor;
use super::needs::calls_of;
use super::needs::{by_phase, count_of, spending, stream_calls, window};
use super::size::batches;
use crate::engine::limiter::{BudgetKey, Claims};
use crate::model::policy::{Algorithm, Kind, OperationId, Policy, Quota};
use crate::model::time::{Rate, Span};
use crate::model::words::{count, counted, listed};
use crate::model::workload::{Batch, Job, Pace, Step, Traffic};

/// As a share of the room: as slow as the deadline allows.
pub const GENTLEST: u64 = 0;
/// What that is for a batch with no deadline.
const GENTLE: u64 = 70;
/// The part of its time that an evenly paced batch aims to take. The rest is for retries.
const PART_OF_THE_TIME: f64 = 0.94;

/// A whole number of calls in the shortest of a minute, an hour and a day that has at least `least`.
pub fn whole_rate(per_second: f64, least: f64, round: fn(f64) -> f64) -> Rate {
    let period = [Span::MINUTE, Span::HOUR]
        .into_iter()
        .find(|period| per_second * period.secs_f64() >= least)
        .unwrap_or(Span::DAY);
    let calls = round(per_second * period.secs_f64() + 1e-6) as u64;
    Rate::new(calls.clamp(1, LIFTED), period).expect("neither part is zero")
}

fn phase_of_each_step(batch: &Batch) -> Vec<usize> {
    batch.phases().enumerate().flat_map(|(phase, steps)| steps.iter().map(move |_| phase)).collect()
}

/// For each batch and each of its phases: the seconds that it takes in its share of what the streams leave.
fn limited_times(Variant { policy, workload }: &Variant) -> Vec<Vec<f64>> {
    let all: Vec<_> = batches(workload).collect();
    let time_of = |&(job, batch): &(&Job, &Batch)| {
        batch.deadline.or_else(|| Some(floor(policy, workload, job)? * 3)).unwrap_or_default().max(Span::SECOND)
    };
    let spans: Vec<_> = all.iter().map(|own| (own.1.start, time_of(own))).collect();
    let mut times: Vec<Vec<f64>> = all.iter().map(|(_, batch)| batch.phases().map(|_| 0.0).collect()).collect();
    for limit in policy.limits.iter().filter(|limit| limit.quota.sustained().is_some()) {
        let (claims, period) = (Claims::new(limit, &policy.operations), window(&limit.quota, policy));
        let allowance = count_of(&limit.quota) as f64;
        let mut streams = HashMap::<BudgetKey, f64>::default();
        for job in &workload.jobs {
            let Traffic::Stream(stream) = &job.traffic else { continue };
            for (budget, units) in spending(&claims, policy, workload, job, stream_calls(stream, workload, period)) {
                *streams.entry(budget).or_default() += units;
            }
        }
        let totals: Vec<_> =
            all.iter().map(|(job, batch)| spending(&claims, policy, workload, job, calls_of(&batch.steps))).collect();
        for (own, (job, batch)) in all.iter().enumerate() {
            let (start, length) = spans[own];
            let overlaps = |&other: &usize| spans[other].0 < start + length && start < spans[other].0 + spans[other].1;
            for (phase, time) in by_phase(batch, |step| step.calls as f64).zip(&mut times[own]) {
                for (budget, units) in
                    spending(&claims, policy, workload, job, phase).into_iter().filter(|&(_, units)| units > 0.0)
                {
                    let total = |batch: usize| totals[batch].get(&budget).copied().unwrap_or_default();
                    let urgency = |batch: usize| total(batch) / spans[batch].1.secs_f64();
                    let (together, urgencies) = (0..all.len())
                        .filter(overlaps)
                        .fold((0.0, 0.0), |sum, other| (sum.0 + total(other), sum.1 + urgency(other)));
                    let streamed = streams.get(&budget).copied().unwrap_or_default();
                    // A long window that holds all of the work is no reason to take that long over it.
                    if period <= Span::MINUTE || together + streamed > allowance.min(limit.quota.capacity() as f64) {
                        let room = (allowance - streamed).max(allowance * 0.05) * urgency(own) / urgencies;
                        *time = time.max(units / room * period.secs_f64());
                    }
                }
            }
        }
    }
    times
}

/// Has each batch take `percent` of its room, or more if its deadline needs that.
pub fn pace(variant: &mut Variant, percent: u64) -> Vec<Applied> {
    let (mut times, Variant { policy, workload }) = (limited_times(variant).into_iter(), variant);
    let mut applied = Vec::new();
    // Only a bucket's burst lets a pace above the limit go unrefused.
    let has_bucket = policy
        .limits
        .iter()
        .any(|limit| matches!(limit.quota, Quota::Rate { algorithm: Some(Algorithm::TokenBucket), .. }));
    for job in &mut workload.jobs {
        let Traffic::Batch(batch) = &mut job.traffic else { continue };
        let (limited, has_own_pace) = (times.next().unwrap_or_default(), matches!(job.pace, Pace::Rate(_)));
        let per_call = (policy.latency.secs_f64() / f64::from(job.concurrency)).max(1e-3);
        let unhindered = |phase: &[Step]| phase.iter().map(|step| step.calls as f64 * per_call).sum::<f64>();
        let seconds: Vec<f64> = batch.phases().zip(&limited).map(|(phase, time)| time.max(unhindered(phase))).collect();
        let most = batch
            .deadline
            .map(|deadline| deadline.secs_f64().max(1e-3) * PART_OF_THE_TIME / seconds.iter().sum::<f64>());
        let (stretch, round): (f64, fn(f64) -> f64) = match most {
            Some(most) if percent == GENTLEST || most < 100.0 / percent as f64 => (most, f64::round),
            _ => (100.0 / if percent == GENTLEST { GENTLE } else { percent } as f64, f64::floor),
        };
        let phases = phase_of_each_step(batch);
        let (path, mut set) = (format!("jobs.{}", in_path(&job.name)), Vec::new());
        for (index, (step, phase)) in batch.steps.iter_mut().zip(phases).enumerate() {
            let is_needed =
                limited[phase] > 0.0 || step.pace.is_some() || has_own_pace || (percent == GENTLEST && most.is_some());
            if is_needed && step.calls > 1 {
                let (wanted, least) = (seconds[phase] * stretch, if has_bucket { 0.0 } else { limited[phase] });
                let round = if wanted <= least { f64::floor } else { round };
                let pace = step.pace.insert(whole_rate(step.calls as f64 / wanted.max(least), 5.0, round));
                set.push(format!("{path}.work.{index}.pace={pace}"));
            }
        }
        if !set.is_empty() {
            if has_own_pace {
                job.pace = Pace::None;
                set.push(format!("{path}.pace=none"));
            }
            applied.push(Applied::new(format!("have {} send at most {}", job.name, in_words(job, policy)), set));
        }
    }
    applied
}

/// `a minute`.
pub fn each(period: Span) -> String {
    match period {
        Span::SECOND => "a second".to_owned(),
        Span::MINUTE => "a minute".to_owned(),
        Span::HOUR => "an hour".to_owned(),
        Span::DAY => "a day".to_owned(),
        _ if period > Span::DAY && period.nanos().is_multiple_of(Span::DAY.nanos()) => {
            format!("in {} days", period.nanos() / Span::DAY.nanos())
        }
        _ => format!("in {}", period.in_words()),
    }
}

/// The steps' paces, by kind where one figure says it all: `42 writes a minute`.
pub fn in_words(job: &Job, policy: &Policy) -> String {
    let Traffic::Batch(batch) = &job.traffic else { return String::new() };
    if !job.later.is_empty() {
        let starts = batch.steps.iter().filter_map(|step| {
            Some(format!(
                "{} starts of {} {}",
                count(step.pace?.count()),
                policy.operation(step.operation).name,
                each(step.pace?.period())
            ))
        });
        return listed(starts, 6);
    }
    let mut by_kind = IndexMap::<Kind, Vec<(usize, OperationId, Option<Rate>)>>::new();
    for (phase, step) in phase_of_each_step(batch).into_iter().zip(&batch.steps) {
        let steps = by_kind.entry(policy.operation(step.operation).kind).or_default();
        steps.extend((step.calls > 1).then_some((phase, step.operation, step.pace)));
    }
    let parts = by_kind.iter().flat_map(|(kind, steps)| {
        let named = |operation, pace: Rate| format!("{} {}", count(pace.count()), policy.operation(operation).name);
        let of_kind = |calls, pace: Rate| format!("{} {}", counted(calls, kind.name()), each(pace.period()));
        let paced: Vec<_> =
            steps.iter().filter_map(|&(phase, operation, pace)| Some((phase, operation, pace?))).collect();
        let all = |alike: fn((usize, Rate), (usize, Rate)) -> bool| {
            paced.len() == steps.len()
                && paced.windows(2).all(|pair| alike((pair[0].0, pair[0].2), (pair[1].0, pair[1].2)))
        };
        match paced.first() {
            Some(&(.., pace)) if all(|a, b| a.0 != b.0 && a.1 == b.1) => vec![of_kind(pace.count(), pace)],
            Some(&(.., pace)) if all(|a, b| a.0 == b.0 && a.1.period() == b.1.period()) => {
                let parts = listed(paced.iter().map(|&(_, operation, pace)| named(operation, pace)), 4);
                vec![format!("{} ({parts})", of_kind(paced.iter().map(|(.., pace)| pace.count()).sum(), pace))]
            }
            _ => paced
                .iter()
                .map(|&(_, operation, pace)| format!("{} {}", named(operation, pace), each(pace.period())))
                .collect(),
        }
    });
    listed(parts, 6)
}
