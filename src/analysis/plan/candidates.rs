//! The changes that are worth trying on a scenario, each at its fullest. The search trims them.

use indexmap::IndexMap;

use super::change::{Change, LIFTED, Variant};
use super::objections::spreading;
use super::pacing::GENTLEST;
use super::search::round_up;
use super::size::calls_in;
use crate::model::attempt::JobId;
use crate::model::policy::{Level, LimitId, Policy, Quota, Rule, Scope};
use crate::model::summary::{Need, Outlook};
use crate::model::time::Span;
use crate::model::workload::{Job, Pace, Traffic};

const MOST_CONCURRENCY: f64 = 100_000.0;

fn jobs(variant: &Variant) -> impl Iterator<Item = (JobId, &Job)> {
    variant.workload.job_ids().zip(&variant.workload.jobs)
}

/// Changes to each job's client, and to how long the client waits. Pacing is among them only to loosen a pace.
pub fn client(variant: &Variant) -> Vec<Change> {
    let Variant { policy, workload } = variant;
    let patient = Span::from_secs((policy.latency * 2).ceil_secs());
    let (mut changes, mut is_self_paced) = (Vec::new(), false);
    for (id, job) in jobs(variant) {
        changes.extend(concurrency(job, policy).map(|places| Change::Concurrency(id, places)));
        let Traffic::Batch(batch) = &job.traffic else { continue };
        let has_small_pages = batch.steps.iter().any(|step| {
            step.paging.zip(policy.operation(step.operation).max_page).is_some_and(|(paging, most)| paging.page < most)
        });
        is_self_paced |= batch.deadline.is_some()
            && (matches!(job.pace, Pace::Rate(_)) || batch.steps.iter().any(|step| step.pace.is_some()));
        changes.extend(has_small_pages.then_some(Change::LargestPages(id)));
        changes.extend((batch.phases().nth(1).is_some()).then_some(Change::Parallel(id)));
    }
    changes.extend(is_self_paced.then_some(Change::Pace(GENTLEST)));
    changes.extend((policy.latency >= workload.timeout).then_some(Change::Timeout(patient)));
    changes.extend((policy.latency > workload.grace).then_some(Change::Grace(patient)));
    changes
}

/// Plenty of places in flight, if the job may be short of them.
fn concurrency(job: &Job, policy: &Policy) -> Option<u64> {
    let (per_second, at_once) = match &job.traffic {
        Traffic::Stream(stream) => (stream.peak_rate(), 0),
        Traffic::Batch(batch) => (calls_in(batch) as f64 / batch.deadline?.secs_f64().max(1e-3), batch.steps.len()),
    };
    // A batch that limits hold back for most of its time must be that much quicker for the rest.
    let plenty = (per_second * job.calls_per_start(policy) * policy.latency.secs_f64() * 8.0 + at_once as f64)
        .min(MOST_CONCURRENCY)
        .ceil() as u64;
    (plenty > job.concurrency.into()).then_some(plenty)
}

pub fn pace_by_budget(variant: &Variant) -> Option<Change> {
    let is_unpaced = variant.workload.jobs.iter().any(|job| job.pace != Pace::Budget);
    (is_unpaced && !variant.policy.limits.is_empty()).then_some(Change::PaceByBudget)
}

/// What the API's rules require of any remedy.
pub fn one_key(variant: &Variant) -> Vec<Change> {
    spreading(variant).map(|(id, _)| Change::OneKey(id)).collect()
}

/// A key for each job that shares one, where the API allows that and the binding limit is counted by key.
pub fn own_keys(variant: &Variant, binding: Option<LimitId>) -> Vec<Change> {
    let policy = &variant.policy;
    let helps = binding.is_some_and(|limit| policy.limit(limit).scope.contains(&Scope::Key));
    if !helps || policy.rules.level(Rule::KeySpreading) == Level::Require {
        return Vec::new();
    }
    let follows_another = |&(id, job): &(JobId, &Job)| {
        let shares =
            |(other, its): (JobId, &Job)| its.keys.contains(&job.keys.start) && (other < id || its.keys.len() > 1);
        job.keys.len() == 1 && jobs(variant).any(shares)
    };
    jobs(variant).filter(follows_another).map(|(id, _)| Change::OwnKey(id)).collect()
}

pub fn credits(variant: &Variant) -> Option<Change> {
    variant.policy.credits.map(|_| Change::Credits(LIFTED))
}

/// The limits that the jobs spend, the loosest first.
pub fn limits_in_use(policy: &Policy, needs: &IndexMap<String, Need>) -> Vec<LimitId> {
    let named = needs.keys().rev().filter_map(|name| policy.limit_ids().find(|&id| policy.limit(id).name == *name));
    named.filter(|&id| policy.declared_limit(id) == id).collect()
}

/// The changes that take one limit out of the way.
pub fn lifted(policy: &Policy, limit: LimitId) -> Vec<Change> {
    let has_burst = matches!(policy.limit(limit).quota, Quota::Rate { burst: Some(_), .. });
    has_burst.then_some(Change::Burst(limit, LIFTED)).into_iter().chain([Change::Limit(limit, LIFTED)]).collect()
}

/// For each late batch, a round deadline after its worst finish.
pub fn deadlines(variant: &Variant, outlooks: &[Outlook]) -> Vec<Change> {
    let later = |id: JobId| {
        let jobs = || outlooks.iter().map(|outlook| &outlook.jobs[id.index()]);
        let is_late = jobs().any(|job| job.late > 0) && jobs().all(|job| job.cut_off == 0);
        let finish =
            jobs().filter_map(|job| job.finish_s).map(|range| range.most).reduce(f64::max).filter(|_| is_late)?;
        let unit =
            [Span::HOUR, Span::MINUTE].into_iter().find(|unit| finish > unit.secs_f64() * 10.0).unwrap_or(Span::SECOND);
        Some(Change::Deadline(id, unit * round_up((finish / unit.secs_f64()).ceil() as u64)))
    };
    variant.workload.job_ids().filter_map(later).collect()
}
