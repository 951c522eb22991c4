//! Says when an attempt can go without being refused by any known limit.
//!
//! A client knows only that the server counted an attempt somewhere between its send and its answer.
//! So an attempt holds its units while in flight, and is charged as of its answer.

mod answers;
mod proxy;

use foldhash::HashMap;
use proxy::{BatchPart, StreamDemand};

use super::any_phase::AnyPhase;
use super::learning::{AnnouncedRoom, Slowdown};
use crate::engine::limiter::{BudgetKey, Claims, Meter, Request};
use crate::model::attempt::KeyId;
use crate::model::outcome::Outcome;
use crate::model::policy::{Algorithm, Limit, LimitId, Operation, OperationId, Policy, Quota, Stacking};
use crate::model::time::{Rate, Span, Time};
use crate::model::workload::{Pace, Traffic, Workload};

/// Servers' clocks tick in milliseconds.
const MARGIN: Span = Span::from_millis(2);

/// One budget of one limit.
pub type BudgetId = (LimitId, BudgetKey);

#[derive(Clone, Debug)]
enum PacingMeter {
    Meter(Meter),
    AnyPhase(AnyPhase),
}

impl PacingMeter {
    /// Where a window starts is never known for sure, so each guard is safe wherever it does.
    fn new(quota: &Quota) -> Self {
        match *quota {
            Quota::Rate { rate, algorithm: Some(Algorithm::SlidingCounter), .. } => Self::AnyPhase(AnyPhase::new(rate)),
            Quota::Rate { rate, algorithm: Some(Algorithm::FixedWindow), .. } => {
                Self::Meter(Meter::new(&Quota::rate(rate, Some(Algorithm::SlidingLog))))
            }
            Quota::Rate { rate, is_stepped: true, .. } => Self::Meter(Meter::late_steps(rate, quota.capacity())),
            _ => Self::Meter(Meter::new(quota)),
        }
    }

    fn ready_at(&self, now: Time, units: u64) -> Time {
        let ready = match self {
            Self::Meter(meter) => meter.ready_at(now - MARGIN, units),
            Self::AnyPhase(guard) => guard.ready_at(now - MARGIN, units),
        };
        ready + MARGIN
    }

    fn charge(&mut self, now: Time, units: u64) {
        match self {
            Self::Meter(Meter::InFlight { .. }) => {}
            Self::Meter(meter) => meter.charge(now, units),
            Self::AnyPhase(guard) => guard.charge(now, units),
        }
    }

    /// The most of our own units that the server can have counted at any time since `from`.
    fn used(&self, from: Time) -> u64 {
        match self {
            Self::Meter(meter) => meter.used(from - MARGIN),
            Self::AnyPhase(guard) => guard.used(from - MARGIN),
        }
    }
}

#[derive(Clone, Debug)]
struct PacedBudget {
    guard: PacingMeter,
    in_flight: u64,
    /// A stream's call waits for room until then, and batches wait behind it. Otherwise their cheaper calls could
    /// take the room bit by bit, for as long as they last.
    kept_until: Time,
    /// The units of a bucket that batches leave for the streams' bursts.
    reserve: u64,
    /// Boxed, since few budgets have any.
    extras: Option<Box<BudgetExtras>>,
}

/// What holds attempts back besides the documented quota.
#[derive(Clone, Debug, Default)]
struct BudgetExtras {
    allowance: Option<AnnouncedRoom>,
    /// Until then the server's count is followed, since others have been seen to spend this budget.
    shared_until: Time,
    slowdown: Option<Slowdown>,
    batches: Option<Box<BatchPart>>,
    /// The rate at which batches are spread out here, and when the next may go.
    even: Option<(Rate, Time)>,
}

impl BudgetExtras {
    fn ready_at(&self, now: Time, in_flight: u64, units: u64, is_batch: bool) -> Time {
        let allowed = self.allowance.map_or(now, |allowance| allowance.ready_at(now, in_flight, units));
        let part = self.batches.as_ref().filter(|_| is_batch).map_or(now, |part| part.ready_at(now, units));
        let even = self.even.filter(|_| is_batch).map_or(now, |(_, turn)| turn);
        allowed.max(part).max(even).max(self.slowdown.map_or(now, |slowdown| slowdown.turn))
    }
}

