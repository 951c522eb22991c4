//! `[api]`, made into a [`Policy`].

use http::header;

use super::answers::answers;
use super::content::{CostEntry, with_content};
use super::error::{Field, FieldError, suggest};
use super::files::Attachments;
use super::format::{ApiTable, CatalogTable, OperationTable, SignatureTable};
use super::limits::{check_cost, limit, with_key_ceilings};
use super::values::{self, header_name, status};
use crate::model::policy::{
    Auth, Backoff, Catalog, Level, Limit, Operation, PauseScope, Policy, Rule, Rules, Signature, Wire,
};
use crate::model::time::Span;

const MOST_LIMITS: usize = 32;
/// Also the most that a catalog may add.
pub const MOST_OPERATIONS: usize = 4096;

pub fn policy(api: &ApiTable, files: &mut Attachments<'_>) -> Result<Policy, FieldError> {
    let field = Field::top("api");
    field.at("limits").require(api.limits.len() <= MOST_LIMITS, format!("an API has at most {MOST_LIMITS} limits"))?;
    let few_enough = api.operations.len() <= MOST_OPERATIONS;
    field.at("operations").require(few_enough, format!("an API has at most {MOST_OPERATIONS} operations"))?;

    let limits = api.limits.iter().map(|(name, table)| limit(&field.at("limits").at(name), name, table, api));
    let limits: Vec<Limit> = limits.filter_map(Result::transpose).collect::<Result<_, _>>()?;
    let operations = api.operations.iter().map(|(name, table)| {
        let field = field.at("operations").at(name);
        check_costs(&field.at("costs"), table, api, &limits)?;
        operation(&field, name, table)
    });
    let operations: Vec<Operation> = operations.collect::<Result<_, _>>()?;
    let rules = Rules {
        levels: api.rules.iter().map(|(&rule, level)| (rule, level.0)).collect(),
        wording: api.rule_wording.clone(),
    };
    Ok(Policy {
        title: api.title.clone().unwrap_or_else(|| "the API".to_owned()),
        limits: with_key_ceilings(limits, api, &operations),
        operations,
        stacking: api.stacking.0,
        credits: api.credits,
        latency: api.latency,
        wire: wire(&field, api)?,
        answers: answers(&field, api, files)?,
        backoff: backoff(&field.at("client"), api, &rules)?,
        rules,
        assumptions: api.assumptions.clone(),
        questions: api.questions.clone(),
    })
}

fn operation(field: &Field, name: &str, table: &OperationTable) -> Result<Operation, FieldError> {
    let kind =
        table.kind.ok_or_else(|| field.fault("say what it does with kind = \"read\", \"write\" or \"delete\""))?;
    let method = table.method.as_deref().map(|name| {
        values::method(name).ok_or_else(|| field.at("method").fault("not an HTTP method; use one such as \"GET\""))
    });
    let plain = Operation::new(name, kind.0);
    let path = table.path.clone().unwrap_or_else(|| plain.path.replace(' ', "%20"));
    field.at("path").require(path.starts_with('/'), "a path starts with /; the host goes in --target")?;
    let operation = Operation {
        method: method.transpose()?,
        path,
        billed: table.billed.unwrap_or(!table.exempt),
        capability: table.capability.clone(),
        exempt: table.exempt,
        reports_limits: table.reports_limits,
        max_page: table.max_page.map(|rows| field.at("max_page").count(rows, u32::MAX.into())).transpose()?,
        ..plain
    };
    with_content(field, table, operation)
}

fn check_costs(field: &Field, table: &OperationTable, api: &ApiTable, limits: &[Limit]) -> Result<(), FieldError> {
    for (name, cost) in &table.costs {
        let hint = suggest(name, api.limits.keys().map(String::as_str));
        field.at(name).require(api.limits.contains_key(name), format!("no limit is named `{name}`; {hint}"))?;
        match (limits.iter().find(|limit| limit.name == *name), cost) {
            (Some(limit), &CostEntry::Flat(units)) => check_cost(&field.at(name), units, &limit.quota)?,
            (Some(limit), CostEntry::Metered(_)) => field.at(name).require(
                limit.quota.sustained().is_some(),
                "a cost under a concurrency limit cannot depend on the request; give a number",
            )?,
            (None, _) => {}
        }
    }
    Ok(())
}

