//! Costs that depend on what a request holds, and on what its answer reports.

use serde_json::Value;

use crate::model::payload::{JsonQuery, Payload};

/// What one request spends under each of its operation's [`MeteredCost`]s. By default, not known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Units([u32; Self::MOST]);

impl Units {
    /// The most metered costs that an operation can have.
    pub const MOST: usize = 3;
    pub const UNKNOWN: Self = Self([0; Self::MOST]);

    /// A request that a limit counts spends at least one unit.
    pub fn new(each: impl IntoIterator<Item = u64>) -> Self {
        let mut units = Self::UNKNOWN;
        units.0.iter_mut().zip(each).for_each(|(place, own)| *place = own.clamp(1, u32::MAX.into()) as u32);
        units
    }

    /// By name and not by index, so that a request's cost can stay in registers.
    #[inline(always)]
    pub fn get(self, place: usize) -> Option<u64> {
        let units = match (place, self.0) {
            (0, [units, _, _]) | (1, [_, units, _]) | (2, [_, _, units]) => units,
            _ => 0,
        };
        (units > 0).then_some(units.into())
    }
}

/// A request is admitted on its estimate, and in the end spends what is settled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RequestCost {
    pub estimated: Units,
    pub settled: Units,
}

impl RequestCost {
    pub const UNKNOWN: Self = Self::of(Units::UNKNOWN);

    pub const fn of(units: Units) -> Self {
        Self { estimated: units, settled: units }
    }

    pub fn estimate(costs: &[MeteredCost], request: &Payload) -> Self {
        Self::of(Units::new(costs.iter().map(|cost| cost.estimate(request))))
    }

    /// The estimate stands wherever the answer reports nothing.
    pub fn settle(self, costs: &[MeteredCost], answer: &Payload) -> Self {
        let each = costs.iter().enumerate().map(|(place, cost)| {
            answer.sum(&cost.actual).map(|units| units.ceil() as u64).or(self.estimated.get(place)).unwrap_or(1)
        });
        Self { settled: Units::new(each), ..self }
    }
}

/// `base`, and the characters of some fields over `per`, and the numbers in other fields.
#[derive(Clone, Debug, PartialEq)]
pub struct MeteredCost {
    pub limit: String,
    pub base: u64,
    pub chars: Vec<JsonQuery>,
    pub per: f64,
    pub plus: Vec<JsonQuery>,
    /// In place of `plus`, for a request that has none of its fields.
    pub plus_default: u64,
    pub plus_most: u64,
    /// Where the answer reports the true cost.
    pub actual: Vec<JsonQuery>,
}

impl MeteredCost {
    pub fn by_chars(&self, request: &Payload) -> u64 {
        let chars: usize = self.chars.iter().flat_map(|query| request.all(query)).map(characters).sum();
        (chars as f64 / self.per).ceil() as u64
    }

    pub fn by_fields(&self, request: &Payload) -> u64 {
        request.sum(&self.plus).map_or(self.plus_default, |sum| sum.ceil() as u64).min(self.plus_most)
    }

    pub fn estimate(&self, request: &Payload) -> u64 {
        self.base.saturating_add(self.by_chars(request)).saturating_add(self.by_fields(request))
    }
}

/// Of all the text within a value. An image in base64 is no text, and no vendor charges it as such.
fn characters(value: &Value) -> usize {
    match value {
        Value::String(text) if text.get(..text.len().min(100)).is_some_and(is_data_url) => 0,
        Value::String(text) => text.chars().count(),
        Value::Array(items) => items.iter().map(characters).sum(),
        Value::Object(members) if value["type"] != "base64" => members.values().map(characters).sum(),
        _ => 0,
    }
}

fn is_data_url(start: &str) -> bool {
    start.starts_with("data:") && start.contains(";base64,")
}
