//! What all the runs of one check share.

use std::cell::RefCell;

use super::keys::MAIN;
use super::operations::CalledOperations;
use crate::analysis::plan::{Neighbours, UnknownJob};
use crate::engine::mock::Unmatched;
use crate::model::attempt::{Caller, Names};
use crate::model::check::CheckOptions;
use crate::model::policy::Policy;
use crate::model::redact::Redactor;
use crate::model::time::{Span, Time};
use crate::model::workload::Workload;

pub struct CheckContext {
    pub policy: Policy,
    pub workload: Workload,
    pub options: CheckOptions,
    /// The main key and the spare.
    pub keys: [String; 2],
    pub mask: Redactor,
    /// Admitted requests go on to a real server, so the limits stay on during drills.
    pub has_upstream: bool,
    /// The scenario's jobs that spend the same budgets in the undisturbed run.
    pub beside: Vec<String>,
    pub operations: RefCell<CalledOperations>,
    pub unmatched: RefCell<Unmatched>,
}

impl CheckContext {
    pub fn names(&self) -> Names {
        Names { jobs: Vec::new(), keys: vec![self.options.key_env.clone(), self.options.spare_key_env.clone()] }
    }

    pub fn neighbours(&self, start: Time) -> Result<Neighbours, UnknownJob> {
        Neighbours::new(&self.policy, &self.workload, &self.beside, Caller::alone(MAIN), start)
    }

    pub fn operation_name(&self, place: usize) -> String {
        self.operations.borrow().get(place).name.clone()
    }

    /// `contacts.update at 12.3 s: WHAT`, where `at` counts from the start of the run.
    pub fn evidence(&self, operation: usize, at: Span, what: &str) -> String {
        format!("{} at {:.1} s: {what}", self.operation_name(operation), at.secs_f64())
    }
}
