//! Reads one entry of a log in whatever shape it has, and opens the envelopes that log services put around it.

use super::clock::qualifies_a_time;
use super::fields::{Column, LogField};
use super::frames::{SplitLines, unframed};
use super::intake::Intake;
use super::json::{self, Parsed};
use super::source::{LONGEST_LINE, Lines, LogText, TOO_LONG};
use super::{FileError, RequestEdge, access, documents, mentions};

/// A gateway's line in Docker's envelope in a log service's has three layers.
pub const MOST_LAYERS: usize = 4;
const MOST_NESTED_LISTS: usize = 5;

/// A file with an entry on each line.
pub fn read_lines(text: LogText<'_>, intake: &mut Intake<'_>) -> Result<(), FileError> {
    let (mut lines, mut pieces) = (Lines::new(text), SplitLines::default());
    while let Some((number, line)) = lines.read()? {
        let Some(line) = line.map(str::trim) else {
            intake.unreadable(number, 1, TOO_LONG, String::new);
            continue;
        };
        match pieces.join(line, number) {
            Some(line) if line.len() > LONGEST_LINE => intake.unreadable(number, 1, TOO_LONG, String::new),
            Some(line) if !line.is_empty() => {
                let line = unframed(&line);
                let parsed = fill(&line, 0, intake);
                let number = intake.entry_at(number);
                take_parsed(parsed, &line, number, 0, intake)?;
            }
            _ => {}
        }
    }
    for number in pieces.unfinished() {
        intake.unreadable(number, 1, "the rest of its message is missing", String::new);
    }
    Ok(())
}

/// An element of a list. `nesting` counts the lists around it.
pub fn take_json(text: &str, number: u64, nesting: usize, intake: &mut Intake<'_>) -> Result<(), FileError> {
    if !text.starts_with(['{', '[']) {
        intake.record.clear();
        intake.record.set(Column::of(LogField::Message), &serde_json::from_str::<String>(text).unwrap_or_default());
        return take(number, text, intake);
    }
    let parsed = json::fill(text, 0, intake);
    let is_fields =
        intake.record.has_time() || intake.record.has(LogField::Message) || intake.record.has(LogField::Status);
    if text.starts_with('[') && !is_fields {
        return take_list(text, number, nesting, intake);
    }
    take_parsed(Some(parsed), text, number, nesting, intake)
}

fn take_parsed(
    parsed: Option<Parsed>,
    text: &str,
    number: u64,
    nesting: usize,
    intake: &mut Intake<'_>,
) -> Result<(), FileError> {
    let has_several = match parsed {
        Some(Parsed::Holder) => !intake.record.has_http_status(),
        Some(Parsed::Several) => true,
        Some(Parsed::Object) => false,
        Some(Parsed::Broken) | None => {
            reject(parsed, text, number, intake);
            return Ok(());
        }
    };
    if has_several {
        take_list(&text[text.find('{').unwrap_or(0)..], number, nesting, intake)
    } else {
        take(number, text, intake)
    }
}

fn take_list(text: &str, number: u64, nesting: usize, intake: &mut Intake<'_>) -> Result<(), FileError> {
    if nesting >= MOST_NESTED_LISTS {
        return take(number, text, intake);
    }
    intake.give_back_entry();
    match documents::read(&mut text.as_bytes(), nesting + 1, intake) {
        Err(FileError::Damaged(_)) => reject(Some(Parsed::Broken), text, number, intake),
        other => other?,
    }
    Ok(())
}

/// Takes the intake's record, or the request that its message holds. `text` is what it was read from.
pub fn take(number: u64, text: &str, intake: &mut Intake<'_>) -> Result<(), FileError> {
    if intake.record.is_filled(LogField::Message) && !unwrap_message(1, number, intake) {
        return Ok(());
    }
    intake.take(number, text)
}

