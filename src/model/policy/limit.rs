//! One limit: how much it allows, what it counts and whose budget that spends.

use std::fmt;

use http::Method;
use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

use super::{Kind, Operation};
use crate::model::time::{Rate, Span};

/// A limit's place in [`super::Policy::limits`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LimitId(u16);

impl LimitId {
    pub const fn new(index: usize) -> Self {
        Self(index as u16)
    }

    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

/// How a limit with a rate counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, IntoStaticStr)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub enum Algorithm {
    TokenBucket,
    FixedWindow,
    SlidingLog,
    SlidingCounter,
}

impl Algorithm {
    pub const fn name(self) -> &'static str {
        self.into_str()
    }
}

/// Where a window starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Anchor {
    #[default]
    FirstRequest,
    Clock,
}

/// How several limits combine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Stacking {
    /// A refused attempt spends nothing.
    #[default]
    Atomic,
    /// In file order, stopping at the first refusal; earlier limits keep the count.
    Chain,
    /// Every limit decides and counts for itself.
    Independent,
}

/// One part of what identifies a budget under a limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Scope {
    Key,
    Group,
    Capability,
    Store,
    Address,
    Operation,
    // Alone, it makes one budget that every caller shares.
    Everyone,
}

/// The period of a quota that resets on the calendar.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum CalendarUnit {
    Hour,
    Day,
    Month,
}

/// How much a limit allows.
#[derive(Clone, Debug, PartialEq)]
pub enum Quota {
    Rate {
        rate: Rate,
        /// `None` means not known: the limiter then counts as a sliding log.
        algorithm: Option<Algorithm>,
        /// A bucket's size, if it is not the rate's count.
        burst: Option<u64>,
        anchor: Anchor,
        /// How long after the clock's the periods start, under `Anchor::Clock`. Less than the period.
        offset: Span,
        /// A bucket gets the rate's count all at once, each period.
        is_stepped: bool,
    },
    /// `count` in each hour, day or month of a time zone.
    Calendar { count: u64, unit: CalendarUnit, zone: jiff::tz::TimeZone },
    /// At most `most` in flight.
    Concurrent { most: u64 },
}

impl Quota {
    /// A rate with its default burst and anchor.
    pub const fn rate(rate: Rate, algorithm: Option<Algorithm>) -> Self {
        Self::Rate { rate, algorithm, burst: None, anchor: Anchor::FirstRequest, offset: Span::ZERO, is_stepped: false }
    }

    /// The most that an unspent budget admits at once: its ceiling.
    pub fn capacity(&self) -> u64 {
        match *self {
            Self::Rate { algorithm: Some(Algorithm::TokenBucket), burst: Some(burst), .. } => burst,
            Self::Rate { rate, .. } => rate.count(),
            Self::Calendar { count, .. } => count,
            Self::Concurrent { most } => most,
        }
    }

    /// What it allows in the long run, a month counting as 30 days. A concurrency limit has no rate.
    pub fn sustained(&self) -> Option<Rate> {
        match *self {
            Self::Rate { rate, .. } => Some(rate),
            Self::Calendar { count, unit: CalendarUnit::Hour, .. } => Rate::new(count, Span::HOUR),
            Self::Calendar { count, unit: CalendarUnit::Day, .. } => Rate::new(count, Span::DAY),
            Self::Calendar { count, unit: CalendarUnit::Month, .. } => Rate::new(count, Span::DAY * 30),
            Self::Concurrent { .. } => None,
        }
    }
}

impl fmt::Display for Quota {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rate { rate, .. } if self.capacity() == rate.count() => write!(out, "{rate}"),
            Self::Rate { rate, .. } => write!(out, "{rate}, burst {}", self.capacity()),
            Self::Calendar { count, unit: CalendarUnit::Hour, .. } => write!(out, "{count} a clock hour"),
            Self::Calendar { count, unit: CalendarUnit::Day, .. } => write!(out, "{count} a calendar day"),
            Self::Calendar { count, unit: CalendarUnit::Month, .. } => write!(out, "{count} a calendar month"),
            Self::Concurrent { most } => write!(out, "{most} in flight"),
        }
    }
}

