//! How the API looks on the wire: where the key goes, and what its answers mean.

use http::{HeaderMap, HeaderName, header};
use serde::{Deserialize, Serialize};

use super::Catalog;
use crate::model::outcome::Outcome;
use crate::model::payload::decoded;
use crate::model::time::Span;

/// In which OpenAI, Anthropic and Stripe say whether a request is worth sending again.
pub const SHOULD_RETRY: [&str; 2] = ["x-should-retry", "stripe-should-retry"];

/// The header that carries a key's secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Auth {
    pub header: HeaderName,
    /// What stands before the secret, such as `Bearer `.
    pub prefix: String,
}

impl Auth {
    /// The header's value for a key, marked as sensitive. `None` if a header cannot hold it.
    pub fn value(&self, token: &str) -> Option<http::HeaderValue> {
        let mut value = http::HeaderValue::from_str(&[&self.prefix, token].concat()).ok()?;
        value.set_sensitive(true);
        Some(value)
    }

    /// The key in a header's value. APIs take one key under several schemes, as GitHub does `Bearer` and `token`.
    pub fn token<'a>(&self, value: &'a [u8]) -> &'a [u8] {
        let after = |prefix: &str| {
            let (start, rest) = value.split_at_checked(prefix.len())?;
            start.eq_ignore_ascii_case(prefix.as_bytes()).then_some(rest)
        };
        let others = ["Bearer ", "token "].into_iter().filter(|_| self.header == header::AUTHORIZATION);
        let prefixes = Some(self.prefix.as_str()).filter(|prefix| !prefix.is_empty()).into_iter().chain(others);
        prefixes.filter_map(after).next().unwrap_or(value).trim_ascii()
    }
}

/// The family of rate-limit headers that the mock writes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Dialect {
    /// No header at all, not even `Retry-After`.
    None,
    /// `Retry-After` alone.
    #[default]
    RetryAfter,
    /// `RateLimit-Limit`, `-Remaining` and `-Reset` in seconds from now.
    Ratelimit,
    /// `RateLimit: limit=10, remaining=0, reset=1`, with `RateLimit-Policy`.
    #[serde(rename = "draft-7")]
    Draft7,
    /// `RateLimit: "name";r=0;t=1`, with `RateLimit-Policy`.
    #[serde(rename = "draft-10")]
    Draft10,
    /// `X-RateLimit-Limit`, `-Remaining`, `-Used` and `-Reset` in epoch seconds, for the first limit.
    XRatelimit,
    /// `X-Shopify-Shop-Api-Call-Limit: used/size`, and `Retry-After: 2.0`.
    Shopify,
    /// `x-ratelimit-{limit,remaining,reset}-NAME`, with resets like `6m0s`.
    Openai,
    /// `anthropic-ratelimit-NAME-{limit,remaining,reset}`, with resets in RFC 3339.
    Anthropic,
}

/// Recognises a kind of answer. Every part that is given must match.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Signature {
    pub status: Option<u16>,
    /// A header that must be present and, if a value is given, have it.
    pub header: Option<(HeaderName, Option<String>)>,
    /// Text that the body must contain.
    pub body: Option<String>,
}

impl Signature {
    pub const fn status(status: u16) -> Self {
        Self { status: Some(status), header: None, body: None }
    }

    fn matches(&self, status: u16, headers: &HeaderMap, body: &[u8]) -> bool {
        let has_header = |(name, wanted): &(HeaderName, Option<String>)| {
            (headers.get_all(name).iter()).any(|value| {
                wanted.as_ref().is_none_or(|wanted| value.as_bytes().eq_ignore_ascii_case(wanted.as_bytes()))
            })
        };
        self.status.is_none_or(|own| own == status)
            && self.header.as_ref().is_none_or(has_header)
            && (self.body.as_ref()).is_none_or(|text| memchr::memmem::find(body, text.as_bytes()).is_some())
    }
}

/// The API's conventions on the wire.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wire {
    pub auth: Auth,
    /// The status of a refusal, unless its limit has one of its own.
    pub status: u16,
    /// The statuses that limits have of their own.
    pub other_statuses: Vec<u16>,
    pub dialect: Dialect,
    /// What else marks a refusal. One that names a refusal's status narrows it.
    pub refusals: Vec<Signature>,
    /// What marks an answer that waiting cannot clear, besides a 402. These come before `refusals`.
    pub finals: Vec<Signature>,
    /// What marks a failure of one call alone, such as a declined card, whatever else it looks like.
    pub failures: Vec<Signature>,
    /// The wait that the vendor asks for when a refusal announces none.
    pub default_wait: Option<Span>,
    pub catalog: Option<Catalog>,
}

impl Default for Wire {
    fn default() -> Self {
        Self {
            auth: Auth { header: header::AUTHORIZATION, prefix: "Bearer ".to_owned() },
            status: 429,
            other_statuses: Vec::new(),
            dialect: Dialect::default(),
            refusals: Vec::new(),
            finals: Vec::new(),
            failures: Vec::new(),
            default_wait: None,
            catalog: None,
        }
    }
}

