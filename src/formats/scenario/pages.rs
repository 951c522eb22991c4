//! An operation's `pages`: the list that the mock serves for it.

use serde::Deserialize;

use super::error::{Field, FieldError};
use super::format::{ApiTable, OperationTable};
use super::values::placeholder;
use crate::model::policy::{PageParameters, PageValue, Pages};
use crate::model::template::Template;

const MOST_ROWS: u64 = 1_000_000_000;
const MOST_PAGE: u64 = 10_000;
const BODY: &str = r#"{"data":{{rows}},"total":{{total}},"has_more":{{has_more}},"next_cursor":{{next_cursor}}}"#;

/// A list that the mock serves a page at a time.
#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct PagesTable {
    /// How many rows the whole list has.
    pub rows: u64,
    /// The rows of a page that asks for no size (100).
    pub size: Option<u64>,
    /// One row, in which `{{n}}` is its number from 1 (`{"id":{{n}}}`).
    pub row: Option<String>,
    /// The answer, with `{{rows}}`, `{{has_more}}`, `{{next_cursor}}` and others filled in.
    pub body: Option<String>,
    /// The parameter that gives a page's size (`limit`).
    pub size_param: Option<String>,
    /// The parameter that gives the cursor (`cursor`).
    pub cursor_param: Option<String>,
    /// The parameter that gives the rows to skip (`offset`).
    pub offset_param: Option<String>,
    /// The parameter that gives the page's number (`page`).
    pub page_param: Option<String>,
    /// The number of the first page (1).
    pub first_page: Option<u64>,
}

/// The lists, by their operations' names.
pub fn pages(api: &ApiTable) -> Result<Vec<(String, Pages)>, FieldError> {
    let listed =
        api.operations.iter().filter_map(|(name, operation)| Some((name, operation, operation.pages.as_ref()?)));
    let read = listed.map(|(name, operation, table)| {
        let field = Field::operation(name).at("pages");
        Ok((name.clone(), list(&field, table, operation)?))
    });
    read.collect()
}

fn list(field: &Field, table: &PagesTable, operation: &OperationTable) -> Result<Pages, FieldError> {
    let or = |given: &Option<String>, default: &str| given.clone().unwrap_or_else(|| default.to_owned());
    field.at("rows").require(table.rows <= MOST_ROWS, format!("a list has at most {MOST_ROWS} rows"))?;
    field.at("first_page").require(table.first_page.is_none_or(|first| first <= 1), "pages are counted from 0 or 1")?;
    let row = Template::parse(&or(&table.row, r#"{"id":{{n}}}"#), |name| {
        field.at("row").require(name == "n", format!("a row has no value {{{{{name}}}}}; use {{{{n}}}}"))
    });
    let body = Template::parse(&or(&table.body, BODY), |name| {
        placeholder(&field.at("body"), "a page", name, &PageValue::NAMES, &[])
    });
    Ok(Pages {
        rows: table.rows,
        size: field.at("size").count(table.size.unwrap_or(100), MOST_PAGE)?,
        most_size: operation.max_page.unwrap_or(MOST_PAGE).clamp(1, MOST_PAGE),
        first_page: table.first_page.unwrap_or(1),
        parameters: PageParameters {
            size: or(&table.size_param, "limit"),
            cursor: or(&table.cursor_param, cursor_name(operation).unwrap_or("cursor")),
            offset: or(&table.offset_param, "offset"),
            page: or(&table.page_param, "page"),
        },
        row: row?,
        body: body?,
        has_own_body: table.body.is_some(),
    })
}

/// The parameter or field in which the operation's own request has `{{cursor}}`.
fn cursor_name(operation: &OperationTable) -> Option<&str> {
    const GAP: &str = "{{cursor}}";
    let in_query = operation.query.iter().find(|(_, value)| value.0.contains(GAP)).map(|(name, _)| name.as_str());
    in_query.or_else(|| {
        let (before, _) = operation.path.iter().chain(&operation.body).find_map(|text| text.split_once(GAP))?;
        before.rsplit(|letter: char| !letter.is_alphanumeric() && letter != '_').find(|word| !word.is_empty())
    })
}
