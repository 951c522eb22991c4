//! An API's validated rules: its limits, its operations, its answers and the conduct that it asks for.

mod answers;
mod catalog;
mod conduct;
mod limit;
mod metered;
mod operation;
mod pages;
mod reading;
mod wire;

pub use answers::{AnswerValue, Answers, Canned, Echo, Faults, StreamEvent};
pub use catalog::Catalog;
pub use conduct::{Backoff, Level, PauseScope, Rule, Rules};
use http::Method;
pub use limit::{Algorithm, Anchor, CalendarUnit, Cost, Limit, LimitId, Quota, Scope, Stacking};
pub use metered::{MeteredCost, RequestCost, Units};
pub use operation::{Kind, Operation, OperationId, Routes, below_base, split_query};
pub use pages::{Page, PageParameters, PageValue, Pages};
pub use reading::{AnswerPart, Capture, Follow, Login};
pub use wire::{Auth, Dialect, SHOULD_RETRY, Signature, Wire};

use crate::model::time::Span;

/// Two operations that look alike from outside, but that the limits treat differently.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{0} and {1} have the same method and path but count differently, so their requests cannot be told apart here; \
     give each its own `method` or `path`, or a `match` where bodies are seen, or keep one of them"
)]
pub struct SharedRoute(String, String);

/// Everything that is known about one API.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    /// The API's name in reports.
    pub title: String,
    /// In file order, which is the order of a `Stacking::Chain`.
    pub limits: Vec<Limit>,
    pub stacking: Stacking,
    pub operations: Vec<Operation>,
    /// A balance that billed successes spend.
    pub credits: Option<u64>,
    /// Answer time in the mock and in plans.
    pub latency: Span,
    pub wire: Wire,
    pub answers: Answers,
    pub rules: Rules,
    pub backoff: Backoff,
    /// What the vendor does not document and this policy takes as true.
    pub assumptions: Vec<String>,
    /// What to ask the vendor so as to settle the assumptions.
    pub questions: Vec<String>,
}

impl Policy {
    pub fn limit(&self, id: LimitId) -> &Limit {
        &self.limits[id.index()]
    }

    pub fn operation(&self, id: OperationId) -> &Operation {
        &self.operations[id.index()]
    }

    pub fn limit_ids(&self) -> impl Iterator<Item = LimitId> + use<> {
        (0..self.limits.len()).map(LimitId::new)
    }

    pub fn operation_ids(&self) -> impl Iterator<Item = OperationId> + use<> {
        (0..self.operations.len()).map(OperationId::new)
    }

    pub fn operation_named(&self, name: &str) -> Option<OperationId> {
        self.operation_ids().find(|&id| self.operation(id).name == name)
    }

    /// The operations whose method and path lead to another one, each with that other.
    pub fn hidden_operations(&self) -> impl Iterator<Item = (OperationId, OperationId)> {
        let routes = Routes::new(&self.operations);
        self.operation_ids().filter_map(move |id| {
            let Operation { method, path, .. } = self.operation(id);
            let found = routes.find(Some(method.as_ref().unwrap_or(&Method::POST).as_str()), path)?;
            (found != id).then_some((id, found))
        })
    }

    /// For a server, which also has `match` to go by.
    pub fn check_routes(&self) -> Result<(), SharedRoute> {
        let mut distinct = Vec::new();
        for Operation { matches, .. } in &self.operations {
            distinct.extend((!distinct.contains(&matches)).then_some(matches));
        }
        distinct.into_iter().try_for_each(|tests| {
            let operations = self.operations.iter().filter(|operation| operation.matches == *tests).cloned().collect();
            Self { operations, limits: self.limits.clone(), ..Self::default() }.check_logged_routes()
        })
    }

    /// For a log, which knows a request only by its method and path.
    pub fn check_logged_routes(&self) -> Result<(), SharedRoute> {
        let is_by_operation = self.limits.iter().any(|limit| limit.scope.contains(&Scope::Operation));
        let mut pairs = self.hidden_operations().map(|(hidden, found)| (self.operation(hidden), self.operation(found)));
        let differ = |one: &Operation, other: &Operation| {
            is_by_operation
                || (one.kind, one.billed, &one.capability) != (other.kind, other.billed, &other.capability)
                || self.limits.iter().any(|limit| limit.units(Some(one)) != limit.units(Some(other)))
        };
        match pairs.find(|(hidden, found)| hidden.method == found.method && differ(hidden, found)) {
            Some((hidden, found)) => Err(SharedRoute(found.name.clone(), hidden.name.clone())),
            None => Ok(()),
        }
    }

    /// The stated assumptions, and one for the limits whose algorithm is not known.
    pub fn all_assumptions(&self) -> Vec<String> {
        let unknown: Vec<&str> = (self.limits.iter())
            .filter(|limit| matches!(limit.quota, Quota::Rate { algorithm: None, .. }))
            .map(|limit| limit.name.as_str())
            .collect();
        let algorithm =
            (!unknown.is_empty()).then(|| format!("The window algorithm is not known for: {}.", unknown.join(", ")));
        algorithm.into_iter().chain(self.assumptions.iter().cloned()).collect()
    }

    /// Call this after changing a limit's quota.
    pub fn update_copied_limits(&mut self) {
        for place in 1..self.limits.len() {
            if self.limits[place].copy_of.is_some() {
                self.limits[place].quota = self.limits[place - 1].quota.clone();
            }
        }
    }

    /// The limit that the scenario declares, which for a copy is the one before it.
    pub fn declared_limit(&self, id: LimitId) -> LimitId {
        LimitId::new(id.index() - usize::from(self.limit(id).copy_of.is_some()))
    }

    /// The same policy, with `guess` wherever a limit's algorithm is not known.
    pub fn assuming(&self, guess: Algorithm) -> Self {
        let mut policy = self.clone();
        for limit in &mut policy.limits {
            if let Quota::Rate { algorithm, .. } = &mut limit.quota {
                algorithm.get_or_insert(guess);
            }
        }
        policy
    }
}
