//! Rebuilds the summary of a killed run from the rows that reached `attempts.csv`.

use std::path::Path;

use indexmap::{IndexMap, IndexSet};
use serde::Deserialize;

use crate::analysis::stats::Recorder;
use crate::model::attempt::{Attempt, CallRef, Caller, JobId, KeyId, Names, Vantage};
use crate::model::outcome::Outcome;
use crate::model::policy::{Kind, Operation, OperationId, Policy};
use crate::model::summary::Summary;
use crate::model::time::{Span, Time};

#[derive(Deserialize)]
struct SavedRow {
    time: Time,
    job: String,
    key: String,
    operation: String,
    kind: Option<Kind>,
    call: Option<u64>,
    attempt: Option<u32>,
    status: Option<u16>,
    limit: String,
    lag_ms: Option<f64>,
    latency_ms: f64,
    outcome: String,
}

/// A row that the kill cut short is left out.
fn rows(path: &Path) -> csv::Result<impl Iterator<Item = (SavedRow, Outcome)>> {
    let rows = csv::Reader::from_path(path)?.into_deserialize::<SavedRow>();
    let readable = rows.take_while(|row| !row.as_ref().is_err_and(csv::Error::is_io_error)).flatten();
    Ok(readable.filter_map(|row| Outcome::named(&row.outcome).map(|outcome| (row, outcome))))
}

/// `begun` is the run's summary as it stood before the first attempt.
pub fn recover(mut begun: Summary, attempts: &Path) -> csv::Result<Summary> {
    let (mut jobs, mut keys, mut kinds) = (IndexSet::new(), IndexSet::new(), IndexMap::new());
    for (row, _) in rows(attempts)? {
        jobs.insert(row.job);
        // Far more keys than a summary names, and yet a bound on memory.
        if keys.len() < Summary::MOST_KEYS * 100 {
            keys.insert(row.key);
        }
        kinds.extend(row.kind.map(|kind| (row.operation, kind)));
    }
    let operations = kinds.iter().map(|(name, &kind)| Operation::new(name, kind)).collect();
    let policy = Policy { title: begun.api.clone(), operations, ..Policy::default() };
    let names = Names { jobs: jobs.iter().cloned().collect(), keys: keys.iter().cloned().collect() };
    let mut recorder = Recorder::new(&policy, names, begun.started, Vantage::CLIENT);
    let mut end = begun.started;
    for (row, outcome) in rows(attempts)? {
        let key = KeyId(keys.get_index_of(&row.key).unwrap_or(usize::MAX) as u32);
        let mut attempt = Attempt {
            answered: row.time + Span::from_secs_f64(row.latency_ms / 1000.0),
            lag: row.lag_ms.map(|millis| Span::from_secs_f64(millis / 1000.0)),
            job: JobId(jobs.get_index_of(&row.job).unwrap_or(0) as u16),
            operation: kinds.get_index_of(&row.operation).map(OperationId::new),
            call: row.call.zip(row.attempt).map(|(id, attempt)| CallRef { id, attempt, certain: true }),
            status: row.status,
            ..Attempt::new(row.time, Caller::alone(key), outcome)
        };
        recorder.observed(&mut attempt);
        end = end.max(attempt.answered);
        if let Some(limit) = begun.limits.get_mut(&row.limit) {
            limit.refused += 1;
            *limit.refused_by_job.entry(row.job).or_default() += 1;
        }
    }
    let (mut counted, _) = recorder.finish(begun.command, end);
    counted.credits_spent = 0;
    counted.jobs.values_mut().for_each(|job| job.finish_s = None);
    begun.add(&counted);
    begun.mark_partial();
    begun.timeline.limits.clear();
    begun.warnings.push(
        "This run was killed, so its figures come from the rows of attempts.csv. Calls that were never sent, call latency, \
         budget use and verdicts are missing; `quotabench audit attempts.csv --api SCENARIO` judges the rows."
            .to_owned(),
    );
    Ok(begun)
}
