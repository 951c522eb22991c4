//! Settles what a log is replayed against: the stated policy with its gaps filled, or else a fitted one.

use std::cmp::Reverse;

use foldhash::HashMap;
use tiny_sort::stable::sort_by_key;

use super::stretch::{guessed_algorithms, misfits, stamped_at_end, with_best_algorithms};
use super::{Route, Row};
use crate::analysis::fit::{self, Fitted};
use crate::engine::limiter::Replay;
use crate::model::attempt::{Attempt, Vantage};
use crate::model::outcome::Outcome;
use crate::model::policy::{Kind, Operation, OperationId, Policy};
use crate::model::summary::FitQuality;

/// With fewer answers than this, a status is not taken for a limiter's.
const FEWEST_OF_A_STATUS: usize = 5;
/// With fewer misfits than this, the times are not tried as ends.
const FEWEST_MISFITS: u64 = 3;
/// The commonest error statuses that are held against the stated limits.
const MOST_STATUSES: usize = 4;

pub struct Basis {
    pub policy: Policy,
    /// Set if no policy was stated.
    pub fitted: Option<Fitted>,
    /// Whether the policy is all as stated, with nothing guessed.
    pub is_sure: bool,
    /// Whether times that could be starts or ends are read as ends.
    pub is_stamped_at_end: bool,
    pub assumptions: Vec<String>,
    /// If nothing was read as refused: an error status whose answers a limit accounts for.
    pub likely_status: Option<u16>,
    /// The stretch that it was settled on, as it is now read, with each route as one of `logged`.
    attempts: Vec<Attempt>,
    logged: LoggedOperations,
    vantage: Vantage,
    misfits: u64,
}

/// The stated operations, and then one for each other route of the log.
#[derive(Clone)]
struct LoggedOperations {
    operations: Vec<Operation>,
    by_route: Vec<OperationId>,
}

impl LoggedOperations {
    fn new(stated: &[Operation], routes: &[Route]) -> Self {
        let (mut operations, mut by_route) = (stated.to_vec(), Vec::new());
        // A scenario cannot tell routes apart by a trailing slash.
        let mut known = HashMap::default();
        for route in routes {
            let add = || {
                let method = route.method.parse::<http::Method>().ok();
                let kind = match &method {
                    Some(method) if method.is_safe() => Kind::Read,
                    other => other.iter().map(Kind::implied_by).fold(Kind::Write, Kind::max),
                };
                operations.push(Operation {
                    method,
                    path: route.path.clone(),
                    ..Operation::new(route.to_string(), kind)
                });
                OperationId::new(operations.len() - 1)
            };
            by_route.push(*known.entry((&route.method, route.path.trim_end_matches('/'))).or_insert_with(add));
        }
        Self { operations, by_route }
    }

    fn label(&self, row: &Row) -> Attempt {
        let operation = row.attempt.operation.or_else(|| self.by_route.get(usize::from(row.route)).copied());
        Attempt { operation, ..row.attempt }
    }
}

impl Basis {
    /// `base` has limits only if `is_stated`. `may_be_ends` if nothing says that the log's times are starts.
    pub fn settle(
        base: &Policy,
        is_stated: bool,
        (rows, routes): (Vec<Row>, &[Route]),
        vantage: Vantage,
        may_be_ends: bool,
    ) -> Self {
        let logged = LoggedOperations::new(&base.operations, routes);
        let on = |rows: &[Row]| {
            let unsettled = Self {
                policy: base.clone(),
                fitted: None,
                is_sure: false,
                is_stamped_at_end: false,
                assumptions: Vec::new(),
                likely_status: None,
                attempts: rows.iter().map(|row| logged.label(row)).collect(),
                logged: logged.clone(),
                vantage,
                misfits: 0,
            };
            if is_stated { unsettled.stated(rows) } else { unsettled.fitted() }
        };
        let mut basis = on(&rows);
        if !may_be_ends {
            return basis.unless_parts_differ(base);
        }
        let refusals = basis.attempts.iter().filter(|attempt| attempt.outcome == Outcome::Refused).count() as u64;
        let has_latency = rows.iter().any(|row| row.attempt.answered > row.attempt.sent);
        let rival = (has_latency && basis.misfits >= FEWEST_MISFITS).then(|| {
            let mut shifted: Vec<Row> =
                rows.iter().map(|row| Row { attempt: stamped_at_end(&row.attempt), ..*row }).collect();
            sort_by_key(&mut shifted, |row| row.attempt.sent);
            let is_in_doubt =
                is_stated || basis.misfits * 100 > refusals || basis.misfits_on(&shifted) * 2 < basis.misfits;
            is_in_doubt.then(|| on(&shifted))
        });
        // An audit with the fitted policy must come to the same reading.
        let is_better = |rival: &Self| {
            let as_starts = if is_stated { basis.misfits } else { rival.misfits_on(&rows).min(basis.misfits) };
            as_starts >= FEWEST_MISFITS && rival.misfits * 2 < as_starts
        };
        let note = match rival.flatten().filter(is_better) {
            Some(rival) => {
                basis = Self { is_stamped_at_end: true, ..rival };
                "Each time is read as its request's end, since that fits far better than its start."
            }
            None => "Each time is read as its request's start.",
        };
        basis.assumptions.push(format!("{note} --time-at changes that."));
        basis.unless_parts_differ(base)
    }

