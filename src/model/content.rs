//! A request taken apart, so that a retry can be told from the next page and a record followed into another batch.
//! Only hashes are kept.

use std::borrow::Cow;
use std::ops::Range;

use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::request::Parts;
use indexmap::IndexMap;
use serde_json::Value;
use tiny_sort::stable::sort_by_key;

use super::payload::unpacked;
use crate::model::hash::hash;
use crate::model::time::Time;

/// Only this much of a body is taken apart.
const MOST_READ_BYTES: usize = 8 << 20;
/// Fields past this many are merged into the last.
const MOST_FIELDS: usize = 64;
/// A value this long says the same under any name.
const TELLING_LENGTH: usize = 6;

/// Whether a field of this name is usually made afresh for each attempt, as a timestamp or a signature is.
pub fn is_volatile_name(name: &[u8]) -> bool {
    const ENDINGS: [&[u8]; 8] =
        [b"timestamp", b"nonce", b"signature", b"sent_at", b"sentat", b"request_id", b"requestid", b"trace_id"];
    const WHOLE: [&[u8]; 7] = [b"_", b"ts", b"sig", b"hmac", b"attempt", b"retry", b"retry_count"];
    let ends_in =
        |ending: &&[u8]| name.len().checked_sub(ending.len()).is_some_and(|at| name[at..].eq_ignore_ascii_case(ending));
    ENDINGS.iter().any(ends_in) || WHOLE.iter().any(|whole| name.eq_ignore_ascii_case(whole))
}

/// A segment of the path, a parameter of the query or a place in the body.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ContentField {
    pub name: u64,
    pub value: u64,
    /// A timestamp, a nonce or the like, by its name or its value.
    pub is_volatile: bool,
    /// The scenario says that it names the call.
    pub is_identity: bool,
}

/// One value, wherever in the request it stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ContentValue {
    pub hash: u64,
    /// It stands in a list, and may well name one of its items.
    pub is_record: bool,
}

/// What is known of a client's fields beforehand.
#[derive(Clone, Debug)]
pub struct FieldHints<'a> {
    pub identity: &'a [String],
    pub volatile: &'a [String],
    /// A time in this range is taken for a reading of the clock.
    pub clock: Range<Time>,
}

#[derive(Clone, Debug)]
pub struct Content {
    /// The method and the path, without the segments that look like ids.
    pub route: u64,
    /// Equal for requests that agree in every field.
    pub exact: u64,
    /// In order of name.
    pub fields: Vec<ContentField>,
    /// Those that hold still, each once and in order of hash.
    pub values: Vec<ContentValue>,
    pub has_payload: bool,
}

impl Content {
    pub fn read(head: &Parts, body: &[u8], hints: &FieldHints<'_>) -> Self {
        let mut reader = ContentReader { fields: IndexMap::new(), values: Vec::new(), exact: 0, hints };
        let mut route = hash(&head.method);
        for (index, segment) in head.uri.path().split('/').enumerate() {
            route = hash((route, (!is_id(segment)).then_some(segment)));
            if is_id(segment) {
                reader.add(hash(("path", index)), "", segment, false);
            }
        }
        reader.add_form("query", head.uri.query().unwrap_or_default().as_bytes());
        let boundary = head.headers.get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok()?.split_once("boundary="));
        let boundary = boundary.and_then(|(_, rest)| rest.split(';').next()).map(|mark| mark.trim_matches('"'));
        let plain = plain_body(head, body);
        reader.add_body(&plain[..plain.len().min(MOST_READ_BYTES)], boundary);

