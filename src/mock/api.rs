//! The mock API with no sockets: a request and the time go in, and an answer and its record come out.

use std::net::IpAddr;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, HeaderName, Method, Response};

use super::callers::{Callers, MOST_STRANGERS};
use super::replays::{MOST_REPLAYS, Replays};
use super::replies::{Occasion, Replies, Reply};
use crate::attempt::{Attempt, Idempotency, Wait};
use crate::headers::write_headers;
use crate::judge::hash_idempotency_key;
use crate::limiter::Request;
use crate::load::IDEMPOTENCY_KEY;
use crate::policy::{Dialect, Policy, Routes};
use crate::provider::{Decision, Provider};
use crate::report::words::count;
use crate::scenario::Scenario;
use crate::summary::Summary;
use crate::time::{Span, Time};

/// In which the embedded mock tells its generator the number of the limit behind a refusal.
pub const LIMIT_HEADER: HeaderName = HeaderName::from_static("x-quotabench-limit");

/// A request that has been read.
#[derive(Clone, Copy, Debug)]
pub struct Incoming<'a> {
    pub head: &'a Parts,
    /// The start of the body, if it is a long one.
    pub body: &'a [u8],
    pub peer: IpAddr,
}

/// What to do about a request.
#[derive(Debug)]
pub struct Handled {
    /// `None` to drop the connection.
    pub response: Option<Response<Bytes>>,
    /// Its `answered` is the time to answer at. `None` for a request that the mock could not take on.
    pub attempt: Option<Attempt>,
    pub is_catalog: bool,
}

#[derive(Debug)]
pub struct Api {
    policy: Policy,
    seed: u64,
    names_limits: bool,
    routes: Routes,
    replies: Replies,
    provider: Provider,
    callers: Callers,
    replays: Replays,
    serial: u64,
    turned_away: u64,
}

impl Api {
    pub fn new(scenario: &Scenario, names_limits: bool) -> Self {
        let Scenario { policy, workload, .. } = scenario;
        Self {
            policy: policy.clone(),
            seed: workload.seed,
            names_limits,
            routes: Routes::new(&policy.operations),
            replies: Replies::new(policy),
            provider: Provider::new(policy, workload.seed),
            callers: Callers::new(policy, workload),
            replays: Replays::default(),
            serial: 0,
            turned_away: 0,
        }
    }

    pub const fn callers(&self) -> &Callers {
        &self.callers
    }

    /// Follow an attempt that was not refused with [`Api::answered`].
    pub fn handle(&mut self, incoming: Incoming<'_>, now: Time) -> Handled {
        let head = incoming.head;
        self.serial += 1;
        let mut occasion =
            Occasion { seed: self.seed, serial: self.serial, caller: Default::default(), wait: Span::ZERO };
        let Some(caller) = self.callers.identify(&head.headers, incoming.peer, now) else {
            self.turned_away += 1;
            let reply = Reply::plain(503, r#"{"error":"the mock has too many keys in use"}"#);
            return Handled {
                response: Some(reply.respond(HeaderMap::new(), occasion)),
                attempt: None,
                is_catalog: false,
            };
        };
        occasion.caller = caller;
        let catalog =
            self.replies.catalog.as_ref().filter(|(path, _)| head.method == Method::GET && path == head.uri.path());
        let operation = catalog.map_or_else(|| self.routes.find(Some(head.method.as_str()), head.uri.path()), |_| None);
        let request = Request { caller, operation };
        let idempotency = head.headers.get(IDEMPOTENCY_KEY).map(|value| hash_idempotency_key(value.as_bytes()));
        let replay_key =
            idempotency.filter(|_| self.policy.answers.idempotent_replay).map(|hash| (hash, caller.key, operation));
        let replayed = replay_key.and_then(|key| self.replays.find(&key));

        let decision = self.provider.decide(now, request, replayed.is_some() || catalog.is_some());
        let mut attempt = Attempt {
            answered: now + self.policy.latency,
            operation,
            idempotency: idempotency.map_or(Idempotency::Missing, Idempotency::Key),
            has_payload: Some(!incoming.body.is_empty()),
            ..Attempt::new(now, caller, decision.outcome())
        };
        let (mut headers, mut refusal) = (HeaderMap::with_capacity(6), None);
        let reply = match decision {
            Decision::Success => {
                match (replayed, replay_key) {
                    (Some(serial), _) => occasion.serial = serial,
                    (None, Some(key)) => self.replays.store(key, self.serial),
                    (None, None) => {}
                }
                Some(catalog.map_or_else(|| self.replies.success(operation), |(_, reply)| reply))
            }
            Decision::Refused(refused) => {
                (refusal, occasion.wait) = (Some(refused), refused.wait);
                (attempt.answered, attempt.limit, attempt.wait) =
                    (now, Some(refused.limit), self.as_announced(refused.wait));
                headers.extend(self.names_limits.then(|| (LIMIT_HEADER, refused.limit.index().into())));
                Some(self.replies.refusal_by(refused.limit))
            }
            Decision::Exhausted => Some(&self.replies.exhausted),
            Decision::ServerError => Some(&self.replies.server_error),
            Decision::Dropped => None,
        };
        write_headers(&mut headers, &self.policy, self.provider.limiter(), now, request, refusal);
        let response = reply.map(|reply| reply.respond(headers, occasion));
        attempt.status = response.as_ref().map(|response| response.status().as_u16());
        Handled { response, attempt: Some(attempt), is_catalog: catalog.is_some() }
    }

    fn as_announced(&self, wait: Span) -> Wait {
        match self.policy.wire.dialect {
            Dialect::None => self.policy.wire.default_wait.map_or(Wait::Absent, Wait::Implied),
            _ => Wait::Standard(Span::from_secs(wait.ceil_secs())),
        }
    }

    /// An admitted request has been answered, or its client has gone.
    pub fn answered(&mut self, request: Request) {
        self.provider.answered(request);
    }

    /// Adds what only the server knows.
    pub fn report(&self, summary: &mut Summary) {
        summary.credits_spent = self.provider.credits_spent();
        if self.replays.evicted > 0 {
            summary.warnings.push(format!(
                "The mock keeps the last {} idempotency keys and forgot {} older ones; a repeat of one of those would have run again.",
                count(MOST_REPLAYS as u64),
                count(self.replays.evicted)
            ));
        }
        if self.turned_away > 0 {
            summary.warnings.push(format!(
                "{} keys were in use at once, the mock's limit, so {} requests with new keys got a 503 and are not counted here.",
                count(MOST_STRANGERS as u64),
                count(self.turned_away)
            ));
        }
    }
}
