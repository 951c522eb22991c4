//! Runs variants of a scenario over seeds and algorithms, within an allowance of effort.

use std::cmp::Ordering;
use std::ops::ControlFlow;

use tiny_sort::stable::sort_by;

use super::objections::{Objection, objections};
use super::outcome::{LightTally, Outcomes, TrialResult};
use super::size::{WorkSize, streams};
use super::{Observer, Simulation, Variant};
use crate::model::policy::{Algorithm, Faults, Policy, Quota};
use crate::model::summary::Outlook;
use crate::model::time::{Span, Time};
use crate::model::workload::{ClientKind, Spacing, Workload};

/// What an unknown algorithm is tried as, in this order.
pub const GUESSES: [Algorithm; 2] = [Algorithm::SlidingLog, Algorithm::FixedWindow];
/// The instants simulated between two looks at the progress.
const STRIDE: u32 = 256;

/// How far the plan has got.
#[derive(Clone, Copy, Debug, Default)]
pub struct PlanProgress {
    pub stage: &'static str,
    /// The runs begun so far.
    pub runs: u64,
    /// The current run's calls that have ended, and about how many it has.
    pub calls: u64,
    pub expected_calls: u64,
}

/// Is told the progress, and says whether to go on.
pub type Watch<'a> = &'a mut dyn FnMut(PlanProgress) -> ControlFlow<()>;

/// Why trials stopped short.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Halted {
    Interrupted,
    OutOfEffort,
}

/// A variant, ready to run under each algorithm to try.
struct Prepared {
    /// The sliding log comes first.
    policies: Vec<(Option<Algorithm>, Policy)>,
    workload: Workload,
    size: WorkSize,
    objections: Vec<Objection>,
}

impl Prepared {
    fn new(variant: Variant) -> Self {
        let (objections, Variant { policy, workload }) = (objections(&variant), variant);
        let size = WorkSize::of(&policy, &workload);
        let policies = if policy.limits.iter().any(|limit| matches!(limit.quota, Quota::Rate { algorithm: None, .. })) {
            GUESSES.map(|guess| (Some(guess), policy.assuming(guess))).into()
        } else {
            vec![(None, policy)]
        };
        Self { policies, workload, size, objections }
    }

    /// Whether every other seed would have given the same as these runs of one.
    fn is_certain(&self, runs: &[TrialResult]) -> bool {
        let policy = &self.policies[0].1;
        let retries = self.workload.jobs.iter().any(|job| job.client == ClientKind::Compliant);
        let draws_waits =
            retries && policy.backoff.jitter > Span::ZERO && runs.iter().any(|run| run.attempts.throttled > 0);
        let draws_calls = streams(&self.workload).any(|stream| stream.spacing != Spacing::Even);
        !draws_waits && !draws_calls && policy.answers.faults == Faults::default()
    }
}

/// One variant's runs under each algorithm, the worse first.
pub struct PlanForecast {
    pub outlooks: Vec<Outlook>,
    /// The worst run of all.
    pub worst: TrialResult,
}

impl PlanForecast {
    pub fn at_worst(&self) -> Outlook {
        Outlook::at_worst(&self.outlooks)
    }
}

pub struct Trials<'a> {
    pub start: Time,
    /// How many seeds stand for all.
    pub seeds: u32,
    /// Whether [`Trials::screen`] and [`Trials::fits`] also ask that nothing be refused.
    pub forbids_refusals: bool,
    /// The seeds that have been the worst for some variant, as steps from the scenario's own, the latest first.
    hard: Vec<u32>,
    effort_left: u64,
    progress: PlanProgress,
    watch: Watch<'a>,
}

impl<'a> Trials<'a> {
    pub fn new(start: Time, seeds: u32, watch: Watch<'a>) -> Self {
        Self {
            start,
            seeds,
            forbids_refusals: false,
            hard: Vec::new(),
            effort_left: u64::MAX,
            progress: PlanProgress::default(),
            watch,
        }
    }

    /// Begins a stage that may simulate about `effort` attempts.
    pub const fn begin(&mut self, stage: &'static str, effort: u64) {
        (self.progress.stage, self.effort_left) = (stage, effort);
    }

    /// Whether a variant fits in the seeds that have proved hardest: a quick guess at [`Trials::fits`].
    pub fn screen(&mut self, variant: Variant) -> Result<bool, Halted> {
        self.fits_in(variant, self.hard.clone())
    }

    /// Whether a variant fits in every seed.
    pub fn fits(&mut self, variant: Variant) -> Result<bool, Halted> {
        let rest = (0..self.seeds).filter(|step| !self.hard.contains(step));
        self.fits_in(variant, self.hard.iter().copied().chain(rest).collect())
    }

    fn fits_in(&mut self, variant: Variant, steps: Vec<u32>) -> Result<bool, Halted> {
        let mut prepared = Prepared::new(variant);
        if !prepared.objections.is_empty() {
            return Ok(false);
        }
        for step in steps {
            let runs = self.run_seed(&mut prepared, step, true)?;
            if !runs.iter().all(|run| run.fits() && !(self.forbids_refusals && run.attempts.throttled > 0)) {
                self.note_hard(step);
                return Ok(false);
            } else if prepared.is_certain(&runs) {
                break;
            }
        }
        Ok(true)
    }

