//! Sorts one JSON object's values into a record, under dotted names such as `http.status_code`.

use std::borrow::Cow;
use std::sync::LazyLock;

use jiter::{Jiter, JiterError, Peek};
use regex_lite::Regex;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::columns::Columns;
use super::documents;
use super::entry::MOST_LAYERS;
use super::fields::{Column, LogField};
use super::intake::Intake;
use super::record::Record;
use super::shapes::{RecentShapes, ValuePlace};

/// Objects nested deeper than this are passed over.
const DEEPEST: usize = 6;
/// A larger object is not remembered as a shape.
const MOST_SHAPED_VALUES: usize = 1000;

/// What a text has turned out to be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Parsed {
    Object,
    /// An object with a list that may hold the records.
    Holder,
    /// An object that another follows.
    Several,
    Broken,
}

#[derive(Default)]
pub struct JsonBuffers {
    /// The dotted name of the value that is being read.
    path: String,
    values: Vec<ValuePlace>,
    /// For each layer of envelopes.
    shapes: [RecentShapes; MOST_LAYERS],
}

/// `layer` counts the envelopes around the text.
pub fn fill(text: &str, layer: usize, intake: &mut Intake<'_>) -> Parsed {
    let Intake { columns, record, json: JsonBuffers { path, values, shapes }, .. } = intake;
    if let Some(dialect) = shapes[layer].fill(text, record) {
        columns.use_dialect(dialect);
        return Parsed::Object;
    }
    let text = without_half_characters(text);
    let (parsed, is_plain) = columns.in_dialect(layer, |columns| {
        record.clear();
        path.clear();
        values.clear();
        let mut flattener = Flattener { columns, record, path, values, is_plain: true, has_list: false };
        let mut input = Jiter::new(text.as_bytes()).with_allow_inf_nan();
        let read = if text.starts_with('[') {
            input.next_skip().and_then(|()| flattener.pairs(&text, 0))
        } else {
            flattener.object(&mut input, &text, 0)
        };
        let parsed = match (read, text.get(input.current_index()..).unwrap_or_default().trim_start().bytes().next()) {
            (Ok(()), None) if flattener.has_list => Parsed::Holder,
            (Ok(()), None) => Parsed::Object,
            (Ok(()), Some(b'{')) => Parsed::Several,
            _ => Parsed::Broken,
        };
        (parsed, flattener.is_plain)
    });
    if parsed == Parsed::Object && is_plain {
        shapes[layer].learn(&text, values, columns.dialect());
    } else if parsed == Parsed::Broken
        && let Some(mended) = without_last_comma(&text)
    {
        return fill(&mended, layer, intake);
    }
    parsed
}

/// A hand-written log format often leaves a comma after its last field.
fn without_last_comma(object: &str) -> Option<String> {
    let fields =
        object.strip_suffix('}')?.trim_end().strip_suffix(',').filter(|fields| !fields.trim_end().ends_with(','))?;
    Some(format!("{fields}}}"))
}

pub fn has_status(object: &str, intake: &mut Intake<'_>) -> bool {
    fill(object, 0, intake) != Parsed::Broken && intake.record.has_http_status()
}

/// The job that an object names, if any.
pub fn job(object: &str, intake: &mut Intake<'_>) -> String {
    fill(object, 0, intake);
    intake.record.get(LogField::Job).unwrap_or_default().to_owned()
}

/// JavaScript and Python log half a surrogate pair where they cut a string short, and the reader refuses those.
pub fn without_half_characters(json: &str) -> Cow<'_, str> {
    static SURROGATES: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i)(\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w)|\\ud[89a-f]\w\w").expect("the pattern is valid")
    });
    let is_surrogate = |at: usize| matches!(json.as_bytes()[at + 1..], [b'u', b'd' | b'D', ..]);
    if memchr::memchr_iter(b'\\', json.as_bytes()).any(is_surrogate) {
        SURROGATES.replace_all(json, "$1")
    } else {
        Cow::Borrowed(json)
    }
}

/// serde keeps a number's digits only by reading each value twice, so this uses jiter.
struct Flattener<'a, 'b> {
    columns: &'a mut Columns<'b>,
    record: &'a mut Record,
    path: &'a mut String,
    values: &'a mut Vec<ValuePlace>,
    /// Whether the names alone say what each value is, so that `values` give the object's shape.
    is_plain: bool,
    has_list: bool,
}

impl Flattener<'_, '_> {
    /// `input` reads `text`.
    fn object(&mut self, input: &mut Jiter<'_>, text: &str, depth: usize) -> Result<(), JiterError> {
        let parent = self.path.len();
        let mut next = input.next_object()?;
        while let Some(key) = next {
            self.path.truncate(parent);
            self.path.push_str(key);
            self.value(input, text, parent, depth)?;
            next = input.next_key()?;
        }
        Ok(())
    }

