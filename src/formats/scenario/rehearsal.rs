//! Puts a scenario's own requests to the mock's answers, to learn what a plan needs: costs, pages and tokens' lives.

use super::Scenario;
use super::content::CostEntry;
use super::error::{Field, FieldError};
use super::format::ApiTable;
use crate::engine::mock::{Rehearsal, Rehearsed};
use crate::model::policy::{Follow, OperationId, RequestCost};
use crate::model::words::count;
use crate::model::workload::CallValues;

pub fn rehearse(scenario: &mut Scenario, api: &ApiTable) -> Result<(), FieldError> {
    let is_rehearsed = |&id: &OperationId| {
        let operation = scenario.policy.operation(id);
        !operation.metered.is_empty() || operation.follow.is_some() || operation.login.is_some()
    };
    let ids: Vec<_> = scenario.policy.operation_ids().filter(is_rehearsed).collect();
    let Some(mock) = (!ids.is_empty()).then(|| Rehearsal::new(&scenario.policy)) else { return Ok(()) };
    for id in ids {
        let (template, calls) =
            (&scenario.requests[id.index()], scenario.workload.batch_calls(id).sum::<Option<u64>>());
        let put = |number: u64| {
            mock.put(id, template.fill(&CallValues { number, row: number, ..CallValues::default() }, |_| "1"))
        };
        // With no rows, only the counter's digits set calls apart.
        let Rehearsed { cost, answer, pages } = put(if template.rows.is_empty() { calls.unwrap_or(0) / 2 } else { 0 });
        let operation = &mut scenario.policy.operations[id.index()];
        if let Some(follow) = &mut operation.follow {
            follow.expected_pages = pages.clamp(1, follow.most_pages.unwrap_or(Follow::MOST_PAGES));
        }
        if let Some(login) = &mut operation.login {
            login.expected_life = login.life(&answer);
        }
        let rows = if operation.metered.is_empty() || calls == Some(0) { 0 } else { template.rows.len() as u64 };
        let samples: Vec<RequestCost> = std::iter::once(cost).chain((1..rows).map(|row| put(row).cost)).collect();
        let used = &samples[..calls.unwrap_or(u64::MAX).clamp(1, samples.len() as u64) as usize];
        for (place, cost) in operation.metered.iter().enumerate() {
            let limit = scenario.policy.limits.iter().find(|limit| limit.name == cost.limit);
            let Some(limit) = limit.filter(|limit| limit.units(Some(operation)) > 0) else { continue };
            let most = limit.quota.capacity();
            let mut estimates = used.iter().filter_map(|cost| cost.estimated.get(place)).enumerate();
            if let Some((row, units)) = estimates.find(|&(_, units)| units > most).filter(|_| calls != Some(0)) {
                let which = if rows > 0 { format!("the request of row {}", row + 1) } else { "its request".to_owned() };
                let (units, most) = (count(units), count(most));
                return Err(Field::operation(&operation.name).at("costs").at(&cost.limit).fault(format!(
                    "{which} costs {units}, which can never fit a budget of {most}; shorten it or raise the limit"
                )));
            }
            let total: u64 = used.iter().filter_map(|cost| cost.settled.get(place)).sum();
            let typical = match &api.operations[&operation.name].costs[&cost.limit] {
                CostEntry::Metered(table) if calls == Some(0) => table.typical,
                _ => None,
            };
            let units = typical.unwrap_or(total / used.len() as u64).clamp(1, most.max(1));
            operation.costs.iter_mut().filter(|(name, _)| *name == cost.limit).for_each(|(_, own)| *own = units);
        }
        operation.cost_samples = samples.into();
    }
    Ok(())
}
