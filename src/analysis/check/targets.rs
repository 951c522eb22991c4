//! Which calls of the undisturbed run meet which drills.

use tiny_sort::unstable::sort;

use super::context::CheckContext;
use super::drill::{DateForm, Drill, DrillTask, SHORT_WAIT};
use super::run::{KNOWN_CALLS, ProgramRun};
use super::verdicts::why_not_applicable;
use crate::analysis::distinct::{distinct, is_first};
use crate::analysis::retries::drilled::{Baseline, Effect, ProgramRequest, calls};
use crate::model::check::ExtraDrill;
use crate::model::hash::hash;
use crate::model::outcome::Outcome;
use crate::model::policy::{Algorithm, Level, Limit, Policy, Quota, Rule};
use crate::model::time::Span;

/// Calls with other fields than those before them may come from other code, so this many get a drill too.
const MOST_SHAPES: usize = 4;

fn needs(policy: &Policy, rules: &[Rule]) -> bool {
    rules.iter().any(|&rule| policy.rules.level(rule) != Level::Off && why_not_applicable(policy, rule).is_none())
}

/// The longest wait that a limit can announce for a request of this many units.
fn longest_wait(limit: &Limit, units: u64) -> Span {
    let computed = match &limit.quota {
        Quota::Rate { rate, algorithm: Some(Algorithm::TokenBucket), .. } => rate.time_for(units),
        quota => quota.sustained().map_or(Span::SECOND, |rate| rate.period()),
    };
    let wait = limit.retry_after.unwrap_or(computed.max(limit.block.unwrap_or_default()));
    Span::from_secs(wait.min(Span::DAY * 31).ceil_secs())
}

/// The waits that an operation's calls can be told, the longest first, and none under [`SHORT_WAIT`].
pub fn waits(context: &CheckContext, operation: usize) -> Vec<Span> {
    let listed = context.operations.borrow().get(operation).id.map(|id| context.policy.operation(id));
    let counting =
        context.policy.limits.iter().map(|limit| (limit, limit.units(listed))).filter(|&(_, units)| units > 0);
    let mut waits =
        distinct(counting.map(|(limit, units)| longest_wait(limit, units).max(SHORT_WAIT)).chain([SHORT_WAIT]));
    sort(&mut waits);
    context.options.long_wait.map_or_else(|| waits.into_iter().rev().collect(), |wait| vec![wait])
}

/// The drills that every operation gets.
pub fn first_tasks(context: &CheckContext, baseline: &Baseline, undisturbed: &ProgramRun) -> Vec<DrillTask> {
    let called = (0..undisturbed.seen.counts.len()).filter(|&operation| undisturbed.count(operation).applied > 0);
    called.flat_map(|operation| tasks_of(context, baseline, undisturbed, operation)).collect()
}

fn tasks_of(context: &CheckContext, baseline: &Baseline, undisturbed: &ProgramRun, operation: usize) -> Vec<DrillTask> {
    let CheckContext { policy, options, .. } = context;
    let own =
        calls(&undisturbed.seen.exchanges).map(|call| &call.request).filter(|request| request.operation == operation);
    let requests: Vec<&ProgramRequest> = own.take(KNOWN_CALLS as usize / 2).collect();
    let last = undisturbed.count(operation).applied - 1;
    // A call with no twin tells the most.
    let is_unique = |request: &&ProgramRequest| baseline.twins(baseline.prints(request)).is_none();
    let later = (requests.iter().skip(1).position(is_unique).map_or(1, |place| place as u64 + 1)).min(last);
    // The last call is often a flush or a short page, with code of its own.
    let closing = baseline.usual_calls(operation).map(|_| last).filter(|&last| last > later);
    let mut tasks = Vec::new();
    let mut add = |is_needed: bool, drill: Drill, after: u64| {
        tasks.extend(is_needed.then(|| DrillTask::new(drill, operation, after)));
    };

    let longest = waits(context, operation)[0];
    let refuses =
        needs(policy, &[Rule::RetryAfter, Rule::KeyPause, Rule::KeySpreading, Rule::IdempotencyKey, Rule::LostWork]);
    // The second wait is the longer, so that a program which keeps the first comes back early.
    let then = if longest > SHORT_WAIT { longest } else { longest + Span::from_secs(2) };
    add(refuses, Drill::Wait(SHORT_WAIT.min(longest), Some(then)), 0);
    let shape = |request: &ProgramRequest| request.content.fields.iter().fold(0, |sum, field| hash((sum, field.name)));
    let mut shapes = Vec::new();
    let new_shapes =
        (0..).zip(&requests).filter(|(_, request)| is_first(&mut shapes, shape(request))).map(|(after, _)| after);
    let mut others = distinct(new_shapes.take(1 + MOST_SHAPES).chain([later]).chain(closing));
    sort(&mut others);
    others.into_iter().filter(|&after| after > 0).for_each(|after| add(refuses, Drill::Wait(longest, None), after));

    let has_bound = options.drills.contains(&ExtraDrill::Endless) || options.max_attempts.is_some();
    let measures_waits = needs(policy, &[Rule::BackoffGrowth, Rule::Jitter]);
    for after in distinct([0, later]).into_iter().chain(closing) {
        add(has_bound || measures_waits || needs(policy, &[Rule::LostWork]), Drill::Endless, after);
    }
    let writes =
        requests.iter().any(|request| request.effect != Effect::Read) && needs(policy, &[Rule::IdempotencyKey]);
    let storms = needs(policy, &[Rule::RetryStorm]);
    let is_refusal = |status| policy.wire.classify(status, &http::HeaderMap::new(), b"") == Outcome::Refused;
    add(storms || writes, Drill::ServerError(if is_refusal(503) { 502 } else { 503 }), 0);
    add(storms || writes, Drill::ServerError(500), later);
    add(storms || writes, Drill::LateAnswer, 0);
    add(writes, Drill::Dropped, later);
    // One drill shows how the last call's own code meets a fault.
    if let Some(after) = closing {
        add(storms || writes, if writes { Drill::Dropped } else { Drill::ServerError(500) }, after);
    }
    add(needs(policy, &[Rule::FinalError]), Drill::Balance, later);

    DateForm::ALL.into_iter().for_each(|form| add(options.drills.contains(&ExtraDrill::Date), Drill::Date(form), 0));
    add(options.drills.contains(&ExtraDrill::Fraction), Drill::Fraction, 0);
    add(options.drills.contains(&ExtraDrill::Missing), Drill::Missing, 0);
    tasks
}
