//! `[jobs]` and the top-level fields, made into a [`Workload`].

use super::error::{Field, FieldError};
use super::expect::expectations;
use super::flows::FlowList;
use super::format::{JobTable, ScenarioFile, StageTable, StepTable};
use super::keys::KeyList;
use super::values::Scalar;
use crate::model::policy::Policy;
use crate::model::time::{Rate, Span};
use crate::model::workload::{Batch, Job, Order, Pace, Paging, Profile, Stage, Step, Stream, Traffic, Workload};

const MOST_JOBS: usize = 100;
const MOST_CALLS: u64 = 1_000_000_000;
const MOST_CONCURRENCY: u64 = 100_000;
/// A stream must keep to its rate however slow the answers are, so it gets room for many attempts at once.
const STREAM_CONCURRENCY: u64 = 256;
const MOST_PER_SECOND: f64 = 1e6;
/// The client keeps a queue for each key of each step or mixed operation.
const MOST_QUEUES: usize = 1_000_000;

pub fn workload(file: &ScenarioFile, policy: &Policy) -> Result<Workload, FieldError> {
    let field = Field::top("jobs");
    field.require(file.jobs.len() <= MOST_JOBS, format!("a scenario has at most {MOST_JOBS} jobs"))?;
    let mut keys = KeyList::read(&file.keys)?;
    let flows = FlowList::read(file, policy)?;
    let jobs = file.jobs.iter().map(|(name, table)| job(&field.at(name), name, table, &flows, &mut keys));
    let jobs: Vec<Job> = jobs.collect::<Result<_, _>>()?;
    let queues: usize = jobs.iter().map(|job| job.keys.len() * job.operations().len()).sum();
    field.require(
        queues <= MOST_QUEUES,
        format!("keys times operations, over all jobs, is {queues}; the limit is {MOST_QUEUES}"),
    )?;

    let default = Workload::default();
    for (name, span) in [("duration", file.duration), ("timeout", file.timeout)] {
        Field::top(name).require(span != Some(Span::ZERO), "must be above zero")?;
    }
    let workload = Workload {
        duration: file.duration,
        grace: file.grace.unwrap_or(default.grace),
        timeout: file.timeout.unwrap_or(default.timeout),
        seed: file.seed.unwrap_or(default.seed),
        keys: keys.all,
        jobs,
        expectations: expectations(&file.expect, &file.jobs, policy)?,
    };
    for job in &workload.jobs {
        let Traffic::Stream(stream) = &job.traffic else { continue };
        if let Some(length) = workload.length_of(stream) {
            field.at(&job.name).at("stages").require(
                stream.expected_calls(length) > 0.0,
                "the scenario's `duration` ends before any stage offers a call; lengthen it or leave it out",
            )?;
        }
    }
    Ok(workload)
}

pub fn require_an_end(workload: &Workload) -> Result<(), FieldError> {
    workload.jobs.iter().try_for_each(|job| {
        Field::top("jobs").at(&job.name).at("rate").require(
            !matches!(&job.traffic, Traffic::Stream(stream) if workload.length_of(stream).is_none())
                || workload.has_batch(),
            "this job would never end; put duration = \"30s\" at the top of the scenario",
        )
    })
}

fn job(
    field: &Field,
    name: &str,
    table: &JobTable,
    flows: &FlowList<'_>,
    keys: &mut KeyList,
) -> Result<Job, FieldError> {
    let (traffic, concurrency) = match (table.rate, &table.stages, &table.work) {
        (Some(rate), None, None) => {
            per_second(&field.at("rate"), rate)?;
            (stream(field, table, Profile::Steady(rate), flows)?, STREAM_CONCURRENCY)
        }
        (None, Some(tables), None) => {
            (stream(field, table, Profile::Staged(stages(&field.at("stages"), tables)?), flows)?, STREAM_CONCURRENCY)
        }
        (None, None, Some(steps)) => (batch(field, table, steps, flows)?, 1),
        _ => return Err(field.fault("a job needs exactly one of `rate`, `stages` and `work`")),
    };
    let pace = match table.pace.as_ref().map(|Scalar(text)| text.trim().to_lowercase()).as_deref() {
        None | Some("none") => Pace::None,
        Some("budget") => Pace::Budget,
        Some(rate) => Pace::Rate(
            rate.parse()
                .map_err(|why| field.at("pace").fault(format!("give \"none\", \"budget\" or a rate: {why}")))?,
        ),
    };
    let burst = field.at("pace_burst");
    burst.require(table.pace_burst.is_none() || matches!(pace, Pace::Rate(_)), "this needs a `pace` that is a rate")?;
    Ok(Job {
        name: name.to_owned(),
        keys: keys.chosen(&field.at("key"), table.key.as_deref())?,
        traffic,
        concurrency: field.at("concurrency").count(table.concurrency.unwrap_or(concurrency), MOST_CONCURRENCY)? as u32,
        pace,
        pace_burst: burst.count(table.pace_burst.unwrap_or(1), MOST_CALLS)?,
        client: table.client.0,
        later: if table.logged { Vec::new() } else { flows.later_steps(table) },
        login: flows.login_of(table).filter(|_| !table.logged),
    })
}

