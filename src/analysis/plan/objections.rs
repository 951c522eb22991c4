//! Reasons not to fit that no single run shows.

use super::Variant;
use super::needs::lasting_needs;
use crate::model::attempt::JobId;
use crate::model::policy::{Level, Rule};
use crate::model::words::{clipped, count};
use crate::model::workload::Job;

pub struct Objection {
    /// Above zero, and about 1 for twice too much.
    pub weight: f64,
    pub clause: String,
}

/// The jobs that take turns on several keys where the API forbids that.
pub fn spreading(Variant { policy, workload }: &Variant) -> impl Iterator<Item = (JobId, &Job)> {
    let is_forbidden = policy.rules.level(Rule::KeySpreading) == Level::Require;
    workload.job_ids().zip(&workload.jobs).filter(move |(_, job)| is_forbidden && job.keys.len() > 1)
}

pub fn spreads(job: &Job) -> String {
    format!(
        "the job \"{}\" spreads its work over {} keys, which the API forbids",
        clipped(&job.name, 40),
        count(job.keys.len() as u64)
    )
}

pub fn objections(variant: &Variant) -> Vec<Objection> {
    let too_much = lasting_needs(variant).into_iter().filter(|(_, need)| need.headroom_percent < -1e-7).map(|(limit, need)| {
        let (needed, allowed, unit) = (count((need.need - 1e-7).ceil() as u64), count(need.allowance), need.unit);
        let clause = format!("in the long run the steady streams need {needed}{unit}, and the limit \"{limit}\" allows {allowed}{unit}");
        Objection { weight: need.need / need.allowance as f64 - 1.0, clause }
    });
    spreading(variant).map(|(_, job)| Objection { weight: 1.0, clause: spreads(job) }).chain(too_much).collect()
}

/// A key with no `store` is a store of its own, so jobs that are alike but for their keys may be tenants or one workload.
pub fn doubt(Variant { policy, workload }: &Variant) -> Option<String> {
    let jobs = &workload.jobs
        [..if policy.rules.level(Rule::KeySpreading) == Level::Require { workload.jobs.len() } else { 0 }];
    let group = |job: &Job| workload.keys[job.keys.start as usize].caller.group;
    jobs.iter().enumerate().find_map(|(place, job)| {
        let twin = jobs[..place].iter().find(|other| group(other) != group(job) && other.operations() == job.operations())?;
        Some(format!(
            "The jobs \"{}\" and \"{}\" make the same calls on different keys. The API forbids spreading one workload over keys, \
             so this plan holds only if they serve different customers.",
            twin.name, job.name
        ))
    })
}
