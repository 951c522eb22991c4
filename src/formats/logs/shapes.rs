//! A short cut through JSON lines. Most are the same text around other values, so their names need no second reading.

use std::ops::Range;

use jiter::{Jiter, Peek};

use super::fields::Column;
use super::json::{self, holds_records};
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
        record.begin_with(object);
        let (mut at, mut matched) = (0, 0);
        for &(gap, column) in &self.gaps {
            at = after(object, at, &self.text[matched..gap])?;
            let rest = object.get(at..)?;
            at += match plain_value(rest.as_bytes()) {
                Some(text) => {
                    if let Some(column) = column {
                        record.set_from(object, column, rest.get(text.clone())?);
                    }
                    // A string has a quote after it, as before it.
                    text.end + text.start
                }
                None => other_value(rest, column, record)?,
            };
            matched = gap;
        }
        (after(object, at, &self.text[matched..])? == object.len()).then_some(())
    }
}

/// The text of the string with no escape, or of the simple number, that `json` begins with.
#[inline(always)]
fn plain_value(json: &[u8]) -> Option<Range<usize>> {
    let digits_from = |start: usize| start + json[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    let whole = match json {
        [b'"', text @ ..] => {
            let length = plain_length(text)?;
            return (text[length] == b'"').then_some(1..length + 1);
        }
        [b'0', ..] => 1,
        [b'1'..=b'9', ..] => digits_from(1),
        _ => return None,
    };
    let end = if let [b'.', b'0'..=b'9', ..] = json[whole..] { digits_from(whole + 2) } else { whole };
    matches!(json.get(end), Some(b',' | b'}')).then_some(0..end)
}

/// The place of the first quote, backslash or control character, looked for eight bytes at a time.
#[inline(always)]
fn plain_length(text: &[u8]) -> Option<usize> {
    const EACH: u64 = u64::MAX / 255;
    // Sets the high bit of the first byte that is below `bound`, and of none before it.
    let below = |word: u64, bound: u8| word.wrapping_sub(EACH * u64::from(bound)) & !word & (EACH << 7);
    let (words, rest) = text.as_chunks::<8>();
    for (index, word) in words.iter().map(|&word| u64::from_le_bytes(word)).enumerate() {
        let equal = |byte: u8| below(word ^ (EACH * u64::from(byte)), 1);
        let found = equal(b'"') | equal(b'\\') | below(word, b' ');
        if found != 0 {
            return Some(index * 8 + found.trailing_zeros() as usize / 8);
        }
    }
    Some(words.len() * 8 + rest.iter().position(|&byte| matches!(byte, b'"' | b'\\' | ..b' '))?)
}

/// Reads the value that `json` begins with, and gives its length. `None` if it holds names of its own.
fn other_value(json: &str, column: Option<Column>, record: &mut Record) -> Option<usize> {
    let mut input = Jiter::new(json.as_bytes());
    let kind = input.peek().ok().filter(|&kind| kind != Peek::Object)?;
    if let (Peek::String, Some(column)) = (kind, column) {
        record.set(column, input.known_str().ok()?);
        return Some(input.current_index());
    }
    let start = input.current_index();
    input.known_skip(kind).ok()?;
    let raw = json.get(start..input.current_index())?;
    match column {
        Some(column) => json::set(record, column, raw),
        None if kind == Peek::Array && holds_records(raw) => return None,
        None => {}
    }
    Some(input.current_index())
}

/// Where `part` ends, if `text` has it at `start`. A call to `memcmp` would take longer than a name does.
#[inline(always)]
fn after(text: &str, start: usize, part: &[u8]) -> Option<usize> {
    let (mut found, mut wanted) = (text.as_bytes().get(start..start + part.len())?, part);
    let ends = (found.last_chunk::<8>(), wanted.last_chunk::<8>());
    while let (Some((word, more)), Some((own, rest))) = (found.split_first_chunk::<8>(), wanted.split_first_chunk())
        && word == own
    {
        (found, wanted) = (more, rest);
    }
    let is_same = match ends {
        (Some(end), Some(own)) => wanted.len() < 8 && end == own,
        _ => (0..wanted.len()).all(|at| found[at] == wanted[at]),
    };
    is_same.then_some(start + part.len())
}
