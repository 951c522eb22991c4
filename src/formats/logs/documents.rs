//! Finds the records in JSON of any size, one at a time: in arrays, in the lists that log services wrap them in, or
//! one after another.
//!
//! Only brackets and quotes are followed here, since a parser would hold a string of any length in memory.

use std::io::BufRead;

use super::intake::Intake;
use super::source::{LONGEST_LINE, TOO_LONG};
use super::{FileError, entry, har, json};

/// The members that list a document's records.
const LISTS: &str = "entries data events logEvents results result logs hits records value items rows \
                     httpRequestsAdaptive spans logRecords";
/// OpenTelemetry's and Cloudflare's lists of objects that hold further lists.
const OUTER_LISTS: &str = "resourceSpans resourceLogs batches scopeSpans instrumentationLibrarySpans scopeLogs zones";
/// Objects that hold nothing but a list and facts about it.
const HOLDERS: &str = "log hits trace data viewer";
const DEEPEST: usize = 6;

/// Protobuf's JSON may spell `scopeSpans` as `scope_spans`.
fn is_in(names: &str, name: &[u8]) -> bool {
    let letters = || name.iter().filter(|&&byte| byte != b'_').map(u8::to_ascii_lowercase);
    names.as_bytes().split(|&byte| byte == b' ').any(|one| one.iter().map(u8::to_ascii_lowercase).eq(letters()))
}

pub fn is_list(name: &[u8]) -> bool {
    is_in(LISTS, name) || is_in(OUTER_LISTS, name)
}

/// `nesting` counts the records that this text lies within.
pub fn read(input: &mut dyn BufRead, nesting: usize, intake: &mut Intake<'_>) -> Result<(), FileError> {
    let mut scanner = Scanner { input, line: 1, nesting, record: Vec::new() };
    while let Some(first) = scanner.peek()? {
        let line = scanner.line;
        let read = match first {
            b'[' => scanner.list(b"", 0, intake),
            b'{' => scanner.object(0, intake),
            // A comment, or Markdown's fence.
            b'#' | b'/' | b'`' => scanner.input.skip_until(b'\n').map(|_| scanner.line += 1).map_err(FileError::from),
            _ => Err(scanner.broken()),
        };
        intake.rows.service.clear();
        match read {
            // With a document on each line, the next line is a fresh start.
            Err(FileError::Damaged(_)) if scanner.line == line && nesting == 0 && scanner.peek()?.is_some() => {
                scanner.line += u64::from(scanner.line == line && scanner.input.skip_until(b'\n')? > 0);
                let number = intake.next_entry();
                intake.unreadable(number, 1, "it is not JSON", String::new);
            }
            other => other?,
        }
    }
    Ok(())
}

struct Scanner<'a> {
    input: &'a mut dyn BufRead,
    line: u64,
    nesting: usize,
    record: Vec<u8>,
}