/// Puts the request in the record's message, if there is one, in the record's place. False if the entry is dealt with.
fn unwrap_message(layer: usize, number: u64, intake: &mut Intake<'_>) -> bool {
    let is_request = intake.record.has_http_status();
    let Some(message) = intake.record.get(LogField::Message).filter(|_| layer < MOST_LAYERS) else { return true };
    if is_request && !message.contains(['"', '<', ',']) {
        return true;
    }
    let spare = intake.spare_records.pop().unwrap_or_default();
    let mut outer = std::mem::replace(&mut intake.record, spare);
    let message = outer.get(LogField::Message).unwrap_or_default();
    let parsed = fill(message, layer, intake);
    let is_read = matches!(parsed, Some(Parsed::Object | Parsed::Holder));
    let is_left_to_take = if is_read {
        unwrap_message(layer + 1, number, intake) || is_request
    } else if is_request || !is_damaged(parsed, message, intake) {
        true
    } else {
        reject(parsed, message, number, intake);
        false
    };
    let inner = &mut intake.record;
    // A request's own message may quote an answer's body, which can have a status too.
    let is_whole = inner.has_http_status() && inner.has_time() && inner.names_request();
    if is_read && (is_whole || (!is_request && (inner.has(LogField::Status) || inner.names_request()))) {
        inner.complete_from(&outer);
    } else {
        std::mem::swap(inner, &mut outer);
    }
    intake.spare_records.push(outer);
    is_left_to_take
}

/// Whether text that could not be read was meant as a request. Among an application's own lines, only `--log-format` says.
fn is_damaged(parsed: Option<Parsed>, text: &str, intake: &Intake<'_>) -> bool {
    let is_json = parsed == Some(Parsed::Broken) && (text.starts_with('{') || text.contains("status"));
    is_json || (intake.options.log_format.is_none() && mentions::is_like_request(text))
}

fn reject(parsed: Option<Parsed>, text: &str, number: u64, intake: &mut Intake<'_>) {
    if is_damaged(parsed, text, intake) {
        let reason = if parsed.is_some() { "it is not a JSON object" } else { "it is not laid out as a request" };
        intake.unreadable(number, 1, reason, || text.to_owned());
    } else {
        intake.record.clear();
        intake.pass_over(number, text);
    }
}

/// Reads a line into the intake's record. `None` if it is in no known layout.
fn fill(line: &str, layer: usize, intake: &mut Intake<'_>) -> Option<Parsed> {
    let layout = intake.options.log_format.as_ref();
    if matches!(line.as_bytes(), [b'{', ..]) && layout.is_none_or(|layout| !layout.is_json()) {
        return Some(json::fill(line.trim_end_matches(','), layer, intake));
    }
    let Intake { columns, record, .. } = intake;
    if layout.is_some_and(|layout| columns.in_dialect(layer, |columns| layout.fill(line, record, columns).is_some())) {
        return Some(Parsed::Object);
    } else if layout.is_none() && columns.in_dialect(layer, |columns| access::fill(line, record, columns).is_some()) {
        add_leading_time(line, intake);
        return Some(Parsed::Object);
    }
    // syslog, `kubectl logs --timestamps` and CloudWatch's exports put words of their own in front.
    let start = object_start(line).filter(|_| layout.is_none())?;
    let parsed = json::fill(&line[start..], layer, intake);
    add_leading_time(line, intake);
    Some(parsed)
}

pub fn object_start(line: &str) -> Option<usize> {
    line.match_indices('{').take(4).map(|(at, _)| at).find(|&at| line[at + 1..].trim_start().starts_with('"'))
}

/// Gives a record with no time of its own the one that its line begins with, after Compose's `name |` or a bracket.
fn add_leading_time(line: &str, intake: &mut Intake<'_>) {
    if intake.record.has_time() {
        return;
    }
    let is_lead =
        |lead: &str| lead.len() < 100 && (lead.trim_end().ends_with('|') || lead.ends_with('[') || lead.is_empty());
    let starts = std::iter::once(0).chain(line.match_indices([' ', '[']).take(32).map(|(at, _)| at + 1));
    let mut stamps = starts.filter(|&start| is_lead(&line[..start])).map(|start| &line[start..]);
    let Some(text) = stamps.find(|text| text.starts_with(|c: char| c.is_ascii_digit())) else { return };
    let ends = || text.match_indices([' ', '\t', ']']).map(|(end, _)| end);
    let Some(mut end) = ends().take(2).find(|&end| text[..end].contains(':')).or(ends().next()) else { return };
    while let Some(next) = ends().find(|&next| next > end).filter(|&next| qualifies_a_time(&text[end + 1..next])) {
        end = next;
    }
    intake.record.set(Column::of(LogField::Time).stamped_at(RequestEdge::End), &text[..end]);
}
