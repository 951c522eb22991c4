//! The light tally of one run, and what the runs of several seeds come to.

use super::objections::Objection;
use super::size::calls_in;
use super::{Observer, Simulation};
use crate::model::attempt::{Attempt, CallEnd, Ending, JobId};
use crate::model::policy::Algorithm;
use crate::model::summary::{
    AttemptCounts, CallCounts, Checked, Distribution, ExpectationResult, Histogram, JobFigures, JobOutlook, JobSummary,
    Latencies, Outlook, Range, Summary, Tally, new_histogram,
};
use crate::model::time::Time;
use crate::model::workload::{Bound, Expectation, Job, Measure, Traffic, Workload};

struct JobCount {
    calls: CallCounts,
    attempts: AttemptCounts,
    last_end: Time,
    /// Kept only where an expectation needs it.
    latency: Option<Histogram>,
    /// Whether one lost call breaks an expectation.
    may_lose_none: bool,
    /// A batch's size and deadline.
    due: Option<(u64, Time)>,
}

/// Counts only what decides whether a run fits.
pub struct LightTally {
    jobs: Vec<JobCount>,
    start: Time,
}

impl Observer for LightTally {
    fn attempt(&mut self, attempt: &mut Attempt) {
        self.jobs[attempt.job.index()].attempts.count(attempt.outcome);
    }

    fn call_ended(&mut self, end: &CallEnd) {
        let job = &mut self.jobs[end.job.index()];
        job.calls.end(end.ending, end.count);
        job.last_end = end.ended;
        if let Some(latency) = job.latency.as_mut().filter(|_| end.ending != Ending::Unsent) {
            // A histogram that grows to fit takes any number of microseconds.
            let _ = latency.record((end.ended - end.scheduled).micros());
        }
    }
}

impl LightTally {
    pub fn new(workload: &Workload, start: Time) -> Self {
        let count = |(id, job): (JobId, &Job)| {
            let bounds = || workload.expectations.iter().filter(|bound| bound.job.is_none_or(|own| own == id));
            let allows_none = |bound: &Expectation| {
                matches!(bound.bound, Bound::Percent(0.0) | Bound::Count(0)) && !bound.comparison.holds(1.0, 0.0)
            };
            JobCount {
                calls: CallCounts::default(),
                attempts: AttemptCounts::default(),
                last_end: start,
                latency: bounds().any(|bound| bound.measure.quantile().is_some()).then(new_histogram),
                may_lose_none: bounds().any(|bound| bound.measure == Measure::Lost && allows_none(bound)),
                due: match &job.traffic {
                    Traffic::Batch(batch) => {
                        batch.deadline.map(|deadline| (calls_in(batch), start + batch.start + deadline))
                    }
                    Traffic::Stream(_) => None,
                },
            }
        };
        Self { jobs: workload.job_ids().zip(&workload.jobs).map(count).collect(), start }
    }

    /// Whether the run can no longer fit, whatever follows.
    pub fn is_hopeless(&self, now: Time) -> bool {
        self.jobs.iter().any(|job| {
            let ended = job.calls.ended();
            (job.may_lose_none && ended > job.calls.succeeded)
                || job.due.is_some_and(|(calls, deadline)| now > deadline && ended < calls)
        })
    }

    pub fn was_refused(&self) -> bool {
        self.jobs.iter().any(|job| job.attempts.throttled > 0)
    }

    /// A measure of the time that the simulation has taken.
    pub fn effort(&self) -> u64 {
        self.jobs.iter().map(|job| job.attempts.sent + job.calls.unsent).sum()
    }

    /// The bounds are checked by the same code as a live run's.
    pub fn finish(self, simulation: &Simulation, workload: &Workload) -> TrialResult {
        let (mut summary, effort) = (Summary { complete: true, ..Summary::default() }, self.effort());
        for (job, count) in workload.jobs.iter().zip(self.jobs) {
            let tally = Tally {
                calls: CallCounts { offered: count.calls.ended(), ..count.calls },
                attempts: count.attempts,
                latency_ms: Latencies { call: count.latency.and_then(Distribution::of), ..Latencies::default() },
            };
            summary.total.add(&tally);
            let finish_s = Some((count.last_end - self.start).secs_f64());
            summary.jobs.insert(job.name.clone(), JobSummary { tally, finish_s, ..JobSummary::default() });
        }
        summary.hold_to(workload);
        let is_halted = simulation.client().halt().is_some();
        let job = |job: &JobSummary| JobOutcome {
            finish_s: job.finish_s.or(job.cut_off_s).filter(|_| job.batch),
            calls: job.tally.calls.offered,
            refused: job.tally.attempts.throttled,
            deadline_s: job.deadline_s,
            is_late: job.missed_deadline(),
            is_cut_off: job.cut_off_s.is_some(),
            lost_percent: percent(job.tally.calls.lost(), job.tally.calls.offered),
        };
        TrialResult {
            seed: workload.seed,
            jobs: summary.jobs.values().map(job).collect(),
            expectations: summary.expectations,
            attempts: summary.total.attempts,
            credits_spent: simulation.credits_spent(),
            is_halted,
            is_cut_off: simulation.was_cut_off(),
            effort,
            objections: 0.0,
        }
    }
}

