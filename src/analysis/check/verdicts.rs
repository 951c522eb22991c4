//! The verdicts that the runs so far add up to.

use super::context::CheckContext;
use super::drill::{Drill, DrillTask};
use super::episode::Episode;
use super::findings::ruled;
use super::run::{ProgramRun, RunEnd, RunPurpose};
use crate::analysis::judge::{self, Judge};
use crate::model::attempt::{Attempt, CallRef, Vantage};
use crate::model::policy::{Dialect, Level, Policy, Rule};
use crate::model::summary::{Finding, Verdict};
use crate::model::time::{Span, Time};

/// A finding, and what shows it best: a run, and the episode in it if it was one.
pub struct Ruling<'a> {
    pub finding: Finding,
    pub shown_by: Option<(&'a ProgramRun, Option<&'a Episode>)>,
    /// Nothing in this program or API falls under the rule, so it needs no verdict.
    pub cannot_apply: bool,
}

pub struct CheckRuns<'a> {
    pub context: &'a CheckContext,
    /// The undisturbed run comes first.
    pub runs: &'a [ProgramRun],
    pub missed: &'a [DrillTask],
    /// Only some drills were asked for.
    pub is_partial: bool,
}

/// Why nothing in the API falls under the rule.
pub fn why_not_applicable(policy: &Policy, rule: Rule) -> Option<&'static str> {
    let announces_nothing = policy.wire.dialect == Dialect::None;
    match rule {
        Rule::Budget if policy.limits.is_empty() => Some("the scenario has no limits"),
        Rule::RetryAfter | Rule::KeyPause if announces_nothing && policy.wire.default_wait.is_none() => {
            Some("this API announces no wait")
        }
        Rule::BackoffGrowth | Rule::Jitter if announces_nothing && policy.wire.default_wait.is_some() => {
            Some("this API sends no Retry-After, and its documented wait would hide a backoff")
        }
        _ => None,
    }
}

/// A failure anywhere stands, and a doubt anywhere rules out a pass.
fn weight(verdict: Verdict) -> Option<usize> {
    [Verdict::NotExercised, Verdict::Pass, Verdict::Inconclusive, Verdict::Fail].iter().position(|&one| one == verdict)
}

impl<'a> Ruling<'a> {
    fn add(&mut self, mut finding: Finding, run: &'a ProgramRun, episode: Option<&'a Episode>) {
        let drill =
            episode.map_or_else(|| format!("run `{}`", run.plan.name), |one| format!("drill `{}`", one.task.drill));
        finding.evidence.iter_mut().for_each(|line| *line = format!("{line} ({drill})"));
        let (tested, broken) = (self.finding.tested + finding.tested, self.finding.broken + finding.broken);
        if weight(finding.verdict) > weight(self.finding.verdict) {
            (self.finding, self.shown_by) = (finding, Some((run, episode)));
        } else if finding.verdict == Verdict::Fail && episode.is_some() {
            self.finding.add(&finding);
        }
        (self.finding.tested, self.finding.broken) = (tested, broken);
    }
}

