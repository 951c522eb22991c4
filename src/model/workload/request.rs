//! What a call sends: its path, query, headers and body, with its own values filled in.

use std::fmt::Write;
use std::sync::Arc;

use http::HeaderName;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use uuid::Uuid;

use super::{Carried, Paging, Traffic, Workload};
use crate::model::attempt::JobId;
use crate::model::payload::text_of;
use crate::model::redact::{names_secret, secret_fields};
use crate::model::template::Template;

/// A value that a request can have filled in. Each stays the same through a call's retries.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RequestValue {
    /// The call's number among those of its operation, from 1.
    Counter,
    Uuid,
    /// The call's number within its step, from 1.
    Page,
    PageSize,
    /// The rows that earlier pages held.
    Offset,
    /// A column of [`Rows`].
    Column(usize),
    /// An environment variable, read only when there is a real target.
    Env(String),
    /// The key's secret.
    Key,
    /// What an earlier step of its flow captured.
    Flow(String),
    /// Where a list goes on. It has no value on the first page.
    Cursor,
}

impl RequestValue {
    /// The name of a captured value.
    pub const fn flow_name(&self) -> Option<&String> {
        if let Self::Flow(name) = self { Some(name) } else { None }
    }
}

/// How a value is written so that it stays a value in its place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Escape {
    #[default]
    None,
    Url,
    Json,
    Xml,
}

impl Escape {
    pub fn for_type(content_type: &str) -> Self {
        let by_type =
            [("json", Self::Json), ("event-stream", Self::Json), ("urlencoded", Self::Url), ("xml", Self::Xml)];
        let content_type = content_type.to_lowercase();
        by_type.into_iter().find(|(word, _)| content_type.contains(word)).map_or(Self::None, |(_, escape)| escape)
    }

    /// In JSON, a value between quotes is text, and one outside them keeps its type.
    pub fn append_value(self, value: &Value, out: &mut String) {
        let follow = |(is_quoted, is_escaped): (bool, bool), byte| {
            (is_quoted != (byte == b'"' && !is_escaped), byte == b'\\' && !is_escaped)
        };
        if self == Self::Json && !out.bytes().fold((false, false), follow).0 {
            out.push_str(&value.to_string());
        } else {
            self.append(&text_of(value), out);
        }
    }

    pub fn append(self, value: &str, out: &mut String) {
        const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
        match self {
            Self::None => out.push_str(value),
            Self::Url => out.extend(utf8_percent_encode(value, RESERVED)),
            Self::Json => {
                let quoted = serde_json::Value::from(value).to_string();
                out.push_str(&quoted[1..quoted.len() - 1]);
            }
            Self::Xml => out.push_str(&quick_xml::escape::escape(value)),
        }
    }
}

/// The cells of a data file that a request uses, in one buffer, since a file can have millions.
#[derive(Debug, Default)]
pub struct Rows {
    pub columns: Vec<String>,
    /// The same for all that were read from one file.
    pub source: u64,
    text: String,
    /// Where each cell ends in `text`, row after row.
    ends: Vec<u32>,
}

impl Rows {
    pub fn new(columns: Vec<String>) -> Self {
        Self { columns, ..Self::default() }
    }

    /// Takes one cell for each column.
    pub fn push<'a>(&mut self, cells: impl IntoIterator<Item = &'a str>) {
        for cell in cells {
            self.text.push_str(cell);
            self.ends.push(self.text.len() as u32);
        }
    }

    pub fn len(&self) -> usize {
        self.ends.len().checked_div(self.columns.len()).unwrap_or(0)
    }

    pub const fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn cell(&self, row: usize, column: usize) -> &str {
        let index = row * self.columns.len() + column;
        &self.text[index.checked_sub(1).map_or(0, |before| self.ends[before] as usize)..self.ends[index] as usize]
    }

    pub fn row(&self, row: usize) -> impl Iterator<Item = &str> {
        (0..self.columns.len()).map(move |column| self.cell(row, column))
    }

    pub fn column(&self, column: usize) -> impl DoubleEndedIterator<Item = &str> + ExactSizeIterator + Clone {
        (0..self.len()).map(move |row| self.cell(row, column))
    }
}

