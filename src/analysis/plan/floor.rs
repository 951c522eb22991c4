//! The earliest that any client could finish a batch alone, whatever its order, pace and concurrency.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::needs::calls_of;
use crate::analysis::distinct::is_first;
use crate::engine::limiter::{Claims, Request};
use crate::model::attempt::KeyId;
use crate::model::policy::{Algorithm, Anchor, CalendarUnit, OperationId, Policy, Quota};
use crate::model::time::Span;
use crate::model::workload::{Job, Traffic, Workload};

/// One limit as one job meets it.
struct JobLimit<'a> {
    quota: &'a Quota,
    /// How many separate budgets the job's keys have for one operation.
    holders: u64,
    claims: Claims,
}

/// Room for `at_once` of something, and for `per_period` more in each period.
#[derive(Clone, Copy)]
struct Supply {
    at_once: u64,
    per_period: f64,
    period: Span,
    is_continuous: bool,
}

impl Supply {
    /// For things of `cost` units each, over `budgets` budgets.
    fn of(quota: &Quota, budgets: u64, cost: u64, latency: Span) -> Self {
        let each = (quota.capacity() / cost).saturating_mul(budgets);
        let window = |period| Self { at_once: each, per_period: each as f64, period, is_continuous: false };
        // At the luckiest start, a window on the clock ends at once and gives its count a second time.
        let on_the_clock = |period| Self { at_once: each.saturating_mul(2), ..window(period) };
        match *quota {
            // At the luckiest start, a step comes at once.
            Quota::Rate { rate, is_stepped: true, anchor, .. } => {
                let per_period = rate.count() as f64 * budgets as f64 / cost as f64;
                let early = if anchor == Anchor::Clock { per_period } else { 0.0 };
                let at_once = (quota.capacity() as f64 * budgets as f64 / cost as f64 + early).ceil() as u64;
                Self { at_once, per_period, ..window(rate.period()) }
            }
            Quota::Rate { rate, algorithm: Some(Algorithm::TokenBucket), .. } => Self {
                // What is left of a full bucket counts towards the next call.
                at_once: quota.capacity().saturating_mul(budgets).div_ceil(cost),
                per_period: rate.count() as f64 * budgets as f64 / cost as f64,
                is_continuous: true,
                ..window(rate.period())
            },
            Quota::Rate { rate, algorithm, anchor: Anchor::Clock, .. } if algorithm != Some(Algorithm::SlidingLog) => {
                on_the_clock(rate.period())
            }
            Quota::Rate { rate, .. } => window(rate.period()),
            Quota::Calendar { unit: CalendarUnit::Hour, .. } => on_the_clock(Span::HOUR),
            Quota::Calendar { unit: CalendarUnit::Day, .. } => on_the_clock(Span::DAY),
            Quota::Calendar { unit: CalendarUnit::Month, .. } => on_the_clock(Span::DAY * 28),
            Quota::Concurrent { .. } => window(latency),
        }
    }

    /// When the last of `count` can start at the earliest, and how many are then still to start.
    fn last_opening(self, count: u64) -> (Span, u64) {
        let excess = count.saturating_sub(self.at_once) as f64;
        if excess == 0.0 || self.is_continuous {
            return (self.period.scaled(excess / self.per_period), 0);
        }
        let windows = (excess / self.per_period).ceil();
        (self.period * windows as u64, (excess - (windows - 1.0) * self.per_period) as u64)
    }
}

/// The slowest limit sets when the last window opens; the others then meter out what is left for that window.
fn last_start(allowances: &[Supply], calls: u64) -> Span {
    let led_by = |first: &Supply| {
        let (mut time, mut left) = first.last_opening(calls);
        while let Some((wait, rest)) = allowances.iter().map(|one| one.last_opening(left)).max().filter(|_| left > 0) {
            (time, left) = (time + wait, rest);
        }
        time
    };
    allowances.iter().map(led_by).max().unwrap_or_default()
}

/// `None` for a stream.
pub fn floor(policy: &Policy, workload: &Workload, job: &Job) -> Option<Span> {
    let Traffic::Batch(batch) = &job.traffic else { return None };
    let mut calls = BTreeMap::<OperationId, u64>::new();
    job.with_later_steps(policy, calls_of(&batch.steps))
        .into_iter()
        .for_each(|(one, own)| *calls.entry(one).or_default() += own as u64);
    let request = |key, operation| Request::new(workload.caller(KeyId(key)), Some(operation));
    let claim = |limit: &JobLimit<'_>, operation| limit.claims.of(request(job.keys.start, operation));
    let limits = policy.limits.iter().filter_map(|limit| {
        let claims = Claims::new(limit, &policy.operations);
        let counted = *calls.keys().find(|&&operation| limit.units(Some(policy.operation(operation))) > 0)?;
        let holders: HashSet<_> =
            job.keys.clone().filter_map(|key| Some(claims.of(request(key, counted))?.0)).collect();
        Some(JobLimit { quota: &limit.quota, holders: holders.len() as u64, claims })
    });
    let limits: Vec<_> = limits.collect();

    // Each set of operations that share a budget gives a bound, as does each operation alone.
    let (mut sets, mut by_units) = (Vec::new(), Span::ZERO);
    for limit in &limits {
        let mut sharing = HashMap::<_, (Vec<_>, u64)>::default();
        for (&operation, &count) in &calls {
            let Some((budget, units)) = claim(limit, operation) else { continue };
            let (operations, total) = sharing.entry(budget).or_default();
            operations.push(operation);
            *total = total.saturating_add(count.saturating_mul(units));
        }
        for (operations, units) in sharing.into_values() {
            by_units = by_units.max(Supply::of(limit.quota, limit.holders, 1, policy.latency).last_opening(units).0);
            if operations.len() > 1 {
                is_first(&mut sets, operations);
            }
        }
    }
    sets.extend(calls.keys().map(|&operation| vec![operation]));
    let by_calls = sets.iter().map(|set| {
        let allowance = |limit: &JobLimit<'_>| {
            let claims: Vec<_> = set.iter().map(|&operation| claim(limit, operation)).collect::<Option<_>>()?;
            let parts = claims.iter().map(|&(budget, _)| budget).collect::<HashSet<_>>().len() as u64;
            let cheapest = claims.iter().map(|&(_, units)| units).min()?;
            // Where costs differ by request, the usual one is no bound on how many fit.
            let cheapest = if set.iter().any(|&one| limit.claims.is_metered(one)) { 1 } else { cheapest };
            Some(Supply::of(limit.quota, limit.holders * parts, cheapest, policy.latency))
        };
        let allowances: Vec<_> = limits.iter().filter_map(allowance).collect();
        last_start(&allowances, set.iter().map(|operation| calls[operation]).sum())
    });
    Some(by_calls.fold(by_units, Span::max) + policy.latency)
}
