//! A request as the mock reads it. Its body is parsed only if something asks what is in it.

use std::cell::OnceCell;

use http::request::Parts;
use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::model::hash::hash;
use crate::model::payload::{Payload, scalar};
use crate::model::policy::{Echo, MeteredCost, Operation, Policy, RequestCost, Scope};
use crate::model::redact;

#[derive(Debug)]
pub struct RequestContent<'a> {
    pub head: &'a Parts,
    pub body: &'a [u8],
    payload: OnceCell<Payload>,
}

impl<'a> RequestContent<'a> {
    /// For an operation whose costs say nothing of them.
    const CHARS_PER_TOKEN: u64 = 4;
    const OUTPUT_TOKENS: u64 = 1;

    pub const fn new(head: &'a Parts, body: &'a [u8]) -> Self {
        Self { head, body, payload: OnceCell::new() }
    }

    pub fn query(&self) -> &str {
        self.head.uri.query().unwrap_or_default()
    }

    pub fn payload(&self) -> &Payload {
        self.payload.get_or_init(|| Payload::of_request(&self.head.headers, self.query(), self.body))
    }

    pub fn estimate(&self, operation: Option<&Operation>) -> RequestCost {
        let metered = operation.filter(|operation| !operation.metered.is_empty());
        metered.map_or(RequestCost::UNKNOWN, |operation| RequestCost::estimate(&operation.metered, self.payload()))
    }

    /// A number for its method and its path less the ids, where a limit counts by endpoint.
    pub fn endpoint(&self, policy: &Policy) -> u32 {
        let is_needed = policy.limits.iter().any(|limit| limit.scope.contains(&Scope::Operation));
        let route = || redact::route(self.head.uri.path().trim_end_matches('/'), None);
        if is_needed { hash((self.head.method.as_str(), route())) as u32 } else { 0 }
    }

    /// Null for what the request lacks.
    pub fn echo(&self, echo: &Echo, operation: Option<&Operation>) -> Value {
        let value = match echo {
            Echo::Field(query) => self.payload().first(query).cloned(),
            Echo::Path(name) => operation.and_then(|operation| self.in_path(operation, name)),
            Echo::Header(name) => self.head.headers.get(name).and_then(|value| value.to_str().ok()).map(scalar),
        };
        value.unwrap_or_default()
    }

    pub fn in_path(&self, operation: &Operation, name: &str) -> Option<Value> {
        Some(scalar(&percent_decode_str(operation.path_value(name, self.head.uri.path())?).decode_utf8_lossy()))
    }

    /// The tokens in and out, as the operation's costs count them.
    pub fn usage(&self, operation: Option<&Operation>) -> [u64; 2] {
        let costs = operation.map_or(&[][..], |operation| &operation.metered);
        let (input, output) =
            (costs.iter().find(|cost| !cost.chars.is_empty()), costs.iter().find(|cost| !cost.plus.is_empty()));
        let by_length = || (self.body.len() as u64).div_ceil(Self::CHARS_PER_TOKEN);
        [
            input.map_or_else(by_length, |cost| cost.by_chars(self.payload())),
            output.map_or(Self::OUTPUT_TOKENS, |cost: &MeteredCost| cost.by_fields(self.payload())),
        ]
    }
}
