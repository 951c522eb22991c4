//! The changes that a remedy is made of: what each does to a scenario, in words and as `--set`.

use tiny_sort::stable::sort;

use super::needs::{count_of, unit_of};
use super::pacing;
use crate::model::attempt::{Caller, JobId, KeyId};
use crate::model::policy::{LimitId, Policy, Quota, Scope};
use crate::model::summary::Lever;
use crate::model::time::{Rate, Span};
use crate::model::words;
use crate::model::workload::{Batch, Job, Key, Order, Pace, Profile, Traffic, Workload};

/// A figure so high that the limit never refuses.
pub const LIFTED: u64 = 1_000_000_000_000;

/// A policy and a workload that can be changed.
#[derive(Clone, Debug)]
pub struct Variant {
    pub policy: Policy,
    pub workload: Workload,
}

/// Changes are applied in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    Timeout(Span),
    Grace(Span),
    LargestPages(JobId),
    Parallel(JobId),
    Concurrency(JobId, u64),
    PaceByBudget,
    OneKey(JobId),
    OwnKey(JobId),
    Credits(u64),
    Limit(LimitId, u64),
    Burst(LimitId, u64),
    Deadline(JobId, Span),
    /// Give the batches fixed paces, at this percentage of the room that the streams leave.
    Pace(u64),
    /// Scale every job to this percentage.
    Traffic(u64),
}

/// What a change did.
pub struct Applied {
    pub words: String,
    /// `None` if `--set` cannot do the same.
    pub set: Option<Vec<String>>,
    pub lever: Lever,
}

impl Applied {
    pub fn new(words: impl Into<String>, set: impl IntoIterator<Item = String>) -> Self {
        Self { words: words.into(), set: Some(set.into_iter().collect()), lever: Lever::Client }
    }
}

/// A name as a part of a `--set` path.
pub fn in_path(name: &str) -> String {
    toml_edit::Key::new(name).to_string()
}

/// The `--set` path of a limit's figure.
pub fn limit_field(name: &str, quota: &Quota) -> String {
    format!("api.limits.{}.{}", in_path(name), if quota.sustained().is_some() { "rate" } else { "concurrent" })
}

impl Variant {
    pub fn with(&self, changes: &[Change]) -> Self {
        self.described(changes).0
    }

    /// This many hundredths of all its traffic.
    pub fn scaled(&self, percent: u64) -> Self {
        self.with(&[Change::Traffic(percent)])
    }

    pub fn described(&self, changes: &[Change]) -> (Self, Vec<Applied>) {
        let (mut variant, mut changes) = (self.clone(), changes.to_vec());
        sort(&mut changes);
        let mut applied = Vec::new();
        for change in changes {
            match change {
                Change::Pace(percent) => {
                    variant.policy.update_copied_limits();
                    applied.extend(pacing::pace(&mut variant, percent));
                }
                _ => applied.extend(change.apply(&mut variant).map(|own| Applied { lever: change.lever(), ..own })),
            }
        }
        variant.policy.update_copied_limits();
        (variant, applied)
    }
}

impl Change {
    pub const fn lever(self) -> Lever {
        match self {
            Self::OwnKey(_) => Lever::Keys,
            Self::Credits(_) => Lever::Credits,
            Self::Limit(..) | Self::Burst(..) => Lever::Limits,
            Self::Deadline(..) | Self::Traffic(_) => Lever::Workload,
            _ => Lever::Client,
        }
    }

    /// For a change by degrees: the figure without it, and its own.
    pub fn degrees(self, Variant { policy, workload }: &Variant) -> Option<(u64, u64)> {
        match self {
            Self::Concurrency(job, places) => Some((workload.job(job).concurrency.into(), places)),
            Self::Credits(credits) => Some((policy.credits?, credits)),
            Self::Limit(limit, count) => Some((count_of(&policy.limit(limit).quota), count)),
            Self::Burst(limit, burst) => Some((policy.limit(limit).quota.capacity(), burst)),
            _ => None,
        }
    }

    /// The same change by another degree.
    pub const fn at(self, figure: u64) -> Self {
        match self {
            Self::Concurrency(job, _) => Self::Concurrency(job, figure),
            Self::Credits(_) => Self::Credits(figure),
            Self::Limit(limit, _) => Self::Limit(limit, figure),
            Self::Burst(limit, _) => Self::Burst(limit, figure),
            other => other,
        }
    }

