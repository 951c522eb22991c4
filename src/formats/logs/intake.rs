//! Takes one file's records: passes on those that are requests, and keeps count of the lines that give none.

use super::columns::Columns;
use super::dialects::DIALECTS;
use super::doubts::RefusalDoubts;
use super::fields::{Column, LogField, Writer};
use super::format::Format;
use super::json::JsonBuffers;
use super::record::Record;
use super::row_builder::RowBuilder;
use super::{Collected, FileError, Options, RowError};
use crate::model::policy::Policy;
use crate::model::summary::{LogFile, UnreadableLine};

/// A format's reader fills `record`, by way of `columns`, and then calls [`Intake::take`].
pub struct Intake<'a> {
    pub columns: Columns<'a>,
    pub record: Record,
    pub rows: RowBuilder<'a>,
    pub doubts: RefusalDoubts<'a>,
    pub file: LogFile,
    pub options: &'a Options,
    /// Kept between entries, so that reading allocates nothing.
    pub json: JsonBuffers,
    pub spare_records: Vec<Record>,
    /// Whether the first request is in a server's layout.
    pub is_server_log: bool,
    is_table: bool,
    last_entry: u64,
    first_passed_over: Option<UnreadableLine>,
    writer: Writer,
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
            rows: RowBuilder::new(collected.files.len() as u16, format, options, wire, &columns),
            doubts: RefusalDoubts::new(wire, writer),
            columns,
            record: Record::default(),
            file: LogFile { name: name.to_owned(), format: format.name().to_owned(), ..LogFile::default() },
            options,
            json: JsonBuffers::default(),
            spare_records: Vec::new(),
            is_server_log: false,
            is_table: matches!(format, Format::Table(_)),
            last_entry: 0,
            first_passed_over: None,
            writer,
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
    pub fn take(&mut self, line: u64, text: &str) -> Result<(), FileError> {
        if self.writer == Writer::K6 && !self.is_k6_request() {
            if self.record.get(LogField::Metric).is_none() {
                self.unreadable(line, 1, "it names no k6 metric", || text.to_owned());
            }
            return Ok(());
        } else if !self.is_request() {
            self.pass_over(line, text);
            return Ok(());
        }
        match self.rows.build(&self.record, line, self.file.requests == 0, self.collected) {
            Ok(row) => {
                if self.file.requests == 0 {
                    self.name_format();
                }
                self.doubts.observe_request(&self.record, text, &row);
                if self.collected.repeats.is_copy(&row, &self.record) {
                    self.file.repeated += 1;
                    return Ok(());
                }
                self.file.requests += 1;
                self.collected.repeats.observe(&row, &self.record);
                self.collected.spool.push(&row).map_err(FileError::Disk)
            }
            Err(RowError::Unreadable(reason)) => {
                self.unreadable(line, 1, reason, || text.to_owned());
                Ok(())
            }
            Err(RowError::Ambiguous(why)) => Err(FileError::Unusable(format!("line {line}: {why}"))),
        }
    }

    /// Whether the record is meant as a request, readable or not. Programs log much else beside them.
    fn is_request(&self) -> bool {
        let record = &self.record;
        if record.is_filled(LogField::Duplicate) {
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
        self.first_passed_over.get_or_insert_with(|| UnreadableLine {
            line,
            reason: "it has no status".to_owned(),
            shape: shape(text),
        });
        self.doubts.observe_other(&self.record, text, line, self.file.requests, &self.collected.paths);
    }

    /// Call this once the file has been read.
    pub fn finish(&mut self) {
        self.doubts.finish(&mut self.file);
    }

    fn name_format(&mut self) {
        let dialect = &DIALECTS[self.columns.dialect()];
        let own = Some((dialect.name, dialect.is_server)).filter(|_| !dialect.name.is_empty());
        if let Some((name, is_server)) = self.record.origin.or(own) {
            (self.file.format, self.is_server_log) = (name.to_owned(), is_server);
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

    /// What makes the whole file useless, if anything does.
    pub fn fault(&self) -> Option<String> {
        match (self.file.requests, self.file.samples.first().or(self.first_passed_over.as_ref())) {
            (0, None) => None,
            (0, Some(UnreadableLine { line, reason, shape })) => Some(format!(
                "no line gives a request. Line {line} fails because {reason}; its shape is {shape}\n\
                 --column, --time-format and --log-format say how to read it"
            )),
            _ => self.rows.timing.fault().map(str::to_owned),
        }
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
