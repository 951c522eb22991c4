//! Where the log and the policy disagree, which of them is likelier at fault.
//!
//! Missing traffic only ever makes budgets look emptier, and by a varying amount. A wrong limit does so by the
//! same amount every time, or makes them look too full. Servers that count apart also refuse at varying levels, but
//! admit requests during the waits that they announce. So missing traffic is blamed only where those waits held.

use foldhash::HashMap;

use crate::engine::limiter::{Reading, Replay};
use crate::model::attempt::{Attempt, KeyId};
use crate::model::outcome::Outcome;
use crate::model::policy::{Limit, Policy};
use crate::model::summary::{AuditSummary, Diagnosis, Histogram, new_histogram};
use crate::model::time::{Span, Time};

/// Timing noise leaves up to one outcome in this many unaccounted for.
const NOISE: u64 = 100;
/// Fewer unexplained refusals than this show no pattern.
const ENOUGH: u64 = 5;
/// Past so many successes, the levels before one in so many will do. A prime keeps out of step with keys in turn.
const ALL_SAMPLED: u64 = 20_000;
const SAMPLING: u64 = 37;

/// How much of a limit's budget was in use before each success, and before each unexplained refusal.
struct Levels {
    admitted: Histogram,
    unexplained: Histogram,
}

pub struct Symptoms {
    levels: Vec<Levels>,
    /// Budgets may hold spending from before the log until this long after its start.
    warm_up: Span,
    start: Option<Time>,
    successes: u64,
    unexplained_early: u64,
    unexplained_unlisted: u64,
    /// For each key, the end of the wait that an unexplained refusal announced.
    waiting: HashMap<KeyId, Time>,
    waits_held: u64,
    waits_broken: u64,
}

impl Symptoms {
    pub fn new(policy: &Policy) -> Self {
        let periods = policy.limits.iter().filter_map(|limit| Some(limit.quota.sustained()?.period()));
        Self {
            levels: policy
                .limits
                .iter()
                .map(|_| Levels { admitted: new_histogram(), unexplained: new_histogram() })
                .collect(),
            warm_up: periods.max().unwrap_or_default(),
            start: None,
            successes: 0,
            unexplained_early: 0,
            unexplained_unlisted: 0,
            waiting: HashMap::default(),
            waits_held: 0,
            waits_broken: 0,
        }
    }

    pub fn observe(&mut self, attempt: &Attempt, reading: Reading, replay: &Replay) {
        let start = *self.start.get_or_insert(attempt.sent);
        let is_unexplained = reading == Reading::Unexplained;
        if is_unexplained {
            self.unexplained_early += u64::from(attempt.sent < start + self.warm_up);
            self.unexplained_unlisted += u64::from(attempt.operation.is_none());
        }
        let is_success = attempt.outcome == Outcome::Success;
        // Waits are rounded up to a second, so only the rest of one binds the server.
        if let Some(wait) =
            attempt.wait.span().filter(|&wait| is_unexplained && wait > Span::SECOND && wait <= self.warm_up)
        {
            self.waiting.entry(attempt.caller.key).or_insert(attempt.sent + wait - Span::SECOND);
        } else if is_success && let Some(until) = self.waiting.remove(&attempt.caller.key) {
            *(if attempt.answered < until { &mut self.waits_broken } else { &mut self.waits_held }) += 1;
        }
        self.successes += u64::from(is_success);
        let is_sampled = is_success && (self.successes <= ALL_SAMPLED || self.successes.is_multiple_of(SAMPLING));
        if !is_sampled && !is_unexplained {
            return;
        }
        for (limit, level) in replay.levels(attempt) {
            let levels = &mut self.levels[limit.index()];
            let histogram = if is_unexplained { &mut levels.unexplained } else { &mut levels.admitted };
            // The histogram grows to fit, so this cannot fail.
            let _ = histogram.record(level);
        }
    }

    /// `other_fit` describes other limits that account for the log, if any do. It is costly, and asked only if needed.
    pub fn diagnose(
        &self,
        policy: &Policy,
        audit: &AuditSummary,
        other_fit: impl FnOnce() -> Option<String>,
    ) -> (Diagnosis, Vec<String>) {
        let has_contradictions = audit.contradicted * NOISE > audit.successes;
        let has_unexplained = audit.unexplained * NOISE > audit.explained + audit.unexplained;
        if !has_contradictions && !has_unexplained {
            return (Diagnosis::Consistent, Vec::new());
        }
        let mut reasons = Vec::from_iter(has_contradictions.then(|| contradictions(audit)));
        if has_unexplained {
            reasons.extend(
                policy
                    .limits
                    .iter()
                    .zip(&self.levels)
                    .filter_map(|(limit, levels)| lower_ceiling(limit, levels, audit)),
            );
            if self.unexplained_unlisted * 2 > audit.unexplained && policy.limits.iter().any(Limit::is_selective) {
                reasons.push(
                    "Most unexplained refusals match no operation, so limits on one kind cannot count them. List their \
                     paths under `[api.operations]`, or set `api.base_path` to what the log has before them."
                        .to_owned(),
                );
            }
        }
        if reasons.is_empty() && audit.unexplained >= ENOUGH {
            reasons.extend(other_fit().map(|fit| format!("Other limits account for the log: {fit}.")));
        }
        if !reasons.is_empty() {
            return (Diagnosis::PolicyWrong, reasons);
        }
        let (diagnosis, reason) = if self.unexplained_early == audit.unexplained {
            let early = self.warm_up.in_words();
            let reason = format!(
                "The unexplained refusals all fall in the log's first {early}, when requests from before it still \
                 counted. Audit a log that starts earlier."
            );
            (Diagnosis::TrafficMissing, reason)
        } else if self.waits_held >= ENOUGH && self.waits_broken * 10 < self.waits_held {
            let reason = "The server refused with budget left in the log, and kept to the waits that it announced, so \
                something else spent the budget. Look for another program on the same key, a sampled log, or a missing file.";
            (Diagnosis::TrafficMissing, reason.to_owned())
        } else {
            let reason = "The log does not show why: something else spent the budget, or the policy is wrong, as it is \
                where several servers count apart. If the times come from several machines, widen `--precision`.";
            (Diagnosis::Unclear, reason.to_owned())
        };
        (diagnosis, vec![reason])
    }
}

fn contradictions(audit: &AuditSummary) -> String {
    let most = audit.limits.iter().max_by_key(|(_, blame)| blame.contradicted).map_or("", |(name, _)| name);
    format!(
        "The server admitted more than `{most}` allows, and missing traffic cannot cause that. The limit is higher or \
         has another algorithm, or what the log shows as one key is several."
    )
}

/// A level of use at which the server refused, and below which it admitted.
fn lower_ceiling(limit: &Limit, levels: &Levels, audit: &AuditSummary) -> Option<String> {
    let refusals = levels.unexplained.len();
    let (refusing, admitting) = (levels.unexplained.value_at_quantile(0.2), levels.admitted.value_at_quantile(0.98));
    let at_that_level = levels.unexplained.count_between(refusing, refusing + refusing / 10 + 1);
    let is_clean_split = refusing > admitting && (limit.counts_refused || at_that_level * 2 > refusals);
    (refusals >= ENOUGH && refusals * 2 > audit.unexplained && !levels.admitted.is_empty() && is_clean_split).then(
        || {
            let name = &limit.name;
            format!(
                "The server refused once about {} of the {} units of `{name}` were in use, and admitted below that: \
             the real limit looks that low.",
                if limit.counts_refused { levels.admitted.value_at_quantile(0.995) + 1 } else { refusing },
                limit.quota.capacity()
            )
        },
    )
}
