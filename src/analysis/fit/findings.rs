//! Turns ranked candidates into what a reader needs: the best, its rivals, their ranges and the caveats.

use std::cmp::Reverse;

use indexmap::IndexMap;

use super::candidate::{Candidate, Form, Guess};
use super::evidence::{Evidence, Sample};
use super::quality::{may_be_an_outage, quality};
use super::safe_rate::safe_rate;
use super::search::Scored;
use super::{Fitted, api_file};
use crate::engine::limiter::Replay;
use crate::model::attempt::{Attempt, Vantage};
use crate::model::outcome::Outcome;
use crate::model::policy::{Limit, Operation, Policy, Stacking, Wire};
use crate::model::summary::{FitQuality, FitSummary, FittedLimit, FittedPolicy, Sharing};
use crate::model::time::Span;

const MOST_RIVALS: usize = 5;
const FEW_REFUSALS: usize = 5;
const COARSE_TIMES: &str = "Times in whole seconds blur bursts and short windows; log milliseconds to sharpen them.";

pub fn conclude(
    attempts: &[Attempt],
    operations: &[Operation],
    vantage: Vantage,
    evidence: &Evidence,
    ranked: &[Scored],
) -> Fitted {
    let (refusals, successes) = (evidence.refusals() as u64, evidence.count(|sample| !sample.refused) as u64);
    let (shut_out, status) = (shut_out(evidence), refusal_status(attempts));
    let quality = match ranked.first() {
        Some(best) if shut_out.is_none() => quality(best, evidence, vantage.precision),
        _ if refusals == 0 => FitQuality::NoLimitSeen,
        _ => FitQuality::NothingFits,
    };
    let ranked = if quality == FitQuality::NothingFits { &[] } else { ranked };
    let mut families = IndexMap::<_, Vec<&Scored>>::new();
    for scored in ranked.iter().filter(|scored| fits_as_well(scored, &ranked[0])) {
        families.entry(scored.candidate.family()).or_default().push(scored);
    }
    let mut policies = families.values().map(|family| {
        let policy = api_file::policy(&family[0].candidate, &evidence.classes, operations, status);
        // The figures are those of an audit with this policy.
        let listed = |one: &Attempt| one.operation.filter(|_| !policy.operations.is_empty());
        let attempts: Vec<_> = attempts.iter().map(|one| Attempt { operation: listed(one), ..*one }).collect();
        let (unexplained, contradicted) = Replay::misfits(&policy, &attempts, vantage);
        let (unexplained, contradicted) = (unexplained.min(refusals), contradicted.min(successes));
        let limits = (0..policy.limits.len()).map(|index| describe(family, &policy, index)).collect();
        (FittedPolicy { stacking: policy.stacking, limits, unexplained, contradicted }, policy)
    });
    let (best, policy) = policies.next().unzip();
    let is_unsure = matches!(quality, FitQuality::Rough | FitQuality::NothingFits);
    let notes = families.values().next().map_or_else(
        || {
            let barred = (shut_out.filter(|_| successes > 0)).map(|whose| {
                format!("Most refusals are of {whose} that never succeeded, so that may be broken or barred.")
            });
            barred.into_iter().chain((evidence.is_coarse && refusals > 0).then(|| COARSE_TIMES.to_owned())).collect()
        },
        |family| caveats(family, evidence),
    );
    let summary = FitSummary {
        quality,
        attempts: refusals + successes,
        refusals,
        span_s: evidence.span().secs_f64(),
        status,
        best,
        rivals: policies.take(MOST_RIVALS).map(|(rival, _)| rival).collect(),
        notes,
        safe_rate: is_unsure.then(|| safe_rate(evidence)).flatten(),
        likely_status: None,
    };
    Fitted { policy, summary }
}

/// What nearly all refusals have in common, if that never had a success. Some cost or limit fits any such log.
fn shut_out(evidence: &Evidence) -> Option<&'static str> {
    let is_shut_out = |group: fn(&Sample) -> usize| {
        let admitted: foldhash::HashSet<_> = evidence.samples.iter().filter(|one| !one.refused).map(group).collect();
        evidence.count(|one| !admitted.contains(&group(one))) * 10 > evidence.refusals() * 9
    };
    is_shut_out(Sample::class)
        .then_some("a route")
        .or_else(|| is_shut_out(|one| one.holder(Sharing::Key)).then_some("a key"))
}

