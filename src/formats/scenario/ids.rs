//! Tells the ids to delete from all else that stands in a spreadsheet's export. In doubt it refuses the file.

use std::net::Ipv4Addr;
use std::sync::LazyLock;

use csv::StringRecord;
use regex_lite::Regex;

use crate::model::hash::hash;
use crate::model::workload::Rows;

const TOTALS: [&str; 16] = [
    "total",
    "totals",
    "subtotal",
    "sum",
    "count",
    "rows",
    "records",
    "average",
    "anzahl",
    "summe",
    "gesamt",
    "gesamtergebnis",
    "totale",
    "totaal",
    "nombre",
    "cuenta",
];
/// Words that leave a total's label no doubt.
const OF_TOTALS: [&str; 4] = ["grand", "général", "general", "sub"];
const PLACEHOLDERS: [&str; 13] =
    ["null", "commit", "rollback", "\\n", "nil", "none", "nan", "n/a", "na", "undefined", "true", "false", "blank"];
/// A spreadsheet keeps 15 digits of a number and JavaScript up to 17, and they write zeros for the rest.
const KEPT_DIGITS: [usize; 2] = [15, 17];
/// A count may take in this many lines that are no rows, such as a title, the header and itself.
const OTHER_LINES: u128 = 2;
const QUOTES: [char; 8] = ['\'', '`', '´', '‘', '’', '„', '«', '»'];

fn is_among(words: &[&str], text: &str) -> bool {
    words.iter().any(|word| word.eq_ignore_ascii_case(text))
}

fn has_digit(id: &str) -> bool {
    id.bytes().any(|byte| byte.is_ascii_digit())
}

fn is_number(id: &str) -> bool {
    id.bytes().all(|byte| byte.is_ascii_digit())
}

/// Why a row may not be one of the table's. `places` are the columns of the ids, and `above` is how many rows it follows.
pub fn odd_row(
    record: &StringRecord,
    header: &StringRecord,
    places: &[usize],
    separator: u8,
    above: usize,
    follows_gap: bool,
) -> Option<&'static str> {
    let cells = || record.iter().map(str::trim).filter(|cell| !cell.is_empty());
    let reads_as_row = |line: &str| line.bytes().filter(|&byte| byte == separator).count() + 1 >= header.len().max(2);
    let ids = || places.iter().map(|&place| record.get(place).unwrap_or_default().trim());
    let has_sure_ids = ids().all(|id| has_digit(id) || id.contains('@'));
    let names = cells().filter(|cell| header.iter().any(|name| name.eq_ignore_ascii_case(cell))).count();
    if names > usize::from(has_sure_ids) {
        Some("looks like a second header; keep one table in the file")
    } else if is_total(cells(), ids(), above) {
        Some("looks like a total; remove it or, if it is none, keep only the column of ids")
    } else if cells().any(|cell| cell.contains('\n') && cell.lines().skip(1).any(reads_as_row)) {
        Some("has a quote that takes in other rows; remove the quote, or the line breaks in that cell")
    } else if header.iter().skip(record.len()).any(|name| !name.is_empty()) {
        Some(
            "has fewer cells than the header, as a note or the rest of a cell with a line break has; remove it or fill it up",
        )
    } else if follows_gap && !ids().any(has_digit) {
        Some("may be the title of a second table; keep one table in the file, with no empty row in it")
    } else {
        None
    }
}

