//! The one record that every command yields: a single HTTP request and what became of it.

use std::borrow::Cow;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::policy::{LimitId, OperationId};
use crate::time::{Span, Time};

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

/// Why an attempt has no complete HTTP answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Fault {
    /// This machine ran out of something, such as file descriptors or ports. The server is not to blame.
    Local,
    /// The name did not resolve, or the connection was refused.
    Connect,
    Tls,
    Timeout,
    /// The connection closed before the answer began.
    Dropped,
    /// The body was cut short.
    Cut,
    /// The body passed the cap.
    TooLarge,
    /// The answer was not HTTP.
    Malformed,
    /// The run ended first.
    Cancelled,
}

impl Fault {
    pub const ALL: [Self; 9] = [
        Self::Local,
        Self::Connect,
        Self::Tls,
        Self::Timeout,
        Self::Dropped,
        Self::Cut,
        Self::TooLarge,
        Self::Malformed,
        Self::Cancelled,
    ];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Local => "local",
            Self::Connect => "connect",
            Self::Tls => "tls",
            Self::Timeout => "timeout",
            Self::Dropped => "dropped",
            Self::Cut => "cut",
            Self::TooLarge => "too-large",
            Self::Malformed => "malformed",
            Self::Cancelled => "cancelled",
        }
    }

    /// What happened and what to try, for a report.
    pub const fn explanation(self) -> &'static str {
        match self {
            Self::Local => {
                "this machine, not the server, ran out of file descriptors, ports or memory; raise `ulimit -n` or lower `concurrency`"
            }
            Self::Connect => "no connection could be made; check the target's host and port, and that the server is up",
            Self::Tls => {
                "the TLS handshake failed; for a private certificate authority, pass its certificate with --ca"
            }
            Self::Timeout => "no complete answer came within `timeout`",
            Self::Dropped => "the server closed the connection without answering",
            Self::Cut => "the server cut the answer's body short",
            Self::TooLarge => "the answer's body passed `max_body`",
            Self::Malformed => "the server's answer was not HTTP",
            Self::Cancelled => "the run ended before the answer came",
        }
    }

    /// Whether the request may have reached the server and been counted.
    pub const fn may_have_arrived(self) -> bool {
        !matches!(self, Self::Local | Self::Connect | Self::Tls)
    }
}

/// What an attempt came to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    Success,
    /// A limit refused it; waiting will clear that.
    Refused,
    /// An empty balance or the like; waiting will not clear it.
    Exhausted,
    /// Any other complete answer.
    Failed,
    Error(Fault),
}

impl Outcome {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Success => "success",
            Self::Refused => "refused",
            Self::Exhausted => "exhausted",
            Self::Failed => "failed",
            Self::Error(fault) => fault.name(),
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        let answers = [Self::Success, Self::Refused, Self::Exhausted, Self::Failed];
        answers.into_iter().chain(Fault::ALL.map(Self::Error)).find(|outcome| outcome.name() == name)
    }

    /// Whether the limits let it through, as far as anyone can tell.
    pub const fn was_admitted(self) -> bool {
        match self {
            Self::Refused => false,
            Self::Error(fault) => fault.may_have_arrived(),
            Self::Success | Self::Exhausted | Self::Failed => true,
        }
    }
}

/// The wait that a refusal announced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Wait {
    /// None was announced, or the source does not record it.
    #[default]
    Absent,
    /// Whole seconds or a date, as RFC 9110 allows.
    Standard(Span),
    /// Readable but outside the standard: a fraction, or a vendor's own header.
    Nonstandard(Span),
    /// Announced by no header, but stated in the vendor's documents.
    Implied(Span),
    /// A value such as `-1` or `NaN`, which counts as absent.
    Unreadable,
}

impl Wait {
    pub const fn span(self) -> Option<Span> {
        match self {
            Self::Standard(span) | Self::Nonstandard(span) | Self::Implied(span) => Some(span),
            Self::Absent | Self::Unreadable => None,
        }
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
            call: None,
            outcome,
            status: None,
            limit: None,
            wait: Wait::Absent,
            idempotency: Idempotency::Unknown,
            has_payload: None,
            drilled: false,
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
    /// False for a call that was dropped without waiting its turn, whose times say nothing of latency.
    pub has_waited: bool,
}

/// The labels of jobs and keys. Never a secret.
#[derive(Clone, Debug, Default)]
pub struct Names {
    pub jobs: Vec<String>,
    pub keys: Vec<String>,
}

impl Names {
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