impl Wire {
    /// What a complete answer means.
    pub fn classify(&self, status: u16, headers: &HeaderMap, body: &[u8]) -> Outcome {
        let has_signatures = !(self.failures.is_empty() && self.finals.is_empty() && self.refusals.is_empty());
        if status == 200 && !has_signatures {
            return Outcome::Success;
        }
        let body = &*if self.reads_bodies() { decoded(headers, body) } else { body.into() };
        let any = |signatures: &[Signature]| signatures.iter().any(|one| one.matches(status, headers, body));
        let says = |word: &str| {
            let mut values = SHOULD_RETRY.into_iter().filter_map(|name| headers.get(name));
            values.any(|value| value.as_bytes().trim_ascii().eq_ignore_ascii_case(word.as_bytes()))
        };
        if any(&self.failures) {
            Outcome::Failed
        } else if any(&self.finals) {
            Outcome::Exhausted
        } else if any(&self.refusals) || self.is_refusal_alone(status) {
            match says("false") {
                false => Outcome::Refused,
                true if self.final_refusal_statuses().contains(&status) => Outcome::Exhausted,
                // As final, it would be taken for an empty balance and stop a whole run.
                true => Outcome::Failed,
            }
        } else if matches!(status, 429 | 503 | 529) && says("true") {
            // After any other error the request may have been applied.
            Outcome::Refused
        } else {
            match status {
                402 => Outcome::Exhausted,
                200..=299 | 304 => Outcome::Success,
                _ => Outcome::Failed,
            }
        }
    }

    /// The statuses with which a final answer can only be a refusal that is not to be retried. It ends one call,
    /// where an empty balance ends them all.
    pub fn final_refusal_statuses(&self) -> Vec<u16> {
        let of_refusals = self.refusals.iter().filter_map(|signature| signature.status).chain([self.status]);
        let is_balance =
            |status| status == 402 || self.finals.iter().any(|one| one.status.is_none_or(|own| own == status));
        of_refusals
            .chain(self.other_statuses.iter().copied())
            .filter(|&status| status >= 400 && !is_balance(status))
            .collect()
    }

    pub fn signatures(&self) -> impl Iterator<Item = &Signature> {
        self.refusals.iter().chain(&self.finals).chain(&self.failures)
    }

    /// Whether a status marks a refusal with no signature to narrow it. A signature that names no status narrows
    /// any but 429, which has no other meaning.
    pub fn is_refusal_alone(&self, status: u16) -> bool {
        let narrows = |signature: &Signature| signature.status.map_or(status != 429, |own| own == status);
        (status == self.status || self.other_statuses.contains(&status))
            && status >= 300
            && !self.refusals.iter().any(narrows)
    }

    /// Whether [`Wire::classify`] needs the body of an answer with this status.
    pub fn reads_body_of(&self, status: u16) -> bool {
        self.signatures().any(|signature| signature.body.is_some() && signature.status.is_none_or(|own| own == status))
    }

    /// Enough of a body to tell a refusal by.
    pub const TELLING_BYTES: usize = 64 << 10;

    /// Whether [`Wire::classify`] needs the body.
    pub fn reads_bodies(&self) -> bool {
        self.signatures().any(|signature| signature.body.is_some())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_body(status: u16, text: &str) -> Signature {
        Signature { body: Some(text.to_owned()), ..Signature::status(status) }
    }

    #[test]
    fn a_refusal_can_hide_in_a_403_or_a_200() {
        let refusals = vec![with_body(403, "secondary rate limit"), with_body(200, "THROTTLED")];
        let wire = Wire { refusals, ..Wire::default() };
        let classify = |status, body: &str| wire.classify(status, &HeaderMap::new(), body.as_bytes());
        assert_eq!(classify(403, "You have exceeded a secondary rate limit"), Outcome::Refused);
        assert_eq!(classify(403, "Must have admin rights"), Outcome::Failed);
        assert_eq!(classify(200, r#"{"code":"THROTTLED"}"#), Outcome::Refused);
        assert_eq!(classify(200, "{}"), Outcome::Success);
        assert_eq!(classify(429, ""), Outcome::Refused);
    }

    #[test]
    fn a_signature_narrows_only_its_own_status() {
        let wire =
            Wire { status: 403, other_statuses: vec![503], refusals: vec![with_body(403, "slow")], ..Wire::default() };
        let plain = [403, 503].map(|status| wire.classify(status, &HeaderMap::new(), b""));
        assert_eq!(plain, [Outcome::Failed, Outcome::Refused]);
    }

    #[test]
    fn the_server_can_say_whether_to_retry() {
        let classify = |(status, word): (u16, &str)| {
            let headers = [(HeaderName::from_static("x-should-retry"), word.parse().unwrap())].into_iter().collect();
            Wire::default().classify(status, &headers, b"").name()
        };
        let answers = [(429, "false"), (529, "True"), (500, "true"), (400, "false"), (200, "true")];
        assert_eq!(answers.map(classify), ["exhausted", "refused", "failed", "failed", "success"]);
    }

    #[test]
    fn a_402_can_be_one_calls_failure() {
        let wire = Wire { failures: vec![Signature::status(402)], ..Wire::default() };
        assert_eq!(wire.classify(402, &HeaderMap::new(), b""), Outcome::Failed);
    }

    #[test]
    fn a_key_is_the_same_under_each_scheme() {
        for value in ["Bearer k1", "token k1", "TOKEN  k1", "k1"] {
            assert_eq!(Wire::default().auth.token(value.as_bytes()), b"k1", "{value}");
        }
    }

    #[test]
    fn a_429_can_be_final() {
        let wire = Wire { finals: vec![with_body(429, "insufficient_quota")], ..Wire::default() };
        assert_eq!(wire.classify(429, &HeaderMap::new(), b"insufficient_quota"), Outcome::Exhausted);
        assert_eq!(wire.classify(429, &HeaderMap::new(), b"slow down"), Outcome::Refused);
    }
}
