//! `budget`: the client sends nothing that a limit refuses.

use super::ledger::{EvidenceNames, Grounds, Ledger};
use crate::engine::limiter::Limiter;
use crate::model::attempt::Attempt;
use crate::model::outcome::Outcome;
use crate::model::policy::{Limit, LimitId, Operation, Policy};
use crate::model::time::Time;

pub struct BudgetRule {
    /// A breach names the limit that refused, where that is known.
    ledger: Ledger<Option<LimitId>>,
    /// Each limit that counts only some kinds, and its budgets as they would be if it counted unlisted requests too.
    if_counted: Vec<(Limit, Limiter)>,
    has_unlisted: bool,
    now: Time,
}

impl BudgetRule {
    pub fn new(policy: &Policy) -> Self {
        let widened = |limit: &Limit| {
            let limits =
                vec![Limit { kinds: None, methods: Vec::new(), operations: Vec::new(), block: None, ..limit.clone() }];
            (
                limit.clone(),
                Limiter::new(&Policy { limits, operations: policy.operations.clone(), ..Policy::default() }),
            )
        };
        let by_kind = policy.limits.iter().filter(|limit| limit.is_selective() && limit.quota.sustained().is_some());
        Self {
            ledger: Ledger::default(),
            if_counted: by_kind.map(widened).collect(),
            has_unlisted: false,
            now: Time::EPOCH,
        }
    }

    pub fn observe(&mut self, attempt: &Attempt, operation: Option<&Operation>) {
        match attempt.outcome {
            _ if attempt.drilled => {}
            Outcome::Refused => self.ledger.broken_preferring(attempt, attempt.limit, Option::is_some),
            Outcome::Error(_) => {}
            Outcome::Success | Outcome::Exhausted | Outcome::Failed => {
                self.ledger.held();
                // Our own generator, the one source that knows its lag, sends no unlisted request.
                if attempt.lag.is_none() && !self.ledger.is_in_doubt() {
                    self.count_as_any_kind(attempt, operation);
                }
            }
        }
    }

    fn count_as_any_kind(&mut self, attempt: &Attempt, operation: Option<&Operation>) {
        self.now = self.now.max(attempt.sent);
        self.has_unlisted |= operation.is_none();
        for (limit, limiter) in &mut self.if_counted {
            let may_count = operation.is_none() || limit.units(operation) > 0;
            if may_count && limiter.attempt(self.now, attempt.into()).is_err() && self.has_unlisted {
                let why = "a limit on one kind of operation is broken here if the requests that match no operation are of that kind; list them under [api.operations]";
                self.ledger.suspect(attempt, why);
            }
        }
    }

    pub fn grounds(&self, labels: &EvidenceNames<'_>) -> Grounds {
        self.ledger.grounds(labels, "no request was answered", |limit| match limit.map(|id| labels.policy.limit(id)) {
            Some(limit) => format!("refused by the limit `{}` ({})", limit.name, limit.quota),
            None => "refused".to_owned(),
        })
    }
}
