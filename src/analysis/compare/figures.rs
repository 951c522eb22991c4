//! Changes in shares, retries, finish times and percentiles, each set against its own noise.

use serde::Serialize;

use super::noise::Estimate;
use super::{Shift, names_in_either};
use crate::model::summary::{AttemptCounts, Summary, Tally};

/// Percentage points. Refusals and losses come in clumps, so a tiny share can move more than chance would have it.
const LEAST_SHARE: f64 = 0.5;
/// Seconds that start-up and scheduling can add to a batch.
const LEAST_FINISH: f64 = 1.0;
/// Seconds by which one refusal more or less moves a call: waits are whole seconds, and clients add jitter.
const ONE_WAIT: f64 = 2.0;

/// A figure of which less is better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    RefusedPercent,
    LostPercent,
    ErrorPercent,
    AttemptsPerCall,
    FinishS,
    ServiceP50Ms,
    ServiceP90Ms,
    ServiceP99Ms,
    CallP50Ms,
    CallP90Ms,
    CallP99Ms,
    /// Of an undisturbed program.
    Requests,
}

#[derive(Clone, Debug, Serialize)]
pub struct FigureChange {
    /// `None` is the whole run.
    pub job: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operation: Option<String>,
    pub metric: Metric,
    /// `None` in a run that did not measure it.
    pub base: Option<f64>,
    pub new: Option<f64>,
    pub change: Shift,
}

/// Some traffic of one run: all of it, or one job's.
#[derive(Clone, Copy)]
struct ComparedPart<'a> {
    run: &'a Summary,
    tally: &'a Tally,
    finish_s: Option<f64>,
}

impl Metric {
    const ALL: [Self; 11] = [
        Self::RefusedPercent,
        Self::LostPercent,
        Self::ErrorPercent,
        Self::AttemptsPerCall,
        Self::FinishS,
        Self::ServiceP50Ms,
        Self::ServiceP90Ms,
        Self::ServiceP99Ms,
        Self::CallP50Ms,
        Self::CallP90Ms,
        Self::CallP99Ms,
    ];

