//! The mock's canned answers, made ready once so that most requests only copy them.

use std::fmt::Write;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, LINK};
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use rand::RngExt;
use rand_pcg::Pcg64;

use super::api::origin;
use super::content::RequestContent;
use super::supplied::supply;
use crate::engine::headers::replace;
use crate::model::attempt::Caller;
use crate::model::payload::{Payload, is_event_stream};
use crate::model::policy::{AnswerValue, Canned, LimitId, Operation, OperationId, Page, Pages, Policy, StreamEvent};
use crate::model::template::Template;
use crate::model::time::Span;
use crate::model::workload::Escape;

/// What an answer's gaps are filled from.
#[derive(Clone, Copy, Debug)]
pub struct AnswerContext<'a> {
    pub asked: &'a RequestContent<'a>,
    pub operation: Option<&'a Operation>,
    pub seed: u64,
    /// The request's number, from 1. A replay has that of the request that it replays.
    pub serial: u64,
    pub caller: Caller,
    pub wait: Span,
}

impl<'a> AnswerContext<'a> {
    pub const fn new(asked: &'a RequestContent<'a>, seed: u64, serial: u64, caller: Caller) -> Self {
        Self { asked, operation: None, seed, serial, caller, wait: Span::ZERO }
    }

    fn random(self, stream: u128, number: u64) -> Pcg64 {
        Pcg64::new(u128::from(self.seed) << 64 | u128::from(number), stream)
    }

    pub fn token(self) -> String {
        format!("mock{:032x}", self.random(5, self.serial).random::<u128>())
    }

    fn fill(self, template: &Template<AnswerValue>, escape: Escape) -> String {
        let random = |stream, number| self.random(stream, number);
        let usage = || self.asked.usage(self.operation);
        let uuid = |stream, number| uuid::Builder::from_random_bytes(random(stream, number).random()).into_uuid();
        template.render(|value, out| {
            // Writing to a string cannot fail.
            let _ = match value {
                AnswerValue::Counter => write!(out, "{}", self.serial),
                AnswerValue::Uuid => write!(out, "{}", uuid(1, self.serial)),
                AnswerValue::Hex16 => write!(out, "{:016x}", random(2, self.serial).random::<u64>()),
                AnswerValue::GroupUuid => write!(out, "{}", uuid(3, self.caller.group.into())),
                AnswerValue::StoreUuid => write!(out, "{}", uuid(4, self.caller.store.into())),
                AnswerValue::RetryAfter => write!(out, "{}", self.wait.ceil_secs()),
                AnswerValue::Token => out.write_str(&self.token()),
                AnswerValue::InputTokens => write!(out, "{}", usage()[0]),
                AnswerValue::OutputTokens => write!(out, "{}", usage()[1]),
                AnswerValue::TotalTokens => write!(out, "{}", usage().into_iter().fold(0, u64::saturating_add)),
                AnswerValue::Echo(echo) => return escape.append_value(&self.asked.echo(echo, self.operation), out),
            };
        })
    }
}

/// One canned answer.
#[derive(Clone, Debug)]
pub struct Reply {
    status: StatusCode,
    fixed_headers: Vec<(HeaderName, HeaderValue)>,
    filled_headers: Vec<(HeaderName, Template<AnswerValue>)>,
    body: Result<Bytes, Template<AnswerValue>>,
    escape: Escape,
    events: Vec<StreamEvent>,
    /// Whether the last answer laid over it gave a body.
    has_own_body: bool,
}

impl Reply {
    /// A JSON answer.
    pub fn plain(status: u16, body: impl Into<Bytes>) -> Self {
        Self {
            status: StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR),
            fixed_headers: vec![(CONTENT_TYPE, HeaderValue::from_static("application/json"))],
            filled_headers: Vec::new(),
            body: Ok(body.into()),
            escape: Escape::Json,
            events: Vec::new(),
            has_own_body: false,
        }
    }

    /// This answer, but for the parts that `canned` gives.
    fn but(mut self, canned: &Canned) -> Self {
        self.status = canned.status.and_then(|status| StatusCode::from_u16(status).ok()).unwrap_or(self.status);
        for (name, value) in &canned.headers {
            self.fixed_headers.retain(|(own, _)| own != name);
            self.filled_headers.retain(|(own, _)| own != name);
            if name == CONTENT_TYPE {
                self.escape = Escape::for_type(value.fixed().unwrap_or_default());
            }
            match value.fixed().and_then(|text| text.parse().ok()) {
                Some(value) => self.fixed_headers.push((name.clone(), value)),
                None => self.filled_headers.push((name.clone(), value.clone())),
            }
        }
        if let Some(body) = &canned.body {
            self.body = body.fixed().map(|text| Bytes::copy_from_slice(text.as_bytes())).ok_or_else(|| body.clone());
        }
        self.has_own_body = canned.body.is_some();
        if self.has_own_body || !canned.events.is_empty() {
            self.events.clone_from(&canned.events);
        }
        self
    }

    fn streams_to(&self, asked: &RequestContent<'_>) -> bool {
        let accepts = || asked.head.headers.get(ACCEPT).is_some_and(|types| types == "text/event-stream");
        let asks = || asked.payload().documents().iter().any(|fields| fields["stream"] == true);
        !self.events.is_empty() && (!self.has_own_body || asks() || accepts())
    }

    /// Adds its own headers to `headers`, in place of any with the same names.
    pub fn respond(&self, mut headers: HeaderMap, context: AnswerContext<'_>) -> Response<Bytes> {
        for (name, value) in &self.fixed_headers {
            headers.insert(name, value.clone());
        }
        for (name, template) in &self.filled_headers {
            let escape = if name == http::header::LOCATION { Escape::Url } else { Escape::None };
            replace(&mut headers, name.clone(), &context.fill(template, escape));
        }
        let mut response = Response::new(if self.streams_to(context.asked) {
            headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/event-stream; charset=utf-8"));
            let is_sent = |event: &&StreamEvent| event.when.iter().all(|test| test.holds(context.asked.payload()));
            let events = self.events.iter().filter(is_sent).map(|event| context.fill(&event.text, Escape::Json));
            events.collect::<String>().into()
        } else {
            self.body.as_ref().map_or_else(|template| context.fill(template, self.escape).into(), Bytes::clone)
        });
        (*response.status_mut(), *response.headers_mut()) = (self.status, headers);
        response
    }
}

