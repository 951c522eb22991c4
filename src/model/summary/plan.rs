//! What `plan` adds to a summary. The rest of the summary is the run of the first seed, under the worse algorithm.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use tiny_sort::stable::sort_by;

use super::{ExpectationResult, Finding};
use crate::model::policy::{Algorithm, Rule};
use crate::model::time::Time;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct PlanSummary {
    /// Every deadline and expectation held, in every seed and under every algorithm tried.
    pub fits: bool,
    /// The limit whose relief helps most, if any helps.
    pub binding: Option<String>,
    /// The limits of the first remedy that raises any. That remedy's other changes go with them.
    pub ask: IndexMap<String, String>,
    /// One for each algorithm tried, the worse first.
    pub outlooks: Vec<Outlook>,
    /// By limit, the tightest first.
    pub needs: IndexMap<String, Need>,
    /// Cheapest first. Each fits in every seed.
    pub remedies: Vec<Remedy>,
    /// Changes that were tried and are not enough.
    pub ruled_out: Vec<Remedy>,
    /// Of the workload if it fits, or else with the first remedy.
    pub growth: Option<Growth>,
    /// The binding limit at other figures.
    pub curves: Vec<Sweep>,
    /// From `--sweep`.
    pub sweep: Option<Sweep>,
    /// There with an `ask`.
    pub request: Option<SupportRequest>,
    /// With `--from`: each job in the log, and in a simulation of it with nothing changed.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub logged: IndexMap<String, LoggedJob>,
}

/// What one job did in one run.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct JobFigures {
    /// Retries left out.
    pub calls: u64,
    pub refused: u64,
    /// How long a batch took. `None` for a stream.
    pub finish_s: Option<f64>,
    /// The fewest and the most calls, where a log cannot tell retries from new calls to within 2%.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub calls_between: Option<[u64; 2]>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct LoggedJob {
    pub log: JobFigures,
    /// Under the algorithm that comes closest.
    pub simulated: JobFigures,
}

impl LoggedJob {
    /// By what share of the logged time the simulation is out.
    pub fn finish_error(&self) -> f64 {
        self.log.finish_s.zip(self.simulated.finish_s).map_or(0.0, |(log, own)| (own - log).abs() / log.max(10.0))
    }

    pub fn agrees(&self) -> bool {
        // Clients differ in how often they ask again, so only refusals that are all but missing count.
        let misses_refusals =
            self.log.refused * 50 > self.log.calls.max(250) && self.simulated.refused * 20 < self.log.refused;
        self.finish_error() <= 0.15
            && self.log.calls.abs_diff(self.simulated.calls) <= self.log.calls.div_ceil(50)
            && !misses_refusals
    }
}

/// A figure over the seeds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Range {
    pub least: f64,
    pub median: f64,
    pub most: f64,
}

impl Range {
    pub fn of(values: impl IntoIterator<Item = f64>) -> Self {
        let mut values: Vec<f64> = values.into_iter().collect();
        sort_by(&mut values, f64::total_cmp);
        let (Some(&least), Some(&most)) = (values.first(), values.last()) else { return Self::default() };
        Self { least, median: values[(values.len() - 1) / 2].midpoint(values[values.len() / 2]), most }
    }
}

/// How a workload fares over several seeds, under one algorithm.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Outlook {
    /// What was taken for the limits whose algorithm is not known.
    pub algorithm: Option<Algorithm>,
    pub seeds: u32,
    /// The seeds in which it fits.
    pub fitting: u32,
    /// Whether nothing in the run is random, so that one seed stands for all.
    pub certain: bool,
    /// The seed in which it fares worst.
    pub worst_seed: u64,
    pub jobs: IndexMap<String, JobOutlook>,
    /// Each expectation that some seed broke, as the worst such seed measured it.
    pub broken: Vec<ExpectationResult>,
    pub throttled_percent: Range,
    pub credits_spent: Range,
    pub runs_out_of_credits: bool,
    /// Reasons not to fit that no one run shows, as clauses: streams that could not be kept up, or work spread over keys.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub objections: Vec<String>,
}

impl Outlook {
    pub const fn fits(&self) -> bool {
        self.fitting == self.seeds
    }

