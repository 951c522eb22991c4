//! What a request or an answer says: its JSON, its form or its events, and JSONPath queries into them.

use std::borrow::Cow;
use std::fmt;
use std::io::Read;

use flate2::read::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use http::HeaderMap;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use jsonpath_rfc9535::{JsonPath, SingularSegment};
use serde_json::{Map, Value};

const MOST_DECODED_BYTES: u64 = 64 << 20;
/// The mock makes no longer list just to fill one place in it.
const MOST_SUPPLIED_INDEX: i64 = 1000;

/// A body without its gzip or deflate coding. Of one that was cut short, as much as can be read.
pub fn decoded<'a>(headers: &HeaderMap, body: &'a [u8]) -> Cow<'a, [u8]> {
    match headers.get(CONTENT_ENCODING) {
        Some(coding) => unpacked(coding.as_bytes(), body, MOST_DECODED_BYTES),
        None => body.into(),
    }
}

/// The same for a named coding, up to `most_bytes`.
pub fn unpacked<'a>(coding: &[u8], body: &'a [u8], most_bytes: u64) -> Cow<'a, [u8]> {
    let reader: Box<dyn Read> = match coding.trim_ascii().to_ascii_lowercase().as_slice() {
        _ if body.is_empty() => return body.into(),
        b"gzip" | b"x-gzip" => Box::new(MultiGzDecoder::new(body)),
        b"deflate" if body[0] & 0x0f == 8 => Box::new(ZlibDecoder::new(body)),
        // Some servers leave out the zlib wrapper that RFC 9110 asks for.
        b"deflate" => Box::new(DeflateDecoder::new(body)),
        _ => return body.into(),
    };
    let mut plain = Vec::new();
    let _ = reader.take(most_bytes).read_to_end(&mut plain);
    plain.into()
}

pub fn is_event_stream(headers: &HeaderMap) -> bool {
    let start = headers.get(CONTENT_TYPE).and_then(|value| value.as_bytes().get(..17));
    start.is_some_and(|start| start.eq_ignore_ascii_case(b"text/event-stream"))
}

/// A JSONPath query (RFC 9535).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JsonQuery {
    text: String,
    path: JsonPath,
}

impl JsonQuery {
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let path = JsonPath::parse(text).map_err(|why| match why.to_string() {
            why if why.contains("`regex`") => "match() and search() are not supported; compare with ==".to_owned(),
            why => format!("not a JSONPath such as \"$.item.id\": {why}"),
        })?;
        Ok(Self { text: text.to_owned(), path })
    }

    /// Puts `value` where this query will find it, unless it finds something already.
    /// Of filters, only a field that equals a literal can be met.
    pub fn supply(&self, document: &mut Value, value: Value) {
        if !self.path.query_values(document).is_empty() {
            return;
        }
        let mut text = self.text.replace("[*]", "[0]").replace(".*", ".first").replace("..", ".");
        while let Some((before, (filter, after))) =
            text.split_once("[?").and_then(|(a, b)| Some((a, b.split_once(']')?)))
        {
            let test = filter.trim_matches([' ', '(', ')']).strip_prefix('@').and_then(|test| test.split_once("=="));
            let Some((field, literal)) = test else { return };
            let Ok(literal) = serde_json::from_str(&literal.replace('\'', "\"")) else { return };
            Self::put(&format!("{before}[0]{}", field.trim()), document, literal);
            text = format!("{before}[0]{after}");
        }
        Self::put(&text, document, value);
    }

    /// For a path of only names and indexes.
    fn put(path: &str, document: &mut Value, value: Value) {
        let simplest = JsonPath::parse(path);
        let Some(steps) = simplest.as_ref().ok().and_then(JsonPath::singular_steps) else { return };
        let mut place = document;
        for step in steps {
            place = match step {
                SingularSegment::Name(name) => {
                    if !place.is_object() {
                        *place = Map::new().into();
                    }
                    &mut place[name.as_str()]
                }
                SingularSegment::Index(index) => {
                    let index = index.get().clamp(-MOST_SUPPLIED_INDEX, MOST_SUPPLIED_INDEX);
                    let mut items = if let Value::Array(items) = place.take() { items } else { Vec::new() };
                    items.resize(items.len().max((index + 1).max(-index) as usize), Value::Null);
                    let index = index.rem_euclid(items.len() as i64) as usize;
                    *place = items.into();
                    &mut place[index]
                }
            };
        }
        *place = value;
    }
}