fn per_second(field: &Field, rate: Rate) -> Result<f64, FieldError> {
    field.require(rate.per_second() <= MOST_PER_SECOND, "a job's rate is at most 1000000/s")?;
    Ok(rate.per_second())
}

fn stream(field: &Field, table: &JobTable, profile: Profile, flows: &FlowList<'_>) -> Result<Traffic, FieldError> {
    field.at("order").require(table.order.is_none(), "only a job with `work` has an order")?;
    field
        .at("start")
        .require(table.start.is_none(), "only a job with `work` has a start; give this one a pause in `stages`")?;
    field
        .at("deadline")
        .require(table.deadline.is_none(), "only a job with `work` has a deadline; bound this one's `p99`")?;
    let mut mix = Vec::new();
    for (name, &weight) in table.mix.iter().flatten() {
        let field = field.at("mix").at(name);
        field.require((0.0..=1e15).contains(&weight), "a weight is a number from 0 up")?;
        mix.extend(Some((flows.first(&field, name)?, weight)).filter(|_| weight > 0.0));
    }
    field.at("mix").require(!mix.is_empty(), "say which operations it calls, as in mix = { \"contacts.list\" = 1 }")?;
    Ok(Traffic::Stream(Stream { profile, spacing: table.arrivals.unwrap_or_default().0, mix }))
}

fn stages(field: &Field, tables: &[StageTable]) -> Result<Vec<Stage>, FieldError> {
    let mut stages: Vec<Stage> = Vec::new();
    for (index, table) in tables.iter().enumerate() {
        let field = field.at(index);
        let rate = |name: &str, text: &Option<Scalar>| match text {
            None => Ok(None),
            Some(Scalar(text)) if text.split('/').next().is_some_and(|count| count.trim().parse() == Ok(0.0)) => {
                Ok(Some(0.0))
            }
            Some(Scalar(text)) => {
                per_second(&field.at(name), text.parse().map_err(|why| field.at(name).fault(format!("{why}")))?)
                    .map(Some)
            }
        };
        let (from, to) = (rate("rate", &table.rate)?, rate("ramp_to", &table.ramp_to)?);
        let is_burst_alone = table.burst > 0 && from.is_none() && to.is_none();
        let goes_on =
            index > 0 && index + 1 == tables.len() && table.duration == Span::ZERO && from > Some(0.0) && to.is_none();
        field.require(
            table.duration > Span::ZERO || is_burst_alone || goes_on,
            "a stage needs a `duration`, unless it is only a `burst` or is the `rate` that follows the others",
        )?;
        field.at("burst").require(
            table.burst <= Stage::MOST_IN_A_BURST,
            format!("a burst is at most {} calls", Stage::MOST_IN_A_BURST),
        )?;
        let left_off = stages.iter().rfind(|stage| stage.length > Span::ZERO).map(|stage| stage.to);
        let from = from.or(left_off.filter(|_| to.is_some())).unwrap_or(0.0);
        let length = if goes_on { Span::MAX } else { table.duration };
        stages.push(Stage { length, from, to: to.unwrap_or(from), burst: table.burst });
    }
    let offers = stages.iter().any(|stage| stage.burst > 0 || stage.from + stage.to > 0.0);
    field.require(offers, "no stage offers a call; give one a `rate`, a `ramp_to` or a `burst`")?;
    Ok(stages)
}

fn batch(field: &Field, table: &JobTable, steps: &[StepTable], flows: &FlowList<'_>) -> Result<Traffic, FieldError> {
    field.at("mix").require(table.mix.is_none(), "a job with `work` names its operations in its steps")?;
    field.at("arrivals").require(table.arrivals.is_none(), "only a job with a rate has arrivals")?;
    field
        .at("work")
        .require(!steps.is_empty(), "give at least one step, as in [{ op = \"contacts.list\", calls = 10 }]")?;
    field.at("work").require(
        table.order.is_some() || steps.len() == 1,
        "with several steps, set order = \"sequence\" or \"parallel\": it can double the time that they take",
    )?;
    let steps = steps.iter().enumerate().map(|(index, table)| step(&field.at("work").at(index), table, flows));
    Ok(Traffic::Batch(Batch {
        steps: steps.collect::<Result<_, _>>()?,
        order: table.order.map_or(Order::Sequence, |order| order.0),
        start: table.start.unwrap_or_default(),
        deadline: table.deadline,
    }))
}

fn step(field: &Field, table: &StepTable, flows: &FlowList<'_>) -> Result<Step, FieldError> {
    let operation = flows.first(&field.at("op"), &table.op)?;
    let (calls, paging) = match (table.calls, table.rows, table.page) {
        (Some(calls), None, None) => (field.at("calls").count(calls, MOST_CALLS)?, None),
        (None, Some(rows), Some(page)) => {
            let page = field.at("page").count(page, MOST_CALLS)?;
            (field.at("rows").count(rows, MOST_CALLS)?.div_ceil(page), Some(Paging { rows, page }))
        }
        _ => return Err(field.fault("a step needs `calls`, or `rows` and `page`")),
    };
    Ok(Step { operation, calls, paging, pace: table.pace, alongside: table.alongside })
}
