//! Whether a program that had to be stopped would break a limit if it kept its pace.

use foldhash::HashMap;

use crate::engine::limiter::{BudgetKey, Claims};
use crate::model::attempt::Attempt;
use crate::model::policy::{LimitId, Policy};
use crate::model::time::{Span, Time};
use crate::model::words::count;

pub struct Projection {
    /// By limit.
    claims: Vec<Claims>,
    watched: Span,
    first: Option<Time>,
    /// The units spent after the first request, and those of them in the second half of the watch.
    spent: HashMap<(LimitId, BudgetKey), [u64; 2]>,
}

impl Projection {
    pub fn new(policy: &Policy, watched: Span) -> Self {
        let claims = policy.limits.iter().map(|limit| Claims::new(limit, &policy.operations)).collect();
        Self { claims, watched, first: None, spent: HashMap::default() }
    }

    pub fn observe(&mut self, attempt: &Attempt) {
        let Some(first) = self.first else { return self.first = Some(attempt.sent) };
        for (limit, claims) in self.claims.iter().enumerate() {
            if let Some((budget, units)) = claims.of(attempt.into()) {
                let [all, late] = self.spent.entry((LimitId::new(limit), budget)).or_default();
                *all += units;
                *late += if (attempt.sent - first) * 2 >= self.watched { units } else { 0 };
            }
        }
    }

    /// Why `budget` cannot pass yet.
    pub fn doubt(&self, policy: &Policy) -> Option<String> {
        let doubts = self.spent.iter().filter_map(|(&(id, _), &[all, late])| {
            let (limit, secs) = (policy.limit(id), self.watched.secs_f64());
            let rate = limit.quota.sustained()?;
            // A window shows within its period, but a bucket can take any time to drain.
            let pace = if self.watched < rate.period() { all as f64 / secs } else { late.saturating_sub(2) as f64 * 2.0 / secs };
            let in_period = pace * rate.period().secs_f64();
            (in_period > rate.count() as f64).then(|| {
                format!(
                    "at the pace of these {}, it would spend {} where the limit `{}` allows {}; watch it for longer, with --run-for {}",
                    self.watched.in_words(),
                    count(in_period as u64),
                    limit.name,
                    limit.quota,
                    (rate.period() * 2).max(self.watched * 4)
                )
            })
        });
        doubts.min()
    }
}
