//! Asks a real server what its operations do, before any of them is called.

use serde_json::Value;

use super::client::{Answer, BodyLimits, HttpClient, Outgoing};
use super::clock;
use crate::engine::headers::announced_wait;
use crate::formats::scenario::Scenario;
use crate::model::failure::Failure;
use crate::model::outcome::Outcome;
use crate::model::policy::{Catalog, Kind, Policy, split_query};
use crate::model::redact::route;
use crate::model::time::Span;

const MOST_ATTEMPTS: u32 = 3;

/// An operation's name, and its kind if that is one of ours.
pub type CatalogEntry = (String, Option<Kind>);

/// `None` if the server has no catalog. An error means that it may have one that could not be read.
pub async fn fetch(
    client: &HttpClient,
    request: &Outgoing,
    scenario: &Scenario,
) -> Result<Option<Vec<CatalogEntry>>, Failure> {
    let Some(catalog) = &scenario.policy.wire.catalog else { return Ok(None) };
    let read = async {
        let answer = ask(client, request, scenario).await?;
        match answer.status {
            200 => entries(&answer.body, catalog, &scenario.policy),
            204 | 404 | 405 | 410 | 501 => Ok(None),
            status @ (401 | 403) => Err(format!("the answer was {status}, so the key was missing or rejected")),
            status => Err(format!("the answer was {status}")),
        }
    };
    read.await.map_err(|why| {
        Failure::blocked(format!(
            "cannot confirm the operations' kinds with GET {} on {}: {why}. No call was sent; to go on without the catalog, pass --set api.catalog.path=off",
            route(split_query(&catalog.path).0, None),
            client.target()
        ))
    })
}

async fn ask(client: &HttpClient, request: &Outgoing, scenario: &Scenario) -> Result<Answer, String> {
    let wire = &scenario.policy.wire;
    for attempt in 1..=MOST_ATTEMPTS {
        let answer = client.exchange(request, BodyLimits::whole(scenario.max_body), scenario.workload.timeout).await;
        let answer = answer.map_err(|fault| fault.explanation())?;
        if wire.classify(answer.status, &answer.headers, &answer.body) != Outcome::Refused {
            return Ok(answer);
        }
        let wait = announced_wait(&answer.headers, clock::now(), wire).span().unwrap_or_default();
        if attempt == MOST_ATTEMPTS || wait > Span::MINUTE {
            break;
        }
        tokio::time::sleep(wait.max(Span::SECOND * attempt.into()).into()).await;
    }
    Err("the key is being rate limited".to_owned())
}

fn entries(body: &[u8], catalog: &Catalog, policy: &Policy) -> Result<Option<Vec<CatalogEntry>>, String> {
    let json: Value = serde_json::from_slice(body).map_err(|_| "the answer is not JSON")?;
    let entries = catalog.read(&json);
    let listed: foldhash::HashSet<_> = entries.iter().flatten().map(|(name, _)| name).collect();
    match policy.operations.iter().map(|one| &one.name).find(|name| !listed.contains(name) && mentions(&json, name)) {
        None if entries.is_none() && reports_failure(&json) => Err("the answer reports an error".to_owned()),
        None => Ok(entries),
        Some(name) => {
            Err(format!("the answer names {name}, but not where `api.catalog.list` and `api.catalog.name` point"))
        }
    }
}

/// Some APIs say so under a 200. A stub that answers every path alike says nothing, and has no catalog.
fn reports_failure(json: &Value) -> bool {
    let is_said = |value: &Value| !["null", "false", "0", "[]", "{}", "\"\""].contains(&&*value.to_string());
    json.as_object().into_iter().flatten().any(|(field, value)| match &*field.to_lowercase() {
        "ok" | "success" | "successful" => !is_said(value),
        "status" | "result" | "code" => {
            !["ok", "success", "200", "0", "true"].contains(&value.to_string().to_lowercase().trim_matches('"'))
                && !value.is_object()
                && !value.is_array()
        }
        field => (field.starts_with("err") || ["message", "detail", "fault"].contains(&field)) && is_said(value),
    })
}

fn mentions(json: &Value, name: &str) -> bool {
    match json {
        Value::String(text) => text == name,
        Value::Array(items) => items.iter().any(|item| mentions(item, name)),
        Value::Object(fields) => fields.iter().any(|(field, value)| field == name || mentions(value, name)),
        _ => false,
    }
}
