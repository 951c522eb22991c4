//! Values that a scenario can spell in more than one way.

use serde::de::{DeserializeOwned, Error, IntoDeserializer};
use serde::{Deserialize, Deserializer};
use toml::Value;

use super::deserializer::read_as;

/// One of a fixed set of names, in any letter case, with `_` or a space for `-`.
#[derive(Clone, Copy, Debug, Default)]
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
#[derive(Clone, Debug)]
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
#[derive(Clone, Debug)]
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
