//! What a logged answer means under a policy: a success, a refusal with its wait, or something else.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, HeaderName, HeaderValue};

use super::RowError;
use super::fields::{LogField, Writer};
use super::number::{Decimal, TimeUnit};
use super::record::{Record, three_digit_status};
use crate::engine::headers;
use crate::model::outcome::{Fault, Outcome, Wait};
use crate::model::policy::{Signature, Wire};
use crate::model::time::Time;

/// `None` for a request that got no answer, which logs mark with 0, -1 or nothing.
pub fn status(record: &Record) -> Result<Option<u16>, RowError> {
    match record.get(LogField::Status) {
        None if !record.has(LogField::Status) => Err(RowError::Unreadable("it has no status")),
        None | Some("-1") => Ok(None),
        Some(text) if let Some(status) = three_digit_status(text.as_bytes()) => Ok(Some(status)),
        Some(text) => {
            match Decimal::parse(text).or_else(|| Decimal::parse(text.split(' ').next()?)).map(Decimal::whole) {
                Some(0) => Ok(None),
                Some(status @ 100..=999) => Ok(Some(status as u16)),
                _ => Err(RowError::Unreadable("its status is not an HTTP status")),
            }
        }
    }
}

/// Reads the answers of one file.
pub struct LoggedAnswerReader<'a> {
    wire: &'a Wire,
    writer: Writer,
    names: Vec<HeaderName>,
    headers: HeaderMap,
    /// Whether any row had a body, or a header that the policy looks at.
    saw_details: bool,
    /// Whether each status was seen.
    statuses: [bool; 1000],
}

impl<'a> LoggedAnswerReader<'a> {
    pub fn new(wire: &'a Wire, writer: Writer, names: Vec<HeaderName>) -> Self {
        Self {
            wire,
            writer,
            names,
            headers: HeaderMap::new(),
            saw_details: writer == Writer::Quotabench,
            statuses: [false; 1000],
        }
    }

    pub fn read(&mut self, record: &Record, status: Option<u16>, answered: Time) -> (Outcome, Wait) {
        if !self.headers.is_empty() {
            self.headers.clear();
        }
        for (place, value) in record.headers() {
            self.headers.extend(HeaderValue::from_str(value).map(|value| (self.names[place].clone(), value)));
        }
        let stated = record.get(LogField::Outcome).and_then(Outcome::named);
        let outcome = match (status.map(|status| self.classify(record, status)), stated) {
            // Our own attempts were classified when their bodies were still there, but perhaps under another status.
            (Some(Outcome::Refused), Some(Outcome::Failed)) => Outcome::Refused,
            (Some(Outcome::Success | Outcome::Failed), None) if record.is_filled(LogField::Reason) => Outcome::Refused,
            (by_status, stated) => stated.or(by_status).unwrap_or(Outcome::Error(Fault::Dropped)),
        };
        let may_ask_to_wait = matches!(outcome, Outcome::Refused | Outcome::Exhausted | Outcome::Failed);
        (outcome, if may_ask_to_wait { self.wait(record, answered, outcome) } else { Wait::Absent })
    }

    fn classify(&mut self, record: &Record, status: u16) -> Outcome {
        let body = record.get(LogField::Body).filter(|_| self.wire.reads_bodies()).unwrap_or_default();
        let decoded = (self.writer == Writer::Vegeta).then(|| BASE64_STANDARD.decode(body).ok()).flatten();
        self.statuses[usize::from(status)] = true;
        self.saw_details |= record.has(LogField::Body) || !self.headers.is_empty();
        match self.wire.classify(status, &self.headers, decoded.as_deref().unwrap_or(body.as_bytes())) {
            // With nothing else to go by, a 429 means what it says.
            Outcome::Failed if status == 429 && self.wire.status == 429 && body.is_empty() => Outcome::Refused,
            outcome => outcome,
        }
    }

    fn wait(&self, record: &Record, answered: Time, outcome: Outcome) -> Wait {
        let stated = record.cell(LogField::RetryAfter).map_or(Wait::Absent, |(text, column)| {
            let unit = column.unit.unwrap_or(TimeUnit::Seconds);
            // A spreadsheet may have made `2,0` or `2.00E+00` of a plain 2.
            match Decimal::parse(text).map(|number| number.span(unit)) {
                Some(span) if span.nanos().is_multiple_of(1_000_000_000) => Wait::Standard(span),
                Some(span) => Wait::Nonstandard(span),
                None => headers::retry_after(text, answered),
            }
        });
        if stated.span().is_some() || outcome != Outcome::Refused {
            return stated;
        }
        match headers::announced_wait(&self.headers, answered, self.wire) {
            // The vendor's default applies only if no wait was announced, which a log without the header cannot show.
            Wait::Implied(_) if !record.has(LogField::RetryAfter) && !record.has(LogField::Body) => stated,
            Wait::Absent => stated,
            other => other,
        }
    }

    /// Whether a refusal could pass for another answer, for want of a body or a header.
    pub fn may_miss_refusals(&self) -> bool {
        let mut hidden = self.wire.refusals.iter().filter(|one| needs_details(one));
        !self.saw_details && hidden.any(|one| one.status.is_none_or(|status| self.statuses[usize::from(status % 1000)]))
    }

    /// A warning, if the policy knows some answers by more than this file shows.
    pub fn missing_details(&self) -> Option<&'static str> {
        let mut signatures = self.wire.refusals.iter().chain(&self.wire.finals);
        (signatures.any(needs_details) && !self.saw_details).then_some(
            "The policy knows some refusals or final errors only by a header or a body, which the log lacks, so they \
             may be miscounted. Name a column with --column body=NAME, or take a status for a refusal with --status.",
        )
    }
}

const fn needs_details(signature: &Signature) -> bool {
    signature.body.is_some() || signature.header.is_some()
}
