//! The mock API with no sockets: a request and the time go in, and an answer and its record come out.

use core::net::IpAddr;

use bytes::Bytes;
use http::header::{HOST, RETRY_AFTER};
use http::request::Parts;
use http::uri::Scheme;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response};
use secrecy::SecretString;

use super::callers::{Callers, MOST_STRANGERS};
use super::content::RequestContent;
use super::replays::{MOST_REPLAYS, Replays};
use super::replies::{AnswerContext, Replies, Reply};
use crate::engine::headers::{limits_report, write_headers};
use crate::engine::limiter::{Refused, Request};
use crate::engine::provider::{Decision, Provider};
use crate::model::attempt::{Attempt, Caller, Idempotency};
use crate::model::outcome::{Outcome, Wait};
use crate::model::payload::{Payload, text_of};
use crate::model::policy::{
    Canned, Dialect, Kind, Level, LimitId, OperationId, Policy, RequestCost, Routes, Rule, below_base,
};
use crate::model::summary::Summary;
use crate::model::time::{Span, Time};
use crate::model::words::count;
use crate::model::workload::Workload;

/// In which the embedded mock tells its generator the number of the limit behind a refusal.
pub const LIMIT_HEADER: HeaderName = HeaderName::from_static("x-quotabench-limit");
/// In which the generator tells its embedded mock the number of an operation that shares its path with another.
pub const OPERATION_HEADER: HeaderName = HeaderName::from_static("x-quotabench-operation");

/// A request that has been read.
#[derive(Clone, Copy, Debug)]
pub struct Incoming<'a> {
    pub head: &'a Parts,
    /// The start of the body, if it is a long one.
    pub body: &'a [u8],
    pub peer: IpAddr,
}

/// Where a request leads.
#[derive(Clone, Copy, Debug, Default)]
pub struct Routed {
    pub operation: Option<OperationId>,
    pub is_catalog: bool,
}

/// An answer that a drill gives, whatever the limits say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Forced {
    Admit,
    /// With the wait to announce.
    Refuse(Span),
    Exhaust,
    ServerError,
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
    is_embedded: bool,
    routes: Routes,
    replies: Replies,
    pub provider: Provider,
    callers: Callers,
    pub replays: Replays,
    serial: u64,
    turned_away: u64,
    /// The first request that no wait could make room for.
    never_fits: Option<String>,
}

impl Api {
    pub fn new(policy: &Policy, workload: &Workload, secrets: &[Option<SecretString>], is_embedded: bool) -> Self {
        Self {
            policy: policy.clone(),
            seed: workload.seed,
            is_embedded,
            routes: Routes::new(&policy.operations),
            replies: Replies::new(policy),
            provider: Provider::new(policy, workload.seed),
            callers: Callers::new(policy, workload, secrets),
            replays: Replays::default(),
            serial: 0,
            turned_away: 0,
            never_fits: None,
        }
    }

    /// Whether a request's whole body may matter, and not only its start.
    pub fn reads_bodies(&self) -> bool {
        let answers = &self.policy.answers;
        let own = answers.by_operation.iter().chain(&answers.by_limit).map(|(_, canned)| canned);
        self.policy.operations.iter().any(|operation| !operation.matches.is_empty() || !operation.metered.is_empty())
            || own.chain([&answers.success, &answers.refusal, &answers.exhausted]).any(Canned::reads_request)
    }

    /// Changes the ids in the answers that follow.
    pub const fn skip_serials(&mut self, count: u64) {
        self.serial += count;
    }

    pub const fn callers(&self) -> &Callers {
        &self.callers
    }