/// The request of one operation.
#[derive(Clone, Debug)]
pub struct RequestTemplate {
    pub path: Template<RequestValue>,
    pub query: Vec<(String, Template<RequestValue>)>,
    pub headers: Vec<(HeaderName, Template<RequestValue>)>,
    pub body: Option<Template<RequestValue>>,
    pub body_escape: Escape,
    /// Empty if it uses none.
    pub rows: Arc<Rows>,
}

/// What sets one call's request apart.
#[derive(Clone, Copy, Default)]
pub struct CallValues<'a> {
    /// Its place among all calls of its operation, from 0.
    pub number: u64,
    /// The same, unless another step of its flow chooses the row.
    pub row: u64,
    /// Its place within its step, from 0.
    pub ordinal: u64,
    pub paging: Option<Paging>,
    pub uuid: Uuid,
    pub carried: Option<&'a Carried>,
    pub key: &'a str,
}

/// A request ready to send.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FilledRequest {
    pub path_and_query: String,
    pub headers: Vec<(HeaderName, String)>,
    pub body: Option<String>,
}

impl RequestTemplate {
    /// A request with no query, headers or body.
    pub fn bare(path: &str) -> Self {
        let (query, headers) = (Vec::new(), Vec::new());
        Self {
            path: Template::literal(path),
            query,
            headers,
            body: None,
            body_escape: Escape::None,
            rows: Arc::default(),
        }
    }

    /// The values in the path, the query and the body: what says which record is meant.
    pub fn content_values(&self) -> impl Iterator<Item = &RequestValue> {
        let query = self.query.iter().map(|(_, value)| value);
        [&self.path].into_iter().chain(query).chain(&self.body).flat_map(Template::values)
    }

    pub fn values(&self) -> impl Iterator<Item = &RequestValue> {
        self.content_values().chain(self.headers.iter().flat_map(|(_, value)| value.values()))
    }

    /// The captured values that its content takes.
    pub fn captured_names(&self) -> impl Iterator<Item = &String> {
        self.content_values().filter_map(RequestValue::flow_name)
    }

    /// The values that it sends as a password, a token or the like.
    pub fn credentials(&self) -> impl Iterator<Item = &RequestValue> {
        let headers = self.headers.iter().map(|(name, value)| (name.as_str(), value));
        let named = self.query.iter().map(|(name, value)| (name.as_str(), value)).chain(headers);
        let named = named.filter(|(name, _)| names_secret(name)).flat_map(|(_, value)| value.values());
        let within = [&self.path].into_iter().chain(&self.body).flat_map(|template| {
            let marks = (0..).map(|place| format!("{{{{{place}}}}}"));
            let mut next = marks.clone();
            let text = template.render(|_, out| out.extend(next.next()));
            let secrets: String = secret_fields(&text).collect();
            template.values().zip(marks).filter(move |(_, mark)| secrets.contains(mark)).map(|(value, _)| value)
        });
        named.chain(within)
    }

    /// Whether a value is made up here, which a delete must not take for an id.
    pub fn invents_ids(&self) -> bool {
        let is_invented = |value: &RequestValue| {
            !matches!(value, RequestValue::Column(_) | RequestValue::Env(_) | RequestValue::Key | RequestValue::Flow(_))
        };
        let has_ids =
            !self.rows.is_empty() || self.content_values().any(|value| matches!(value, RequestValue::Flow(_)));
        self.path.values().any(is_invented) || (!has_ids && self.content_values().any(is_invented))
    }

