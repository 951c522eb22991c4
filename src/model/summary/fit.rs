//! The limits that were fitted to some traffic, and how sure that is.

use std::fmt;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::model::policy::{Algorithm, Anchor, Stacking};
use crate::model::time::{Rate, Span};
use crate::model::words::listed;

/// How well the best policy fits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum FitQuality {
    /// It predicts nearly every outcome.
    Close,
    /// It predicts most. Traffic may be missing, or a limit may be of a kind that is not tried.
    Rough,
    NothingFits,
    /// Nothing was refused.
    NoLimitSeen,
}

/// Who spends one budget together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Sharing {
    Key,
    Address,
    Everyone,
}

/// One fitted limit. Each range spans the values that were tried and fit about as well.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct FittedLimit {
    pub name: String,
    /// A limit on requests in flight has no algorithm and no rate.
    pub algorithm: Option<Algorithm>,
    pub rate: Option<Rate>,
    /// The most in flight.
    pub concurrent: Option<u64>,
    /// A bucket's size.
    pub burst: Option<u64>,
    #[serde(default)]
    pub refills_in_steps: bool,
    /// Where windows start, for the algorithms that have a choice.
    pub anchor: Option<Anchor>,
    /// How long after the clock's the periods start.
    pub offset: Option<Span>,
    pub sharing: Sharing,
    /// Each operation has a budget of its own.
    #[serde(default)]
    pub per_operation: bool,
    /// The methods or the operations that it counts, if not all.
    #[serde(default)]
    pub methods: Vec<String>,
    #[serde(default)]
    pub operations: Vec<String>,
    /// The operations that spend more than one unit.
    #[serde(default)]
    pub costs: IndexMap<String, u64>,
    pub counts_refused: bool,
    /// A lock-out from the first refusal.
    pub block: Option<Span>,
    /// The range of what an unspent budget admits at once.
    pub at_once: [u64; 2],
    /// The range of the sustained rate.
    pub per_second: [f64; 2],
    /// The range of the window, or of the time that an empty bucket takes to fill.
    pub window_s: [f64; 2],
}

impl FittedLimit {
    /// What an unspent budget admits at once.
    pub fn capacity(&self) -> u64 {
        self.burst.or(self.rate.map(Rate::count)).or(self.concurrent).unwrap_or(0)
    }

    /// Whether the other values that fit as well are all within about a twentieth, or one request.
    pub fn is_narrow(&self) -> bool {
        let ([least, most], [slowest, fastest]) = (self.at_once, self.per_second);
        most <= least + 1 + least / 20 && fastest <= slowest * 1.06
    }

    /// Its rate, or the most in flight.
    pub fn allowance(&self) -> String {
        self.rate.map_or_else(|| format!("{} in flight", self.capacity()), |rate| rate.to_string())
    }
}

impl fmt::Display for FittedLimit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counted = [&self.methods[..], &self.operations].concat();
        let details = [
            Some(self.algorithm.map_or("concurrency cap", Algorithm::name).replace('-', " ")),
            self.burst.map(|burst| format!("burst {burst}")),
            self.refills_in_steps.then(|| "refilled in steps".to_owned()),
            (self.offset.map(|offset| format!("{} after the clock", offset.in_words())))
                .or((self.anchor == Some(Anchor::Clock)).then(|| "on the clock".to_owned())),
            (!counted.is_empty()).then(|| format!("only {}", listed(counted, 3))),
            (!self.costs.is_empty())
                .then(|| listed(self.costs.iter().map(|(name, units)| format!("{name} costs {units}")), 3)),
            self.per_operation.then(|| "per route".to_owned()),
            (self.sharing == Sharing::Address).then(|| "per address".to_owned()),
            (self.sharing == Sharing::Everyone).then(|| "shared by all keys".to_owned()),
            self.counts_refused.then(|| "refusals count".to_owned()),
            self.block.map(|block| format!("locks out for {block}")),
        ];
        write!(out, "{} ({})", self.allowance(), details.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}

