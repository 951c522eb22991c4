//! Everything that a run was held to, as one list: rules, expectations and deadlines.

use tiny_sort::stable::sort_by_key;

use super::document::{Entry, Section, Tone};
use crate::model::policy::{Level, Rule};
use crate::model::summary::{Checked, ExpectationResult, Finding, JobSummary, Summary, Verdict};
use crate::model::words::{count, counted, listed, seconds};
use crate::model::workload::Measure;

/// How a check came out, the most pressing first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CheckStatus {
    /// It fails the run.
    Failed,
    Undecided,
    /// A rule was broken, but that does not fail the run.
    Advice,
    Passed,
    Untested,
}

impl CheckStatus {
    const fn badge(self) -> (Tone, &'static str) {
        match self {
            Self::Failed => (Tone::Bad, "FAIL"),
            Self::Undecided => (Tone::Warn, "UNDECIDED"),
            Self::Advice => (Tone::Warn, "ADVICE"),
            Self::Passed => (Tone::Good, "PASS"),
            Self::Untested => (Tone::Muted, "UNTESTED"),
        }
    }
}

#[derive(Clone, Debug)]
pub struct CheckLine {
    /// `rules`, `expectations` or `deadlines`.
    pub group: &'static str,
    pub name: String,
    pub status: CheckStatus,
    pub remark: String,
    pub evidence: Vec<String>,
    /// What the API asks, and how to mend a failure.
    pub guidance: Vec<String>,
}

impl CheckLine {
    fn entry(&self, details: impl IntoIterator<Item = impl Into<String>>) -> Entry {
        let (tone, badge) = self.status.badge();
        Entry::new(tone, badge, &self.name, &self.remark).details(details)
    }
}

pub fn all(summary: &Summary) -> Vec<CheckLine> {
    let rules = summary.verdicts.iter().map(|(&name, finding)| rule(summary, name, finding));
    let deadlines = summary.jobs.iter().filter_map(|(name, job)| deadline(name, job));

    let excused = |line: CheckLine| match line.status {
        CheckStatus::Failed if summary.blames_pause() => CheckLine {
            status: CheckStatus::Undecided,
            remark: format!("{}, but quotabench was paused", line.remark),
            ..line
        },
        _ => line,
    };
    rules.chain(summary.expectations.iter().map(expectation)).chain(deadlines).map(excused).collect()
}

fn rule(summary: &Summary, rule: Rule, finding: &Finding) -> CheckLine {
    let broken = match finding.tested {
        0 => "broken".to_owned(),
        tested => format!("broken {} in {}", counted(finding.broken, "time"), count(tested)),
    };
    // With trouble, one cause stands behind every untested rule.
    let check = summary.check.as_ref().filter(|check| check.trouble.is_none());
    let is_needed = check.is_some_and(|check| check.unproved(&summary.verdicts).any(|open| open == rule));
    let (status, remark) = match finding.verdict {
        Verdict::Fail if summary.broken_rules().any(|broken| broken == rule) => (CheckStatus::Failed, broken),
        Verdict::Fail if finding.level == Level::Require => (CheckStatus::Advice, format!("{broken}; a known failure")),
        Verdict::Fail => (CheckStatus::Advice, format!("{broken}; only advised, so it does not fail the run")),
        Verdict::Pass => (CheckStatus::Passed, format!("kept in {}", counted(finding.tested, "test"))),
        Verdict::Inconclusive => (CheckStatus::Undecided, "the evidence is not enough to tell".to_owned()),
        Verdict::NotExercised if is_needed => (CheckStatus::Undecided, "nothing put it to the test".to_owned()),
        Verdict::NotExercised => (CheckStatus::Untested, "nothing put it to the test".to_owned()),
    };
    let asks = (!finding.asks.is_empty()).then(|| format!("The rule: {}", finding.asks));
    let fix = finding.fix.iter().filter(|_| finding.verdict == Verdict::Fail).map(|fix| format!("To fix: {fix}"));
    let guidance = asks.into_iter().chain(fix).collect();
    CheckLine { group: "rules", name: rule.to_string(), status, remark, evidence: finding.evidence.clone(), guidance }
}

fn expectation(expected: &ExpectationResult) -> CheckLine {
    let measured = expected.measurement();
    let (status, remark) = match (expected.result, expected.measured) {
        (Checked::Held, _) => (CheckStatus::Passed, format!("measured {measured}")),
        (Checked::Broken, _) => (CheckStatus::Failed, format!("measured {measured}")),
        (Checked::Unknown, Some(_)) => {
            (CheckStatus::Undecided, format!("measured {measured}, which cannot be trusted"))
        }
        (Checked::Unknown, None) => (CheckStatus::Undecided, measured),
    };
    let meaning = match expected.measure {
        Measure::Throttled => "attempts that a limit refused",
        Measure::Errors => "attempts with no complete answer",
        Measure::Lost => "offered calls that did not succeed",
        Measure::Requests => "requests, retries included",
        _ => "the time that whole calls took, queueing and retries included",
    };
    let guidance = vec![format!("The scenario's bound on {meaning}.")];
    CheckLine { group: "expectations", name: expected.statement(), status, remark, evidence: Vec::new(), guidance }
}

fn deadline(name: &str, job: &JobSummary) -> Option<CheckLine> {
    let allowed = seconds(job.deadline_s?);
    let status = match job.finish_s {
        _ if job.missed_deadline() => CheckStatus::Failed,
        Some(_) => CheckStatus::Passed,
        None => CheckStatus::Undecided,
    };
    let remark = format!("{}, of {allowed} allowed", ending(job));
    let name = format!("deadline of {name}");
    Some(CheckLine { group: "deadlines", name, status, remark, evidence: Vec::new(), guidance: Vec::new() })
}

/// How a batch ended.
pub fn ending(job: &JobSummary) -> String {
    match (job.finish_s, job.cut_off_s) {
        (Some(finish), _) => format!("finished in {}", seconds(finish)),
        (None, Some(cut)) => format!("cut off after {}", seconds(cut)),
        (None, None) => "did not finish".to_owned(),
    }
}

/// The page lists every check. The terminal gives evidence for what went wrong, and only names the rest.
pub fn section(summary: &Summary) -> Section {
    let mut checks = all(summary);
    sort_by_key(&mut checks, |check| check.status);
    let full = checks.iter().map(|check| {
        let examples = if check.status == CheckStatus::Advice { 2 } else { Finding::MOST_EVIDENCE };
        check.entry(check.evidence.iter().take(examples).chain(&check.guidance))
    });
    let pressing = checks.iter().filter(|check| check.status < CheckStatus::Passed).map(|check| {
        let (evidence, fixes) = match check.status {
            CheckStatus::Failed if summary.check.is_some() => (2, 2),
            CheckStatus::Undecided if summary.check.is_some() => (2, 0),
            CheckStatus::Failed if check.group == "rules" => (2, 1),
            _ => (1, 0),
        };
        check.entry(check.evidence.iter().take(evidence).chain(check.guidance.iter().rev().take(fixes).rev()))
    });
    let rest = [CheckStatus::Passed, CheckStatus::Untested].into_iter().filter_map(|status| {
        let names = listed(checks.iter().filter(|check| check.status == status).map(|check| &check.name), 12);
        let (tone, badge) = status.badge();
        (!names.is_empty()).then(|| Entry::new(tone, badge, names, ""))
    });
    Section::new("Verdicts").page_only().entries(full).terminal_only().entries(pressing.chain(rest))
}
