//! Which operation a logged request belongs to, or else a harmless name for its path.

use foldhash::HashMap;
use indexmap::IndexSet;

use crate::analysis::audit::Route;
use crate::model::hash::hash;
use crate::model::policy::{OperationId, Policy, Routes};
use crate::model::redact;

/// Past this many, unlisted paths share one name.
const MOST_ROUTES: usize = 500;
const MOST_REMEMBERED: usize = 20_000;

pub struct Paths {
    routes: Routes,
    by_name: HashMap<String, OperationId>,
    /// What the log may have before each operation's own path.
    base: String,
    /// Why a path does not settle the operation, if so.
    pub ambiguity: Option<String>,
    unlisted: IndexSet<Route>,
    remembered: HashMap<u64, (Option<OperationId>, u16)>,
}

/// The method, if `text` is a whole request line, the host, if it is a URL, and the path with its query.
pub fn split_request(text: &str) -> (Option<&str>, &str, &str) {
    if matches!(text.as_bytes(), [b'/', ..]) {
        return (None, "", text);
    }
    let is_method = |word: &str| word.len() <= 8 && word.bytes().all(|byte| byte.is_ascii_uppercase());
    let (method, target) = match memchr::memchr(b' ', text.as_bytes()).map(|space| text.split_at(space)) {
        // API Gateway writes the method before a route that begins with one.
        Some((word, rest)) if is_method(word) => {
            (Some(word), rest.split_whitespace().find(|word| !is_method(word)).unwrap_or_default())
        }
        _ => (None, text),
    };
    let url = if target.starts_with('/') { None } else { target.split_once("://") };
    let Some((_, rest)) = url else { return (method, "", target) };
    // A password can hold a slash, and is only known by the `@` after it.
    let looks_like_host =
        |text: &str| text.rsplit_once(':').is_none_or(|(_, port)| port.parse::<u16>().is_ok() || port.ends_with(']'));
    let split = |rest| (rest, str::find(rest, ['/', '?']).unwrap_or(str::len(rest)));
    let (rest, end) = Some(split(rest))
        .filter(|&(rest, end)| looks_like_host(&rest[..end]))
        .unwrap_or_else(|| split(rest.rsplit('@').next().unwrap_or(rest)));
    // The host becomes a label, and a damaged line can have part of its query there.
    let is_name = |host: &&str| host.chars().all(|c| c.is_alphanumeric() || ".-_:[]".contains(c));
    let host = rest[..end].rsplit('@').next().filter(is_name).unwrap_or_default();
    (method, host, if end == rest.len() { "/" } else { &rest[end..] })
}

/// The API key in a query, if it has one.
pub fn key_in_query(query: &str) -> Option<&str> {
    const NAMES: [&str; 9] =
        ["api_key", "apikey", "api-key", "api_token", "access_token", "access_key", "subscription-key", "appid", "key"];
    let pairs = Some(query).filter(|query| !query.is_empty())?.split('&').filter_map(|pair| pair.split_once('='));
    let rank = |name: &str| NAMES.iter().position(|one| one.eq_ignore_ascii_case(name));
    let keys = pairs.filter(|(_, value)| !value.is_empty()).filter_map(|(name, value)| Some((rank(name)?, value)));
    keys.min().map(|(_, value)| value).filter(|value| !super::record::is_masked(value))
}

/// API Gateway's `path` begins with the stage, and has as many segments after that as its route's `template`,
/// unless that catches any path.
pub fn without_stage<'a>(path: &'a str, template: &str, stage: Option<&str>) -> &'a str {
    let segments = |text: &str| text.split('?').next().unwrap_or(text).matches('/').count();
    let has_stage = if template.contains(['+', '$']) {
        stage.is_some_and(|stage| path.split('/').nth(1) == Some(stage))
    } else {
        path.starts_with('/') && segments(path) == segments(template) + 1
    };
    path.match_indices('/').nth(1).filter(|_| has_stage).map_or(path, |(slash, _)| &path[slash..])
}

