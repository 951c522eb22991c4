//! A scenario's expectations, checked against a summary's own figures.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::{Command, Summary, Tally};
use crate::model::outcome::Fault;
use crate::model::time::Span;
use crate::model::words::listed;
use crate::model::workload::{Bound, Comparison, Expectation, Measure, Traffic, Workload};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Checked {
    Held,
    Broken,
    /// Nothing was measured, or the measurement cannot be trusted.
    Unknown,
}

/// One bound and what was measured. It holds all that is needed to check it again after a merge.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ExpectationResult {
    /// `None` is the whole run.
    pub job: Option<String>,
    /// The operation whose requests it bounds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operation: Option<String>,
    pub measure: Measure,
    pub comparison: Comparison,
    pub bound: Bound,
    /// In the bound's unit: a percentage, a count or milliseconds.
    pub measured: Option<f64>,
    pub result: Checked,
}

impl ExpectationResult {
    /// The bound as a scenario states it: `webhook: p99 <2s`.
    pub fn statement(&self) -> String {
        let job = self.job.as_ref().map(|job| format!("{job}: ")).unwrap_or_default();
        let job = self.operation.as_ref().map_or(job, |operation| format!("{operation}: "));
        format!("{job}{} {}{}", self.measure.name(), self.comparison.sign(), self.bound)
    }

    /// What was measured, with its unit.
    pub fn measurement(&self) -> String {
        match (self.measured, self.bound) {
            (None, _) => "not measured".to_owned(),
            (Some(percent), Bound::Percent(_)) if 0.0 < percent && percent < 0.005 => "under 0.01%".to_owned(),
            (Some(percent), Bound::Percent(_)) => format!("{}%", (percent * 100.0).round() / 100.0),
            (Some(count), Bound::Count(_)) => format!("{count}"),
            (Some(millis), Bound::Latency(_)) => Span::from_secs_f64(millis / 1000.0).in_words(),
        }
    }

    fn holds_at(&self, measured: f64) -> bool {
        let bound = match self.bound {
            Bound::Percent(percent) => percent,
            Bound::Count(count) => count as f64,
            Bound::Latency(span) => span.millis_f64(),
        };
        self.comparison.holds(measured, bound)
    }

    fn measure_in(&self, tally: &Tally) -> Option<f64> {
        let (part, whole) = match self.measure {
            Measure::Throttled => (tally.attempts.throttled, tally.attempts.sent),
            Measure::Errors => (tally.attempts.errors, tally.attempts.sent),
            Measure::Lost => (tally.calls.lost(), tally.calls.offered),
            Measure::Requests => return Some(tally.attempts.sent as f64),
            latency => return Some(tally.latency_ms.call.as_ref()?.at(latency.quantile()?)),
        };
        (whole > 0).then(|| {
            if matches!(self.bound, Bound::Count(_)) { part as f64 } else { part as f64 * 100.0 / whole as f64 }
        })
    }
}

impl Summary {
    /// Takes the workload's deadlines and expectations, and checks them.
    pub fn hold_to(&mut self, workload: &Workload) {
        for job in &workload.jobs {
            if let (Traffic::Batch(batch), Some(row)) = (&job.traffic, self.jobs.get_mut(&job.name)) {
                row.batch = true;
                row.finish_s = row.finish_s.map(|end| (end + row.start_s - batch.start.secs_f64()).max(0.0));
                row.start_s = batch.start.secs_f64();
                row.deadline_s = batch.deadline.map(Span::secs_f64);
                if row.tally.calls.unsent + row.tally.calls.unfinished > 0 {
                    row.cut_off_s = row.finish_s.take().or(row.cut_off_s);
                }
            }
        }
        self.expect(workload, |_| true);
    }

