//! What one rule has seen: counts and a few examples, put into words only at the end.

use std::fmt;

use crate::analysis::distinct::distinct;
use crate::model::attempt::{Attempt, JobId, KeyId, Names};
use crate::model::policy::{OperationId, Policy};
use crate::model::summary::{Finding, Verdict};
use crate::model::time::Time;

/// Enough of an attempt for a person to find it.
#[derive(Clone, Copy, Debug)]
pub struct Subject {
    pub job: JobId,
    pub key: KeyId,
    operation: Option<OperationId>,
    call: Option<u64>,
    sent: Time,
}

impl From<&Attempt> for Subject {
    fn from(attempt: &Attempt) -> Self {
        let Attempt { job, operation, sent, .. } = *attempt;
        Self { job, key: attempt.caller.key, operation, call: attempt.call.map(|call| call.id), sent }
    }
}

/// The names that evidence uses.
pub struct EvidenceNames<'a> {
    pub policy: &'a Policy,
    pub names: &'a Names,
    pub start: Time,
}

impl EvidenceNames<'_> {
    /// `contacts.update call 61 on key main at 12.3 s: WHAT`
    pub fn line(&self, subject: Subject, what: impl fmt::Display) -> String {
        let operation = subject.operation.map_or("unlisted", |id| &self.policy.operation(id).name);
        let call = subject.call.map_or_else(|| "request".to_owned(), |id| format!("call {id}"));
        let job = if self.names.jobs.len() > 1 { format!(" ({})", self.names.job(subject.job)) } else { String::new() };
        let (key, at) = (self.names.key(subject.key), (subject.sent - self.start).secs_f64());
        let key = if key.starts_with(Names::NO_KEY) {
            String::new()
        } else {
            format!(" on {}{key}", if key.starts_with(Names::UNDECLARED) { "" } else { "key " })
        };
        format!("{operation} {call}{job}{key} at {at:.1} s: {what}")
    }
}

/// A rule's verdict and its reasons.
pub struct Grounds {
    pub verdict: Verdict,
    pub tested: u64,
    pub broken: u64,
    pub evidence: Vec<String>,
}

impl Grounds {
    pub fn without_test(verdict: Verdict, why: &str) -> Self {
        Self { verdict, tested: 0, broken: 0, evidence: vec![why.to_owned()] }
    }
}

/// The tests of one rule. A `Breach` says how it was broken.
pub struct Ledger<Breach> {
    held: u64,
    broken: u64,
    breaches: Vec<(Subject, Breach)>,
    suspicion: Option<(Subject, &'static str)>,
    blind_spot: Option<&'static str>,
}

impl<Breach> Default for Ledger<Breach> {
    fn default() -> Self {
        Self { held: 0, broken: 0, breaches: Vec::new(), suspicion: None, blind_spot: None }
    }
}

impl<Breach> Ledger<Breach> {
    pub const fn held(&mut self) {
        self.held += 1;
    }

    /// A test that was counted as held is not over after all.
    pub const fn take_back_held(&mut self) {
        self.held = self.held.saturating_sub(1);
    }

    pub fn broken(&mut self, attempt: &Attempt, breach: Breach) {
        self.broken += 1;
        if self.breaches.len() < Finding::MOST_EVIDENCE {
            self.breaches.push((attempt.into(), breach));
        }
    }

    /// Gives only clear breaches as examples, once there is one.
    pub fn broken_preferring(&mut self, attempt: &Attempt, breach: Breach, is_clear: impl Fn(&Breach) -> bool) {
        match (is_clear(&breach), self.breaches.first().is_some_and(|(_, first)| is_clear(first))) {
            (false, true) => return self.broken += 1,
            (true, false) => self.breaches.clear(),
            _ => {}
        }
        self.broken(attempt, breach);
    }

    /// It may have been broken. That rules out a pass.
    pub fn suspect(&mut self, attempt: &Attempt, why: &'static str) {
        self.suspicion.get_or_insert_with(|| (attempt.into(), why));
    }

    /// A test that the source could not show. Other tests may still make a pass.
    pub fn unseen(&mut self, why: &'static str) {
        self.blind_spot.get_or_insert(why);
    }

    /// A breach if the attempt is surely a retry, and otherwise a suspicion.
    pub fn broken_if(&mut self, certain: bool, attempt: &Attempt, breach: Breach, doubt: &'static str) {
        if certain { self.broken(attempt, breach) } else { self.suspect(attempt, doubt) }
    }

    pub const fn is_in_doubt(&self) -> bool {
        self.broken > 0 || self.suspicion.is_some()
    }

    /// `untested` says why the rule was never put to the test, should that be so.
    pub fn grounds(&self, labels: &EvidenceNames<'_>, untested: &str, describe: impl Fn(&Breach) -> String) -> Grounds {
        let (verdict, evidence) = if self.broken > 0 {
            let lines = self.breaches.iter().map(|(subject, breach)| labels.line(*subject, describe(breach)));
            // Attempts of one call within a tenth of a second read the same.
            (Verdict::Fail, distinct(lines))
        } else if let Some((subject, why)) = self.suspicion {
            (Verdict::Inconclusive, vec![labels.line(subject, why)])
        } else if self.held > 0 {
            (Verdict::Pass, Vec::new())
        } else if let Some(why) = self.blind_spot {
            (Verdict::Inconclusive, vec![why.to_owned()])
        } else {
            (Verdict::NotExercised, vec![untested.to_owned()])
        };
        Grounds { verdict, tested: self.held + self.broken, broken: self.broken, evidence }
    }
}
