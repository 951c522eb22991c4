//! `[flows]`, and the keys' logins.

use indexmap::IndexMap;
use serde::Deserialize;

use super::content::{answer_part, query};
use super::error::{Field, FieldError, suggest};
use super::format::{JobTable, KeyTable, ScenarioFile};
use super::{Scenario, rows};
use crate::model::policy::{Kind, Login, OperationId, Policy};
use crate::model::time::Span;
use crate::model::workload::{LaterStep, RequestValue};

const MOST_STEPS: usize = 100;
/// The client numbers a job's operations in 16 bits.
const MOST_STEPS_IN_A_JOB: usize = 50_000;

/// Operations that are called one after another. A job names a flow as it names an operation.
#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct FlowTable {
    pub steps: Vec<String>,
}

/// How a key trades its secret for a token.
#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct LoginTable {
    /// The operation, whose request has the secret as `{{key}}`.
    pub op: String,
    /// Where the answer has the token: a JSONPath or `"header:NAME"`.
    pub token: String,
    /// Where it has the token's life in seconds.
    pub expires_in: Option<String>,
    /// The life of a token whose answer gives none.
    pub lasts: Option<Span>,
}

fn operation(field: &Field, name: &str, policy: &Policy) -> Result<OperationId, FieldError> {
    policy.operation_named(name).ok_or_else(|| {
        let hint = suggest(name, policy.operations.iter().map(|operation| operation.name.as_str()));
        field.fault(format!("[api.operations] has no `{name}`; {hint}"))
    })
}

pub fn add_logins(keys: &IndexMap<String, KeyTable>, policy: &mut Policy) -> Result<(), FieldError> {
    for (name, table) in keys.iter().filter_map(|(name, key)| Some((name, key.login.as_ref()?))) {
        let field = Field::top("keys").at(name).at("login");
        field.at("lasts").require(table.lasts != Some(Span::ZERO), "must be above zero")?;
        let login = Login {
            token: answer_part(&field.at("token"), &table.token)?,
            expires_in: table.expires_in.as_ref().map(|path| query(&field.at("expires_in"), path)).transpose()?,
            lasts: table.lasts,
            expected_life: None,
        };
        let id = operation(&field.at("op"), &table.op, policy)?;
        let operation = &mut policy.operations[id.index()];
        field.at("op").require(operation.follow.is_none(), "a login cannot `follow` pages")?;
        field.require(
            *operation.login.get_or_insert_with(|| login.clone()) == login,
            "another key reads this operation's answer differently; give both the same `login`",
        )?;
    }
    Ok(())
}

/// What the names in a job's `mix` or `work` stand for.
pub struct FlowList<'a> {
    file: &'a ScenarioFile,
    policy: &'a Policy,
    flows: IndexMap<&'a str, Vec<OperationId>>,
}

impl<'a> FlowList<'a> {
    pub fn read(file: &'a ScenarioFile, policy: &'a Policy) -> Result<Self, FieldError> {
        let mut flows = IndexMap::new();
        for (name, FlowTable { steps }) in &file.flows {
            let field = Field::top("flows").at(name);
            field.require(policy.operation_named(name).is_none(), "an operation has this name too; rename one")?;
            let field = field.at("steps");
            field.require((1..=MOST_STEPS).contains(&steps.len()), format!("give 1 to {MOST_STEPS} operations"))?;
            let steps = steps.iter().enumerate().map(|(index, step)| operation(&field.at(index), step, policy));
            flows.insert(name.as_str(), steps.collect::<Result<_, _>>()?);
        }
        Ok(Self { file, policy, flows })
    }

    /// An operation, or a flow's first.
    pub fn first(&self, field: &Field, name: &str) -> Result<OperationId, FieldError> {
        match self.flows.get(name) {
            Some(steps) => Ok(steps[0]),
            None if self.flows.is_empty() => operation(field, name, self.policy),
            None => self.policy.operation_named(name).ok_or_else(|| {
                let operations = self.policy.operations.iter().map(|operation| operation.name.as_str());
                let hint = suggest(name, self.flows.keys().copied().chain(operations));
                field.fault(format!("no operation or flow is named `{name}`; {hint}"))
            }),
        }
    }

