//! A short cut through JSON lines. Most are the same text around other values, so their names need no second reading.

use std::ops::Range;

use jiter::{Jiter, Peek};

use super::fields::Column;
use super::json::{holds_records, text_of};
use super::record::Record;

const MOST_SHAPES: usize = 4;

/// Where a value lies in an object's text, and the column that its name makes it.
pub type ValuePlace = (Range<usize>, Option<Column>);

#[derive(Default)]
struct ObjectShape {
    /// The object without its values.
    text: Vec<u8>,
    /// Where in `text` each value goes.
    gaps: Vec<(usize, Option<Column>)>,
    dialect: usize,
}

/// The shapes of the latest objects, the last one first.
#[derive(Default)]
pub struct RecentShapes(Vec<ObjectShape>);

impl RecentShapes {
    /// Fills the record from an object of a known shape, and gives its dialect.
    pub fn fill(&mut self, object: &str, record: &mut Record) -> Option<usize> {
        let found = self.0.iter().position(|shape| shape.fill(object, record).is_some())?;
        if found > 0 {
            self.0[..=found].rotate_right(1);
        }
        Some(self.0[0].dialect)
    }

    /// `values` are all of the object's, in order.
    pub fn learn(&mut self, object: &str, values: &[ValuePlace], dialect: usize) {
        let mut shape = self.0.drain(self.0.len().min(MOST_SHAPES - 1)..).next().unwrap_or_default();
        shape.text.clear();
        shape.gaps.clear();
        let mut copied = 0;
        for (place, column) in values {
            shape.text.extend_from_slice(&object.as_bytes()[copied..place.start]);
            shape.gaps.push((shape.text.len(), *column));
            copied = place.end;
        }
        shape.text.extend_from_slice(&object.as_bytes()[copied..]);
        self.0.insert(0, ObjectShape { dialect, ..shape });
    }
}

impl ObjectShape {
    fn fill(&self, object: &str, record: &mut Record) -> Option<()> {
        record.clear();
        let (mut rest, mut matched) = (object.as_bytes(), 0);
        for &(gap, column) in &self.gaps {
            rest = after(rest, &self.text[matched..gap])?;
            let mut input = Jiter::new(rest);
            let kind = input.peek().ok().filter(|&kind| kind != Peek::Object)?;
            if let (Peek::String, Some(column)) = (kind, column) {
                record.set(column, input.known_str().ok()?);
            } else {
                let start = input.current_index();
                input.known_skip(kind).ok()?;
                let raw = object.get(object.len() - rest.len()..)?.get(start..input.current_index())?;
                match column {
                    Some(column) if kind == Peek::Array => record.set(column, &text_of(raw)),
                    Some(column) => record.set(column, raw),
                    None if kind == Peek::Array && holds_records(raw) => return None,
                    None => {}
                }
            }
            (rest, matched) = (&rest[input.current_index()..], gap);
        }
        after(rest, &self.text[matched..])?.is_empty().then_some(())
    }
}

/// `strip_prefix` without a call to `memcmp`, which takes longer than a name does.
#[inline(always)]
fn after<'a>(text: &'a [u8], prefix: &[u8]) -> Option<&'a [u8]> {
    let (head, rest) = text.split_at_checked(prefix.len())?;
    let is_same = match (head.last_chunk::<8>(), prefix.last_chunk::<8>()) {
        (Some(end), Some(own)) => {
            end == own && head.as_chunks::<8>().0.iter().zip(prefix.as_chunks().0).all(|(a, b)| a == b)
        }
        _ => head.iter().zip(prefix).all(|(a, b)| a == b),
    };
    is_same.then_some(rest)
}
