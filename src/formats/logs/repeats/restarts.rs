//! Finds where a file is joined to itself: its first row comes again, and all the others after it.

use std::ops::RangeInclusive;

/// Fewer rows than this can come twice by chance.
const FEWEST_ROWS: u64 = 3;

/// Of consecutive rows.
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
pub struct Restarts {
    first: u64,
    all: Checksum,
    /// Where the first row came again, what the file held by then, and what it has held since.
    restart: Option<(u64, Checksum, Checksum)>,
    copies: Vec<RangeInclusive<u64>>,
}

impl Restarts {
    #[inline]
    pub fn observe(&mut self, line: u64, digest: u64, is_new_time: bool) {
        if self.all.rows == 0 {
            self.first = digest;
        } else if digest == self.first && is_new_time && self.restart.is_none() {
            self.restart = Some((line, self.all, Checksum::default()));
        }
        self.all.add(digest);
        if let Some((start, before, since)) = &mut self.restart {
            since.add(digest);
            if since == before && since.rows >= FEWEST_ROWS {
                self.copies.push(*start..=line);
                self.all = *before;
            }
            self.restart.take_if(|(_, before, since)| since.rows >= before.rows);
        }
    }

    pub const fn is_empty(&self) -> bool {
        self.copies.is_empty()
    }

    /// Whether the line is in a copy.
    pub fn has(&self, line: u64) -> bool {
        self.copies.get(self.copies.partition_point(|copy| *copy.end() < line)).is_some_and(|copy| copy.contains(&line))
    }
}
