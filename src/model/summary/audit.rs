//! What `audit` made of a log.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

/// The causes of a log's refusals, and how far the log and the policy agree.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct AuditSummary {
    /// Refusals that a limit accounts for. With `unexplained`, they add up to `attempts.throttled`.
    pub explained: u64,
    pub unexplained: u64,
    /// Successes that the policy refuses at every instant between their send and their answer.
    pub contradicted: u64,
    pub successes: u64,
    pub limits: IndexMap<String, LimitBlame>,
    pub diagnosis: Diagnosis,
    /// The grounds for the diagnosis, and what to do about it.
    pub reasons: Vec<String>,
    /// Refusals whose announced wait was over before the limit had room.
    pub waits_too_short: ServerFault,
    /// Refusals whose announced wait was no wait, or an absurd one.
    pub waits_nonsensical: ServerFault,
    /// How far a time in the log can be off.
    pub precision_ms: f64,
    pub files: Vec<LogFile>,
    /// Those of the `assumptions` that the log and the policy left to the audit.
    pub assumed: Vec<String>,
    /// Calls that never succeeded, if every request that looks like a retry was one.
    #[serde(default)]
    pub lost_at_least: u64,
    /// Calls that never succeeded, if only the sure retries were.
    #[serde(default)]
    pub lost_at_most: u64,
    /// The same for each job that may have lost a call. The worst hit is first.
    #[serde(default)]
    pub lost_by_job: IndexMap<String, LostCalls>,
    /// Why the log shows neither that all was well nor that the client overspent. With any, the audit does not pass.
    #[serde(default)]
    pub doubts: Vec<String>,
}

/// How many of a job's calls never succeeded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct LostCalls {
    pub lost_at_least: u64,
    pub lost_at_most: u64,
}

/// One limit's part in the refusals.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct LimitBlame {
    /// Its refusals, by confidence.
    pub certain: u64,
    pub likely: u64,
    pub possible: u64,
    /// Its refusals whose budget held some other job's units.
    pub contested: u64,
    pub contradicted: u64,
    /// Each job's percentage of the refusing budget, averaged over the refusals. The largest is first.
    pub used_by: IndexMap<String, f64>,
    /// Each job's refusals while another job held more of the budget. The most are first.
    pub hurt: IndexMap<String, u64>,
}

/// The likelier reason for what the policy does not account for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Diagnosis {
    /// They agree, or differ no more than timing noise makes them.
    #[default]
    Consistent,
    PolicyWrong,
    TrafficMissing,
    /// They differ, and the log does not show why.
    Unclear,
}

/// Something that the server did wrong.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ServerFault {
    pub count: u64,
    pub evidence: Vec<String>,
}

/// How one file was read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct LogFile {
    pub name: String,
    pub format: String,
    pub requests: u64,
    /// Requests that are left out because the logs hold them twice.
    #[serde(default)]
    pub repeated: u64,
    /// Entries that are no requests, such as an application's other messages and a browser's cache hits.
    #[serde(default)]
    pub passed_over: u64,
    /// Entries with no status that may stand for a refusal, and the line of the first.
    #[serde(default)]
    pub unclear: u64,
    #[serde(default)]
    pub first_unclear: Option<u64>,
    /// Lines that seem to be requests, but cannot be read.
    pub unreadable: u64,
    /// The first few of them.
    pub samples: Vec<UnreadableLine>,
    /// Why the file could not be read to its end.
    pub damage: Option<String>,
}

impl LogFile {
    pub const MOST_SAMPLES: usize = 5;
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct UnreadableLine {
    /// In a HAR or a JSON array, the entry.
    pub line: u64,
    pub reason: String,
    /// The line with `a` for each letter and `0` for each digit, since any word of it could be a secret.
    pub shape: String,
}