        let mut fields: Vec<ContentField> = reader.fields.into_values().collect();
        sort_by_key(&mut fields, |field| field.name);
        let mut values = reader.values;
        values.sort_unstable();
        values.dedup_by_key(|value| value.hash);
        Self { route, exact: hash((route, reader.exact)), fields, values, has_payload: !body.is_empty() }
    }

    /// Equal for requests that agree in the fields that name the call or, with none, in all that hold still.
    pub fn steady(&self) -> u64 {
        let has_identity = self.fields.iter().any(|field| field.is_identity);
        let counts = |field: &&ContentField| if has_identity { field.is_identity } else { !field.is_volatile };
        self.fields.iter().filter(counts).fold(self.route, |sum, field| hash((sum, field)))
    }

    pub fn has(&self, value: u64) -> bool {
        self.values.binary_search_by_key(&value, |own| own.hash).is_ok()
    }
}

/// A gzip header holds the time, and the rest hides every field. An uploaded gzip file names no coding.
fn plain_body<'a>(head: &Parts, body: &'a [u8]) -> Cow<'a, [u8]> {
    let named = head.headers.get(CONTENT_ENCODING).map_or(&[][..], |coding| coding.as_bytes());
    let plain = unpacked(if body.starts_with(&[0x1f, 0x8b]) { b"gzip" } else { named }, body, MOST_READ_BYTES as u64);
    // Bodies that cannot be unpacked must not all look alike.
    if plain.is_empty() { body.into() } else { plain }
}

fn is_id(segment: &str) -> bool {
    let digits = segment.bytes().filter(u8::is_ascii_digit).count();
    digits > 0 && (digits == segment.len() || segment.len() >= 8 || segment.contains(['_', '-']))
}

/// Such a field says how much is asked for, and a refused client may well ask for less.
fn is_size_name(label: &str) -> bool {
    let label = label.to_ascii_lowercase();
    ["limit", "size", "count", "per_page", "perpage", "results", "first", "top"].iter().any(|end| label.ends_with(end))
}

struct ContentReader<'a> {
    fields: IndexMap<(u64, bool), ContentField>,
    values: Vec<ContentValue>,
    exact: u64,
    hints: &'a FieldHints<'a>,
}

