//! Reads a scenario into a `Policy` and a `Workload`, or says where it is wrong and how to mend it.

mod answers;
mod api;
mod builtin;
mod check;
mod content;
mod deserializer;
mod error;
mod expect;
mod files;
mod flows;
mod format;
mod ids;
mod jobs;
mod keys;
mod limits;
mod openapi;
mod operations_file;
mod overrides;
mod pages;
mod rehearsal;
mod requests;
mod rows;
#[cfg(test)]
mod schema;
mod sources;
#[cfg(test)]
mod tests;
mod values;

use std::path::Path;

pub use builtin::Builtin;
pub use check::host_name;
use error::FieldError;
pub use error::{Field, ScenarioError};
pub use expect::without_latency_bounds;
pub use files::Attachment;
use files::Attachments;
use format::ScenarioFile;
use sources::{SourceFile, Sources};

pub use crate::model::check::{CheckOptions, ExtraDrill};
use crate::model::policy::{Kind, OperationId, Policy};
use crate::model::support::SupportDetails;
use crate::model::workload::{Job, RequestTemplate, RequestValue, Rows, Workload};

/// A scenario that has been checked whole.
#[derive(Clone, Debug)]
pub struct Scenario {
    /// The title of its reports.
    pub name: String,
    pub policy: Policy,
    pub workload: Workload,
    /// One for each of the policy's operations.
    pub requests: Vec<RequestTemplate>,
    /// For an API that has a catalog.
    pub catalog_request: Option<RequestTemplate>,
    /// The most bytes that an answer's body may have.
    pub max_body: u64,
    pub check: CheckOptions,
    pub support: SupportDetails,
    /// Its fields, with presets and overrides merged in.
    pub merged: toml::Table,
    /// The fields that `--set` gave.
    pub assigned: Vec<Field>,
    pub attachments: Vec<Attachment>,
}

/// Reads a built-in scenario or a file. Each of `overrides` is `PATH=VALUE`.
pub fn load(name_or_path: &str, overrides: &[String]) -> Result<Scenario, ScenarioError> {
    open(name_or_path, overrides, true)
}

/// Like [`load`], for a command that does not send the jobs' calls itself, so that a stream needs no `duration`.
pub fn load_endless(name_or_path: &str, overrides: &[String]) -> Result<Scenario, ScenarioError> {
    open(name_or_path, overrides, false)
}

fn open(name_or_path: &str, overrides: &[String], must_end: bool) -> Result<Scenario, ScenarioError> {
    let stem = Path::new(name_or_path).file_stem().unwrap_or_default().to_string_lossy();
    read(SourceFile::open(name_or_path, Path::new(""))?, &stem, overrides, must_end)
}

/// Reads a scenario from text. Its files are found from the working directory.
pub fn parse(text: &str, overrides: &[String]) -> Result<Scenario, ScenarioError> {
    read(SourceFile::new("scenario", text, Path::new("")), "scenario", overrides, true)
}

fn read(
    document: SourceFile,
    default_name: &str,
    overrides: &[String],
    must_end: bool,
) -> Result<Scenario, ScenarioError> {
    let sources = Sources::read(document, overrides)?;
    check(&sources, default_name, must_end).map_err(|fault| sources.locate(fault))
}

fn check(sources: &Sources, default_name: &str, must_end: bool) -> Result<Scenario, FieldError> {
    let mut file: ScenarioFile = deserializer::read(&sources.merged.clone().into())?;
    Field::default().require(
        sources.merged.contains_key("api"),
        "there is no [api] table; `quotabench init` lists scenarios to start from",
    )?;
    let mut files = Attachments::new(sources);
    operations_file::add_operations(&mut file.api, &mut files)?;
    let mut policy = api::policy(&file.api, &mut files)?;
    flows::add_logins(&file.keys, &mut policy)?;
    let mut scenario = Scenario {
        name: file.name.clone().unwrap_or_else(|| default_name.to_owned()),
        workload: jobs::workload(&file, &policy)?,
        requests: requests::requests(&file.api, &policy, &mut files)?,
        check: check::options(&file.check, &policy)?,
        catalog_request: requests::catalog_request(&file.api, &policy, &mut files)?,
        policy,
        max_body: Field::top("max_body").count(file.max_body.unwrap_or(16 << 20), 1 << 30)?,
        support: std::mem::take(&mut file.support),
        merged: sources.merged.clone(),
        assigned: sources.assigned.clone(),
        attachments: files.read,
    };
    if must_end {
        jobs::require_an_end(&scenario.workload)?;
    }
    flows::check_values(&scenario, &file)?;
    rehearsal::rehearse(&mut scenario, &file.api)?;
    Ok(scenario)
}

impl Scenario {
    /// A job that is marked `logged` lacks the values that its requests would be filled in with.
    pub fn check_sendable(&self) -> Result<(), String> {
        let mut jobs = self.merged.get("jobs").and_then(toml::Value::as_table).into_iter().flatten();
        jobs.find(|(_, job)| job.get("logged").and_then(toml::Value::as_bool) == Some(true)).map_or(Ok(()), |(name, _)| {
            Err(format!("jobs.{name}.logged: only `plan` takes a job from a log of flows; to send it, name the flows and remove this"))
        })
    }

    /// The operations that some job calls.
    pub fn operations_in_use(&self) -> std::collections::BTreeSet<OperationId> {
        self.workload.jobs.iter().flat_map(Job::operations).collect()
    }

    /// The rows of a delete that takes its ids from a file.
    pub fn ids_to_delete(&self, operation: OperationId) -> Option<&Rows> {
        let rows = &self.requests[operation.index()].rows;
        (self.policy.operation(operation).effect() == Kind::Delete && !rows.is_empty()).then_some(rows)
    }

    /// The environment variables that the jobs' requests name.
    pub fn variables(&self) -> impl Iterator<Item = &str> {
        let requests = self.operations_in_use().into_iter().map(|operation| &self.requests[operation.index()]);
        requests.chain(&self.catalog_request).flat_map(RequestTemplate::values).filter_map(|value| match value {
            RequestValue::Env(name) => Some(name.as_str()),
            _ => None,
        })
    }

    /// Equal for scenarios with the same fields and files, however they are laid out.
    pub fn fingerprint(&self) -> String {
        let mut sum = flate2::Crc::new();
        sum.update(self.merged.to_string().as_bytes());
        self.attachments.iter().for_each(|file| sum.update(file.text.as_bytes()));
        format!("{:08x}", sum.sum())
    }
}
