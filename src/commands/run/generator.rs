//! What one worker knows: its client, and the record of what that client did.

use std::collections::BTreeSet;
use std::sync::Arc;

use http::header::RETRY_AFTER;

use super::pauses::OwnPauses;
use super::reader::AnswerReader;
use super::requests::Requests;
use super::send_order::SendOrder;
use crate::engine::client::{Client, Dispatch};
use crate::engine::headers::announced_wait;
use crate::engine::mock::LIMIT_HEADER;
use crate::formats::results::Recording;
use crate::formats::scenario::Scenario;
use crate::model::attempt::Idempotency;
use crate::model::outcome::{Fault, Outcome, Wait};
use crate::model::policy::{LimitId, OperationId, Wire};
use crate::model::time::{Span, Time};
use crate::net::client::{Answer, Outgoing};

const MOST_ODD_WAITS: usize = 5;

/// An attempt on its way.
#[derive(Clone, Copy, Debug)]
pub struct InFlight {
    pub dispatch: Dispatch,
    ticket: u64,
    idempotency: Idempotency,
    has_payload: bool,
}

pub struct Generator {
    pub client: Client,
    pub recording: Recording,
    pub requests: Arc<Requests>,
    pub reader: AnswerReader,
    wire: Wire,
    /// Whether the target is the embedded mock, which names the limit behind each refusal.
    is_mock: bool,
    order: SendOrder,
    /// Values of `Retry-After` that were unreadable or absurd.
    pub odd_waits: BTreeSet<String>,
    pub pauses: OwnPauses,
    /// The rows whose deletes succeeded.
    pub deleted: Vec<(OperationId, u64)>,
    /// By operation: whether it deletes rows of a file.
    deletes_rows: Vec<bool>,
}

impl Generator {
    pub fn new(
        client: Client,
        recording: Recording,
        requests: Arc<Requests>,
        is_mock: bool,
        scenario: &Scenario,
    ) -> Self {
        let policy = recording.stats.policy();
        Self {
            reader: AnswerReader::new(scenario, !is_mock),
            wire: policy.wire.clone(),
            deletes_rows: policy.operation_ids().map(|id| scenario.ids_to_delete(id).is_some()).collect(),
            client,
            recording,
            requests,
            is_mock,
            order: SendOrder::default(),
            odd_waits: BTreeSet::new(),
            pauses: OwnPauses::default(),
            deleted: Vec::new(),
        }
    }

    /// The request for an attempt, or `None` if it could not be made and has been counted as an error.
    pub fn open(&mut self, dispatch: Dispatch) -> Option<(InFlight, Outgoing)> {
        let ticket = self.order.sent(dispatch.sent);
        let mut flight = InFlight { dispatch, ticket, idempotency: Idempotency::Missing, has_payload: false };
        let call = &dispatch.call;
        let Ok(request) = self.requests.of(call, self.client.carried(call), self.reader.tokens.get(&call.key)) else {
            self.close(&flight, Err(Fault::Local), dispatch.sent);
            return None;
        };
        flight.has_payload = !request.body().is_empty();
        flight.idempotency = Idempotency::in_headers(request.headers());
        Some((flight, request))
    }

    pub fn close(&mut self, flight: &InFlight, answer: Result<Answer, Fault>, now: Time) {
        let named = answer.as_ref().ok().filter(|_| self.is_mock).and_then(|answer| answer.headers.get(LIMIT_HEADER));
        let mut outcome = match &answer {
            Ok(_) if named.is_some() => Outcome::Refused,
            Ok(answer) => self.wire.classify(answer.status, &answer.headers, &answer.body),
            // The embedded mock closes a connection only to drop a request, which a plan counts as lost.
            Err(Fault::Closed) if self.is_mock => Outcome::Error(Fault::Dropped),
            Err(fault) => Outcome::Error(*fault),
        };
        let (mut dispatch, call) = (flight.dispatch, &flight.dispatch.call);
        if let (Ok(answer), Outcome::Success) = (&answer, outcome) {
            let is_read = self.requests.policy().operation(call.operation).reads_answers();
            if is_read && !self.reader.read(&mut self.client, &self.requests, &mut dispatch, answer) {
                outcome = Outcome::Failed;
            }
            if let Some(time) = answer.first_event {
                self.recording.stats.first_event(call.job, call.operation, time.min(now) - dispatch.sent);
            }
        }
        match outcome {
            Outcome::Success => self.reader.created.succeeded(call, self.client.carried(call)),
            Outcome::Error(fault) if fault.may_have_arrived() => self.reader.created.unanswered(call),
            _ => {}
        }
        let mut attempt = dispatch.attempt(now, outcome);
        (attempt.idempotency, attempt.has_payload) = (flight.idempotency, Some(flight.has_payload));
        attempt.status = answer.as_ref().ok().map(|answer| answer.status);
        if let (Ok(answer), Outcome::Refused) = (&answer, outcome) {
            attempt.wait = announced_wait(&answer.headers, now, &self.wire);
            attempt.limit = named.and_then(|index| index.to_str().ok()?.parse().ok()).map(LimitId::new);
            self.note_odd_wait(attempt.wait, answer);
        }
        if outcome == Outcome::Success && self.deletes_rows[call.operation.index()] {
            self.deleted.push((call.operation, self.requests.number(call)));
        }
        self.pauses.answered(dispatch.sent, outcome);
        self.client.answered(&dispatch, &attempt);
        // A plan has no headers, and the embedded mock is to behave as the plan does.
        if !self.is_mock {
            self.client.heard(&dispatch, &attempt, answer.as_ref().ok().map(|answer| &answer.headers));
        }
        if let Some(mut passed_over) = self.order.answered(flight.ticket, attempt) {
            self.recording.attempt(&mut passed_over);
        }
    }

    /// A server can echo anything in a header, so only what looks like a number is quoted.
    fn note_odd_wait(&mut self, wait: Wait, answer: &Answer) {
        let is_odd = wait == Wait::Unreadable || wait.span() > Some(Span::DAY * 31);
        if let Some(value) = answer.headers.get(RETRY_AFTER).filter(|_| is_odd && self.odd_waits.len() < MOST_ODD_WAITS)
        {
            let number =
                value.to_str().ok().filter(|text| text.is_empty() || (text.len() <= 40 && text.parse::<f64>().is_ok()));
            self.odd_waits.insert(number.map_or_else(|| "other text".to_owned(), |text| format!("{text:?}")));
        }
    }

    /// Records the attempts whose turn has come, and the calls that have ended.
    pub fn post(&mut self, now: Time) {
        while let Some(mut attempt) = self.order.next(now) {
            self.recording.attempt(&mut attempt);
        }
        self.client.take_ended().for_each(|end| self.recording.stats.call_ended(&end));
    }
}