#[derive(Clone, Debug)]
struct PacedLimit {
    quota: Quota,
    claims: Claims,
    /// Boxed, so that a table of many keys keeps little room spare as it grows.
    budgets: HashMap<BudgetKey, Box<PacedBudget>>,
    streams: StreamDemand,
}

impl PacedLimit {
    fn new(limit: &Limit, operations: &[Operation]) -> Self {
        let (quota, claims) = (limit.quota.clone(), Claims::new(limit, operations));
        Self { quota, claims, budgets: HashMap::default(), streams: StreamDemand::default() }
    }

    const fn limits_concurrency(&self) -> bool {
        matches!(self.quota, Quota::Concurrent { most } if most != answers::UNLIMITED)
    }

    fn budget(&mut self, key: BudgetKey) -> &mut PacedBudget {
        let unspent = || PacedBudget {
            guard: PacingMeter::new(&self.quota),
            in_flight: 0,
            kept_until: Time::EPOCH,
            reserve: 0,
            extras: None,
        };
        self.budgets.entry(key).or_insert_with(|| Box::new(unspent()))
    }

    /// A batch that took a whole window at once would keep a stream waiting for all of the next.
    /// Where that could happen, batches spend the budget evenly, so that room comes back evenly too.
    /// A bucket refills evenly by itself; there they leave a little in it, which delays them only once.
    fn spread_batches_beside_streams(&mut self, policy: &Policy, workload: &Workload) {
        let Quota::Rate { rate, algorithm, .. } = self.quota else { return };

        let mut demands = HashMap::<BudgetKey, [f64; 2]>::default();
        for job in &workload.jobs {
            let (side, calls): (usize, Vec<(OperationId, f64)>) = match &job.traffic {
                Traffic::Stream(stream) => {
                    let per_period = (stream.peak_rate() * rate.period().secs_f64()).max(1.0);
                    (0, stream.shares().map(|(operation, share)| (operation, share * per_period)).collect())
                }
                Traffic::Batch(batch) if job.pace == Pace::Budget => {
                    (1, batch.steps.iter().map(|step| (step.operation, step.calls as f64)).collect())
                }
                Traffic::Batch(_) => continue,
            };
            let calls = job.with_later_steps(policy, calls);
            for caller in job.keys.clone().map(|key| workload.caller(KeyId(key))) {
                for &(operation, calls) in &calls {
                    if let Some((key, units)) = self.claims.of(Request::new(caller, Some(operation))) {
                        demands.entry(key).or_default()[side] += calls * units as f64 / job.keys.len() as f64;
                    }
                }
            }
        }
        for (key, [streams, batches]) in demands {
            if streams == 0.0 || batches == 0.0 || streams + batches <= self.quota.capacity() as f64 {
                continue;
            }
            if algorithm == Some(Algorithm::TokenBucket) {
                self.budget(key).reserve = (self.quota.capacity() / 10).min(streams.ceil() as u64);
            } else {
                self.budget(key).extras.get_or_insert_default().even = Some((rate, Time::EPOCH));
            }
        }
    }
}

/// The client's own account of every budget. It counts all of the client's attempts, paced or not.
#[derive(Clone, Debug)]
pub struct Pacer {
    limits: Vec<PacedLimit>,
    refusals_spend: bool,
    /// For the limits that only the server's headers name. It joins `limits` when one is first heard of.
    unlisted: Option<PacedLimit>,
    /// How many of `limits` are the policy's.
    listed: usize,
    /// How long attempts wait for the answer that will say what is left.
    patience: Span,
    /// Whether the server's successes say what is left. `None` before the first.
    announces: Option<bool>,
}