impl fmt::Display for JsonQuery {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.text)
    }
}

/// The JSON documents of one message: none, one, or one for each event of a stream.
#[derive(Clone, Debug, Default)]
pub struct Payload(Vec<Value>);

impl Payload {
    /// The fields of its JSON or its form, and then those of its query.
    pub fn of_request(headers: &HeaderMap, query: &str, body: &[u8]) -> Self {
        let body = decoded(headers, body);
        let mut document = json(&body).unwrap_or_else(|| form(&body).collect());
        if let Value::Object(members) = &mut document {
            for (name, value) in form(query.as_bytes()) {
                members.entry(name).or_insert(value);
            }
        }
        Self(vec![document])
    }

    pub fn of_answer(headers: &HeaderMap, body: &[u8]) -> Self {
        let body = decoded(headers, body);
        if !is_event_stream(headers) {
            return Self(json(&body).into_iter().collect());
        }
        let (mut events, mut data) = (Vec::new(), Vec::new());
        for line in body.split(|&byte| byte == b'\n').chain([&[][..]]).map(<[u8]>::trim_ascii_end) {
            if line.is_empty() {
                events.extend(json(&std::mem::take(&mut data)));
            }
            data.extend(line.strip_prefix(b"data:").unwrap_or_default());
        }
        Self(events)
    }

    /// What a query finds, nulls aside. In a stream, in the last event where it finds anything.
    pub fn all(&self, query: &JsonQuery) -> Vec<&Value> {
        let mut found = self.0.iter().rev().map(|document| {
            let mut values = query.path.query_values(document);
            values.retain(|value| !value.is_null());
            values
        });
        found.find(|values| !values.is_empty()).unwrap_or_default()
    }

    pub fn first(&self, query: &JsonQuery) -> Option<&Value> {
        self.all(query).first().copied()
    }

    /// The sum of the numbers that the queries find, if they find any.
    pub fn sum(&self, queries: &[JsonQuery]) -> Option<f64> {
        let number = |value: &Value| value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
        let found = queries.iter().flat_map(|query| self.all(query)).filter_map(number);
        found.filter(|number| number.is_finite()).reduce(|sum, number| sum + number)
    }

    /// This, and then each element of a document that is a list.
    pub fn with_its_elements(self) -> Vec<Self> {
        let elements: Vec<_> =
            self.0.iter().filter_map(Value::as_array).flatten().map(|one| Self(vec![one.clone()])).collect();
        std::iter::once(self).chain(elements).collect()
    }

    pub fn documents(&self) -> &[Value] {
        &self.0
    }
}

fn json(text: &[u8]) -> Option<Value> {
    serde_json::from_slice(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)).ok()
}

fn form(text: &[u8]) -> impl Iterator<Item = (String, Value)> {
    const MOST_FIELDS: usize = 1000;
    url::form_urlencoded::parse(text).take(MOST_FIELDS).map(|(name, value)| (name.into_owned(), scalar(&value)))
}

/// Text from a URL, a form or a header, where a whole number has no other spelling.
pub fn scalar(text: &str) -> Value {
    text.parse::<i64>().ok().filter(|number| number.to_string() == text).map_or_else(|| text.into(), Value::from)
}

/// A string without its quotes, nothing for null, and anything else as JSON.
pub fn text_of(value: &Value) -> Cow<'_, str> {
    match value {
        Value::String(text) => text.into(),
        Value::Null => "".into(),
        other => other.to_string().into(),
    }
}

/// What a query must find.
#[derive(Clone, Debug, PartialEq)]
pub enum Wanted {
    OneOf(Vec<Value>),
    Containing(String),
    /// Null and an empty list count as absent.
    Present(bool),
}

/// One entry of `match`, `require` or `when`.
#[derive(Clone, Debug, PartialEq)]
pub struct FieldTest {
    pub query: JsonQuery,
    pub wanted: Wanted,
}

