//! What a workload needs of each limit, worked out without simulating it.

use foldhash::HashMap;
use indexmap::IndexMap;

use super::Variant;
use crate::engine::limiter::{BudgetKey, Claims, Request};
use crate::model::attempt::{JobId, KeyId};
use crate::model::order::sort_by_value;
use crate::model::policy::{CalendarUnit, Limit, OperationId, Policy, Quota};
use crate::model::summary::Need;
use crate::model::support::OTHER_JOBS;
use crate::model::time::Span;
use crate::model::workload::{Batch, Bound, Comparison, Job, Measure, Profile, Step, Stream, Traffic, Workload};

/// The calls that a stream offers in its busiest stretch of one `period`. One that goes on is taken never to stop.
fn busiest_stretch(stream: &Stream, workload: &Workload, period: Span) -> f64 {
    let lasting = stream.lasting_rate().map(|rate| rate * period.secs_f64());
    let Profile::Staged(stages) = &stream.profile else { return lasting.unwrap_or_default() };
    let length = workload.length_of(stream).filter(|_| lasting.is_none()).unwrap_or(Span::MAX);
    // Each stage's start, and the calls before it.
    let starts = stages.iter().scan((Span::ZERO, 0.0), |next, stage| {
        Some(std::mem::replace(next, (next.0 + stage.length, next.1 + stage.calls_in(stage.length))))
    });
    let starts: Vec<(Span, f64)> = starts.collect();
    let before = |time: Span| {
        let time = time.min(length + Span::from_nanos(1));
        let begun = starts.partition_point(|&(start, _)| start < time).checked_sub(1);
        begun.map_or(0.0, |at| starts[at].1 + stages[at].calls_in(time - starts[at].0))
    };
    let edges = starts.iter().zip(stages).flat_map(|(&(start, _), stage)| {
        [start, if stage.length == Span::MAX { start } else { start + stage.length - period }]
    });
    edges.map(|start| before(start + period) - before(start)).fold(0.0, f64::max)
}

/// A stream's calls of each operation in its busiest `period`.
pub fn stream_calls(stream: &Stream, workload: &Workload, period: Span) -> Vec<(OperationId, f64)> {
    let calls = busiest_stretch(stream, workload, period);
    stream.shares().map(|(operation, share)| (operation, share * calls)).collect()
}

/// What follows a figure of this quota.
pub fn unit_of(quota: &Quota) -> String {
    match quota.sustained() {
        Some(rate) if rate.period() == Span::DAY * 30 => "/month".to_owned(),
        Some(rate) => rate.to_string().trim_start_matches(|letter: char| letter.is_ascii_digit()).to_owned(),
        None => " in flight".to_owned(),
    }
}

/// The figure of a quota that support can raise.
pub fn count_of(quota: &Quota) -> u64 {
    quota.sustained().map_or(quota.capacity(), |rate| rate.count())
}

/// The longest time that a quota's figure has to last.
pub fn window(quota: &Quota, policy: &Policy) -> Span {
    match quota {
        Quota::Calendar { unit: CalendarUnit::Month, .. } => Span::DAY * 31,
        _ => quota.sustained().map_or(policy.latency, |rate| rate.period()),
    }
}

/// The units that a job spends of each budget, given how often each entry of its mix or work starts.
pub fn spending(
    claims: &Claims,
    policy: &Policy,
    workload: &Workload,
    job: &Job,
    starts: Vec<(OperationId, f64)>,
) -> HashMap<BudgetKey, f64> {
    let (calls, mut spent) = (job.with_later_steps(policy, starts), HashMap::<BudgetKey, f64>::default());
    for caller in job.keys.clone().map(|key| workload.caller(KeyId(key))) {
        for &(operation, calls) in &calls {
            if let Some((budget, units)) = claims.of(Request::new(caller, Some(operation))) {
                *spent.entry(budget).or_default() += calls * units as f64 / job.keys.len() as f64;
            }
        }
    }
    spent
}

pub fn calls_of(steps: &[Step]) -> Vec<(OperationId, f64)> {
    steps.iter().map(|step| (step.operation, step.calls as f64)).collect()
}

/// For each phase, all of the batch's steps: with `starts` of those in it, and none of the others.
pub fn by_phase(batch: &Batch, starts: impl Fn(&Step) -> f64) -> impl Iterator<Item = Vec<(OperationId, f64)>> {
    batch.phases().scan(0..0, move |own, phase| {
        *own = own.end..own.end + phase.len();
        let steps = batch.steps.iter().enumerate();
        Some(
            steps
                .map(|(place, step)| (step.operation, if own.contains(&place) { starts(step) } else { 0.0 }))
                .collect(),
        )
    })
}

/// Which of a job's calls are set against a limit.
#[derive(Clone, Copy, PartialEq)]
enum CountedCalls {
    /// A stream's busiest period, and a batch spread evenly up to its deadline.
    Usual,
    /// The same, but a step with a pace of its own goes at that.
    AsPaced,
    /// Only what steady streams must get through, for ever.
    Lasting,
}

