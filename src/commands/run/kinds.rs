//! Takes the operations' kinds from a real target's catalog.

use anyhow::bail;

use crate::engine::client::Cap;
use crate::formats::scenario::Scenario;
use crate::model::policy::Kind;
use crate::model::workload::RequestTemplate;
use crate::net::catalog::CatalogEntry;

/// Gives the jobs' operations the catalog's kinds, unless a guard was set up for the scenario's.
pub fn apply(scenario: &mut Scenario, entries: Option<&[CatalogEntry]>, caps: &[Cap]) -> anyhow::Result<()> {
    let used = scenario.operations_in_use();
    let policy = &mut scenario.policy;
    let Some(entries) = entries else {
        policy.assumptions.push("The target served no catalog, so the scenario's kinds stand.".to_owned());
        return Ok(());
    };
    for id in used {
        let operation = &mut policy.operations[id.index()];
        let (name, path) = (&operation.name, operation.path.trim_matches('/'));
        match entries.iter().filter(|(listed, _)| listed == name || listed == path).map(|&(_, kind)| kind).max() {
            None => policy
                .assumptions
                .push(format!("The target's catalog does not list {name}, so it is taken to be a {}.", operation.kind)),
            Some(None) => bail!(
                "the target's catalog gives {name} no kind of read, write or delete; say where its kind is with `api.catalog.kind`"
            ),
            Some(Some(kind)) if kind == operation.kind => {}
            Some(Some(kind)) if is_guarded(operation.kind, kind, &scenario.requests[id.index()], caps) => bail!(
                "the scenario calls {name} a {}, but the target's catalog says that it is a {kind}; set kind = \"{kind}\"",
                operation.kind
            ),
            Some(Some(kind)) => operation.kind = kind,
        }
    }
    Ok(())
}

/// Whether a change of kind would slip past consent, a cap or the checks on a delete's ids.
fn is_guarded(stated: Kind, listed: Kind, request: &RequestTemplate, caps: &[Cap]) -> bool {
    let has_ids = !request.rows.is_empty() || request.invents_ids() || request.captured_names().next().is_some();
    stated == Kind::Read
        || (has_ids && [stated, listed].contains(&Kind::Delete))
        || caps.iter().any(|cap| cap.kind == Some(stated))
}
