//! Finds the exports that hold the same traffic, in several files or joined in one.
//!
//! Rows that are alike prove nothing, since two servers log such rows in the same second. Whole stretches must agree.

use std::io;
use std::ops::ControlFlow;

use foldhash::{HashMap, HashSet};
use tiny_sort::stable::sort;

use super::digest;
use crate::analysis::audit::Row;
use crate::formats::logs::spool::Spool;
use crate::model::attempt::Attempt;
use crate::model::time::{Span, Time};

/// Exports that share fewer rows than this are copies only if one has no others.
const FEWEST_SHARED: u64 = 10;
/// Copies need not share every row, since slow requests at an export's edge are logged outside it.
const LEAST_SHARED_PERCENT: u64 = 95;
/// Rows of one instant past this many are not compared.
const MOST_AT_ONCE: usize = 1 << 18;
/// Where a file's time jumps against its direction by more than this, another export may begin.
const LEAST_JUMP: Span = Span::SECOND;
/// A file has no direction until it has taken this many more steps one way than the other.
const FEWEST_STEPS: i64 = 3;
/// A file with more such jumps is simply out of order.
const MOST_JOINED: usize = 64;
/// Enough shared rows to tell varied traffic from a steady client's.
const SAMPLED: usize = 64;

/// Rows of one file whose times run one way, as those of one export do.
#[derive(Clone, Copy)]
struct Export {
    file: u16,
    first_line: u64,
    rows: u64,
    extent: (Time, Time),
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
    fn is_varied(&self) -> bool {
        self.sample.iter().collect::<HashSet<_>>().len() * 2 > self.sample.len().max(3)
    }
}

#[derive(Default)]
pub struct Exports {
    /// In the order that they were read.
    exports: Vec<Export>,
    /// How often the present file's time has jumped against its direction.
    jumps: usize,
    /// The last row's send and answer, and the steps forward less those back.
    last: (Time, Time),
    direction: i64,
}

/// Tells which rows another export has already given.
pub struct ExportCopies<'a> {
    exports: &'a Exports,
    pairs: HashSet<[usize; 2]>,
    instant: AlikeRows,
}

impl ExportCopies<'_> {
    pub fn is_empty(&self) -> bool {
        self.pairs.is_empty()
    }

    /// Rows must come in the order that they were sent.
    pub fn is_repeat(&mut self, row: &Row) -> bool {
        let own = self.exports.export_of(row);
        !self.pairs.is_empty() && self.instant.count(row, own).any(|other| self.pairs.contains(&pair(own, other)))
    }
}

impl Exports {
    pub const fn last_sent(&self) -> Time {
        self.last.0
    }

    #[inline]
    pub fn observe(&mut self, &Row { attempt, file, line, .. }: &Row) {
        let (sent, answered) = (attempt.sent, attempt.answered);
        let (last_sent, last_answered) = std::mem::replace(&mut self.last, (sent, answered));
        let against_direction = if self.direction < 0 { sent - last_answered } else { last_sent - answered };
        let is_same_file = self.exports.last().is_some_and(|export| export.file == file);
        let has_jumped = is_same_file && self.direction.abs() >= FEWEST_STEPS && against_direction > LEAST_JUMP;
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

    pub fn copies(&self, spool: &mut Spool) -> io::Result<ExportCopies<'_>> {
        Ok(ExportCopies { exports: self, pairs: self.equal_pairs(spool)?, instant: AlikeRows::default() })
    }

    /// The pairs of exports that hold the same traffic wherever both cover the time.
    fn equal_pairs(&self, spool: &mut Spool) -> io::Result<HashSet<[usize; 2]>> {
        let mut extents: Vec<_> = self.exports.iter().map(|export| export.extent).collect();
        sort(&mut extents);
        let (mut overlaps, mut instant) = (HashMap::<[usize; 2], Overlap>::default(), AlikeRows::default());
        if extents.windows(2).any(|two| two[1].0 <= two[0].1) {
            spool.scan(|row| {
                let own = self.export_of(&row);
                instant.count(&row, own).for_each(|other| overlaps.entry(pair(own, other)).or_default().share(&row));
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
            let agrees = most >= FEWEST_SHARED / 2 && overlap.shared * 100 >= most * LEAST_SHARED_PERCENT;
            let is_whole = sizes(both) == [overlap.shared; 2];
            if overlap.is_varied() {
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
    fn count(&mut self, row: &Row, export: usize) -> impl Iterator<Item = usize> {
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
