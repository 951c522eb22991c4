//! A scenario as a Kubernetes Indexed Job, one pod for each shard.

use anyhow::{Context, ensure};
use indexmap::IndexMap;
use serde_json::{Value, json};

use crate::formats::scenario::Scenario;
use crate::model::time::{Span, Time};
use crate::model::words::slug;

const SCENARIO_FOLDER: &str = "/scenario";
const RESULTS_FOLDER: &str = "/results";
/// The API server's limit on a ConfigMap's data.
const MOST_CONFIG_BYTES: usize = 1 << 20;
/// The user that owns no files.
const NOBODY: u32 = 65_534;

/// All that a manifest needs besides its scenario.
pub struct Fleet {
    pub name: String,
    pub image: String,
    /// The Secret whose entries become the pods' environment.
    pub secret: String,
    pub shards: u32,
    pub start_at: Time,
    /// More arguments for each `run`.
    pub arguments: Vec<String>,
    /// The text of `--ca`.
    pub ca: Option<String>,
}

/// A name that Kubernetes takes for a Job, with room for what it appends to make pods' names.
pub fn object_name(text: &str) -> String {
    slug(text, |letter| letter.is_ascii_alphanumeric(), 50).trim_end_matches('-').to_owned()
}

/// The scenario with its presets and overrides merged in, and its files beside it under plain names.
fn files(scenario: &Scenario) -> IndexMap<String, String> {
    let mut merged = toml::Value::Table(scenario.merged.clone());
    let mut files = IndexMap::new();
    for (index, attachment) in scenario.attachments.iter().enumerate() {
        let Some(path) = attachment.field.0.iter().try_fold(&mut merged, |value, name| value.get_mut(name)) else {
            continue;
        };
        let ending = path
            .as_str()
            .and_then(|path| path.rsplit_once('.'))
            .map_or_else(String::new, |(_, ending)| object_name(ending));
        let name = format!("data-{index}.{ending}").trim_end_matches('.').to_owned();
        *path = name.clone().into();
        files.insert(name, attachment.text.to_string());
    }
    let mut table = merged.as_table().cloned().unwrap_or_default();
    table.insert("name".to_owned(), scenario.name.clone().into());
    files.shift_insert(0, "scenario.toml".to_owned(), table.to_string());
    files
}

impl Fleet {
    /// A ConfigMap and a Job, as YAML.
    pub fn manifest(&self, scenario: &Scenario, needs_secret: bool) -> anyhow::Result<String> {
        let mut files = files(scenario);
        files.extend(self.ca.clone().map(|pem| ("ca.pem".to_owned(), pem)));
        let size: usize = files.iter().map(|(name, text)| name.len() + text.len()).sum();
        ensure!(
            size <= MOST_CONFIG_BYTES,
            "the scenario and its files come to {} KiB, and a ConfigMap holds 1,024 KiB; shorten the files",
            size >> 10
        );
        let config = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": self.metadata(), "data": files });
        let documents = [config, self.job(scenario.workload.grace, needs_secret)]
            .map(|document| serde_saphyr::to_string(&document));
        Ok(documents.into_iter().collect::<Result<Vec<_>, _>>().context("cannot write the manifest")?.join("---\n"))
    }

    fn metadata(&self) -> Value {
        json!({ "name": self.name, "labels": { "app.kubernetes.io/name": "quotabench", "app.kubernetes.io/instance": self.name } })
    }

    fn job(&self, grace: Span, needs_secret: bool) -> Value {
        let own = format!(
            "run {SCENARIO_FOLDER}/scenario.toml --shard $(JOB_COMPLETION_INDEX)/{} --start-at {} --json --out {RESULTS_FOLDER}/run",
            self.shards, self.start_at
        );
        let ca = self.ca.iter().flat_map(|_| ["--ca".to_owned(), format!("{SCENARIO_FOLDER}/ca.pem")]);
        let given = self.arguments.iter().cloned();
        let mut container = json!({
            "name": "quotabench",
            "image": self.image,
            "command": ["quotabench"],
            "args": own.split(' ').map(str::to_owned).chain(given).chain(ca).collect::<Vec<_>>(),
            "resources": { "requests": { "cpu": "1", "memory": "128Mi" } },
            "securityContext": { "allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": { "drop": ["ALL"] } },
            "volumeMounts": [
                { "name": "scenario", "mountPath": SCENARIO_FOLDER, "readOnly": true },
                { "name": "results", "mountPath": RESULTS_FOLDER },
            ],
        });
        if needs_secret {
            container["envFrom"] = json!([{ "secretRef": { "name": self.secret } }]);
        }
        let pod = json!({
            "restartPolicy": "Never",
            "automountServiceAccountToken": false,
            // Time for a pod that is stopped to hear from its attempts in flight and print its summary.
            "terminationGracePeriodSeconds": grace.ceil_secs() + 25,
            "securityContext": { "runAsNonRoot": true, "runAsUser": NOBODY, "seccompProfile": { "type": "RuntimeDefault" } },
            "containers": [container],
            "volumes": [{ "name": "scenario", "configMap": { "name": self.name } }, { "name": "results", "emptyDir": {} }],
        });
        let spec = json!({
            "completionMode": "Indexed",
            "completions": self.shards,
            "parallelism": self.shards,
            // A retry would send a shard's traffic twice. Counting by index keeps one failure from ending the others.
            "backoffLimitPerIndex": 0,
            "podReplacementPolicy": "Failed",
            "template": { "metadata": { "labels": self.metadata()["labels"] }, "spec": pod },
        });
        json!({ "apiVersion": "batch/v1", "kind": "Job", "metadata": self.metadata(), "spec": spec })
    }
}