/// A policy that fits, and the outcomes that it gets wrong.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct FittedPolicy {
    pub stacking: Stacking,
    pub limits: Vec<FittedLimit>,
    /// Refusals for which it has room.
    pub unexplained: u64,
    /// Successes that it refuses.
    pub contradicted: u64,
}

impl fmt::Display for FittedPolicy {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let joint = if self.stacking == Stacking::Chain { " then " } else { " and " };
        out.write_str(&self.limits.iter().map(FittedLimit::to_string).collect::<Vec<_>>().join(joint))
    }
}

/// What fitting found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct FitSummary {
    pub quality: FitQuality,
    /// The attempts that were weighed.
    pub attempts: u64,
    pub refusals: u64,
    /// From the first attempt to the last: no longer window could have been seen.
    pub span_s: f64,
    /// The commonest status of a refusal.
    pub status: u16,
    /// `None` if nothing was refused or nothing fits.
    pub best: Option<FittedPolicy>,
    /// Policies with other algorithms that fit about as well.
    pub rivals: Vec<FittedPolicy>,
    /// What the traffic leaves open.
    pub notes: Vec<String>,
    /// With no close fit: no key was refused before it had been admitted this much, in the period before.
    pub safe_rate: Option<Rate>,
    /// With no refusals: another status whose answers a limit accounts for.
    pub likely_status: Option<u16>,
}

impl FitSummary {
    /// Whether one policy fits closely, and no other does.
    pub fn is_settled(&self) -> bool {
        let is_narrow = self.best.iter().flat_map(|best| &best.limits).all(FittedLimit::is_narrow);
        self.quality == FitQuality::Close && self.rivals.is_empty() && is_narrow
    }

    /// The answer in a sentence.
    pub fn headline(&self) -> String {
        let (attempts, refusals) = (self.attempts, self.refusals);
        match (&self.best, self.likely_status) {
            (Some(best), _) if self.quality == FitQuality::Rough => format!("The limits are roughly {best}."),
            (Some(best), _) if !self.is_settled() => format!("The best of several fits is {best}."),
            (Some(best), _) => format!("The traffic fits {best}."),
            (None, Some(status)) => format!("The answers with status {status} behave as a limiter's refusals."),
            _ if refusals == 0 => format!("No limit seen: none of {attempts} attempts was refused."),
            _ if refusals == attempts => format!("Nothing fits: all {attempts} attempts were refused."),
            _ if refusals == 1 => {
                format!("Nothing fits: one refusal in {attempts} attempts is too few to test a limit.")
            }
            _ => format!("Nothing fits: no limit that was tried explains the {refusals} refusals."),
        }
    }

    /// What to do about it.
    pub fn next_step(&self) -> Option<String> {
        match (self.likely_status, self.safe_rate, &self.best) {
            (Some(status), ..) => Some(format!("pass `--status {status}`.")),
            (_, Some(rate), _) => Some(format!("stay under {rate}, evenly spaced: no key was refused below that.")),
            (.., Some(_)) => {
                Some("give this report's `api.toml` to `quotabench pace`, or add jobs to it for `plan`.".to_owned())
            }
            _ => None,
        }
    }

    /// How many outcomes the best fit predicts.
    pub fn agreement(&self) -> String {
        let (unexplained, contradicted) =
            self.best.as_ref().map_or((self.refusals, 0), |best| (best.unexplained, best.contradicted));
        let successes = self.attempts - self.refusals;
        format!(
            "The fit explains {} of {} refusals and allows {} of {successes} admitted attempts.",
            self.refusals - unexplained,
            self.refusals,
            successes - contradicted
        )
    }

    /// The longest window that could have been seen.
    pub fn reach(&self) -> String {
        let span = Span::from_secs_f64(self.span_s).in_words();
        format!(
            "The traffic lasted {span}: a window longer than that, or a limit that it never reached, does not show."
        )
    }
}