    fn estimate(self, part: ComparedPart<'_>) -> Option<Estimate<'_>> {
        let Tally { calls, attempts, latency_ms } = part.tally;
        // The whole run counts here, since another job's refusal can pause this one's key.
        let whole = &part.run.total;
        let has_waited = whole.attempts.throttled > 0
            && (whole.attempts.sent > whole.calls.offered || whole.calls.unsent > 0 || whole.calls.unfinished > 0);
        let waits_s = if has_waited { ONE_WAIT } else { 0.0 };
        let percentile = |times: Option<_>, quantile, waits_s: f64| {
            Some(Estimate::percentile(times?, quantile).with_slack(stalls_ms(part.run, quantile) + waits_s * 1000.0))
        };
        let service = |quantile| percentile(latency_ms.service.as_ref(), quantile, 0.0);
        let call = |quantile| percentile(latency_ms.call.as_ref(), quantile, waits_s);
        let share = |part: u64, whole: u64| {
            (whole > 0).then(|| Estimate::share(part as f64, whole as f64).with_slack(LEAST_SHARE))
        };
        match self {
            Self::RefusedPercent => share(attempts.throttled, attempts.sent),
            Self::LostPercent => share(calls.lost(), calls.offered),
            Self::ErrorPercent => share(attempts.errors, attempts.sent),
            Self::AttemptsPerCall => {
                let tried = calls.offered.saturating_sub(calls.unsent);
                (tried > 0).then(|| Estimate::attempts_per_call(attempts.sent as f64, tried as f64))
            }
            Self::FinishS => part.finish_s.map(|secs| Estimate::single(secs).with_slack(LEAST_FINISH + waits_s)),
            Self::ServiceP50Ms => service(0.5),
            Self::ServiceP90Ms => service(0.9),
            Self::ServiceP99Ms => service(0.99),
            Self::CallP50Ms => call(0.5),
            Self::CallP90Ms => call(0.9),
            Self::CallP99Ms => call(0.99),
            Self::Requests => Some(Estimate::single(attempts.sent as f64)),
        }
    }

    fn can_be_trusted_in(self, run: &Summary) -> bool {
        match self {
            Self::RefusedPercent | Self::AttemptsPerCall => true,
            Self::LostPercent | Self::ErrorPercent | Self::FinishS | Self::Requests => run.complete,
            _ => !run.generator_bound,
        }
    }
}

/// What a busy machine can add to a percentile. It makes the generator late as it makes answers late, and it hits
/// the tail hardest.
fn stalls_ms(run: &Summary, quantile: f64) -> f64 {
    let (least_ms, lag_quantile) = match quantile {
        ..0.75 => (5.0, 0.9),
        ..0.95 => (15.0, 0.99),
        _ => (50.0, 1.0),
    };
    least_ms + run.total.latency_ms.lag.as_ref().map_or(0.0, |lag| lag.at(lag_quantile))
}

fn change(job: Option<&String>, metric: Metric, [base, new]: [ComparedPart; 2], ratio: f64) -> Option<FigureChange> {
    let (was, is) = (metric.estimate(base), metric.estimate(new));
    let is_trusted = metric.can_be_trusted_in(base.run) && metric.can_be_trusted_in(new.run);
    let change = match (was, is) {
        (None, None) => return None,
        (Some(was), Some(is)) if is.exceeds(was, ratio) && is_trusted => Shift::Regressed,
        (Some(was), Some(is)) if is.exceeds(was, ratio) => Shift::Doubtful,
        (Some(was), Some(is)) if was.exceeds(is, ratio) && is_trusted => Shift::Improved,
        (Some(was), Some(is)) if was.exceeds(is, ratio) => Shift::Changed,
        (Some(_), Some(_)) => Shift::Same,
        (None, Some(_)) | (Some(_), None) => Shift::Changed,
    };
    Some(FigureChange {
        job: job.cloned(),
        operation: None,
        metric,
        base: was.map(|estimate| estimate.value),
        new: is.map(|estimate| estimate.value),
        change,
    })
}

/// The whole run's figures, then those of each job that both runs have.
pub fn changes(base: &Summary, new: &Summary, ratio: f64) -> Vec<FigureChange> {
    if base.check.is_some() && new.check.is_some() {
        return program_changes([base, new], ratio);
    }
    let wholes = [base, new].map(|run| ComparedPart { run, tally: &run.total, finish_s: None });
    let mut changes: Vec<_> = Metric::ALL.iter().filter_map(|&metric| change(None, metric, wholes, ratio)).collect();
    // A lone job's other figures are the whole run's.
    let metrics = if base.jobs.len().max(new.jobs.len()) > 1 { &Metric::ALL[..] } else { &[Metric::FinishS] };
    for (name, is) in &new.jobs {
        let Some(was) = base.jobs.get(name) else { continue };
        let parts = [(base, was), (new, is)].map(|(run, job)| ComparedPart {
            run,
            tally: &job.tally,
            finish_s: job.finish_s.filter(|_| job.batch),
        });
        changes.extend(metrics.iter().filter_map(|&metric| change(Some(name), metric, parts, ratio)));
    }
    changes
}

/// Drills add requests and waits of their own, so two checks are compared by their undisturbed runs.
fn program_changes(runs: [&Summary; 2], ratio: f64) -> Vec<FigureChange> {
    let nothing = Tally::default();
    let wholes = runs.map(|run| ComparedPart {
        run,
        tally: run.jobs.get("undisturbed").map_or(&nothing, |job| &job.tally),
        finish_s: run.check.as_ref().and_then(|check| check.finish_s),
    });
    let metrics = [Metric::Requests, Metric::RefusedPercent, Metric::FinishS];
    let mut changes: Vec<_> = metrics.iter().filter_map(|&metric| change(None, metric, wholes, ratio)).collect();
    let [Some(was), Some(is)] =
        runs.map(|run| run.check.as_ref().map(|check| &check.coverage).filter(|rows| !rows.is_empty()))
    else {
        return changes;
    };
    for name in names_in_either(is, was) {
        let tallies = [was, is].map(|coverage| {
            let attempts =
                AttemptCounts { sent: coverage.get(name).map_or(0, |row| row.calls), ..AttemptCounts::default() };
            Tally { attempts, ..Tally::default() }
        });
        let parts = [0, 1].map(|side| ComparedPart { tally: &tallies[side], ..wholes[side] });
        let figure = change(None, Metric::Requests, parts, ratio);
        changes.extend(figure.map(|figure| FigureChange { operation: Some(name.clone()), ..figure }));
    }
    changes
}
