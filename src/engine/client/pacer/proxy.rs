//! The pacer as `pace` uses it: for keys and work that nobody declared, and for as long as it is left running.

use foldhash::{HashMap, HashSet};
use tiny_sort::stable::sort_by_key;

use super::{AnnouncedRoom, BudgetId, PacedBudget, PacedLimit, Pacer, PacingMeter};
use crate::engine::limiter::{BudgetKey, Request};
use crate::model::attempt::{Caller, KeyId};
use crate::model::outcome::Outcome;
use crate::model::policy::{Algorithm, Anchor, LimitId, Policy, Quota};
use crate::model::time::{Rate, Span, Time};
use crate::model::workload::Stream;

/// Stands for whichever key a caller brings.
const ANYONE: Caller = Caller::alone(KeyId(u32::MAX));

/// The units a second that streams spend from each budget of a limit, and their dearest call.
#[derive(Clone, Debug, Default)]
pub struct StreamDemand(HashMap<BudgetKey, (f64, u64)>);

/// What is left of a window for batches. It is spent evenly, but for a first quarter, so that room keeps coming back
/// for a stream that passes its share.
#[derive(Clone, Debug)]
pub struct BatchPart([(PacingMeter, u64); 2]);

impl BatchPart {
    fn new(quota: &Quota, rate: Rate, share: u64) -> Option<Self> {
        // Streams that ask for everything go first, but need not be given what they leave unused.
        let count = rate.count().saturating_sub(share).max(rate.count().div_ceil(10));
        let rate = Rate::new(count, rate.period())?;
        let quotas = match quota {
            Quota::Calendar { unit, zone, .. } => {
                [(); 2].map(|()| Quota::Calendar { count, unit: *unit, zone: zone.clone() })
            }
            _ => {
                let (algorithm, burst) = (Some(Algorithm::TokenBucket), Some(count.div_ceil(4)));
                let (anchor, offset) = (Anchor::default(), Span::ZERO);
                [Quota::rate(rate, None), Quota::Rate { rate, algorithm, burst, anchor, offset, is_stepped: false }]
            }
        };
        Some(Self(quotas.map(|quota| (PacingMeter::new(&quota), quota.capacity()))))
    }

    pub(super) fn ready_at(&self, now: Time, units: u64) -> Time {
        self.0.iter().map(|(guard, most)| guard.ready_at(now, units.min(*most))).fold(now, Time::max)
    }
}

/// How full one budget is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BudgetLoad {
    pub limit: LimitId,
    /// As [`BudgetKey::holder`].
    pub key: KeyId,
    pub used: u64,
    /// The share of the documented rate that it is paced at.
    pub speed: f64,
}

impl PacedBudget {
    fn is_idle(&self, now: Time) -> bool {
        self.in_flight == 0
            && self.guard.used(now) == 0
            && self.extras.as_ref().is_none_or(|extras| {
                extras.allowance.is_none_or(|allowance| allowance.is_over(now))
                    && extras.slowdown.is_none_or(|slowdown| slowdown.is_over(now))
            })
    }
}

impl PacedLimit {
    fn open(&mut self, key: BudgetKey, request: Request, first_answer: Option<AnnouncedRoom>) {
        let anyones = self.claims.of(Request { caller: ANYONE, ..request }).map(|(key, _)| key);
        let demands = [Some(key), anyones.filter(|&other| other != key)].into_iter().flatten();
        let (per_second, dearest) = (demands.filter_map(|key| self.streams.0.get(&key)))
            .fold((0.0, 0), |(total, most), &(per_second, units)| (total + per_second, units.max(most)));
        let (quota, budget) = (self.quota.clone(), self.budget(key));
        if first_answer.is_some() {
            budget.extras.get_or_insert_default().allowance = first_answer;
        }
        if dearest == 0 {
            return;
        }
        let Some(rate) = quota.sustained() else { return budget.reserve = dearest };
        let share = ((per_second * rate.period().secs_f64() - 1e-9).ceil() as u64).max(dearest);
        if matches!(quota, Quota::Rate { algorithm: Some(Algorithm::TokenBucket), .. }) {
            budget.reserve = share.min(quota.capacity() / 4).max(dearest);
        } else {
            budget.extras.get_or_insert_default().batches = BatchPart::new(&quota, rate, share).map(Box::new);
        }
    }
}

