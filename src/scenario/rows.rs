//! A CSV file of values for requests, as a spreadsheet or a person saved it.

use csv::{ReaderBuilder, StringRecord, Trim};

use super::error::suggest;
use crate::workload::Rows;

const SEPARATORS: [u8; 4] = *b",;\t|";
/// A title and notes may stand above the header.
const MOST_LINES_BEFORE_HEADER: usize = 20;

fn records(text: &str, separator: u8) -> impl Iterator<Item = StringRecord> {
    let reader = ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .trim(Trim::All)
        .from_reader(text.as_bytes());
    // Text that is already UTF-8, read from memory with rows of any length, cannot fail to parse.
    reader.into_records().flatten().filter(|record| record.iter().any(|cell| !cell.is_empty()))
}

/// Column names match whatever their letter case, spaces or underscores.
fn plain(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

fn places(header: &StringRecord, columns: &[String]) -> Option<Vec<usize>> {
    let place = |column: &String| {
        let exact = header.iter().position(|cell| cell == column);
        exact.or_else(|| header.iter().position(|cell| plain(cell) == plain(column)))
    };
    columns.iter().map(place).collect()
}

/// The named columns of every row. With `distinct`, as deletes need, no cell may be empty and a repeated row is dropped.
pub fn read(text: &str, columns: Vec<String>, distinct: bool) -> Result<Rows, String> {
    let headers = SEPARATORS.into_iter().rev().filter_map(|separator| {
        let mut top = records(text, separator).take(MOST_LINES_BEFORE_HEADER).enumerate();
        top.find_map(|(above, header)| Some((places(&header, &columns)?, separator, above, header)))
    });
    let Some((places, separator, above, header)) = headers.max_by_key(|(.., header)| header.len()) else {
        return Err(no_header(text, &columns));
    };
    let mut seen = foldhash::HashSet::default();
    let mut cells = Vec::new();
    for record in records(text, separator).skip(above + 1).filter(|record| *record != header) {
        let line = record.position().map_or(0, csv::Position::line);
        if record.iter().skip(header.len()).any(|cell| !cell.is_empty()) {
            return Err(format!(
                "line {line} has more cells than the header; put quotes around a value that holds the separator"
            ));
        }
        let row: Vec<Box<str>> = places.iter().map(|&place| record.get(place).unwrap_or_default().into()).collect();
        if let Some((_, column)) = row.iter().zip(&columns).find(|(cell, _)| distinct && cell.is_empty()) {
            return Err(format!("line {line} has no `{column}`, and a delete with no id could remove everything"));
        }
        if !distinct || seen.insert(row.clone()) {
            cells.extend(row);
        }
    }
    if cells.is_empty() { Err("has a header but no rows".to_owned()) } else { Ok(Rows { columns, cells }) }
}

fn no_header(text: &str, columns: &[String]) -> String {
    let top = SEPARATORS.into_iter().rev().flat_map(|separator| records(text, separator).take(1));
    let widest = top.max_by_key(StringRecord::len).unwrap_or_default();
    let missing = columns.iter().find(|column| !widest.iter().any(|cell| plain(cell) == plain(column)));
    let missing = missing.map_or("", String::as_str);
    format!("has no header row with the column `{missing}`; {}", suggest(missing, &widest))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cells(text: &str, columns: &[&str], distinct: bool) -> Result<Vec<String>, String> {
        let rows = read(text, columns.iter().map(ToString::to_string).collect(), distinct)?;
        Ok(rows.cells.iter().map(ToString::to_string).collect())
    }

    #[test]
    fn a_spreadsheets_export_reads_like_a_clean_file() {
        let clean = cells("contact_id,name\n7,\"Lovelace, Ada\"\n8,Grace\n", &["name", "contact_id"], false);
        let saved = "sep=;\r\nContacts, March\r\n\r\nContact ID;NAME;\r\n7;Lovelace, Ada;\r\n;;\r\n 8 ;Grace;\r\n";
        assert_eq!(clean.as_ref().unwrap(), &["Lovelace, Ada", "7", "Grace", "8"]);
        assert_eq!(cells(saved, &["name", "contact_id"], false), clean);
    }

    #[test]
    fn a_delete_takes_each_id_once_and_no_empty_one() {
        assert_eq!(cells("id\n7\n8\n7\n", &["id"], true).unwrap(), ["7", "8"]);
        assert!(cells("id,name\n7,a\n,b\n", &["id"], true).unwrap_err().starts_with("line 3 has no `id`"));
    }

    #[test]
    fn a_missing_column_or_a_split_value_is_named() {
        assert!(cells("emails\na\n", &["email"], false).unwrap_err().ends_with("did you mean `emails`?"));
        assert!(cells("id,price\n1,2,50\n", &["price"], false).unwrap_err().starts_with("line 2 has more cells"));
    }
}
