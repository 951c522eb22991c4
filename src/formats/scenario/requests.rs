//! The request that each operation sends.

use std::sync::Arc;

use http::{HeaderName, HeaderValue, header};
use indexmap::IndexMap;

use super::error::{Field, FieldError};
use super::files::Attachments;
use super::format::{ApiTable, OperationTable};
use super::rows;
use super::values::{Scalar, check_header_value, header_name, placeholder};
use crate::model::hash::hash;
use crate::model::policy::{Kind, Operation, Policy};
use crate::model::template::Template;
use crate::model::workload::{Escape, RequestTemplate, RequestValue};

const PLAIN_VALUES: [(&str, RequestValue); 7] = [
    ("counter", RequestValue::Counter),
    ("uuid", RequestValue::Uuid),
    ("page", RequestValue::Page),
    ("page_size", RequestValue::PageSize),
    ("offset", RequestValue::Offset),
    ("key", RequestValue::Key),
    ("cursor", RequestValue::Cursor),
];

/// One request for each of the policy's operations.
pub fn requests(
    api: &ApiTable,
    policy: &Policy,
    files: &mut Attachments<'_>,
) -> Result<Vec<RequestTemplate>, FieldError> {
    let request = |operation: &Operation| match api.operations.get(&operation.name) {
        Some(table) => request(api, table, operation, &policy.wire.auth.header, files),
        None => Ok(RequestTemplate::bare(&operation.path)),
    };
    policy.operations.iter().map(request).collect()
}

/// It carries the headers that every request does.
pub fn catalog_request(
    api: &ApiTable,
    policy: &Policy,
    files: &mut Attachments<'_>,
) -> Result<Option<RequestTemplate>, FieldError> {
    let operation = policy
        .wire
        .catalog
        .as_ref()
        .map(|catalog| Operation { path: catalog.path.clone(), ..Operation::new("catalog", Kind::Read) });
    operation
        .map(|operation| request(api, &OperationTable::default(), &operation, &policy.wire.auth.header, files))
        .transpose()
}

fn request(
    api: &ApiTable,
    table: &OperationTable,
    operation: &Operation,
    key_header: &HeaderName,
    files: &mut Attachments<'_>,
) -> Result<RequestTemplate, FieldError> {
    let field = Field::operation(&operation.name);
    let mut columns = Vec::new();
    let mut headers = IndexMap::new();
    let reads_answers = operation.reads_answers()
        || api.refused_when.iter().chain(&api.final_when).chain(&api.failed_when).any(|sign| sign.body.is_some());
    for (field, given) in [(Field::top("api").at("headers"), &api.headers), (field.at("headers"), &table.headers)] {
        for (name, Scalar(value)) in given {
            let (field, name) = (field.at(name), header_name(&field.at(name), name)?);
            field.require(
                name != key_header || value.contains("{{key}}"),
                "this header carries the key; name its variable under [keys] with `env`",
            )?;
            field.require(
                name != header::CONTENT_LENGTH && name != header::TRANSFER_ENCODING,
                "this follows from the body; remove it",
            )?;
            field.require(
                name != header::ACCEPT_ENCODING || !reads_answers || !(value.contains("br") || value.contains("zstd")),
                "the scenario looks into these answers, and can decode only gzip and deflate; ask for those",
            )?;
            check_header_value(&field, value)?;
            headers.insert(name, template(&field, value, &mut columns)?);
        }
    }
    let body = files.body(&field, table.body.as_deref(), table.body_file.as_deref())?;
    if body.is_some() {
        headers.entry(header::CONTENT_TYPE).or_insert_with(|| Template::literal("application/json"));
    }
    let query = table
        .query
        .iter()
        .map(|(name, Scalar(value))| Ok((name.clone(), template(&field.at("query").at(name), value, &mut columns)?)));
    let mut request = RequestTemplate {
        query: query.collect::<Result<_, _>>()?,
        path: template(&field.at("path"), &operation.path, &mut columns)?,
        body: body.map(|(field, text)| template(&field, &text, &mut columns)).transpose()?,
        body_escape: headers
            .get(&header::CONTENT_TYPE)
            .and_then(Template::fixed)
            .map_or(Escape::None, Escape::for_type),
        headers: headers.into_iter().collect(),
        rows: Arc::default(),
    };
    let rows_field = field.at("rows_file");
    match (&table.rows_file, columns.first()) {
        (None, None) => {}
        (None, Some(column)) => {
            return Err(field.fault(format!("{{{{row.{column}}}}} needs a `rows_file` to read from")));
        }
        (Some(_), None) => {
            return Err(
                rows_field.fault("nothing uses this file; write {{row.COLUMN}} in the path, query, headers or body")
            );
        }
        (Some(name), Some(_)) => {
            let text = files.text(&rows_field, name)?;
            let in_file = |why| rows_field.fault(format!("{name} {why}"));
            let mut rows = rows::read(&text, columns, operation.effect() == Kind::Delete).map_err(in_file)?;
            rows.source = hash(&*text);
            request.rows = rows.into();
            check_cells(&request).map_err(in_file)?;
        }
    }
    field.require(
        operation.kind != Kind::Delete || !request.invents_ids(),
        "a delete never invents an id; take it from a `rows_file` with {{row.COLUMN}}, or from an earlier step with {{flow.NAME}}",
    )?;
    let takes_cursor = operation.follow.as_ref().is_some_and(|follow| !follow.is_url);
    field.require(
        request.values().any(|value| *value == RequestValue::Cursor) == takes_cursor,
        "{{cursor}} in the request and follow = { cursor = ... } go together; add the one that is missing",
    )?;
    Ok(request)
}

/// Adds the columns that `text` uses to `columns`.
fn template(field: &Field, text: &str, columns: &mut Vec<String>) -> Result<Template<RequestValue>, FieldError> {
    Template::parse(text, |name| {
        if let Some(column) = name.strip_prefix("row.") {
            let known = columns.iter().position(|known| known == column);
            columns.extend(known.is_none().then(|| column.to_owned()));
            return Ok(RequestValue::Column(known.unwrap_or(columns.len() - 1)));
        }
        match name.split_once('.') {
            Some(("flow", captured)) => Ok(RequestValue::Flow(captured.to_owned())),
            Some(("env", variable)) => Ok(RequestValue::Env(variable.to_owned())),
            _ => placeholder(field, "a request", name, &PLAIN_VALUES, &["row.COLUMN", "env.NAME", "flow.NAME"]),
        }
    })
}

/// Escaping cannot make these safe: they would change which path or header is sent.
fn check_cells(request: &RequestTemplate) -> Result<(), String> {
    let in_path = request.path.values().map(|value| (value, true));
    let in_headers = request.headers.iter().flat_map(|(_, value)| value.values()).map(|value| (value, false));
    for (value, is_path) in in_path.chain(in_headers) {
        let RequestValue::Column(column) = *value else { continue };
        let is_unfit =
            |cell: &str| if is_path { matches!(cell, "" | "." | "..") } else { HeaderValue::from_str(cell).is_err() };
        if let Some(row) = request.rows.column(column).position(is_unfit) {
            let place = if is_path { "a path" } else { "a header" };
            return Err(format!(
                "has a `{}` in row {} that cannot go in {place}",
                request.rows.columns[column],
                row + 1
            ));
        }
    }
    Ok(())
}
