//! What a row can say of a request, and how one column says it.

use std::str::FromStr;

use super::RequestEdge;
use super::conventions::words;
use super::number::TimeUnit;

/// One thing that a row can say of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogField {
    Time,
    Start,
    End,
    /// The day, where `Time` has only the time of day.
    Date,
    Status,
    Method,
    Path,
    Query,
    Latency,
    Key,
    Address,
    Job,
    RetryAfter,
    IdempotencyKey,
    /// The answer's body.
    Body,
    /// The request's body.
    Payload,
    /// A route as the gateway declares it, such as `/orders/{id}`.
    Template,
    /// The stage that API Gateway's paths begin with.
    Stage,
    /// Text that may be a whole entry of another log.
    Message,
    /// Set on an entry that repeats another.
    Duplicate,
    /// Why a gateway answered as it did, in its own flags or words. Kept only where that is its limiter.
    Reason,
    /// gRPC's own status, which comes with an HTTP status of 200.
    RpcStatus,
    /// An id that the gateway or the log service gave to this entry alone.
    EntryId,
    /// In a table that sums requests up, how many a row stands for.
    Count,
    /// Only in traces, and in a mesh's logs.
    SpanKind,
    SpanId,
    ParentId,
    /// What a mesh's two proxies both log of one request.
    MeshId,
    MeshHost,
    /// The other end of a span's connection, which is the client only in a server's span.
    Peer,
    /// Only in k6's output.
    Metric,
    ExtraTags,
    /// Only in our own attempts.
    Operation,
    Outcome,
    Call,
    Attempt,
    Lag,
    /// A header of the answer that the policy looks at.
    Header,
}

impl LogField {
    pub const COUNT: usize = Self::Header as usize + 1;

    /// The fields that `--column` can name.
    const NAMES: [(&str, Self); 17] = [
        ("time", Self::Time),
        ("start", Self::Start),
        ("end", Self::End),
        ("date", Self::Date),
        ("status", Self::Status),
        ("method", Self::Method),
        ("path", Self::Path),
        ("query", Self::Query),
        ("latency", Self::Latency),
        ("key", Self::Key),
        ("address", Self::Address),
        ("job", Self::Job),
        ("retry_after", Self::RetryAfter),
        ("idempotency_key", Self::IdempotencyKey),
        ("body", Self::Body),
        ("message", Self::Message),
        ("count", Self::Count),
    ];

    pub const fn bit(self) -> u64 {
        1 << self as u32
    }

    pub const fn is_time(self) -> bool {
        matches!(self, Self::Time | Self::Start | Self::End | Self::Date)
    }
}

/// `--column FIELD=NAME`. With no name, the field is not read at all.
#[derive(Clone, Debug)]
pub struct Mapping {
    pub field: LogField,
    pub name: String,
}

impl FromStr for Mapping {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mapping = text.split_once('=').and_then(|(field, name)| {
            let &(_, field) = LogField::NAMES.iter().find(|(own, _)| words(own) == words(field))?;
            Some(Self { field, name: name.trim().to_owned() })
        });
        mapping.ok_or_else(|| {
            format!("write FIELD=NAME, where FIELD is one of {}", LogField::NAMES.map(|(name, _)| name).join(", "))
        })
    }
}

/// How to read one column.
#[derive(Clone, Copy)]
pub struct Column {
    pub field: LogField,
    /// Of several columns for one field, the lowest with a value counts. For a header, its place in [`super::conventions::Conventions::headers`].
    pub rank: u16,
    pub unit: Option<TimeUnit>,
    /// When the program that writes this column stamps its rows.
    pub edge: Option<RequestEdge>,
    /// Its writer can be set to another unit, and then writes whole numbers.
    pub has_fractions: bool,
}

impl Column {
    /// From this rank on, a status is one that an error quotes.
    pub const QUOTED: u16 = 2000;

    pub const fn of(field: LogField) -> Self {
        Self { field, rank: 1, unit: None, edge: None, has_fractions: false }
    }

    pub const fn counted_in(self, unit: TimeUnit) -> Self {
        Self { unit: Some(unit), ..self }
    }

    pub const fn stamped_at(self, edge: RequestEdge) -> Self {
        Self { edge: Some(edge), ..self }
    }
}

/// A program whose columns mean more than their names say.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Writer {
    Unknown,
    Quotabench,
    K6,
    Vegeta,
}
