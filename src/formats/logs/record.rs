//! One row of any format, as text sorted into fields.

use std::ops::Range;

use super::RequestEdge;
use super::fields::{Column, LogField};
use crate::model::attempt::Side;
use crate::model::policy::Wire;
use crate::model::redact::without_scheme;
use crate::model::time::Span;

/// Refilled for each row, so that reading allocates nothing.
pub struct Record {
    text: String,
    cells: [(Column, Range<u32>); LogField::COUNT],
    /// A bit for each of `cells` that this row has set, and for each that is not blank.
    present: u64,
    filled: u64,
    /// Each with its place in `Conventions::headers`.
    headers: Vec<(usize, Range<u32>)>,
    /// How long after its recorded start the request left.
    pub setup: Span,
    /// The statuses from 300 up in any column, such as an upstream's, and not just in the one that counts.
    error_statuses: Vec<u16>,
    /// gRPC's own status says that a limit was met.
    is_rpc_exhausted: bool,
    /// The program or service that wrote it, if its layout says, and whether that is a server.
    pub origin: Option<(&'static str, bool)>,
}

impl Default for Record {
    fn default() -> Self {
        let cells = std::array::repeat((Column::of(LogField::Time), 0..0));
        Self {
            text: String::new(),
            cells,
            present: 0,
            filled: 0,
            headers: Vec::new(),
            setup: Span::ZERO,
            error_statuses: Vec::new(),
            is_rpc_exhausted: false,
            origin: None,
        }
    }
}

impl Record {
    pub fn clear(&mut self) {
        self.text.clear();
        (self.present, self.filled) = (0, 0);
        self.headers.clear();
        self.setup = Span::ZERO;
        self.error_statuses.clear();
        (self.origin, self.is_rpc_exhausted) = (None, false);
    }

    /// Keeps the value, unless the field has one from a better column.
    pub fn set(&mut self, column: Column, value: &str) {
        if let Some((column, value)) = self.cleaned(column, value)
            && self.claim(column, self.text.len()..self.text.len() + value.len())
        {
            self.text.push_str(value);
        }
    }

    /// Starts a row whose values are mostly parts of one line, which is quicker to copy whole.
    pub fn begin_with(&mut self, line: &str) {
        self.clear();
        self.text.push_str(line);
    }

    /// Like [`Record::set`], for a `value` that is a slice of the `line` that it began with.
    #[inline(always)]
    pub fn set_from(&mut self, line: &str, column: Column, value: &str) {
        if let Some((column, value)) = self.cleaned(column, value) {
            let start = if value.is_empty() { 0 } else { value.as_ptr().addr() - line.as_ptr().addr() };
            self.claim(column, start..start + value.len());
        }
    }

    /// The part of a value that counts, and the column that it turns out to be of. `None` if it is not to be kept.
    #[inline(always)]
    fn cleaned<'a>(&mut self, mut column: Column, value: &'a str) -> Option<(Column, &'a str)> {
        let is_bare = |edge: Option<&u8>| edge.is_some_and(u8::is_ascii_graphic);
        let is_trimmed = is_bare(value.as_bytes().first()) && is_bare(value.as_bytes().last());
        let value = if is_trimmed { value } else { value.trim_matches(|c: char| c.is_whitespace() || c == '\0') };
        let mut value = if is_blank(value) { "" } else { value };
        match column.field {
            // nginx's `request_time` is a latency, but other programs give that name to a date.
            LogField::Latency if column.rank > 0 && value.bytes().any(|byte| byte == b':') => {
                column = Column { rank: u16::MAX, ..Column::of(LogField::Time) };
            }
            LogField::Status if !is_http_status(value) => {
                // Datadog calls a line's level its status.
                if ["info", "debug", "notice", "warn", "warning"].iter().any(|level| level.eq_ignore_ascii_case(value))
                {
                    return None;
                }
                column.rank = column.rank.saturating_add(2 * Column::QUOTED);
            }
            LogField::Status if matches!(value.as_bytes(), [b'1' | b'2', _, _]) => {}
            LogField::Status => self.note_statuses(value),
            LogField::RpcStatus => {
                self.is_rpc_exhausted |=
                    ["8", "resourceexhausted", "resource_exhausted"].iter().any(|own| own.eq_ignore_ascii_case(value));
                return None;
            }
            LogField::Reason if !is_limiters_mark(value) => return None,
            LogField::Key | LogField::IdempotencyKey if is_masked(value) => return None,
            LogField::Address | LogField::Peer => value = without_port(value),
            LogField::Duplicate if value == "false" => return None,
            _ => {}
        }
        Some((column, value))
    }