    pub fn later_steps(&self, job: &JobTable) -> Vec<LaterStep> {
        let mixed = job.mix.iter().flatten().filter(|&(_, &weight)| weight > 0.0).map(|(name, _)| name);
        let mut later = Vec::new();
        for (entry, name) in mixed.chain(job.work.iter().flatten().map(|step| &step.op)).enumerate() {
            let steps = self.flows.get(name.as_str()).cloned();
            let steps = steps.unwrap_or_else(|| self.policy.operation_named(name).into_iter().collect());
            let later_step = |(place, operation): (usize, OperationId)| {
                let step = LaterStep { entry, operation, is_rest_of_list: place == 0 };
                (place > 0 || self.policy.operation(operation).follow.is_some()).then_some(step)
            };
            later.extend(steps.into_iter().enumerate().filter_map(later_step));
        }
        later
    }

    pub fn login_of(&self, job: &JobTable) -> Option<OperationId> {
        let (name, keys) = (job.key.as_deref()?, &self.file.keys);
        let table = keys.get(name).or_else(|| keys.get(name.rsplit_once('-')?.0))?;
        self.policy.operation_named(&table.login.as_ref()?.op)
    }
}

/// Each `{{flow.NAME}}` that a job sends must have been captured by then.
pub fn check_values(scenario: &Scenario, file: &ScenarioFile) -> Result<(), FieldError> {
    let check = |field: &Field, steps: &[OperationId]| {
        let mut captured: Vec<&str> = Vec::new();
        for &id in steps {
            let operation = scenario.policy.operation(id);
            for value in scenario.requests[id.index()].values() {
                let RequestValue::Flow(name) = value else { continue };
                let step = &operation.name;
                let hint = if captured.is_empty() {
                    "put it in a flow, after a step with `capture`".to_owned()
                } else {
                    suggest(name, captured.iter().copied())
                };
                let message =
                    format!("{step} uses {{{{flow.{name}}}}}, which no earlier step of a flow captures; {hint}");
                field.require(captured.contains(&name.as_str()), message)?;
            }
            captured.extend(operation.captures.iter().map(|capture| capture.name.as_str()));
        }
        Ok(())
    };
    for (name, flow) in &file.flows {
        let steps: Vec<_> = flow.steps.iter().filter_map(|step| scenario.policy.operation_named(step)).collect();
        check(&Field::top("flows").at(name).at("steps"), &steps)?;
        check_lookups(scenario, &steps)?;
    }
    for job in scenario.workload.jobs.iter().filter(|job| !file.jobs[&job.name].logged) {
        let field = Field::top("jobs").at(&job.name);
        field.require(
            job.later.len() <= MOST_STEPS_IN_A_JOB,
            format!("a job's flows have at most {MOST_STEPS_IN_A_JOB} steps in all"),
        )?;
        job.entries().into_iter().chain(job.login).try_for_each(|first| check(&field, &[first]))?;
    }
    Ok(())
}

/// The rows of a read whose answer says what to delete choose the record as surely as a file of ids does.
fn check_lookups(scenario: &Scenario, steps: &[OperationId]) -> Result<(), FieldError> {
    let mut choosing: Vec<&String> = Vec::new();
    let made_before = |place: usize, name: &String| {
        let mut earlier = steps[..place].iter().rev().map(|&id| scenario.policy.operation(id));
        earlier
            .find(|one| one.captures.iter().any(|capture| capture.name == *name))
            .is_some_and(|one| one.effect() != Kind::Read)
    };
    for (place, &id) in steps.iter().enumerate().rev() {
        let (operation, request) = (scenario.policy.operation(id), &scenario.requests[id.index()]);
        let is_lookup =
            operation.effect() == Kind::Read && operation.captures.iter().any(|one| choosing.contains(&&one.name));
        choosing.retain(|&name| operation.captures.iter().all(|capture| capture.name != *name));
        let names = || request.content_values().filter_map(RequestValue::flow_name);
        // A record of the flow's own making is its to delete, wherever a lookup had it put.
        if is_lookup || (operation.effect() == Kind::Delete && !names().any(|name| made_before(place, name))) {
            choosing.extend(names());
        }
        let field = Field::operation(&operation.name).at("rows_file");
        if let Some(file) = scenario.attachments.iter().find(|file| is_lookup && file.field == field) {
            rows::read(&file.text, request.rows.columns.clone(), true)
                .map_err(|why| field.fault(format!("this file chooses what a flow deletes, and {why}")))?;
        }
    }
    Ok(())
}
