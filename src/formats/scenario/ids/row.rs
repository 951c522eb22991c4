//! What shows in a whole row, beside its header and the rows above.

use csv::StringRecord;

use super::{OTHER_LINES, has_digit, is_among, is_number};

const TOTALS: &str =
    "total totals subtotal sum count rows records average median anzahl summe gesamt gesamtergebnis totale totaal";
/// Words that leave a total's label no doubt.
const OF_TOTALS: &str = "grand général general sub";
/// Words that begin the label of a count, and end many a name.
const OF_COUNTS: &str = "number page nombre cuenta";

/// Where a row stands in its file.
#[derive(Clone, Copy)]
pub struct RowPlace {
    pub follows_gap: bool,
    pub is_last: bool,
}

pub struct RowCheck<'a> {
    header: &'a StringRecord,
    /// The columns of the ids.
    columns: &'a [usize],
    separator: char,
    above: usize,
    previous: StringRecord,
    previous_followed_gap: bool,
    /// The fewest filled cells in a row above.
    fewest_filled: usize,
}

fn filled(record: &StringRecord) -> impl Iterator<Item = &str> {
    record.iter().map(str::trim).filter(|cell| !cell.is_empty())
}

fn cell(record: &StringRecord, column: usize) -> &str {
    record.get(column).unwrap_or_default().trim()
}

fn has_letter(text: &str) -> bool {
    text.contains(char::is_alphabetic)
}

impl<'a> RowCheck<'a> {
    pub fn new(header: &'a StringRecord, columns: &'a [usize], separator: u8) -> Self {
        let (separator, previous) = (separator.into(), StringRecord::new());
        Self { header, columns, separator, above: 0, previous, previous_followed_gap: false, fewest_filled: usize::MAX }
    }

    /// Why the next row may not be one of the table's.
    pub fn problem(&mut self, record: &StringRecord, place: RowPlace) -> Option<&'static str> {
        let follows_gap = place.follows_gap && self.above > 0;
        // Some programs leave an empty line after every row.
        let opens_block = follows_gap && !self.previous_followed_gap;
        let (is_apart, cells) = (opens_block || place.is_last, filled(record).count());
        let problem = if self.is_header(record) {
            Some("looks like a second header; keep one table in the file")
        } else if self.is_total(record, is_apart) {
            Some("looks like a total; remove it or, if it is none, keep only the column of ids")
        } else if self.takes_in_rows(record) {
            Some("has a quote that takes in other rows; remove the quote, or the line breaks in that cell")
        } else if self.header.iter().skip(record.len()).any(|name| !name.is_empty()) {
            Some(
                "has fewer cells than the header, as a note or the rest of a cell with a line break has; remove it or fill it up",
            )
        } else if follows_gap && (!self.ids(record).any(has_digit) || (opens_block && self.is_unlike_previous(record)))
        {
            Some("may be the title of a second table; keep one table in the file, with no empty row in it")
        } else if place.is_last && self.above > 2 && self.falling_ids(record).any(|number| number == self.above as u128)
        {
            Some("looks like a count or a sum of the others; remove it or, if it is an id, move it up")
        } else if is_apart && self.is_bare_figure(record, cells) {
            Some("looks like a count or a sum, since it lacks cells that all rows above have; remove it or fill it up")
        } else {
            None
        };
        self.previous.clear();
        self.previous.extend(record);
        (self.above, self.previous_followed_gap) = (self.above + 1, place.follows_gap);
        self.fewest_filled = self.fewest_filled.min(cells);
        problem
    }

    fn ids<'r>(&self, record: &'r StringRecord) -> impl Iterator<Item = &'r str> {
        self.columns.iter().map(|&column| cell(record, column))
    }

    /// The row's numbers that do not rise from the row above, as a count seldom does.
    fn falling_ids(&self, record: &StringRecord) -> impl Iterator<Item = u128> {
        self.ids(record).zip(self.ids(&self.previous)).filter_map(|(id, previous)| {
            id.parse()
                .ok()
                .filter(|&number| self.above > 0 && previous.parse().ok().is_none_or(|previous| number < previous))
        })
    }

    /// One cell may spell a column's name by chance, as `email` does under `channel`.
    fn is_header(&self, record: &StringRecord) -> bool {
        let names = filled(record).filter(|cell| self.header.iter().any(|name| name.eq_ignore_ascii_case(cell)));
        names.count() > usize::from(self.ids(record).all(|id| has_digit(id) || id.contains('@')))
    }

    /// A label that could be a name, as "East Count" could, needs another sign.
    fn is_total(&self, record: &StringRecord, is_apart: bool) -> bool {
        let is_count = self.could_count(record) || self.ids(record).any(|id| id.parse() == Ok(self.above));
        let texts = || filled(record).filter(|text| has_letter(text));
        let is_label = |text: &str| {
            let words = || text.split([' ', ':', '-', '_', '=', '(', ')']).filter(|word| !word.is_empty());
            let begins_with = |list| words().next().is_some_and(|word| is_among(list, word));
            let has_total = || words().any(|word| is_among(TOTALS, word));
            (is_count && (has_total() || begins_with(OF_COUNTS)))
                || (words().all(|word| is_among(TOTALS, word) || is_among(OF_TOTALS, word)) && has_total())
                || (is_apart && self.above > 1 && texts().count() == 1 && begins_with(TOTALS))
        };
        texts().take(if is_count && texts().count() == 2 { 2 } else { 1 }).any(is_label)
    }

    /// An optional cell may be empty in the last row for the first time, so one missing cell is not enough.
    fn is_bare_figure(&self, record: &StringRecord, cells: usize) -> bool {
        self.above > 1
            && cells <= 2
            && cells * 2 <= self.fewest_filled
            && self.ids(record).any(is_number)
            && (self.fewest_filled > 2 || self.could_count(record))
    }

    fn could_count(&self, record: &StringRecord) -> bool {
        self.falling_ids(record).any(|number| number <= self.above as u128 + OTHER_LINES)
    }

    /// Whether a line inside a cell reads as a row, with something like this row's id in its place.
    fn takes_in_rows(&self, record: &StringRecord) -> bool {
        let form = |id: &str| (has_digit(id), is_number(id), id.contains('@'));
        let reads_as_row = |line: &str| {
            let cells = || line.split(self.separator).map(str::trim);
            cells().count() >= self.header.len().max(2)
                && self.columns.iter().all(|&column| cells().nth(column).map(form) == Some(form(cell(record, column))))
        };
        filled(record).any(|cell| cell.contains('\n') && cell.lines().any(reads_as_row))
    }

    fn is_unlike_previous(&self, record: &StringRecord) -> bool {
        let lacks_text = |(own, previous): (&str, &str)| has_letter(previous) && has_digit(own) && !has_letter(own);
        let is_other_size = |(own, previous): (&str, &str)| own.len() * 2 <= previous.len() && !own.contains('@');
        record.iter().zip(&self.previous).any(lacks_text)
            || self.ids(record).zip(self.ids(&self.previous)).any(is_other_size)
    }
}