impl FieldTest {
    /// Where the query finds several values, each must pass.
    pub fn holds(&self, payload: &Payload) -> bool {
        let found = payload.all(&self.query);
        let each = |passes: &dyn Fn(&Value) -> bool| !found.is_empty() && found.iter().all(|value| passes(value));
        let equal = |one: &Value, other: &Value| match (one.as_f64(), other.as_f64()) {
            (Some(this), Some(that)) if one.is_f64() || other.is_f64() => this == that,
            _ => text_of(one) == text_of(other),
        };
        match &self.wanted {
            Wanted::OneOf(values) => each(&|found| values.iter().any(|value| equal(value, found))),
            Wanted::Containing(text) => each(&|found| text_of(found).contains(text)),
            Wanted::Present(wanted) => {
                found.iter().any(|value| value.as_array().is_none_or(|items| !items.is_empty())) == *wanted
            }
        }
    }

    /// A value that passes, unless only having none does.
    pub fn example(&self) -> Option<Value> {
        match &self.wanted {
            Wanted::OneOf(values) => values.first().cloned(),
            Wanted::Containing(text) => Some(text.as_str().into()),
            Wanted::Present(is_wanted) => is_wanted.then_some(1.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use flate2::{Compression, write};
    use serde_json::json;

    use super::*;

    fn query(text: &str) -> JsonQuery {
        JsonQuery::parse(text).unwrap()
    }

    fn with(name: http::HeaderName, value: &str) -> HeaderMap {
        HeaderMap::from_iter([(name, value.parse().unwrap())])
    }

    #[test]
    fn each_coding_is_undone_even_if_the_body_was_cut() {
        let text = b"secondary rate limit";
        let (mut gzip, mut zlib, mut raw) = (Vec::new(), Vec::new(), Vec::new());
        write::GzEncoder::new(&mut gzip, Compression::fast()).write_all(text).unwrap();
        write::ZlibEncoder::new(&mut zlib, Compression::fast()).write_all(text).unwrap();
        write::DeflateEncoder::new(&mut raw, Compression::fast()).write_all(text).unwrap();
        for (coding, body) in [("GZIP", &gzip[..gzip.len() - 6]), ("deflate", &zlib), ("deflate", &raw)] {
            assert_eq!(&*decoded(&with(CONTENT_ENCODING, coding), body), text, "{coding}");
        }
    }

    #[test]
    fn a_stream_is_read_from_its_last_event_that_has_the_field() {
        let body = ": ping\r\n\r\nevent: a\r\ndata: {\"usage\":\r\ndata: {\"in\":7,\"out\":1}}\r\n\r\n\
                    data:{\"usage\":{\"in\":null,\"out\":40}}\n\ndata: [DONE]";
        let payload = Payload::of_answer(&with(CONTENT_TYPE, "text/event-stream; charset=utf-8"), body.as_bytes());
        assert_eq!(payload.sum(&[query("$.usage.in"), query("$.usage.out")]), Some(47.0));
    }

    #[test]
    fn a_supplied_value_is_found_and_replaces_nothing() {
        let mut document = json!({ "ok": false });
        for text in ["$.ok", "$.data[1].id", "$['a b'][-1]", "$.rows[*].id", "$..usage.total"] {
            query(text).supply(&mut document, 7.into());
        }
        let expected = json!({ "ok": false, "data": [null, { "id": 7 }], "a b": [7], "rows": [{ "id": 7 }], "usage": { "total": 7 } });
        assert_eq!(document, expected);
    }

    #[test]
    fn a_simple_filter_is_met() {
        let mut document = json!({});
        query("$.users[?(@.role == 'admin')].id").supply(&mut document, 7.into());
        assert_eq!(document, json!({ "users": [{ "role": "admin", "id": 7 }] }));
    }

    #[test]
    fn a_test_holds_only_if_all_that_it_finds_passes() {
        let body = br#"{"rows":[{"ok":true},{"ok":false}],"errors":[],"n":2.0}"#;
        let payload = Payload::of_request(&HeaderMap::new(), "v=3", body);
        let holds = |text, wanted| FieldTest { query: query(text), wanted }.holds(&payload);
        assert!(!holds("$.rows[*].ok", Wanted::OneOf(vec![true.into()])));
        assert!(!holds("$.missing", Wanted::OneOf(vec![false.into()])));
        assert!(holds("$.errors", Wanted::Present(false)));
        assert!(holds("$.n", Wanted::OneOf(vec![2.into()])) && holds("$.v", Wanted::OneOf(vec!["3".into()])));
    }
}
