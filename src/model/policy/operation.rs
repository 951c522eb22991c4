//! The API's operations, and which of them a request belongs to.

use std::sync::Arc;

use foldhash::HashMap;
use http::Method;
use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};
use tiny_sort::stable::sort_by_key;

use super::{Capture, Follow, Login, MeteredCost, RequestCost};
use crate::model::payload::{FieldTest, Payload};

/// An operation's place in [`super::Policy::operations`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OperationId(u16);

impl OperationId {
    pub const fn new(index: usize) -> Self {
        Self(index as u16)
    }

    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

/// What an operation does to the API's data.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    IntoStaticStr,
    VariantArray,
    Display,
)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub enum Kind {
    Read,
    Write,
    Delete,
}

impl Kind {
    pub const ALL: &[Self] = Self::VARIANTS;

    pub const fn name(self) -> &'static str {
        self.into_str()
    }

    /// The least that a request with this method does. A POST can be anything.
    pub fn implied_by(method: &Method) -> Self {
        let is = |names: &[&str]| names.iter().any(|name| name.eq_ignore_ascii_case(method.as_str()));
        match () {
            () if is(&["DELETE"]) => Self::Delete,
            () if is(&["PUT", "PATCH", "MERGE", "MOVE", "COPY", "MKCOL", "PROPPATCH", "PURGE"]) => Self::Write,
            () => Self::Read,
        }
    }

    /// The kind with this name, in any letter case.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|kind| kind.name().eq_ignore_ascii_case(name.trim()))
    }
}

/// One thing that the API can be asked to do.
#[derive(Clone, Debug, PartialEq)]
pub struct Operation {
    pub name: String,
    pub kind: Kind,
    /// `None` if the scenario names none: it is then sent as a POST and recognised by its path alone.
    pub method: Option<Method>,
    /// A segment that holds `{...}` stands for any value.
    pub path: String,
    /// Whether a success costs credit.
    pub billed: bool,
    /// Operations with the same name here, the empty one included, are one capability.
    pub capability: String,
    /// Outside every limit, as a login route is.
    pub exempt: bool,
    /// The mock answers with what is left of each limit that has a `resource`.
    pub reports_limits: bool,
    /// Units spent under the named limits, where that differs from the limit's own cost.
    pub costs: Vec<(String, u64)>,
    /// The most rows that a page can hold.
    pub max_page: Option<u64>,
    /// What tells its requests from others on the same path.
    pub matches: Vec<FieldTest>,
    /// What an answer must hold to be a success.
    pub requires: Vec<FieldTest>,
    pub captures: Vec<Capture>,
    pub follow: Option<Follow>,
    pub login: Option<Login>,
    /// The costs that depend on the request. For each, `costs` has the usual figure.
    pub metered: Vec<MeteredCost>,
    /// Those of the scenario's own requests against the mock, row by row.
    pub cost_samples: Arc<[RequestCost]>,
}

impl Operation {
    /// What the guards take it to do: its kind, or more if its method says so.
    pub fn effect(&self) -> Kind {
        self.method.iter().map(Kind::implied_by).fold(self.kind, Kind::max)
    }

    /// A billed operation at `/NAME`.
    pub fn new(name: impl Into<String>, kind: Kind) -> Self {
        let name = name.into();
        Self {
            path: format!("/{name}"),
            name,
            kind,
            method: None,
            billed: true,
            capability: String::new(),
            exempt: false,
            reports_limits: false,
            costs: Vec::new(),
            max_page: None,
            matches: Vec::new(),
            requires: Vec::new(),
            captures: Vec::new(),
            follow: None,
            login: None,
            metered: Vec::new(),
            cost_samples: Arc::default(),
        }
    }

    /// Whether a client has anything to take from its answers.
    pub fn reads_answers(&self) -> bool {
        !(self.requires.is_empty() && self.captures.is_empty() && self.follow.is_none() && self.login.is_none())
            || self.is_settled()
    }

    /// Whether its answer reports a cost.
    pub fn is_settled(&self) -> bool {
        self.metered.iter().any(|cost| !cost.actual.is_empty())
    }

    /// What a request's path has where this one's has `{NAME}`, `{{flow.NAME}}` or `{{row.NAME}}`.
    pub fn path_value<'a>(&self, name: &str, path: &'a str) -> Option<&'a str> {
        // From the end, since the request's may have a base before it.
        bare(&self.path).rsplit('/').zip(bare(path).rsplit('/')).find_map(|(part, segment)| {
            let gap = part.get(part.find('{')?..part.rfind('}')?)?.trim_matches(['{', '}', ' ']);
            filling(part, segment).filter(|_| gap.rsplit('.').next() == Some(name))
        })
    }
}

/// Finds the operation that a request or a log row belongs to.
#[derive(Clone, Debug)]
pub struct Routes {
    literal: HashMap<String, Vec<RouteEntry>>,
    /// Most specific first.
    patterns: Vec<(String, RouteEntry)>,
    has_matches: bool,
}

#[derive(Clone, Debug)]
struct RouteEntry {
    method: Option<Method>,
    operation: OperationId,
    matches: Vec<FieldTest>,
}

