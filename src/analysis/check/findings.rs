//! What one drilled call shows. Each drill speaks only on the rules that it can test fairly.

use std::collections::BTreeMap;

use tiny_sort::stable::sort_by_key;

use super::context::CheckContext;
use super::drill::{Drill, ENDLESS, UNANNOUNCED};
use super::episode::Episode;
use super::run::{ProgramRun, RunEnd, waits_of};
use crate::analysis::judge::{self, Judge};
use crate::analysis::retries::drilled::{Baseline, Effect, Exchange, Likeness, Return, UNDER_WAY};
use crate::model::attempt::{Attempt, Vantage};
use crate::model::check::ExtraDrill;
use crate::model::outcome::Outcome;
use crate::model::policy::{Policy, Rule};
use crate::model::summary::{Finding, Verdict};
use crate::model::time::Span;
use crate::model::words::counted;

/// No stall of a busy machine is this long, so a call that starts later needs no second run to confirm it.
const BEYOND_DOUBT: Span = Span::SECOND;
/// With no `Retry-After`, retries that take less than this in all are a tight loop.
const TIGHT_LOOP: Span = Span::from_millis(300);
/// This many retries in a row, with less than this much waiting in all, are a storm.
const STORMS: [(usize, Span); 3] = [(10, Span::from_secs(3)), (5, Span::from_millis(300)), (3, Span::from_millis(60))];

/// A verdict from one test. `None` if the rule is off.
pub fn ruled(policy: &Policy, rule: Rule, verdict: Verdict, why: &str) -> Option<(Rule, Finding)> {
    let (tested, broken) = (u64::from(verdict >= Verdict::Pass), u64::from(verdict == Verdict::Fail));
    let evidence = Vec::from_iter((!why.is_empty()).then(|| why.to_owned()));
    Some((rule, judge::finding(policy, rule, judge::Grounds { verdict, tested, broken, evidence })?))
}

pub struct DrilledCall<'a> {
    context: &'a CheckContext,
    baseline: &'a Baseline,
    run: &'a ProgramRun,
    episode: &'a Episode,
    attempts: Vec<&'a Exchange>,
    findings: BTreeMap<Rule, Finding>,
    marginal: Option<Rule>,
}

impl<'a> DrilledCall<'a> {
    /// The findings, and the rule whose failure could be chance.
    pub fn judge(
        context: &'a CheckContext,
        baseline: &'a Baseline,
        run: &'a ProgramRun,
        episode: &'a Episode,
    ) -> (BTreeMap<Rule, Finding>, Option<Rule>) {
        let attempts = run.drilled_call(episode);
        let mut call = Self { context, baseline, run, episode, attempts, findings: BTreeMap::new(), marginal: None };
        call.apply_judge();
        if episode.task.drill.refuses() {
            call.judge_delivery();
            call.judge_odd_waits();
        }
        call.judge_duplicate();
        call.judge_storm();
        call.judge_attempts();
        (call.findings, call.marginal)
    }

    fn rule(&mut self, rule: Rule, verdict: Verdict, what: &str) {
        let at = self.attempts.first().map_or(Span::ZERO, |first| first.attempt.sent - self.run.process.started);
        let line = self.context.evidence(self.episode.task.operation, at, what);
        if !self.has_failed(rule) {
            let why = if verdict == Verdict::Pass { "" } else { &line };
            self.findings.extend(ruled(&self.context.policy, rule, verdict, why));
        }
    }

    fn has_failed(&self, rule: Rule) -> bool {
        self.findings.get(&rule).is_some_and(|finding| finding.verdict == Verdict::Fail)
    }

    fn is_certain(&self) -> bool {
        self.attempts.iter().all(|one| one.attempt.call.is_some_and(|call| call.certain))
    }

