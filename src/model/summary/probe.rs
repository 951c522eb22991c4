//! What a probe did, and how the API's own claims compare with what it found.

use serde::{Deserialize, Serialize};

use crate::model::time::Span;

/// Why a probe ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum ProbeEnd {
    /// No further experiment would tell the remaining candidates apart.
    Settled,
    RequestCap,
    RefusalCap,
    TimeCap,
    /// The API rejected the key, the balance was empty or requests kept failing.
    Stopped,
    Interrupted,
}

/// What an experiment is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Purpose {
    /// One request alone: does it work at all?
    Greet,
    /// As fast as answers come, until refused.
    Burst,
    /// At growing gaps, until admitted.
    Recover,
    /// Wait exactly as told, then try.
    Obey,
    /// All that the known limits allow, to meet a longer one.
    Endure,
    /// As many in flight as were admitted together, and now and then one more.
    Overlap,
    /// The schedule on which the remaining candidates disagree most.
    Separate,
}

impl Purpose {
    pub const fn in_words(self) -> &'static str {
        match self {
            Self::Greet => "try one request",
            Self::Burst => "burst until refused",
            Self::Recover => "wait for room",
            Self::Obey => "test Retry-After",
            Self::Endure => "look for a longer limit",
            Self::Overlap => "tell a concurrency cap from a rate",
            Self::Separate => "separate the candidates",
        }
    }
}

/// One experiment, with the times of its attempts in seconds since the start.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ExperimentSummary {
    pub purpose: Purpose,
    pub admitted_s: Vec<f64>,
    pub refused_s: Vec<f64>,
}

/// How an advertised limit compares with the observed ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum ClaimCheck {
    Confirmed,
    /// The API admitted more than it advertises, or ran out at another figure.
    Differs,
    /// The probe never spent that much.
    NotReached,
    /// It counts tokens, bytes or requests in flight.
    OtherUnit,
}

/// A limit that the API's headers advertise.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Advertised {
    pub limit: u64,
    pub window: Option<Span>,
    pub check: ClaimCheck,
    /// The name of the fitted limit that confirms it.
    pub fitted: Option<String>,
    /// The most attempts that were admitted within one such window.
    pub most_admitted: Option<u64>,
}

/// Whether the waits that refusals announce can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Truthfulness {
    /// No refusal announced a wait.
    Absent,
    Untested,
    Truthful,
    /// An attempt that waited as told was refused again.
    TooShort,
    /// An attempt was admitted over a second before the announced time.
    TooLong,
}

/// The tests of `Retry-After`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct WaitCheck {
    pub verdict: Truthfulness,
    /// Attempts sent at the announced time that were admitted.
    pub kept: u64,
    pub too_short: u64,
    pub too_long: u64,
    /// The worst case, in a sentence.
    pub evidence: Option<String>,
}

/// How a server slowed its answers under load.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct HeldAnswers {
    /// The latency of a request alone, and the median of those that were held.
    pub alone_s: f64,
    pub held_s: f64,
    /// How fast the held requests were answered.
    pub per_second: f64,
}

/// The probe's part of a summary. The limits that it found are under `fit`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ProbeSummary {
    pub ended: ProbeEnd,
    /// With no limit reached: the API admitted this many attempts in a row.
    pub at_least: Option<u64>,
    /// Set if the server held requests back instead of refusing them, or before it did.
    pub slowdown: Option<HeldAnswers>,
    pub advertised: Vec<Advertised>,
    pub retry_after: WaitCheck,
    pub experiments: Vec<ExperimentSummary>,
}
