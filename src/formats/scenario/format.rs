//! A scenario as it is written. The comments here are the descriptions in its JSON Schema.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde::Deserialize;

use super::content::{CostEntry, FollowTable, TestsTable};
use super::flows::{FlowTable, LoginTable};
use super::limits::LimitTable;
use super::pages::PagesTable;
use super::values::{Choice, Scalar};
use crate::model::check::CheckOptions;
use crate::model::policy::{Dialect, Kind, Level, PauseScope, Rule, Stacking};
use crate::model::support::SupportDetails;
use crate::model::time::{Rate, Span};
use crate::model::workload::{ClientKind, Measure, Order, Spacing};

/// An API's limits, and traffic to send to it.
#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
#[cfg_attr(test, schemars(title = "quotabench scenario"))]
pub struct ScenarioFile {
    /// The title of reports. By default, the file's name.
    pub name: Option<String>,
    /// How long jobs with a rate offer calls. If unset, until the jobs with work end.
    pub duration: Option<Span>,
    /// Time after `duration` for offered calls to end (5s).
    pub grace: Option<Span>,
    /// The most that one attempt may take, body included (30s).
    pub timeout: Option<Span>,
    /// The most bytes that an answer's body may have (16 MiB).
    pub max_body: Option<u64>,
    /// Seeds arrivals, jitter and the mock's faults (1).
    pub seed: Option<u64>,
    pub api: ApiTable,
    pub keys: IndexMap<String, KeyTable>,
    pub flows: IndexMap<String, FlowTable>,
    pub jobs: IndexMap<String, JobTable>,
    #[cfg_attr(test, schemars(extend("propertyNames" = { "enum": Measure::ALL })))]
    pub expect: ExpectTable,
    pub check: CheckOptions,
    pub support: SupportDetails,
}

/// Bounds such as `"<1%"`, `">=10"` or `"<2s"`. With no sign, a bound means "at most".
pub type ExpectTable = IndexMap<Measure, super::expect::BoundsEntry>;

/// The API's limits, operations and conventions.
#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct ApiTable {
    /// A built-in name or a path, whose `[api]` the other fields here override.
    pub preset: Option<String>,
    /// The API's name in reports.
    pub title: Option<String>,
    /// Answer time in the mock and in plans (0).
    pub latency: Span,
    pub stacking: Choice<Stacking>,
    /// The status of a refusal (429).
    pub status: Option<u16>,
    /// A balance that billed successes spend.
    pub credits: Option<u64>,
    /// The rate-limit headers that the mock writes.
    pub dialect: Choice<Dialect>,
    /// The header that carries the key (`Authorization`).
    pub key_header: Option<String>,
    /// What stands before the key in it: `"Bearer "` for `Authorization`, otherwise nothing.
    pub key_prefix: Option<String>,
    /// Headers to send with every request.
    pub headers: IndexMap<String, Scalar>,
    /// What marks a refusal, if `status` alone does not.
    pub refused_when: Vec<SignatureTable>,
    /// What marks an answer that waiting cannot clear, besides a 402.
    pub final_when: Vec<SignatureTable>,
    /// What marks a failure of one call alone, such as a 402 for a declined card.
    pub failed_when: Vec<SignatureTable>,
    /// The wait that the vendor asks for when a refusal announces none.
    pub default_wait: Option<Span>,
    /// Whether the mock stores a success under its `Idempotency-Key` and replays it (true).
    pub idempotent_replay: Option<bool>,
    pub catalog: Option<CatalogTable>,
    pub limits: IndexMap<String, LimitTable>,
    pub operations: IndexMap<String, OperationTable>,
    /// A saved catalog or an OpenAPI document, in JSON or YAML, that adds to `operations`.
    pub operations_file: Option<String>,
    /// A prefix such as `/v1` or `/api/{version}` that the mock also accepts before each operation's path.
    pub base_path: Option<String>,
    pub rules: BTreeMap<Rule, Choice<Level>>,
    /// What the vendor asks under each rule, shown beside a failure.
    pub rule_wording: BTreeMap<Rule, String>,
    pub client: ClientTable,
    pub answers: AnswersTable,
    pub faults: FaultsTable,
    /// What the vendor does not document and this scenario takes as true.
    pub assumptions: Vec<String>,
    /// What to ask the vendor so as to settle the assumptions.
    pub questions: Vec<String>,
}

/// One operation. `{{counter}}`, `{{uuid}}`, `{{row.COLUMN}}` and others are filled in for each call.
#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct OperationTable {
    pub kind: Option<Choice<Kind>>,
    /// POST by default.
    pub method: Option<String>,
    /// `/NAME` by default.
    pub path: Option<String>,
    pub query: IndexMap<String, Scalar>,
    pub headers: IndexMap<String, Scalar>,
    pub body: Option<String>,
    pub body_file: Option<String>,
    /// A CSV file whose rows fill in `{{row.COLUMN}}`. A delete takes each row once.
    pub rows_file: Option<String>,
    /// Whether a success costs credit (true).
    pub billed: Option<bool>,
    pub capability: String,
    /// Outside every limit, as a login route is.
    pub exempt: bool,
    /// The mock answers with what is left of each limit that has a `resource`, as GitHub's `/rate_limit` does.
    pub reports_limits: bool,
    /// The units that it spends under the named limits.
    pub costs: IndexMap<String, CostEntry>,
    /// What tells its requests from others on the same path, by JSONPath.
    #[serde(rename = "match")]
    pub matches: TestsTable,
    /// What an answer must hold, by JSONPath. Otherwise the call fails, even on a 200.
    pub require: TestsTable,
    /// Values for later steps' `{{flow.NAME}}`: a JSONPath, `"header:NAME"` or `"location"`.
    pub capture: IndexMap<String, String>,
    pub follow: Option<FollowTable>,
    /// The most rows that a page can hold.
    pub max_page: Option<u64>,
    /// The mock's success, where it differs from `api.answers.success`.
    pub answer: Option<AnswerTable>,
    /// A list that the mock serves a page at a time, in place of `answer`'s body.
    pub pages: Option<PagesTable>,
}

