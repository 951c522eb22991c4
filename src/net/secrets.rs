//! Keys' secrets and other values from the environment. Nothing here can be printed.

use std::ffi::OsStr;

use anyhow::{Context, anyhow, bail, ensure};
use foldhash::HashMap;
use http::HeaderValue;
use secrecy::{ExposeSecret, SecretString};

use crate::formats::scenario::Scenario;
use crate::model::attempt::KeyId;
use crate::model::redact::Redactor;
use crate::model::workload::{Key, Workload};

/// Reads the secrets of a scenario's keys, each variable once.
#[derive(Default)]
pub struct KeySecrets(HashMap<String, Option<Vec<SecretString>>>);

impl KeySecrets {
    /// `None` for a key that names no variable.
    ///
    /// Keys with a `count` take their secrets from one variable that lists them, from one whose `{n}`
    /// stands for each key's number, or from `NAME_0`, `NAME_1`, ...
    pub fn of(&mut self, key: &Key) -> anyhow::Result<Option<SecretString>> {
        let Some(name) = &key.env else { return Ok(None) };
        let is_unset = || anyhow!("key {}: set the environment variable {} to its secret", key.name, shown(name));
        let Some((place, count)) = key.fleet else { return variable(name).map(Some).ok_or_else(is_unset) };
        let listed = self.0.entry(name.clone()).or_insert_with(|| {
            let list = variable(name)?;
            let secrets = list.expose_secret().split(|c: char| c == ',' || c.is_whitespace());
            Some(secrets.filter(|secret| !secret.is_empty()).map(SecretString::from).collect())
        });
        match listed.as_deref() {
            None => variable(&format!("{name}_{place}")).map(Some).ok_or_else(is_unset),
            Some([pattern]) if pattern.expose_secret().contains("{n}") => {
                Ok(Some(pattern.expose_secret().replace("{n}", &place.to_string()).into()))
            }
            Some(list) if list.len() == count as usize => Ok(Some(list[place as usize].clone())),
            Some(list) => bail!(
                "{name} holds {} secret(s) for {count} keys; list one for each, separated by commas, or put {{n}} where the key's number goes",
                list.len()
            ),
        }
    }
}

/// A secret file's last line break is no part of the secret.
fn variable(name: &str) -> Option<SecretString> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty()).map(|value| value.trim().into())
}

/// Variables' names are in capitals. Anything else may be the secret itself, put there by mistake.
fn shown(name: &str) -> &str {
    if name.contains(char::is_lowercase) { "that its `env` names" } else { name }
}

/// All that a run sends and must not show.
pub struct Secrets {
    /// By key: the value of the key's header. `None` for a key that is not sent.
    keys: Vec<Option<HeaderValue>>,
    variables: HashMap<String, SecretString>,
}

impl Secrets {
    /// With `is_real`, from the environment. The mock needs none: it takes a key's name as its token.
    pub fn read(scenario: &Scenario, is_real: bool, is_used: impl Fn(KeyId) -> bool) -> anyhow::Result<Self> {
        let (workload, mut secrets) = (&scenario.workload, KeySecrets::default());
        let header = |key: &Key| {
            let is_sent =
                is_used(key.caller.key) && workload.jobs.iter().any(|job| job.keys.contains(&key.caller.key.0));
            if !is_sent || (is_real && key.implicit) {
                return Ok(None);
            }
            let secret = if is_real { secrets.of(key)? } else { None };
            let token = secret.as_ref().map_or(key.name.as_str(), ExposeSecret::expose_secret);
            let why = || format!("key {:?}: its secret holds a line break or the like", key.name);
            scenario.policy.wire.auth.value(token).map(Some).with_context(why)
        };
        let keys = workload.keys.iter().map(header).collect::<anyhow::Result<_>>()?;
        let mut variables = HashMap::default();
        for name in scenario.variables() {
            let value = if is_real { variable(name) } else { Some(name.into()) };
            let value =
                value.with_context(|| format!("{{{{env.{name}}}}} needs the environment variable {name} to be set"))?;
            ensure!(HeaderValue::from_str(value.expose_secret()).is_ok(), "{name} holds a line break or the like");
            variables.insert(name.to_owned(), value);
        }
        Ok(Self { keys, variables })
    }

    pub fn key(&self, key: KeyId) -> Option<&HeaderValue> {
        self.keys[key.index()].as_ref()
    }

    /// What stands for `{{key}}`.
    pub fn bare_key(&self, key: KeyId, prefix: &str) -> &str {
        let value = self.key(key).and_then(|value| str::from_utf8(value.as_bytes()).ok());
        value.and_then(|value| value.strip_prefix(prefix)).unwrap_or_default()
    }

    pub fn variable(&self, name: &str) -> &str {
        self.variables.get(name).map_or("", ExposeSecret::expose_secret)
    }
}

/// By key: its secret, if its variable is set. For commands that only recognise keys.
pub fn known_secrets(workload: &Workload) -> Vec<Option<SecretString>> {
    let mut secrets = KeySecrets::default();
    workload.keys.iter().map(|key| secrets.of(key).ok().flatten()).collect()
}

/// Masks the scenario's keys, and the variables that its requests hold.
pub fn sent_secrets(scenario: &Scenario) -> Redactor {
    let mut redactor = Redactor::default();
    known_secrets(&scenario.workload).iter().flatten().for_each(|secret| redactor.add(secret.expose_secret()));
    for (name, value) in scenario.variables().filter_map(|name| Some((name, variable(name)?))) {
        redactor.add_variable(name, value.expose_secret());
    }
    redactor
}

/// Masks the scenario's keys and all that a child of this process inherits, but for paths on this machine.
pub fn redactor(workload: &Workload) -> Redactor {
    let mut redactor = Redactor::default();
    known_secrets(workload).iter().flatten().for_each(|secret| redactor.add(secret.expose_secret()));
    for (name, value) in std::env::vars_os() {
        if !is_local_paths(&value) {
            redactor.add_variable(&name.to_string_lossy(), &value.to_string_lossy());
        }
    }
    redactor
}

/// A URL splits like a list of paths, and `//root` in `mysql://root:PASSWORD@db` exists.
fn is_local_paths(value: &OsStr) -> bool {
    let paths = || std::env::split_paths(value);
    paths().all(|path| path.is_absolute() || path.exists() || path.as_os_str().is_empty())
        && paths().any(|path| path.is_absolute() && path.exists())
        && !value.to_string_lossy().contains("://")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_paths_are_left_unmasked() {
        for (value, is_paths) in [
            ("/usr/bin:/no/such/folder:.:", true),
            ("mysql://usr:Zq81xk@db.example.test/x", false),
            ("redis://:Zq81xk@cache.example.test", false),
            ("Zq81xk:/usr", false),
            ("/Zq81xk", false),
        ] {
            assert_eq!(is_local_paths(value.as_ref()), is_paths, "{value}");
        }
    }
}
