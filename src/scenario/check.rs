//! `[check]`: how a real client is run and drilled.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::error::{Fault, Field};
use crate::policy::{Level, Policy, Rule};
use crate::time::Span;

/// A drill that runs only when asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum ExtraDrill {
    /// Retry-After as a date, in each of its three forms
    Date,
    /// Retry-After with a fraction of a second
    Fraction,
    /// Refusals with no Retry-After
    Missing,
    /// Refusals that never end
    Endless,
    /// A write that is applied, and whose connection is then dropped
    Dropped,
}

/// How `check` runs a real client.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CheckOptions {
    /// The variable that gives the client the mock's URL (`API_URL`).
    pub url_env: String,
    /// The variable that gives it a key (`API_KEY`).
    pub key_env: String,
    /// The variable that gives it a second key (`API_KEY_2`).
    pub spare_key_env: String,
    /// The most that an undisturbed run may take (45s). A drill also gets the time that it makes the client wait.
    pub time_limit: Span,
    /// For a client that never ends by itself: how long to watch it, in place of `time_limit`.
    pub run_for: Option<Span>,
    /// The wait that the `long-wait` drill announces, in whole seconds (3s).
    pub long_wait: Span,
    /// Drills to run besides those that the rules need.
    pub drills: Vec<ExtraDrill>,
    /// Known failures, each with its reason. They do not fail the check, but an entry whose rule passes does.
    pub accept: BTreeMap<Rule, String>,
    /// Fields of a query or body that name a call, such as `order_id`. Requests that agree in them are one call.
    pub identity: Vec<String>,
    /// Fields that change from attempt to attempt, if their names and values do not show it.
    pub volatile: Vec<String>,
    /// The API's host names, for a client that cannot be given a URL. They turn the proxy on.
    pub hosts: Vec<String>,
    /// Other hosts that the proxy lets the client reach.
    pub pass_hosts: Vec<String>,
}

impl Default for CheckOptions {
    fn default() -> Self {
        Self {
            url_env: "API_URL".to_owned(),
            key_env: "API_KEY".to_owned(),
            spare_key_env: "API_KEY_2".to_owned(),
            time_limit: Span::from_secs(45),
            run_for: None,
            long_wait: Span::from_secs(3),
            drills: Vec::new(),
            accept: BTreeMap::new(),
            identity: Vec::new(),
            volatile: Vec::new(),
            hosts: Vec::new(),
            pass_hosts: Vec::new(),
        }
    }
}

/// A host's name in the form that is compared, or why `text` is none.
pub fn host_name(text: &str) -> Result<String, String> {
    let url = url::Url::parse(&if text.contains("://") { text.to_owned() } else { format!("https://{text}") });
    let host = url.ok().and_then(|url| url.host_str().map(str::to_owned)).filter(|host| !host.contains('*'));
    host.ok_or_else(|| "give a host's name, such as api.example.test".to_owned())
}

pub fn options(given: &CheckOptions, policy: &Policy) -> Result<CheckOptions, Fault> {
    let field = Field::top("check");
    let variables = [("url_env", &given.url_env), ("key_env", &given.key_env), ("spare_key_env", &given.spare_key_env)];
    for (index, (name, variable)) in variables.iter().enumerate() {
        let is_name = !variable.is_empty() && variable.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        field.at(name).require(is_name, "give the name of an environment variable, such as API_KEY")?;
        let is_own = variables[..index].iter().all(|(_, other)| other != variable);
        field.at(name).require(is_own, "the URL and the two keys each need a variable of their own")?;
    }
    for (name, length) in [("time_limit", Some(given.time_limit)), ("run_for", given.run_for)] {
        field.at(name).require(
            length.is_none_or(|length| Span::ZERO < length && length <= Span::DAY),
            "give a time above zero, and a day at most",
        )?;
    }
    let is_fit = (2..=3600).contains(&given.long_wait.ceil_secs())
        && given.long_wait == Span::from_secs(given.long_wait.ceil_secs());
    field.at("long_wait").require(is_fit, "give whole seconds, from 2s to 1h")?;
    for (&rule, reason) in &given.accept {
        let field = field.at("accept").at(rule);
        field
            .require(policy.rules.level(rule) != Level::Off, "this rule is off, so it cannot fail; remove the entry")?;
        field.require(!reason.trim().is_empty(), "say why this failure is accepted")?;
    }
    let hosts = |name: &str, hosts: &[String]| -> Result<Vec<_>, _> {
        hosts
            .iter()
            .enumerate()
            .map(|(index, host)| host_name(host).map_err(|why| field.at(name).at(index).fault(why)))
            .collect()
    };
    Ok(CheckOptions {
        hosts: hosts("hosts", &given.hosts)?,
        pass_hosts: hosts("pass_hosts", &given.pass_hosts)?,
        ..given.clone()
    })
}