/// When `units` will all have been let go, if each goes as early as it can.
fn drained_at(guard: &PacingMeter, quota: &Quota, now: Time, units: u64) -> Time {
    let (Some(rate), capacity) = (quota.sustained(), quota.capacity()) else { return now };
    if matches!(quota, Quota::Rate { algorithm: Some(Algorithm::TokenBucket), .. }) {
        return guard.ready_at(now, units.min(capacity)) + rate.time_for(units.saturating_sub(capacity));
    }
    let windows = (units - 1) / capacity;
    let first = guard.ready_at(now, units - windows * capacity);
    match (quota, windows.checked_sub(1)) {
        // The present window ends on the calendar, not a period from now.
        (Quota::Calendar { unit, zone, .. }, Some(later)) => {
            let mut spent = PacingMeter::new(&Quota::Calendar { count: 1, unit: *unit, zone: zone.clone() });
            spent.charge(first, 1);
            spent.ready_at(first, 1) + rate.period() * later
        }
        _ => first + rate.period() * windows,
    }
}

impl Pacer {
    /// Keeps each stream's share free in the budgets of its callers, or in those of any key if it has none.
    pub fn for_doors(policy: &Policy, streams: &[(&Stream, Vec<Caller>)], patience: Span) -> Self {
        let limits = policy.limits.iter().map(|limit| {
            let mut paced = PacedLimit::new(limit, &policy.operations);
            for (stream, callers) in streams {
                let callers = if callers.is_empty() { &[ANYONE] } else { callers.as_slice() };
                for (&caller, (operation, share)) in
                    callers.iter().flat_map(|caller| stream.shares().map(move |share| (caller, share)))
                {
                    let Some((key, units)) = paced.claims.of(Request::new(caller, Some(operation))) else {
                        continue;
                    };
                    let (per_second, dearest) = paced.streams.0.entry(key).or_default();
                    *per_second += stream.peak_rate() * share * units as f64 / callers.len() as f64;
                    *dearest = units.max(*dearest);
                }
            }
            paced
        });
        let mut pacer = Self::with_limits(policy, limits.collect(), patience);
        if pacer.limits.is_empty() {
            pacer.limits.extend(pacer.unlisted.take());
        }
        pacer
    }

    /// The policy's budgets that a request spends, and the units.
    pub fn claims(&self, request: Request) -> impl Iterator<Item = (BudgetId, u64)> {
        self.limits[..self.listed].iter().enumerate().filter_map(move |(index, limit)| {
            limit.claims.of(request).map(|(key, units)| ((LimitId::new(index), key), units))
        })
    }

    /// A limit whose whole budget is too small for the request.
    pub fn never_fits(&self, request: Request) -> Option<LimitId> {
        let mut claims = self.claims(request).map(|((limit, _), units)| (limit, units));
        claims.find(|&(limit, units)| units > self.limits[limit.index()].quota.capacity()).map(|(limit, _)| limit)
    }

    /// The earliest that a request can go, behind `ahead` units in each of its [`Pacer::claims`] in turn.
    pub fn earliest(&self, now: Time, request: Request, is_batch: bool, ahead: &[u64]) -> Time {
        let claimed = self.limits.iter().filter_map(|limit| Some((limit, limit.claims.of(request)?)));
        let times = claimed.enumerate().map(|(place, (limit, (key, units)))| {
            let ahead = ahead.get(place).copied().unwrap_or(0);
            let Some(budget) = limit.budgets.get(&key) else {
                return drained_at(&PacingMeter::new(&limit.quota), &limit.quota, now, ahead + units);
            };
            let mut time = drained_at(&budget.guard, &limit.quota, now, budget.in_flight + ahead + units);
            let Some(extras) = &budget.extras else { return time };
            time = time.max(extras.allowance.map_or(now, |allowance| allowance.earliest(ahead + units)));
            if let Some((slowdown, rate)) = extras.slowdown.zip(limit.quota.sustained())
                && slowdown.speed(now) < 1.0
            {
                time = time.max(slowdown.turn.max(now) + rate.time_for(ahead));
            }
            if let Some((part, rate)) = extras.batches.as_ref().filter(|_| is_batch).zip(limit.quota.sustained()) {
                let [(window, count), _] = &part.0;
                let windows = (ahead + units.min(*count) - 1) / count;
                let first = window.ready_at(now, ahead + units.min(*count) - windows * count);
                let is_calendar = matches!(limit.quota, Quota::Calendar { .. });
                let later = rate.period() * windows.saturating_sub(is_calendar.into());
                time = time.max(part.ready_at(now, units)).max(first + later);
            }
            time
        });
        times.fold(now, Time::max)
    }

