//! `[expect]`, for the run and for each job.

use indexmap::IndexMap;
use serde::{Deserialize, Deserializer};

use super::deserializer::read_as;
use super::error::{Field, FieldError};
use super::format::{ExpectTable, JobTable};
use super::values::{OneOrMore, Scalar, percent};
use crate::model::attempt::JobId;
use crate::model::policy::Policy;
use crate::model::workload::{Bound, Comparison, Expectation, Measure, Workload};

/// Bounds or, under `requests`, bounds by operation.
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[cfg_attr(test, schemars(untagged, inline))]
pub enum BoundsEntry {
    Whole(OneOrMore<Scalar>),
    ByOperation(IndexMap<String, OneOrMore<Scalar>>),
}

impl<'de> Deserialize<'de> for BoundsEntry {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let value = toml::Value::deserialize(input)?;
        if value.is_table() { read_as(&value).map(Self::ByOperation) } else { read_as(&value).map(Self::Whole) }
    }
}

/// Every job ends up under some bound on `lost`: the run's, its own, or the default of none.
pub fn expectations(
    run: &ExpectTable,
    jobs: &IndexMap<String, JobTable>,
    policy: &Policy,
) -> Result<Vec<Expectation>, FieldError> {
    let mut all = read(&Field::top("expect"), run, None, policy)?;
    let bounds_lost = |table: &ExpectTable| table.contains_key(&Measure::Lost);
    let some_job_does = jobs.values().any(|job| bounds_lost(&job.expect));
    for (index, (name, job)) in jobs.iter().enumerate() {
        let id = Some(JobId(index as u16));
        all.extend(read(&Field::top("jobs").at(name).at("expect"), &job.expect, id, policy)?);
        if some_job_does && !bounds_lost(run) && !bounds_lost(&job.expect) {
            all.push(Expectation { job: id, ..Expectation::NOTHING_LOST });
        }
    }
    all.extend((!some_job_does && !bounds_lost(run)).then_some(Expectation::NOTHING_LOST));
    Ok(all)
}

fn read(
    field: &Field,
    table: &ExpectTable,
    job: Option<JobId>,
    policy: &Policy,
) -> Result<Vec<Expectation>, FieldError> {
    let mut all = Vec::new();
    for (&measure, entry) in table {
        let field = field.at(measure.name());
        let rows: Vec<_> = match entry {
            BoundsEntry::Whole(bounds) => vec![(None, bounds)],
            BoundsEntry::ByOperation(rows) => rows.iter().map(|(name, bounds)| (Some(name), bounds)).collect(),
        };
        for (operation, bounds) in rows {
            let field = operation.map_or_else(|| field.clone(), |name| field.at(name));
            let is_by_operation = measure == Measure::Requests && job.is_none();
            field
                .require(operation.is_none() || is_by_operation, "only [expect.requests] takes bounds by operation")?;
            let is_listed =
                operation.is_none_or(|name| policy.operations.iter().any(|own| own.name == *name && !own.exempt));
            field.require(is_listed, "name an operation that is listed under [api.operations] and is not exempt")?;
            for Scalar(text) in &bounds.0 {
                let expected = expectation(job, measure, text).map_err(|why| field.fault(why))?;
                all.push(Expectation { operation: operation.cloned(), ..expected });
            }
        }
    }
    Ok(all)
}

/// Refuses a bound on the latency of calls where `command` cannot measure that.
pub fn without_latency_bounds(workload: &Workload, command: &str) -> Result<(), String> {
    let on_latency =
        workload.expectations.iter().find(|bound| bound.job.is_none() && bound.measure.quantile().is_some());
    on_latency.map_or(Ok(()), |bound| {
        let name = bound.measure.name();
        Err(format!("expect.{name}: `{command}` cannot tell when a call was due, so it cannot bound latency; remove the bound, or use a scenario that names this one as its `api.preset`"))
    })
}

fn expectation(job: Option<JobId>, measure: Measure, text: &str) -> Result<Expectation, String> {
    const SIGNS: [(&str, Comparison); 6] = [
        ("<=", Comparison::AtMost),
        ("≤", Comparison::AtMost),
        (">=", Comparison::AtLeast),
        ("≥", Comparison::AtLeast),
        ("<", Comparison::Below),
        (">", Comparison::Above),
    ];
    let signed = SIGNS.iter().find_map(|&(sign, comparison)| Some((comparison, text.trim().strip_prefix(sign)?)));
    let (comparison, figure) = signed.unwrap_or((Comparison::AtMost, text));
    let bound = if measure.quantile().is_some() {
        Bound::Latency(figure.parse().map_err(|error| format!("{error}"))?)
    } else if measure == Measure::Requests {
        Bound::Count(
            figure.trim().parse().map_err(|_| format!("{text:?} is not a bound; write a count such as \"<=10\""))?,
        )
    } else {
        (percent(figure).map(Bound::Percent).or_else(|| figure.trim().parse().ok().map(Bound::Count))).ok_or_else(
            || format!("{text:?} is not a bound; write a share such as \"<1%\" or a count such as \"<=10\""),
        )?
    };
    Ok(Expectation { job, operation: None, is_stated: true, measure, comparison, bound })
}
