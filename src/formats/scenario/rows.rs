//! A CSV file of values for requests, as a spreadsheet or a person saved it.

use csv::{ReaderBuilder, StringRecord};

use super::error::suggest;
use super::ids::{self, RowCheck, RowPlace};
use crate::model::workload::Rows;

const SEPARATORS: [u8; 4] = *b",;\t|";
/// A title and notes may stand above the header.
const MOST_LINES_BEFORE_HEADER: usize = 20;

fn reader(text: &str, separator: u8) -> csv::Reader<&[u8]> {
    ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(text.as_bytes())
}

fn is_blank(record: &StringRecord) -> bool {
    record.iter().all(|cell| cell.trim().is_empty())
}

fn records(text: &str, separator: u8) -> impl Iterator<Item = StringRecord> {
    // Text that is already UTF-8, read from memory with rows of any length, cannot fail to parse.
    reader(text, separator).into_records().flatten().filter(|record| !is_blank(record)).map(|mut record| {
        record.trim();
        record
    })
}

/// Column names match whatever their letter case, spaces or underscores.
fn plain(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Where the header has the names that are nearest to `column`.
fn matches(header: &StringRecord, column: &str) -> Vec<usize> {
    let spellings: [fn(&str) -> String; 3] = [str::to_owned, str::to_lowercase, plain];
    let with =
        |spelt: fn(&str) -> String| (0..header.len()).filter(|&place| spelt(&header[place]) == spelt(column)).collect();
    spellings.into_iter().map(with).find(|places: &Vec<_>| !places.is_empty()).unwrap_or_default()
}

fn places(header: &StringRecord, columns: &[String]) -> Option<Vec<usize>> {
    columns.iter().map(|column| matches(header, column).first().copied()).collect()
}

/// The named columns of every row. With `are_ids` they are to be deleted: anything that may be no id is refused, and
/// a repeated row is dropped.
pub fn read(text: &str, columns: Vec<String>, are_ids: bool) -> Result<Rows, String> {
    if text.contains('\r') && !text.contains('\n') {
        return read(&text.replace('\r', "\n"), columns, are_ids);
    }
    let headers = SEPARATORS.into_iter().rev().filter_map(|separator| {
        let mut top = records(text, separator).take(MOST_LINES_BEFORE_HEADER).enumerate();
        top.find_map(|(above, header)| Some((places(&header, &columns)?, separator, above, header)))
    });
    let Some((places, separator, above, header)) = headers.max_by_key(|(.., header)| header.len()) else {
        return Err(no_header(text, &columns));
    };
    if let Some(column) = columns.iter().find(|column| matches(&header, column).len() > 1) {
        return Err(format!("has two columns named `{column}`; rename one"));
    }
    let (mut rows, mut lines, mut seen) = (Rows::new(columns), Vec::new(), 0);
    let (mut reader, mut record, mut last_line) = (reader(text, separator), StringRecord::new(), 0);
    let mut check = are_ids.then(|| RowCheck::new(&header, &places, separator));
    let last_filled = text.trim_end_matches(|letter: char| letter.is_whitespace() || letter == separator.into()).len();
    while reader.read_record(&mut record).unwrap_or(false) {
        seen += usize::from(!is_blank(&record));
        if is_blank(&record) {
            continue;
        }
        let cells = || places.iter().map(|&place| record.get(place).unwrap_or_default().trim());
        let (start, end) = (record.position().map_or(0, csv::Position::byte), reader.position().byte());
        let written = text[start as usize..end as usize].trim_start_matches(['\r', '\n']);
        let line = reader.position().line() - written.matches('\n').count() as u64;
        let follows_gap = line > last_line + 1;
        last_line = line + written.trim_end().matches('\n').count() as u64;
        let is_header = cells()
            .zip(&places)
            .all(|(cell, &place)| cell.trim_start_matches('\u{feff}').eq_ignore_ascii_case(&header[place]));
        let problem = if seen <= above + 1 || (is_header && (rows.is_empty() || !are_ids)) {
            // A header comes again in files that were joined.
            continue;
        } else if record.iter().skip(header.len()).any(|cell| !cell.trim().is_empty()) {
            Some("has more cells than the header; put quotes around a value that holds the separator")
        } else if end as usize == text.len()
            && written.trim_end().contains('\n')
            && written.matches('"').count() % 2 == 1
        {
            Some("opens a quote that is never closed")
        } else {
            let place = RowPlace { follows_gap, is_last: end as usize >= last_filled };
            check.as_mut().and_then(|check| check.problem(&record, place))
        };
        if let Some(problem) = problem {
            return Err(format!("line {line} {problem}"));
        }
        rows.push(cells());
        lines.extend(are_ids.then_some(line as u32));
    }
    match (rows.is_empty(), are_ids) {
        (true, _) => Err("has a header but no rows".to_owned()),
        (false, true) => ids::distinct(rows).map_err(|(row, problem)| format!("line {} {problem}", lines[row])),
        (false, false) => Ok(rows),
    }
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
        Ok((0..rows.len()).flat_map(|row| rows.row(row)).map(str::to_owned).collect())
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

    #[test]
    fn a_delete_refuses_what_may_be_no_id() {
        for (text, problem) in [
            ("id\n7\n8\n\nTotal\n", "line 5 looks like a total"),
            ("name,id\nAnn,1041\nBo,2207\nTotal,2\n", "line 4 looks like a total"),
            ("name,id\nAnn,1041\nBo,2207\n,2\n", "line 4 looks like a count or a sum"),
            ("name,id\nAnn,1041\nBo,2207\nYhteensä,3248\n", "line 4 looks like a count or a sum"),
            ("id\n2\n1041\n2207\n", "line 2 looks like a count or a sum"),
            ("id,name\nc-7,a\n2 rows exported,\n", "line 3 has an `id` unlike the others"),
            ("id|note\n101|copy of\n555\n102|ok\n", "line 3 has fewer cells"),
            ("id\nAnn Lee\nBo Ek\n(2 rows)\n", "line 4 has an `id` that is a placeholder"),
            ("id\nann\n<null>\n", "line 3 has an `id` that is a placeholder"),
            ("id\nann@example.test\nbo@example.test\nleer\n", "line 4 has an `id` unlike the others"),
            ("id\nc-7\nc-8\nc-9\n14\n", "line 5 has an `id` unlike the others"),
            ("id\n7\nkeep\n", "line 3 has an `id` unlike the others"),
            ("```\nid\nc-7\n```\n", "line 4 has an `id` that is a placeholder"),
            ("id\nann\n#N/A\n", "line 3 has an `id` that is a placeholder"),
            ("id\nann\nNULL\n", "line 3 has an `id` that is a placeholder"),
            ("id\n1.23457e+15\n", "line 2 has an `id` that a spreadsheet has"),
            ("id\n1041.0\n2207.0\n", "line 2 has an `id` that a spreadsheet has"),
            ("id\n\"1,041\"\n", "line 2 has an `id` that a spreadsheet has"),
            ("id\n1234567890123450000\n", "line 2 has an `id` that a spreadsheet has"),
            ("Sorted by,ID\nPage,9\n\nname,id\nAnn,1041\n", "line 4 looks like a second header"),
            ("id,name\n7,a\nname,id\nb,8\n", "line 3 looks like a second header"),
            ("id,name\nann,Ann\nKeep,name\ncy,Cy\n", "line 3 looks like a second header"),
            ("id\nann\nbo\n\nKeep\ncy\n", "line 5 may be the title of a second table"),
            ("id,id\n7,8\n", "has two columns named `id`"),
            ("id,name\n7,\"Ann\n8,Bo\n", "line 2 opens a quote that is never closed"),
            ("id,name\n1041,\"Ann\n2207,Bo\n3001,\"Cy\n4001,Di\n", "line 2 has a quote that takes in other rows"),
            ("id\n1041\"\n", "line 2 has an `id` with a quote"),
            ("id\nc-1\nc-\u{200b}2\n", "line 3 has an `id` with an invisible character"),
            ("id\nann\n\u{feff}id\nbo\n", "line 3 has an `id` with an invisible character"),
            ("id\nc-1\n#c-2\nc-3\n", "line 3 has an `id` unlike the others"),
            ("id\n2-Mar\n", "line 2 has an `id` that a spreadsheet has"),
            ("region,id\nEast,1041\nEast Count,1\nWest,2207\n", "line 3 looks like a total"),
            ("name,id\nAnn,4\nBo,9\nTotal records:,2\n", "line 4 looks like a total"),
            ("name,id\nAnn,1041\nBo,2207\nGrand Total,977\n", "line 4 looks like a total"),
            ("name,id\nAnn,1041\nBo,2207\nHash total,3248\n", "line 4 looks like a count or a sum"),
            ("name,id\nAnn,41\nBo,22\n,3\n", "line 4 looks like a count or a sum"),
            ("alue,id\nItä,1041\nItä,1187\nItä Määrä,2\nLänsi,2207\n", "line 4 looks like a count or a sum"),
            ("id\n9e41a0c2\n0b7733fd\nKEEP\nc15d90e8\n", "line 4 has an `id` unlike the others"),
            ("id\rann\rbo\r\rKeep\rcy\r", "line 5 may be the title of a second table"),
            ("id\nann\nNA\n", "line 3 has an `id` that is a placeholder"),
            ("id\n1234567890123450\n", "line 2 has an `id` that a spreadsheet has"),
            ("id\n1234567890123456789\n1234567890123450000\n", "line 3 has an `id` that a spreadsheet has"),
            ("id\n1234567890123456800\n", "line 2 has an `id` that a spreadsheet has"),
            ("id\n1.041\n", "line 2 has an `id` that a spreadsheet has"),
            ("id\n1\u{202f}041\n", "line 2 has an `id` that a spreadsheet has"),
            ("id\n\"1,041.00\"\n", "line 2 has an `id` that a spreadsheet has"),
            ("id\n\"12,34,567\"\n", "line 2 has an `id` that a spreadsheet has"),
            ("id\n‘1041’\n", "line 2 has an `id` with a quote"),
            ("id\n1041'\n", "line 2 has an `id` with a quote"),
            ("region,id\nEast,1041\nEast,1187\nEast Total,2228\nWest,2207\n", "line 4 looks like a count or a sum"),
            (
                "region,id\nNord,977\nNord,977\nOst,1041\nOst,1187\n,2228\nWest,2207\n",
                "line 6 looks like a count or a sum",
            ),
            ("id\n3248\n1041\n2207\n", "line 2 looks like a count or a sum"),
            ("id,name\n12,Ann\n7,Bo\n33,Cy\n3,\n,\n", "line 5 looks like a count or a sum"),
            ("name,id\nAnn,12\nBo,7\nCy,33\nNumber of contacts,3\n", "line 5 looks like a total"),
            ("name,id\nAnn,1041\nBo,2207\nTotal contacts,250\n", "line 4 looks like a total"),
            ("name,id\nAnn,1041\nBo,2207\n,\nActive,30\nInactive,2\n", "line 5 may be the title of a second table"),
            ("id,name\n1041,Ann\n\n2025,2026\n", "line 4 may be the title of a second table"),
            ("id\nc-1\nc-2\nTotal:2\n", "line 4 looks like a total"),
            ("id\nc-1\nErr:502\n", "line 3 has an `id` that is a placeholder"),
            ("id\nAB-12\nMar-01\n", "line 3 has an `id` that a spreadsheet has"),
            ("id\nSales\nc-1\nLegal\nc-2\nc-3\nOffice\nc-4\n", "line 2 has an `id` unlike the others"),
            ("name,id\nAnn,12\nBo,7\nCy,33\nContacts,3\n", "line 5 looks like a count or a sum"),
            ("id\nc-1\nc-2\ncount=2\n", "line 4 looks like a total"),
            ("id\n$1041.00\n", "line 2 has an `id` that a spreadsheet has"),
            ("id\n1/2/2027\n", "line 2 has an `id` that a spreadsheet has"),
            ("id,name\n4,Ada\n19,Bo\n23,Subtotal\n11,Cy\n", "line 4 looks like a total"),
            ("name,id\nAda,9\nBo,2\nRows:,6\n", "line 4 looks like a total"),
            ("id\n1041\n1041\n2207\n4289\n", "line 5 looks like a count or a sum"),
            ("id\nopen\nc101\nc102\nshut\nc103\nheld\nc104\n", "line 2 has an `id` unlike the others"),
            ("id\n1234567891\n2234567892\n2027-01-04\n", "line 4 has an `id` unlike the others"),
            ("name,id\nAda,9\nBo,1\nRecord count,2\n", "line 4 looks like a total"),
            ("_id,id_\n7,8\n", "has two columns named `id`"),
        ] {
            let error = cells(text, &["id"], true).unwrap_err();
            assert!(error.contains(problem), "{text:?}: {error}");
        }
    }

    #[test]
    fn long_ids_are_refused_if_most_were_rounded() {
        let ids = |step: u64| {
            (0..40)
                .fold("id\n1234567890123457\n".to_owned(), |text, n| format!("{text}{}\n", 2234567890123450 + n * step))
        };
        assert!(cells(&ids(7770), &["id"], true).unwrap_err().contains("rounded"));
        assert_eq!(cells(&ids(7777), &["id"], true).unwrap().len(), 41);
    }

    #[test]
    fn ids_of_any_form_are_taken() {
        for (text, ids) in [
            ("ID\n\nid\n7\n", &["7"][..]),
            ("id,note\n7,\"two\nlines\"\n8,x", &["7", "8"]),
            ("Stale\r\n\r\nid;name\r\n1041;Ann\r\n\r\n2207;Bo\r\n", &["1041", "2207"]),
            ("id\n1\n2\n3\n", &["1", "2", "3"]),
            ("id\n1\n2\n3\n500\n", &["1", "2", "3", "500"]),
            ("id,name\n1,Atlantic Records\n2,Colgate Total\n3,Larry Page\n4,x\n", &["1", "2", "3", "4"]),
            ("id,address\n7,\"1 High St\nLondon, UK\"\n", &["7"]),
            ("id,name\r\r\n1041,Ann\r\r\n77,Bo\r\r\n", &["1041", "77"]),
            ("id\nann\nbo42\ncy\ndi7\ned9\nflo\n", &["ann", "bo42", "cy", "di7", "ed9", "flo"]),
            ("id\n0306406152\n080442957X\n0140449132\n", &["0306406152", "080442957X", "0140449132"]),
            ("id\n100\n200\n300\n400\n", &["100", "200", "300", "400"]),
            ("id,note\n41,a\n52,b\n63,\n", &["41", "52", "63"]),
            ("_id,ID\n64f0,7\n", &["7"]),
            ("id,email,channel\n1041,ann@example.test,email\n", &["1041"]),
            ("id,first,last\n1041,Mei,Sum\n2207,Bo,Count\n", &["1041", "2207"]),
            ("id,name\n1041,Total Energies\n", &["1041"]),
            ("id\no'brien\n", &["o'brien"]),
            ("id\n10.100.200.123\n", &["10.100.200.123"]),
            ("id\n1234567890123450\n1234567890123457\n", &["1234567890123450", "1234567890123457"]),
            ("id\nann\nbo42\ncy\n", &["ann", "bo42", "cy"]),
            ("id\n9e41a0\n123456\nabcdef\n12e456\n", &["9e41a0", "123456", "abcdef", "12e456"]),
            ("id\n10.0.0.1\n10.0.0.2\n", &["10.0.0.1", "10.0.0.2"]),
        ] {
            assert_eq!(cells(text, &["id"], true).unwrap(), ids);
        }
    }
}
