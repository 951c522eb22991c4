//! Tells the ids to delete from all else that stands in a spreadsheet's export. In doubt it refuses the file.

use std::sync::LazyLock;

use csv::StringRecord;
use regex_lite::Regex;

use crate::model::hash::hash;
use crate::model::workload::Rows;

const TOTALS: [&str; 15] = [
    "gesamtergebnis",
    "total général",
    "total general",
    "total",
    "totals",
    "subtotal",
    "grand total",
    "sum",
    "count",
    "rows",
    "average",
    "summe",
    "gesamt",
    "totale",
    "totaal",
];
const PLACEHOLDERS: [&str; 12] =
    ["null", "commit", "rollback", "\\n", "nil", "none", "nan", "n/a", "undefined", "true", "false", "blank"];
/// A spreadsheet keeps this many digits of a number, and writes zeros for the rest.
const KEPT_DIGITS: usize = 15;

fn is_among(words: &[&str], text: &str) -> bool {
    words.iter().any(|word| word.eq_ignore_ascii_case(text))
}

fn has_digit(id: &str) -> bool {
    id.bytes().any(|byte| byte.is_ascii_digit())
}

fn is_number(id: &str) -> bool {
    id.bytes().all(|byte| byte.is_ascii_digit())
}

/// Why a row may not be one of the table's. `places` are the columns of the ids.
pub fn odd_row(
    record: &StringRecord,
    header: &StringRecord,
    places: &[usize],
    separator: u8,
    follows_gap: bool,
) -> Option<&'static str> {
    let cells = || record.iter().map(str::trim).filter(|cell| !cell.is_empty());
    let reads_as_row = |line: &str| line.bytes().filter(|&byte| byte == separator).count() + 1 >= header.len().max(2);
    if cells().any(|cell| header.iter().any(|name| name.eq_ignore_ascii_case(cell))) {
        Some("looks like a second header; keep one table in the file")
    } else if cells().any(|cell| is_among(&TOTALS, cell.trim_end_matches(':'))) {
        Some("looks like a total; remove it")
    } else if cells().any(|cell| cell.contains('\n') && cell.lines().skip(1).any(reads_as_row)) {
        Some("has a quote that takes in other rows; remove the quote, or the line breaks in that cell")
    } else if header.iter().skip(record.len()).any(|name| !name.is_empty()) {
        Some(
            "has fewer cells than the header, as a note or the rest of a cell with a line break has; remove it or fill it up",
        )
    } else if follows_gap && !places.iter().any(|&place| record.get(place).is_some_and(has_digit)) {
        Some("may be the title of a second table; keep one table in the file, with no empty row in it")
    } else {
        None
    }
}

/// The rows without repeats, or a row that holds what may be no id and why.
pub fn distinct(mut rows: Rows) -> Result<Rows, (usize, String)> {
    for (column, name) in rows.columns.iter().enumerate() {
        let ids = rows.column(column);
        if let Some(found) = ids.clone().enumerate().find_map(|(row, id)| Some((row, unfit_id(id, name)?))) {
            return Err(found);
        } else if let Some(row) = truncated(ids.clone()) {
            return Err((row, reformatted(name)));
        } else if let Some(row) = odd_one_out(ids.clone()) {
            return Err((
                row,
                format!(
                    "has an `{name}` unlike the others; remove any note, and give ids of another form a file of their own"
                ),
            ));
        } else if let Some(row) = count_or_sum(ids) {
            return Err((
                row,
                "looks like a count or a sum of the others; remove it or, if it is an id, move it between them"
                    .to_owned(),
            ));
        }
    }
    // Two rows in a billion billion share a hash. One of them would then be left, and not deleted.
    let mut seen = foldhash::HashSet::with_capacity_and_hasher(rows.len(), Default::default());
    let is_new = |row| seen.insert(rows.row(row).fold(0, |sum, cell| hash((sum, cell))));
    let are_new: Vec<bool> = (0..rows.len()).map(is_new).collect();
    drop(seen);
    if are_new.contains(&false) {
        let mut kept = Rows::new(rows.columns.clone());
        (0..rows.len()).filter(|&row| are_new[row]).for_each(|row| kept.push(rows.row(row)));
        rows = kept;
    }
    Ok(rows)
}

