//! Finds the requests that logs hold more than once, in each of the ways that this comes about.

mod exports;
mod restarts;
mod spans;

use std::collections::VecDeque;
use std::io;

use exports::Exports;
use restarts::Restarts;
use spans::SpanPairs;

use super::fields::LogField;
use super::record::Record;
use super::spool::Spool;
use crate::analysis::audit::{Link, Row};
use crate::model::hash::hash;
use crate::model::summary::LogFile;

/// Two agents that ship one log deliver an entry's copies close together.
const RECENT_ENTRIES: usize = 32;

fn digest(row: &Row) -> u64 {
    let attempt = &row.attempt;
    let link = match row.link {
        Link::Stated(call) => call.id,
        Link::Looks(look) => look.whole(),
    };
    hash((attempt.sent.nanos(), attempt.answered.nanos(), attempt.caller, attempt.job, attempt.status, link))
}

#[derive(Default)]
pub struct Repeats {
    /// For each file.
    restarts: Vec<Restarts>,
    exports: Exports,
    spans: SpanPairs,
    /// The last few entries that have an id of their own.
    recent: VecDeque<u64>,
}

impl Repeats {
    /// Whether this very entry has just come, as it does where two agents ship one log.
    #[inline]
    pub fn is_copy(&mut self, row: &Row, record: &Record) -> bool {
        record.get(LogField::EntryId).is_some_and(|id| {
            let own = hash((id, digest(row)));
            let is_copy = self.recent.contains(&own);
            if !is_copy {
                self.recent.truncate(RECENT_ENTRIES - 1);
                self.recent.push_front(own);
            }
            is_copy
        })
    }

    pub fn observe(&mut self, row: &Row, record: &Record) {
        if self.restarts.len() <= usize::from(row.file) {
            self.restarts.resize_with(usize::from(row.file) + 1, Restarts::default);
        }
        self.restarts[usize::from(row.file)].observe(
            row.line,
            digest(row),
            row.attempt.sent != self.exports.last_sent(),
        );
        self.exports.observe(row);
        self.spans.observe(row, record);
    }

    /// The rows without their repeats, which are moved to each file's `repeated`.
    pub fn remove(self, mut spool: Spool, files: &mut [LogFile]) -> io::Result<Spool> {
        let (paired, mut copies) = (self.spans.repeats(), self.exports.copies(&mut spool)?);
        if paired.is_empty() && copies.is_empty() && self.restarts.iter().all(Restarts::is_empty) {
            return Ok(spool);
        }
        spool.rewritten(|row| {
            let file = usize::from(row.file);
            let is_repeat =
                self.restarts[file].has(row.line) || paired.contains(&(row.file, row.line)) || copies.is_repeat(&row);
            files[file].requests -= u64::from(is_repeat);
            files[file].repeated += u64::from(is_repeat);
            (!is_repeat).then_some(row)
        })
    }
}
