//! The attempts of all runs, written as they come. Each run counts as a job, and so does each job beside the program.

use std::path::Path;

use crate::analysis::check::context::CheckContext;
use crate::analysis::plan::Harm;
use crate::analysis::stats::Recorder;
use crate::formats::results::{Finished, Recording};
use crate::model::attempt::{Attempt, JobId, Names, Vantage};
use crate::model::summary::{Command, JobSummary, Summary};
use crate::model::time::{Span, Time};

/// An interval of the latency log for each second would cost more than a virtual second does.
const INTERVAL: Span = Span::MINUTE;

/// Each run has budgets of its own, and drills break bounds on purpose, so these come from one run.
struct UndisturbedStats {
    /// The jobs beside it have the next numbers.
    job: JobId,
    /// With the jobs beside it.
    budgets: Recorder,
    program: Recorder,
}

pub struct CheckRecord {
    /// `None` once it is finished.
    all: Option<Recording>,
    undisturbed: Option<UndisturbedStats>,
}

impl CheckRecord {
    pub fn new(folder: &Path, context: &CheckContext, start: Time) -> anyhow::Result<Self> {
        let mut all = Recording::new(Some(folder), &context.policy, context.names(), start, Vantage::SERVER)?;
        all.stats.set_interval(INTERVAL);
        Ok(Self { all: Some(all), undisturbed: None })
    }

    /// `beside` is `None` for any run but the undisturbed one.
    pub fn begin_run(&mut self, name: &str, beside: Option<&[String]>, start: Time) -> JobId {
        let Some(all) = &mut self.all else { return JobId(0) };
        let jobs: Vec<String> = [name.to_owned()].into_iter().chain(beside.into_iter().flatten().cloned()).collect();
        let names = all.stats.names_mut();
        let (job, keys) = (JobId(names.jobs.len() as u16), names.keys.clone());
        // An undisturbed run that is made again on the real clock takes the names over.
        names.jobs.iter_mut().filter(|earlier| jobs.contains(earlier)).for_each(|earlier| *earlier += "-virtual");
        names.jobs.extend(jobs.clone());
        if beside.is_some() {
            let stats = |jobs: &[String]| {
                let names = Names { jobs: jobs.to_vec(), keys: keys.clone() };
                let mut stats = Recorder::new(all.stats.policy(), names, start, Vantage::SERVER);
                stats.set_interval(INTERVAL);
                stats
            };
            self.undisturbed = Some(UndisturbedStats { job, budgets: stats(&jobs), program: stats(&jobs[..1]) });
        }
        job
    }

    pub fn attempt(&mut self, job: JobId, attempt: Attempt) {
        self.all.iter_mut().for_each(|all| all.observed(&mut Attempt { job, ..attempt }));
        if let Some(undisturbed) = self.undisturbed.as_mut().filter(|undisturbed| undisturbed.job == job) {
            undisturbed.budgets.observed(&mut { attempt });
            undisturbed.program.observed(&mut { attempt });
        }
    }

    pub fn beside(&mut self, attempt: Attempt) {
        if let Some((all, undisturbed)) = self.all.as_mut().zip(self.undisturbed.as_mut()) {
            all.observed(&mut Attempt { job: JobId(undisturbed.job.0 + 1 + attempt.job.0), ..attempt });
            undisturbed.budgets.observed(&mut Attempt { job: JobId(1 + attempt.job.0), ..attempt });
        }
    }

    /// The counts are of all runs; the limits, the timeline and the bounds are of the undisturbed one.
    pub fn finish(&mut self, context: &CheckContext, beside: &[Harm], undisturbed_end: Time, end: Time) -> Finished {
        let mut finished =
            self.all.take().map_or_else(|| Summary::default().into(), |all| all.finish(Command::Check, end));
        if let Some(UndisturbedStats { budgets, program, .. }) = self.undisturbed.take() {
            let [budgets, mut program] =
                [budgets, program].map(|stats| stats.finish(Command::Check, undisturbed_end).0);
            let row =
                |harm: &Harm| (harm.job.clone(), JobSummary { tally: harm.tally.clone(), ..JobSummary::default() });
            program.jobs.extend(beside.iter().map(row));
            program.hold_to_stated(&context.workload);
            let summary = &mut finished.summary;
            (summary.limits, summary.timeline) = (budgets.limits, budgets.timeline);
            (summary.faults, summary.expectations) = (program.faults, program.expectations);
        }
        finished
    }
}