impl Scanner<'_> {
    fn broken(&self) -> FileError {
        FileError::Damaged(format!("the JSON is broken at line {}", self.line))
    }

    fn ended(&self) -> FileError {
        FileError::Damaged(format!("the JSON ends early, at line {}", self.line))
    }

    /// The next byte that is neither space nor a separator. Joined files have byte-order marks between them.
    fn peek(&mut self) -> Result<Option<u8>, FileError> {
        loop {
            let ahead = self.input.fill_buf()?;
            let gap = ahead.iter().take_while(|byte| b" \n\r\t,:\xef\xbb\xbf".contains(byte)).count();
            let (next, is_over) = (ahead.get(gap).copied(), ahead.is_empty());
            self.line += memchr::memchr_iter(b'\n', &ahead[..gap]).count() as u64;
            self.input.consume(gap);
            if next.is_some() || is_over {
                return Ok(next);
            }
        }
    }

    /// The first byte of the next member or element, or `None` once past `closer`.
    fn next_before(&mut self, closer: u8) -> Result<Option<u8>, FileError> {
        match self.peek()?.ok_or_else(|| self.ended())? {
            next if next == closer => {
                self.input.consume(1);
                Ok(None)
            }
            b']' | b'}' => Err(self.broken()),
            next => Ok(Some(next)),
        }
    }

    /// Adds the next value to `text`, which stops growing once it is past the limit.
    fn copy(&mut self, text: &mut Vec<u8>) -> Result<(), FileError> {
        let (mut depth, mut in_string, mut is_escaped) = (0usize, false, false);
        loop {
            let ahead = self.input.fill_buf()?;
            if ahead.is_empty() {
                return Err(self.ended());
            }
            let (mut at, mut is_whole, mut is_broken) = (0, false, false);
            while at < ahead.len() && !is_whole && !is_broken {
                match (in_string, ahead[at]) {
                    _ if is_escaped => is_escaped = false,
                    (true, b'\\') => is_escaped = true,
                    (true, b'\n') => {
                        is_broken = true;
                        break;
                    }
                    (_, b'"') => (in_string, is_whole) = (!in_string, in_string && depth == 0),
                    (true, _) => {
                        at += memchr::memchr3(b'"', b'\\', b'\n', &ahead[at..]).unwrap_or(ahead.len() - at) - 1;
                    }
                    (false, b'{' | b'[') => depth += 1,
                    (false, b',' | b'}' | b']' | b'\n') if depth == 0 => {
                        is_whole = true;
                        break;
                    }
                    (false, b'}' | b']') => (depth, is_whole) = (depth - 1, depth == 1),
                    (false, b'\n') => self.line += 1,
                    (false, _) => {}
                }
                at += 1;
            }
            if text.len() <= LONGEST_LINE {
                text.extend_from_slice(&ahead[..at]);
            }
            self.input.consume(at);
            if is_whole || is_broken {
                return if is_whole { Ok(()) } else { Err(self.broken()) };
            }
        }
    }

    fn list(&mut self, name: &[u8], depth: usize, intake: &mut Intake<'_>) -> Result<(), FileError> {
        let holds_lists = is_in(OUTER_LISTS, name);
        self.input.consume(1);
        while let Some(first) = self.next_before(b']')? {
            if first == b'{' && holds_lists && depth < DEEPEST {
                self.object(depth + 1, intake)?;
                continue;
            }
            let mut record = std::mem::take(&mut self.record);
            record.clear();
            self.copy(&mut record)?;
            self.take(&record, name == b"entries", intake)?;
            self.record = record;
        }
        Ok(())
    }

    /// Reads the lists in an object or, if it has none, the object itself.
    fn object(&mut self, depth: usize, intake: &mut Intake<'_>) -> Result<(), FileError> {
        let (mut rest, before) = (Vec::new(), intake.entries());
        let has_lists = self.members(depth, &mut rest, intake)?;
        if depth == 0 && has_lists {
            intake.page_ended(&rest, intake.entries() - before);
        }
        let is_record = |rest: &[u8], intake: &mut Intake<'_>| json::has_status(&String::from_utf8_lossy(rest), intake);
        if depth == 0 && (!has_lists || is_record(&rest, intake)) { self.take(&rest, false, intake) } else { Ok(()) }
    }

    /// Whether there were lists. All else goes into `rest`.
    fn members(&mut self, depth: usize, rest: &mut Vec<u8>, intake: &mut Intake<'_>) -> Result<bool, FileError> {
        let (mut has_lists, mut name, start) = (false, Vec::new(), rest.len());
        self.input.consume(1);
        rest.push(b'{');
        while let Some(first) = self.next_before(b'}')? {
            if first != b'"' {
                return Err(self.broken());
            }
            name.clear();
            self.copy(&mut name)?;
            let (bare, value) = (&name[1..name.len() - 1], self.peek()?);
            if value == Some(b'[') && is_list(bare) {
                has_lists = true;
                self.list(bare, depth, intake)?;
                continue;
            }
            if rest.len() <= LONGEST_LINE {
                rest.extend((rest.len() > start + 1).then_some(b','));
                rest.extend(name.iter().chain(b":"));
            }
            let from = rest.len();
            if value == Some(b'{') && is_in(HOLDERS, bare) && depth < DEEPEST {
                has_lists |= self.members(depth + 1, rest, intake)?;
            } else {
                self.copy(rest)?;
            }
            if bare == b"resource" && depth > 0 {
                intake.rows.service = json::job(&String::from_utf8_lossy(&rest[from..]), intake);
            }
        }
        rest.push(b'}');
        Ok(has_lists)
    }

    fn take(&self, record: &[u8], may_be_har: bool, intake: &mut Intake<'_>) -> Result<(), FileError> {
        let number = intake.next_entry();
        if record.len() > LONGEST_LINE {
            intake.unreadable(number, 1, TOO_LONG, || String::from_utf8_lossy(&record[..200]).into_owned());
            return Ok(());
        }
        let text = str::from_utf8(record).map_or_else(|_| String::from_utf8_lossy(record), Into::into);
        if may_be_har && text.contains("\"startedDateTime\"") {
            har::take(&text, number, intake)
        } else {
            entry::take_json(text.trim(), number, self.nesting + 1, intake)
        }
    }
}