/// Odd figures are no reason to rule a candidate out, but a limit or a setting that explains nothing is.
pub fn fits_as_well(rival: &Scored, best: &Scored) -> bool {
    let parts = |candidate: &Candidate| candidate.limits.iter().map(|limit| 1 + limit.extras()).sum::<usize>();
    let cost = best.misfit.cost();
    parts(&rival.candidate) <= parts(&best.candidate) && rival.misfit.cost() <= cost + 0.6 + 0.5 * cost.sqrt()
}

/// The commonest, and of equals the lowest.
fn refusal_status(attempts: &[Attempt]) -> u16 {
    let mut counts = foldhash::HashMap::<u16, u64>::default();
    for status in attempts.iter().filter(|attempt| attempt.outcome == Outcome::Refused).filter_map(|one| one.status) {
        *counts.entry(status).or_default() += 1;
    }
    counts
        .into_iter()
        .min_by_key(|&(status, count)| (Reverse(count), status))
        .map_or(Wire::default().status, |(status, _)| status)
}

/// One limit of the first of a family, which is `policy`, with the ranges that the others span.
fn describe(family: &[&Scored], policy: &Policy, index: usize) -> FittedLimit {
    let (guess, Limit { name, methods, operations, .. }) = (family[0].candidate.limits[index], &policy.limits[index]);
    let place = family[0].candidate.by_window().iter().position(|other| *other == guess).unwrap_or(0);
    let alike: Vec<Guess> = family.iter().map(|scored| scored.candidate.by_window()[place]).collect();
    let cost = |one: &Operation| Some((one.name.clone(), one.costs.iter().find(|(limit, _)| limit == name)?.1));
    FittedLimit {
        name: name.clone(),
        algorithm: guess.form.algorithm(),
        rate: (!guess.is_cap()).then_some(guess.rate),
        concurrent: guess.is_cap().then_some(guess.capacity),
        burst: guess.is_bucket().then_some(guess.capacity),
        refills_in_steps: matches!(guess.form, Form::Steps(_)),
        anchor: guess.form.anchor(),
        offset: (guess.offset > Span::ZERO).then_some(guess.offset),
        sharing: guess.sharing,
        per_operation: guess.is_per_route,
        methods: methods.iter().map(ToString::to_string).collect(),
        operations: operations.clone(),
        costs: policy.operations.iter().filter_map(cost).collect(),
        counts_refused: guess.counts_refused,
        block: guess.block,
        at_once: range(alike.iter().map(|limit| limit.capacity)),
        per_second: range(alike.iter().filter(|limit| !limit.is_cap()).map(|limit| limit.rate.per_second())),
        window_s: range(alike.iter().map(|limit| limit.window().secs_f64())),
    }
}

fn range<T: Copy + Default + PartialOrd>(values: impl Iterator<Item = T>) -> [T; 2] {
    let widen = |[low, high]: [T; 2], [value, _]: [T; 2]| {
        [if value < low { value } else { low }, if value > high { value } else { high }]
    };
    values.map(|value| [value; 2]).reduce(widen).unwrap_or_default()
}

/// What the evidence leaves open about the best candidate, which leads its family.
fn caveats(family: &[&Scored], evidence: &Evidence) -> Vec<String> {
    let best = &family[0].candidate;
    let others = || family.iter().map(|scored| &scored.candidate);
    let varies = |detail: fn(&Guess) -> u8| {
        let details = |candidate: &Candidate| candidate.by_window().iter().map(detail).collect::<Vec<_>>();
        others().any(|other| details(other) != details(best))
    };
    let is_stacked = best.limits.len() > 1;
    let outlasts = others().flat_map(|other| &other.limits).any(|limit| limit.window() > evidence.span());
    let restacks =
        is_stacked && others().any(|other| (other.stacking == Stacking::Atomic) != (best.stacking == Stacking::Atomic));
    let caveats = [
        (
            evidence.refusals() < FEW_REFUSALS,
            "So few refusals fit many policies; treat these figures as a first guess.",
        ),
        (outlasts, "A window longer than the traffic fits too, so the period is a guess."),
        (
            best.limits.iter().any(|limit| may_be_an_outage(limit, evidence)),
            "Refusals began only once, so an outage would look the same.",
        ),
        (
            best.limits.iter().any(|limit| limit.capacity == 1 && !limit.is_cap()),
            "With room for one request, the algorithms behave alike.",
        ),
        (varies(|limit| limit.counts_refused.into()), "The traffic does not show whether refused attempts count."),
        (restacks, "The traffic does not show whether an attempt that one limit refuses spends the others."),
        (varies(|limit| limit.sharing as u8), "The traffic does not show whether keys share a budget."),
        (evidence.is_coarse, COARSE_TIMES),
    ];
    caveats.into_iter().filter(|&(applies, _)| applies).map(|(_, text)| text.to_owned()).collect()
}
