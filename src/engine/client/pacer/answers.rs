//! What the pacer makes of a real server's answers.
//!
//! Headers round their resets up, so they are followed only where they show more use than our own account does.

use http::HeaderMap;
use smallvec::SmallVec;

use super::{AnnouncedRoom, PacedLimit, Pacer, PacingMeter, Slowdown};
use crate::engine::headers::{Hint, hints};
use crate::engine::limiter::{BudgetKey, Meter, Request};
use crate::model::attempt::Attempt;
use crate::model::outcome::Outcome;
use crate::model::policy::{Algorithm, Limit, Quota, Scope};
use crate::model::time::{Span, Time};

pub(super) const UNLIMITED: u64 = u64::MAX / 2;

/// It holds nothing back by itself. It is kept by operation, since such a limit may well be that of one route.
pub(super) fn unlisted_limit() -> Limit {
    Limit { scope: vec![Scope::Key, Scope::Operation], ..Limit::new("", Quota::Concurrent { most: UNLIMITED }) }
}

impl PacedLimit {
    fn is_described_by(&self, hint: &Hint) -> bool {
        let rate = self.quota.sustained();
        let is_same_window = |window: Span| rate.is_some_and(|rate| rate.period().ceil_secs() == window.ceil_secs());
        hint.limit == Some(self.quota.capacity()) && hint.window.is_none_or(is_same_window)
    }

    fn own_use(&self, key: BudgetKey, sent: Time) -> u64 {
        self.budgets.get(&key).map_or(0, |budget| budget.guard.used(sent) + budget.in_flight)
    }

    fn allow(&mut self, key: BudgetKey, attempt: &Attempt, remaining: u64, reset: Span, patience: Span) {
        let newer = AnnouncedRoom::new(remaining, attempt.answered, attempt.answered + reset, patience);
        let allowance = &mut self.budget(key).extras.get_or_insert_default().allowance;
        *allowance = Some(allowance.map_or(newer, |older| older.updated(newer, attempt.sent)));
    }

    /// Says whether the server's count is now followed.
    fn follow(
        &mut self,
        key: BudgetKey,
        attempt: &Attempt,
        remaining: u64,
        reset: Option<Span>,
        patience: Span,
    ) -> bool {
        let Some(period) = self.quota.sustained().map(|rate| rate.period()) else { return false };
        let algorithm = if let Quota::Rate { algorithm, .. } = self.quota { algorithm } else { None };
        let used = self.quota.capacity().saturating_sub(remaining);
        let foreign = used.saturating_sub(self.own_use(key, attempt.sent));
        let (now, budget) = (attempt.answered, self.budget(key));
        if algorithm == Some(Algorithm::TokenBucket) {
            if foreign > 0 {
                // Both counts are rounded up, so ours may be nearly a unit too high.
                let own = budget.guard.used(now) + budget.in_flight;
                budget.guard.charge(now, (used + 1).saturating_sub(own));
            }
            return false;
        }
        if foreign > 0 || attempt.outcome == Outcome::Refused {
            budget.extras.get_or_insert_default().shared_until = now + period * 10;
        }
        let is_shared = budget.extras.as_ref().is_some_and(|extras| now < extras.shared_until);
        if is_shared {
            // A month can be longer than its 30 days.
            let longest = if matches!(self.quota, Quota::Calendar { .. }) { period * 2 } else { period };
            self.allow(key, attempt, remaining, reset.unwrap_or(period).min(longest), patience);
        }
        is_shared
    }
}

impl Pacer {
    /// Learns from an attempt that [`Pacer::hold`] let go, once its answer has been counted.
    pub fn heard(&mut self, request: Request, attempt: &Attempt, headers: Option<&HeaderMap>) {
        let hints = headers.map(|headers| hints(headers, attempt.answered)).unwrap_or_default();
        if attempt.outcome == Outcome::Success && self.announces != Some(true) {
            self.announces = Some(hints.iter().any(|hint| hint.remaining.is_some()));
        }
        self.forget_what_is_over(request, attempt);
        let is_explained = !hints.is_empty() && self.follow(request, attempt, &hints);
        if attempt.outcome == Outcome::Refused && !is_explained {
            self.slow_down(request, attempt);
        }
    }