impl Pacer {
    /// A pacer that counts nothing if no job is paced by budget.
    pub fn new(policy: &Policy, workload: &Workload) -> Self {
        let is_needed = workload.jobs.iter().any(|job| job.pace == Pace::Budget);
        let limits = policy.limits.iter().filter(|_| is_needed).map(|limit| {
            let mut paced = PacedLimit::new(limit, &policy.operations);
            paced.spread_batches_beside_streams(policy, workload);
            paced
        });
        Self::with_limits(policy, limits.collect(), Span::MAX)
    }

    fn with_limits(policy: &Policy, limits: Vec<PacedLimit>, patience: Span) -> Self {
        Self {
            listed: limits.len(),
            limits,
            refusals_spend: policy.stacking != Stacking::Atomic,
            unlisted: Some(PacedLimit::new(&answers::unlisted_limit(), &policy.operations)),
            patience,
            announces: None,
        }
    }

    /// The budget that holds a request longest, and until when: [`Time::NEVER`] if until an answer.
    pub fn hold(&mut self, now: Time, request: Request, is_batch: bool) -> Option<(BudgetId, Time)> {
        let mut longest = None;
        for (index, limit) in self.limits.iter_mut().enumerate() {
            let Some((key, units)) = limit.claims.of(request) else { continue };
            let Some(budget) = limit.budgets.get_mut(&key) else { continue };
            let reserve = if is_batch { budget.reserve.min(limit.quota.capacity().saturating_sub(units)) } else { 0 };
            let mut ready = budget.guard.ready_at(now, budget.in_flight + units + reserve);
            if let Some(extras) = &budget.extras {
                ready = ready.max(extras.ready_at(now, budget.in_flight, units, is_batch));
            }
            if is_batch {
                ready = ready.max(budget.kept_until);
            } else if ready > now {
                budget.kept_until = budget.kept_until.max(ready);
            }
            if ready > longest.map_or(now, |(_, until)| until) {
                longest = Some(((LimitId::new(index), key), ready));
            }
        }
        longest
    }

    /// An attempt that was due at `due` has left.
    pub fn sent(&mut self, due: Time, request: Request) {
        for limit in &mut self.limits {
            let Some((key, units)) = limit.claims.of(request) else { continue };
            let budget = limit.budget(key);
            budget.in_flight += units;
            let Some(extras) = &mut budget.extras else { continue };
            if let Some(slowdown) = &mut extras.slowdown {
                slowdown.sent(due, units);
            }
            if let Some((rate, turn)) = &mut extras.even {
                // A turn that another limit has delayed is made up for, or each such delay would be lost for good.
                let gap = rate.time_for(units);
                *turn = ((*turn).max(due - gap) + gap).min(due + rate.period());
            }
        }
    }

    /// Calls `freed` with each budget that the attempt held.
    pub fn answered(&mut self, now: Time, request: Request, outcome: Outcome, freed: impl FnMut(BudgetId)) {
        self.give_back(now, request, outcome, |_, _| true, freed);
    }

    fn give_back(
        &mut self,
        now: Time,
        request: Request,
        outcome: Outcome,
        is_chosen: impl Fn(LimitId, &PacedLimit) -> bool,
        mut freed: impl FnMut(BudgetId),
    ) {
        let was_counted = outcome.was_admitted() || (outcome == Outcome::Refused && self.refusals_spend);
        for (index, limit) in
            self.limits.iter_mut().enumerate().filter(|(index, limit)| is_chosen(LimitId::new(*index), limit))
        {
            let Some((key, units)) = limit.claims.of(Request { status: None, ..request }) else { continue };
            let settled = limit.claims.of(request.settled()).map_or(0, |(_, settled)| settled);
            let budget = limit.budget(key);
            // The unlisted limit may have joined while this attempt was under way.
            budget.in_flight = budget.in_flight.saturating_sub(units);
            if budget.kept_until == Time::NEVER {
                budget.kept_until = now;
            }
            if was_counted && settled > 0 {
                budget.guard.charge(now, settled);
            }
            freed((LimitId::new(index), key));
        }
    }
}
