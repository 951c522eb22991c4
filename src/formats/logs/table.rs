//! CSV and its relatives: any separator, anything above the header, and further tables below.

use csv_core::ReadRecordResult;

use super::columns::Columns;
use super::conventions::words;
use super::fields::{Column, LogField, Writer};
use super::intake::Intake;
use super::source::{LONGEST_LINE, Lines, LogText, TOO_LONG};
use super::{FileError, entry, format};

const SEPARATORS: [u8; 4] = *b",;\t|";
/// How the W3C's format, which CloudFront and IIS write, names its columns.
const W3C_HEADER: &str = "#Fields:";

/// The row that names the columns.
pub struct Header {
    pub lines_above: usize,
    pub separator: u8,
    pub writer: Writer,
    names: Vec<String>,
    /// Those that are recognised.
    fields: Vec<LogField>,
}

impl Header {
    const MOST_LINES_ABOVE: usize = 100;

    /// The first line that names a time and a status, or a message that may hold them.
    pub fn find(head: &str, columns: &mut Columns<'_>) -> Result<Self, String> {
        let (mut any_time, mut any_status) = (false, false);
        for (lines_above, line) in
            head.lines().flat_map(|line| line.split('\r')).enumerate().take(Self::MOST_LINES_ABOVE)
        {
            let header = Self::of(line, columns);
            let (time, status) =
                (header.fields.iter().any(|field| field.is_time()), header.fields.contains(&LogField::Status));
            let is_export = header.names.iter().any(|name| name == "_raw" || name == "@message");
            if (time && (status || header.has_messages())) || is_export {
                return Ok(Self { lines_above, ..header });
            }
            any_time |= time && header.fields.len() > 1;
            any_status |= status && header.fields.len() > 1;
        }
        let missing = if any_time { "status" } else { "time" };
        Err(if any_time || any_status {
            format!("its header has no column for the {missing}; name one with --column {missing}=NAME")
        } else if format::lines(head).any(|line| line.contains(" HTTP/")) {
            "its lines are in no known layout; pass the server's own format with --log-format".to_owned()
        } else {
            "it is not HAR, JSON or an access log, and no header names a time and a status; for a table, pass \
             --column time=NAME --column status=NAME, and for an application's own lines, --log-format"
                .to_owned()
        })
    }

    /// The line as a header, under the separator that makes most sense of it.
    fn of(line: &str, columns: &mut Columns<'_>) -> Self {
        let mut with = |separator, names: Vec<String>| {
            let fields = columns.all_named(&names).into_iter().flatten().map(|column| column.field).collect();
            Self { lines_above: 0, separator, writer: writer(&names), names, fields }
        };
        if let Some(names) = line.strip_prefix(W3C_HEADER) {
            return with(b' ', names.split_whitespace().map(str::to_owned).collect());
        }
        let readings = SEPARATORS.into_iter().rev().filter(|&one| one == b',' || line.contains(char::from(one)));
        let readings = readings.map(|separator| {
            let mut cells = Cells::new(separator);
            let is_names = !line.starts_with('{') && cells.add(line);
            with(separator, cells.iter().filter(|_| is_names).map(|name| name.trim().to_owned()).collect())
        });
        readings.max_by_key(|header| header.fields.len()).expect("a comma is always tried")
    }

    pub fn has_messages(&self) -> bool {
        self.fields.contains(&LogField::Message)
    }
}

fn writer(names: &[String]) -> Writer {
    let names: Vec<String> = names.iter().map(|name| words(name).join("_")).collect();
    let has = |wanted: &[&str]| wanted.iter().all(|one| names.iter().any(|name| name == one));
    if has(&["metric_name", "metric_value"]) || has(&["metric_value", "extra_tags"]) {
        Writer::K6
    } else if has(&["job", "key", "operation", "kind", "call", "attempt", "limit", "lag_ms"]) {
        Writer::Quotabench
    } else {
        Writer::Unknown
    }
}

/// The cells of one row. It is fed a line at a time, so that a quote that is never closed costs only its own line.
struct Cells {
    parser: csv_core::Reader,
    separator: u8,
    text: Vec<u8>,
    ends: Vec<usize>,
    /// How much of `text` and of `ends` is in use.
    used: (usize, usize),
}

impl Cells {
    fn new(separator: u8) -> Self {
        let parser = csv_core::ReaderBuilder::new().delimiter(separator).quoting(separator != b' ').build();
        Self { parser, separator, text: Vec::new(), ends: vec![0; 64], used: (0, 0) }
    }

    fn clear(&mut self) {
        self.parser.reset();
        self.used = (0, 0);
    }

    /// Whether the line ends the row.
    fn add(&mut self, line: &str) -> bool {
        self.text.resize(self.text.len().max(self.used.0 + line.len() + 2), 0);
        for mut input in [line.as_bytes(), b"\n"] {
            while !input.is_empty() {
                let (result, read, written, ended) =
                    self.parser.read_record(input, &mut self.text[self.used.0..], &mut self.ends[self.used.1..]);
                (input, self.used) = (&input[read..], (self.used.0 + written, self.used.1 + ended));
                match result {
                    ReadRecordResult::Record => return true,
                    ReadRecordResult::OutputEndsFull => self.ends.resize(self.ends.len() * 2, 0),
                    _ => {}
                }
            }
        }
        false
    }