fn reformatted(name: &str) -> String {
    format!("has an `{name}` that a spreadsheet has rounded or reformatted; export the column as text")
}

/// Why a cell is no id, whatever the others hold.
fn unfit_id(id: &str, name: &str) -> Option<String> {
    static REFORMATTED: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^\d([.,]\d+[eE][+-]?\d+|[eE]\+\d+|\d*[.,]0+|\d{0,2}([, ']\d{3})+|\d?-(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec))$").expect("the pattern is valid")
    });
    let is_error = id.starts_with('#')
        && (id.ends_with(['!', '?']) || id.contains('/') || !has_digit(id) && id == id.to_uppercase());
    // Such as `(3 rows)` and `<null>`. A GUID has braces.
    let is_remark =
        matches!(id.as_bytes(), [b'(', .., b')'] | [b'[', .., b']'] | [b'<', .., b'>']) && !id.contains('@');
    if id.is_empty() {
        Some(format!("has no `{name}`, and a delete with no id could remove everything"))
    } else if is_error || is_among(&PLACEHOLDERS, id) || is_remark || !id.contains(char::is_alphanumeric) {
        Some(format!("has an `{name}` that is a placeholder, a remark or a spreadsheet's error; remove the row"))
    } else if !id.is_ascii()
        && id.contains(['\u{ad}', '\u{200b}', '\u{200c}', '\u{200d}', '\u{200e}', '\u{200f}', '\u{2060}', '\u{feff}'])
    {
        Some(format!("has an `{name}` with an invisible character in it; type it again"))
    } else if id.contains(['"', '\n', '“', '”']) || id.starts_with(['\'', '=']) {
        Some(format!("has an `{name}` with a quote, a formula or a line break in it"))
    } else {
        ((id.contains(['.', ',', '+', ' ', '\'']) || (id.len() <= 6 && id.contains('-'))) && REFORMATTED.is_match(id))
            .then(|| reformatted(name))
    }
}

/// The first long number, if all long numbers end in more zeros than chance explains.
fn truncated<'a>(ids: impl Iterator<Item = &'a str> + Clone) -> Option<usize> {
    let long = ids.enumerate().filter(|(_, id)| id.len() > KEPT_DIGITS && is_number(id));
    let zeros: Option<usize> = long
        .clone()
        .map(|(_, id)| id[KEPT_DIGITS..].bytes().all(|digit| digit == b'0').then_some(id.len() - KEPT_DIGITS))
        .sum();
    long.map(|(row, _)| row).next().filter(|_| zeros >= Some(3))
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
    // Boyer and Moore's vote finds the majority, if there is one.
    let vote = |(leader, own, lead): (&'a str, u64, usize), id: &'a str| match pattern(id) {
        other if lead == 0 => (id, other, 1),
        other => (leader, own, if other == own { lead + 1 } else { lead - 1 }),
    };
    let (usual, usual_pattern, _) = ids.clone().filter(|id| has_digit(id)).fold(("", 0, 0), vote);
    let is_usual = ids.clone().filter(|id| pattern(id) == usual_pattern).count() * 2 >= ids.len() && has_digit(usual);
    ids.position(|id| !has_digit(id) || is_number(id) != is_number(usual)).filter(|_| is_usual)
}

/// The first or the last row, if it holds the number of the others or their sum.
fn count_or_sum<'a>(ids: impl ExactSizeIterator<Item = &'a str> + Clone) -> Option<usize> {
    let count = ids.len() as u128;
    let sum = ids.clone().try_fold(0u128, |sum, id| sum.checked_add(id.parse().ok()?));
    let is_count_or_sum = |&row: &usize| {
        let Some((id, number)) = ids.clone().nth(row).and_then(|id| Some((id, id.parse::<u128>().ok()?))) else {
            return false;
        };
        let stands_out = || ids.clone().filter(|other| other.len() <= id.len()).count() == 1;
        (number == count - 1 && stands_out()) || (count > 2 && number >= 100 && sum == number.checked_mul(2))
    };
    [0, ids.len() - 1].into_iter().filter(|_| count > 1).find(is_count_or_sum)
}