/// The share of its calls that a job must get through.
fn required_share(job: JobId, workload: &Workload) -> f64 {
    let bounds = workload
        .expectations
        .iter()
        .filter(|bound| bound.measure == Measure::Lost && bound.job.is_none_or(|own| own == job));
    let shares = bounds.map(|bound| match (bound.comparison, bound.bound) {
        (Comparison::AtLeast | Comparison::Above, _) => 0.0,
        (_, Bound::Percent(percent)) => 1.0 - percent / 100.0,
        _ => 1.0,
    });
    shares.fold(0.0, f64::max)
}

/// A job's calls of each operation in one `period`: one list, or one for each phase.
fn calls_per(id: JobId, workload: &Workload, period: Span, counting: CountedCalls) -> Vec<Vec<(OperationId, f64)>> {
    match (&workload.job(id).traffic, counting) {
        (Traffic::Stream(stream), CountedCalls::Lasting) => {
            let calls = stream.lasting_rate().unwrap_or_default() * period.secs_f64() * required_share(id, workload);
            vec![stream.shares().map(|(operation, share)| (operation, share * calls)).collect()]
        }
        (Traffic::Stream(stream), _) => vec![stream_calls(stream, workload, period)],
        (Traffic::Batch(_), CountedCalls::Lasting) => Vec::new(),
        (Traffic::Batch(batch), _) => {
            let part = batch.deadline.map_or(0.0, |deadline| (period.secs_f64() / deadline.secs_f64()).min(1.0));
            let evenly = batch.steps.iter().map(|step| (step.operation, step.calls as f64 * part)).collect();
            let paced = |step: &Step| {
                step.pace.map_or(0.0, |pace| (pace.per_second() * period.secs_f64()).min(step.calls as f64))
            };
            let phases = (counting == CountedCalls::AsPaced).then(|| by_phase(batch, paced)).into_iter().flatten();
            phases.chain([evenly]).collect()
        }
    }
}

/// `None` if the limit counts none of the jobs' calls.
fn need(limit: &Limit, policy: &Policy, workload: &Workload, counting: CountedCalls) -> Option<Need> {
    let (claims, period) = (&Claims::new(limit, &policy.operations), window(&limit.quota, policy));
    let spent_by = |id| {
        let mut most = HashMap::<BudgetKey, f64>::default();
        for calls in calls_per(id, workload, period, counting) {
            for (budget, units) in spending(claims, policy, workload, workload.job(id), calls) {
                most.entry(budget).and_modify(|most| *most = most.max(units)).or_insert(units);
            }
        }
        most
    };
    let (spent, mut totals) =
        (workload.job_ids().map(spent_by).collect::<Vec<_>>(), HashMap::<BudgetKey, f64>::default());
    spent.iter().flatten().for_each(|(&budget, units)| *totals.entry(budget).or_default() += units);
    let (busiest, need) = totals.into_iter().max_by(|a, b| a.1.total_cmp(&b.1).then(b.0.cmp(&a.0)))?;
    let parts =
        workload.jobs.iter().zip(&spent).filter_map(|(job, spent)| Some((job.name.clone(), *spent.get(&busiest)?)));
    let mut by_job: IndexMap<String, f64> = parts.filter(|&(_, part)| part > 0.0).collect();
    sort_by_value(&mut by_job, |a, b| b.total_cmp(a));
    let allowance = count_of(&limit.quota);
    let headroom_percent = (1.0 - need / allowance as f64) * 100.0;
    Some(Need { need, allowance, unit: unit_of(&limit.quota), headroom_percent, by_job })
}

/// A limit's need in whole parts that add up, for a reader who will check the sum.
pub fn whole_need(limit: &Limit, Variant { policy, workload }: &Variant) -> Option<Need> {
    const MOST_PARTS: usize = 4;
    let in_whole_parts = |counting| {
        let mut need = need(limit, policy, workload, counting)?;
        if need.by_job.len() > MOST_PARTS + 1 {
            let others: f64 = need.by_job.drain(MOST_PARTS..).map(|(_, part)| part).sum();
            *need.by_job.entry(OTHER_JOBS.to_owned()).or_default() += others;
        }
        need.by_job.values_mut().for_each(|part| *part = (*part - 1e-3).ceil().max(1.0));
        need.need = need.by_job.values().sum();
        need.headroom_percent = (1.0 - need.need / need.allowance as f64) * 100.0;
        Some(need)
    };
    in_whole_parts(CountedCalls::AsPaced)
        .filter(|need| need.headroom_percent >= 0.0)
        .or_else(|| in_whole_parts(CountedCalls::Usual))
}

fn all_needs(policy: &Policy, workload: &Workload, counting: CountedCalls) -> IndexMap<String, Need> {
    let named = |limit: &Limit| Some((limit.name.clone(), need(limit, policy, workload, counting)?));
    let mut needs: IndexMap<_, _> = policy.limits.iter().filter_map(named).collect();
    sort_by_value(&mut needs, |a, b| a.headroom_percent.total_cmp(&b.headroom_percent));
    needs
}

/// For each limit that the jobs spend, the tightest first.
pub fn needs(policy: &Policy, workload: &Workload) -> IndexMap<String, Need> {
    all_needs(policy, workload, CountedCalls::Usual)
}

/// What the steady streams alone need if they never stop. A short run hides that behind a long window.
pub fn lasting_needs(Variant { policy, workload }: &Variant) -> IndexMap<String, Need> {
    all_needs(policy, workload, CountedCalls::Lasting)
}
