//! The facts for a request to support: the workload as it will be once the remedy is in place.

use indexmap::{IndexMap, IndexSet};

use super::change::{Change, Variant};
use super::needs::calls_of;
use super::needs::{needs, stream_calls, whole_need, window};
use super::pacing::{each, in_words};
use super::size::batches;
use crate::analysis::distinct::{distinct, is_first};
use crate::model::attempt::Names;
use crate::model::policy::{Kind, Level, Limit, Quota, Rule};
use crate::model::summary::{JobWork, Need, SupportRequest};
use crate::model::support::job_for_others;
use crate::model::time::Span;
use crate::model::words::{count, listed};
use crate::model::workload::{Bound, Comparison, Job, Pace, Profile, Spacing, Traffic};

/// A fleet's keys are named together.
const MOST_KEYS: usize = 8;

pub fn support_request(base: &Variant, changes: &[Change], ask: &IndexMap<String, String>) -> SupportRequest {
    let variant = base.with(changes);
    let Variant { policy, workload } = &variant;
    let raised: Vec<_> = policy.limits.iter().filter(|limit| ask.contains_key(&limit.name)).collect();
    let counts = |id| raised.iter().any(|limit| limit.units(Some(policy.operation(id))) > 0);
    let jobs: Vec<_> = workload.jobs.iter().filter(|job| job.operations().into_iter().any(counts)).collect();
    let period =
        raised.iter().find(|limit| limit.quota.sustained().is_some()).map(|limit| window(&limit.quota, policy));
    let need = |limit: &&Limit| Some((limit.name.clone(), whole_need(limit, &variant)?));
    let asked = raised.iter().filter_map(need).collect();
    let mut request = SupportRequest {
        keys: keys(&variant, &jobs),
        key_count: jobs.iter().flat_map(|job| job.keys.clone()).collect::<IndexSet<_>>().len() as u64,
        jobs: jobs.iter().map(|job| (job.name.clone(), work(job, &variant, period))).collect(),
        workings: workings(&variant, &raised, &jobs, &asked),
        needs: asked,
        questions: questions(&variant),
        ..SupportRequest::default()
    };

    let (mut largest, mut unknown, mut has_lists) = (Vec::new(), Vec::new(), false);
    for job in &workload.jobs {
        let steps = if let Traffic::Batch(batch) = &job.traffic { &batch.steps[..] } else { &[] };
        for step in steps {
            let operation = policy.operation(step.operation);
            let Some(most) = operation.max_page else { continue };
            has_lists = true;
            if step.paging.is_some() {
                is_first(&mut largest, format!("{} rows in each call to {}", count(most), operation.name));
            } else if counts(step.operation) && step.calls > 1 {
                is_first(&mut unknown, format!("{} ({} rows)", operation.name, count(most)));
            }
        }
    }
    request.to_confirm.extend((!unknown.is_empty()).then(|| {
        format!(
            "Support will ask whether you read the largest page of {}. Give the step `rows` and `page` in place of `calls`, and plan again.",
            listed(&unknown, 3)
        )
    }));
    let pages = match () {
        () if !largest.is_empty() => Some(format!("The largest page: we will read {}.", listed(largest, 4))),
        () if has_lists && unknown.is_empty() => Some("Larger pages would not lower the figure.".to_owned()),
        () => None,
    };
    let one_key = (policy.rules.level(Rule::KeySpreading) == Level::Require).then_some(match request.key_count {
        1 => "One key: all of this work will go on the same key.",
        _ => "One key: no job's work will be spread over several keys.",
    });
    request.advice = pages.into_iter().chain(paces(&variant)).chain(one_key.map(str::to_owned)).collect();
    request
}

fn paces(Variant { policy, workload }: &Variant) -> Vec<String> {
    if workload.jobs.iter().all(|job| job.pace == Pace::Budget) {
        return vec![
            "Calls spread out: each call will wait on our side until your limits have room for it.".to_owned(),
        ];
    }
    let paces = batches(workload).filter_map(|(job, _)| {
        let most = match job.pace {
            Pace::Rate(rate) => format!("{} calls {}", count(rate.count()), each(rate.period())),
            _ => Some(in_words(job, policy)).filter(|words| !words.is_empty())?,
        };
        Some(format!("Calls spread out: {} will send at most {most}.", job_for_others(&job.name)))
    });
    let is_even = |job: &&Job| matches!(&job.traffic, Traffic::Stream(own) if own.spacing == Spacing::Even && matches!(own.profile, Profile::Steady(_)));
    let even = workload
        .jobs
        .iter()
        .filter(is_even)
        .map(|job| format!("Calls spread out: {} will send at one even rate.", job_for_others(&job.name)));
    paces.chain(even).take(4).collect()
}

