//! Changes in rules, expectations and deadlines. These are the user's own bounds, so no tolerance applies.

use indexmap::IndexMap;
use serde::Serialize;

use super::{Shift, names_in_either};
use crate::model::summary::{Checked, Conclusion, Summary, Verdict};

#[derive(Clone, Debug, Serialize)]
pub struct VerdictChange {
    /// A rule, an expectation as the scenario states it, a deadline, or `overall`.
    pub name: String,
    /// `None` in a run that did not check it.
    pub base: Option<Verdict>,
    pub new: Option<Verdict>,
    pub change: Shift,
    /// What the new run has to show for a failure.
    pub evidence: Option<String>,
}

struct RuleState {
    verdict: Verdict,
    /// Whether it fails the run.
    gates: bool,
    /// Whether a failure stands even in a partial run.
    is_final: bool,
    evidence: Option<String>,
}

fn states(run: &Summary) -> IndexMap<String, RuleState> {
    let bound = |verdict, evidence| RuleState { verdict, gates: verdict == Verdict::Fail, is_final: false, evidence };
    let mut all = IndexMap::new();
    for (rule, finding) in &run.verdicts {
        let gates = run.broken_rules().any(|broken| broken == *rule);
        let evidence = finding.evidence.first().cloned();
        all.insert(rule.to_string(), RuleState { verdict: finding.verdict, gates, is_final: true, evidence });
    }
    for expected in &run.expectations {
        let verdict = match expected.result {
            Checked::Held => Verdict::Pass,
            Checked::Broken => Verdict::Fail,
            Checked::Unknown => Verdict::Inconclusive,
        };
        all.insert(expected.statement(), bound(verdict, Some(format!("measured {}", expected.measurement()))));
    }
    for (name, job) in run.jobs.iter().filter(|(_, job)| job.deadline_s.is_some()) {
        let verdict = match job.finish_s {
            _ if job.missed_deadline() => Verdict::Fail,
            Some(_) => Verdict::Pass,
            None => Verdict::Inconclusive,
        };
        all.insert(format!("deadline of {name}"), RuleState { is_final: true, ..bound(verdict, None) });
    }
    let overall = match run.conclusion() {
        Conclusion::Held => Verdict::Pass,
        Conclusion::Failed => Verdict::Fail,
        Conclusion::Undecided => Verdict::Inconclusive,
    };
    all.insert(VerdictChange::OVERALL.to_owned(), bound(overall, run.stopped.clone()));
    all
}

impl VerdictChange {
    /// The run's own conclusion, which can also fail for a reason such as an empty balance.
    pub const OVERALL: &str = "overall";
}

pub fn changes(base: &Summary, new: &Summary) -> Vec<VerdictChange> {
    let (before, after) = (states(base), states(new));
    let change = |name: &String| {
        let (was, is) = (before.get(name), after.get(name));
        let [base_verdict, new_verdict] = [was, is].map(|state| state.map(|state| state.verdict));
        let is_new_failure = |is: &&RuleState| is.gates && !was.is_some_and(|was| was.gates);
        let change = match (is.filter(is_new_failure), base_verdict, new_verdict) {
            (Some(failure), ..) if failure.is_final || new.complete => Shift::Regressed,
            (Some(_), ..) => Shift::Doubtful,
            (None, Some(Verdict::Pass | Verdict::Fail), Some(Verdict::Inconclusive))
                if name == VerdictChange::OVERALL =>
            {
                Shift::Doubtful
            }
            (None, Some(Verdict::Fail), Some(Verdict::Pass)) => Shift::Improved,
            (None, was, is) if was == is => Shift::Same,
            (None, ..) => Shift::Changed,
        };
        let evidence = is.filter(|is| is.verdict == Verdict::Fail).and_then(|is| is.evidence.clone());
        VerdictChange { name: name.clone(), base: base_verdict, new: new_verdict, change, evidence }
    };
    names_in_either(&after, &before).into_iter().map(change).collect()
}
