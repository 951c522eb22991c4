//! Makes rows of one file's records, and keeps count of the lines that give none.

use super::answer::{self, LoggedAnswerReader};
use super::columns::Columns;
use super::dialects::DIALECTS;
use super::entry::MOST_LAYERS;
use super::fields::{Column, LogField, Writer};
use super::format::Format;
use super::labels::LoggedCredential;
use super::paths::{key_in_query, split_request, without_stage};
use super::record::Record;
use super::shapes::{RecentShapes, ValuePlace};
use super::timing::Timing;
use super::{Collected, Options, Stop, Trouble, mentions};
use crate::analysis::audit::{Link, Row};
use crate::analysis::retries::RequestPrint;
use crate::model::attempt::{Attempt, CallRef, Idempotency};
use crate::model::hash::hash;
use crate::model::outcome::Outcome;
use crate::model::policy::{Policy, split_query};
use crate::model::redact::without_scheme;
use crate::model::summary::{LogFile, UnreadableLine};

/// The records that name a request but have no status.
#[derive(Default)]
struct Statusless {
    count: u64,
    /// Whether one came before any request.
    leads: bool,
    /// How many have the path of a request that has a status, and the line of the first.
    alike: Option<(u64, u64)>,
}

/// A format's reader fills `record`, by way of `columns`, and then calls [`Intake::take`].
pub struct Intake<'a> {
    pub columns: Columns<'a>,
    pub record: Record,
    pub timing: Timing<'a>,
    pub answers: LoggedAnswerReader<'a>,
    pub file: LogFile,
    pub options: &'a Options,
    /// The service that a trace names above its spans.
    pub service: String,
    /// Kept between entries, so that reading allocates nothing.
    pub path: String,
    pub spare_records: Vec<Record>,
    pub values: Vec<ValuePlace>,
    /// For each layer of envelopes.
    pub shapes: [RecentShapes; MOST_LAYERS],
    /// Whether the first request is in a server's layout.
    pub is_servers: bool,
    /// The status of the first answer that is no refusal by the policy, but looks like one.
    pub suspect_status: Option<u16>,
    statusless: Statusless,
    is_table: bool,
    /// Whether the first request had a count and no method.
    may_be_sums: bool,
    last_entry: u64,
    first_passed_over: Option<UnreadableLine>,
    /// Rows with a key, and rows where the address had to stand in for one.
    keyed: u64,
    keyed_by_address: u64,
    has_addresses: bool,
    policy: &'a Policy,
    writer: Writer,
    number: u16,
    collected: &'a mut Collected,
}

impl<'a> Intake<'a> {
    pub fn new(
        name: &str,
        format: &Format,
        options: &'a Options,
        policy: &'a Policy,
        collected: &'a mut Collected,
    ) -> Self {
        let (writer, wire) = (format.writer(), &policy.wire);
        let columns = Columns::new(options, wire, writer);
        Self {
            answers: LoggedAnswerReader::new(wire, writer, columns.conventions.headers.clone()),
            columns,
            record: Record::default(),
            timing: Timing::new(options, matches!(format, Format::Table(header) if header.separator == b';')),
            file: LogFile { name: name.to_owned(), format: format.name().to_owned(), ..LogFile::default() },
            options,
            service: String::new(),
            path: String::new(),
            spare_records: Vec::new(),
            values: Vec::new(),
            shapes: Default::default(),
            is_servers: false,
            suspect_status: None,
            statusless: Statusless::default(),
            is_table: matches!(format, Format::Table(_)),
            may_be_sums: false,
            last_entry: 0,
            first_passed_over: None,
            keyed: 0,
            keyed_by_address: 0,
            has_addresses: false,
            policy,
            writer,
            number: collected.files.len() as u16,
            collected,
        }
    }

    /// The number of the entry on a line. Where a line holds several, they are numbered in turn.
    pub fn entry_at(&mut self, line: u64) -> u64 {
        self.last_entry = line.max(self.last_entry + 1);
        self.last_entry
    }

    pub fn next_entry(&mut self) -> u64 {
        self.entry_at(0)
    }

    /// The last entry has turned out to be a list of them.
    pub const fn give_back_entry(&mut self) {
        self.last_entry -= 1;
    }

