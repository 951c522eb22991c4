//! The one record that every command yields: a single HTTP request and what became of it.

use std::borrow::Cow;

use http::{HeaderMap, HeaderName, HeaderValue};

use crate::model::hash::hash;
use crate::model::outcome::{Outcome, Wait};
use crate::model::policy::{LimitId, OperationId, Units};
use crate::model::time::{Span, Time};

pub const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

/// A key's place in [`Names::keys`]. Later numbers are keys that the scenario does not declare.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KeyId(pub u32);

impl KeyId {
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

/// A job's place in [`Names::jobs`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId(pub u16);

impl JobId {
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

/// Whose budgets an attempt can spend.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Caller {
    pub key: KeyId,
    /// The number of the first key with the same group and mode.
    pub group: u32,
    /// The number of the first key of the same store.
    pub store: u32,
    /// Callers behind one network address have the same number here.
    pub address: u32,
}

impl Caller {
    /// A key that is its own group and store.
    pub const fn alone(key: KeyId) -> Self {
        Self { key, group: key.0, store: key.0, address: 0 }
    }
}

/// Which call an attempt served.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallRef {
    /// Unique within its job.
    pub id: u64,
    /// From 1.
    pub attempt: u32,
    /// False when the link to earlier attempts is only a guess from the requests' looks.
    pub certain: bool,
}

/// What a request shows of its `Idempotency-Key`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Idempotency {
    /// The source does not record request headers.
    #[default]
    Unknown,
    Missing,
    /// A hash of the value.
    Key(u64),
}

impl Idempotency {
    /// From the header's value, if the request has the header. An empty one is no key.
    pub fn of(value: Option<&[u8]>) -> Self {
        match value.map(<[u8]>::trim_ascii) {
            None | Some(b"" | b"\"\"") => Self::Missing,
            Some(value) => Self::Key(hash(value)),
        }
    }

    pub fn in_headers(headers: &HeaderMap) -> Self {
        Self::of(headers.get(IDEMPOTENCY_KEY).map(HeaderValue::as_bytes))
    }

    pub const fn key(self) -> Option<u64> {
        if let Self::Key(key) = self { Some(key) } else { None }
    }
}

/// One HTTP request for a call. What a source lacks is `None`.
///
/// Consumers may rely on one order: an attempt comes after every attempt that was answered before it was sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attempt {
    /// When it left the client or, from the server's side, arrived.
    pub sent: Time,
    /// When its answer was complete at the client or, from the server's side, about to be written.
    /// Equal to `sent` if the source has no latency.
    pub answered: Time,
    /// How late the generator sent it.
    pub lag: Option<Span>,
    pub job: JobId,
    pub caller: Caller,
    /// `None` for a request that matches no operation.
    pub operation: Option<OperationId>,
    /// Tells the routes of such requests apart, for limits on each endpoint.
    pub endpoint: u32,
    pub call: Option<CallRef>,
    pub outcome: Outcome,
    /// `None` with no HTTP answer.
    pub status: Option<u16>,
    /// The limit that refused it.
    pub limit: Option<LimitId>,
    pub wait: Wait,
    pub idempotency: Idempotency,
    /// Whether the request had a body.
    pub has_payload: Option<bool>,
    /// The answer was forced by a drill, whatever the limits said.
    pub drilled: bool,
    /// What it spent or, if it was refused, asked to, under its operation's metered costs.
    pub units: Units,
    /// Another write had been applied under its `Idempotency-Key`.
    pub reuses_key: bool,
}

impl Attempt {
    /// A record with nothing known beyond who sent it, when, and how it ended.
    pub const fn new(sent: Time, caller: Caller, outcome: Outcome) -> Self {
        Self {
            sent,
            answered: sent,
            lag: None,
            job: JobId(0),
            caller,
            operation: None,
            endpoint: 0,
            call: None,
            outcome,
            status: None,
            limit: None,
            wait: Wait::Absent,
            idempotency: Idempotency::Unknown,
            has_payload: None,
            drilled: false,
            units: Units::UNKNOWN,
            reuses_key: false,
        }
    }

    pub fn latency(&self) -> Span {
        self.answered - self.sent
    }
}

/// Whose clock timed a source's attempts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Client,
    Server,
}

/// How far the times of one source can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Vantage {
    pub side: Side,
    /// A recorded time can be off by up to this much: a second for a log in whole seconds.
    pub precision: Span,
}

impl Vantage {
    pub const CLIENT: Self = Self { side: Side::Client, precision: Span::ZERO };
    pub const SERVER: Self = Self { side: Side::Server, precision: Span::ZERO };
}

/// How a call ended. Every offered call ends in exactly one of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Succeeded,
    /// A final answer that is no success.
    Failed,
    /// Its attempts ran out on refusals.
    Abandoned,
    /// It never had an attempt.
    Unsent,
    /// The run ended first.
    Unfinished,
}

/// The end of one call, or of several alike that were never sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallEnd {
    pub job: JobId,
    pub key: KeyId,
    pub operation: Option<OperationId>,
    pub scheduled: Time,
    pub ended: Time,
    pub ending: Ending,
    pub count: u64,
    /// False for a call that was dropped without waiting its turn or got no answer, whose times say nothing of latency.
    pub has_waited: bool,
}

/// The labels of jobs and keys. Never a secret.
#[derive(Clone, Debug, Default)]
pub struct Names {
    pub jobs: Vec<String>,
    pub keys: Vec<String>,
}

impl Names {
    /// How the label of requests with no key begins.
    pub const NO_KEY: &str = "(no key";
    /// What stands before the number of a key that the scenario does not declare.
    pub const UNDECLARED: &str = "key#";

    pub fn job(&self, job: JobId) -> &str {
        self.jobs.get(job.index()).map_or("traffic", String::as_str)
    }

    /// A declared key's name. Others are `key#1`, `key#2`, ... in the order that they appeared.
    pub fn key(&self, key: KeyId) -> Cow<'_, str> {
        match self.keys.get(key.index()) {
            Some(name) => Cow::Borrowed(name),
            None => Cow::Owned(format!("{}{}", Self::UNDECLARED, key.index() - self.keys.len() + 1)),
        }
    }
}
