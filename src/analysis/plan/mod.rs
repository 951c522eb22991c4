//! Will a workload fit its limits, which one binds, and what would help? Answered by running it in virtual time.
//!
//! A [`Planner`] first tries many seeds with a light tally, then gives the first seed's run to an [`Observer`] in
//! full, then searches for remedies.

mod beside;
mod candidates;
mod change;
mod demand;
mod floor;
mod needs;
mod objections;
mod outcome;
mod pacing;
mod remedies;
mod request;
mod search;
mod simulation;
mod size;
mod sweep;
#[cfg(test)]
mod tests;
mod trials;

pub use beside::{Harm, Neighbours, UnknownJob};
pub use change::Variant;
pub use demand::{KnownShapes, LoggedTraffic, Recovered};
pub use floor::floor;
use indexmap::IndexMap;
use remedies::Adviser;
pub use simulation::{Observer, Simulation};
pub use size::Unplannable;
use size::WorkSize;
pub use sweep::SweepValues;
use tiny_sort::stable::sort_by;
use trials::{GUESSES, Trials};
pub use trials::{Halted, PlanForecast, PlanProgress, Watch};

use crate::engine::limiter::Meter;
use crate::model::policy::{Algorithm, Anchor, Dialect, Policy, Quota, Rule};
use crate::model::summary::{JobFigures, LoggedJob, PlanSummary, Summary, Sweep, SweepPoint, Verdict};
use crate::model::time::{Span, Time};
use crate::model::workload::{Pace, Workload};

const SEEDS: u32 = 20;
/// Efforts, in simulated attempts. They are counted and not timed, so that every machine makes the same plan.
const EFFORT_FOR_SEEDS: u64 = 2_000_000;
const EFFORT_FOR_REMEDIES: u64 = 150_000_000;
const EFFORT_FOR_EXTRAS: u64 = 20_000_000;
/// About how many runs a search for remedies takes at the least.
const FEWEST_RUNS: u64 = 20;
/// The first of December 2026, in UTC.
const USUAL_START: Time = Time::from_nanos(1_796_083_200_000_000_000);

/// How hard to look for remedies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Search {
    Off,
    /// For up to a minute or so.
    #[default]
    Bounded,
    Full,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct PlanOptions {
    /// By default 20, or fewer for a large workload.
    pub seeds: Option<u32>,
    /// By default, where the windows on the clock and the calendar open.
    pub start: Option<Time>,
    pub search: Search,
}

impl Variant {
    /// Refuses a workload that would take too long to simulate.
    pub fn checked(policy: Policy, workload: Workload) -> Result<Self, Unplannable> {
        WorkSize::checked(&policy, &workload).map(|_| Self { policy, workload })
    }
}

/// The steps of one plan, in the order of its methods.
pub struct Planner<'a> {
    base: &'a Variant,
    options: PlanOptions,
    trials: Trials<'a>,
}

impl<'a> Planner<'a> {
    pub fn new(base: &'a Variant, options: PlanOptions, watch: Watch<'a>) -> Self {
        let start = options.start.unwrap_or_else(|| opening(&base.policy));
        Self { base, options, trials: Trials::new(start, options.seeds.unwrap_or(SEEDS), watch) }
    }

    pub const fn start(&self) -> Time {
        self.trials.start
    }

    /// How the scenario fares as written.
    pub fn forecast(&mut self) -> Result<PlanForecast, Halted> {
        self.trials.begin("Trying seeds", u64::MAX);
        let (asked, mut seeds) = (self.options.seeds, SEEDS);
        let forecast = self.trials.forecast_with(self.base.clone(), |effort| {
            seeds = asked.unwrap_or((EFFORT_FOR_SEEDS / effort.max(1)).clamp(1, SEEDS.into()) as u32);
            seeds
        });
        self.trials.seeds = seeds;
        forecast
    }

    /// The scenario under the worse algorithm.
    pub fn reported(&self, forecast: Option<&PlanForecast>) -> Variant {
        let guess = forecast.and_then(|forecast| forecast.outlooks[0].algorithm);
        let policy = guess.map_or_else(|| self.base.policy.clone(), |guess| self.base.policy.assuming(guess));
        Variant { policy, workload: self.base.workload.clone() }
    }

    /// Runs the scenario's own seed for an observer.
    pub fn record(&mut self, reported: &Variant, observer: &mut impl Observer) -> (Simulation, Result<(), Halted>) {
        self.trials.begin("Recording the run", u64::MAX);
        self.trials.observe(reported, observer)
    }

    /// Adds the plan to the summary of the recorded run. If it is interrupted, what it has found is there.
    pub fn advise(&mut self, forecast: &PlanForecast, summary: &mut Summary) -> Result<(), Halted> {
        let Variant { policy, workload } = self.base;
        for (job, row) in workload.jobs.iter().zip(summary.jobs.values_mut()) {
            row.floor_s = floor(policy, workload, job).map(Span::secs_f64);
        }
        let plan = summary.plan.insert(PlanSummary {
            fits: forecast.outlooks[0].fits(),
            outlooks: forecast.outlooks.clone(),
            needs: needs::needs(policy, workload),
            ..PlanSummary::default()
        });
        let searched = self.search(forecast, plan);
        if plan.binding.is_none() && !plan.fits && (searched.is_err() || self.options.search == Search::Off) {
            plan.binding =
                plan.needs.first().filter(|(_, need)| need.headroom_percent < 0.0).map(|(name, _)| name.clone());
        }
        summary.assumptions = self.assumptions(plan);
        summary.warnings.extend(objections::doubt(self.base));
        let spread: Vec<_> =
            objections::spreading(self.base).map(|(_, job)| objections::spreads(job)).take(3).collect();
        if let Some(finding) = summary.verdicts.get_mut(&Rule::KeySpreading).filter(|_| !spread.is_empty()) {
            (finding.verdict, finding.broken) = (Verdict::Fail, spread.len() as u64);
            (finding.tested, finding.evidence) = (finding.broken, spread);
        }
        if searched == Err(Halted::OutOfEffort) {
            let advice = "The workload is large, so the search for remedies and room to grow was cut short. `--search full` goes on to the end.";
            summary.warnings.push(advice.to_owned());
            return Ok(());
        }
        searched
    }