    fn unless_parts_differ(mut self, base: &Policy) -> Self {
        self.fitted =
            self.fitted.map(|fitted| fitted.unless_parts_differ(&self.attempts, &self.logged.operations, self.vantage));
        if self.fitted.as_ref().is_some_and(|fitted| fitted.policy.is_none()) {
            self.policy = base.clone();
        }
        self
    }

    fn stated(self, rows: &[Row]) -> Self {
        let attempts: Vec<Attempt> = rows.iter().map(|row| row.attempt).collect();
        let (policy, misfits) = with_best_algorithms(&self.policy, &attempts, self.vantage);
        let assumptions = Vec::from_iter(guessed_algorithms(&self.policy, &policy));
        let settled = Self { policy, is_sure: assumptions.is_empty(), assumptions, misfits, ..self };
        Self { likely_status: settled.find_likely_status(&attempts), ..settled }
    }

    /// The outcomes that its policy cannot account for.
    fn misfits_on(&self, rows: &[Row]) -> u64 {
        misfits(&self.policy, &Vec::from_iter(rows.iter().map(|&row| self.label(row).attempt)), self.vantage)
    }

    fn fit(&self, attempts: &[Attempt]) -> Fitted {
        fit::fit(attempts, &self.logged.operations, self.vantage, &[])
    }

    fn fitted(self) -> Self {
        let mut fitted = self.fit(&self.attempts);
        let summary = &mut fitted.summary;
        let likely_status = self.find_likely_status(&self.attempts);
        summary.likely_status = likely_status;
        let misfits = summary.best.as_ref().map_or(summary.refusals, |best| best.unexplained + best.contradicted);
        Self {
            policy: fitted.policy.clone().unwrap_or(self.policy),
            misfits,
            fitted: Some(fitted),
            likely_status,
            ..self
        }
    }

    /// By the policy's limits, for which `listed` has the attempts, or else by any that fit.
    fn find_likely_status(&self, listed: &[Attempt]) -> Option<u16> {
        if listed.iter().any(|attempt| attempt.outcome == Outcome::Refused) {
            return None;
        }
        let (mut last, mut counts) = (HashMap::default(), HashMap::<u16, (usize, usize)>::default());
        for attempt in &self.attempts {
            let before = last.insert(attempt.caller.key, attempt.status);
            if let Some(status) = attempt.status.filter(|&status| status >= 400 && status != 404) {
                let (count, repeats) = counts.entry(status).or_default();
                (*count, *repeats) = (*count + 1, *repeats + usize::from(before == Some(Some(status))));
            }
        }
        let refusing = |attempts: &[Attempt], status| {
            let outcome = |one: &Attempt| if one.status == Some(status) { Outcome::Refused } else { one.outcome };
            Vec::from_iter(attempts.iter().map(|one| Attempt { outcome: outcome(one), ..*one }))
        };
        let mut statuses = Vec::from_iter(counts);
        sort_by_key(&mut statuses, |&(status, (count, _))| (Reverse(count), status));
        let is_explained = |&&(status, (count, _)): &&(u16, (usize, usize))| {
            let (unexplained, _) = Replay::misfits(&self.policy, &refusing(listed, status), self.vantage);
            unexplained * 2 < count as u64
        };
        let by_policy =
            statuses.iter().take(MOST_STATUSES).filter(|_| !self.policy.limits.is_empty()).find(is_explained);
        // A fit is costly, and a limiter's refusals come in runs, which stray errors do not.
        let by_fit = || {
            let in_runs =
                statuses.iter().find(|&&(_, (count, repeats))| count >= FEWEST_OF_A_STATUS && repeats * 3 >= count);
            in_runs.filter(|&&(status, _)| self.fit(&refusing(&self.attempts, status)).policy.is_some())
        };
        by_policy.or_else(by_fit).map(|&(status, _)| status)
    }

    /// The row with the operation that the fitted policy has for its route, as an audit with that policy would read it.
    pub fn label(&self, row: Row) -> Row {
        let is_by_route = self.fitted.is_some() && !self.policy.operations.is_empty();
        if is_by_route { Row { attempt: self.logged.label(&row), ..row } } else { row }
    }

    /// Limits other than the stated ones that account for the log closely, in words.
    pub fn other_fit(&self) -> Option<String> {
        let summary = self.fitted.is_none().then(|| self.fit(&self.attempts).summary)?;
        let best = summary.best.filter(|_| summary.quality == FitQuality::Close)?;
        ((best.unexplained + best.contradicted) * 4 < self.misfits).then(|| best.to_string())
    }
}