    /// The drilled call and the requests around it, as the judge of any traffic sees them.
    fn judged(&self, in_flight: Span) -> BTreeMap<Rule, Finding> {
        let serials = self.episode.serials.start..=self.episode.serials.end;
        let is_other = |one: &&Exchange| {
            serials.contains(&one.serial) && !self.attempts.iter().any(|own| own.serial == one.serial)
        };
        // What another drill did to a call is judged there.
        let plain = |one: &Exchange| Attempt { outcome: Outcome::Success, ..one.attempt };
        let mut attempts: Vec<Attempt> = self.run.seen.exchanges.iter().filter(is_other).map(plain).collect();
        let mut alias = None;
        let mut earlier: Option<Attempt> = None;
        for Exchange { attempt, link, request, .. } in &self.attempts {
            let mut attempt = *attempt;
            // Another batch is another write, and rightly has a key of its own unless the first was applied.
            if *link == Some(Likeness::Regrouped) && !self.episode.task.drill.loses_answer() {
                alias = earlier
                    .filter(|_| attempt.idempotency.key().is_some())
                    .map(|earlier| (attempt.idempotency, earlier.idempotency));
            }
            attempt.idempotency =
                alias.filter(|(own, _)| *own == attempt.idempotency).map_or(attempt.idempotency, |(_, first)| first);
            // The judge takes a forced error for a write that was applied.
            attempt.drilled &= !matches!(attempt.outcome, Outcome::Error(_))
                || (request.effect == Effect::Once && self.episode.task.drill.loses_answer());
            earlier = Some(attempt);
            attempts.push(attempt);
        }
        sort_by_key(&mut attempts, |attempt| attempt.answered);
        let mut judge = Judge::with_allowance(&self.context.policy, Vantage::SERVER, in_flight);
        attempts.iter().for_each(|attempt| judge.observe(attempt));
        judge.finish(&self.context.names(), self.run.process.started)
    }

    /// A program that sent nothing while its refusals were held back had nothing under way after them.
    fn allowance(&self) -> Span {
        let overlaps =
            |other: &Attempt, own: &Attempt| !other.drilled && other.sent < own.answered && other.answered > own.sent;
        let is_overlapped = |own: &&Exchange| {
            self.run.seen.exchanges.iter().any(|other| own.attempt.drilled && overlaps(&other.attempt, &own.attempt))
        };
        if self.attempts.iter().any(is_overlapped) { UNDER_WAY } else { Span::ZERO }
    }

    fn apply_judge(&mut self) {
        let drill = self.episode.task.drill;
        let is_wait = matches!(drill, Drill::Wait(..));
        // Once a poller has given one poll up, its next looks like the same call.
        let may_be_several_calls = drill.is_series() && self.episode.has_twins;
        let counts = |rule: Rule, finding: &Finding| match rule {
            Rule::RetryAfter if drill.is_series() => finding.verdict == Verdict::Fail && !may_be_several_calls,
            Rule::RetryAfter => drill.refuses() && (drill != Drill::Missing || finding.verdict == Verdict::Fail),
            Rule::KeyPause => is_wait,
            Rule::IdempotencyKey => {
                drill != Drill::Balance && (!may_be_several_calls || finding.verdict != Verdict::Inconclusive)
            }
            Rule::FinalError => drill == Drill::Balance,
            _ => false,
        };
        self.findings = self.judged(self.allowance());
        self.findings.retain(|&rule, finding| finding.verdict != Verdict::NotExercised && counts(rule, finding));
        let name = self.context.operation_name(self.episode.task.operation);
        for line in self.findings.values_mut().flat_map(|finding| &mut finding.evidence) {
            // Only `key-pause` speaks of other calls.
            if let Some(rest) = line.strip_prefix("unlisted ").filter(|rest| !rest.contains("another call")) {
                *line = format!("{name} {rest}");
            }
        }
        if self.has_failed(Rule::RetryAfter) {
            // The calls that follow an early retry are early for the same reason.
            self.findings.remove(&Rule::KeyPause);
        }
        if self.has_failed(Rule::KeyPause) && self.judged(BEYOND_DOUBT)[&Rule::KeyPause].verdict != Verdict::Fail {
            self.marginal = Some(Rule::KeyPause);
        }
        if drill == Drill::Balance
            && self.run.process.ending == RunEnd::TimeLimit
            && self.baseline.facts.cut_after.is_none()
        {
            self.rule(
                Rule::FinalError,
                Verdict::Inconclusive,
                "it had not ended at the time limit, and may have been waiting to retry",
            );
        }
        if drill.refuses() {
            self.rule(Rule::KeySpreading, Verdict::Pass, "");
        }
    }

