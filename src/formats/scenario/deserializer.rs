//! Reads merged TOML into a scenario's tables, with errors that name the field and are worded for its author.
//!
//! toml's own deserializer gives only a finished sentence, which quotes the value. With a wrapper to track the field it
//! also compiles every table three times.

use std::fmt;

use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, Error, Expected, Unexpected, Visitor};
use toml::Value;

use super::error::{Field, FieldError, suggest};

pub fn read<T: DeserializeOwned>(value: &Value) -> Result<T, FieldError> {
    T::deserialize(ValueReader(value)).map_err(|error| error.field.fault(error.to_string()))
}

/// For a `Deserialize` that looks at a value's form before it chooses a type.
pub fn read_as<T: DeserializeOwned, E: Error>(value: &Value) -> Result<T, E> {
    read(value).map_err(|error| E::custom(error.message))
}

#[derive(Debug, thiserror::Error)]
struct ReadError {
    field: Field,
    problem: ReadProblem,
}

#[derive(Debug)]
enum ReadProblem {
    UnknownName {
        name: String,
        known: &'static [&'static str],
        is_field: bool,
    },
    /// `found` quotes the value, and `masked` does not.
    WrongType {
        found: String,
        masked: Option<&'static str>,
        is_table: bool,
        expected: String,
    },
    Other(String),
}

impl ReadError {
    fn new(problem: ReadProblem) -> Self {
        Self { field: Field::default(), problem }
    }

    /// The same error, as the table or list that holds `name` sees it.
    fn under(mut self, name: &dyn fmt::Display) -> Self {
        self.field.0.insert(0, name.to_string());
        self
    }

    /// Where a table's keys are the variants of an enum, serde calls a wrong one a variant.
    fn in_key(mut self, name: &str) -> Self {
        if let ReadProblem::UnknownName { is_field, .. } = &mut self.problem {
            *is_field = true;
        }
        self.under(&name)
    }
}

impl Error for ReadError {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::new(ReadProblem::Other(message.to_string()))
    }

    fn invalid_type(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        let masked = match found {
            Unexpected::Str(_) => Some("text"),
            Unexpected::Signed(_) => Some("a number"),
            Unexpected::Float(_) => Some("a fraction"),
            _ => None,
        };
        let is_table = found == Unexpected::Map;
        Self::new(ReadProblem::WrongType {
            found: found.to_string(),
            masked,
            is_table,
            expected: in_our_words(expected),
        })
    }

    fn invalid_value(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::custom(format!("found {found}, expected {}", in_our_words(expected)))
    }

    fn unknown_variant(name: &str, known: &'static [&'static str]) -> Self {
        Self::new(ReadProblem::UnknownName { name: name.to_owned(), known, is_field: false })
    }

    fn unknown_field(name: &str, known: &'static [&'static str]) -> Self {
        Self::new(ReadProblem::UnknownName { name: name.to_owned(), known, is_field: true })
    }
}

fn in_our_words(expected: &dyn Expected) -> String {
    match expected.to_string().as_str() {
        "u64" => "a whole number, 0 or more",
        "u16" => "an HTTP status",
        "f64" => "a number",
        "a sequence" => "a list",
        "a map" => "a table",
        "a string" => "text in quotes",
        other => other,
    }
    .to_owned()
}

impl fmt::Display for ReadError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        const DOTS: &str = "a name with a dot in it needs quotes, as in \"contacts.list\"";
        let is_under =
            |table: &str, depth: usize| self.field.0.iter().rev().nth(depth).is_some_and(|name| name == table);
        match &self.problem {
            ReadProblem::UnknownName { name, known, is_field } => {
                let hint = suggest(name, known.iter().copied());
                write!(out, "unknown {} `{name}`; {hint}", if *is_field { "field" } else { "value" })?;
                if is_under("operations", 2) && !hint.ends_with('?') { write!(out, " ({DOTS})") } else { Ok(()) }
            }
            ReadProblem::WrongType { is_table: true, .. } if is_under("mix", 1) => out.write_str(DOTS),
            ReadProblem::WrongType { found, masked, expected, .. } => {
                let found = masked.filter(|_| self.field.may_hold_secret()).unwrap_or(found);
                write!(out, "found {found}, expected {expected}")
            }
            ReadProblem::Other(message) => out.write_str(message),
        }
    }
}

struct ValueReader<'a>(&'a Value);

impl ValueReader<'_> {
    fn is_not(&self, expected: &str) -> ReadError {
        let found = match self.0 {
            Value::Boolean(value) => Unexpected::Bool(*value),
            Value::Integer(number) => Unexpected::Signed(*number),
            Value::Float(number) => Unexpected::Float(*number),
            Value::String(text) => Unexpected::Str(text),
            Value::Datetime(_) => Unexpected::Other("a date"),
            Value::Array(_) => Unexpected::Seq,
            Value::Table(_) => Unexpected::Map,
        };
        ReadError::invalid_type(found, &expected)
    }
}

impl<'de> Deserializer<'de> for ValueReader<'_> {
    type Error = ReadError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        match self.0 {
            Value::Boolean(value) => visitor.visit_bool(*value),
            Value::Integer(number) => visitor.visit_i64(*number),
            Value::Float(number) => visitor.visit_f64(*number),
            Value::String(text) => visitor.visit_str(text),
            Value::Datetime(time) => visitor.visit_str(&time.to_string()),
            Value::Array(items) => visitor.visit_seq(ListReader(items.iter().enumerate())),
            Value::Table(table) => visitor.visit_map(TableReader::new(table)),
        }
    }

    /// serde would also take a list, and fill the fields from it in the order that we happen to declare them.
    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, ReadError> {
        visitor.visit_map(TableReader::new(self.0.as_table().ok_or_else(|| self.is_not("a table"))?))
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, ReadError> {
        visitor.visit_enum(StrDeserializer::new(self.0.as_str().ok_or_else(|| self.is_not("text in quotes"))?))
    }

    /// TOML has no null.
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        visitor.visit_some(self)
    }

    serde::forward_to_deserialize_any! {
        bool u8 u16 u32 u64 i8 i16 i32 i64 f32 f64 char str string bytes byte_buf unit unit_struct newtype_struct seq
        tuple tuple_struct map identifier ignored_any
    }
}

struct ListReader<'a>(std::iter::Enumerate<std::slice::Iter<'a, Value>>);

impl<'de> de::SeqAccess<'de> for ListReader<'_> {
    type Error = ReadError;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, ReadError> {
        let Some((index, item)) = self.0.next() else { return Ok(None) };
        seed.deserialize(ValueReader(item)).map(Some).map_err(|error| error.under(&index))
    }
}

struct TableReader<'a> {
    entries: toml::map::Iter<'a, String, Value>,
    current: Option<(&'a String, &'a Value)>,
}

impl<'a> TableReader<'a> {
    fn new(table: &'a toml::Table) -> Self {
        Self { entries: table.iter(), current: None }
    }
}

impl<'de> de::MapAccess<'de> for TableReader<'_> {
    type Error = ReadError;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, ReadError> {
        self.current = self.entries.next();
        let Some((name, _)) = self.current else { return Ok(None) };
        seed.deserialize(StrDeserializer::<ReadError>::new(name)).map(Some).map_err(|error| error.in_key(name))
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, ReadError> {
        let (name, value) = self.current.expect("serde asks for a key before its value");
        seed.deserialize(ValueReader(value)).map_err(|error| error.under(name))
    }
}