    /// For traffic that is not ours: takes the bounds that the scenario states. Those of an absent job stay unknown,
    /// except in a mock: it serves the scenario that `run` sends, and never knows a request's job.
    pub fn hold_to_stated(&mut self, workload: &Workload) {
        let is_mock = self.command == Command::Mock;
        self.expect(workload, |expected| expected.is_stated && !(is_mock && expected.job.is_some()));
        let absent = workload.bounded_jobs().filter(|job| is_mock || !self.jobs.contains_key(*job));
        let absent = listed(absent.map(|job| format!("[jobs.{job}.expect]")), 3);
        self.warnings.extend((!absent.is_empty()).then(|| match is_mock {
            true => format!("A mock cannot tell jobs apart, so it did not judge {absent}."),
            false => format!("This traffic has no job for {absent}, so those bounds cannot hold. Move them to [expect], or remove them."),
        }));
    }

    fn expect(&mut self, workload: &Workload, applies: impl Fn(&Expectation) -> bool) {
        let unchecked =
            workload.expectations.iter().filter(|expected| applies(expected)).map(|expected| ExpectationResult {
                operation: expected.operation.clone(),
                job: expected.job.map(|job| workload.job(job).name.clone()),
                measure: expected.measure,
                comparison: expected.comparison,
                bound: expected.bound,
                measured: None,
                result: Checked::Unknown,
            });
        self.expectations = unchecked.collect();
        self.check_expectations();
    }

    /// Measures each expectation against the figures as they now stand.
    pub fn check_expectations(&mut self) {
        let mut expectations = std::mem::take(&mut self.expectations);
        for expected in &mut expectations {
            let tally = self.tally_for(expected);
            expected.measured = tally.as_ref().and_then(|tally| expected.measure_in(tally));
            let (is_latency, holds) = (expected.measure.quantile().is_some(), |measured| expected.holds_at(measured));
            let lacks_answers = tally.as_deref().is_none_or(|Tally { attempts, .. }| match expected.measure {
                Measure::Requests => attempts.sent + self.total.attempts.sent == 0,
                Measure::Errors | Measure::Lost => false,
                _ => attempts.sent == attempts.errors,
            });
            expected.result = match expected.measured {
                None => Checked::Unknown,
                Some(_) if is_latency && self.generator_bound => Checked::Unknown,
                Some(measured) if holds(measured) && lacks_answers => Checked::Unknown,
                Some(measured) if holds(measured) => Checked::Held,
                Some(measured) if is_latency && holds(measured - self.paused_s * 1000.0) => Checked::Unknown,
                Some(_) => Checked::Broken,
            };
        }
        self.expectations = expectations;
        if !self.complete {
            self.mark_partial();
        }
    }

    /// A bound that only the early end broke is not the traffic's failure.
    pub fn mark_partial(&mut self) {
        let mut expectations = std::mem::take(&mut self.expectations);
        let cancelled = self.faults.get(&Fault::Cancelled).copied().unwrap_or_default();
        for expected in expectations.iter_mut().filter(|expected| expected.result == Checked::Broken) {
            let Some(mut whole) = self.tally_for(expected).map(Cow::into_owned) else { continue };
            whole.calls.succeeded += whole.calls.unsent + whole.calls.unfinished;
            whole.attempts.errors = whole.attempts.errors.saturating_sub(cancelled);
            let could_grow = matches!(expected.comparison, Comparison::AtLeast | Comparison::Above);
            if could_grow || expected.measure_in(&whole).is_some_and(|measured| expected.holds_at(measured)) {
                expected.result = Checked::Unknown;
            }
        }
        (self.expectations, self.complete) = (expectations, false);
    }

    fn tally_for(&self, expected: &ExpectationResult) -> Option<Cow<'_, Tally>> {
        match (&expected.job, &expected.operation) {
            (Some(job), _) => self.jobs.get(job).map(|job| Cow::Borrowed(&job.tally)),
            (None, Some(operation)) => {
                let uncalled = || (self.total.attempts.sent > 0).then(Cow::default);
                self.operations.get(operation).map(Cow::Borrowed).or_else(uncalled)
            }
            (None, None) => Some(Cow::Borrowed(&self.total)),
        }
    }
}
