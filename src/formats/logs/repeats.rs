//! Finds the requests that logs hold more than once: a copy of a file, exports that overlap, a file joined to itself,
//! and a request with both a client's and a server's span.
//!
//! Rows that are alike prove nothing, since two servers log such rows in the same second. Whole stretches must agree.

use std::io;
use std::ops::{ControlFlow, RangeInclusive};

use foldhash::{HashMap, HashSet};
use tiny_sort::stable::sort;

use super::fields::LogField;
use super::record::Record;
use super::spool::Spool;
use crate::analysis::audit::{Link, Row};
use crate::model::attempt::Side;
use crate::model::hash::hash;
use crate::model::summary::LogFile;
use crate::model::time::Time;

/// Files that share fewer rows than this are copies only if one has no others.
const FEWEST_SHARED: u64 = 10;
/// Spans past this many are not paired.
const MOST_SPANS: usize = 1 << 20;
/// Rows of one instant past this many are not compared.
const MOST_AT_ONCE: usize = 1 << 18;

fn digest(row: &Row) -> u64 {
    let attempt = &row.attempt;
    let link = match row.link {
        Link::Stated(call) => call.id,
        Link::Looks(look) => look.to_parts().0[1],
    };
    hash((attempt.sent.nanos(), attempt.answered.nanos(), attempt.caller, attempt.job, attempt.status, link))
}

/// Some rows in a row.
#[derive(Clone, Copy, Default, PartialEq)]
struct Checksum {
    rows: u64,
    sum: u64,
}

impl Checksum {
    const fn add(&mut self, digest: u64) {
        (self.rows, self.sum) = (self.rows + 1, self.sum.wrapping_add(digest));
    }
}

#[derive(Default)]
struct FileDigest {
    extent: Option<(Time, Time)>,
    first: u64,
    last_sent: Time,
    all: Checksum,
    /// Where the first row came again, what the file held by then, and what it has held since.
    restart: Option<(u64, Checksum, Checksum)>,
    copies: Vec<RangeInclusive<u64>>,
}

#[derive(Default)]
pub struct Repeats {
    files: Vec<FileDigest>,
    client_spans: HashSet<u64>,
    /// Each one's parent, file and entry.
    server_spans: Vec<(u64, u16, u64)>,
}

/// Two files' rows in the time that both cover.
#[derive(Default)]
struct Overlap {
    shared: u64,
    rows: [u64; 2],
}

impl Repeats {
    pub fn observe(&mut self, row: &Row, record: &Record) {
        if self.files.len() <= usize::from(row.file) {
            self.files.resize_with(usize::from(row.file) + 1, FileDigest::default);
        }
        let (file, digest, sent) = (&mut self.files[usize::from(row.file)], digest(row), row.attempt.sent);
        let (first, last) = file.extent.unwrap_or((sent, sent));
        if file.extent.replace((first.min(sent), last.max(sent))).is_none() {
            file.first = digest;
        } else if digest == file.first && sent != file.last_sent && file.restart.is_none() {
            file.restart = Some((row.line, file.all, Checksum::default()));
        }
        file.last_sent = sent;
        file.all.add(digest);
        if let Some((line, before, since)) = &mut file.restart {
            since.add(digest);
            if since == before && since.rows >= 3 {
                file.copies.push(*line..=row.line);
                file.all = *before;
            }
            file.restart.take_if(|(_, before, since)| since.rows >= before.rows);
        }
        match record.span_side() {
            Some(Side::Client) if self.client_spans.len() < MOST_SPANS => {
                self.client_spans.extend(record.get(LogField::SpanId).map(hash));
            }
            Some(Side::Server) if self.server_spans.len() < MOST_SPANS => {
                self.server_spans
                    .extend(record.get(LogField::ParentId).map(|parent| (hash(parent), row.file, row.line)));
            }
            _ => {}
        }
    }

    /// The rows without their repeats, which are moved to each file's `repeated`.
    pub fn remove(self, mut spool: Spool, files: &mut [LogFile]) -> io::Result<Spool> {
        let paired = self.server_spans.iter().filter(|(parent, ..)| self.client_spans.contains(parent));
        let paired: HashSet<(u16, u64)> = paired.map(|&(_, file, line)| (file, line)).collect();
        if !paired.is_empty() || self.files.iter().any(|file| !file.copies.is_empty()) {
            spool = without(spool, files, |row| {
                let copies = &self.files[usize::from(row.file)].copies;
                let copy = copies.get(copies.partition_point(|copy| *copy.end() < row.line));
                copy.is_some_and(|copy| copy.contains(&row.line)) || paired.contains(&(row.file, row.line))
            })?;
        }
        let copies = self.copies(&mut spool, files)?;
        if copies.is_empty() {
            return Ok(spool);
        }
        let mut instant = AlikeRows::default();
        without(spool, files, |row| instant.of(row).any(|other| copies.contains(&pair(row.file, other))))
    }