    fn iter(&self) -> impl Iterator<Item = &str> {
        let (text, mut start) = (str::from_utf8(&self.text[..self.used.0]).unwrap_or_default(), 0);
        self.ends[..self.used.1].iter().map(move |&end| text.get(std::mem::replace(&mut start, end)..end).unwrap_or(""))
    }
}

/// The table that is being read.
struct Sheet {
    columns: Vec<Option<Column>>,
    dialect: usize,
    cells: Cells,
}

impl Sheet {
    fn new(header: &Header, intake: &mut Intake<'_>) -> Self {
        let columns = intake.columns.all_named(&header.names);
        Self { columns, dialect: intake.columns.dialect(), cells: Cells::new(header.separator) }
    }

    /// Whether a line below an open quote is a row of its own. A body in JSON has line ends and commas too.
    fn is_row(&self, line: &str, above: &str) -> bool {
        let cells = memchr::memchr_iter(self.cells.separator, line.as_bytes()).count() + 1;
        let start = |line: &str| -> Vec<u8> {
            line.bytes().take(10).map(|byte| if byte.is_ascii_digit() { b'0' } else { byte }).collect()
        };
        (cells == self.columns.len() && cells > 2) || (cells >= self.columns.len() && start(line) == start(above))
    }

    fn take(&mut self, line: &str, number: u64, intake: &mut Intake<'_>) -> Result<(), FileError> {
        let is_empty = |cell: &str| cell.trim_ascii().is_empty();
        intake.record.clear();
        let mut cells = self.cells.iter();
        for (column, cell) in self.columns.iter().zip(&mut cells) {
            if let Some(column) = *column {
                // Datadog writes each string as JSON.
                let unquoted = cell.starts_with('"').then(|| serde_json::from_str::<String>(cell).ok()).flatten();
                intake.record.set(column, unquoted.as_deref().unwrap_or(cell));
            }
        }
        let has_more = !cells.all(is_empty);
        drop(cells);
        if has_more || !intake.record.has_http_status() {
            if self.cells.iter().all(is_empty) {
                return Ok(());
            } else if self.cells.iter().all(|cell| !cell.trim_start().starts_with(|c: char| c.is_ascii_digit())) {
                // Joined tables need not have the same columns, or the same separator.
                let header = Header::of(line, &mut intake.columns);
                if header.fields.len() > 1 || (header.fields.len() == 1 && self.columns.len() == 1) {
                    *self = Self::new(&header, intake);
                    return Ok(());
                }
            }
        }
        if has_more {
            intake.unreadable(number, 1, "it has more cells than the header", || line.to_owned());
            return Ok(());
        }
        intake.columns.use_dialect(self.dialect);
        entry::take(number, line, intake)
    }
}

pub fn read(text: LogText<'_>, header: &Header, intake: &mut Intake<'_>) -> Result<(), FileError> {
    const OPEN_QUOTE: &str = "a quote that it opens is not closed";
    let mut lines = Lines::new(text);
    for _ in 0..=header.lines_above {
        lines.read()?;
    }
    let mut sheet = Sheet::new(header, intake);
    // The first line's number and the text so far of a row whose quote is open.
    let (mut open, mut last) = (None::<(u64, String)>, 0);
    while let Some((number, line)) = lines.read()? {
        last = number;
        let is_given_up = |(_, row): &mut (u64, String)| {
            line.is_none_or(|line| row.len() + line.len() > LONGEST_LINE || sheet.is_row(line, row))
        };
        if let Some((first, row)) = open.take_if(is_given_up) {
            intake.unreadable(first, number - first, OPEN_QUOTE, || row);
        }
        match (line, &mut open) {
            (None, _) => intake.unreadable(number, 1, TOO_LONG, String::new),
            (Some(line), Some((first, row))) => {
                row.extend(["\n", line]);
                if sheet.cells.add(line) {
                    sheet.take(row, *first, intake)?;
                    open = None;
                }
            }
            // Markdown and database shells draw rules and fences around rows.
            (Some(line), None) if line.starts_with("```") || line.bytes().all(|byte| b"-|+: ".contains(&byte)) => {}
            (Some(line), None) if line.starts_with(W3C_HEADER) => {
                sheet = Sheet::new(&Header::of(line, &mut intake.columns), intake);
            }
            (Some(line), None) if line.starts_with('#') && sheet.cells.separator == b' ' => {}
            (Some(line), None) => {
                sheet.cells.clear();
                // The W3C's format allows a space or a tab, and neither within a value.
                let spaced = (sheet.cells.separator == b' ').then(|| line.replace(' ', "+").replace('\t', " "));
                if sheet.cells.add(spaced.as_deref().filter(|_| line.contains('\t')).unwrap_or(line)) {
                    sheet.take(line, number, intake)?;
                } else {
                    open = Some((number, line.to_owned()));
                }
            }
        }
    }
    if let Some((first, row)) = open {
        intake.unreadable(first, last + 1 - first, OPEN_QUOTE, || row);
    }
    Ok(())
}