    /// Like [`Pacer::sent`]. Others, or this proxy before a restart, may have spent a budget that is new to us, so
    /// its first attempt goes alone unless the server is known not to say what is left.
    pub fn sent_by_door(&mut self, now: Time, request: Request, is_batch: bool) {
        let first_answer = (self.announces != Some(false)).then(|| AnnouncedRoom::new(0, now, now, self.patience));
        for limit in &mut self.limits {
            let Some((key, units)) = limit.claims.of(request) else { continue };
            if !limit.budgets.contains_key(&key) {
                limit.open(key, request, first_answer);
            }
            if is_batch && !limit.streams.0.is_empty() {
                let part = limit.budget(key).extras.as_mut().and_then(|extras| extras.batches.as_mut());
                part.into_iter().flat_map(|part| &mut part.0).for_each(|(guard, _)| guard.charge(now, units));
            }
        }
        self.sent(now, request);
    }

    /// The part of [`Pacer::answered`] that is due when an answer begins, or the rest at its end. By its start the
    /// server has counted it, but for concurrency and for the `settled` limits, whose cost its end reports.
    pub fn answered_in_part(
        &mut self,
        now: Time,
        request: Request,
        outcome: Outcome,
        (is_end, settled): (bool, &[LimitId]),
        freed: impl FnMut(BudgetId),
    ) {
        let is_due = |id, limit: &PacedLimit| is_end == (limit.limits_concurrency() || settled.contains(&id));
        self.give_back(now, request, outcome, is_due, freed);
    }

    /// The fullest budgets of each limit, at most one for a key.
    pub fn loads(&self, now: Time, most: usize) -> Vec<BudgetLoad> {
        let trim = |loads: &mut Vec<BudgetLoad>| {
            sort_by_key(loads, |load| (std::cmp::Reverse(load.used), load.key));
            let mut shown = HashSet::default();
            loads.retain(|load| shown.len() < most && shown.insert(load.key));
        };
        let by_limit = self.limits[..self.listed].iter().enumerate().flat_map(|(index, limit)| {
            let mut loads = Vec::new();
            for (key, budget) in &limit.budgets {
                let slowdown = budget.extras.as_ref().and_then(|extras| extras.slowdown);
                loads.push(BudgetLoad {
                    limit: LimitId::new(index),
                    key: key.holder(),
                    used: (budget.guard.used(now) + budget.in_flight).min(limit.quota.capacity()),
                    speed: slowdown.map_or(1.0, |slowdown| slowdown.speed(now)),
                });
                if loads.len() > most * 16 {
                    trim(&mut loads);
                }
            }
            trim(&mut loads);
            loads
        });
        by_limit.collect()
    }

    /// Drops the budgets that are whole again.
    pub fn forget_idle(&mut self, now: Time) {
        for PacedLimit { budgets, .. } in &mut self.limits {
            budgets.retain(|_, budget| !budget.is_idle(now));
            budgets.shrink_to(budgets.len() * 2);
        }
    }

    /// The key of each budget.
    pub fn holders(&self) -> impl Iterator<Item = KeyId> {
        self.limits.iter().flat_map(|limit| limit.budgets.keys().map(|key| key.holder()))
    }

    pub fn budget_count(&self) -> usize {
        self.limits.iter().map(|limit| limit.budgets.len()).sum()
    }
}