    fn forget_what_is_over(&mut self, request: Request, attempt: &Attempt) {
        for limit in &mut self.limits {
            let Some(budget) = limit.claims.of(request).and_then(|(key, _)| limit.budgets.get_mut(&key)) else {
                continue;
            };
            let Some(extras) = &mut budget.extras else { continue };
            if extras.allowance.take_if(|allowance| allowance.is_over(attempt.sent)).is_some() {
                budget.kept_until = budget.kept_until.min(attempt.answered);
            }
            let over = extras.slowdown.take_if(|slowdown| slowdown.is_over(attempt.answered));
            if over.is_some_and(|slowdown| slowdown.is_holding(attempt.answered))
                && let PacingMeter::Meter(bucket @ Meter::TokenBucket(_)) = &mut budget.guard
            {
                // Our bucket has filled meanwhile, and the server's may not have.
                bucket.charge(attempt.answered, limit.quota.capacity());
            }
            if let Some(slowdown) = extras.slowdown.as_mut().filter(|_| attempt.outcome.was_admitted()) {
                slowdown.admitted(attempt.sent);
            }
            if extras.is_empty(attempt.answered) {
                budget.extras = None;
            }
        }
    }

    /// Says whether a count that is now followed has run out.
    fn follow(&mut self, request: Request, attempt: &Attempt, hints: &[Hint]) -> bool {
        let (mut has_run_out, mut unlisted) = (false, SmallVec::<[(u64, Span); 2]>::new());
        for (hint, remaining) in hints.iter().filter_map(|hint| Some((hint, hint.remaining?))) {
            let described = self.limits[..self.listed].iter_mut().filter(|limit| limit.is_described_by(hint));
            let claimed = described.filter_map(|limit| Some((limit.claims.of(request)?, limit)));
            // Of two limits of one size, it is taken for the one that it contradicts least.
            let likeliest = claimed.max_by_key(|((key, _), limit)| {
                let longest = limit.quota.sustained().map(|rate| rate.period() * 2 + Span::SECOND);
                (hint.reset <= longest, limit.own_use(*key, attempt.sent))
            });
            match (likeliest, hint.reset.or(hint.window)) {
                (Some(((key, units), limit)), _) => {
                    has_run_out |=
                        limit.follow(key, attempt, remaining, hint.reset, self.patience) && remaining < units;
                }
                (None, Some(reset)) if remaining == 0 || !hint.other_unit => unlisted.push((remaining, reset)),
                (None, _) => {}
            }
        }
        let tightest = unlisted.into_iter().min_by_key(|&(remaining, reset)| (remaining, std::cmp::Reverse(reset)));
        let Some((remaining, reset)) = tightest.filter(|&(_, reset)| reset <= Span::DAY * 32) else {
            return has_run_out;
        };
        self.limits.extend(self.unlisted.take());
        let limit = &mut self.limits[self.listed];
        if let Some((key, _)) = limit.claims.of(request) {
            limit.allow(key, attempt, remaining, reset, self.patience);
        }
        has_run_out || remaining == 0
    }

    /// Blames the fullest budget that could have asked for such a wait.
    fn slow_down(&mut self, request: Request, attempt: &Attempt) {
        let suspects = self.limits.iter_mut().filter_map(|limit| {
            let (Quota::Rate { rate, .. }, (key, units)) = (&limit.quota, limit.claims.of(request)?) else {
                return None;
            };
            let is_possible = attempt.wait.span().is_none_or(|wait| wait <= rate.period() * 2 + Span::SECOND);
            let fullness = (limit.own_use(key, attempt.sent) + units) as f64 / limit.quota.capacity() as f64;
            Some(((is_possible, fullness), *rate, key, limit))
        });
        let blamed = suspects.reduce(|one, other| if other.0 > one.0 { other } else { one });
        let Some(((_, fullness), rate, key, limit)) = blamed else { return };
        match &mut limit.budget(key).extras.get_or_insert_default().slowdown {
            Some(slowdown) => slowdown.refused(attempt.answered, attempt.sent),
            none => *none = Some(Slowdown::new(rate, attempt.answered, fullness >= 0.5)),
        }
    }
}

impl super::BudgetExtras {
    fn is_empty(&self, now: Time) -> bool {
        self.allowance.is_none()
            && self.slowdown.is_none()
            && self.batches.is_none()
            && self.even.is_none()
            && now >= self.shared_until
    }
}
