//! Nothing is changed or deleted on a real server unless `--allow` names that kind of change.

use std::cell::LazyCell;

use http::request::Parts;
use http::{HeaderMap, Method};
use percent_encoding::percent_decode_str;

use super::client::Outgoing;
use crate::model::payload::Payload;
use crate::model::policy::{Kind, Operation, OperationId, Policy, Routes, below_base, split_query};

/// Frameworks take the method from these, so a POST can be a DELETE.
const METHOD_OVERRIDES: [&str; 3] = ["x-http-method-override", "x-http-method", "x-method-override"];

/// The kinds of change that the user has allowed.
#[derive(Clone, Debug, Default)]
pub struct Consent(pub Vec<Kind>);

impl Consent {
    /// `Err` with the value that `--allow` must have, unless it covers all of `effects`.
    pub fn check(&self, effects: impl IntoIterator<Item = Kind>) -> Result<(), String> {
        let effects = Vec::from_iter(effects);
        let needed = Kind::ALL.iter().copied().filter(|kind| *kind != Kind::Read && effects.contains(kind));
        if needed.clone().all(|kind| self.0.contains(&kind)) {
            return Ok(());
        }
        Err(needed.map(Kind::name).collect::<Vec<_>>().join(","))
    }
}

/// The methods that a server may take a request for: its own, and those that it names in a header or as `_method`.
pub struct PossibleMethods(Vec<Method>);

impl PossibleMethods {
    pub fn new(method: &Method, headers: &HeaderMap, query: &str, body: &[u8]) -> Self {
        let mut named: Vec<Vec<u8>> = METHOD_OVERRIDES
            .into_iter()
            .flat_map(|name| headers.get_all(name))
            .map(|name| name.as_bytes().into())
            .collect();
        if [query.as_bytes(), body].iter().any(|text| memchr::memmem::find(text, b"method").is_some()) {
            let payloads = [Payload::of_request(headers, "", body), Payload::of_request(headers, query, b"")];
            let fields =
                payloads.iter().flat_map(Payload::documents).filter_map(|fields| fields.get("_method")?.as_str());
            named.extend(fields.map(Vec::from));
        }
        let named = named.into_iter().filter_map(|name| Method::from_bytes(&name.to_ascii_uppercase()).ok());
        // Frameworks answer a HEAD with the GET's handler.
        Self(named.chain([method.clone()]).chain((method == Method::HEAD).then_some(Method::GET)).collect())
    }

    pub fn of(request: &Outgoing) -> Self {
        Self::new(request.method(), request.headers(), request.uri().query().unwrap_or_default(), request.body())
    }

    /// The least that the request does, whatever its operation is said to be.
    pub fn effect(&self) -> Kind {
        self.0.iter().map(Kind::implied_by).fold(Kind::Read, Kind::max)
    }
}

/// A path as a lenient server reads it: decoded, in lower case, and without empty segments or parameters.
pub fn lenient_path(path: &str) -> String {
    let decoded = percent_decode_str(split_query(path).0).decode_utf8_lossy().to_lowercase();
    let segments = decoded.split(['/', '\\']).filter_map(|segment| segment.split(';').next());
    segments.filter(|segment| !["", "."].contains(segment)).flat_map(|segment| ["/", segment]).collect()
}

/// Finds the operations that a lenient server may take a request for, however it is spelt.
pub struct LenientRoutes {
    routes: Routes,
    base: String,
}

impl LenientRoutes {
    pub fn new(policy: &Policy) -> Self {
        let lenient = |operation: &Operation| Operation { path: lenient_path(&operation.path), ..operation.clone() };
        let operations: Vec<_> = policy.operations.iter().map(lenient).collect();
        Self {
            routes: Routes::new(&operations),
            base: lenient_path(policy.answers.base_path.as_deref().unwrap_or_default()),
        }
    }

    /// Each element of a list counts as a request too, as in a batch of GraphQL's.
    pub fn find(&self, head: &Parts, body: &[u8], methods: &PossibleMethods) -> Vec<OperationId> {
        let (path, query) = (lenient_path(head.uri.path()), head.uri.query().unwrap_or_default());
        let payloads = LazyCell::new(|| Payload::of_request(&head.headers, query, body).with_its_elements());
        let requests = if self.routes.has_matches() { payloads.len() } else { 1 };
        let mut found = Vec::new();
        for method in &methods.0 {
            for path in [Some(path.as_str()), below_base(&self.base, &path)].into_iter().flatten() {
                found.extend(
                    (0..requests).filter_map(|at| self.routes.find_request(method.as_str(), path, || &payloads[at])),
                );
            }
        }
        found
    }
}