fn wire(field: &Field, api: &ApiTable) -> Result<Wire, FieldError> {
    let name = api
        .key_header
        .as_deref()
        .map_or(Ok(header::AUTHORIZATION), |name| header_name(&field.at("key_header"), name))?;
    let prefix = api.key_prefix.as_deref().unwrap_or(if name == header::AUTHORIZATION { "Bearer " } else { "" });
    let signatures = |list: &str, tables: &[SignatureTable]| -> Result<Vec<_>, _> {
        tables.iter().enumerate().map(|(index, table)| signature(&field.at(list).at(index), table)).collect()
    };
    let refusal_status = status(&field.at("status"), api.status)?.unwrap_or(429);
    field.at("status").require(
        refusal_status >= 300 || !api.refused_when.is_empty(),
        "this status also marks successes; add `refused_when` with the header or body that marks a refusal",
    )?;
    Ok(Wire {
        auth: Auth { header: name, prefix: prefix.to_owned() },
        status: refusal_status,
        other_statuses: (api.limits.values().filter_map(|limit| limit.answer.as_ref()))
            .chain([&api.answers.refusal])
            .filter_map(|answer| answer.status)
            .collect(),
        dialect: api.dialect.0,
        refusals: signatures("refused_when", &api.refused_when)?,
        finals: signatures("final_when", &api.final_when)?,
        failures: signatures("failed_when", &api.failed_when)?,
        default_wait: api.default_wait,
        catalog: api.catalog.as_ref().map(|table| catalog(&field.at("catalog"), table)).transpose()?.flatten(),
    })
}

fn signature(field: &Field, table: &SignatureTable) -> Result<Signature, FieldError> {
    let header = table.header.as_deref().map(|text| {
        let (name, value) =
            text.split_once(':').map_or((text, None), |(name, value)| (name, Some(value.trim().to_owned())));
        Ok((header_name(&field.at("header"), name)?, value))
    });
    let signature = Signature {
        status: status(&field.at("status"), table.status)?,
        header: header.transpose()?,
        body: table.body.clone(),
    };
    field.require(
        signature != Signature::default(),
        "this would match every answer; give a `status`, `header` or `body`",
    )?;
    Ok(signature)
}

fn catalog(field: &Field, table: &CatalogTable) -> Result<Option<Catalog>, FieldError> {
    let catalog = catalog_with_defaults(table);
    if catalog.path == "off" {
        return Ok(None);
    }
    field.at("path").require(catalog.path.starts_with('/'), "a path starts with /")?;
    Ok(Some(catalog))
}

pub fn catalog_with_defaults(table: &CatalogTable) -> Catalog {
    let or = |given: &Option<String>, default: &str| given.clone().unwrap_or_else(|| default.to_owned());
    Catalog {
        path: or(&table.path, "/operations"),
        list: or(&table.list, "operations"),
        name: or(&table.name, "name"),
        kind: or(&table.kind, "kind"),
    }
}

/// The documented loop, tightened wherever a required rule asks for more.
fn backoff(field: &Field, api: &ApiTable, rules: &Rules) -> Result<Backoff, FieldError> {
    let (table, default) = (&api.client, Backoff::default());
    let is_required = |rule| rules.level(rule) == Level::Require;
    let first_wait = table.first_wait.unwrap_or(default.first_wait);
    field.at("first_wait").require(first_wait > Span::ZERO, "the first wait must be above zero")?;
    Ok(Backoff {
        attempts: field.at("attempts").count(table.attempts.unwrap_or(default.attempts.into()), 1000)? as u32,
        first_wait,
        longest_step: table.longest_step.unwrap_or(default.longest_step).max(first_wait),
        jitter: table
            .jitter
            .filter(|&jitter| jitter > Span::ZERO || !is_required(Rule::Jitter))
            .unwrap_or(default.jitter),
        pause: table.pause.filter(|_| !is_required(Rule::KeyPause)).map_or(PauseScope::Key, |pause| pause.0),
        steady_after_refusal: rules.level(Rule::ResumePace) != Level::Off,
        patience: table.patience.unwrap_or(default.patience),
    })
}