fn percent(part: u64, whole: u64) -> f64 {
    part as f64 * 100.0 / whole.max(1) as f64
}

#[derive(Clone, Copy, Debug)]
struct JobOutcome {
    calls: u64,
    refused: u64,
    finish_s: Option<f64>,
    deadline_s: Option<f64>,
    is_late: bool,
    is_cut_off: bool,
    lost_percent: f64,
}

/// What one run came to.
#[derive(Clone, Debug)]
pub struct TrialResult {
    pub seed: u64,
    pub attempts: AttemptCounts,
    pub credits_spent: u64,
    pub effort: u64,
    /// The weight of what stands against the variant, whatever the run.
    pub objections: f64,
    jobs: Vec<JobOutcome>,
    expectations: Vec<ExpectationResult>,
    is_halted: bool,
    is_cut_off: bool,
}

/// How far a bound was missed: about 1 for a miss as large as can be, and 0 if it held.
fn miss(expected: &ExpectationResult) -> f64 {
    let Some(measured) = expected.measured.filter(|_| expected.result == Checked::Broken) else { return 0.0 };
    let apart = |bound: f64| (measured - bound).abs() / (measured + bound).max(1e-9);
    let miss = match expected.bound {
        Bound::Percent(bound) => (measured - bound).abs() / 100.0,
        Bound::Count(bound) => (measured - bound as f64).abs().ln_1p() / 20.0,
        Bound::Latency(bound) => apart(bound.millis_f64()),
    };
    miss.max(1e-9)
}

impl TrialResult {
    /// How far it is from fitting: zero if it fits.
    pub fn shortfall(&self) -> f64 {
        let late = self
            .jobs
            .iter()
            .filter(|job| job.is_late)
            .filter_map(|job| Some(job.finish_s? / job.deadline_s?.max(1e-3)));
        let stopped = f64::from(u8::from(self.is_halted || self.is_cut_off));
        late.map(|ratio| (ratio - 1.0).max(1e-9))
            .chain(self.expectations.iter().map(miss))
            .fold(stopped + self.objections, |sum, one| sum + one)
    }

    pub fn fits(&self) -> bool {
        self.shortfall() == 0.0
    }

    pub fn figures(&self) -> impl Iterator<Item = JobFigures> {
        self.jobs.iter().map(|&JobOutcome { calls, refused, finish_s, .. }| JobFigures {
            calls,
            refused,
            finish_s,
            calls_between: None,
        })
    }

    /// The batches' finishing times, added up.
    pub fn batch_seconds(&self) -> f64 {
        self.jobs.iter().filter_map(|job| job.finish_s).sum()
    }

    /// Greater is worse.
    fn badness(&self) -> [f64; 4] {
        [f64::from(u8::from(!self.fits())), self.shortfall(), self.batch_seconds(), self.attempts.throttled as f64]
    }
}

/// The runs of several seeds under one algorithm. Never empty.
#[derive(Clone, Debug)]
pub struct Outcomes {
    pub algorithm: Option<Algorithm>,
    pub runs: Vec<TrialResult>,
}

impl Outcomes {
    /// Greater is worse.
    pub fn badness(&self) -> [f64; 4] {
        std::array::from_fn(|rank| self.runs.iter().map(|run| run.badness()[rank]).sum())
    }

    pub fn worst(&self) -> &TrialResult {
        self.runs.iter().fold(&self.runs[0], |worst, run| if run.badness() > worst.badness() { run } else { worst })
    }

    pub fn outlook(&self, workload: &Workload, certain: bool, objections: &[Objection]) -> Outlook {
        let range = |figure: &dyn Fn(&TrialResult) -> f64| Range::of(self.runs.iter().map(figure));
        let seeds_with =
            |holds: &dyn Fn(&TrialResult) -> bool| self.runs.iter().filter(|run| holds(run)).count() as u32;
        let first = &self.runs[0];
        let job = |index: usize| JobOutlook {
            finish_s: first.jobs[index].finish_s.map(|_| range(&|run| run.jobs[index].finish_s.unwrap_or_default())),
            deadline_s: first.jobs[index].deadline_s,
            late: seeds_with(&|run| run.jobs[index].is_late),
            cut_off: seeds_with(&|run| run.jobs[index].is_cut_off),
            lost_percent: range(&|run| run.jobs[index].lost_percent),
        };
        let worst_of = |index: usize| {
            let results = self.runs.iter().map(|run| &run.expectations[index]);
            results.filter(|one| one.result == Checked::Broken).max_by(|a, b| miss(a).total_cmp(&miss(b))).cloned()
        };
        Outlook {
            algorithm: self.algorithm,
            seeds: self.runs.len() as u32,
            fitting: seeds_with(&TrialResult::fits),
            certain,
            worst_seed: self.worst().seed,
            jobs: workload.jobs.iter().enumerate().map(|(index, own)| (own.name.clone(), job(index))).collect(),
            broken: (0..first.expectations.len()).filter_map(worst_of).collect(),
            throttled_percent: range(&|run| percent(run.attempts.throttled, run.attempts.sent)),
            credits_spent: range(&|run| run.credits_spent as f64),
            runs_out_of_credits: seeds_with(&|run| run.is_halted) > 0,
            objections: objections.iter().map(|objection| objection.clause.clone()).collect(),
        }
    }
}
