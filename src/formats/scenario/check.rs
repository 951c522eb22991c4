//! `[check]`: how a real client is run and drilled.

use super::error::{Field, FieldError};
use super::values::is_variable_name;
use crate::model::check::CheckOptions;
use crate::model::policy::{Level, Policy};
use crate::model::time::Span;

/// A host's name in the form that is compared, or why `text` is none.
pub fn host_name(text: &str) -> Result<String, String> {
    let url = url::Url::parse(&if text.contains("://") { text.to_owned() } else { format!("https://{text}") });
    let host = url.ok().and_then(|url| url.host_str().map(str::to_owned)).filter(|host| !host.contains('*'));
    host.ok_or_else(|| "give a host's name, such as api.example.test".to_owned())
}

pub fn options(given: &CheckOptions, policy: &Policy) -> Result<CheckOptions, FieldError> {
    let field = Field::top("check");
    let variables = [("url_env", &given.url_env), ("key_env", &given.key_env), ("spare_key_env", &given.spare_key_env)];
    for (index, (name, variable)) in variables.iter().enumerate() {
        field
            .at(name)
            .require(is_variable_name(variable), "give the name of an environment variable, such as API_KEY")?;
        let is_own = variables[..index].iter().all(|(_, other)| other != variable);
        field.at(name).require(is_own, "the URL and the two keys each need a variable of their own")?;
    }
    for (name, length) in [("time_limit", Some(given.time_limit)), ("run_for", given.run_for)] {
        field.at(name).require(
            length.is_none_or(|length| Span::ZERO < length && length <= Span::DAY),
            "give a time above zero, and a day at most",
        )?;
    }
    let is_fit = |wait: Span| (2..=3600).contains(&wait.ceil_secs()) && wait == Span::from_secs(wait.ceil_secs());
    field.at("long_wait").require(given.long_wait.is_none_or(is_fit), "give whole seconds, from 2s to 1h")?;
    field.at("deadline").require(given.deadline != Some(Span::ZERO), "give a time above zero")?;
    let is_testable = given.max_attempts.is_none_or(|most| (1..=100).contains(&most));
    field.at("max_attempts").require(is_testable, "give a number from 1 to 100")?;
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
