//! One request of a log, with no text and no secret left in it.

use std::fmt;

use crate::analysis::retries::Link;
use crate::model::attempt::Attempt;

/// A method and a path that match no operation. Segments that vary, or could be secret, are `{id}`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Route {
    /// Empty if the log has none.
    pub method: String,
    pub path: String,
}

impl fmt::Display for Route {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}{}{}", self.method, if self.method.is_empty() { "" } else { " " }, self.path)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row {
    /// It names no limit and no call yet.
    pub attempt: Attempt,
    pub link: Link,
    /// Its place among the log's [`Route`]s. Meaningless if the attempt has an operation.
    pub route: u16,
    /// Its file's place among those given.
    pub file: u16,
    /// Its line or, in a HAR or a JSON array, its entry, from 1.
    pub line: u64,
}