    /// `None` if there is nothing for it to change.
    fn apply(self, Variant { policy, workload }: &mut Variant) -> Option<Applied> {
        Some(match self {
            Self::Timeout(timeout) => {
                workload.timeout = timeout;
                Applied::new(format!("wait up to {timeout} for an answer"), [format!("timeout={timeout}")])
            }
            Self::Grace(grace) => {
                workload.grace = grace;
                Applied::new(format!("give the last calls {grace} to end"), [format!("grace={grace}")])
            }
            Self::LargestPages(job) | Self::Parallel(job) | Self::Deadline(job, _) => {
                let Job { name, traffic: Traffic::Batch(batch), .. } = &mut workload.jobs[job.index()] else {
                    return None;
                };
                self.apply_to_batch(name, batch, policy)?
            }
            Self::Concurrency(job, places) => {
                let job = &mut workload.jobs[job.index()];
                job.concurrency = places as u32;
                let set = format!("jobs.{}.concurrency={places}", in_path(&job.name));
                Applied::new(format!("let {} keep {places} calls in flight", job.name), [set])
            }
            Self::PaceByBudget => {
                let set = workload.jobs.iter_mut().filter(|job| job.pace != Pace::Budget).map(|job| {
                    job.pace = Pace::Budget;
                    format!("jobs.{}.pace=budget", in_path(&job.name))
                });
                Applied::new("send every call through `quotabench pace`", set)
            }
            // It makes a change to each batch, so `described` applies it.
            Self::Pace(_) => return None,
            Self::OneKey(job) => {
                let job = &mut workload.jobs[job.index()];
                job.keys.end = job.keys.start + 1;
                let set = format!("jobs.{}.key={}", in_path(&job.name), workload.keys[job.keys.start as usize].name);
                Applied::new(format!("keep {} on one key", job.name), [set])
            }
            Self::OwnKey(job) => own_key(job, policy, workload),
            Self::Credits(credits) => {
                policy.credits = Some(credits);
                Applied::new(format!("start with {credits} credits"), [format!("api.credits={credits}")])
            }
            Self::Limit(limit, count) => {
                let place = policy.declared_limit(limit).index();
                let limit = &mut policy.limits[place];
                let (was, unit) = (count_of(&limit.quota), unit_of(&limit.quota));
                match &mut limit.quota {
                    Quota::Rate { rate, .. } => *rate = Rate::new(count, rate.period())?,
                    Quota::Calendar { count: own, .. } | Quota::Concurrent { most: own } => *own = count,
                }
                let suffix = if limit.quota.sustained().is_some() { &unit } else { "" };
                let set = format!("{}={count}{suffix}", limit_field(&limit.name, &limit.quota));
                Applied::new(
                    format!(
                        "have the limit \"{}\" raised from {} to {}{unit}",
                        limit.name,
                        words::count(was),
                        words::count(count)
                    ),
                    [set],
                )
            }
            Self::Burst(limit, size) => {
                let place = policy.declared_limit(limit).index();
                let limit = &mut policy.limits[place];
                let Quota::Rate { burst, .. } = &mut limit.quota else { return None };
                *burst = Some(size);
                let set = format!("api.limits.{}.burst={size}", in_path(&limit.name));
                Applied::new(format!("have the burst of \"{}\" raised to {size}", limit.name), [set])
            }
            Self::Traffic(percent) => {
                workload.jobs.iter_mut().for_each(|job| scale(&mut job.traffic, percent));
                Applied { set: None, ..Applied::new(format!("send {percent}% of the traffic"), []) }
            }
        })
    }

    fn apply_to_batch(self, name: &str, batch: &mut Batch, policy: &Policy) -> Option<Applied> {
        let path = format!("jobs.{}", in_path(name));
        let (mut words, mut set) = (Vec::new(), Vec::new());
        match self {
            Self::Parallel(_) => {
                batch.order = Order::Parallel;
                Some(Applied::new(format!("run the steps of {name} side by side"), [format!("{path}.order=parallel")]))
            }
            Self::Deadline(_, deadline) => {
                batch.deadline = Some(deadline);
                Some(Applied::new(
                    format!("allow {name} {}", deadline.in_words()),
                    [format!("{path}.deadline={deadline}")],
                ))
            }
            _ => {
                for (index, step) in batch.steps.iter_mut().enumerate() {
                    let operation = policy.operation(step.operation);
                    let pages = step.paging.as_mut().zip(operation.max_page);
                    if let Some((paging, most)) = pages.filter(|(paging, most)| paging.page < *most) {
                        (paging.page, step.calls) = (most, paging.rows.div_ceil(most));
                        words.push(format!("{} in pages of {most}", operation.name));
                        set.push(format!("{path}.work.{index}.page={most}"));
                    }
                }
                (!set.is_empty()).then(|| Applied::new(format!("have {name} read {}", words.join(", ")), set))
            }
        }
    }
}

/// The new key belongs to the same group, store and address as the old, as a second key of one account would.
fn own_key(job: JobId, policy: &Policy, workload: &mut Workload) -> Applied {
    let (id, job) = (workload.keys.len() as u32, &mut workload.jobs[job.index()]);
    let mut name = format!("{}-key", job.name);
    while workload.keys.iter().any(|key| key.name == name) {
        name += "-2";
    }
    let caller = Caller { key: KeyId(id), ..workload.keys[job.keys.start as usize].caller };
    job.keys = id..id + 1;
    // The names of groups, stores and addresses are not known here.
    let is_shared = |scope: &Scope| matches!(scope, Scope::Group | Scope::Store | Scope::Address);
    let can_set = !policy.limits.iter().flat_map(|limit| &limit.scope).any(is_shared);
    let set = vec![format!("keys.{}={{}}", in_path(&name)), format!("jobs.{}.key={name}", in_path(&job.name))];
    workload.keys.push(Key { name, env: None, fleet: None, implicit: false, caller });
    Applied { set: can_set.then_some(set), ..Applied::new(format!("give {} a key of its own", job.name), []) }
}

fn scale(traffic: &mut Traffic, percent: u64) {
    let (scaled, factor) = (|count: u64| (count * percent).div_ceil(100), percent as f64 / 100.0);
    match traffic {
        Traffic::Batch(batch) => {
            for step in &mut batch.steps {
                step.paging.iter_mut().for_each(|paging| paging.rows = scaled(paging.rows));
                step.calls = step.paging.map_or(scaled(step.calls), |paging| paging.rows.div_ceil(paging.page));
            }
        }
        Traffic::Stream(stream) => match &mut stream.profile {
            Profile::Steady(rate) => {
                *rate = Rate::new(rate.count().saturating_mul(percent), rate.period() * 100).unwrap_or(*rate)
            }
            Profile::Staged(stages) => {
                for stage in stages {
                    (stage.from, stage.to, stage.burst) = (stage.from * factor, stage.to * factor, scaled(stage.burst));
                }
            }
        },
    }
}
