//! `kubernetes`: checks a scenario as `run` would, and that its manifest will hold no secret.

use anyhow::{Context, bail, ensure};
use clap::ValueEnum;
use secrecy::ExposeSecret;
use toml::Value;

use crate::commands::run::{RunOptions, Shard, check_sendable};
use crate::formats::kubernetes::Fleet;
use crate::formats::scenario::{Attachment, Field, Scenario};
use crate::model::redact::{route, secret_fields, sounds_secret};
use crate::model::workload::RequestValue;
use crate::net::secrets::known_secrets;
use crate::net::tls::Certificates;

/// Headers that say what a request is, and never who sends it.
const PUBLIC_HEADERS: [&str; 5] = ["accept", "content-type", "user-agent", "version", "beta"];

/// The tables that describe the mock's answers, whose tokens are made up.
const ANSWERS: [&str; 3] = ["answer", "answers", "pages"];

/// Adds the options of `run` to `fleet`.
pub fn manifest(scenario: &Scenario, options: RunOptions, mut fleet: Fleet) -> anyhow::Result<String> {
    let options = RunOptions { shard: Some(Shard { index: 0, count: fleet.shards }), ..options };
    check_sendable(scenario, &options)?;
    let api = scenario.merged.get("api").and_then(|api| secret_in(scenario, &Field::top("api"), api));
    if let Some(field) = api.or_else(|| secret_in_file(scenario)) {
        bail!(
            "{field} may be a secret, and a manifest is no place for one; write {{{{env.NAME}}}} there, and put NAME in the Secret"
        );
    }
    if let Some(target) = &options.target {
        let url = target.without_secrets().context(
            "a manifest is no place for a URL with a password, a query or a token in its path; put those in the scenario as {{env.NAME}}",
        )?;
        fleet.arguments.push(format!("--target={url}"));
        fleet.arguments.extend(
            options.connect.version.to_possible_value().map(|version| format!("--http={}", version.get_name())),
        );
        fleet.arguments.extend(options.consent.0.iter().map(|kind| format!("--allow={kind}")));
    }
    fleet.arguments.extend(options.caps.iter().map(|cap| format!("--cap={cap}")));
    fleet.ca = options.connect.ca.as_ref().map(Certificates::to_pem);
    let keys = scenario.workload.keys.iter().filter_map(|key| key.env.as_deref());
    let manifest =
        fleet.manifest(scenario, options.target.is_some() && keys.chain(scenario.variables()).next().is_some())?;
    let secrets = known_secrets(&scenario.workload);
    // A shorter one could be any word of the manifest.
    let mut secrets = secrets.iter().flatten().map(ExposeSecret::expose_secret).filter(|secret| secret.len() >= 12);
    ensure!(
        !secrets.any(|secret| manifest.contains(secret)),
        "the scenario or one of its files has a key's secret written out, and a manifest is no place for one; write {{{{key}}}} there"
    );
    Ok(manifest)
}

fn has_written_secret(text: &str) -> bool {
    secret_fields(text).any(|value| !value.contains("{{"))
}

/// A body's file with a secret written out, or a file of rows that has a column of them.
fn secret_in_file(scenario: &Scenario) -> Option<Field> {
    let has_column = |field: &Field| {
        let Some(id) = field.0.iter().rev().nth(1).and_then(|name| scenario.policy.operation_named(name)) else {
            return false;
        };
        scenario.requests[id.index()].credentials().any(|value| matches!(value, RequestValue::Column(_)))
    };
    let is_suspect = |file: &&Attachment| match file.field.0.last().map(String::as_str) {
        Some("body_file") => {
            !file.field.0.iter().any(|name| ANSWERS.contains(&name.as_str())) && has_written_secret(&file.text)
        }
        Some("rows_file") => has_column(&file.field),
        _ => false,
    };
    scenario.attachments.iter().find(is_suspect).map(|file| file.field.clone())
}

/// The first part of a request that is written out, and that came from `--set` or is named like a secret.
fn secret_in(scenario: &Scenario, field: &Field, value: &Value) -> Option<Field> {
    if let Value::Table(table) = value {
        let mut requests = table.iter().filter(|(name, _)| !ANSWERS.contains(&name.as_str()));
        return requests.find_map(|(name, inner)| secret_in(scenario, &field.at(name), inner));
    }
    let ([.., table, name], text) = (&field.0[..], value.as_str().map_or_else(|| value.to_string(), str::to_owned))
    else {
        return None;
    };
    let was_set = scenario.assigned.iter().any(|assigned| field.0.starts_with(&assigned.0));
    let is_suspect = match (table.as_str(), name.as_str()) {
        ("headers", _) if PUBLIC_HEADERS.iter().any(|public| name.to_lowercase().ends_with(public)) => false,
        ("headers" | "query", _) => was_set || sounds_secret(name),
        (_, "path" | "body") if has_written_secret(&text) => return Some(field.clone()),
        (_, "path") => was_set && !text.contains('{') && route(&text, None) != text,
        (_, "body") => was_set && sounds_secret(&text),
        _ => false,
    };
    (is_suspect && !text.contains("{{")).then(|| field.clone())
}
