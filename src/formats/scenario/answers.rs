//! The mock's canned answers and faults.

use super::content::{query, tests};
use super::deserializer;
use super::error::{Field, FieldError, suggest};
use super::files::Attachments;
use super::format::{AnswerTable, ApiTable};
use super::values::{Scalar, check_header_value, header_name, percent, placeholder, status};
use crate::model::policy::{AnswerValue, Answers, Canned, Echo, Faults, StreamEvent};
use crate::model::template::Template;

pub fn answers(field: &Field, api: &ApiTable, files: &mut Attachments<'_>) -> Result<Answers, FieldError> {
    let mut named = |table: &str, answers: Vec<(&String, &Option<AnswerTable>)>| -> Result<Vec<_>, FieldError> {
        let given = answers.into_iter().filter_map(|(name, answer)| Some((name, answer.as_ref()?)));
        given
            .map(|(name, answer)| Ok((name.clone(), canned(&field.at(table).at(name).at("answer"), answer, files)?)))
            .collect()
    };
    let faults = Faults {
        errors: share(&field.at("faults").at("errors"), api.faults.errors.as_ref())?,
        drops: share(&field.at("faults").at("drops"), api.faults.drops.as_ref())?,
    };
    field.at("faults").require(faults.errors + faults.drops <= 1.0, "the shares add up to over 100%")?;
    let base_path = api.base_path.as_deref().map(|path| path.trim_end_matches('/').to_owned());
    field
        .at("base_path")
        .require(api.base_path.as_ref().is_none_or(|path| path.starts_with('/')), "a path starts with /")?;
    Ok(Answers {
        base_path,
        pages: super::pages::pages(api)?,
        by_limit: named("limits", api.limits.iter().map(|(name, limit)| (name, &limit.answer)).collect())?,
        by_operation: named("operations", api.operations.iter().map(|(name, one)| (name, &one.answer)).collect())?,
        success: canned(&field.at("answers").at("success"), &api.answers.success, files)?,
        refusal: canned(&field.at("answers").at("refusal"), &api.answers.refusal, files)?,
        exhausted: canned(&field.at("answers").at("exhausted"), &api.answers.exhausted, files)?,
        idempotent_replay: api.idempotent_replay.unwrap_or(true),
        faults,
    })
}

fn share(field: &Field, text: Option<&Scalar>) -> Result<f64, FieldError> {
    let Some(Scalar(text)) = text else { return Ok(0.0) };
    percent(text).map(|percent| percent / 100.0).ok_or_else(|| field.fault("give a share from \"0%\" to \"100%\""))
}

fn canned(field: &Field, table: &AnswerTable, files: &mut Attachments<'_>) -> Result<Canned, FieldError> {
    let headers = table.headers.iter().map(|(name, Scalar(value))| {
        let field = field.at("headers").at(name);
        check_header_value(&field, value)?;
        Ok((header_name(&field, name)?, template(&field, value)?))
    });
    let body = files.body(field, table.body.as_deref(), table.body_file.as_deref())?;
    let events = table.events.iter().enumerate().map(|(index, event)| {
        let field = field.at("events").at(index);
        let name = event.event.iter().flat_map(|name| name.lines()).map(|name| format!("event: {name}\n"));
        let data = event.data.split('\n').map(|line| format!("data: {}\n", line.trim_end_matches('\r')));
        let text = template(&field.at("data"), &(name.chain(data).collect::<String>() + "\n"))?;
        Ok(StreamEvent { when: tests(&field.at("when"), &event.when)?, text })
    });
    let events: Vec<_> = events.collect::<Result<_, _>>()?;
    let beneath = table.like.as_ref().map(|name| canned(field, &shape(&field.at("like"), name)?, files));
    let beneath = beneath.transpose()?.unwrap_or_default();
    Ok(Canned {
        status: status(&field.at("status"), table.status)?,
        headers: beneath.headers.into_iter().map(Ok).chain(headers).collect::<Result<_, _>>()?,
        body: body.map(|(field, text)| template(&field, &text)).transpose()?.or(beneath.body),
        events: if events.is_empty() { beneath.events } else { events },
    })
}

fn shape(field: &Field, name: &str) -> Result<AnswerTable, FieldError> {
    let shapes: toml::Table = include_str!("answer_shapes.toml").parse().expect("the built-in answers are valid");
    let hint = suggest(name, shapes.keys().map(String::as_str));
    let shape = shapes.get(name).and_then(|shape| deserializer::read(shape).ok());
    shape.ok_or_else(|| field.fault(format!("no built-in answer is named `{name}`; {hint}")))
}

fn template(field: &Field, text: &str) -> Result<Template<AnswerValue>, FieldError> {
    Template::parse(text, |name| {
        let echo = match (name.split_once('.'), name.strip_prefix("request")) {
            (Some(("path", name)), _) => Echo::Path(name.to_owned()),
            (Some(("header", name)), _) => Echo::Header(header_name(field, name)?),
            (_, Some(path)) if path.is_empty() || path.starts_with(['.', '[']) => {
                Echo::Field(query(field, &format!("${path}"))?)
            }
            _ => {
                let echoes = ["request.FIELD", "path.NAME", "header.NAME"];
                return placeholder(field, "an answer", name, &AnswerValue::NAMES, &echoes);
            }
        };
        Ok(AnswerValue::Echo(echo))
    })
}
