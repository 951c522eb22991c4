//! What a run is about to send, and whether it may.

use std::collections::BTreeMap;

use anyhow::{anyhow, ensure};
use http::Method;

use super::rows::RowNumbering;
use crate::engine::client::Cap;
use crate::formats::scenario::Scenario;
use crate::model::policy::{Kind, OperationId, split_query};
use crate::model::words::{counted, listed};
use crate::model::workload::{CallValues, Spacing, Traffic};
use crate::net::consent::{Consent, PossibleMethods};

/// The calls of one kind.
#[derive(Clone, Copy, Debug, Default)]
struct Amount {
    calls: f64,
    /// From streams that last as long as the batches do.
    per_second: f64,
    is_rough: bool,
}

fn amounts(scenario: &Scenario) -> BTreeMap<Kind, Amount> {
    let mut amounts = BTreeMap::<Kind, Amount>::new();
    let kind = |operation: OperationId| scenario.policy.operation(operation).effect();
    for job in &scenario.workload.jobs {
        let (length, starts) = match &job.traffic {
            Traffic::Batch(batch) => {
                (Some(1.0), batch.steps.iter().map(|step| (step.operation, step.calls as f64)).collect())
            }
            Traffic::Stream(stream) => {
                let calls = scenario.workload.length_of(stream).map(|length| stream.expected_calls(length));
                (calls, stream.shares().collect())
            }
        };
        for (operation, part) in job.with_later_steps(&scenario.policy, starts) {
            let amount = amounts.entry(kind(operation)).or_default();
            amount.is_rough |= scenario.policy.operation(operation).follow.is_some();
            amount.calls += part * length.unwrap_or(0.0);
            if let Traffic::Stream(stream) = &job.traffic {
                amount.is_rough |= stream.spacing != Spacing::Even || stream.mix.len() > 1;
                amount.per_second += if length.is_none() { part * stream.peak_rate() } else { 0.0 };
            }
        }
    }
    amounts
}

/// How many calls of each kind the whole scenario offers: "about 240 reads and 20 writes".
pub fn announcement(scenario: &Scenario, caps: &[Cap]) -> String {
    let phrases = amounts(scenario).into_iter().map(|(kind, amount)| {
        let calls = (amount.calls - 1e-6).ceil() as u64;
        let cap = caps.iter().filter(|cap| cap.covers(kind)).map(|cap| cap.calls).min();
        let until = format!("{:.3}", amount.per_second);
        let until = format!("{} a second until the batches end", until.trim_end_matches('0').trim_end_matches('.'));
        match cap {
            Some(cap) if cap < calls || amount.per_second > 0.0 => {
                format!("at most {} (capped)", counted(cap, kind.name()))
            }
            _ if amount.per_second > 0.0 => format!("{} plus {until}", counted(calls, kind.name())),
            _ => format!("{}{}", if amount.is_rough { "about " } else { "" }, counted(calls, kind.name())),
        }
    });
    listed(phrases, Kind::ALL.len())
}

/// A real target gets writes and deletes only if each kind is allowed by name.
pub fn check_allowed(scenario: &Scenario, consent: &Consent) -> anyhow::Result<()> {
    let mut effects: Vec<_> = amounts(scenario).into_keys().collect();
    for id in scenario.operations_in_use() {
        let (operation, request) = (scenario.policy.operation(id), &scenario.requests[id.index()]);
        let sample = request.fill(&CallValues::default(), |_| "");
        let headers = sample.headers.into_iter().filter_map(|(name, value)| Some((name, value.parse().ok()?)));
        let (method, body) = (operation.method.as_ref().unwrap_or(&Method::POST), sample.body.unwrap_or_default());
        let effect =
            PossibleMethods::new(method, &headers.collect(), split_query(&sample.path_and_query).1, body.as_bytes())
                .effect();
        ensure!(
            effect != Kind::Delete || !request.invents_ids(),
            "{} is sent as a DELETE, and a delete never invents an id; take it from a `rows_file` with {{{{row.COLUMN}}}}",
            operation.name
        );
        effects.push(effect.max(operation.effect()));
    }
    consent.check(effects).map_err(|needed| {
        anyhow!(
            "this run would send {} to a real target; if you mean it, pass --allow {needed}",
            announcement(scenario, &[])
        )
    })
}

/// Batches must have an id for each of their deletes. A stream's calls are left unsent once the ids run out.
pub fn check_ids(scenario: &Scenario) -> anyhow::Result<()> {
    for (id, operation) in scenario.policy.operation_ids().zip(&scenario.policy.operations) {
        let Some(ids) = scenario.ids_to_delete(id).map(|rows| rows.len() as u64) else { continue };
        let calls: u64 = scenario.workload.batch_calls(id).flatten().sum();
        ensure!(
            calls <= ids,
            "{} is called {calls} times, but its `rows_file` has {ids} distinct rows, and a delete takes each id once; lower `calls` or add ids",
            operation.name
        );
    }
    RowNumbering::new(scenario).map(drop)
}