    /// Follow an attempt that was not refused with [`Api::answered`].
    pub fn handle(&mut self, incoming: Incoming<'_>, now: Time) -> Handled {
        let asked = RequestContent::new(incoming.head, incoming.body);
        let routed = self.route_asked(&asked);
        let is_login = routed.operation.is_some_and(|id| self.policy.operation(id).login.is_some());
        if let Some((caller, has_expired)) = self.callers.identify_asked(&asked, is_login, incoming.peer, now) {
            let handled = self.answer(&asked, routed, caller, now, None, has_expired);
            if is_login {
                self.note_login(&handled);
            }
            return handled;
        }
        self.turned_away += 1;
        let reply = Reply::plain(503, r#"{"error":"the mock has too many keys in use"}"#);
        let response = Some(reply.respond(HeaderMap::new(), AnswerContext::new(&asked, 0, 0, Caller::default())));
        Handled { response, attempt: None, is_catalog: false }
    }

    /// If this is a login's success, its token stands for the key that got it from now on.
    pub fn note_login(&mut self, handled: &Handled) -> Option<()> {
        let attempt = handled.attempt.filter(|attempt| attempt.outcome == Outcome::Success)?;
        let (login, response) = (self.policy.operation(attempt.operation?).login.as_ref()?, handled.response.as_ref()?);
        let payload = Payload::of_answer(response.headers(), response.body());
        let token = login.token.read(response.headers(), &payload)?;
        let expires = login.life(&payload).map_or(Time::NEVER, |life| attempt.answered + life);
        self.callers.issued(&text_of(&token), attempt.caller, expires);
        Some(())
    }

    pub fn route(&self, head: &Parts, body: &[u8]) -> Routed {
        self.route_asked(&RequestContent::new(head, body))
    }

    fn route_asked(&self, asked: &RequestContent<'_>) -> Routed {
        let head = asked.head;
        let told = self.is_embedded.then(|| head.headers.get(OPERATION_HEADER)?.to_str().ok()?.parse().ok());
        if let Some(index) = told.flatten().filter(|&index| index < self.policy.operations.len()) {
            return Routed { operation: Some(OperationId::new(index)), is_catalog: false };
        }
        let find = |path: &str| {
            let is_catalog =
                head.method == Method::GET && self.replies.catalog.as_ref().is_some_and(|(own, _)| own == path);
            let operation = if is_catalog {
                None
            } else {
                self.routes.find_request(head.method.as_str(), path, || asked.payload())
            };
            (is_catalog || operation.is_some()).then_some(Routed { operation, is_catalog })
        };
        let below = || below_base(self.policy.answers.base_path.as_deref()?, head.uri.path());
        find(head.uri.path()).or_else(|| find(below()?)).unwrap_or_default()
    }

    /// Like [`Api::handle`], for a known caller. A `forced` answer spends nothing, and needs no [`Api::answered`].
    pub fn handle_for(&mut self, incoming: Incoming<'_>, caller: Caller, now: Time, forced: Option<Forced>) -> Handled {
        let asked = RequestContent::new(incoming.head, incoming.body);
        self.answer(&asked, self.route_asked(&asked), caller, now, forced, false)
    }

    /// Estimated from the request, and settled from the answer that it would get.
    fn cost(&self, id: Option<OperationId>, context: AnswerContext<'_>) -> RequestCost {
        let cost = context.asked.estimate(context.operation);
        let settled = id.zip(context.operation).filter(|(_, operation)| operation.is_settled());
        settled.map_or(cost, |(id, operation)| cost.settle(&operation.metered, &self.replies.answer(id, context)))
    }

    /// Why no wait can make room for a request, if that is so.
    fn too_costly(&self, request: Request) -> Option<String> {
        let operation = self.policy.operation(request.operation.filter(|_| request.cost != RequestCost::UNKNOWN)?);
        self.policy.limit_ids().zip(&self.policy.limits).find_map(|(id, limit)| {
            let ((_, units), most) = (self.provider.limiter().claim(id, request)?, limit.quota.capacity());
            let (name, limit) = (&operation.name, &limit.name);
            (units > most).then(|| {
                format!(
                    "A request for {name} costs {}, which can never fit the {} of the limit `{limit}`.",
                    count(units),
                    count(most)
                )
            })
        })
    }

    fn answer(
        &mut self,
        asked: &RequestContent<'_>,
        Routed { operation, is_catalog }: Routed,
        caller: Caller,
        now: Time,
        forced: Option<Forced>,
        has_expired: bool,
    ) -> Handled {
        self.serial += 1;
        let (head, mut context) = (asked.head, AnswerContext::new(asked, self.seed, self.serial, caller));
        context.operation = operation.map(|id| self.policy.operation(id));
        let endpoint = if operation.is_none() { asked.endpoint(&self.policy) } else { 0 };
        let request = Request { cost: self.cost(operation, context), endpoint, ..Request::new(caller, operation) };
        let idempotency = Idempotency::in_headers(&head.headers);
        let is_write =
            operation.is_none_or(|id| self.policy.operation(id).kind != Kind::Read) && !head.method.is_safe();
        // Our own generator never reuses a key, and need not pay for the look.
        let is_watched = is_write && !self.is_embedded && self.policy.rules.level(Rule::IdempotencyKey) != Level::Off;
        let is_stored = is_watched || self.policy.answers.idempotent_replay;
        let replay_key =
            idempotency.key().filter(|_| is_stored).map(|hash| (hash, caller.key, operation.filter(|_| !is_write)));
        let print = replay_key.filter(|_| is_watched).and_then(|_| self.replays.print(head, asked.body, now));
        let stored = replay_key.and_then(|key| self.replays.find(&key));
        let is_reused =
            stored.and_then(|(_, first)| first.zip(print)).is_some_and(|(first, own)| !first.is_same_write(own));
        let replayed = stored.filter(|_| self.policy.answers.idempotent_replay).map(|(serial, _)| serial);

        let decision = match forced {
            None => self.provider.decide(now, request, replayed.is_some() || is_catalog || has_expired),
            Some(forced) => self.as_decided(forced, request),
        };
        let mut attempt = Attempt {
            answered: now + self.policy.latency,
            operation,
            endpoint,
            idempotency,
            has_payload: Some(!asked.body.is_empty()),
            units: if decision.outcome() == Outcome::Refused { request.cost.estimated } else { request.cost.settled },
            ..Attempt::new(now, caller, decision.outcome())
        };
        let (mut headers, mut refusal) = (HeaderMap::with_capacity(6), None);
        let key_reused;
        let reply = match decision {
            Decision::Success if has_expired => {
                attempt.outcome = Outcome::Failed;
                Some(&self.replies.expired)
            }
            Decision::Success if is_reused => {
                (attempt.outcome, attempt.reuses_key) = (Outcome::Failed, true);
                key_reused = Reply::plain(422, r#"{"error":"this Idempotency-Key was used for another request"}"#);
                Some(&key_reused)
            }
            Decision::Success => {
                match (replayed, replay_key) {
                    (Some(serial), _) => context.serial = serial,
                    (None, Some(key)) if stored.is_none() => self.replays.store(key, self.serial, print),
                    (None, _) => {}
                }
                self.replies.catalog.as_ref().filter(|_| is_catalog).map(|(_, reply)| reply)
            }
            Decision::Refused(refused) => {
                (attempt.answered, attempt.wait, context.wait) = (now, self.as_announced(refused.wait), refused.wait);
                refusal = Some(refused).filter(|_| !self.policy.limits.is_empty());
                attempt.limit = Some(refused.limit).filter(|_| forced.is_none());
                headers.extend(self.is_embedded.then(|| (LIMIT_HEADER, refused.limit.index().into())));
                if let (None, Wait::Standard(wait)) = (refusal, attempt.wait) {
                    headers.insert(RETRY_AFTER, wait.ceil_secs().into());
                }
                Some(refusal.map_or(&self.replies.refusal, |refused| self.replies.refusal_by(refused.limit)))
            }
            Decision::Exhausted => Some(&self.replies.exhausted),
            Decision::ServerError => Some(&self.replies.server_error),
            Decision::Dropped => None,
        };
        write_headers(&mut headers, &self.policy, self.provider.limiter(), now, request, refusal);
        let mut response = match reply {
            None if decision == Decision::Success => Some(self.replies.success(operation, headers, context)),
            reply => reply.map(|reply| reply.respond(headers, context)),
        };
        if let Some(response) = response.as_mut().filter(|_| attempt.limit.is_some())
            && let Some(why) = self.too_costly(request)
        {
            // The vendors' SDKs obey this header.
            response.headers_mut().insert("x-should-retry", HeaderValue::from_static("false"));
            *response.body_mut() = serde_json::json!({ "error": { "message": why } }).to_string().into();
            self.never_fits.get_or_insert(why);
        }
        if decision == Decision::Success
            && context.operation.is_some_and(|operation| operation.reports_limits)
            && let Some(response) = &mut response
        {
            *response.body_mut() = limits_report(&self.policy, self.provider.limiter(), now, caller).into();
        }
        attempt.status = response.as_ref().map(|response| response.status().as_u16());
        Handled { response, attempt: Some(attempt), is_catalog }
    }

    /// A forced refusal looks like one from a limit that counts the request and computes its waits.
    fn as_decided(&self, forced: Forced, request: Request) -> Decision {
        let unfitness = |&limit: &LimitId| {
            // A named resource is waited for until its reset, so a drill of backoff must not look like one.
            let (is_free, limit) = (self.provider.limiter().claim(limit, request).is_none(), self.policy.limit(limit));
            (is_free, limit.resource.is_some(), limit.retry_after)
        };
        match forced {
            Forced::Admit => Decision::Success,
            Forced::Refuse(wait) => Decision::Refused(Refused {
                limit: self.policy.limit_ids().min_by_key(unfitness).unwrap_or(LimitId::new(0)),
                wait,
            }),
            Forced::Exhaust => Decision::Exhausted,
            Forced::ServerError => Decision::ServerError,
        }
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
        summary.warnings.extend(self.never_fits.clone());
        if self.turned_away > 0 {
            summary.warnings.push(format!(
                "{} keys were in use at once, the mock's limit, so {} requests with new keys got a 503 and are not counted here.",
                count(MOST_STRANGERS as u64),
                count(self.turned_away)
            ));
        }
    }
}

/// The scheme and host by which the client reached the mock. A proxy's tunnel leaves its scheme as an extension.
pub fn origin(head: &Parts) -> String {
    let host = head.headers.get(HOST).and_then(|host| host.to_str().ok()).unwrap_or("localhost");
    format!("{}://{host}", head.extensions.get().unwrap_or(&Scheme::HTTP))
}