    /// The value's own name is in `path`, from `parent` on.
    #[inline(always)]
    fn value(&mut self, input: &mut Jiter<'_>, text: &str, parent: usize, depth: usize) -> Result<(), JiterError> {
        let (column, value) = (self.columns.named(self.path), input.peek()?);
        let column = column.filter(|column| value != Peek::Object || column.field == LogField::Body);
        if column.is_none() && value == Peek::Object && depth < DEEPEST {
            self.path.push('.');
            return self.object(input, text, depth + 1);
        }
        let start = input.current_index();
        input.known_skip(value)?;
        let raw = &text[start..input.current_index()];
        self.is_plain &= value != Peek::Object && self.values.len() < MOST_SHAPED_VALUES;
        if self.is_plain {
            self.values.push((start..input.current_index(), column));
        }
        if let Some(column) = column {
            set(self.record, column, raw);
            if value == Peek::Object && depth < DEEPEST && !self.record.has_http_status() {
                self.quoted_status(column, raw, depth)?;
            }
        } else if value == Peek::Array && holds_records(raw) && depth < DEEPEST {
            self.has_list |=
                depth <= 2 && !self.record.has_http_status() && documents::is_list(&self.path.as_bytes()[parent..]);
            self.path.push('.');
            self.pairs(raw, depth + 1)?;
        }
        Ok(())
    }

    /// An error is an answer's body, and may be all that names its status.
    #[cold]
    fn quoted_status(&mut self, body: Column, error: &str, depth: usize) -> Result<(), JiterError> {
        if !self.path.to_ascii_lowercase().ends_with("error") {
            return Ok(());
        }
        // The whole of it stays the body, and not just its message.
        self.record.set(Column { rank: body.rank.saturating_sub(15), ..body }, error);
        self.path.push('.');
        self.object(&mut Jiter::new(error.as_bytes()), error, depth + 1)
    }

    /// Reads `[{"key": NAME, "value": VALUE}, ...]` as an object. Any other array is passed over.
    #[inline(never)]
    fn pairs(&mut self, array: &str, depth: usize) -> Result<(), JiterError> {
        self.is_plain = false;
        let (mut input, parent) = (Jiter::new(array.as_bytes()), self.path.len());
        let mut next = input.next_array()?;
        while next == Some(Peek::Object) {
            let (mut name, mut value) = (None, None);
            let mut member = input.known_object()?;
            while let Some(key) = member {
                let place = match key {
                    "key" | "Key" | "field" | "name" => &mut name,
                    "value" | "Value" => &mut value,
                    "type" => &mut None,
                    _ => return Ok(()),
                };
                let (kind, start) = (input.peek()?, input.current_index());
                input.known_skip(kind)?;
                *place = Some(&array[start..input.current_index()]);
                member = input.next_key()?;
            }
            if let (Some(name), Some(value)) = (name, value.map(untyped)) {
                self.path.truncate(parent);
                self.path.push_str(&text_of(name));
                self.value(&mut Jiter::new(value.as_bytes()), value, parent, depth)?;
            }
            next = input.array_step()?;
        }
        Ok(())
    }
}

pub fn holds_records(array: &str) -> bool {
    array[1..].trim_start().starts_with(['{', '['])
}

/// OpenTelemetry wraps each value in its type, as in `{"intValue": "429"}`. Of a list, the first counts.
fn untyped(mut value: &str) -> &str {
    for _ in 0..DEEPEST {
        let mut input = Jiter::new(value.as_bytes());
        let opened = match input.peek() {
            Ok(Peek::Object) => match input.known_object() {
                // Go's exporter writes `{"Type": "INT64", "Value": 429}`.
                Ok(Some("Type")) => input.next_skip().is_ok() && input.next_key().is_ok_and(|key| key == Some("Value")),
                Ok(Some(key)) => key.ends_with("Value") || key.ends_with("_value") || key == "values",
                _ => false,
            },
            Ok(Peek::Array) => input.known_array().is_ok_and(|first| first == Some(Peek::Object)),
            _ => false,
        };
        let Some(kind) = opened.then(|| input.peek().ok()).flatten() else { break };
        let start = input.current_index();
        if input.known_skip(kind).is_err() {
            break;
        }
        value = &value[start..input.current_index()];
    }
    value
}

/// A string that is copied only if it has escapes.
#[derive(Deserialize)]
struct Unescaped<'a>(#[serde(borrow)] Cow<'a, str>);

/// Splunk lists a field that a line has twice, and any of those statuses may be a refusal.
pub fn set(record: &mut Record, column: Column, value: &str) {
    if column.field == LogField::Status && value.starts_with('[') {
        record.note_statuses(value);
    }
    record.set(column, &text_of(value));
}

/// Go programs write each header as a list, whose first value counts.
pub fn text_of(value: &str) -> Cow<'_, str> {
    let string = |quoted| serde_json::from_str(quoted).map_or(Cow::Borrowed(quoted), |Unescaped(text)| text);
    match value.as_bytes() {
        [b'"', inner @ .., b'"'] if memchr::memchr(b'\\', inner).is_none() => Cow::Borrowed(&value[1..value.len() - 1]),
        [b'"', ..] => string(value),
        [b'[', ..] => {
            let list: Vec<&RawValue> = serde_json::from_str(value).unwrap_or_default();
            list.first().map_or(Cow::Borrowed(""), |first| string(first.get()))
        }
        _ => Cow::Borrowed(value),
    }
}