    /// Takes the record, which was read from `text`.
    pub fn take(&mut self, line: u64, text: &str) -> Result<(), Stop> {
        if self.writer == Writer::K6 && !self.is_k6_request() {
            if self.record.get(LogField::Metric).is_none() {
                self.unreadable(line, 1, "it names no k6 metric", || text.to_owned());
            }
            return Ok(());
        } else if !self.is_request() {
            self.pass_over(line, text);
            return Ok(());
        }
        match self.row(line) {
            Ok(row) => {
                if self.file.requests == 0 {
                    self.name_format();
                }
                if row.attempt.status.is_none() && self.writer != Writer::Quotabench {
                    self.doubt_unanswered(line, text);
                } else if self.suspect_status.is_none() && self.is_like_refusal(&row.attempt, text) {
                    self.suspect_status = row.attempt.status;
                }
                if self.collected.repeats.is_copy(&row, &self.record) {
                    self.file.repeated += 1;
                    return Ok(());
                }
                self.file.requests += 1;
                self.collected.repeats.observe(&row, &self.record);
                self.collected.spool.push(&row).map_err(Stop::Disk)
            }
            Err(Trouble::Line(reason)) => {
                self.unreadable(line, 1, reason, || text.to_owned());
                Ok(())
            }
            Err(Trouble::Log(why)) => Err(Stop::Unusable(format!("line {line}: {why}"))),
        }
    }

    /// Whether the record is meant as a request, readable or not. Programs log much else beside them.
    fn is_request(&self) -> bool {
        let record = &self.record;
        if record.is_filled(LogField::Aside) {
            false
        } else if record.has_http_status() {
            record.cell(LogField::Status).is_some_and(|(_, column)| column.rank < Column::QUOTED)
                || record.names_request()
        } else if self.is_table && !record.has(LogField::Message) {
            record.is_filled(LogField::Status)
                || !record.has(LogField::Status)
                || !record.has(LogField::Path)
                || record.names_request()
        } else {
            record.has(LogField::Status) && record.names_request()
        }
    }

    /// Counts an entry that is no request, and whether it may stand for a refusal all the same.
    pub fn pass_over(&mut self, line: u64, text: &str) {
        self.file.passed_over += 1;
        let reason = "it has no status";
        self.first_passed_over.get_or_insert_with(|| UnreadableLine {
            line,
            reason: reason.to_owned(),
            shape: shape(text),
        });
        let has_failed = self.record.names_request() && ["\"err", "\"exception"].iter().any(|word| text.contains(word));
        let is_repeat = self.record.is_filled(LogField::Aside);
        let has_sign = self.record.is_filled(LogField::RetryAfter)
            || (self.record.hints_at_refusal(&self.policy.wire, None) && !is_repeat);
        if has_failed || has_sign || mentions::speaks_of_refusal(text, self.policy.wire.status) {
            self.doubt(line);
        } else if let Some(target) =
            self.record.get(LogField::Path).filter(|_| self.record.get(LogField::Aside).is_none())
        {
            let (line_method, _, target) = split_request(target);
            let method = self.record.get(LogField::Method).or(line_method).unwrap_or_default();
            self.statusless.count += 1;
            self.statusless.leads |= self.file.requests == 0;
            if self.collected.paths.has_seen(method, split_query(target).0) {
                self.statusless.alike.get_or_insert((0, line)).0 += 1;
            }
        }
    }

    /// Doubts the requests with no status, unless the program logs every request once more as it starts.
    pub fn finish(&mut self) {
        let Statusless { count, leads, alike } = self.statusless;
        if let Some((count, line)) = alike.filter(|_| !leads || count * 10 < self.file.requests * 9) {
            self.file.unclear += count;
            self.file.first_unclear = Some(self.file.first_unclear.map_or(line, |first| first.min(line)));
        }
    }

    /// Some limiters refuse with 400, or with 200 and a short error.
    fn is_like_refusal(&self, attempt: &Attempt, text: &str) -> bool {
        match attempt.outcome {
            Outcome::Success | Outcome::Failed if self.record.hints_at_refusal(&self.policy.wire, attempt.status) => {
                true
            }
            Outcome::Success => self
                .record
                .get(LogField::Body)
                .is_some_and(|body| body.len() < 300 && mentions::has_words_of_refusal(body)),
            Outcome::Failed => {
                self.record.is_filled(LogField::RetryAfter)
                    || mentions::has_words_of_refusal(text)
                    || mentions::has_flag_of_refusal(text)
            }
            _ => false,
        }
    }

    /// A status of 0 says that there was no answer, but an empty one says nothing.
    fn doubt_unanswered(&mut self, line: u64, text: &str) {
        if self.record.get(LogField::Status).is_none() || mentions::speaks_of_refusal(text, self.policy.wire.status) {
            self.doubt(line);
        }
    }

    fn doubt(&mut self, line: u64) {
        self.file.unclear += 1;
        self.file.first_unclear.get_or_insert(line);
    }

    fn name_format(&mut self) {
        let dialect = &DIALECTS[self.columns.dialect()];
        let own = Some((dialect.name, dialect.is_server)).filter(|_| !dialect.name.is_empty());
        if let Some((name, is_server)) = self.record.origin.or(own) {
            (self.file.format, self.is_servers) = (name.to_owned(), is_server);
        }
    }

    /// Takes what a log service says beside a list of `entries` entries.
    pub fn page_ended(&mut self, about: &[u8], entries: u64) {
        self.collected.pages.observe(about, entries, &self.file.name);
    }

