//! Signs that a file holds refusals that were not read as such. They count for nothing, but keep an audit from passing.

use super::fields::{LogField, Writer};
use super::mentions;
use super::paths::{Paths, split_request};
use super::record::Record;
use crate::analysis::audit::Row;
use crate::model::attempt::Attempt;
use crate::model::outcome::Outcome;
use crate::model::policy::{Wire, split_query};
use crate::model::summary::LogFile;

/// A longer body of a success is data, which may speak of anything.
const LONGEST_ERROR_BODY: usize = 300;

/// Some lines, and the number of the first.
#[derive(Clone, Copy, Default)]
struct CountedLines {
    count: u64,
    first: Option<u64>,
}

impl CountedLines {
    fn add(&mut self, line: u64) {
        self.count += 1;
        self.first.get_or_insert(line);
    }
}

pub struct RefusalDoubts<'a> {
    wire: &'a Wire,
    writer: Writer,
    /// The status of the first answer that is no refusal by the policy, but looks like one.
    pub suspect_status: Option<u16>,
    /// The policy's status, where another field of such an answer has it.
    pub hidden_status: Option<u16>,
    unclear: CountedLines,
    /// How many records name a request but have no status, and whether one came before any request.
    statusless: u64,
    starts_statusless: bool,
    /// Those of them that have the path of a request with a status.
    on_known_paths: CountedLines,
}

impl<'a> RefusalDoubts<'a> {
    pub fn new(wire: &'a Wire, writer: Writer) -> Self {
        Self {
            wire,
            writer,
            suspect_status: None,
            hidden_status: None,
            unclear: CountedLines::default(),
            statusless: 0,
            starts_statusless: false,
            on_known_paths: CountedLines::default(),
        }
    }

    /// `record` and `row` were read from `text`.
    #[inline]
    pub fn observe_request(&mut self, record: &Record, text: &str, row: &Row) {
        if matches!(row.attempt.outcome, Outcome::Success | Outcome::Failed) {
            self.hidden_status = self.hidden_status.or_else(|| record.hidden_refusal(self.wire, row.attempt.status));
        }
        if row.attempt.status.is_none() && self.writer != Writer::Quotabench {
            // A status of 0 says that there was no answer, but an empty one says nothing.
            if !record.is_filled(LogField::Status) || mentions::speaks_of_refusal(text, self.wire.status) {
                self.unclear.add(row.line);
            }
        } else if self.suspect_status.is_none() && self.is_like_refusal(record, text, &row.attempt) {
            self.suspect_status = row.attempt.status;
        }
    }

    /// Some limiters refuse with 400, or with 200 and a short error.
    fn is_like_refusal(&self, record: &Record, text: &str, attempt: &Attempt) -> bool {
        match attempt.outcome {
            Outcome::Success | Outcome::Failed if record.hints_at_refusal(self.wire, attempt.status) => true,
            Outcome::Success => record
                .get(LogField::Body)
                .is_some_and(|body| body.len() < LONGEST_ERROR_BODY && mentions::has_words_of_refusal(body)),
            Outcome::Failed => {
                record.is_filled(LogField::RetryAfter)
                    || mentions::has_words_of_refusal(text)
                    || mentions::has_flag_of_refusal(text)
            }
            _ => false,
        }
    }

    /// Takes an entry that is no request, and that follows `requests` requests.
    pub fn observe_other(&mut self, record: &Record, text: &str, line: u64, requests: u64, paths: &Paths) {
        let has_failed = record.names_request() && ["\"err", "\"exception"].iter().any(|word| text.contains(word));
        let is_repeat = record.is_filled(LogField::Duplicate);
        let has_sign =
            record.is_filled(LogField::RetryAfter) || (record.hints_at_refusal(self.wire, None) && !is_repeat);
        if has_failed || has_sign || mentions::speaks_of_refusal(text, self.wire.status) {
            self.unclear.add(line);
        } else if let Some(target) = record.get(LogField::Path).filter(|_| !is_repeat) {
            let (line_method, _, target) = split_request(target);
            let method = record.get(LogField::Method).or(line_method).unwrap_or_default();
            self.statusless += 1;
            self.starts_statusless |= requests == 0;
            if paths.has_seen(method, split_query(target).0) {
                self.on_known_paths.add(line);
            }
        }
    }

    /// Gives the file its count of unclear lines.
    pub fn finish(&self, file: &mut LogFile) {
        // Some programs log every request once more as it starts. Nine in ten allows for a log that is cut off.
        let logs_starts = self.starts_statusless && self.statusless * 10 >= file.requests * 9;
        let statusless = if logs_starts { CountedLines::default() } else { self.on_known_paths };
        file.unclear = self.unclear.count + statusless.count;
        file.first_unclear = self.unclear.first.into_iter().chain(statusless.first).min();
    }
}
