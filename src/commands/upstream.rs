//! The user's own stub or sandbox, which answers the requests that the mock's limits admit.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use bytes::Bytes;
use foldhash::HashMap;
use http::header::ACCEPT_ENCODING;
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode};
use secrecy::{ExposeSecret, SecretString};

use crate::engine::headers::read_answer;
use crate::engine::mock::Handled;
use crate::formats::scenario::Scenario;
use crate::model::attempt::Attempt;
use crate::model::failure::{Blame, Failure};
use crate::model::outcome::{Fault, Outcome};
use crate::model::policy::{Kind, OperationId, Policy};
use crate::model::time::{Span, Time};
use crate::model::words::counted;
use crate::model::workload::CallValues;
use crate::net::catalog;
use crate::net::client::{Answer, BodyLimits, ConnectOptions, Connector};
use crate::net::consent::{Consent, LenientRoutes, PossibleMethods, lenient_path};
use crate::net::forward::Forwarder;
use crate::net::secrets::known_secrets;
use crate::net::server::own_answer;
use crate::net::target::Target;

/// `--upstream`, and what goes with it.
#[derive(Clone, Debug)]
pub struct UpstreamOptions {
    pub target: Target,
    pub connect: ConnectOptions,
    pub consent: Consent,
}

pub struct Upstream {
    forwarder: Forwarder,
    policy: Policy,
    lenient: LenientRoutes,
    timeout: Span,
    max_body: u64,
    consent: Consent,
    /// The secret of the scenario's first key that has one.
    pub secret: Option<SecretString>,
    /// What the upstream's own catalog says, by an operation's name as a path. `None` is a kind that we do not know.
    catalog: HashMap<String, Option<Kind>>,
    withheld: Cell<u64>,
    withheld_effects: RefCell<BTreeSet<Kind>>,
}

impl Upstream {
    /// Reads the catalog first, so that a write that the scenario calls a read still needs consent.
    pub async fn connect(options: UpstreamOptions, scenario: &Scenario) -> Result<Self, Failure> {
        let forwarder = Forwarder::new(Connector::new(&options.target, &options.connect).or_bad_input()?);
        let secret = known_secrets(&scenario.workload).into_iter().flatten().next();
        let mut catalog = HashMap::default();
        if let Some(template) = &scenario.catalog_request {
            let variables: HashMap<String, String> = std::env::vars_os()
                .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
                .collect();
            let filled =
                template.fill(&CallValues::default(), |name| variables.get(name).map_or("", |value| value.trim()));
            let mut request = options.target.request(Method::GET, filled).or_bad_input()?;
            let auth = &scenario.policy.wire.auth;
            if let Some(value) = secret.as_ref().and_then(|secret| auth.value(secret.expose_secret())) {
                request.headers_mut().insert(&auth.header, value);
            }
            for (name, kind) in catalog::fetch(&forwarder.client, &request, scenario).await?.into_iter().flatten() {
                let known: &mut Option<Kind> = catalog.entry(lenient_path(&name)).or_insert(kind);
                *known = known.zip(kind).map(|(one, other)| one.max(other));
            }
        }
        Ok(Self {
            forwarder,
            policy: scenario.policy.clone(),
            lenient: LenientRoutes::new(&scenario.policy),
            timeout: scenario.workload.timeout,
            max_body: scenario.max_body,
            consent: options.consent,
            secret,
            catalog,
            withheld: Cell::default(),
            withheld_effects: RefCell::default(),
        })
    }

    pub const fn target(&self) -> &Target {
        self.forwarder.target()
    }

    /// All that a request may do.
    fn effects(&self, head: &Parts, body: &[u8], attempt: &Attempt) -> Vec<Kind> {
        let methods = PossibleMethods::new(&head.method, &head.headers, head.uri.query().unwrap_or_default(), body);
        let by_method = methods.effect();
        let mut effects = self.effects_as(attempt.operation, head, by_method);
        for other in
            self.lenient.find(head, body, &methods).into_iter().filter(|&other| Some(other) != attempt.operation)
        {
            effects.extend(self.effects_as(Some(other), head, by_method));
        }
        effects
    }