    /// Rows are taken in turn, starting over at the end.
    pub fn fill<'a>(&self, call: &CallValues<'_>, env: impl Fn(&str) -> &'a str) -> FilledRequest {
        let page_size = call.paging.map_or(1, |paging| paging.page);
        let cursor = call.carried.and_then(|carried| carried.next_page.as_ref());
        let render = |template: &Template<RequestValue>, escape: Escape| {
            template.render(|value, out| {
                let mut number = |number: u64| out.push_str(itoa::Buffer::new().format(number));
                match value {
                    RequestValue::Counter => number(call.number + 1),
                    RequestValue::Page => number(call.ordinal + 1),
                    RequestValue::PageSize => number(page_size),
                    RequestValue::Offset => number(call.ordinal * page_size),
                    RequestValue::Uuid => drop(write!(out, "{}", call.uuid)),
                    RequestValue::Column(column) => {
                        escape.append(self.rows.cell(call.row as usize % self.rows.len(), *column), out);
                    }
                    RequestValue::Env(name) => escape.append(env(name), out),
                    RequestValue::Key => escape.append(call.key, out),
                    RequestValue::Flow(name) => {
                        let value = call.carried.and_then(|carried| carried.get(name));
                        escape.append_value(value.unwrap_or(&Value::Null), out);
                    }
                    RequestValue::Cursor => escape.append_value(cursor.unwrap_or(&Value::Null), out),
                }
            })
        };
        let is_sent = |value: &Template<_>| cursor.is_some() || !value.values().any(|one| *one == RequestValue::Cursor);
        let mut path_and_query = render(&self.path, Escape::Url);
        for (name, value) in self.query.iter().filter(|(_, value)| is_sent(value)) {
            path_and_query.push(if path_and_query.contains('?') { '&' } else { '?' });
            Escape::Url.append(name, &mut path_and_query);
            path_and_query.push('=');
            Escape::Url.append(&render(value, Escape::None), &mut path_and_query);
        }
        FilledRequest {
            path_and_query,
            headers: self
                .headers
                .iter()
                .filter(|(_, value)| is_sent(value))
                .map(|(name, value)| (name.clone(), render(value, Escape::None)))
                .collect(),
            body: self.body.as_ref().map(|body| render(body, self.body_escape)),
        }
    }
}

/// Numbers an operation's calls across all jobs, with no two alike and no need for jobs or shards to talk:
/// each step takes a block, and streams take turns after the last block.
#[derive(Clone, Debug)]
pub struct Numbering {
    /// The first number and the stride, by job and then by slot.
    slots: Vec<Vec<(u64, u64)>>,
}

impl Numbering {
    pub fn new(workload: &Workload) -> Self {
        let mut next = foldhash::HashMap::<_, u64>::default();
        let mut take = |operation, count| {
            let next = next.entry(operation).or_default();
            std::mem::replace(next, *next + count)
        };
        let mut slots: Vec<_> = workload.jobs.iter().map(|job| vec![(0, 1); job.operations().len()]).collect();
        let (mut streams, mut strides) = (Vec::new(), foldhash::HashMap::<_, u64>::default());
        for (index, job) in workload.jobs.iter().enumerate() {
            let entries = job.entries();
            let later = job.later.iter().enumerate().filter(|(_, step)| !step.is_rest_of_list);
            let later = later.map(|(place, step)| (entries.len() + place, step.entry, step.operation));
            for (slot, entry, operation) in entries.iter().enumerate().map(|(at, &one)| (at, at, one)).chain(later) {
                if let Traffic::Batch(batch) = &job.traffic {
                    slots[index][slot] = (take(operation, batch.steps[entry].calls), 1);
                } else {
                    streams.push((index, slot, operation));
                    *strides.entry(operation).or_default() += 1;
                }
            }
        }
        for (index, slot, operation) in streams {
            slots[index][slot] = (take(operation, 1), strides[&operation]);
        }
        for (job, slots) in workload.jobs.iter().zip(&mut slots) {
            let later = job.later.iter().zip(job.entries().len()..);
            later.filter(|(step, _)| step.is_rest_of_list).for_each(|(step, slot)| slots[slot] = slots[step.entry]);
        }
        Self { slots }
    }

    /// How many of a slot's calls have numbers below `bound`.
    pub fn calls_below(&self, job: JobId, slot: usize, bound: u64) -> u64 {
        let (first, stride) = self.slots[job.index()][slot];
        bound.saturating_sub(first).div_ceil(stride)
    }

    pub fn number(&self, job: JobId, slot: usize, ordinal: u64) -> u64 {
        let (first, stride) = self.slots[job.index()][slot];
        first + ordinal * stride
    }
}
