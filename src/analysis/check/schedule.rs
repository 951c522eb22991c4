//! The course of one check: two undisturbed runs, then drills until every answer is in. It starts no process itself.

use std::rc::Rc;

use tiny_sort::stable::sort_by_key;

use super::context::CheckContext;
use super::drill::{Drill, DrillBounds, DrillTask, NamedDrill, SHORT_WAIT};
use super::drilled_api::DrilledApi;
use super::episode::Episode;
use super::findings::DrilledCall;
use super::run::{self, ProgramRun, RunEnd, RunPlan, RunPurpose};
use super::targets;
use super::verdicts::CheckRuns;
use crate::analysis::retries::TOLERANCE;
use crate::analysis::retries::drilled::{self, Baseline, UsualLikeness};
use crate::model::policy::{Dialect, Level, Rule};
use crate::model::summary::Verdict;
use crate::model::time::{Span, Time};

/// The second undisturbed run shows which fields vary, and this many calls of each operation are enough for that.
const ENOUGH_CALLS: u64 = 20;
/// A job of up to this many requests is run whole a second time, which shows whether its calls are always as many.
const SHORT_JOB: u64 = 1000;
/// The most series of refusals that one operation gets while its growth or jitter is undecided.
const MOST_SERIES: usize = 8;

pub struct Schedule {
    context: Rc<CheckContext>,
    is_virtual: bool,
    is_parallel: bool,
    /// If there are any, the only drills to run.
    only: Vec<NamedDrill>,
    baseline: Rc<Baseline>,
    usual_likeness: UsualLikeness,
    runs: Vec<ProgramRun>,
    pending: Vec<DrillTask>,
    /// Drills whose call never came.
    missed: Vec<DrillTask>,
    /// The names given so far.
    names: Vec<&'static str>,
    /// An undisturbed run failed in a way that skipping time could explain.
    needs_real_clock: bool,
}

impl Schedule {
    pub fn new(context: Rc<CheckContext>, is_virtual: bool, is_parallel: bool, only: Vec<NamedDrill>) -> Self {
        Self {
            context,
            is_virtual,
            is_parallel,
            only,
            baseline: Rc::default(),
            usual_likeness: UsualLikeness::default(),
            runs: Vec::new(),
            pending: Vec::new(),
            missed: Vec::new(),
            names: Vec::new(),
            needs_real_clock: false,
        }
    }

