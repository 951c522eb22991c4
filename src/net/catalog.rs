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
        None if listed.is_empty() && (json.is_string() || reports_failure(&json)) => {
            Err("the answer reports an error".to_owned())
        }
        None => Ok(entries),
        Some(name) => {
            Err(format!("the answer names {name}, but not where `api.catalog.list` and `api.catalog.name` point"))
        }
    }
}

/// Some APIs say so under a 200. A stub that answers every path alike says nothing, and has no catalog.
fn reports_failure(json: &Value) -> bool {
    let Value::Object(fields) = json else { return json.as_array().into_iter().flatten().any(reports_failure) };
    let (mut has_remark, mut says_success) = (false, false);
    for (field, value) in fields {
        let (field, text) = (field.to_lowercase(), value.to_string().to_lowercase());
        let (text, is_empty) = (text.trim_matches('"'), ["null", "false", "0", "[]", "{}", "\"\""].contains(&&*text));
        let is_error = field.contains("error") || ["err", "errcode", "errno", "fault", "exception"].contains(&&*field);
        let is_status = field.starts_with("status") || ["code", "result", "type"].contains(&&*field);
        let is_ok = field == "ok" || field.contains("success");
        let is_failure =
            text.starts_with("err") || text.starts_with("fail") || text.parse().is_ok_and(|code: u32| code >= 400);
        if (is_error && !is_empty) || (is_ok && is_empty) || (is_status && is_failure) || reports_failure(value) {
            return true;
        }
        has_remark |= ["message", "msg", "detail"].contains(&&*field) && !is_empty;
        says_success |= is_ok || ["ok", "success"].contains(&text) || (is_status && ["0", "200"].contains(&text));
    }
    has_remark && !says_success
}

fn mentions(json: &Value, name: &str) -> bool {
    match json {
        Value::String(text) => text == name,
        Value::Array(items) => items.iter().any(|item| mentions(item, name)),
        Value::Object(fields) => fields.iter().any(|(field, value)| field == name || mentions(value, name)),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::formats::scenario;

    #[test]
    fn an_error_under_a_200_is_no_absent_catalog_but_a_stubs_success_is() {
        let policy = scenario::load("partner", &[]).unwrap().policy;
        let read = |body: &str| entries(body.as_bytes(), policy.wire.catalog.as_ref().unwrap(), &policy);
        for body in [
            r#"{"operations":[],"error":"timeout"}"#,
            r#"{"ok":false}"#,
            r#"[{"errorCode":"INVALID_SESSION"}]"#,
            r#"{"meta":{"code":500}}"#,
            r#"{"status":"FAILED"}"#,
            r#"{"message":"down for maintenance"}"#,
            r#""Internal error""#,
        ] {
            assert_eq!(read(body), Err("the answer reports an error".to_owned()), "{body}");
        }
        for body in [
            "{}",
            r#"{"message":"ok"}"#,
            r#"{"success":true,"message":"done","errors":[]}"#,
            r#"{"errcode":0,"errmsg":"ok"}"#,
            r#"{"id":1,"status":"active"}"#,
        ] {
            assert_eq!(read(body), Ok(None), "{body}");
        }
    }
}