/// What a reader needs to get from the calls to the sums.
fn workings(
    Variant { policy, workload }: &Variant,
    raised: &[&Limit],
    jobs: &[&Job],
    asked: &IndexMap<String, Need>,
) -> Vec<String> {
    let operations: IndexSet<_> = jobs.iter().flat_map(|job| job.operations()).collect();
    let costs = raised.iter().filter_map(|limit| {
        let costs = operations.iter().map(|&id| policy.operation(id)).map(|one| (&one.name, limit.units(Some(one))));
        let costs = listed(
            costs.filter(|&(_, units)| units > 1).map(|(name, units)| format!("{name} counts {}", count(units))),
            6,
        );
        (!costs.is_empty()).then(|| format!("Against the limit \"{}\", one call to {costs}.", limit.name))
    });
    let on_time = needs(policy, workload);
    let paced = asked.iter().flat_map(|(limit, need)| need.by_job.iter().map(move |part| (limit, part)));
    let paced = paced.filter_map(|(limit, (job, &part))| {
        let period = raised.iter().find(|own| own.name == *limit)?.quota.sustained()?.period();
        let least = (on_time.get(limit)?.by_job.get(job)? - 1e-3).ceil();
        let ([bare, paced], job) = ([least, part].map(|units| count(units as u64)), job_for_others(job));
        (part > least).then(|| {
            format!("To end just on time, {job} would need {bare} {} of the limit \"{limit}\". We count {paced}, its pace below, to leave some time in hand.", each(period))
        })
    });
    let urgent = workload.expectations.iter().filter_map(|bound| match (bound.comparison, bound.bound) {
        (Comparison::Below | Comparison::AtMost, Bound::Latency(most)) => {
            let job = job_for_others(&workload.job(bound.job?).name);
            Some(format!("We cannot hold calls back for long: {job} needs its answers within {}.", most.in_words()))
        }
        _ => None,
    });
    costs.chain(paced.take(3)).chain(urgent.take(1)).collect()
}

/// The names that the user gave. Those that stand in for a logged secret mean nothing to support.
fn keys(Variant { workload, .. }: &Variant, jobs: &[&Job]) -> Vec<String> {
    let is_given = |name: &str| !name.starts_with(Names::UNDECLARED) && !name.contains("keys-") && name != "default";
    let named = |job: &&Job| {
        let keys = &workload.keys[job.keys.start as usize..job.keys.end as usize];
        match keys {
            _ if keys.iter().any(|key| key.implicit || !is_given(&key.name)) => None,
            [first, .., last] if keys.len() > MOST_KEYS => Some(vec![format!("{} to {}", first.name, last.name)]),
            _ => Some(keys.iter().map(|key| key.name.clone()).collect()),
        }
    };
    let names: Option<Vec<_>> = jobs.iter().map(named).collect();
    names.unwrap_or_default().into_iter().flatten().collect::<IndexSet<_>>().into_iter().collect()
}

/// A stream is told over the limit's own `period` where that gives whole calls.
fn work(job: &Job, Variant { policy, workload }: &Variant, period: Option<Span>) -> JobWork {
    let (by_operation, period): (Vec<_>, _) = match &job.traffic {
        Traffic::Batch(batch) => (calls_of(&batch.steps), None),
        Traffic::Stream(stream) => {
            let calls_in = |period| stream_calls(stream, workload, period);
            let is_whole = |&period: &Span| calls_in(period).iter().all(|&(_, calls)| calls >= 2.0 - 1e-6);
            let total = |period| calls_in(period).iter().map(|&(_, calls)| calls).sum::<f64>();
            let mut periods = period.into_iter().chain([Span::MINUTE, Span::HOUR]);
            let period = periods.find(|period| is_whole(period) || total(*period) >= 100.0).unwrap_or(Span::DAY);
            let when = match (&stream.profile, total(Span::MINUTE).round() as u64) {
                (Profile::Staged(_), _) => " at its peak, and fewer at other times".to_owned(),
                (_, calls @ 2..) if period > Span::MINUTE => format!(" ({} a minute, without a break)", count(calls)),
                _ => String::new(),
            };
            (calls_in(period), Some(each(period) + &when))
        }
    };
    let mut calls = IndexMap::new();
    for (operation, count) in job.with_later_steps(policy, by_operation) {
        *calls.entry(policy.operation(operation).name.clone()).or_default() += count;
    }
    JobWork { batch: period.is_none(), calls, period }
}

fn questions(Variant { policy, workload }: &Variant) -> Vec<String> {
    let is_unknown = policy.limits.iter().any(|limit| matches!(limit.quota, Quota::Rate { algorithm: None, .. }));
    let general =
        [(is_unknown, "Are the windows fixed or sliding?"), (true, "Do refused calls count against any limit?")];
    let general = general.into_iter().filter(|&(is_open, _)| is_open && policy.questions.is_empty());
    // Support would wonder at a question about calls that these jobs never make.
    let kinds = distinct(workload.jobs.iter().flat_map(Job::operations).map(|id| policy.operation(id).kind));
    let is_relevant = |question: &&String| {
        [Kind::Write, Kind::Delete].iter().all(|kind| kinds.contains(kind) || !question.contains(kind.name()))
    };
    policy
        .questions
        .iter()
        .filter(is_relevant)
        .cloned()
        .chain(general.map(|(_, question)| question.to_owned()))
        .collect()
}
