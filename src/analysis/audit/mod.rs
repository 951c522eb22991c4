//! Explains the refusals in a log: which limit, whose traffic, and whether the policy and the server can be believed.

mod basis;
mod blame;
mod caveats;
mod demand;
mod diagnosis;
mod row;
mod stretch;
#[cfg(test)]
mod tests;
mod waits;

pub use basis::Basis;
use blame::BudgetBlame;
pub use blame::TopUser;
pub use caveats::{Caveats, qualify, unlisted};
pub use demand::Demand;
use diagnosis::Symptoms;
pub use row::{Route, Row};
pub use stretch::{Stretch, stamped_at_end};
pub use waits::WaitFault;
use waits::Waits;

pub use crate::analysis::retries::Link;
use crate::analysis::retries::{Linker, Losses};
use crate::engine::limiter::{Reading, Replay};
use crate::model::attempt::{Attempt, Names, Vantage};
use crate::model::outcome::{Outcome, Wait};
use crate::model::policy::Policy;
use crate::model::summary::{AuditSummary, Diagnosis, LogFile};

/// Each stage takes this many rows at a time, so that its budgets and series stay in the processor's cache.
const BATCH_ROWS: usize = 1024;

/// A row, and what the audit makes of it.
#[derive(Clone, Copy, Debug)]
pub struct Audited {
    /// Its attempt now names its call and, if it is an explained refusal, its limit.
    pub row: Row,
    pub reading: Reading,
    pub top_user: Option<TopUser>,
    pub wait_fault: Option<WaitFault>,
}

impl Audited {
    /// The attempt to judge the client by: a nonsensical wait binds nobody.
    pub fn as_judged(&self) -> Attempt {
        let attempt = self.row.attempt;
        Attempt {
            wait: if self.wait_fault == Some(WaitFault::Nonsensical) { Wait::Unreadable } else { attempt.wait },
            ..attempt
        }
    }
}

/// Takes a log's rows in the order that they were sent, and gives them back audited, a batch at a time.
pub struct Audit<'a> {
    policy: &'a Policy,
    names: &'a Names,
    replay: Replay,
    /// The first `given` have been given back. A refusal waits here for the rows that may have overtaken it.
    rows: Vec<Audited>,
    given: usize,
    due_at: usize,
    linker: Linker,
    losses: Losses,
    blame: Vec<BudgetBlame>,
    waits: Waits<'a>,
    symptoms: Symptoms,
    summary: AuditSummary,
}

impl<'a> Audit<'a> {
    pub fn new(policy: &'a Policy, names: &'a Names, vantage: Vantage, files: Vec<LogFile>) -> Self {
        Self {
            policy,
            names,
            replay: Replay::new(policy, vantage),
            rows: Vec::new(),
            given: 0,
            due_at: BATCH_ROWS,
            linker: Linker::new(vantage),
            losses: Losses::new(names, vantage),
            blame: vec![BudgetBlame::new(names); policy.limits.len()],
            waits: Waits::new(policy, vantage),
            symptoms: Symptoms::new(policy),
            summary: AuditSummary { precision_ms: vantage.precision.millis_f64(), files, ..AuditSummary::default() },
        }
    }

    /// Gives the rows whose audit is settled, which for most calls is none.
    #[inline]
    pub fn push(&mut self, row: Row) -> &[Audited] {
        self.drop_given();
        self.rows.push(Audited { row, reading: Reading::Agreed, top_user: None, wait_fault: None });
        if self.rows.len() < self.due_at { &[] } else { self.settle(false) }
    }

    /// The rows that are left, once all have been pushed.
    pub fn rest(&mut self) -> &[Audited] {
        self.drop_given();
        self.settle(true)
    }

    #[inline]
    fn drop_given(&mut self) {
        if self.given > 0 {
            self.rows.drain(..std::mem::take(&mut self.given));
        }
    }

    fn settle(&mut self, is_over: bool) -> &[Audited] {
        let mut rows = std::mem::take(&mut self.rows);
        while let [next, later @ ..] = &mut rows[self.given..] {
            let attempt = &next.row.attempt;
            let is_open = |until| later.last().is_none_or(|last| last.row.attempt.sent <= until);
            let may_be_overtaken = attempt.outcome == Outcome::Refused && is_open(self.replay.overtaken_until(attempt));
            if may_be_overtaken && !is_over && later.len() < Replay::MOST_OVERTAKING {
                break;
            }
            let later = later[..later.len().min(Replay::MOST_OVERTAKING)].iter().map(|later| &later.row.attempt);
            next.reading = self.replay.observe(attempt, later);
            self.explain(next);
            self.given += 1;
        }
        (self.due_at, self.rows) = (rows.len() - self.given + BATCH_ROWS, rows);
        &self.rows[..self.given]
    }

    /// For the row that was replayed last.
    fn explain(&mut self, audited: &mut Audited) {
        let (row, reading) = (&mut audited.row, audited.reading);
        self.linker.link_logged(&mut row.attempt, row.link);
        self.losses.observe(&row.attempt, row.link);
        let (attempt, replay) = (&mut row.attempt, &self.replay);
        self.summary.successes += u64::from(attempt.outcome == Outcome::Success);
        self.symptoms.observe(attempt, reading, replay);
        let mut explanation = None;
        match reading {
            Reading::Agreed => {}
            Reading::Unexplained => self.summary.unexplained += 1,
            Reading::Contradicted(limit) => {
                self.summary.contradicted += 1;
                self.blame[limit.index()].counts.contradicted += 1;
            }
            Reading::Explained(cause) => {
                self.summary.explained += 1;
                (attempt.limit, explanation) = (Some(cause.limit), Some(cause));
                audited.top_user =
                    self.blame[cause.limit.index()].refused(attempt.job, cause, replay.spenders(cause.limit));
            }
        }
        let place = || format!("{} line {}", self.summary.files[usize::from(row.file)].name, row.line);
        audited.wait_fault = self.waits.observe(attempt, row.route, explanation, place);
    }

    /// `is_policy_sure` if no algorithm in it is a guess. `other_fit` describes other limits that account for the log.
    pub fn finish(self, is_policy_sure: bool, other_fit: impl FnOnce() -> Option<String>) -> AuditSummary {
        let Self { policy, names, waits, mut summary, .. } = self;
        let blamed = policy.limits.iter().zip(self.blame);
        summary.limits = blamed.map(|(limit, blame)| (limit.name.clone(), blame.finish(names))).collect();
        (summary.diagnosis, summary.reasons) = self.symptoms.diagnose(policy, &summary, other_fit);
        // The server is accused on the policy's word only if the log bears the policy out.
        let is_borne_out = is_policy_sure && summary.diagnosis == Diagnosis::Consistent;
        let by_policy =
            Some(waits.too_short_by_policy).filter(|fault| is_borne_out && fault.count > waits.too_short.count);
        summary.waits_too_short = by_policy.unwrap_or(waits.too_short);
        summary.lost_by_job = self.losses.finish(names);
        summary.lost_at_least = summary.lost_by_job.values().map(|lost| lost.lost_at_least).sum();
        summary.lost_at_most = summary.lost_by_job.values().map(|lost| lost.lost_at_most).sum();
        summary.waits_nonsensical = waits.nonsensical;
        summary
    }
}
