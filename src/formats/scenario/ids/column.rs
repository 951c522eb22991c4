//! What shows only beside the other ids of a column.

use super::cell::reformatted;
use super::{OTHER_LINES, has_digit, is_number};
use crate::model::hash::hash;

/// A spreadsheet keeps 15 digits of a number and JavaScript up to 17, and they write zeros for the rest.
const KEPT_DIGITS: [usize; 2] = [15, 17];
/// Ids below this are too often the sum of those above them by chance.
const LEAST_SUM: u128 = 100;

/// A row that may hold no id, and why.
pub fn stray_row<'a>(ids: impl ExactSizeIterator<Item = &'a str> + Clone, name: &str) -> Option<(usize, String)> {
    if let Some(row) = truncated(ids.clone()) {
        Some((row, reformatted(name)))
    } else if let Some(row) = odd_one_out(ids.clone()) {
        Some((
            row,
            format!(
                "has an `{name}` unlike the others; remove any note, and give ids of another form a file of their own"
            ),
        ))
    } else {
        let row = count_at_an_end(ids.clone()).or_else(|| count_among_larger(ids.clone())).or_else(|| sum(ids))?;
        let problem =
            "looks like a count or a sum of the others; remove it or, if it is an id, give it a file of its own";
        Some((row, problem.to_owned()))
    }
}

/// The first long number that ends in zeros, if all do, most of many, or a hundred times as many as chance explains.
fn truncated<'a>(ids: impl Iterator<Item = &'a str> + Clone) -> Option<usize> {
    KEPT_DIGITS.into_iter().find_map(|kept| {
        let long = ids.clone().enumerate().filter(|(_, id)| id.len() > kept && is_number(id));
        let rounded = long.clone().filter(|(_, id)| id[kept..].bytes().all(|digit| digit == b'0'));
        let (first, _) = rounded.clone().next()?;
        let by_chance: f64 = long.clone().map(|(_, id)| 0.1f64.powi((id.len() - kept) as i32)).sum();
        let (count, all) = (rounded.count(), long.count());
        (count == all || (count >= 8 && count * 2 > all) || count as f64 > 100.0 * by_chance).then_some(first)
    })
}

/// An id's runs of letters, digits and marks: the same for `c-7` and `d-1041`.
fn pattern(id: &str) -> u64 {
    let class = |letter: char| {
        if letter.is_alphabetic() {
            'a'
        } else if letter.is_ascii_digit() {
            '0'
        } else {
            letter
        }
    };
    id.chars()
        .map(class)
        .fold((0, '\0'), |(sum, last), class| (if class == last { sum } else { hash((sum, class)) }, class))
        .0
}

/// A word or a bare number among ids that mostly have one other form, or a phrase or a comment among single words.
fn odd_one_out<'a>(mut ids: impl ExactSizeIterator<Item = &'a str> + Clone) -> Option<usize> {
    let is_note = |id: &str| id.contains(char::is_whitespace) || id.starts_with('#');
    if ids.clone().filter(|id| is_note(id)).count() * 2 <= ids.len()
        && let Some(row) = ids.clone().position(is_note)
    {
        return Some(row);
    }
    if ids.clone().filter(|id| id.contains('@')).count() * 2 > ids.len() {
        return ids.position(|id| !id.contains('@'));
    }
    // UUIDs and hashes have no one pattern, but they have one length.
    let (usual, is_by_length) = match usual_id(ids.clone(), |id| id.len() as u64) {
        Some(usual) if usual.len() >= 8 => (usual, true),
        _ => (usual_id(ids.clone(), pattern)?, false),
    };
    let is_unlike = |id: &str| {
        // An ISBN may end in X.
        let fits =
            is_by_length && id.len() == usual.len() && (!is_number(usual) || is_number(id.trim_end_matches('X')));
        !fits && (!has_digit(id) || is_number(id) != is_number(usual))
    };
    let unlike = ids.clone().enumerate().filter(|(_, id)| is_unlike(id));
    let (first, _) = unlike.clone().next()?;
    // User names come with digits and without, all through a file. Ids such as `srv-101` under headings do not.
    let stem = usual.trim_end_matches(|letter: char| letter.is_ascii_digit());
    let is_name = |id: &str| id.ends_with(char::is_lowercase) && !id.contains(char::is_uppercase) && !has_digit(id);
    let runs = unlike.clone().zip(unlike.clone().skip(1)).filter(|((row, _), (next, _))| row + 1 < *next).count() + 1;
    let is_mixed = runs >= 3
        && is_name(stem)
        && unlike.clone().all(|(_, id)| is_name(id))
        && ids.clone().filter(|id| id.starts_with(stem)).count() * 4 < ids.len();
    (!is_mixed).then_some(first)
}