impl ContentReader<'_> {
    /// `place` tells fields apart; `label` is the last part of the name as the client spelt it.
    fn add(&mut self, place: u64, label: &str, value: &str, is_in_list: bool) {
        let is_among = |names: &[String]| names.iter().any(|name| name.eq_ignore_ascii_case(label));
        let is_identity = is_among(self.hints.identity);
        let is_volatile = !is_identity
            && (is_volatile_name(label.as_bytes()) || is_among(self.hints.volatile) || self.is_clock_reading(value));
        let has_room =
            is_identity || self.fields.len() < MOST_FIELDS || self.fields.contains_key(&(place, is_volatile));
        let name = if has_room { place } else { is_volatile.into() };
        let empty = ContentField { name, value: 0, is_volatile, is_identity };
        let field = self.fields.entry((name, is_volatile)).or_insert(empty);
        // Sums, since maps and sets have no fixed order in many languages.
        field.value = field.value.wrapping_add(hash((place, value)));
        self.exact = self.exact.wrapping_add(hash((place, value)));
        if !is_volatile && !is_size_name(label) {
            let is_telling = value.len() >= TELLING_LENGTH;
            let names_item = is_telling || ["id", "ids"].iter().any(|end| label.to_ascii_lowercase().ends_with(end));
            let hash = if is_telling { hash(value) } else { hash((label.trim_end_matches('s'), value)) };
            self.values.push(ContentValue { hash, is_record: is_in_list && names_item });
        }
    }

    fn is_clock_reading(&self, value: &str) -> bool {
        let is_now = |time: Time| self.hints.clock.contains(&time);
        let is_epoch =
            |number: f64| [1e9, 1e6, 1e3, 1.0].iter().any(|nanos| is_now(Time::from_nanos((number * nanos) as u64)));
        let as_utc = || format!("{value}Z").parse::<jiff::Timestamp>();
        (10..40).contains(&value.len())
            && value.starts_with(|first: char| first.is_ascii_digit())
            && (value.parse().is_ok_and(is_epoch)
                || value.parse().or_else(|_| as_utc()).is_ok_and(|time: jiff::Timestamp| is_now(time.into())))
    }

    fn add_form(&mut self, part: &str, text: &[u8]) {
        for (name, value) in url::form_urlencoded::parse(text) {
            let is_list = value.contains(',') || name.ends_with("[]");
            value.split(',').for_each(|item| self.add(hash((part, &name)), name.trim_end_matches("[]"), item, is_list));
        }
    }

    fn add_body(&mut self, body: &[u8], boundary: Option<&str>) {
        let is_form = || body.contains(&b'=') && body.iter().all(|byte| byte.is_ascii_graphic() && *byte != b'<');
        if let Ok(json) = serde_json::from_slice::<Value>(body) {
            self.add_json(hash("json"), "", &json, false);
        } else if is_form() {
            self.add_form("form", body);
        } else {
            self.add_lines(&String::from_utf8_lossy(body), boundary);
        }
    }

    /// XML, multipart, CSV, JSON Lines and the rest: an element or a line is a field, named by its place.
    fn add_lines(&mut self, text: &str, boundary: Option<&str>) {
        let is_framing = |line: &str| line.is_empty() || boundary.is_some_and(|mark| line.contains(mark));
        let mut part = "";
        for (index, line) in text.lines().filter(|line| !is_framing(line)).enumerate() {
            if let Some(json) = line.starts_with(['{', '[']).then(|| serde_json::from_str::<Value>(line).ok()).flatten()
            {
                self.add_json(hash(("line", part)), "", &json, true);
            } else if boundary.is_some() && line.get(..8).is_some_and(|start| start.eq_ignore_ascii_case("content-")) {
                part = line.split('"').nth(1).unwrap_or(part);
                self.add(hash(index), "", line, false);
            } else {
                for (piece, text) in line.split('<').enumerate().filter(|(_, text)| !text.is_empty()) {
                    let (label, value) = text.split_once('>').unwrap_or((part, text));
                    self.add(hash((index, piece, label)), label, value, true);
                }
            }
        }
    }

    fn add_json(&mut self, place: u64, label: &str, value: &Value, is_in_list: bool) {
        match value {
            Value::Object(members) => {
                for (name, member) in members {
                    // JSON-RPC numbers each request, retries included.
                    let label = if name == "id" && members.contains_key("jsonrpc") { "nonce" } else { name };
                    self.add_json(hash((place, name)), label, member, is_in_list);
                }
            }
            Value::Array(items) => items.iter().for_each(|item| self.add_json(place, label, item, true)),
            Value::String(text) => self.add(place, label, text, is_in_list),
            other => self.add(place, label, &other.to_string(), is_in_list),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(header: (&str, &str), body: &[u8]) -> Content {
        let head = http::Request::post("/list").header(header.0, header.1).body(()).unwrap().into_parts().0;
        Content::read(&head, body, &FieldHints { identity: &[], volatile: &[], clock: Time::EPOCH..Time::EPOCH })
    }

    #[test]
    fn packing_and_the_order_of_members_change_nothing() {
        let (text, mut zipped) = (br#"{"page":1,"size":200}"#, Vec::new());
        let mut reader = flate2::GzBuilder::new().mtime(7).read(&text[..], flate2::Compression::fast());
        std::io::copy(&mut reader, &mut zipped).unwrap();
        let plain = read(("accept", "*/*"), br#"{"size":200,"page":1}"#);
        assert_eq!((read(("content-encoding", "gzip"), &zipped).exact, plain.fields.len()), (plain.exact, 2));
    }

    #[test]
    fn a_multipart_body_is_the_same_under_any_boundary() {
        let with = |mark: &str, row: &str| {
            let body = format!("--{mark}\r\nContent-Disposition: form-data; name=\"f\"\r\n\r\n{row}\r\n--{mark}--\r\n");
            read(("content-type", &format!("multipart/form-data; boundary={mark}")), body.as_bytes()).exact
        };
        assert_eq!(with("x81k", "ada,1815"), with("p02m", "ada,1815"));
        assert_ne!(with("x81k", "ada,1815"), with("x81k", "bob,1815"));
    }
}
