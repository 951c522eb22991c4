//! The single values that several of a scenario's tables have, in each way that they can be spelled.

use http::{HeaderName, HeaderValue, Method};
use serde::de::{DeserializeOwned, Error, IntoDeserializer};
use serde::{Deserialize, Deserializer};
use toml::Value;

use super::deserializer::read_as;
use super::error::{Field, FieldError, suggest};

/// One of a fixed set of names, in any letter case, with `_` or a space for `-`.
#[derive(Clone, Copy, Default)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[cfg_attr(test, schemars(inline, description = ""))]
pub struct Choice<T>(pub T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Choice<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let name = String::deserialize(input)?.trim().to_lowercase().replace(['_', ' '], "-");
        T::deserialize(name.into_deserializer()).map(Self)
    }
}

/// A list, or its only item without the brackets.
pub struct OneOrMore<T>(pub Vec<T>);

impl<'de, T: DeserializeOwned> Deserialize<'de> for OneOrMore<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let items = match Value::deserialize(input)? {
            Value::Array(items) if items.is_empty() => {
                return Err(Error::custom("the list is empty; name at least one"));
            }
            Value::Array(items) => items,
            only => vec![only],
        };
        items.iter().map(read_as).collect::<Result<_, _>>().map(Self)
    }
}

/// Text, or a number or boolean that stands for its own spelling.
pub struct Scalar(pub String);

impl<'de> Deserialize<'de> for Scalar {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        match Value::deserialize(input)? {
            Value::String(text) => Ok(Self(text)),
            Value::Array(_) | Value::Table(_) => Err(Error::custom("give text or a number, not a list or a table")),
            other => Ok(Self(other.to_string())),
        }
    }
}

/// A share written as `"1.5%"`, from 0 to 100.
pub fn percent(text: &str) -> Option<f64> {
    text.trim().strip_suffix('%')?.trim().parse().ok().filter(|percent| (0.0..=100.0).contains(percent))
}

pub fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

pub fn method(name: &str) -> Option<Method> {
    Method::from_bytes(name.trim().to_uppercase().as_bytes()).ok()
}

pub fn header_name(field: &Field, name: &str) -> Result<HeaderName, FieldError> {
    name.trim().parse().map_err(|_| field.fault("not a header's name; use only letters, digits and hyphens"))
}

pub fn status(field: &Field, status: Option<u16>) -> Result<Option<u16>, FieldError> {
    field.require(status.is_none_or(|status| (200..600).contains(&status)), "give an HTTP status from 200 to 599")?;
    Ok(status)
}

pub fn check_header_value(field: &Field, value: &str) -> Result<(), FieldError> {
    field.require(HeaderValue::from_str(value).is_ok(), "a header's value cannot hold a line break")
}

/// What `{{name}}` stands for in a template of `owner`, such as "a page". `patterns` are the other forms that it takes.
pub fn placeholder<V: Clone>(
    field: &Field,
    owner: &str,
    name: &str,
    known: &[(&str, V)],
    patterns: &[&str],
) -> Result<V, FieldError> {
    let found = known.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
    found.map(|(_, value)| value.clone()).ok_or_else(|| {
        let hint = suggest(name, known.iter().map(|&(known, _)| known).chain(patterns.iter().copied()));
        field.fault(format!("{owner} has no value {{{{{name}}}}}; {hint}"))
    })
}
