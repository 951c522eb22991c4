//! Recognises a log's format from its beginning. File names say nothing.

use jiter::{Jiter, JiterErrorType, JsonErrorType};

use super::columns::Columns;
use super::fields::Writer;
use super::record::Record;
use super::table::Header;
use super::{Options, access, entry, frames};
use crate::model::policy::Wire;

pub enum Format {
    Table(Header),
    /// An entry on each line, in JSON or text.
    Lines(Writer),
    /// JSON in which lines mean nothing.
    Json,
}

impl Format {
    /// The error says what is missing, and quotes nothing: any part of a log may be a secret.
    pub fn of(head: &str, options: &Options, wire: &Wire) -> Result<Self, String> {
        let start = head.trim_start();
        if start.is_empty() {
            return Err("it is empty".to_owned());
        } else if is_document(without_comments(start)) {
            return Ok(Self::Json);
        }
        let (mut columns, mut record) = (Columns::new(options, wire, Writer::Unknown), Record::default());
        let header = Header::find(head, &mut columns);
        if options.log_format.is_some() {
            return Ok(header.ok().filter(Header::has_messages).map_or(Self::Lines(Writer::Unknown), Self::Table));
        }
        let first_request = lines(head).zip(0..).find_map(|(line, number)| {
            let line = &*frames::unframed(line);
            let is_json = line.starts_with('{') || (line.ends_with('}') && entry::object_start(line).is_some());
            let is_entry = is_json || access::fill(line, &mut record, &mut columns).is_some();
            is_entry.then(|| (number, Self::Lines(json_writer(line))))
        });
        match (header, first_request) {
            (Ok(header), Some((number, _))) if header.lines_above < number => Ok(Self::Table(header)),
            (_, Some((_, format))) => Ok(format),
            (Ok(header), None) => Ok(Self::Table(header)),
            (Err(_), None) if head.starts_with("PK\u{3}\u{4}") => {
                Err("it is a zip archive or a spreadsheet; unpack it, or save it as CSV".to_owned())
            }
            (Err(_), None) if head.contains('\0') => {
                Err("it is not text; unpack or convert it first, or name its --encoding".to_owned())
            }
            (Err(lacking), None) => Err(lacking),
        }
    }

    pub const fn writer(&self) -> Writer {
        match self {
            Self::Table(Header { writer, .. }) | Self::Lines(writer) => *writer,
            Self::Json => Writer::Unknown,
        }
    }

    pub const fn name(&self) -> &'static str {
        match (self, self.writer()) {
            (_, Writer::Quotabench) => "quotabench attempts",
            (_, Writer::Vegeta) => "vegeta JSON",
            (Self::Table(_), Writer::K6) => "k6 CSV",
            (_, Writer::K6) => "k6 JSON",
            (Self::Table(_), _) => "CSV",
            (Self::Lines(_), _) => "JSON Lines",
            (Self::Json, _) => "JSON",
        }
    }
}

fn without_comments(mut text: &str) -> &str {
    while text.starts_with(['#', '/', '`']) {
        text = text.split_once('\n').map_or("", |(_, rest)| rest.trim_start());
    }
    text
}

/// Whether the text begins with an array of records, a HAR, or an object that its first line does not hold.
fn is_document(start: &str) -> bool {
    let first_line = lines(start).next().unwrap_or_default();
    if let Some(elements) = start.strip_prefix('[') {
        return elements.trim_start().starts_with(['{', '[', ']', '"']);
    }
    let mut input = Jiter::new(start.as_bytes()).with_allow_inf_nan();
    let is_spread = match input.next_skip() {
        Ok(()) => input.current_index() > first_line.len() || first_line[input.current_index()..].starts_with('{'),
        Err(error) => {
            use JsonErrorType::{
                EofWhileParsingList, EofWhileParsingObject, EofWhileParsingString, EofWhileParsingValue,
            };
            matches!(
                error.error_type,
                JiterErrorType::JsonError(
                    EofWhileParsingList | EofWhileParsingObject | EofWhileParsingString | EofWhileParsingValue
                )
            ) || input.error_position(error.index).line > 3
        }
    };
    start.starts_with('{') && (is_spread || first_line == "{" || first_line.contains("\"startedDateTime\""))
}

/// Counted as [`super::source::Lines`] counts them.
pub fn lines(head: &str) -> impl Iterator<Item = &str> {
    head.lines().flat_map(|line| line.split('\r')).map(str::trim)
}

fn json_writer(line: &str) -> Writer {
    let has = |keys: &[&str]| keys.iter().all(|key| line.contains(&format!("\"{key}\"")));
    if has(&["metric", "type", "data"]) {
        Writer::K6
    } else if has(&["code", "latency", "bytes_out", "bytes_in"]) {
        Writer::Vegeta
    } else {
        Writer::Unknown
    }
}