    /// Takes one status or a list in any notation: nginx's `502, 200` or Splunk's `["200","429"]`.
    pub fn note_statuses(&mut self, list: &str) {
        for digits in list.as_bytes().split(|byte| !byte.is_ascii_digit() && *byte != b'/') {
            self.error_statuses.extend(three_digit_status(digits).filter(|&status| status >= 300));
        }
    }

    /// Whether some field shows a refusal. `own` is the row's status, which the policy has already classified.
    #[inline]
    pub fn hints_at_refusal(&self, wire: &Wire, own: Option<u16>) -> bool {
        // A 429 has no other meaning, whatever the policy says.
        self.is_rpc_exhausted || self.error_statuses.contains(&429) || self.hidden_refusal(wire, own).is_some()
    }

    /// The policy's own status of refusal, other than 429, in a field that is not the row's status.
    #[inline]
    pub fn hidden_refusal(&self, wire: &Wire, own: Option<u16>) -> Option<u16> {
        self.error_statuses
            .iter()
            .copied()
            .find(|&status| status != 429 && Some(status) != own && wire.is_refusal_alone(status))
    }

    /// Whether the text at `place` is now the field's.
    #[inline(always)]
    fn claim(&mut self, column: Column, place: Range<usize>) -> bool {
        let Ok(end) = u32::try_from(place.end) else { return false };
        let (field, bit, place) = (column.field, column.field.bit(), place.start as u32..end);
        let kept = || (self.filled & bit == 0, self.cells[field as usize].0.rank);
        if field == LogField::Header {
            self.headers.push((column.rank.into(), place));
        } else if self.present & bit == 0 || (place.is_empty(), column.rank) < kept() {
            self.present |= bit;
            self.filled |= if place.is_empty() { 0 } else { bit };
            self.cells[field as usize] = (column, place);
        } else {
            return false;
        }
        true
    }

    /// Whether the row has this field at all, even with nothing in it.
    pub const fn has(&self, field: LogField) -> bool {
        self.present & field.bit() != 0
    }

    /// The field's value, if it is not blank, and the column that it came from.
    #[inline(always)]
    pub fn cell(&self, field: LogField) -> Option<(&str, Column)> {
        let (column, place) = &self.cells[field as usize];
        self.is_filled(field).then(|| (self.text_at(place), *column))
    }

    pub const fn is_filled(&self, field: LogField) -> bool {
        self.filled & field.bit() != 0
    }

    #[inline(always)]
    pub fn get(&self, field: LogField) -> Option<&str> {
        self.cell(field).map(|(text, _)| text)
    }

    pub fn has_http_status(&self) -> bool {
        self.get(LogField::Status).is_some_and(is_http_status)
    }

    pub fn has_time(&self) -> bool {
        [LogField::Time, LogField::Start, LogField::End, LogField::Date].into_iter().any(|field| self.is_filled(field))
    }

    pub fn names_request(&self) -> bool {
        [LogField::Path, LogField::Method, LogField::Template].into_iter().any(|field| self.is_filled(field))
    }

    /// OTLP gives a span's kind as a number or as a name such as `SPAN_KIND_SERVER`. Istio's clusters name a direction.
    pub fn span_side(&self) -> Option<Side> {
        let kind = self.get(LogField::SpanKind)?;
        let ends_in =
            |word: &str| kind.get(kind.len().saturating_sub(6)..).is_some_and(|end| end.eq_ignore_ascii_case(word));
        if self.has(LogField::MeshId) {
            [("inbound|", Side::Server), ("outbound|", Side::Client)]
                .into_iter()
                .find(|(way, _)| kind.starts_with(way))
                .map(|(_, side)| side)
        } else if kind == "2" || ends_in("server") {
            Some(Side::Server)
        } else {
            (kind == "3" || ends_in("client")).then_some(Side::Client)
        }
    }