    /// A log's jobs beside a run of the workload that was recovered from it, and the algorithm that comes closest.
    pub fn replay(
        &mut self,
        unchanged: Variant,
        logged: &IndexMap<String, JobFigures>,
    ) -> Result<(IndexMap<String, LoggedJob>, Algorithm), Halted> {
        self.trials.begin("Replaying the log", u64::MAX);
        let paired = self.trials.run_once(unchanged)?.into_iter().map(|run| {
            let jobs = logged
                .iter()
                .zip(run.figures())
                .map(|((name, &log), simulated)| (name.clone(), LoggedJob { log, simulated }));
            jobs.collect::<IndexMap<_, _>>()
        });
        let error = |job: &LoggedJob| {
            job.finish_error()
                + job.log.refused.abs_diff(job.simulated.refused) as f64 / job.log.calls.max(1) as f64 / 20.0
        };
        let distance = |jobs: &IndexMap<String, LoggedJob>| jobs.values().map(error).sum::<f64>();
        let closest = paired.zip(GUESSES).min_by(|a, b| distance(&a.0).total_cmp(&distance(&b.0)));
        Ok(closest.expect("there is a run for at least one algorithm"))
    }

    fn search(&mut self, forecast: &PlanForecast, plan: &mut PlanSummary) -> Result<(), Halted> {
        let (remedies, extras) = match self.options.search {
            Search::Off => return Ok(()),
            Search::Bounded if forecast.worst.effort > EFFORT_FOR_REMEDIES / FEWEST_RUNS => {
                return Err(Halted::OutOfEffort);
            }
            Search::Bounded => (EFFORT_FOR_REMEDIES, EFFORT_FOR_EXTRAS),
            Search::Full => (u64::MAX, u64::MAX),
        };
        self.trials.begin("Looking for remedies", remedies);
        let mut adviser = Adviser::new(&mut self.trials, self.base, plan);
        adviser.find_binding(forecast)?;
        adviser.find_remedies()?;
        adviser.trials.begin("Measuring the room to grow", extras);
        adviser.find_growth()?;
        adviser.draw_curves()
    }

    /// How the scenario fares at each of a sweep's values. `variants` has it for each.
    pub fn sweep(&mut self, sweep: &SweepValues, variants: Vec<Variant>) -> Result<Sweep, Halted> {
        self.trials.begin("Sweeping", u64::MAX);
        let (unit, positions) = sweep.positions();
        let points = sweep.values.iter().zip(positions).zip(variants).map(|((value, x), variant)| {
            Ok(SweepPoint { value: value.clone(), x, outlook: self.trials.forecast(variant)?.at_worst() })
        });
        let mut points: Vec<_> = points.collect::<Result<_, _>>()?;
        sort_by(&mut points, |a, b| a.x.total_cmp(&b.x));
        Ok(Sweep { field: sweep.field.clone(), label: "As written".to_owned(), unit, points })
    }

    fn assumptions(&self, plan: &PlanSummary) -> Vec<String> {
        let Variant { policy, workload } = self.base;
        let is_paced = workload.jobs.iter().any(|job| job.pace == Pace::Budget)
            || plan.remedies.iter().flat_map(|remedy| &remedy.set).any(|set| set.ends_with(".pace=budget"));
        let answers = match policy.latency {
            Span::ZERO => "Answers take no time; set `api.latency` to what you see.".to_owned(),
            latency => {
                format!("Every answer takes about {}, and a refusal takes no time.", latency.in_words())
            }
        };
        let start = format!("The run starts at {}; `--start-at` sets another time.", self.start().timestamp());
        let own = [
            (true, "Every budget starts unspent, and nothing but these jobs spends it."),
            (true, &answers),
            (policy.wire.dialect != Dialect::None, "Waits are announced in whole seconds, rounded up."),
            (
                is_paced && workload.jobs.len() > 1,
                "Jobs paced by budget share one pacer, which counts every job's calls and serves streams before batches. Separate programs need `quotabench pace` for that.",
            ),
            (policy.limits.iter().any(|limit| follows_clock(&limit.quota)), &start),
        ];
        let own = own.into_iter().filter(|(applies, _)| *applies).map(|(_, words)| words.to_owned());
        policy.all_assumptions().into_iter().chain(own).collect()
    }
}

const fn follows_clock(quota: &Quota) -> bool {
    matches!(quota, Quota::Calendar { .. } | Quota::Rate { anchor: Anchor::Clock, .. })
}

/// When the longest window on the clock or the calendar opens, which is the worst start for a batch.
fn opening(policy: &Policy) -> Time {
    let quotas = policy.limits.iter().map(|limit| &limit.quota).filter(|quota| follows_clock(quota));
    match quotas.max_by_key(|quota| quota.sustained().map(|rate| rate.period())) {
        Some(Quota::Rate { rate, offset, .. }) => USUAL_START.floor(rate.period()) + *offset,
        Some(quota) => {
            let (mut meter, before) = (Meter::new(quota), USUAL_START - Span::DAY);
            meter.charge(before, quota.capacity());
            meter.ready_at(before, 1)
        }
        None => USUAL_START,
    }
}
