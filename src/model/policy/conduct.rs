//! What an API asks of its clients: the rules that they are judged by, and the backoff that it documents.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};

use crate::model::time::Span;

/// A rule of conduct.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    IntoStaticStr,
    VariantArray,
    Display,
)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub enum Rule {
    Budget,
    RetryAfter,
    KeyPause,
    BackoffGrowth,
    Jitter,
    IdempotencyKey,
    FinalError,
    KeySpreading,
    ResumePace,
    LostWork,
    RetryStorm,
}

impl Rule {
    pub const ALL: &[Self] = Self::VARIANTS;

    pub const fn name(self) -> &'static str {
        self.into_str()
    }

    const fn default_level(self) -> Level {
        match self {
            Self::Budget
            | Self::RetryAfter
            | Self::IdempotencyKey
            | Self::FinalError
            | Self::LostWork
            | Self::RetryStorm => Level::Require,
            Self::KeyPause | Self::BackoffGrowth | Self::Jitter | Self::KeySpreading => Level::Advise,
            Self::ResumePace => Level::Off,
        }
    }
}

/// How much a rule matters. Only a required rule changes the exit code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Level {
    Require,
    Advise,
    Off,
}

/// The rules as one API states them.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    /// The levels that differ from the defaults.
    pub levels: BTreeMap<Rule, Level>,
    /// What the vendor asks under a rule, to show beside a failure.
    pub wording: BTreeMap<Rule, String>,
}

impl Rules {
    pub fn level(&self, rule: Rule) -> Level {
        self.levels.get(&rule).copied().unwrap_or(rule.default_level())
    }
}

/// What a refusal holds back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum PauseScope {
    /// Only the refused call.
    Call,
    /// Every call on the refused key.
    Key,
}

/// The documented retry loop, which the compliant client follows: after the nth refusal it waits
/// `max(Retry-After, min(first_wait * 2^(n-1), longest_step))` plus up to `jitter`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Backoff {
    pub attempts: u32,
    pub first_wait: Span,
    pub longest_step: Span,
    pub jitter: Span,
    pub pause: PauseScope,
    /// After a refusal, space the key's attempts evenly at the known limits' rate.
    pub steady_after_refusal: bool,
    /// Told to wait longer than this, the client gives the call up.
    pub patience: Span,
}

impl Backoff {
    /// The least wait after a call's `attempt`th refusal, from 1.
    pub fn step(&self, attempt: u32) -> Span {
        (self.first_wait * (1 << (attempt - 1).min(40))).min(self.longest_step)
    }
}

impl Default for Backoff {
    fn default() -> Self {
        Self {
            attempts: 5,
            first_wait: Span::SECOND,
            longest_step: Span::MINUTE,
            jitter: Span::SECOND,
            pause: PauseScope::Key,
            steady_after_refusal: false,
            patience: Span::HOUR + Span::MINUTE,
        }
    }
}
