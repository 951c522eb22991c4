//! Which budget of a limit an attempt spends, and how much.

use std::hash::{Hash, Hasher};

use crate::model::attempt::{Attempt, Caller, KeyId};
use crate::model::policy::{Limit, Operation, OperationId, RequestCost, Scope};

/// All that a limiter needs to know of an attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    pub caller: Caller,
    /// `None` for a request that matches no operation.
    pub operation: Option<OperationId>,
    pub cost: RequestCost,
    /// As in [`Attempt::endpoint`].
    pub endpoint: u32,
    /// Its answer's, once that is known.
    pub status: Option<u16>,
}

impl Request {
    /// One whose content is not known, and so costs what its operation usually does.
    pub const fn new(caller: Caller, operation: Option<OperationId>) -> Self {
        Self { caller, operation, cost: RequestCost::UNKNOWN, endpoint: 0, status: None }
    }

    /// As it counts once it has been answered.
    pub const fn settled(self) -> Self {
        Self { cost: RequestCost::of(self.cost.settled), ..self }
    }
}

impl From<&Attempt> for Request {
    fn from(attempt: &Attempt) -> Self {
        let Attempt { caller, operation, endpoint, status, .. } = *attempt;
        Self { caller, operation, cost: RequestCost::of(attempt.units), endpoint, status }
    }
}

/// One budget among those of a limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct BudgetKey {
    /// The key, group or store: each of these lies within the next.
    holder: u32,
    address: u32,
    /// The operation or capability.
    part: u32,
}

impl Hash for BudgetKey {
    /// One word is quicker to hash than three, and every attempt looks up several budgets.
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(u64::from(self.holder ^ self.part.rotate_left(20)) << 32 | u64::from(self.address));
    }
}

impl BudgetKey {
    /// Its key, or the first key of its group or store. The first of all keys, for a budget that all share.
    pub const fn holder(self) -> KeyId {
        KeyId(self.holder)
    }
}

/// A limit's scope and costs, worked out for every operation beforehand.
#[derive(Clone, Debug)]
pub struct Claims {
    holder: Option<Scope>,
    by_address: bool,
    by_endpoint: bool,
    free_statuses: Vec<u16>,
    /// The part and the units: first for a request that matches no operation, then for each that does.
    by_operation: Vec<(u32, u64)>,
    /// By operation: this limit's place among its metered costs. Empty if no operation has it there.
    metered: Vec<Option<usize>>,
}

impl Claims {
    pub fn new(limit: &Limit, operations: &[Operation]) -> Self {
        let has = |scope| limit.scope.contains(&scope);
        let part = |index: usize, operation: &Operation| {
            let first_alike = || operations.iter().position(|other| other.capability == operation.capability);
            if has(Scope::Operation) {
                index + 1
            } else if has(Scope::Capability) && !operation.capability.is_empty() {
                first_alike().unwrap_or(index) + 1
            } else {
                0
            }
        };
        let known = (operations.iter().enumerate())
            .map(|(index, operation)| (part(index, operation) as u32, limit.units(Some(operation))));
        let place =
            |operation: &Operation| operation.metered.iter().position(|cost| cost.limit == limit.declared_name());
        let is_metered = operations.iter().any(|operation| place(operation).is_some());
        Self {
            metered: operations.iter().filter(|_| is_metered).map(place).collect(),
            holder: [Scope::Key, Scope::Group, Scope::Store].into_iter().find(|&scope| has(scope)),
            by_address: has(Scope::Address),
            by_endpoint: has(Scope::Operation),
            free_statuses: limit.free_statuses.clone(),
            by_operation: std::iter::once((0, limit.units(None))).chain(known).collect(),
        }
    }

    /// Whether an operation's units depend on its request.
    pub fn is_metered(&self, operation: OperationId) -> bool {
        self.metered.get(operation.index()).is_some_and(Option::is_some)
    }

    /// For operations that are known only by what each spends. A request that matches none spends one unit.
    pub fn with_units(limit: &Limit, units: impl Iterator<Item = u64>) -> Self {
        let (mut claims, is_apart) = (Self::new(limit, &[]), limit.scope.contains(&Scope::Operation));
        claims.by_operation.extend((1..).zip(units).map(|(part, units)| (if is_apart { part } else { 0 }, units)));
        claims
    }

    /// The budget and the units, or `None` if the limit does not count this request.
    #[inline(always)]
    pub fn of(&self, request: Request) -> Option<(BudgetKey, u64)> {
        let (mut part, units) = self.by_operation[request.operation.map_or(0, |id| id.index() + 1)];
        if units == 0 || self.free_statuses.iter().any(|&free| Some(free) == request.status) {
            return None;
        } else if self.by_endpoint && request.operation.is_none() {
            // The high bit keeps these apart from the operations' numbers.
            part = request.endpoint | 1 << 31;
        }
        let holder = match self.holder {
            Some(Scope::Key) => request.caller.key.0,
            Some(Scope::Group) => request.caller.group,
            Some(_) => request.caller.store,
            None => 0,
        };
        let address = if self.by_address { request.caller.address } else { 0 };
        let own = || request.cost.estimated.get((*self.metered.get(request.operation?.index())?)?);
        Some((BudgetKey { holder, address, part }, own().unwrap_or(units)))
    }
}
