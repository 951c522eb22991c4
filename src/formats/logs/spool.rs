//! Puts any number of rows in the order that they were sent, in bounded memory.
//!
//! Rows are sorted a batch at a time into a temporary file, and the batches are merged as they are read.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::ops::{ControlFlow, Range};

use tempfile::SpooledTempFile;

use super::packing::{self, Differences, Packed};
use crate::analysis::audit::Row;
use crate::model::time::Time;

const BATCH: usize = 1 << 15;
/// The bytes in memory during a merge, shared among the batches.
const MERGING: usize = 4 << 20;
const BUFFER_BYTES: usize = 64 << 10;

/// A sorted batch.
struct SortedBatch {
    first: Time,
    /// Orders rows with equal times: negative, and so backwards, for a newest-first file.
    rank: i64,
    bytes: Range<u64>,
}

pub struct Spool {
    file: SpooledTempFile,
    batch: Vec<Packed>,
    written: Vec<SortedBatch>,
    latest: Time,
    /// Steps forward in time less steps back, in the present log.
    direction: i64,
}

impl Spool {
    pub fn new() -> Self {
        Self {
            file: SpooledTempFile::new(1 << 20),
            batch: Vec::new(),
            written: Vec::new(),
            latest: Time::EPOCH,
            direction: 0,
        }
    }

    pub fn push(&mut self, row: &Row) -> io::Result<()> {
        if let Some(last) = self.batch.last() {
            self.direction += row.attempt.sent.cmp(&packing::sent(last)) as i64;
        }
        self.latest = self.latest.max(row.attempt.sent);
        self.batch.push(packing::pack(row));
        if self.batch.len() == BATCH { self.write_batch() } else { Ok(()) }
    }

    /// Ends one log. The next may run the other way.
    pub fn end_log(&mut self) -> io::Result<()> {
        self.write_batch()?;
        (self.direction, self.batch) = (0, Vec::new());
        Ok(())
    }

    fn write_batch(&mut self) -> io::Result<()> {
        let sign = if self.direction < 0 { -1 } else { 1 };
        if sign < 0 {
            self.batch.reverse();
        }
        self.batch.sort_by_key(packing::sent);
        let Some(first) = self.batch.first().map(packing::sent) else { return Ok(()) };
        let start = self.written.last().map_or(0, |batch| batch.bytes.end);
        let (mut file, mut last, mut end) =
            (BufWriter::with_capacity(BUFFER_BYTES, &mut self.file), &Packed::default(), start);
        let mut bytes = [0; size_of::<Differences>()];
        for row in &self.batch {
            let length = packing::write_differences(std::mem::replace(&mut last, row), row, &mut bytes);
            file.write_all(&bytes[..length])?;
            end += length as u64;
        }
        file.flush()?;
        self.written.push(SortedBatch { first, rank: sign * (self.written.len() as i64 + 1), bytes: start..end });
        self.batch.clear();
        Ok(())
    }

    /// The rows as `change` leaves them, sorted again.
    pub fn rewritten(&mut self, mut change: impl FnMut(Row) -> Option<Row>) -> io::Result<Self> {
        let (mut spool, mut pushed) = (Self::new(), Ok(()));
        self.scan(|row| {
            pushed = change(row).map_or(Ok(()), |row| spool.push(&row));
            if pushed.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        pushed.and_then(|()| spool.end_log()).map(|()| spool)
    }

    /// When the first row and the last were sent.
    pub fn extent(&self) -> (Time, Time) {
        (self.written.iter().map(|batch| batch.first).min().unwrap_or_default(), self.latest)
    }

    /// Gives each row in order, until `visit` breaks off.
    pub fn scan(&mut self, mut visit: impl FnMut(Row) -> ControlFlow<()>) -> io::Result<()> {
        let share = (MERGING / self.written.len().max(1)).clamp(1024, BUFFER_BYTES) as u64;
        // A batch holds no memory before its first row is due or after its last, so an ordered log needs next to none.
        let mut readers: Vec<_> = self
            .written
            .iter()
            .map(|batch| BatchReader { unread: batch.bytes.clone(), ..BatchReader::default() })
            .collect();
        let mut due: BinaryHeap<_> =
            self.written.iter().enumerate().map(|(at, batch)| Reverse((batch.first, batch.rank, at))).collect();
        while let Some(Reverse((_, rank, at))) = due.pop() {
            let (reader, rival) = (&mut readers[at], due.peek().map(|&Reverse(rival)| rival));
            while let Some(packed) = reader.peek(&mut self.file, share)? {
                let turn = (packing::sent(packed), rank, at);
                if rival.is_some_and(|rival| rival < turn) {
                    due.push(Reverse(turn));
                    break;
                } else if visit(packing::unpack(packed)).is_break() {
                    return Ok(());
                }
                reader.has_row = false;
            }
        }
        Ok(())
    }
}

#[derive(Default)]
struct BatchReader {
    /// In the file.
    unread: Range<u64>,
    buffer: Vec<u8>,
    /// The part of `buffer` that has rows still to give.
    left: Range<usize>,
    row: Packed,
    has_row: bool,
}

impl BatchReader {
    #[inline]
    fn peek(&mut self, file: &mut SpooledTempFile, share: u64) -> io::Result<Option<&Packed>> {
        if !self.has_row {
            if self.left.len() < size_of::<Differences>() && !self.unread.is_empty() {
                self.refill(file, share)?;
            }
            let Some(bytes) = self.buffer[self.left.start..].first_chunk().filter(|_| !self.left.is_empty()) else {
                *self = Self::default();
                return Ok(None);
            };
            self.left.start += packing::apply_differences(&mut self.row, bytes);
            self.has_row = true;
        }
        Ok(Some(&self.row))
    }

    fn refill(&mut self, file: &mut SpooledTempFile, share: u64) -> io::Result<()> {
        let start = self.unread.start - self.left.len() as u64;
        let count = share.min(self.unread.end - start);
        (self.left, self.unread.start) = (0..count as usize, start + count);
        self.buffer.resize(self.left.end + size_of::<Differences>(), 0);
        file.seek(SeekFrom::Start(start))?;
        file.read_exact(&mut self.buffer[self.left.clone()])
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_pcg::Pcg64;

    use super::*;
    use crate::analysis::audit::Link;
    use crate::model::attempt::{Attempt, CallRef, Caller, Idempotency, KeyId};
    use crate::model::outcome::Outcome;

    #[test]
    fn rows_come_back_whole_and_in_order_from_several_batches() {
        let mut random = Pcg64::seed_from_u64(1);
        let mut draw = |line: u64| {
            // Of any length, as differences are.
            let mut word = || random.random::<u64>() >> random.random_range(0..64);
            let (sent, caller) = (Time::from_nanos((word() >> 24 << 20) + line), Caller::alone(KeyId(word() as u32)));
            let attempt =
                Attempt { idempotency: Idempotency::Key(word()), ..Attempt::new(sent, caller, Outcome::Success) };
            Row {
                attempt,
                link: Link::Stated(CallRef { id: word(), attempt: 1, certain: true }),
                route: 0,
                file: 0,
                line,
            }
        };
        let (mut rows, mut spool) = (Vec::from_iter((0..BATCH as u64 * 2 + 7).map(&mut draw)), Spool::new());
        rows.iter().for_each(|row| spool.push(row).unwrap());
        spool.end_log().unwrap();
        let mut read = Vec::new();
        let keep = |row| {
            read.push(row);
            ControlFlow::Continue(())
        };
        spool.scan(keep).unwrap();
        rows.sort_by_key(|row| row.attempt.sent);
        assert!(read == rows);
    }
}
