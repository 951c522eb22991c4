//! The rules of conduct, applied to a stream of attempts in bounded memory. A file holds each rule.
//!
//! Only earliness is judged: a client is never blamed for being late. What a source cannot show is
//! `inconclusive`. Nothing here calls the client's backoff code, so that the two cannot share a fault.

mod backoff_growth;
mod budget;
mod calls;
mod final_error;
mod idempotency_key;
mod jitter;
mod key_pause;
mod key_spreading;
mod ledger;
mod resume_pace;
mod retry_after;
mod table;
#[cfg(test)]
mod tests;
mod wording;

use std::collections::BTreeMap;

pub use jitter::COARSEST;
use ledger::EvidenceNames;
pub use ledger::Grounds;
pub use wording::fix;

use crate::analysis::retries::{IN_FLIGHT, TOLERANCE, binding_wait};
use crate::model::attempt::{Attempt, Names, Vantage};
use crate::model::policy::{Level, Policy, Rule};
use crate::model::summary::{Finding, Verdict};
use crate::model::time::{Span, Time};

/// Judges the attempts of one source.
pub struct Judge {
    policy: Policy,
    calls: calls::Calls,
    budget: budget::BudgetRule,
    retry_after: retry_after::RetryAfter,
    key_pause: key_pause::KeyPause,
    growth: backoff_growth::BackoffGrowth,
    jitter: jitter::Jitter,
    idempotency: idempotency_key::IdempotencyKey,
    final_error: final_error::FinalError,
    spreading: key_spreading::KeySpreading,
    /// `None` while the rule is off, since it alone must watch every success.
    resume_pace: Option<resume_pace::ResumePace>,
}

impl Judge {
    pub fn new(policy: &Policy, vantage: Vantage) -> Self {
        Self::with_allowance(policy, vantage, IN_FLIGHT)
    }

    /// For a source that knows better than [`IN_FLIGHT`] how long a request can have been under way.
    pub fn with_allowance(policy: &Policy, vantage: Vantage, in_flight: Span) -> Self {
        let precision = vantage.precision;
        let watches_pace = policy.rules.level(Rule::ResumePace) != Level::Off;
        Self {
            policy: policy.clone(),
            calls: calls::Calls::default(),
            budget: budget::BudgetRule::new(policy),
            retry_after: retry_after::RetryAfter::new(precision),
            key_pause: key_pause::KeyPause::new(precision, in_flight),
            growth: backoff_growth::BackoffGrowth::new(&policy.backoff, precision),
            jitter: jitter::Jitter::new(&policy.backoff, precision),
            idempotency: idempotency_key::IdempotencyKey::default(),
            final_error: final_error::FinalError::default(),
            spreading: key_spreading::KeySpreading::default(),
            resume_pace: watches_pace.then(|| resume_pace::ResumePace::new(precision)),
        }
    }

    /// Takes the next attempt, in the order that [`Attempt`] describes.
    pub fn observe(&mut self, attempt: &Attempt) {
        let operation = attempt.operation.map(|id| self.policy.operation(id));
        if operation.is_some_and(|operation| operation.exempt) {
            return;
        }
        self.budget.observe(attempt, operation);
        self.key_pause.observe(attempt);
        self.final_error.observe(attempt);
        self.idempotency.observe(attempt);
        if let Some(resume_pace) = &mut self.resume_pace {
            resume_pace.observe(attempt);
        }
        let retry = self.calls.resume(attempt);
        if let Some(retry) = &retry {
            self.retry_after.retried(retry, attempt);
            self.jitter.retried(retry, attempt);
            self.idempotency.retried(retry, attempt, operation);
            self.final_error.retried(retry, attempt);
            self.spreading.retried(retry, attempt);
        }
        self.retry_after.observe(attempt);
        let awaits_reset = attempt.limit.is_some_and(|limit| self.policy.limit(limit).resource.is_some());
        self.calls.follow(attempt, retry.as_ref(), awaits_reset, |streak| self.growth.ended(streak));
    }

    /// What the server did wrong, as a warning.
    pub fn server_fault(&self) -> Option<String> {
        self.retry_after.server_fault()
    }

    /// The finding under each rule that is not off. Evidence gives times from `start`.
    pub fn finish(mut self, names: &Names, start: Time) -> BTreeMap<Rule, Finding> {
        self.calls.close(|streak| self.growth.ended(streak));
        let labels = EvidenceNames { policy: &self.policy, names, start };
        let grounds = |rule| match rule {
            Rule::Budget => Some(self.budget.grounds(&labels)),
            Rule::RetryAfter => Some(self.retry_after.grounds(&labels)),
            Rule::KeyPause => Some(self.key_pause.grounds(&labels)),
            Rule::BackoffGrowth => Some(self.growth.grounds(&labels)),
            Rule::Jitter => Some(self.jitter.grounds(&labels)),
            Rule::IdempotencyKey => Some(self.idempotency.grounds(&labels)),
            Rule::FinalError => Some(self.final_error.grounds(&labels)),
            Rule::KeySpreading => Some(self.spreading.grounds(&labels)),
            Rule::ResumePace => self.resume_pace.as_ref().map(|rule| rule.grounds(&labels)),
            // These take an exit code, and faults at the right moment.
            Rule::LostWork | Rule::RetryStorm => None,
        };
        let found = |rule| {
            let mut grounds = grounds(rule)?;
            if self.calls.is_sample() && grounds.verdict != Verdict::Fail && calls::FOLLOW_CALLS.contains(&rule) {
                let note = "too many calls were refused at once to follow them all, so this rests on a sample";
                grounds.evidence.push(note.into());
            }
            Some((rule, finding(&self.policy, rule, grounds)?))
        };
        // Collecting would bring in a copy of std's sort.
        let mut findings = BTreeMap::new();
        findings.extend(Rule::ALL.iter().copied().filter_map(found));
        findings
    }
}

/// `None` if the rule is off.
pub fn finding(policy: &Policy, rule: Rule, grounds: Grounds) -> Option<Finding> {
    let level = Some(policy.rules.level(rule)).filter(|&level| level != Level::Off)?;
    let Grounds { verdict, tested, broken, mut evidence } = grounds;
    evidence.truncate(Finding::MOST_EVIDENCE);
    let asks = policy.rules.wording.get(&rule).map_or(wording::asks(rule), String::as_str).to_owned();
    let fix = (verdict == Verdict::Fail).then(|| fix(rule).to_owned());
    Some(Finding { verdict, level, tested, broken, evidence, asks, fix })
}