/// Every part that is given must match.
#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct SignatureTable {
    pub status: Option<u16>,
    /// `"Name"` or `"Name: value"`.
    pub header: Option<String>,
    /// Text that the body contains.
    pub body: Option<String>,
}

/// Where the API lists its operations and their kinds.
#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct CatalogTable {
    /// `/operations` by default; `"off"` if the API has none.
    pub path: Option<String>,
    /// The dotted path of the list in the answer (`operations`).
    pub list: Option<String>,
    /// The field of an entry that holds its name (`name`).
    pub name: Option<String>,
    /// The field of an entry that holds its kind (`kind`).
    pub kind: Option<String>,
}

/// The documented retry loop, which the compliant client follows.
#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct ClientTable {
    /// The most attempts for one call (5).
    pub attempts: Option<u64>,
    /// The first wait, which then doubles (1s).
    pub first_wait: Option<Span>,
    /// Where the doubling stops (1m).
    pub longest_step: Option<Span>,
    /// The most that is added at random (1s).
    pub jitter: Option<Span>,
    /// What a refusal holds back (`key`).
    pub pause: Option<Choice<PauseScope>>,
    /// Told to wait longer than this, the client gives the call up (61m).
    pub patience: Option<Span>,
}

/// What the mock answers with.
#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct AnswersTable {
    pub success: AnswerTable,
    pub refusal: AnswerTable,
    /// For an empty balance.
    pub exhausted: AnswerTable,
}

/// A canned answer.
#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct AnswerTable {
    /// A built-in answer beneath this one, such as `"openai-chat"` or `"anthropic-messages"`.
    pub like: Option<String>,
    /// Server-sent events, for a request with `"stream": true`, or for all if there is no `body`.
    pub events: Vec<EventTable>,
    pub status: Option<u16>,
    pub headers: IndexMap<String, Scalar>,
    pub body: Option<String>,
    pub body_file: Option<String>,
}

/// One server-sent event.
#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct EventTable {
    pub event: Option<String>,
    pub data: String,
    /// It is sent only to requests that hold this, by JSONPath.
    pub when: TestsTable,
}

/// The mock's seeded faults, each a share of the admitted requests such as `"1%"`.
#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct FaultsTable {
    /// Answered with a 5xx.
    pub errors: Option<Scalar>,
    /// The connection is closed with no answer.
    pub drops: Option<Scalar>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    #[default]
    Live,
    Test,
}

/// One API key, or several alike.
#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct KeyTable {
    /// The environment variable that holds the secret.
    pub env: Option<String>,
    /// That many keys, named `NAME-0`, `NAME-1`, ...
    pub count: Option<u64>,
    /// Keys of one group and mode share budgets where a limit's scope says so.
    pub group: Option<String>,
    pub mode: Choice<Mode>,
    /// By default a group is its own store, and so is a key with no group.
    pub store: Option<String>,
    /// A label for the network address that it sends from. By default all keys share one.
    pub address: Option<String>,
    pub login: Option<LoginTable>,
}

/// One program's traffic. Give `rate` or `stages` with a `mix`, or give `work`.
#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct JobTable {
    /// Unset: one implicit key.
    pub key: Option<String>,
    /// The job's total, whatever its keys or concurrency.
    pub rate: Option<Rate>,
    pub stages: Option<Vec<StageTable>>,
    pub arrivals: Option<Choice<Spacing>>,
    /// Weights by operation or flow.
    pub mix: Option<IndexMap<String, f64>>,
    pub work: Option<Vec<StepTable>>,
    /// Needed with more than one step.
    pub order: Option<Choice<Order>>,
    /// How long after the run begins a job with `work` does (0).
    pub start: Option<Span>,
    /// From its own start.
    pub deadline: Option<Span>,
    /// Most attempts in flight: 256 with `rate`, 1 with `work`.
    pub concurrency: Option<u64>,
    /// `"none"`, `"budget"` or a rate.
    pub pace: Option<Scalar>,
    /// The attempts that may go at once under a `pace` that is a rate, as from a token bucket (1).
    pub pace_burst: Option<u64>,
    pub client: Choice<ClientKind>,
    /// Its calls are a log's requests, so none logs in, follows pages or needs a flow's values. Only `plan` takes it.
    pub logged: bool,
    #[cfg_attr(test, schemars(extend("propertyNames" = { "enum": Measure::ALL })))]
    pub expect: ExpectTable,
}

/// One stretch of a stream.
#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct StageTable {
    /// A last stage with a `rate` may leave it out, and then goes on as a steady rate does.
    pub duration: Span,
    /// The rate at its start. Unset: where the stage before left off if this one ramps, otherwise zero.
    pub rate: Option<Scalar>,
    /// The rate at its end.
    pub ramp_to: Option<Scalar>,
    /// Calls that all arrive at its start.
    pub burst: u64,
}

/// Some calls of one operation. Give `calls`, or `rows` and `page`.
#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct StepTable {
    pub op: String,
    pub calls: Option<u64>,
    pub rows: Option<u64>,
    pub page: Option<u64>,
    /// The fastest that this step may send.
    pub pace: Option<Rate>,
    /// In a sequence, it starts with the step before it.
    #[serde(default)]
    pub alongside: bool,
}
