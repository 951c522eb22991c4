//! Finds the requests that logs hold more than once: a copy of a file, exports that overlap, a file joined to itself,
//! and a request that both its client and its server logged, in a trace or a mesh.
//!
//! Rows that are alike prove nothing, since two servers log such rows in the same second. Whole stretches must agree.

use std::collections::VecDeque;
use std::io;
use std::ops::{ControlFlow, RangeInclusive};

use foldhash::{HashMap, HashSet};
use tiny_sort::stable::sort;

use super::fields::LogField;
use super::record::Record;
use super::spans::SpanPairs;
use super::spool::Spool;
use crate::analysis::audit::{Link, Row};

use crate::model::attempt::Attempt;
use crate::model::hash::hash;

use crate::model::summary::LogFile;
use crate::model::time::{Span, Time};

/// Exports that share fewer rows than this are copies only if one has no others.
const FEWEST_SHARED: u64 = 10;

/// Rows of one instant past this many are not compared.
const MOST_AT_ONCE: usize = 1 << 18;

/// Where a file's time jumps against its direction by more than this, another export may begin.
const LEAST_JUMP: Span = Span::SECOND;
/// A file with more such jumps is simply out of order.
const MOST_JOINED: usize = 64;
const RECENT_ENTRIES: usize = 32;
const SAMPLED: usize = 64;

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

/// Where a file is joined to itself: the first row comes again, and all the others after it.
#[derive(Default)]
struct Restarts {
    first: u64,
    all: Checksum,
    /// Where the first row came again, what the file held by then, and what it has held since.
    restart: Option<(u64, Checksum, Checksum)>,
    copies: Vec<RangeInclusive<u64>>,
}

impl Restarts {
    fn observe(&mut self, line: u64, digest: u64, is_new_time: bool) {
        if self.all.rows == 0 {
            self.first = digest;
        } else if digest == self.first && is_new_time && self.restart.is_none() {
            self.restart = Some((line, self.all, Checksum::default()));
        }
        self.all.add(digest);
        if let Some((start, before, since)) = &mut self.restart {
            since.add(digest);
            if since == before && since.rows >= 3 {
                self.copies.push(*start..=line);
                self.all = *before;
            }
            self.restart.take_if(|(_, before, since)| since.rows >= before.rows);
        }
    }

    fn has(&self, line: u64) -> bool {
        self.copies.get(self.copies.partition_point(|copy| *copy.end() < line)).is_some_and(|copy| copy.contains(&line))
    }
}

/// Rows of one file whose times run one way, as those of one export do.
#[derive(Clone, Copy)]
struct Export {
    file: u16,
    first_line: u64,
    rows: u64,
    extent: (Time, Time),
}

#[derive(Default)]
pub struct Repeats {
    restarts: Vec<Restarts>,
    /// In the order that they were read.
    exports: Vec<Export>,
    /// How often the present file's time has jumped against its direction.
    jumps: usize,
    /// The last row's send and answer, and the steps forward less those back.
    last: (Time, Time),
    direction: i64,
    /// The last few entries that have an id of their own.
    recent: VecDeque<u64>,
    spans: SpanPairs,
}

/// Two exports' rows in the time that both cover.
#[derive(Default)]
struct Overlap {
    shared: u64,
    rows: [u64; 2],
    /// What the first shared rows hold beside their whole seconds.
    sample: Vec<u64>,
}

impl Overlap {
    fn share(&mut self, row: &Row) {
        self.shared += 1;
        if self.sample.len() < SAMPLED {
            let second = row.attempt.sent.floor(Span::SECOND) - Time::EPOCH;
            let attempt =
                Attempt { sent: row.attempt.sent - second, answered: row.attempt.answered - second, ..row.attempt };
            self.sample.push(digest(&Row { attempt, ..*row }));
        }
    }

