//! What changed between two runs, and whether it is a regression or only noise.

mod comparable;
mod figures;
mod noise;
#[cfg(test)]
mod tests;
mod verdicts;

pub use figures::{FigureChange, Metric};
use indexmap::IndexMap;
use serde::Serialize;
pub use verdicts::VerdictChange;

use crate::model::summary::{FORMAT, Summary};
use crate::model::time::Time;

/// What a difference amounts to, the most pressing first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Shift {
    Regressed,
    /// It looks worse, but a run was partial or its generator fell behind.
    Doubtful,
    /// Different, but not in a way that gates: an advised rule, or something that only one run measured.
    Changed,
    Improved,
    /// Equal, or within noise.
    Same,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum CompareResult {
    NoRegression,
    Regression,
    /// Nothing is shown to be worse, but the runs cannot show that nothing is.
    Undecided,
}

/// Which run a side of the comparison is.
#[derive(Clone, Debug, Serialize)]
pub struct ComparedRun {
    pub name: String,
    pub started: Time,
    pub fingerprint: String,
}

/// `compare.json`.
#[derive(Clone, Debug, Serialize)]
pub struct RunComparison {
    pub format: u32,
    pub command: &'static str,
    pub result: CompareResult,
    pub base: ComparedRun,
    pub new: ComparedRun,
    pub tolerance_percent: f64,
    /// Ways in which the runs are not alike.
    pub warnings: Vec<String>,
    pub verdicts: Vec<VerdictChange>,
    pub figures: Vec<FigureChange>,
}

/// The names in `first`, then those that only `second` has.
fn names_in_either<'a, T>(first: &'a IndexMap<String, T>, second: &'a IndexMap<String, T>) -> Vec<&'a String> {
    first.keys().chain(second.keys().filter(|name| !first.contains_key(*name))).collect()
}

/// A figure regresses when it is worse by more than `tolerance_percent` and by more than noise explains.
pub fn compare(base: &Summary, new: &Summary, tolerance_percent: f64) -> RunComparison {
    let verdicts = verdicts::changes(base, new);
    let figures = figures::changes(base, new, 1.0 + tolerance_percent / 100.0);
    let changes = verdicts.iter().map(|verdict| verdict.change).chain(figures.iter().map(|figure| figure.change));
    let result = match changes.min() {
        Some(Shift::Regressed) => CompareResult::Regression,
        Some(Shift::Doubtful) => CompareResult::Undecided,
        _ if [base, new].iter().any(|run| !run.complete || run.total.attempts.sent == 0) => CompareResult::Undecided,
        _ => CompareResult::NoRegression,
    };
    let side = |run: &Summary| ComparedRun {
        name: run.name.clone(),
        started: run.started,
        fingerprint: run.fingerprint.clone(),
    };
    RunComparison {
        format: FORMAT,
        command: "compare",
        result,
        base: side(base),
        new: side(new),
        tolerance_percent,
        warnings: comparable::differences(base, new),
        verdicts,
        figures,
    }
}