    fn note_hard(&mut self, step: u32) {
        self.hard.retain(|&other| other != step);
        self.hard.insert(0, step);
    }

    /// Runs a variant to its end in each seed.
    pub fn forecast(&mut self, variant: Variant) -> Result<PlanForecast, Halted> {
        let seeds = self.seeds;
        self.forecast_with(variant, |_| seeds)
    }

    /// Like [`Trials::forecast`], with as many seeds as `seeds` says once it knows the effort of the first.
    pub fn forecast_with(&mut self, variant: Variant, seeds: impl FnOnce(u64) -> u32) -> Result<PlanForecast, Halted> {
        let mut prepared = Prepared::new(variant);
        let first = self.run_seed(&mut prepared, 0, false)?;
        let (certain, seeds) = (prepared.is_certain(&first), seeds(first[0].effort));
        let by_algorithm = prepared.policies.iter().zip(first);
        let mut all: Vec<_> =
            by_algorithm.map(|(&(algorithm, _), run)| Outcomes { algorithm, runs: vec![run] }).collect();
        for step in (1..seeds).filter(|_| !certain) {
            all.iter_mut().zip(self.run_seed(&mut prepared, step, false)?).for_each(|(own, run)| own.runs.push(run));
        }
        sort_by(&mut all, |a, b| b.badness().partial_cmp(&a.badness()).unwrap_or(Ordering::Equal));
        let worst = all[0].worst().clone();
        if self.hard.is_empty() || (!worst.fits() && seeds == self.seeds) {
            self.note_hard(worst.seed.wrapping_sub(prepared.workload.seed) as u32);
        }
        Ok(PlanForecast {
            outlooks: all.iter().map(|own| own.outlook(&prepared.workload, certain, &prepared.objections)).collect(),
            worst,
        })
    }

    /// The variant's own seed to its end, under each algorithm to try.
    pub fn run_once(&mut self, variant: Variant) -> Result<Vec<TrialResult>, Halted> {
        self.run_seed(&mut Prepared::new(variant), 0, false)
    }

    /// A run for each algorithm or, if `gives_up`, up to the first that does not fit.
    fn run_seed(&mut self, prepared: &mut Prepared, step: u32, gives_up: bool) -> Result<Vec<TrialResult>, Halted> {
        let Prepared { policies, workload, size, objections } = prepared;
        let (own_seed, mut runs) = (workload.seed, Vec::<TrialResult>::new());
        workload.seed = own_seed.wrapping_add(step.into());
        for (_, policy) in policies {
            runs.push(match runs.last() {
                Some(sliding) if gives_up && !sliding.fits() => break,
                // A fixed window admits all that a sliding one does, so the run would be the same.
                Some(sliding) if sliding.attempts.throttled == 0 => sliding.clone(),
                _ => self.run(policy, workload, *size, gives_up)?,
            });
        }
        workload.seed = own_seed;
        runs.iter_mut().for_each(|run| run.objections = objections.iter().map(|objection| objection.weight).sum());
        Ok(runs)
    }

    fn run(
        &mut self,
        policy: &Policy,
        workload: &Workload,
        size: WorkSize,
        gives_up: bool,
    ) -> Result<TrialResult, Halted> {
        if size.calls > self.effort_left as f64 {
            return Err(Halted::OutOfEffort);
        }
        let (mut simulation, mut tally) =
            (self.simulation(policy, workload, size), LightTally::new(workload, self.start));
        while !simulation.advance(STRIDE, &mut tally) {
            self.report(simulation.calls_ended())?;
            if tally.effort() > self.effort_left {
                return Err(Halted::OutOfEffort);
            } else if gives_up
                && (tally.is_hopeless(simulation.now()) || (self.forbids_refusals && tally.was_refused()))
            {
                simulation.stop(&mut tally);
                break;
            }
        }
        // Setting a run up takes time too, however few calls it has.
        self.effort_left = self.effort_left.saturating_sub(tally.effort() + workload.keys.len() as u64 + 100);
        self.report(simulation.calls_ended())?;
        Ok(tally.finish(&simulation, workload))
    }

    /// Runs a variant for an observer. An interrupted run is stopped where it is.
    pub fn observe(&mut self, variant: &Variant, observer: &mut impl Observer) -> (Simulation, Result<(), Halted>) {
        let Variant { policy, workload } = variant;
        let mut simulation = self.simulation(policy, workload, WorkSize::of(policy, workload));
        while !simulation.advance(STRIDE, observer) {
            if let Err(halted) = self.report(simulation.calls_ended()) {
                simulation.stop(observer);
                return (simulation, Err(halted));
            }
        }
        (simulation, Ok(()))
    }

    fn simulation(&mut self, policy: &Policy, workload: &Workload, size: WorkSize) -> Simulation {
        self.progress.runs += 1;
        self.progress.expected_calls = size.calls as u64;
        Simulation::new(policy, workload, self.start, self.start + size.horizon)
    }

    fn report(&mut self, calls: u64) -> Result<(), Halted> {
        (self.watch)(PlanProgress { calls, ..self.progress }).continue_value().ok_or(Halted::Interrupted)
    }
}