    /// The first outlook, with each loss, the refusals and each broken bound at its worst in any of them.
    /// The algorithm that is slowest need not be the one that does most harm.
    pub fn at_worst(outlooks: &[Self]) -> Self {
        let mut worst = outlooks.first().cloned().unwrap_or_default();
        let higher = |own: Range, other: Range| if other.most > own.most { other } else { own };
        for other in outlooks.iter().skip(1) {
            worst.throttled_percent = higher(worst.throttled_percent, other.throttled_percent);
            for (own, other) in worst.jobs.values_mut().zip(other.jobs.values()) {
                own.lost_percent = higher(own.lost_percent, other.lost_percent);
            }
            for bound in &other.broken {
                let is_same = |own: &&mut ExpectationResult| {
                    (&own.job, own.measure, own.comparison, own.bound)
                        == (&bound.job, bound.measure, bound.comparison, bound.bound)
                };
                match worst.broken.iter_mut().find(is_same) {
                    Some(own) if own.measured.zip(bound.measured).is_some_and(|(a, b)| own.comparison.holds(a, b)) => {
                        own.measured = bound.measured;
                    }
                    Some(_) => {}
                    None => worst.broken.push(bound.clone()),
                }
            }
        }
        worst
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct JobOutlook {
    /// When a batch ends, or is cut off. `None` for a stream.
    pub finish_s: Option<Range>,
    pub deadline_s: Option<f64>,
    /// The seeds in which it misses its deadline.
    pub late: u32,
    /// The seeds in which a batch is cut off with work left.
    pub cut_off: u32,
    pub lost_percent: Range,
}

/// The arithmetic of one limit's busiest budget, in units a period or, for a concurrency limit, in flight.
/// A batch counts as spread evenly up to its deadline, and not at all if it has none.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Need {
    pub need: f64,
    pub allowance: u64,
    /// What follows a figure, such as `/min`.
    pub unit: String,
    /// The share of the allowance that is spare. Below zero, it is short.
    pub headroom_percent: f64,
    /// The largest first.
    pub by_job: IndexMap<String, f64>,
}

/// What a remedy costs, the cheapest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Lever {
    Client,
    Keys,
    Credits,
    Limits,
    /// A later deadline, or less traffic.
    Workload,
}

/// Some changes, and how the workload fares with them.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Remedy {
    /// That of its dearest change.
    pub lever: Lever,
    pub changes: Vec<String>,
    /// The place of that change among them.
    #[serde(default)]
    pub dearest: usize,
    /// The values of `--set` that make those changes. Empty if `--set` cannot.
    pub set: Vec<String>,
    /// The `pace` command, if the jobs are to share one pacer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// The limits that it raises.
    pub ask: IndexMap<String, String>,
    /// Under the worse algorithm.
    pub outlook: Outlook,
}

/// How far every job's traffic can grow together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Growth {
    /// The most growth that fits in every seed.
    pub percent: u64,
    /// Whether no more than that was tried.
    pub is_most_tried: bool,
}

/// One field at several values.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Sweep {
    pub field: String,
    /// What else was changed, in a few words.
    pub label: String,
    /// What follows a point's `x`, such as `/min`. `None` if the values are no figures, and `x` only counts them.
    pub unit: Option<String>,
    pub points: Vec<SweepPoint>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct SweepPoint {
    pub value: String,
    pub x: f64,
    /// Under the worse algorithm.
    pub outlook: Outlook,
}

/// The facts of `support-request.md`: the workload as it will be once the remedy is in place.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct SupportRequest {
    pub account: Option<String>,
    pub reason: Option<String>,
    pub contact: Option<String>,
    /// The names of the keys that the raised limits count, if the scenario gives them. Never a secret.
    pub keys: Vec<String>,
    pub key_count: u64,
    /// Those that the raised limits count.
    pub jobs: IndexMap<String, JobWork>,
    /// Against the figures asked for, in whole numbers that add up.
    pub needs: IndexMap<String, Need>,
    /// What leads from the calls to those needs, a sentence each.
    pub workings: Vec<String>,
    /// The vendor's advice that the figures already follow, a sentence each.
    pub advice: Vec<String>,
    /// What the evidence shows of the client, a sentence each.
    pub conduct: Vec<String>,
    pub evidence: Option<ConductEvidence>,
    pub questions: Vec<String>,
    /// What the sender must settle first.
    pub to_confirm: Vec<String>,
}

/// The result of a `check` of the program.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ConductEvidence {
    pub checked_at: Time,
    pub runs: u64,
    pub verdicts: BTreeMap<Rule, Finding>,
}

/// What one job sends.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct JobWork {
    pub batch: bool,
    /// By operation: a batch's calls, or a stream's in its busiest `period`.
    pub calls: IndexMap<String, f64>,
    /// Such as `a minute`.
    #[serde(default)]
    pub period: Option<String>,
}