impl Routes {
    pub fn new(operations: &[Operation]) -> Self {
        let (mut literal, mut patterns) = (HashMap::<_, Vec<_>>::default(), Vec::new());
        for (index, operation) in operations.iter().enumerate() {
            let route = RouteEntry {
                method: operation.method.clone(),
                operation: OperationId::new(index),
                matches: operation.matches.clone(),
            };
            let path = bare(&operation.path).to_owned();
            if path.contains('{') {
                patterns.push((path, route));
            } else {
                literal.entry(path).or_default().push(route);
            }
        }
        sort_by_key(&mut patterns, |(path, _)| path.split('/').filter(|part| part.contains('{')).count());
        Self { literal, patterns, has_matches: operations.iter().any(|operation| !operation.matches.is_empty()) }
    }

    /// Whether any operation is known by its requests' content.
    pub const fn has_matches(&self) -> bool {
        self.has_matches
    }

    /// The operation whose path matches. Where several do, the method decides, then the most
    /// specific path. A query and a trailing slash are ignored.
    pub fn find(&self, method: Option<&str>, path: &str) -> Option<OperationId> {
        self.find_among(method, path, |_| true)
    }

    /// Like [`Routes::find`], for a request whose content can be seen. One that a `match` fits comes first.
    pub fn find_request<'a>(&self, method: &str, path: &str, payload: impl Fn() -> &'a Payload) -> Option<OperationId> {
        if !self.has_matches {
            return self.find(Some(method), path);
        }
        let fits =
            |route: &RouteEntry| !route.matches.is_empty() && route.matches.iter().all(|test| test.holds(payload()));
        (self.find_among(Some(method), path, fits))
            .or_else(|| self.find_among(Some(method), path, |route| route.matches.is_empty()))
    }

    fn find_among(
        &self,
        method: Option<&str>,
        path: &str,
        is_open: impl Fn(&RouteEntry) -> bool,
    ) -> Option<OperationId> {
        let path = bare(path);
        let by_pattern = self.patterns.iter().filter(|(pattern, _)| fits(pattern, path));
        let mut any_method = None;
        for route in self.literal.get(path).into_iter().flatten().chain(by_pattern.map(|(_, route)| route)) {
            match (&route.method, method) {
                _ if !is_open(route) => {}
                (Some(own), Some(asked)) if own.as_str().eq_ignore_ascii_case(asked) => return Some(route.operation),
                (Some(_), Some(_)) => {}
                _ => any_method = any_method.or(Some(route.operation)),
            }
        }
        any_method
    }
}

/// A request target's path and query.
pub fn split_query(target: &str) -> (&str, &str) {
    memchr::memchr(b'?', target.as_bytes()).map_or((target, ""), |mark| (&target[..mark], &target[mark + 1..]))
}

/// The rest of a path that starts with `base`, in which `{...}` stands for any value.
pub fn below_base<'a>(base: &str, path: &'a str) -> Option<&'a str> {
    let (start, rest) = path.split_at(path.match_indices('/').nth(base.matches('/').count())?.0);
    fits(base, start).then_some(rest)
}

fn bare(path: &str) -> &str {
    split_query(path).0.trim_end_matches('/')
}

fn fits(pattern: &str, path: &str) -> bool {
    let mut segments = path.split('/');
    let all_fit = (pattern.split('/'))
        .all(|part| segments.next().is_some_and(|segment| part == segment || filling(part, segment).is_some()));
    all_fit && segments.next().is_none()
}

/// What a segment has in place of a pattern's braces.
fn filling<'a>(part: &str, segment: &'a str) -> Option<&'a str> {
    let (open, close) = (part.find('{')?, part.rfind('}')?);
    segment.strip_prefix(&part[..open])?.strip_suffix(&part[close + 1..]).filter(|value| !value.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find(method: Option<&str>, path: &str) -> Option<usize> {
        let at = |method, path: &str| Operation { method, path: path.to_owned(), ..Operation::new("op", Kind::Read) };
        let operations = [
            at(None, "/contacts.list"),
            at(Some(Method::GET), "/orders/{id}.json"),
            at(Some(Method::DELETE), "/orders/{{row.id}}.json"),
            at(Some(Method::GET), "/orders/count.json"),
        ];
        Routes::new(&operations).find(method, path).map(OperationId::index)
    }

    #[test]
    fn a_path_alone_names_an_operation_with_no_method() {
        assert_eq!(find(Some("GET"), "/contacts.list/?page=2"), Some(0));
    }

    #[test]
    fn the_method_tells_operations_on_one_path_apart() {
        assert_eq!(find(Some("get"), "/orders/7.json"), Some(1));
        assert_eq!(find(Some("DELETE"), "/orders/7.json"), Some(2));
        assert_eq!(find(Some("PUT"), "/orders/7.json"), None);
    }

    #[test]
    fn a_literal_path_beats_a_pattern() {
        assert_eq!(find(Some("GET"), "/orders/count.json"), Some(3));
    }

    #[test]
    fn a_pattern_takes_exactly_one_segment() {
        assert_eq!(find(None, "/orders/7/8.json"), None);
        assert_eq!(find(None, "/orders/.json"), None);
    }
}