    /// False for a steady client in whole seconds, whose rows two servers behind one balancer also share.
    fn is_telling(&self) -> bool {
        self.sample.iter().collect::<HashSet<_>>().len() * 2 > self.sample.len().max(3)
    }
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
        self.restarts[usize::from(row.file)].observe(row.line, digest(row), row.attempt.sent != self.last.0);
        self.add_to_export(row);
        self.spans.observe(row, record);
    }

    fn add_to_export(&mut self, &Row { attempt, file, line, .. }: &Row) {
        let (sent, answered) = (attempt.sent, attempt.answered);
        let (last_sent, last_answered) = std::mem::replace(&mut self.last, (sent, answered));
        let against_direction = if self.direction < 0 { sent - last_answered } else { last_sent - answered };
        let is_same_file = self.exports.last().is_some_and(|export| export.file == file);
        let has_jumped = is_same_file && self.direction.abs() >= 3 && against_direction > LEAST_JUMP;
        self.jumps = if is_same_file { self.jumps + usize::from(has_jumped) } else { 0 };
        self.direction = if is_same_file && !has_jumped { self.direction + sent.cmp(&last_sent) as i64 } else { 0 };
        if !is_same_file || (has_jumped && self.jumps < MOST_JOINED) {
            self.exports.push(Export { file, first_line: line, rows: 0, extent: (sent, sent) });
        } else if has_jumped && self.jumps == MOST_JOINED {
            let own = self.exports.split_off(self.exports.len() - MOST_JOINED);
            self.exports.extend(own.into_iter().reduce(|all, next| Export {
                rows: all.rows + next.rows,
                extent: (all.extent.0.min(next.extent.0), all.extent.1.max(next.extent.1)),
                ..all
            }));
        }
        if let Some(Export { rows, extent, .. }) = self.exports.last_mut() {
            (*rows, *extent) = (*rows + 1, (extent.0.min(sent), extent.1.max(sent)));
        }
    }

    fn export_of(&self, row: &Row) -> usize {
        self.exports
            .partition_point(|export| (export.file, export.first_line) <= (row.file, row.line))
            .saturating_sub(1)
    }

    /// The rows without their repeats, which are moved to each file's `repeated`.
    pub fn remove(self, mut spool: Spool, files: &mut [LogFile]) -> io::Result<Spool> {
        let (paired, copies) = (self.spans.repeats(), self.copies(&mut spool)?);
        if paired.is_empty() && copies.is_empty() && self.restarts.iter().all(|file| file.copies.is_empty()) {
            return Ok(spool);
        }
        let mut instant = AlikeRows::default();
        without(spool, files, |row| {
            let own = self.export_of(row);
            self.restarts[usize::from(row.file)].has(row.line)
                || paired.contains(&(row.file, row.line))
                || (!copies.is_empty() && instant.of(row, own).any(|other| copies.contains(&pair(own, other))))
        })
    }

    /// The pairs of exports that hold the same traffic wherever both cover the time.
    fn copies(&self, spool: &mut Spool) -> io::Result<HashSet<[usize; 2]>> {
        let mut extents: Vec<_> = self.exports.iter().map(|export| export.extent).collect();
        sort(&mut extents);
        let (mut overlaps, mut instant) = (HashMap::<[usize; 2], Overlap>::default(), AlikeRows::default());
        if extents.windows(2).any(|two| two[1].0 <= two[0].1) {
            spool.scan(|row| {
                let own = self.export_of(&row);
                instant.of(&row, own).for_each(|other| overlaps.entry(pair(own, other)).or_default().share(&row));
                ControlFlow::Continue(())
            })?;
        }
        let sizes = |both: &[usize; 2]| both.map(|export| self.exports[export].rows);
        overlaps.retain(|both, overlap| overlap.shared >= FEWEST_SHARED || sizes(both).contains(&overlap.shared));
        if overlaps.is_empty() {
            return Ok(HashSet::default());
        }
        let mut partners = vec![Vec::new(); self.exports.len()];
        for &[one, other] in overlaps.keys() {
            partners[one].push(other);
            partners[other].push(one);
        }
        spool.scan(|row| {
            let own = self.export_of(&row);
            for &other in &partners[own] {
                // An export can begin or end part of the way through an instant.
                let (first, last) = self.exports[other].extent;
                if first < row.attempt.sent && row.attempt.sent < last {
                    overlaps.entry(pair(own, other)).or_default().rows[usize::from(own > other)] += 1;
                }
            }
            ControlFlow::Continue(())
        })?;
        let is_copy = |&(both, overlap): &(&[usize; 2], &Overlap)| {
            let most = overlap.rows[0].max(overlap.rows[1]);
            let agrees = most >= FEWEST_SHARED / 2 && overlap.shared * 100 >= most * 95;
            let is_whole = sizes(both) == [overlap.shared; 2];
            if overlap.is_telling() {
                // Slow requests at an export's edge are logged outside it.
                is_whole || agrees
            } else {
                let are_two_files = self.exports[both[0]].file != self.exports[both[1]].file;
                are_two_files && (is_whole || (agrees && overlap.rows[0] == overlap.rows[1] && overlap.shared >= most))
            }
        };
        Ok(overlaps.iter().filter(is_copy).map(|(&both, _)| both).collect())
    }
}

fn pair(one: usize, other: usize) -> [usize; 2] {
    [one.min(other), one.max(other)]
}

/// The rows of one instant: for each digest, how many each export has had.
#[derive(Default)]
struct AlikeRows {
    sent: Time,
    counts: HashMap<u64, smallvec::SmallVec<[(u32, u32); 2]>>,
}

impl AlikeRows {
    /// Counts the row, and gives the first few other exports that have had as many like it.
    fn of(&mut self, row: &Row, export: usize) -> impl Iterator<Item = usize> {
        if std::mem::replace(&mut self.sent, row.attempt.sent) != self.sent || self.counts.len() > MOST_AT_ONCE {
            self.counts.clear();
            self.counts.shrink_to(64);
        }
        let (counts, own) = (self.counts.entry(digest(row)).or_default(), export as u32);
        let place = counts.iter().position(|&(other, _)| other == own).unwrap_or_else(|| {
            counts.push((own, 0));
            counts.len() - 1
        });
        counts[place].1 += 1;
        let turn = counts[place].1;
        counts
            .iter()
            .filter(move |&&(other, count)| other != own && count >= turn)
            .map(|&(other, _)| other as usize)
            .take(4)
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