impl Paths {
    pub fn new(policy: &Policy) -> Self {
        let base = policy.answers.base_path.clone().unwrap_or_default();
        let by_name = policy.operation_ids().map(|id| (policy.operation(id).name.clone(), id)).collect();
        Self {
            routes: Routes::new(&policy.operations),
            by_name,
            base,
            ambiguity: policy.check_logged_routes().err().map(|shared| shared.to_string()),
            unlisted: IndexSet::new(),
            remembered: HashMap::default(),
        }
    }

    /// The operation, or else the number of its [`Route`]. `path` has no query.
    pub fn find(&mut self, method: &str, path: &str, secret: Option<&str>) -> (Option<OperationId>, u16) {
        let known_as = hash((method, path));
        if let Some(&found) = self.remembered.get(&known_as) {
            return found;
        }
        let rooted = if path.starts_with('/') { path.to_owned() } else { format!("/{path}") };
        let below_base = crate::model::policy::below_base(&self.base, &rooted);
        let mut readings = std::iter::once(rooted.as_str()).chain(below_base).filter(|_| !path.is_empty());
        let operation =
            readings.find_map(|path| self.routes.find(Some(method).filter(|method| !method.is_empty()), path));
        let found = (operation, if operation.is_some() { 0 } else { self.unlisted(method, &rooted, secret) });
        if self.remembered.len() >= MOST_REMEMBERED {
            self.remembered.clear();
        }
        self.remembered.insert(known_as, found);
        found
    }

    pub fn has_seen(&self, method: &str, path: &str) -> bool {
        self.remembered.contains_key(&hash((method, path)))
    }

    /// For our own attempts, which name the operation.
    pub fn named(&mut self, name: &str) -> (Option<OperationId>, u16) {
        self.by_name.get(name).copied().map_or_else(|| self.find("", name, None), |id| (Some(id), 0))
    }

    fn unlisted(&mut self, method: &str, path: &str, secret: Option<&str>) -> u16 {
        let is_method = method.len() <= 8 && method.bytes().all(|byte| byte.is_ascii_alphabetic());
        let mut route = Route {
            method: if is_method { method.to_ascii_uppercase() } else { String::new() },
            path: redact::route(path, secret),
        };
        if self.unlisted.len() >= MOST_ROUTES && !self.unlisted.contains(&route) {
            route = Route { method: String::new(), path: "/{other}".to_owned() };
        }
        self.unlisted.insert_full(route).0 as u16
    }

    pub fn finish(self) -> Vec<Route> {
        self.unlisted.into_iter().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_line_or_a_url_gives_its_path() {
        assert_eq!(split_request("GET /a?b=c HTTP/1.1"), (Some("GET"), "", "/a?b=c"));
        assert_eq!(
            split_request("https://user:word@api.example.test:8443/a?b"),
            (None, "api.example.test:8443", "/a?b")
        );
        assert_eq!(split_request("https://user:word@api.example.test"), (None, "api.example.test", "/"));
        assert_eq!(split_request("https://user:pass/word@api.example.test/a"), (None, "api.example.test", "/a"));
        assert_eq!(split_request("https://api.example.key=sk-alpha-77"), (None, "", "/"));
    }

    #[test]
    fn identifiers_and_tokens_leave_a_path() {
        let mut paths = Paths::new(&Policy::default());
        for path in
            ["/v1/orders/123/getLineItems", "/hook/XkQpRzTwVb", "/bot12:AAf3c9/me", "/u/my-secret/x", "/a;sid=abc"]
        {
            paths.find("get", path, Some("my-secret"));
        }
        let names: Vec<_> = paths.finish().into_iter().map(|route| route.path).collect();
        assert_eq!(names, ["/v1/orders/{id}/getLineItems", "/hook/{id}", "/{id}/me", "/u/{id}/x", "/{id}"]);
    }
}
