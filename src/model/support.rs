//! `[support]`: what a request to the vendor's support says besides its figures.

use serde::Deserialize;

use crate::model::attempt::Names;

/// Who asks for more, and why.
#[derive(Clone, Debug, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct SupportDetails {
    /// The account, as the vendor knows it.
    pub account: Option<String>,
    /// Why the work is needed, in a sentence.
    pub reason: Option<String>,
    /// Whom support should answer.
    pub contact: Option<String>,
}

/// What a need's smallest parts add up under.
pub const OTHER_JOBS: &str = "(other jobs)";

/// A job as an outsider would have it named. The labels that stand in for a name mean nothing there.
pub fn job_for_others(name: &str) -> String {
    let own = name.split(" on key#").next().unwrap_or(name);
    match own {
        OTHER_JOBS => "our other jobs".to_owned(),
        "program" | "traffic" => format!("our {own}"),
        _ if own.starts_with(Names::UNDECLARED) => "our program".to_owned(),
        _ => format!("our job \"{own}\""),
    }
}

/// What a `check` that passed under the rule of this name has shown.
pub fn shown_by(rule: &str) -> Option<&'static str> {
    Some(match rule {
        "retry-after" => "It repeats a refused call only after the wait that you ask for.",
        "key-pause" => "It starts no other call on the key during that wait.",
        "backoff-growth" => "It waits longer when refusals repeat.",
        "jitter" => "It adds a random part to its waits.",
        "idempotency-key" => "A repeated write keeps its Idempotency-Key.",
        "final-error" => "It does not repeat a call after an answer that waiting cannot clear.",
        "key-spreading" => "It does not move work to other keys.",
        "resume-pace" => "After a wait it goes on more slowly.",
        "retry-storm" => "It does not retry errors in a tight loop.",
        _ => return None,
    })
}