/// Every answer that a policy's mock can give.
#[derive(Clone, Debug)]
pub struct Replies {
    unmatched: Reply,
    by_operation: Vec<Reply>,
    by_limit: Vec<Reply>,
    /// For a refusal that no limit stands behind.
    pub refusal: Reply,
    /// By operation.
    pages: Vec<Option<Pages>>,
    pub exhausted: Reply,
    pub server_error: Reply,
    /// For a token that has expired.
    pub expired: Reply,
    /// With its path.
    pub catalog: Option<(String, Reply)>,
}

impl Replies {
    pub fn new(policy: &Policy) -> Self {
        let answers = &policy.answers;
        let success = Reply::plain(200, r#"{"ok":true}"#).but(&answers.success);
        let general = Reply { has_own_body: !success.events.is_empty() && success.has_own_body, ..success.clone() };
        let refusal = Reply::plain(policy.wire.status, r#"{"error":"rate limited"}"#).but(&answers.refusal);
        let special = |general: &Reply, all: &[(String, Canned)], name: &str| {
            all.iter().filter(|(own, _)| own == name).fold(general.clone(), |reply, (_, canned)| reply.but(canned))
        };
        let pages = |name: &str| answers.pages.iter().find(|(own, _)| own == name).map(|(_, pages)| pages.clone());
        let catalog = policy.wire.catalog.as_ref().map(|catalog| {
            let listing =
                catalog.write(policy.operations.iter().map(|operation| (operation.name.as_str(), operation.kind)));
            (catalog.path.clone(), Reply::plain(200, listing.to_string()))
        });
        Self {
            by_operation: policy
                .operations
                .iter()
                .map(|one| special(&general, &answers.by_operation, &one.name))
                .collect(),
            by_limit: policy
                .limits
                .iter()
                .map(|one| special(&refusal, &answers.by_limit, one.declared_name()))
                .collect(),
            refusal,
            pages: policy.operations.iter().map(|one| pages(&one.name)).collect(),
            unmatched: success,
            exhausted: Reply::plain(402, r#"{"error":"insufficient credits"}"#).but(&answers.exhausted),
            server_error: Reply::plain(500, r#"{"error":"a seeded fault"}"#),
            expired: Reply::plain(401, r#"{"error":"invalid_token"}"#),
            catalog,
        }
    }

    pub fn success(&self, id: Option<OperationId>, headers: HeaderMap, context: AnswerContext<'_>) -> Response<Bytes> {
        let reply = id.map_or(&self.unmatched, |id| &self.by_operation[id.index()]);
        let (mut response, mut page) = (reply.respond(headers, context), self.page(id, context.asked));
        if let Some(page) = &mut page {
            if let Some(url) = &page.next_url {
                replace(response.headers_mut(), LINK, &format!("<{url}>; rel=\"next\""));
            }
            *response.body_mut() = std::mem::take(&mut page.body).into();
        }
        if let Some(operation) = context.operation.filter(|operation| operation.reads_answers()) {
            let has_own_body = self.pages(id).map_or(reply.has_own_body, |pages| pages.has_own_body)
                || is_event_stream(response.headers());
            supply(&mut response, operation, has_own_body, page.as_ref(), context);
        }
        response
    }

    /// What a client would read in an operation's success.
    pub fn answer(&self, id: OperationId, context: AnswerContext<'_>) -> Payload {
        let response = self.success(Some(id), HeaderMap::new(), context);
        Payload::of_answer(response.headers(), response.body())
    }

    fn pages(&self, operation: Option<OperationId>) -> Option<&Pages> {
        self.pages[operation?.index()].as_ref()
    }

    pub fn page(&self, operation: Option<OperationId>, asked: &RequestContent<'_>) -> Option<Page> {
        Some(self.pages(operation)?.page(&(origin(asked.head) + asked.head.uri.path()), asked.query(), asked.body))
    }

    pub fn refusal_by(&self, limit: LimitId) -> &Reply {
        &self.by_limit[limit.index()]
    }
}