    /// The pairs of files that hold the same traffic wherever both cover the time.
    fn copies(&self, spool: &mut Spool, files: &[LogFile]) -> io::Result<HashSet<[u16; 2]>> {
        let mut extents: Vec<_> = self.files.iter().filter_map(|file| file.extent).collect();
        sort(&mut extents);
        let (mut overlaps, mut instant) = (HashMap::<[u16; 2], Overlap>::default(), AlikeRows::default());
        if extents.windows(2).any(|two| two[1].0 <= two[0].1) {
            spool.scan(|row| {
                instant.of(&row).for_each(|other| overlaps.entry(pair(row.file, other)).or_default().shared += 1);
                ControlFlow::Continue(())
            })?;
        }
        let fewest = |both: &[u16; 2]| both.map(|file| files[usize::from(file)].requests).into_iter().min();
        overlaps.retain(|both, overlap| overlap.shared >= FEWEST_SHARED || Some(overlap.shared) == fewest(both));
        if overlaps.is_empty() {
            return Ok(HashSet::default());
        }
        let mut partners = vec![Vec::new(); self.files.len()];
        for &[one, other] in overlaps.keys() {
            partners[usize::from(one)].push(other);
            partners[usize::from(other)].push(one);
        }
        let extent = |file: u16| self.files[usize::from(file)].extent.unwrap_or_default();
        spool.scan(|row| {
            for &other in &partners[usize::from(row.file)] {
                // An export can begin or end part of the way through an instant.
                if extent(other).0 < row.attempt.sent && row.attempt.sent < extent(other).1 {
                    overlaps.entry(pair(row.file, other)).or_default().rows[usize::from(row.file > other)] += 1;
                }
            }
            ControlFlow::Continue(())
        })?;
        let is_copy = |&(both, overlap): &(&[u16; 2], &Overlap)| {
            let most = overlap.rows[0].max(overlap.rows[1]);
            let is_whole = both.iter().all(|&file| files[usize::from(file)].requests == overlap.shared);
            // Slow requests at an export's edge are logged outside it.
            is_whole || (most >= FEWEST_SHARED / 2 && overlap.shared * 100 >= most * 95)
        };
        Ok(overlaps.iter().filter(is_copy).map(|(&both, _)| both).collect())
    }
}

fn pair(one: u16, other: u16) -> [u16; 2] {
    [one.min(other), one.max(other)]
}

/// The rows of one instant: for each digest, how many each file has had.
#[derive(Default)]
struct AlikeRows {
    sent: Time,
    counts: HashMap<u64, smallvec::SmallVec<[(u16, u32); 2]>>,
}

impl AlikeRows {
    /// Counts the row, and gives the first few other files that have had as many like it.
    fn of(&mut self, row: &Row) -> impl Iterator<Item = u16> {
        if std::mem::replace(&mut self.sent, row.attempt.sent) != self.sent || self.counts.len() > MOST_AT_ONCE {
            self.counts.clear();
            self.counts.shrink_to(64);
        }
        let (counts, own) = (self.counts.entry(digest(row)).or_default(), row.file);
        let place = counts.iter().position(|&(file, _)| file == own).unwrap_or_else(|| {
            counts.push((own, 0));
            counts.len() - 1
        });
        counts[place].1 += 1;
        let turn = counts[place].1;
        counts.iter().filter(move |&&(file, count)| file != own && count >= turn).map(|&(file, _)| file).take(4)
    }
}

fn without(mut spool: Spool, files: &mut [LogFile], mut is_repeat: impl FnMut(&Row) -> bool) -> io::Result<Spool> {
    spool.rewritten(|row| {
        let (file, is_repeat) = (&mut files[usize::from(row.file)], is_repeat(&row));
        file.requests -= u64::from(is_repeat);
        file.repeated += u64::from(is_repeat);
        (!is_repeat).then_some(row)
    })
}