    pub const fn entries(&self) -> u64 {
        self.last_entry
    }

    /// Counts `lines` lines from `line` on.
    pub fn unreadable(&mut self, line: u64, lines: u64, reason: &str, text: impl FnOnce() -> String) {
        self.file.unreadable += lines;
        if self.file.samples.len() < LogFile::MOST_SAMPLES {
            self.file.samples.push(UnreadableLine { line, reason: reason.to_owned(), shape: shape(&text()) });
        }
    }

    pub const fn has_keys(&self) -> bool {
        self.keyed > 0
    }

    /// Only a server logs where its requests came from.
    pub const fn has_addresses(&self) -> bool {
        self.has_addresses
    }

    /// What makes the whole file useless, if anything does.
    pub fn fault(&self) -> Option<String> {
        match (self.file.requests, self.file.samples.first().or(self.first_passed_over.as_ref())) {
            (0, None) => None,
            (0, Some(UnreadableLine { line, reason, shape })) => Some(format!(
                "no line gives a request. Line {line} fails because {reason}; its shape is {shape}\n\
                 --column, --time-format and --log-format say how to read it"
            )),
            _ => self.timing.fault().map(str::to_owned),
        }
    }

    pub fn assumptions(&self) -> impl Iterator<Item = String> {
        let keys = match (self.keyed, self.keyed_by_address) {
            (0, 0) if self.file.requests > 0 => {
                Some("The log shows no key, so all its requests to one host count as one key's.")
            }
            (_, 1..) => Some("Where the log shows no key, each client address counts as one."),
            _ => None,
        };
        self.timing.assumptions().chain(keys.map(|keys| format!("{keys} --column key=NAME changes that.")))
    }

    /// k6 writes a dozen metrics for a request, and declares each once.
    fn is_k6_request(&mut self) -> bool {
        let is_request =
            self.record.get(LogField::Metric) == Some("http_req_duration") && self.record.has(LogField::Time);
        if let Some(tags) = self.record.get(LogField::ExtraTags).filter(|_| is_request).map(str::to_owned) {
            for (name, value) in tags.split('&').filter_map(|tag| tag.split_once('=')) {
                if let Some(column) = self.columns.named(name) {
                    self.record.set(column, value);
                }
            }
        }
        is_request
    }

    #[inline]
    fn row(&mut self, line: u64) -> Result<Row, Trouble> {
        let record = &self.record;
        let status = answer::status(record)?;
        let (sent, answered) = self.timing.read(record)?;
        if self.file.requests == 0 {
            self.may_be_sums = record.has(LogField::Count) && !record.has(LogField::Method);
        }
        // A request's own line can count the records that it fetched, but sums are over whole seconds.
        if self.may_be_sums
            && record.get(LogField::Count).is_some_and(|count| count != "1")
            && !self.timing.clock.has_fractions
        {
            let fix = "export the requests themselves or, if the column means something else, pass --column count=";
            return Err(Trouble::Log(format!("its rows are counts of requests; {fix}")));
        }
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

        let is_ours = self.writer == Writer::Quotabench;
        let named =
            |field| record.get(field).map(|name| if is_ours { name.strip_prefix('\'').unwrap_or(name) } else { name });
        let address = record.client_address();
        let may_infer = !self.columns.is_mapped(LogField::Key);
        let key = named(LogField::Key).or_else(|| key_in_query(own_query.unwrap_or(query)).filter(|_| may_infer));
        let stand_in = address.filter(|_| key.is_none() && may_infer);
        self.has_addresses |= address.is_some();
        self.keyed += u64::from(key.is_some());
        self.keyed_by_address += u64::from(stand_in.is_some());
        let secret =
            key.or(stand_in).map(|key| without_scheme(key.strip_prefix(&self.policy.wire.auth.prefix).unwrap_or(key)));
        let credential = match key.filter(|_| is_ours) {
            Some(name) => LoggedCredential::Name(name),
            None => secret.map_or(LoggedCredential::Absent { host }, LoggedCredential::Secret),
        };

        let Collected { labels, paths, .. } = &mut *self.collected;
        let caller = labels.caller(credential, address, sent)?;
        let (operation, route) = match (named(LogField::Operation), &paths.ambiguity) {
            (Some(name), _) => paths.named(name),
            (None, Some(why)) => return Err(Trouble::Log(why.clone())),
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
        Ok(Row { attempt, link, route, file: self.number, line })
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

/// A line's punctuation, with `a` for each letter and `0` for each digit: any word of it could be a secret.
fn shape(line: &str) -> String {
    const LONGEST: usize = 100;
    let masked = line.chars().take(LONGEST).map(|c| match c {
        '0'..='9' => '0',
        _ if c.is_ascii_punctuation() => c,
        _ if c.is_whitespace() => ' ',
        _ => 'a',
    });
    masked.chain(line.chars().nth(LONGEST).map(|_| '…')).collect()
}