    pub fn runs(&self) -> CheckRuns<'_> {
        CheckRuns { context: &self.context, runs: &self.runs, missed: &self.missed, is_partial: !self.only.is_empty() }
    }

    pub fn api(&self, plan: &RunPlan, started: Time) -> DrilledApi {
        DrilledApi::new(&self.context, plan, Rc::clone(&self.baseline), started)
    }

    /// The runs to make next, which do not depend on each other. None means that the check is over.
    pub fn next_round(&mut self) -> Vec<RunPlan> {
        let is_virtual = self.is_virtual && !self.needs_real_clock;
        match &self.runs[..] {
            [] => vec![self.plan("undisturbed", RunPurpose::Undisturbed, is_virtual)],
            _ if self.runs().trouble().is_some() => Vec::new(),
            [first] => {
                let is_whole = first.has_exited() && is_virtual && first.seen.requests <= SHORT_JOB;
                let enough = first.seen.counts.iter().map(|count| count.applied.min(ENOUGH_CALLS)).collect();
                vec![self.plan("undisturbed", RunPurpose::Again((!is_whole).then_some(enough)), is_virtual)]
            }
            _ => {
                if self.pending.is_empty() {
                    self.pending = self.follow_ups();
                }
                let pending = std::mem::take(&mut self.pending);
                let packed = self.packed(pending);
                let plan = |tasks: Vec<DrillTask>| {
                    let (family, is_virtual) = (tasks[0].drill.family(), self.is_virtual && !tasks[0].needs_real_clock);
                    self.plan(family, RunPurpose::Drills(tasks), is_virtual)
                };
                packed.into_iter().map(plan).collect()
            }
        }
    }

    fn plan(&mut self, family: &'static str, purpose: RunPurpose, is_virtual: bool) -> RunPlan {
        self.names.push(family);
        let name = match self.names.iter().filter(|&&name| name == family).count() {
            1 => family.to_owned(),
            nth => format!("{family}-{nth}"),
        };
        RunPlan { name, purpose, is_virtual }
    }

    /// The pending drills, as few runs as can hold them. In real time and side by side, a run for each is quicker.
    fn packed(&self, mut pending: Vec<DrillTask>) -> Vec<Vec<DrillTask>> {
        // Waits go first, since their retries show how to recognise the others'. A 402 ends most programs.
        sort_by_key(&mut pending, |task| (!matches!(task.drill, Drill::Wait(..)), task.drill == Drill::Balance));
        let mut runs: Vec<Vec<DrillTask>> = Vec::new();
        for task in pending {
            let goes_with = |other: &DrillTask| {
                let is_apart = task.is_alone || other.is_alone || (self.is_parallel && !self.is_virtual);
                let cuts_off = task.drill == Drill::Balance
                    && (other.drill == Drill::Balance || self.due(other) > self.due(&task));
                !is_apart
                    && !cuts_off
                    && task.drill.family() == other.drill.family()
                    && (task.operation, task.after) != (other.operation, other.after)
            };
            match runs.iter_mut().find(|run| run.iter().all(goes_with)) {
                Some(run) => run.push(task),
                None => runs.push(vec![task]),
            }
        }
        runs
    }

    /// About when a drill's call comes in an undisturbed run.
    fn due(&self, task: &DrillTask) -> Span {
        let count = self.runs[0].count(task.operation);
        count.first_at
            + (count.last_at - count.first_at).scaled(task.after as f64 / count.begun.saturating_sub(1).max(1) as f64)
    }

    /// About how long a run takes on the real clock, with a correct program.
    pub fn real_length(&self, plan: &RunPlan) -> Span {
        let RunPurpose::Drills(tasks) = &plan.purpose else {
            return self.runs.first().map_or(Span::ZERO, ProgramRun::length);
        };
        let bounds = DrillBounds::new(&self.context.options, false);
        let reached = tasks.iter().map(|task| self.due(task)).max().unwrap_or_default();
        tasks.iter().fold(reached, |sum, task| sum + task.drill.usual_length(&bounds))
    }

    /// Takes a run that has ended. If it is an undisturbed one that must be made again on the real clock, says why.
    pub fn add(&mut self, mut run: ProgramRun) -> Option<String> {
        match run.plan.purpose {
            RunPurpose::Drills(_) => {
                self.judge_drills(&mut run);
                self.runs.push(run);
            }
            RunPurpose::Undisturbed | RunPurpose::Again(_) => {
                let has_failed = run.seen.findings.values().any(|finding| finding.verdict == Verdict::Fail)
                    || (run.has_exited() && !run.has_succeeded());
                if has_failed && run.has_doubtful_clock() {
                    self.needs_real_clock = true;
                    self.names.pop();
                    return run.process.doubt;
                }
                self.runs.push(run);
                if let [first, second] = &self.runs[..] {
                    self.baseline = Rc::new(run::baseline(first, second));
                    self.pending = self.first_tasks();
                }
            }
        }
        None
    }

    fn first_tasks(&self) -> Vec<DrillTask> {
        if self.only.is_empty() {
            return targets::first_tasks(&self.context, &self.baseline, &self.runs[0]);
        }
        let task = |named: &NamedDrill| {
            let operation = self.context.operations.borrow().find(&named.operation)?;
            Some(DrillTask { is_alone: true, ..DrillTask::new(named.drill, operation, named.call - 1) })
        };
        self.only.iter().filter_map(task).collect()
    }

    fn judge_drills(&mut self, run: &mut ProgramRun) {
        let episodes = std::mem::take(&mut run.seen.episodes);
        let is_familiar = |serial| episodes.iter().any(|one| one.serials.start == serial && one.is_familiar);
        drilled::link(&mut run.seen.exchanges, &self.baseline, &mut self.usual_likeness, is_familiar);
        if run.process.ending == RunEnd::Interrupted {
            return;
        }
        for task in std::mem::take(&mut run.seen.left_over) {
            match task.misses {
                // An earlier drill ended the program, or was in the way.
                _ if !episodes.is_empty() => self.pending.push(task),
                0 | 1 => {
                    self.pending.push(DrillTask { misses: task.misses + 1, after: task.after.div_ceil(4), ..task })
                }
                _ => self.missed.push(task),
            }
        }
        for (place, mut episode) in episodes.into_iter().enumerate() {
            (episode.findings, episode.marginal) = DrilledCall::judge(&self.context, &self.baseline, run, &episode);
            let has_failed = episode.findings.values().any(|finding| finding.verdict == Verdict::Fail);
            let alone = DrillTask { is_alone: true, ..episode.task };
            if has_failed && run.has_doubtful_clock() {
                self.pending.push(DrillTask { needs_real_clock: true, ..alone });
            } else if place > 0 && episode.task.drill.tests_a_wait() && episode.returned.is_none() && !has_failed {
                // The drills before it may have used up the program's retries or its deadline.
                self.pending.push(alone);
            } else {
                run.seen.episodes.push(episode);
            }
        }
    }

    /// The drills that the runs so far call for.
    fn follow_ups(&self) -> Vec<DrillTask> {
        let (runs, mut tasks) = (self.runs(), Vec::new());
        let rulings = runs.rulings();
        let verdict = |rule| rulings.iter().find(|&&(own, _)| own == rule).map(|(_, ruling)| ruling.finding.verdict);
        let mut undecided_advice = vec![Rule::BackoffGrowth, Rule::Jitter];
        undecided_advice.retain(|&rule| verdict(rule) == Some(Verdict::Inconclusive));
        for operation in 0..self.runs[0].seen.counts.len() {
            let episodes: Vec<_> = runs.episodes().filter(|(_, episode)| episode.task.operation == operation).collect();
            let was_missed = |drill| self.missed.iter().any(|task| (task.drill, task.operation) == (drill, operation));
            let times = |drill| episodes.iter().filter(|(_, episode)| episode.task.drill == drill).count();

            let is_open = |rule| {
                let is_wanted =
                    self.context.policy.rules.level(rule) == Level::Require || undecided_advice.contains(&rule);
                is_wanted
                    && verdict(rule).is_some_and(|verdict| verdict != Verdict::Fail)
                    && runs.needs_more_series(rule, operation)
            };
            let series = times(Drill::Repeats) + times(Drill::Endless);
            if series < MOST_SERIES
                && !was_missed(Drill::Repeats)
                && [Rule::BackoffGrowth, Rule::Jitter].into_iter().any(is_open)
            {
                let count = if self.is_parallel { 3.min(MOST_SERIES - series) } else { 1 };
                tasks.extend(vec![DrillTask::new(Drill::Repeats, operation, 0); count]);
                // For a rule that is only advised, one operation at a time will do.
                undecided_advice.clear();
            }

            let reruns =
                |drill| episodes.iter().filter(|(_, other)| other.task.is_alone && other.task.drill == drill).count();
            let is_unconfirmed = |Episode { marginal, task, .. }: &&Episode| {
                marginal.is_some_and(|rule| verdict(rule) != Some(Verdict::Fail))
                    && reruns(task.drill) < 2
                    && !was_missed(task.drill)
            };
            let marginal = episodes.iter().map(|(_, episode)| *episode).find(is_unconfirmed);
            tasks.extend(marginal.map(|episode| DrillTask { is_alone: true, ..episode.task }));

            if verdict(Rule::RetryAfter).is_some_and(|verdict| verdict != Verdict::Fail) && self.only.is_empty() {
                let wait = self.next_wait(operation, &episodes).map(|wait| Drill::Wait(wait, None));
                let wait = wait.filter(|&drill| times(drill) == 0 && !was_missed(drill));
                tasks.extend(wait.map(|drill| DrillTask { is_alone: true, ..DrillTask::new(drill, operation, 0) }));
            }
        }
        tasks
    }

    /// Another wait to try, if those so far could hide a fault.
    fn next_wait(&self, operation: usize, episodes: &[(&ProgramRun, &Episode)]) -> Option<Span> {
        let retries = episodes.iter().flat_map(|(run, episode)| {
            let attempts = run.drilled_call(episode);
            let told_and_waited = attempts.iter().zip(run::waits_of(&attempts));
            told_and_waited.filter_map(|(one, waited)| Some((one.attempt.wait.span()?, waited))).collect::<Vec<_>>()
        });
        let (told, waited): (Vec<Span>, Vec<Span>) = retries.unzip();
        let (obeyed, waits) = (*told.iter().max()?, targets::waits(&self.context, operation));
        let was_tried = |wait| episodes.iter().any(|(_, episode)| episode.task.drill == Drill::Wait(wait, None));
        if self.context.policy.wire.dialect == Dialect::None {
            None
        } else if obeyed < waits[0] {
            // It gave up on the longest wait, and may yet cut a shorter one short.
            waits.into_iter().find(|&wait| wait > obeyed.max(SHORT_WAIT) && !was_tried(wait))
        } else {
            // A program that always sleeps five seconds obeys a wait of three by accident.
            let shortest = *waited.iter().min()?;
            let has_outwaited = |wait: &Span| *wait > shortest + Span::SECOND;
            (shortest + TOLERANCE >= waits[0] && !told.iter().any(has_outwaited))
                .then(|| Span::from_secs(shortest.ceil_secs() + 2))
        }
    }
}
