//! Makes a row of a request's record: its times, its answer, its key, its operation and its job.

use super::answer::{self, LoggedAnswerReader};
use super::columns::Columns;
use super::fields::{LogField, Writer};
use super::format::Format;
use super::labels::LoggedCredential;
use super::paths::{key_in_query, split_request, without_stage};
use super::record::Record;
use super::timing::Timing;
use super::{Collected, Options, RowError};
use crate::analysis::audit::{Link, Row};
use crate::analysis::retries::RequestPrint;
use crate::model::attempt::{Attempt, CallRef, Idempotency};
use crate::model::hash::hash;
use crate::model::policy::{Wire, split_query};
use crate::model::redact::without_scheme;

/// Builds the rows of one file, and remembers what it had to assume.
pub struct RowBuilder<'a> {
    pub timing: Timing<'a>,
    pub answers: LoggedAnswerReader<'a>,
    /// The service that a trace names above its spans.
    pub service: String,
    pub has_keys: bool,
    /// Only a server logs where its requests came from.
    pub has_addresses: bool,
    /// Some row's address had to stand in for its key.
    has_address_as_key: bool,
    /// Whether the first request had a count and no method.
    may_be_sums: bool,
    /// False if `--column` says where the key is.
    may_infer_key: bool,
    /// The file is one of our own `attempts.csv`.
    is_ours: bool,
    key_prefix: &'a str,
    file: u16,
}

impl<'a> RowBuilder<'a> {
    pub fn new(file: u16, format: &Format, options: &'a Options, wire: &'a Wire, columns: &Columns<'_>) -> Self {
        Self {
            timing: Timing::new(options, matches!(format, Format::Table(header) if header.separator == b';')),
            answers: LoggedAnswerReader::new(wire, format.writer(), columns.conventions.headers.clone()),
            service: String::new(),
            has_keys: false,
            has_addresses: false,
            has_address_as_key: false,
            may_be_sums: false,
            may_infer_key: !columns.is_mapped(LogField::Key),
            is_ours: format.writer() == Writer::Quotabench,
            key_prefix: &wire.auth.prefix,
            file,
        }
    }

    pub fn assumptions(&self, has_requests: bool) -> impl Iterator<Item = String> {
        let keys = if self.has_address_as_key {
            Some("Where the log shows no key, each client address counts as one.")
        } else if has_requests && !self.has_keys {
            Some("The log shows no key, so all its requests to one host count as one key's.")
        } else {
            None
        };
        self.timing.assumptions().chain(keys.map(|keys| format!("{keys} --column key=NAME changes that.")))
    }

    #[inline]
    pub fn build(
        &mut self,
        record: &Record,
        line: u64,
        is_first: bool,
        collected: &mut Collected,
    ) -> Result<Row, RowError> {
        let status = answer::status(record)?;
        let (sent, answered) = self.timing.read(record)?;
        self.refuse_sums(record, is_first)?;
        let (outcome, wait) = self.answers.read(record, status, answered);

        let target = match (record.get(LogField::Path), record.get(LogField::Template)) {
            (Some(path), Some(template)) => without_stage(path, template, record.get(LogField::Stage)),
            (path, template) => path.or(template).unwrap_or_default(),
        };
        let (line_method, host, target) = split_request(target);
        let method = record.get(LogField::Method).or(line_method).unwrap_or_default();
        let (path, query) = split_query(target);
        let own_query =
            record.get(LogField::Query).filter(|_| query.is_empty()).map(|query| query.trim_start_matches('?'));

        // Our own files put an apostrophe before a name that a spreadsheet would run.
        let is_ours = self.is_ours;
        let named =
            |field| record.get(field).map(|name| if is_ours { name.strip_prefix('\'').unwrap_or(name) } else { name });
        let address = record.client_address();
        let key =
            named(LogField::Key).or_else(|| key_in_query(own_query.unwrap_or(query)).filter(|_| self.may_infer_key));
        let stand_in = address.filter(|_| key.is_none() && self.may_infer_key);
        self.has_addresses |= address.is_some();
        self.has_keys |= key.is_some();
        self.has_address_as_key |= stand_in.is_some();
        let secret = key.or(stand_in).map(|key| without_scheme(key.strip_prefix(self.key_prefix).unwrap_or(key)));
        let credential = match key.filter(|_| is_ours) {
            Some(name) => LoggedCredential::Name(name),
            None => secret.map_or(LoggedCredential::Absent { host }, LoggedCredential::Secret),
        };

        let Collected { labels, paths, .. } = collected;
        let caller = labels.caller(credential, address, sent)?;
        let (operation, route) = match (named(LogField::Operation), &paths.ambiguity) {
            (Some(name), _) => paths.named(name),
            (None, Some(why)) => return Err(RowError::Ambiguous(why.clone())),
            (None, None) => paths.find(method, path, secret),
        };
        let payload = record.has(LogField::Payload).then(|| record.get(LogField::Payload).unwrap_or_default());
        let service = Some(self.service.as_str()).filter(|service| !service.is_empty());
        let attempt = Attempt {
            answered,
            job: labels.sender(service.or(named(LogField::Job)), credential, caller.key),
            operation,
            status,
            wait,
            idempotency: idempotency(record),
            has_payload: payload.map(|payload| !payload.is_empty()),
            ..Attempt::new(sent, caller, outcome)
        };
        let parts = match (own_query, named(LogField::Operation)) {
            (None, Some(operation)) => (operation, ""),
            _ => (path, own_query.unwrap_or(query)),
        };
        let look = || Link::Looks(RequestPrint::of_split(method, parts, payload.map(str::as_bytes)));
        let link = stated_call(record).map_or_else(look, Link::Stated);
        Ok(Row { attempt, link, route, file: self.file, line })
    }

    /// A table of counts over time would pass for a log with very few requests.
    #[inline]
    fn refuse_sums(&mut self, record: &Record, is_first: bool) -> Result<(), RowError> {
        if is_first {
            self.may_be_sums = record.has(LogField::Count) && !record.has(LogField::Method);
        }
        // A request's own line can count the records that it fetched, but sums are over whole seconds.
        if self.may_be_sums
            && record.get(LogField::Count).is_some_and(|count| count != "1")
            && !self.timing.clock.has_fractions
        {
            let fix = "export the requests themselves or, if the column means something else, pass --column count=";
            return Err(RowError::Ambiguous(format!("its rows are counts of requests; {fix}")));
        }
        Ok(())
    }
}

fn idempotency(record: &Record) -> Idempotency {
    match record.get(LogField::IdempotencyKey) {
        Some(value) => Idempotency::Key(hash(value.as_bytes())),
        None if record.has(LogField::IdempotencyKey) => Idempotency::Missing,
        None => Idempotency::Unknown,
    }
}

/// Only our generator, the one source that knows its lag, knows its calls. The mock's are a guess.
fn stated_call(record: &Record) -> Option<CallRef> {
    let (id, attempt) = (record.get(LogField::Call)?.parse().ok()?, record.get(LogField::Attempt)?.parse().ok()?);
    Some(CallRef { id, attempt, certain: attempt == 1 || record.is_filled(LogField::Lag) })
}
