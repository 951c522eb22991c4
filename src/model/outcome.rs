//! What an attempt came to.

use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

use crate::model::time::Span;

/// Why an attempt has no complete HTTP answer.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, IntoStaticStr, VariantArray,
)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub enum Fault {
    /// This machine ran out of something, such as file descriptors or ports. The server is not to blame.
    Local,
    /// The name did not resolve, or the connection was refused.
    Connect,
    Tls,
    Timeout,
    /// The connection closed before the answer began.
    Dropped,
    /// A connection that had been idle closed as the request reached it. A read is then tried again.
    Closed,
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
    pub const ALL: &[Self] = Self::VARIANTS;

    pub const fn name(self) -> &'static str {
        self.into_str()
    }

    /// What happened and what to try, for a report.
    pub const fn explanation(self) -> &'static str {
        match self {
            Self::Local => {
                "this machine, not the server, ran out of file descriptors, ports or memory; raise `ulimit -n` or lower `concurrency`"
            }
            Self::Connect => "no connection could be made; check the target's host and port, and that the server is up",
            Self::Tls => {
                "the TLS handshake failed; the certificate may have expired, lack this host as a subjectAltName, or come from an authority that must be given with --ca"
            }
            Self::Timeout => "no complete answer came within `timeout`",
            Self::Dropped => "the server closed the connection without answering",
            Self::Closed => {
                "the server closed a kept-alive connection as the request reached it; a read was sent again, and a write, which may have been applied, was not"
            }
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
        answers.into_iter().chain(Fault::ALL.iter().copied().map(Self::Error)).find(|outcome| outcome.name() == name)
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