    /// `lost-work`.
    fn judge_delivery(&mut self) {
        let operation = self.episode.task.operation;
        let (applied, usual) = (self.run.count(operation).applied, self.baseline.usual_calls(operation));
        let loss = match self.episode.missing() {
            _ if self.episode.is_delivered() => None,
            (_, 0) if usual.is_some_and(|usual| applied >= usual) => None,
            (_, 0) if usual.is_none() && self.episode.returned == Some(Return::Twin) => None,
            (_, 0) if self.episode.returned == Some(Return::Twin) => {
                Some(format!("only {applied} of its usual {} got through", counted(usual.unwrap_or(0), "call")))
            }
            (missing, all) if missing < all => {
                Some(format!("{missing} of the {all} values in its list never got through"))
            }
            _ => Some("it never got through".to_owned()),
        };
        let (verdict, what) = match (loss, self.run.process.ending) {
            (Some(loss), RunEnd::Exited(Some(0))) => (Verdict::Fail, format!("{loss}, and the program exited 0")),
            (None, _) | (_, RunEnd::Exited(_)) => (Verdict::Pass, String::new()),
            (Some(loss), RunEnd::TimeLimit) => {
                (Verdict::Inconclusive, format!("{loss} within the time limit; raise --time-limit"))
            }
            (Some(loss), _) => {
                (Verdict::Inconclusive, format!("{loss} while the program was watched, and the program did not exit"))
            }
        };
        self.rule(Rule::LostWork, verdict, &format!("refused {}, {what}", counted(self.episode.forced.into(), "time")));
    }

    fn judge_odd_waits(&mut self) {
        match self.episode.task.drill {
            Drill::Missing if self.attempts.len() > UNANNOUNCED as usize && self.is_certain() => {
                let spent = waits_of(&self.attempts).into_iter().sum::<Span>();
                if spent < TIGHT_LOOP {
                    let what = format!("with no Retry-After, it retried {UNANNOUNCED} times in {}", spent.in_words());
                    self.rule(Rule::RetryAfter, Verdict::Fail, &what);
                    self.advise(Rule::RetryAfter, "When Retry-After is missing or unreadable, fall back on 1, 2, 4 s.");
                }
            }
            Drill::Date(_) | Drill::Fraction if self.attempts.len() == 1 => {
                self.rule(Rule::RetryAfter, Verdict::Inconclusive, "it did not retry after this Retry-After");
            }
            _ => {}
        }
    }

    fn advise(&mut self, rule: Rule, fix: &str) {
        self.findings.entry(rule).and_modify(|finding| finding.fix = Some(fix.to_owned()));
    }

    /// What the judge cannot know of a write whose answer was lost.
    fn judge_duplicate(&mut self) {
        let (rule, operation) = (Rule::IdempotencyKey, self.episode.task.operation);
        if !self.episode.task.drill.loses_answer() {
            return;
        }
        match (self.episode.first.effect, &self.attempts[..]) {
            (Effect::Unknown, [_, retry, ..]) if retry.request.idempotency.key().is_none() => {
                let what = "its answer was lost and it was sent again with no Idempotency-Key, which is a duplicate if it writes; give its kind under [api.operations]";
                self.rule(rule, Verdict::Inconclusive, what);
            }
            (Effect::Once, [first, retry, ..]) if self.has_failed(rule) && self.has_looked_up(first, retry) => {
                self.findings.remove(&rule);
                let what = "its answer was lost, and it was sent again after a look-up; that is safe only if the look-up finds an applied write, so give the look-up an answer that does";
                self.rule(rule, Verdict::Inconclusive, what);
            }
            (Effect::Once, _) if self.episode.returned == Some(Return::Twin) && self.run.has_exited() => {
                let applied = self.run.count(operation).applied;
                match self.baseline.usual_calls(operation) {
                    Some(usual) if applied > usual => {
                        let what = format!(
                            "its answer was lost, and the program then made {applied} such writes in place of {usual}, with no Idempotency-Key in common"
                        );
                        self.rule(rule, Verdict::Fail, &what);
                    }
                    Some(_) if !self.has_failed(rule) => drop(self.findings.remove(&rule)),
                    _ => {}
                }
            }
            _ => {}
        }
    }

