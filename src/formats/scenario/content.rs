//! The fields of an operation that look into its request or its answer.

use indexmap::IndexMap;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::deserializer::read_as;
use super::error::{Field, FieldError};
use super::format::OperationTable;
use super::values::{OneOrMore, header_name};
use crate::model::payload::{FieldTest, JsonQuery, Wanted};
use crate::model::policy::{AnswerPart, Capture, Follow, Kind, MeteredCost, Operation, Units};

/// By JSONPath: a value, a list of values, `{ contains = "text" }` or `{ present = false }`.
pub type TestsTable = IndexMap<String, Value>;

/// A number of units, or how to work them out from the request.
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[cfg_attr(test, schemars(untagged))]
pub enum CostEntry {
    Flat(u64),
    Metered(Box<MeteredTable>),
}

impl<'de> Deserialize<'de> for CostEntry {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let value = toml::Value::deserialize(input)?;
        if value.is_table() { read_as(&value).map(Self::Metered) } else { read_as(&value).map(Self::Flat) }
    }
}

/// `base`, and the characters of `chars` over `per`, and the numbers of `plus`. Each place is a JSONPath.
#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct MeteredTable {
    pub base: u64,
    pub chars: Option<OneOrMore<String>>,
    /// Characters to a unit (1).
    pub per: Option<f64>,
    pub plus: Option<OneOrMore<String>>,
    /// In place of `plus`, for a request that has none of its fields.
    pub plus_default: u64,
    /// The most that `plus` adds.
    pub plus_most: Option<u64>,
    /// Where the answer reports the true cost.
    pub actual: Option<OneOrMore<String>>,
    /// The cost of a request whose body is not known, as in a log.
    pub typical: Option<u64>,
}

/// How a list leads to its next page. Give `cursor` or `url`.
#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct FollowTable {
    /// Where the answer has the next request's `{{cursor}}`: a JSONPath or `"header:NAME"`.
    pub cursor: Option<String>,
    /// Where it has the next page's URL; `"link"` is the `Link` header.
    pub url: Option<String>,
    /// A JSONPath that is false on the last page.
    pub more: Option<String>,
    /// Stop after this many pages.
    pub pages: Option<u64>,
}

pub fn query(field: &Field, text: &str) -> Result<JsonQuery, FieldError> {
    JsonQuery::parse(text).map_err(|why| field.fault(why))
}

pub fn tests(field: &Field, table: &TestsTable) -> Result<Vec<FieldTest>, FieldError> {
    let test = |(path, value): (&String, &Value)| {
        let field = field.at(path);
        let only = |name: &str| value.as_object().filter(|members| members.len() == 1)?.get(name);
        let wanted = match (value, only("contains"), only("present")) {
            (_, Some(Value::String(text)), _) => Wanted::Containing(text.clone()),
            (_, _, Some(&Value::Bool(is_wanted))) => Wanted::Present(is_wanted),
            (Value::Array(values), ..) if !values.is_empty() => Wanted::OneOf(values.clone()),
            (Value::Array(_) | Value::Object(_), ..) => {
                let forms = "give a value, a list of values, { contains = \"text\" } or { present = false }";
                return Err(field.fault(format!("{forms}; and put the JSONPath in quotes")));
            }
            _ => Wanted::OneOf(vec![value.clone()]),
        };
        Ok(FieldTest { query: query(&field, path)?, wanted })
    };
    table.iter().map(test).collect()
}

pub fn answer_part(field: &Field, text: &str) -> Result<AnswerPart, FieldError> {
    let lower = text.trim().to_lowercase();
    match (lower.as_str(), lower.strip_prefix("header:")) {
        (_, Some(name)) => header_name(field, name).map(AnswerPart::Header),
        ("location", _) => Ok(AnswerPart::LocationId),
        ("link", _) => Ok(AnswerPart::NextLink),
        _ if lower.starts_with('$') => query(field, text).map(AnswerPart::Json),
        _ => Err(field.fault("give a JSONPath such as \"$.item.id\", or \"header:NAME\", \"location\" or \"link\"")),
    }
}

/// Adds these fields to an operation that has its others.
pub fn with_content(field: &Field, table: &OperationTable, mut operation: Operation) -> Result<Operation, FieldError> {
    operation.matches = tests(&field.at("match"), &table.matches)?;
    operation.requires = tests(&field.at("require"), &table.require)?;
    for (name, from) in &table.capture {
        operation
            .captures
            .push(Capture { name: name.clone(), from: answer_part(&field.at("capture").at(name), from)? });
    }
    if let Some(table) = &table.follow {
        field.at("follow").require(operation.effect() == Kind::Read, "only a read can follow its pages")?;
        operation.follow = Some(follow(&field.at("follow"), table)?);
    }
    for (limit, entry) in &table.costs {
        let units = match entry {
            CostEntry::Flat(units) => *units,
            CostEntry::Metered(table) => {
                operation.metered.push(metered(&field.at("costs").at(limit), limit, table)?);
                table.typical.unwrap_or(1).max(1)
            }
        };
        operation.costs.push((limit.clone(), units));
    }
    let most = Units::MOST;
    field.at("costs").require(operation.metered.len() <= most, format!("at most {most} can depend on the request"))?;
    Ok(operation)
}

fn follow(field: &Field, table: &FollowTable) -> Result<Follow, FieldError> {
    let next = match (&table.cursor, &table.url) {
        (Some(cursor), None) => answer_part(&field.at("cursor"), cursor)?,
        (None, Some(url)) => answer_part(&field.at("url"), url)?,
        _ => {
            return Err(
                field.fault("give `cursor` or `url`, as in { cursor = \"$.next_cursor\" } or { url = \"link\" }")
            );
        }
    };
    Ok(Follow {
        next,
        is_url: table.url.is_some(),
        more: table.more.as_ref().map(|more| query(&field.at("more"), more)).transpose()?,
        most_pages: table.pages.map(|pages| field.at("pages").count(pages, Follow::MOST_PAGES)).transpose()?,
        expected_pages: 1,
    })
}

fn metered(field: &Field, limit: &str, table: &MeteredTable) -> Result<MeteredCost, FieldError> {
    let queries = |name: &str, given: &Option<OneOrMore<String>>| -> Result<Vec<_>, _> {
        given.iter().flat_map(|given| &given.0).map(|text| query(&field.at(name), text)).collect()
    };
    let per = table.per.unwrap_or(1.0);
    field.at("per").require(per > 0.0 && per.is_finite(), "give the characters to a unit, such as 4")?;
    field.require(
        table.base > 0 || table.chars.is_some() || table.plus.is_some(),
        "say how to estimate it with `chars`, `plus` or `base`",
    )?;
    Ok(MeteredCost {
        limit: limit.to_owned(),
        base: table.base,
        chars: queries("chars", &table.chars)?,
        per,
        plus: queries("plus", &table.plus)?,
        plus_default: table.plus_default,
        plus_most: table.plus_most.unwrap_or(u32::MAX.into()),
        actual: queries("actual", &table.actual)?,
    })
}
