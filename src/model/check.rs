//! How `check` runs and drills a real client.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::model::policy::Rule;
use crate::model::time::Span;

/// A drill that runs only when asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, clap::ValueEnum)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum ExtraDrill {
    /// Retry-After as a date, in each of its three forms
    Date,
    /// Retry-After with a fraction of a second
    Fraction,
    /// Refusals with no Retry-After
    Missing,
    /// Fail a program that is still retrying after 12 refusals
    Endless,
    /// A write that is applied, and whose connection is then dropped; every write gets this anyway
    Dropped,
}

/// The clock that `check` gives a client.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum ClockChoice {
    /// Virtual where the machine allows it, else real
    Auto,
    /// Skip the time in which the client only waits
    Virtual,
    /// Wait as long as the client does
    Real,
}

/// How `check` runs a real client.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct CheckOptions {
    /// The variable that gives the client the mock's URL (`API_URL`).
    pub url_env: String,
    /// The variable that gives it a key (`API_KEY`).
    pub key_env: String,
    /// The variable that gives it a second key (`API_KEY_2`).
    pub spare_key_env: String,
    /// The most that an undisturbed run may take (45s). A drill also gets the time that it makes the client wait.
    pub time_limit: Span,
    /// For a client that never ends by itself: how long to watch it, in place of `time_limit`.
    pub run_for: Option<Span>,
    /// The longest wait to announce, in whole seconds (the longest that a limit can, and at least 3s).
    pub long_wait: Option<Span>,
    /// The undisturbed program must end within this, in its own time.
    pub deadline: Option<Span>,
    /// More attempts for one call fail `retry-storm`.
    pub max_attempts: Option<u32>,
    /// Drills to run besides those that the rules need.
    pub drills: Vec<ExtraDrill>,
    /// Known failures, each with its reason. They do not fail the check, but an entry whose rule passes does.
    pub accept: BTreeMap<Rule, String>,
    /// Fields of a query or body that name a call, such as `order_id`. Requests that agree in them are one call.
    pub identity: Vec<String>,
    /// Fields that change from attempt to attempt, if their names and values do not show it.
    pub volatile: Vec<String>,
    /// The API's host names, for a client that cannot be given a URL. Connections to them go to the mock.
    pub hosts: Vec<String>,
    /// Other names and addresses that the client may reach.
    pub pass_hosts: Vec<String>,
    /// The client's clock (`auto`).
    pub clock: ClockChoice,
    /// Whether connections to hosts that are not named are stopped (true).
    pub fence: bool,
}

impl Default for CheckOptions {
    fn default() -> Self {
        Self {
            url_env: "API_URL".to_owned(),
            key_env: "API_KEY".to_owned(),
            spare_key_env: "API_KEY_2".to_owned(),
            time_limit: Span::from_secs(45),
            run_for: None,
            long_wait: None,
            deadline: None,
            max_attempts: None,
            drills: Vec::new(),
            accept: BTreeMap::new(),
            identity: Vec::new(),
            volatile: Vec::new(),
            hosts: Vec::new(),
            pass_hosts: Vec::new(),
            clock: ClockChoice::Auto,
            fence: true,
        }
    }
}
