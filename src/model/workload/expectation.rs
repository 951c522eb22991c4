//! Bounds from a scenario's `[expect]` table.

use std::fmt;

use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

use crate::model::attempt::JobId;
use crate::model::time::Span;

/// A figure of a run that can be bounded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, IntoStaticStr, VariantArray)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub enum Measure {
    /// Attempts that a limit refused.
    Throttled,
    /// Attempts with no complete HTTP answer.
    Errors,
    /// Offered calls that did not succeed.
    Lost,
    /// Requests, retries included: all of them, or those of one operation.
    Requests,
    /// Percentiles of call latency, from the scheduled time to the final answer.
    P50,
    P90,
    P95,
    P99,
    P999,
    Max,
}

impl Measure {
    pub const ALL: &[Self] = Self::VARIANTS;

    pub const fn name(self) -> &'static str {
        self.into_str()
    }

    /// `Some` for the measures of latency, whose bound is a [`Bound::Latency`].
    pub const fn quantile(self) -> Option<f64> {
        match self {
            Self::Throttled | Self::Errors | Self::Lost | Self::Requests => None,
            Self::P50 => Some(0.5),
            Self::P90 => Some(0.9),
            Self::P95 => Some(0.95),
            Self::P99 => Some(0.99),
            Self::P999 => Some(0.999),
            Self::Max => Some(1.0),
        }
    }
}

/// A bound written with no sign is [`Comparison::AtMost`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Comparison {
    Below,
    AtMost,
    AtLeast,
    Above,
}

impl Comparison {
    pub fn holds(self, measured: f64, bound: f64) -> bool {
        match self {
            Self::Below => measured < bound,
            Self::AtMost => measured <= bound,
            Self::AtLeast => measured >= bound,
            Self::Above => measured > bound,
        }
    }

    pub const fn sign(self) -> &'static str {
        match self {
            Self::Below => "<",
            Self::AtMost => "<=",
            Self::AtLeast => ">=",
            Self::Above => ">",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Bound {
    /// From 0 to 100.
    Percent(f64),
    Count(u64),
    Latency(Span),
}

impl fmt::Display for Bound {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Percent(percent) => write!(out, "{percent}%"),
            Self::Count(count) => write!(out, "{count}"),
            Self::Latency(span) => write!(out, "{span}"),
        }
    }
}

/// One bound on one figure.
#[derive(Clone, Debug, PartialEq)]
pub struct Expectation {
    /// `None` is the whole run.
    pub job: Option<JobId>,
    /// The operation whose requests it bounds.
    pub operation: Option<String>,
    /// False for the default bound on `lost`, which holds only where the calls are our own.
    pub is_stated: bool,
    pub measure: Measure,
    pub comparison: Comparison,
    pub bound: Bound,
}

impl Expectation {
    /// The bound on `lost` unless the scenario sets one.
    pub const NOTHING_LOST: Self = Self {
        job: None,
        operation: None,
        is_stated: false,
        measure: Measure::Lost,
        comparison: Comparison::AtMost,
        bound: Bound::Percent(0.0),
    };
}
