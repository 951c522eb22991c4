//! The best fit as a [`Policy`], and as the scenario text that loads to the same policy.

use indexmap::IndexMap;
use serde::Serialize;
use tiny_sort::stable::sort_by_key;

use super::candidate::Candidate;
use super::routes::Classes;
use crate::analysis::distinct::distinct;
use crate::model::policy::{Algorithm, Anchor, Kind, Operation, Policy, Scope, Stacking, Wire};
use crate::model::summary::{FitSummary, FittedLimit};
use crate::model::time::{Rate, Span};
use crate::model::words::number;

#[derive(Serialize)]
struct ApiFile<'a> {
    api: ApiEntry<'a>,
}

#[derive(Serialize)]
struct ApiEntry<'a> {
    status: u16,
    stacking: Stacking,
    limits: IndexMap<&'a str, LimitEntry<'a>>,
    operations: Option<IndexMap<&'a str, OperationEntry<'a>>>,
}

#[derive(Serialize)]
struct LimitEntry<'a> {
    rate: Option<Rate>,
    concurrent: Option<u64>,
    algorithm: Option<Algorithm>,
    burst: Option<u64>,
    refill: Option<&'a str>,
    anchor: Option<Anchor>,
    offset: Option<Span>,
    methods: Option<&'a [String]>,
    operations: Option<&'a [String]>,
    scope: Option<&'a [Scope]>,
    counts_refused: Option<bool>,
    block: Option<Span>,
}

#[derive(Serialize)]
struct OperationEntry<'a> {
    kind: Kind,
    method: Option<&'a str>,
    path: &'a str,
    costs: Option<IndexMap<&'a str, u64>>,
}

/// Each limit's name, in the candidate's order.
fn names(candidate: &Candidate) -> Vec<String> {
    let rates = candidate.limits.iter().filter(|limit| !limit.is_cap()).count();
    let lengths: &[&str] = match rates {
        ..=1 => &["limit"],
        2 => &["short", "long"],
        3 => &["short", "middle", "long"],
        _ => &["short", "middle", "long", "longest"],
    };
    let (mut names, mut lengths) = (vec![String::new(); candidate.limits.len()], lengths.iter());
    let mut order: Vec<usize> = (0..names.len()).collect();
    sort_by_key(&mut order, |&at| candidate.limits[at].window());
    for (place, at) in order.into_iter().enumerate() {
        names[at] = match candidate.limits[at].is_cap() {
            true if place == 0 => "in_flight".to_owned(),
            true => format!("in_flight_{}", place + 1),
            false => lengths.next().copied().unwrap_or_default().to_owned(),
        };
    }
    names
}

pub fn policy(candidate: &Candidate, classes: &Classes, operations: &[Operation], status: u16) -> Policy {
    let is_by_route = candidate.limits.iter().any(|limit| limit.is_per_route || limit.units.choices > 0);
    let bare = |one: &Operation| Operation {
        method: one.method.clone(),
        path: one.path.clone(),
        ..Operation::new(&one.name, one.kind)
    };
    let mut operations: Vec<_> = operations.iter().filter(|_| is_by_route).map(bare).collect();
    let mut limits = Vec::new();
    for (guess, name) in candidate.limits.iter().zip(names(candidate)) {
        let (mut limit, units) = (guess.limit(), |at| guess.units.of(classes.of(at)));
        let (counted, free): (Vec<_>, Vec<_>) = operations.iter().enumerate().partition(|&(at, _)| units(at) > 0);
        let methods: Option<Vec<_>> = counted.iter().map(|(_, one)| one.method.clone()).collect();
        let is_apart = |methods: &Vec<_>| {
            free.iter().all(|(_, one)| one.method.as_ref().is_some_and(|method| !methods.contains(method)))
        };
        match methods.map(distinct).filter(is_apart) {
            _ if free.is_empty() => {}
            Some(methods) => limit.methods = methods,
            None => limit.operations = counted.iter().map(|(_, one)| one.name.clone()).collect(),
        }
        for (at, operation) in operations.iter_mut().enumerate().filter(|&(at, _)| units(at) > 1) {
            operation.costs.push((name.clone(), units(at)));
        }
        limit.name = name;
        limits.push(limit);
    }
    let (title, wire) = ("Fitted limits".to_owned(), Wire { status, ..Wire::default() });
    Policy { title, limits, stacking: candidate.stacking, operations, wire, ..Policy::default() }
}

fn limit_entry<'a>(limit: &'a FittedLimit, scope: &'a [Scope]) -> (&'a str, LimitEntry<'a>) {
    let listed = |names: &'a [String]| Some(names).filter(|names| !names.is_empty());
    let entry = LimitEntry {
        rate: limit.rate,
        concurrent: limit.concurrent,
        algorithm: limit.algorithm,
        burst: limit.burst,
        refill: limit.refills_in_steps.then_some("steps"),
        anchor: limit.anchor,
        offset: limit.offset,
        methods: listed(&limit.methods),
        operations: listed(&limit.operations),
        scope: Some(scope).filter(|&scope| scope != [Scope::Key]),
        counts_refused: limit.counts_refused.then_some(true),
        block: limit.block,
    };
    (&limit.name, entry)
}

fn operation_entry(operation: &Operation) -> (&str, OperationEntry<'_>) {
    let Operation { name, kind, method, path, costs, .. } = operation;
    let costs = (!costs.is_empty()).then(|| costs.iter().map(|(limit, units)| (limit.as_str(), *units)).collect());
    (name, OperationEntry { kind: *kind, method: method.as_ref().map(http::Method::as_str), path, costs })
}

pub fn text(policy: &Policy, summary: &FitSummary) -> Option<String> {
    let limits = summary.best.as_ref()?.limits.iter().zip(&policy.limits);
    let limits = limits.map(|(fitted, limit)| limit_entry(fitted, &limit.scope)).collect();
    let operations = (!policy.operations.is_empty()).then(|| policy.operations.iter().map(operation_entry).collect());
    let kinds = operations.is_some().then(|| "Each operation's `kind` is guessed from its method.".to_owned());
    let api = ApiEntry { status: summary.status, stacking: policy.stacking, limits, operations };
    let tables = toml::to_string(&ApiFile { api }).ok()?;
    let rivals = summary.rivals.iter().map(|rival| format!("Fits about as well: {rival}."));
    let ranges = summary.best.iter().flat_map(|best| &best.limits).filter(|limit| !limit.is_narrow()).map(|limit| {
        let ([least, most], [slowest, fastest]) = (limit.at_once, limit.per_second.map(number));
        let rates = limit.rate.map(|_| format!(", and {slowest} to {fastest} a second")).unwrap_or_default();
        format!("For `{}`, {least} to {most} at once{rates}, fit about as well.", limit.name)
    });
    let remarks = [summary.agreement(), summary.reach()]
        .into_iter()
        .chain(ranges)
        .chain(rivals)
        .chain(summary.notes.iter().cloned());
    let options = textwrap::Options::new(110).initial_indent("# ").subsequent_indent("#   ");
    let remarks = remarks.chain(kinds).map(|remark| remark.replace(char::is_control, " "));
    let comment: String = remarks.map(|remark| textwrap::fill(&remark, &options) + "\n").collect();
    Some(format!("{comment}\n{tables}"))
}
