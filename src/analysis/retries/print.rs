//! What a request looks like, boiled down to a few hashes that hold no secret.

use std::hash::{BuildHasher, Hasher};

use foldhash::quality::FixedState;

use crate::model::content::is_volatile_name;
use crate::model::hash::hash;
use crate::model::policy::split_query;

/// What follows this many fields is hashed as it stands.
const MOST_FIELDS: usize = 128;

/// A request as far as a retry repeats it: its method, path, query and body, without timestamps and nonces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestPrint {
    /// The method and the path.
    pub(super) route: u64,
    pub(super) whole: u64,
    /// False if other calls could well look the same: the body is not known, or says nothing.
    pub(super) is_distinctive: bool,
    pub(super) connection: Option<u64>,
}

impl RequestPrint {
    /// `target` is the path with its query. `body` is `None` if the source does not record it.
    pub fn of(method: &str, target: &str, body: Option<&[u8]>) -> Self {
        Self::of_split(method, split_query(target), body)
    }

    /// The same, from the path and the query.
    #[inline]
    pub fn of_split(method: &str, (path, query): (&str, &str), body: Option<&[u8]>) -> Self {
        let route = hash((method, path));
        let mut whole = FixedState::with_seed(route).build_hasher();
        for fields in [query.as_bytes(), body.unwrap_or_default()] {
            if !fields.is_empty() {
                write_steady_fields(&mut whole, fields);
            }
        }
        let is_named_by_target = matches!(method, "GET" | "HEAD" | "DELETE");
        let is_distinctive =
            is_named_by_target || body.is_some_and(|body| body.len() > "{}".len() || !query.is_empty());
        Self { route, whole: whole.finish(), is_distinctive, connection: None }
    }

    /// The hash of all that a retry repeats.
    pub const fn whole(self) -> u64 {
        self.whole
    }

    /// The look of a logged request, to keep in a file. A log knows no connections.
    pub const fn to_parts(self) -> ([u64; 2], bool) {
        ([self.route, self.whole], self.is_distinctive)
    }

    pub const fn from_parts([route, whole]: [u64; 2], is_distinctive: bool) -> Self {
        Self { route, whole, is_distinctive, connection: None }
    }

    /// The same, on a known connection: what follows a refusal there was not already under way.
    pub const fn on_connection(self, connection: u64) -> Self {
        Self { connection: Some(connection), ..self }
    }
}

/// Hashes a query, a form or JSON but for its volatile fields. Splitting at punctuation is enough for that.
fn write_steady_fields(hasher: &mut impl Hasher, text: &[u8]) {
    for (index, field) in text.splitn(MOST_FIELDS + 1, |byte| matches!(byte, b',' | b'&' | b'{' | b'}')).enumerate() {
        let name =
            field.iter().take(64).position(|byte| matches!(byte, b':' | b'=')).map(|end| field[..end].trim_ascii());
        let bare = name.map(|name| name.strip_prefix(b"\"").and_then(|name| name.strip_suffix(b"\"")).unwrap_or(name));
        if !field.is_empty() && (index == MOST_FIELDS || !bare.is_some_and(is_volatile_name)) {
            hasher.write(field);
        }
    }
}