    pub fn client_address(&self) -> Option<&str> {
        self.get(LogField::Address)
            .or_else(|| self.get(LogField::Peer).filter(|_| self.span_side() == Some(Side::Server)))
    }

    /// Takes what it lacks from the envelope that it came in. A line is logged once its request is over.
    pub fn complete_from(&mut self, envelope: &Self) {
        let has_time = self.has_time();
        self.error_statuses.extend(&envelope.error_statuses);
        self.is_rpc_exhausted |= envelope.is_rpc_exhausted;
        let present = envelope.cells.iter().enumerate().filter(|(at, _)| envelope.present >> at & 1 == 1);
        for (_, (column, place)) in present {
            let is_needed = match column.field {
                LogField::Message | LogField::Count => false,
                field if field.is_time() => !has_time,
                field => self.get(field).is_none(),
            };
            if is_needed {
                let edge = if column.field.is_time() { column.edge.or(Some(RequestEdge::End)) } else { column.edge };
                self.set(Column { edge, ..*column }, envelope.text_at(place));
            }
        }
    }

    pub fn headers(&self) -> impl Iterator<Item = (usize, &str)> {
        let filled = self.headers.iter().filter(|(_, place)| !place.is_empty());
        filled.map(|(header, place)| (*header, self.text_at(place)))
    }

    fn text_at(&self, place: &Range<u32>) -> &str {
        &self.text[place.start as usize..place.end as usize]
    }
}

#[inline]
pub fn three_digit_status(text: &[u8]) -> Option<u16> {
    let [hundreds @ b'1'..=b'9', tens @ b'0'..=b'9', ones @ b'0'..=b'9'] = *text else { return None };
    Some(u16::from(hundreds - b'0') * 100 + u16::from(tens - b'0') * 10 + u16::from(ones - b'0'))
}

#[inline]
fn is_http_status(value: &str) -> bool {
    match value.as_bytes() {
        [b'1'..=b'9', b'0'..=b'9', b'0'..=b'9', rest @ ..] => rest.first().is_none_or(|next| !next.is_ascii_digit()),
        _ => false,
    }
}

/// Envoy's flags and details for a request that its limiter refused, whatever status it is set to answer with.
fn is_limiters_mark(value: &str) -> bool {
    value.split(',').any(|mark| matches!(mark, "RL" | "RateLimited" | "local_rate_limited" | "request_rate_limited"))
}

/// Whether the writer has hidden a secret. All hidden keys look alike, and are not one key for that.
pub fn is_masked(value: &str) -> bool {
    let is_end = |byte: &u8| matches!(byte | 0x20, b'd' | b'x' | b'*' | b'}' | b'>');
    if !value.as_bytes().last().is_some_and(is_end) {
        return false;
    }
    let secret = without_scheme(value).trim_matches(['[', ']', '<', '>', '*']);
    ["", "redacted", "filtered", "masked", "hidden", "scrubbed"].iter().any(|mask| mask.eq_ignore_ascii_case(secret))
        || (secret.len() >= 3 && secret.bytes().all(|byte| byte | 0x20 == b'x'))
}

/// A client's address, from `192.0.2.1:40100`, `[::1]:40100` or the list in `X-Forwarded-For`.
fn without_port(value: &str) -> &str {
    let first = memchr::memchr(b',', value.as_bytes()).map_or(value, |comma| &value[..comma]);
    match memchr::memchr(b':', first.as_bytes()).map(|colon| first.split_at(colon)) {
        Some(_) if first.starts_with('[') => first[1..].split(']').next().unwrap_or(first),
        Some((host, port)) if !port[1..].contains(':') => host,
        _ => first,
    }
}

#[inline(always)]
fn is_blank(value: &str) -> bool {
    value.len() <= 4
        && matches!(value.as_bytes().first(), Some(b'-' | b'#' | b'n' | b'N'))
        && ["-", "null", "none", "n/a", "#n/a"].iter().any(|blank| blank.eq_ignore_ascii_case(value))
}