/// The row's first text is a total's label. One that could be a name, as "East Count" could, needs an id that could
/// count the rows above.
fn is_total<'a>(cells: impl Iterator<Item = &'a str>, mut ids: impl Iterator<Item = &'a str>, above: usize) -> bool {
    let mut texts = cells.filter(|cell| cell.contains(char::is_alphabetic));
    let is_count = ids.any(|id| id.parse().is_ok_and(|number: u128| number <= above as u128 + OTHER_LINES));
    let is_label = |text: &str| {
        let mut words = text.split([' ', ':', '-', '_']).filter(|word| !word.is_empty());
        words.clone().any(|word| is_among(&TOTALS, word))
            && (is_count || words.all(|word| is_among(&TOTALS, word) || is_among(&OF_TOTALS, word)))
    };
    texts.next().is_some_and(is_label) || (is_count && texts.next().is_some_and(is_label) && texts.next().is_none())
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
        } else if let Some(row) = count_or_sum(ids.clone()).or_else(|| count_among_larger(ids)) {
            let problem =
                "looks like a count or a sum of the others; remove it or, if it is an id, give it a file of its own";
            return Err((row, problem.to_owned()));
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
        let forms = [
            r"[.,]\d+[eE][+-]?\d+|[eE]\+\d+",
            r"\d*[.,]0+",
            r"\d{0,2}([,. '’\u{a0}\u{2009}\u{202f}]\d{3})+([.,]\d\d?)?|\d?(,\d\d)+,\d{3}",
            r"\d?-(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)",
        ];
        Regex::new(&format!(r"^\d({})$", forms.join("|"))).expect("the pattern is valid")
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
    } else if id.contains(['"', '\n', '“', '”']) || id.starts_with('=') || id.trim_matches(QUOTES) != id {
        Some(format!("has an `{name}` with a quote, a formula or a line break in it"))
    } else {
        let has_marks =
            id.contains(['.', ',', '+', ' ', '\'']) || !id.is_ascii() || (id.len() <= 6 && id.contains('-'));
        (has_marks && REFORMATTED.is_match(id) && id.parse::<Ipv4Addr>().is_err()).then(|| reformatted(name))
    }
}

/// The first long number that ends in zeros, if all do, or a hundred times as many as chance explains.
fn truncated<'a>(ids: impl Iterator<Item = &'a str> + Clone) -> Option<usize> {
    KEPT_DIGITS.into_iter().find_map(|kept| {
        let long = ids.clone().enumerate().filter(|(_, id)| id.len() > kept && is_number(id));
        let rounded = long.clone().filter(|(_, id)| id[kept..].bytes().all(|digit| digit == b'0'));
        let (first, _) = rounded.clone().next()?;
        let by_chance: f64 = long.clone().map(|(_, id)| 0.1f64.powi((id.len() - kept) as i32)).sum();
        let count = rounded.count();
        (count == long.count() || count as f64 > 100.0 * by_chance).then_some(first)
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
    let is_unlike = |usual: &str, id: &str| !has_digit(id) || is_number(id) != is_number(usual);
    match (usual_id(ids.clone(), pattern), usual_id(ids.clone(), |id| id.len() as u64)) {
        (_, Some(usual)) if usual.len() >= 8 && !is_number(usual) => {
            ids.position(|id| id.len() != usual.len() && is_unlike(usual, id))
        }
        (Some(usual), _) => ids.position(|id| is_unlike(usual, id)),
        _ => None,
    }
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

/// The first or the last row, if it holds the number of the others or their sum.
fn count_or_sum<'a>(ids: impl ExactSizeIterator<Item = &'a str> + Clone) -> Option<usize> {
    let count = ids.len() as u128;
    let sum = ids.clone().try_fold(0u128, |sum, id| sum.checked_add(id.parse().ok()?));
    let is_count_or_sum = |&row: &usize| {
        let Some((id, number)) = ids.clone().nth(row).and_then(|id| Some((id, id.parse::<u128>().ok()?))) else {
            return false;
        };
        let stands_out = || ids.clone().filter(|other| other.len() <= id.len()).count() == 1;
        ((count - 1..count + OTHER_LINES).contains(&number) && stands_out())
            || (count > 2 && number >= 100 && sum == number.checked_mul(2))
    };
    [0, ids.len() - 1].into_iter().filter(|_| count > 1).find(is_count_or_sum)
}