    fn effects_as(&self, operation: Option<OperationId>, head: &Parts, by_method: Kind) -> Vec<Kind> {
        let operation = operation.map(|id| self.policy.operation(id));
        let names = operation.map(|operation| operation.name.as_str()).into_iter().chain([head.uri.path()]);
        let listed =
            names.filter_map(|name| self.catalog.get(&lenient_path(name))).max_by_key(|kind| (kind.is_none(), **kind));
        let deletes_by_post =
            || self.policy.operations.iter().any(|one| one.kind == Kind::Delete && one.method != Some(Method::DELETE));
        match (operation.map(|operation| operation.kind), listed) {
            (_, Some(None)) => vec![Kind::Write, Kind::Delete],
            (None, None) if head.method.is_safe() || by_method == Kind::Delete => vec![by_method],
            (None, None) if deletes_by_post() => vec![Kind::Write, Kind::Delete],
            (None, None) => vec![Kind::Write],
            (stated, listed) => vec![stated.into_iter().chain(listed.copied().flatten()).fold(by_method, Kind::max)],
        }
    }

    /// Replaces the mock's answer to an admitted request, and its record, with the upstream's. `now` reads the mock's clock.
    pub async fn forward(&self, head: &Parts, body: Bytes, handled: &mut Handled, now: impl Fn() -> Time) {
        let Some(attempt) = &mut handled.attempt else { return };
        let effects = self.effects(head, &body, attempt);
        let is_read = effects.iter().all(|&effect| effect == Kind::Read);
        let mut response = match self.consent.check(effects.iter().copied()) {
            Ok(()) => (self.exchange(head, body, is_read).await).unwrap_or_else(|why| {
                own_answer(StatusCode::BAD_GATEWAY, &format!("no answer from the upstream: {why}"))
            }),
            Err(needed) => {
                self.withheld.update(|requests| requests + 1);
                self.withheld_effects.borrow_mut().extend(effects);
                own_answer(StatusCode::FORBIDDEN, &format!("not passed to the upstream without --allow {needed}"))
            }
        };
        attempt.answered = attempt.answered.max(now());
        // A connection that is to be dropped has no answer to replace.
        let Some(own) = handled.response.take() else { return };
        read_answer(attempt, response.status().as_u16(), response.headers(), response.body(), &self.policy.wire);
        if attempt.outcome != Outcome::Refused {
            let describes_limits = |name: &HeaderName| name.as_str().contains("limit");
            let ours = own.headers().iter().filter(|(name, _)| describes_limits(name));
            response
                .headers_mut()
                .extend(ours.map(|(name, value)| (name.clone(), value.clone())).collect::<HeaderMap>());
        }
        handled.response = Some(response);
    }

    async fn exchange(&self, head: &Parts, body: Bytes, is_read: bool) -> Result<Response<Bytes>, &'static str> {
        let mut request = self.forwarder.request(head, body).ok_or("the request's path is empty or has `..` in it")?;
        // The client may take codings that cannot be read here, and every client takes a plain body.
        request.headers_mut().insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        let read = async {
            let mut begun = self.forwarder.send(&request, head).await;
            if is_read && matches!(begun, Err(Fault::Closed)) {
                begun = self.forwarder.send(&request, head).await;
            }
            Answer::read(begun?, BodyLimits::whole(self.max_body)).await
        };
        let answer = tokio::time::timeout(self.timeout.into(), read).await.unwrap_or(Err(Fault::Timeout));
        let Answer { status, headers, body, .. } = answer.map_err(Fault::explanation)?;
        let mut response = Response::new(body.into());
        (*response.status_mut(), *response.headers_mut()) =
            (StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY), headers);
        self.forwarder.point_body_back(&mut response, head);
        Ok(response)
    }

    /// What was kept from the upstream, and how to allow it.
    pub fn withheld(&self) -> Option<String> {
        let needed = self.consent.check(self.withheld_effects.borrow().iter().chain(&self.consent.0).copied()).err()?;
        Some(format!(
            "{} that may change data got a 403 and did not reach the upstream; if you mean it, pass --allow {needed}, or list a read under [api.operations]",
            counted(self.withheld.get(), "request"),
        ))
    }
}