impl<'a> CheckRuns<'a> {
    pub fn episodes(&self) -> impl Iterator<Item = (&'a ProgramRun, &'a Episode)> + use<'a> {
        self.runs.iter().flat_map(|run| run.seen.episodes.iter().map(move |episode| (run, episode)))
    }

    /// The undisturbed run that proves nothing, and why.
    pub fn trouble(&self) -> Option<(&'a ProgramRun, String)> {
        self.runs.iter().take(2).find_map(|run| {
            let is_first = run.plan.purpose == RunPurpose::Undisturbed;
            let again = if is_first { "" } else { " the second time; if it keeps state, reset that in the command" };
            let why = match run.process.ending {
                RunEnd::Exited(Some(code)) if code != 0 => format!("the program exited with code {code} while undisturbed{again}"),
                RunEnd::Exited(None) => format!("the program was killed by a signal while undisturbed{again}"),
                RunEnd::TimeLimit => format!(
                    "the program had not ended after {} undisturbed; raise --time-limit or, if it never ends by itself, say how long to watch it with --run-for",
                    self.context.options.time_limit.in_words()
                ),
                RunEnd::Interrupted => return None,
                _ if run.seen.requests == 0 => format!("no request reached the mock{again}"),
                _ => return None,
            };
            Some((run, why))
        })
    }

    pub fn rulings(&self) -> Vec<(Rule, Ruling<'a>)> {
        Rule::ALL.iter().filter_map(|&rule| Some((rule, self.ruling(rule)?))).collect()
    }

    fn ruling(&self, rule: Rule) -> Option<Ruling<'a>> {
        let (_, finding) = ruled(&self.context.policy, rule, Verdict::NotExercised, "")?;
        let mut ruling = Ruling { finding, shown_by: None, cannot_apply: false };
        if matches!(rule, Rule::BackoffGrowth | Rule::Jitter) {
            self.add_series(rule, &mut ruling);
        }
        let marginal_failures = self.episodes().filter(|(_, episode)| episode.marginal == Some(rule)).count();
        for run in self.runs {
            for episode in run.seen.episodes.iter().filter(|one| one.marginal != Some(rule) || marginal_failures > 1) {
                episode.findings.get(&rule).into_iter().for_each(|found| ruling.add(found.clone(), run, Some(episode)));
            }
            // What goes wrong in a drill's run as a whole began in its last drill.
            let cause = run.seen.episodes.last().filter(|_| weight(ruling.finding.verdict) < weight(Verdict::Fail));
            run.seen.findings.get(&rule).into_iter().for_each(|found| ruling.add(found.clone(), run, cause));
        }
        let by_api = why_not_applicable(&self.context.policy, rule).filter(|_| ruling.finding.verdict != Verdict::Fail);
        if let Some(why) =
            by_api.or_else(|| self.why_not_in_program(rule).filter(|_| ruling.finding.verdict == Verdict::NotExercised))
        {
            let (_, finding) = ruled(&self.context.policy, rule, Verdict::NotExercised, why)?;
            return Some(Ruling { finding, shown_by: None, cannot_apply: true });
        }
        if ruling.finding.verdict < Verdict::Pass {
            ruling.finding.evidence.extend(self.hint(rule).map(str::to_owned));
        }
        Some(ruling)
    }

    /// The calls that were refused again and again, and waited at least once.
    fn series(&self, operation: Option<usize>) -> Vec<(&'a ProgramRun, &'a Episode, Vec<Attempt>)> {
        let is_wanted = |episode: &Episode| {
            episode.task.drill.is_series() && operation.is_none_or(|own| own == episode.task.operation)
        };
        let with_attempts = |(run, episode): (&'a ProgramRun, &'a Episode)| {
            let mut attempts: Vec<Attempt> = run.drilled_call(episode).iter().take(5).map(|one| one.attempt).collect();
            // An outer loop or a queue starts the backoff again, which takes nothing from its growth so far.
            if let [.., before, third, last] = attempts[..]
                && attempts.len() == 5
                && third.sent - before.answered >= self.context.policy.backoff.first_wait * 4
                && last.sent - third.answered < third.sent - before.answered
            {
                attempts.pop();
            }
            (attempts.len() > 1).then_some((run, episode, attempts))
        };
        self.episodes().filter(|(_, episode)| is_wanted(episode)).filter_map(with_attempts).collect()
    }

    /// Growth and jitter show only across calls, so each is judged as one of a series.
    fn pooled(&self, rule: Rule, operation: Option<usize>) -> Option<Finding> {
        let series = self.series(operation);
        let stall = series.iter().map(|(run, ..)| run.process.stall).max().filter(|_| rule == Rule::Jitter);
        let vantage = Vantage { precision: stall.unwrap_or_default().min(judge::COARSEST), ..Vantage::SERVER };
        let mut judge = Judge::new(&self.context.policy, vantage);
        for (id, (run, _, attempts)) in (1..).zip(&series) {
            for attempt in attempts {
                let [sent, answered] =
                    [attempt.sent, attempt.answered].map(|time| Time::EPOCH + (time - run.process.started));
                judge.observe(&Attempt {
                    sent,
                    answered,
                    call: attempt.call.map(|call| CallRef { id, ..call }),
                    ..*attempt
                });
            }
        }
        let mut finding = judge.finish(&self.context.names(), Time::EPOCH).remove(&rule)?;
        // One series can be flat, or two alike, by chance.
        if finding.verdict == Verdict::Fail && series.len() < if rule == Rule::Jitter { 3 } else { 2 } {
            (finding.verdict, finding.broken, finding.fix) = (Verdict::Inconclusive, 0, None);
        }
        let name = operation.map(|operation| self.context.operation_name(operation));
        for line in &mut finding.evidence {
            if let Some((name, rest)) = name.as_ref().zip(line.strip_prefix("unlisted ")) {
                *line = format!("{name} {rest}");
            }
        }
        Some(finding)
    }

    /// Whether another series of refusals could decide the rule for this operation.
    pub fn needs_more_series(&self, rule: Rule, operation: usize) -> bool {
        let is_open =
            |finding: Finding| finding.verdict == Verdict::Inconclusive && (rule == Rule::Jitter || finding.tested > 0);
        why_not_applicable(&self.context.policy, rule).is_none()
            && self.pooled(rule, Some(operation)).is_some_and(is_open)
    }

    /// Each operation has its own verdict, since each may have its own retry loop.
    fn add_series(&self, rule: Rule, ruling: &mut Ruling<'a>) {
        let operations = 0..self.runs.first().map_or(0, |first| first.seen.counts.len());
        let findings: Vec<_> = operations
            .filter_map(|operation| {
                Some((self.pooled(rule, Some(operation))?, self.series(Some(operation)).into_iter().next()?))
            })
            .collect();
        let has_one_passed = findings.iter().any(|(finding, _)| finding.verdict == Verdict::Pass);
        let have_all_passed = self.pooled(rule, None).is_some_and(|all| all.verdict == Verdict::Pass);
        let is_advised = self.context.policy.rules.level(rule) != Level::Require;
        for (mut finding, (run, episode, _)) in findings {
            // A pacer can hide one operation's growth, though its waits are as long as they must be.
            let is_hidden = rule == Rule::BackoffGrowth && finding.tested == 0;
            let is_carried = have_all_passed || (has_one_passed && (is_hidden || is_advised));
            if finding.verdict == Verdict::Inconclusive && is_carried {
                finding =
                    Finding { verdict: Verdict::Pass, evidence: Vec::new(), tested: finding.tested.max(1), ..finding };
            }
            ruling.add(finding, run, Some(episode));
        }
    }

    /// Why nothing in the program falls under the rule.
    fn why_not_in_program(&self, rule: Rule) -> Option<&'static str> {
        let first = self.runs.first().filter(|run| run.seen.requests > 0 && self.trouble().is_none())?;
        let has_keyed_write =
            || first.seen.exchanges.iter().any(|one| one.request.is_write() && one.request.idempotency.key().is_some());
        match rule {
            Rule::IdempotencyKey if !has_keyed_write() => {
                Some("no write carried an Idempotency-Key, and none was repeated after it had been applied")
            }
            Rule::KeyPause if first.has_exited() && first.seen.requests == 1 => Some("the program makes a single call"),
            Rule::ResumePace if first.seen.refused == 0 => Some("no limit refused the program"),
            _ => None,
        }
    }

    /// What else to know of a rule with no verdict.
    fn hint(&self, rule: Rule) -> Option<&'static str> {
        let has_guess = |drills: &dyn Fn(Drill) -> bool| {
            let calls = self.episodes().filter(|(_, episode)| drills(episode.task.drill));
            calls
                .flat_map(|(run, episode)| run.drilled_call(episode))
                .any(|one| one.attempt.call.is_some_and(|call| !call.certain))
        };
        let waited = |(run, episode): (&ProgramRun, &Episode)| {
            episode.task.drill.refuses() && run.drilled_call(episode).len() > 1
        };
        Some(match rule {
            Rule::Budget | Rule::ResumePace | Rule::LostWork | Rule::RetryStorm => return None,
            _ if self.episodes().next().is_none() || self.is_partial => return None,
            Rule::FinalError if has_guess(&|drill| drill == Drill::Balance) => {
                "a program that repeats a request anyway, as a poller does, passes if a 402 stops it or leaves its rhythm as it was"
            }
            _ if self.runs.iter().any(|run| run.process.ending == RunEnd::TimeLimit) => {
                "a drill reached its time limit; if the program waits longer, raise --time-limit"
            }
            _ if has_guess(&Drill::refuses) => {
                "its calls look alike and run side by side, so a retry cannot be told from another call; make them differ"
            }
            _ if !self.episodes().any(waited) => "the program gave every refused call up",
            Rule::KeyPause if self.ruling(Rule::RetryAfter).is_some_and(|one| one.finding.verdict == Verdict::Fail) => {
                "it retried early, so no wait was left in which to see its other calls"
            }
            Rule::KeyPause => "all its calls were under way at once; give it more work than it has workers",
            Rule::BackoffGrowth if self.series(None).iter().all(|(.., attempts)| attempts.len() < 3) => {
                "the program retries a call only once"
            }
            _ => return None,
        })
    }

    /// The longest wait that the program was told and sat out.
    pub fn longest_wait_kept(&self) -> Option<Span> {
        let kept = self.episodes().filter(|(_, episode)| episode.task.drill.refuses() && episode.returned.is_some());
        kept.map(|(_, episode)| episode.told()).max().filter(|_| self.context.policy.wire.dialect != Dialect::None)
    }
}