/// An id with a digit whose `form` half of them share, by Boyer and Moore's vote.
fn usual_id<'a>(ids: impl ExactSizeIterator<Item = &'a str> + Clone, form: fn(&str) -> u64) -> Option<&'a str> {
    let vote = |(leader, own, lead): (&'a str, u64, usize), id: &'a str| match form(id) {
        other if lead == 0 => (id, other, 1),
        other => (leader, own, if other == own { lead + 1 } else { lead - 1 }),
    };
    let (usual, usual_form, _) = ids.clone().filter(|id| has_digit(id)).fold(("", 0, 0), vote);
    (has_digit(usual) && ids.clone().filter(|id| form(id) == usual_form).count() * 2 >= ids.len()).then_some(usual)
}

/// A number that counts the rows above it, or those up to the next such number, where the ids are far larger. So a
/// subtotal is found in any language.
fn count_among_larger<'a>(ids: impl ExactSizeIterator<Item = &'a str> + Clone) -> Option<usize> {
    let (rows, most) = (ids.len(), ids.len() as u128 + OTHER_LINES);
    let near = ids
        .enumerate()
        .filter_map(|(row, id)| Some((row, id.parse().ok().filter(|&number: &u128| number <= 10 * most)?)));
    let mut small = near.clone();
    let (row, number) = small.next()?;
    let (above, below) = (row as u128, (small.next().map_or(rows, |(next, _)| next) - row - 1) as u128);
    let is_count = number == below || (above > 0 && (above..=above + OTHER_LINES).contains(&number));
    (is_count && rows > 1 && near.clone().all(|(_, number)| number <= most) && near.count() * 2 <= rows + 1)
        .then_some(row)
}

/// The first or the last row, if it holds the number of the others and is shorter than any of them.
fn count_at_an_end<'a>(ids: impl ExactSizeIterator<Item = &'a str> + Clone) -> Option<usize> {
    let counts = ids.len() as u128 - 1..ids.len() as u128 + OTHER_LINES;
    let is_count = |id: &str| {
        id.parse().is_ok_and(|number| counts.contains(&number))
            && ids.clone().filter(|other| other.len() <= id.len()).count() == 1
    };
    [0, ids.len() - 1].into_iter().find(|&row| ids.len() > 1 && ids.clone().nth(row).is_some_and(is_count))
}

/// A row that adds up two or more just above it or, as the first, all the others.
fn sum<'a>(ids: impl ExactSizeIterator<Item = &'a str>) -> Option<usize> {
    let last = ids.len() - 1;
    let (mut first, mut all, mut group, mut grouped) = (None, 0u128, 0, 0);
    for (row, id) in ids.enumerate() {
        let number: u128 = id.parse().ok()?;
        // As in 100, 200, 300, 400.
        let is_even_step = row == 2 && row < last && first.and_then(|first: u128| first.checked_mul(3)) == Some(number);
        if ((number == group && grouped > 1) || (number == all && row > 1)) && number >= LEAST_SUM && !is_even_step {
            return Some(row);
        }
        all = all.checked_add(number)?;
        // The subtotal of one row repeats its id, and ends its group.
        (group, grouped) = if number == group && grouped == 1 { (0, 0) } else { (group + number, grouped + 1) };
        first.get_or_insert(number);
    }
    first.is_some_and(|first| first >= LEAST_SUM && all - first == first && grouped > 2).then_some(0)
}
