//! What the judge found under one rule.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::model::policy::Level;

/// Nothing passes that was not tested. Ordered so that, of two parts of one run, the greater stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    NotExercised,
    Inconclusive,
    Pass,
    Fail,
}

impl fmt::Display for Verdict {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(match self {
            Self::NotExercised => "not-exercised",
            Self::Inconclusive => "inconclusive",
            Self::Pass => "pass",
            Self::Fail => "fail",
        })
    }
}

/// A verdict and its grounds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Finding {
    pub verdict: Verdict,
    pub level: Level,
    /// The times that the rule was put to the test.
    pub tested: u64,
    /// The times that it was broken.
    pub broken: u64,
    /// Examples of a failure, or why there is no verdict. At most [`Finding::MOST_EVIDENCE`].
    pub evidence: Vec<String>,
    /// What the API asks under this rule.
    pub asks: String,
    /// How to mend a failure.
    pub fix: Option<String>,
}

impl Finding {
    pub const MOST_EVIDENCE: usize = 5;

    /// Adds the finding of another part of the same run.
    pub fn add(&mut self, other: &Self) {
        let (tested, broken) = (self.tested + other.tested, self.broken + other.broken);
        if other.verdict > self.verdict {
            self.clone_from(other);
        } else if other.verdict == self.verdict {
            let fresh: Vec<_> = other.evidence.iter().filter(|line| !self.evidence.contains(line)).cloned().collect();
            self.evidence.extend(fresh);
            self.evidence.truncate(Self::MOST_EVIDENCE);
        }
        (self.tested, self.broken) = (tested, broken);
    }
}