/// What an attempt costs under a limit, by its kind. An operation's own `costs` come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cost {
    pub read: u64,
    pub write: u64,
    pub delete: u64,
}

impl Cost {
    pub const fn flat(units: u64) -> Self {
        Self { read: units, write: units, delete: units }
    }
}

/// A rule that the API enforces.
#[derive(Clone, Debug, PartialEq)]
pub struct Limit {
    pub name: String,
    pub quota: Quota,
    /// The kinds that it counts; `None` is all, requests of no known kind included.
    pub kinds: Option<Vec<Kind>>,
    /// The methods and the operations, by name, that it counts; an empty list is all.
    pub methods: Vec<Method>,
    pub operations: Vec<String>,
    pub billed_only: bool,
    pub cost: Cost,
    pub scope: Vec<Scope>,
    /// Under a chain or independent stacking, it also counts the attempts that it refuses.
    pub counts_refused: bool,
    /// A lock-out from the first refusal.
    pub block: Option<Span>,
    /// A fixed wait to announce in place of the true one.
    pub retry_after: Option<Span>,
    /// An answer with one of these spends nothing.
    pub free_statuses: Vec<u16>,
    /// Its name in `X-RateLimit-Resource`. Its refusal announces only its reset.
    pub resource: Option<String>,
    /// The limit before it, whose quota it has and with which it is raised.
    pub copy_of: Option<String>,
}

impl Limit {
    /// A limit on every attempt of each key.
    pub fn new(name: impl Into<String>, quota: Quota) -> Self {
        Self {
            name: name.into(),
            quota,
            kinds: None,
            methods: Vec::new(),
            operations: Vec::new(),
            billed_only: false,
            cost: Cost::flat(1),
            scope: vec![Scope::Key],
            counts_refused: false,
            block: None,
            retry_after: None,
            free_statuses: Vec::new(),
            resource: None,
            copy_of: None,
        }
    }

    /// Whether it counts only some kinds, methods or operations.
    pub const fn is_selective(&self) -> bool {
        self.kinds.is_some() || !self.methods.is_empty() || !self.operations.is_empty()
    }

    fn selects(&self, operation: &Operation) -> bool {
        self.kinds.as_ref().is_none_or(|kinds| kinds.contains(&operation.kind))
            && (self.methods.is_empty() || self.methods.contains(operation.method.as_ref().unwrap_or(&Method::POST)))
            && (self.operations.is_empty() || self.operations.contains(&operation.name))
    }

    /// The same quota again, for all that one key spends. `None` if a key has only one of its budgets anyway.
    pub fn for_each_key(&self, operations: &[Operation]) -> Option<Self> {
        let by_capability =
            self.scope.contains(&Scope::Capability) && operations.iter().any(|one| !one.capability.is_empty());
        (by_capability || self.scope.contains(&Scope::Operation)).then(|| Self {
            name: format!("{}-total", self.name),
            scope: vec![Scope::Key],
            copy_of: Some(self.name.clone()),
            ..self.clone()
        })
    }

    /// The name that operations' costs and the mock's answers know it by.
    pub fn declared_name(&self) -> &str {
        self.copy_of.as_deref().unwrap_or(&self.name)
    }

    /// The units that one attempt spends, or zero if the limit does not count it.
    /// A request that matches no operation spends only limits that are not selective, as a billed read.
    pub fn units(&self, operation: Option<&Operation>) -> u64 {
        let Some(operation) = operation else {
            return if self.is_selective() { 0 } else { self.cost.read };
        };
        if operation.exempt || !self.selects(operation) || (self.billed_only && !operation.billed) {
            return 0;
        }
        let own = operation.costs.iter().find(|(limit, _)| limit == self.declared_name());
        own.map_or_else(
            || match operation.kind {
                Kind::Read => self.cost.read,
                Kind::Write => self.cost.write,
                Kind::Delete => self.cost.delete,
            },
            |&(_, units)| units,
        )
    }
}