    /// Whether a read that the program never makes unprovoked came between two attempts.
    fn has_looked_up(&self, first: &Exchange, retry: &Exchange) -> bool {
        self.run.seen.exchanges.iter().filter(|one| first.serial < one.serial && one.serial < retry.serial).any(|one| {
            !one.request.is_write()
                && (self.baseline.is_unusual(one.request.operation)
                    || self.episode.has_provoked(&one.request, self.baseline))
        })
    }

    /// `retry-storm`, by the waits after a 5xx or a timeout.
    fn judge_storm(&mut self) {
        let (fault, least) = match self.episode.task.drill {
            Drill::ServerError(status) => (format!("a {status}"), 3),
            Drill::LateAnswer => ("a timeout".to_owned(), 4),
            _ => return,
        };
        let waits = waits_of(&self.attempts);
        let sum = |waits: &[Span]| waits.iter().copied().sum::<Span>();
        let storm =
            STORMS.iter().find_map(|&(count, most)| waits.windows(count.max(least)).find(|waits| sum(waits) < most));
        // A program may close a connection that timed out only as it retries, but its backoff shows in when it sends.
        let sent_apart = || self.attempts.windows(2).map(|pair| pair[1].attempt.sent - pair[0].attempt.sent);
        let backs_off = least > 3
            && sent_apart().max().zip(sent_apart().min()).is_some_and(|(most, least)| most - least > UNDER_WAY);
        let usual_gap = self.baseline.twins(self.baseline.prints(&self.episode.first)).map(|twins| twins.gap);
        let is_no_poll = |storm: &&[Span]| {
            self.is_certain() || usual_gap.is_some_and(|gap| sum(storm) * 4 < gap * storm.len() as u64)
        };
        match storm.filter(is_no_poll).filter(|_| !backs_off) {
            Some(storm) => {
                let what = format!(
                    "after {fault}, it retried {} times with {} of waiting in all",
                    storm.len(),
                    sum(storm).in_words()
                );
                self.rule(Rule::RetryStorm, Verdict::Fail, &what);
                // A short random backoff can look like none.
                self.marginal = (storm.len() < 10).then_some(Rule::RetryStorm);
            }
            None => self.rule(Rule::RetryStorm, Verdict::Pass, ""),
        }
    }

    /// The bounds on one call's attempts.
    fn judge_attempts(&mut self) {
        let (options, made) = (&self.context.options, self.attempts.len());
        let is_one_call = self.is_certain()
            && (!self.episode.has_twins
                || self.episode.returned == Some(Return::Whole) && self.episode.first.is_write());
        if let Some(most) = options.max_attempts.filter(|&most| made > most as usize) {
            let what = format!("it made {made} attempts, and check.max_attempts is {most}");
            if is_one_call || self.attempts[1..].iter().all(|one| one.link == Some(Likeness::IdempotencyKey)) {
                self.rule(Rule::RetryStorm, Verdict::Fail, &what);
                self.advise(
                    Rule::RetryStorm,
                    "Retry in one place. A loop around a library that also retries multiplies the attempts.",
                );
                self.marginal = None;
            } else {
                self.rule(
                    Rule::RetryStorm,
                    Verdict::Inconclusive,
                    &format!("{what}; but its calls look alike, so these may be several"),
                );
            }
        }
        if options.drills.contains(&ExtraDrill::Endless)
            && made > ENDLESS as usize
            && self.episode.task.drill == Drill::Endless
            && self.is_certain()
        {
            self.rule(Rule::FinalError, Verdict::Fail, &format!("it was still retrying after {ENDLESS} refusals"));
            self.advise(Rule::FinalError, "Give a call up after about five attempts.");
        }
    }
}
