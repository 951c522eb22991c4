//! One request's way through the proxy. Its caller can hang up at any point, so each step is undone by a `Drop`.

use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE, RETRY_AFTER};
use http::request::Parts;
use http::{HeaderMap, Response, StatusCode};
use hyper::body::{Body, Frame};
use tokio::sync::oneshot;

use super::doors::Door;
use super::state::PacingProxy;
use crate::engine::headers::read_answer;
use crate::engine::pace::{Admission, PacedCall};
use crate::model::attempt::{Attempt, CallRef, Ending, Idempotency, JobId};
use crate::model::outcome::{Fault, Outcome};
use crate::model::payload::{Payload, is_event_stream};
use crate::model::policy::{Kind, Wire};
use crate::model::time::{Span, Time};
use crate::net::client::{AnswerBody, Outgoing};
use crate::net::clock;
use crate::net::consent::PossibleMethods;
use crate::net::server::{self, Served, ServedBody, own_answer};

/// For the bodies of all requests that are held. Streams may take a quarter more.
const MOST_HELD_BYTES: usize = 256 << 20;

/// The most of an answer that is kept to read its cost from.
const MOST_SETTLED_BYTES: usize = 1 << 20;

/// A body's part of [`MOST_HELD_BYTES`].
struct BodyRoom {
    proxy: Rc<PacingProxy>,
    bytes: usize,
    is_short: bool,
}

impl BodyRoom {
    fn take(&mut self, bytes: usize, door: Door) -> bool {
        let most = if door.is_batch { MOST_HELD_BYTES } else { MOST_HELD_BYTES / 4 * 5 };
        self.bytes += bytes;
        self.proxy.body_bytes.update(|held| held + bytes);
        self.is_short = self.proxy.body_bytes.get() > most;
        if self.is_short {
            self.give_back();
        }
        !self.is_short
    }

    fn give_back(&mut self) {
        self.proxy.body_bytes.update(|held| held - std::mem::take(&mut self.bytes));
    }
}

impl Drop for BodyRoom {
    fn drop(&mut self) {
        self.give_back();
    }
}

/// A call from its arrival. Dropping it ends it in the queue and in the record.
struct OpenCall {
    proxy: Rc<PacingProxy>,
    call: PacedCall,
    job: JobId,
    attempts: u32,
    was_resent: bool,
    /// While it is in the queue.
    turn: Option<oneshot::Receiver<Admission>>,
    /// The attempt whose answer is on its way to the caller, and its number in the order of sending.
    attempt: Option<(u64, Attempt)>,
    /// That answer so far, if it reports the call's cost.
    answer: Option<Box<(HeaderMap, Vec<u8>)>>,
}

impl OpenCall {
    fn keep_answer(&mut self, headers: &HeaderMap) {
        let is_settled = self.call.request.operation.is_some_and(|id| self.proxy.policy.operation(id).is_settled());
        if is_settled && self.attempt.is_some_and(|(_, attempt)| attempt.outcome == Outcome::Success) {
            let form = [CONTENT_TYPE, CONTENT_ENCODING]
                .into_iter()
                .filter_map(|name| Some((name.clone(), headers.get(name)?.clone())));
            self.answer = Some(Box::new((form.collect(), Vec::new())));
        }
    }

    /// A stream reports its cost in its first and last events, so a long answer loses its middle.
    fn saw(&mut self, piece: &[u8]) {
        let Some((_, kept)) = self.answer.as_deref_mut() else { return };
        kept.extend_from_slice(piece);
        if kept.len() > MOST_SETTLED_BYTES {
            kept.drain(Wire::TELLING_BYTES..kept.len() - Wire::TELLING_BYTES);
        }
    }

    /// Only a whole answer settles the cost. Otherwise the estimate stands.
    fn settle(&mut self) -> Option<()> {
        let ((headers, body), request) = (*self.answer.take()?, &mut self.call.request);
        let costs = &self.proxy.policy.operation(request.operation?).metered;
        request.cost = request.cost.settle(costs, &Payload::of_answer(&headers, &body));
        self.attempt.as_mut()?.1.units = request.cost.settled;
        Some(())
    }
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        let now = clock::now();
        self.proxy.with(|state| {
            if let Some(turn) = &mut self.turn {
                state.withdraw(self.call.ticket);
                if turn.try_recv() == Ok(Admission::Go) {
                    // Its turn came as its caller left.
                    let unsent = Attempt::new(now, self.call.request.caller, Outcome::Error(Fault::Local));
                    state.scheduler.answered(&self.call, &unsent, None);
                    state.scheduler.ended(now, &self.call, unsent.outcome);
                }
            }
            let ending = match self.attempt.map(|(_, attempt)| attempt.outcome) {
                None if self.attempts == 0 => Ending::Unsent,
                None | Some(Outcome::Refused) => Ending::Abandoned,
                Some(Outcome::Success) => Ending::Succeeded,
                Some(Outcome::Error(Fault::Cancelled)) => Ending::Unfinished,
                Some(_) => Ending::Failed,
            };
            if let Some((number, attempt)) = self.attempt {
                if attempt.outcome == Outcome::Error(Fault::Cancelled) {
                    state.scheduler.answered(&self.call, &Attempt { answered: now, ..attempt }, None);
                }
                state.attempt_ended(&self.call, number, Attempt { answered: now, ..attempt });
            }
            state.call_ended(&self.call, self.job, ending, now);
        });
    }
}

pub async fn relay(proxy: Rc<PacingProxy>, door: Door, request: http::Request<server::RequestBody>) -> Served {
    let (head, body) = request.into_parts();
    let mut room = BodyRoom { proxy: Rc::clone(&proxy), bytes: 0, is_short: false };
    let Some(body) = server::read_body_within(body, usize::MAX, |bytes| room.take(bytes, door)).await? else {
        if !room.is_short {
            return server::too_large();
        }
        return shut_out(&proxy, door.job, Span::SECOND);
    };
    let Some(outgoing) = proxy.forwarder.request(&head, body) else {
        return Ok(server::whole(own_answer(StatusCode::BAD_REQUEST, "the request's path is empty or has `..` in it")));
    };
    let now = clock::now();
    let arrived = proxy.with(|state| {
        let request = state.identify(&head, outgoing.body(), outgoing.uri().path())?;
        Some(state.arrive(now, request, door))
    });
    let Some((call, admission)) = arrived.flatten() else {
        return shut_out(&proxy, door.job, Span::MINUTE);
    };
    let mut open = OpenCall {
        proxy,
        call,
        job: door.job,
        attempts: 0,
        was_resent: false,
        turn: None,
        attempt: None,
        answer: None,
    };
    let mut admission = admission.map_err(|turn| open.turn = Some(turn)).ok();
    let mut request = (head, outgoing, room);
    loop {
        let mut sent = now;
        if let Some(turn) = &mut open.turn {
            admission = Some(turn.await.map_err(io::Error::other)?);
            (open.turn, sent) = (None, clock::now());
        }
        if let Some(refusal) = admission.filter(|&admission| admission != Admission::Go) {
            return turn_away(&open.proxy, door.job, refusal);
        }
        let proxy = Rc::clone(&open.proxy);
        let exchange = Box::pin(async move {
            let answer = open.exchange(&request.0, &request.1, sent).await;
            (open, request, answer)
        });
        let answer;
        (open, request, answer) = Unstoppable(Some(exchange), proxy).await;
        match answer {
            Some(Ok(response)) => {
                open.keep_answer(response.headers());
                return Ok(response.map(|(start, rest)| pass_on(open, start, rest)));
            }
            Some(Err(fault)) => return no_answer(fault),
            None => {}
        }
    }
}

impl OpenCall {
    /// Sends it once. `None` if it is back in the queue: refused, or a read that met a closing connection.
    async fn exchange(
        &mut self,
        head: &Parts,
        request: &Outgoing,
        sent: Time,
    ) -> Option<Result<Response<(Bytes, AnswerBody)>, Fault>> {
        let (proxy, call) = (Rc::clone(&self.proxy), self.call);
        self.attempts += 1;
        let waited = (self.attempts == 1).then(|| sent - call.arrived);
        let number = proxy.with(|state| state.sent(self.job, sent, waited)).unwrap_or_default();
        let unanswered = Attempt {
            lag: waited,
            job: self.job,
            operation: call.request.operation,
            call: Some(CallRef { id: call.ticket.number, attempt: self.attempts, certain: true }),
            idempotency: Idempotency::in_headers(request.headers()),
            units: call.request.cost.estimated,
            endpoint: call.request.endpoint,
            has_payload: Some(!request.body().is_empty()),
            ..Attempt::new(sent, call.request.caller, Outcome::Error(Fault::Cancelled))
        };
        let (_, attempt) = self.attempt.insert((number, unanswered));
        let answer = tokio::time::timeout(proxy.timeout.into(), begin_answer(&proxy, head, request)).await;
        let mut answer = answer.unwrap_or(Err(Fault::Timeout));
        attempt.answered = clock::now();
        match &answer {
            Ok(response) => read_answer(
                attempt,
                response.status().as_u16(),
                response.headers(),
                &response.body().0,
                &proxy.policy.wire,
            ),
            Err(fault) => attempt.outcome = Outcome::Error(*fault),
        }
        let attempt = *attempt;
        let is_read = |id| proxy.policy.operation(id).effect() == Kind::Read;
        let is_resent = attempt.outcome == Outcome::Error(Fault::Closed)
            && call.request.operation.map_or(head.method.is_safe(), is_read)
            && PossibleMethods::of(request).effect() == Kind::Read
            && !std::mem::replace(&mut self.was_resent, true);
        let retry = proxy.with(|state| {
            state.scheduler.answered(&call, &attempt, answer.as_ref().ok().map(Response::headers));
            let is_resent = is_resent && state.scheduler.resend(call, attempt.answered);
            (is_resent || attempt.outcome == Outcome::Refused).then(|| {
                if !is_resent {
                    state.scheduler.retry(call, &attempt)?;
                }
                state.attempt_ended(&call, number, attempt);
                Ok::<_, Span>(state.await_turn(call.ticket, self.job))
            })
        });
        match (retry.flatten(), &mut answer) {
            (Some(Ok(turn)), _) => {
                (self.turn, self.attempt) = (Some(turn), None);
                return None;
            }
            (Some(Err(wait)), Ok(refusal)) if attempt.wait.span().is_none_or(|asked| asked <= wait) => {
                refusal.headers_mut().insert(RETRY_AFTER, wait.ceil_secs().max(1).into());
            }
            _ => {}
        }
        Some(answer)
    }
}

/// The answer's head, with the start of its body where that may show it to be a refusal.
async fn begin_answer(
    proxy: &PacingProxy,
    head: &Parts,
    request: &Outgoing,
) -> Result<Response<(Bytes, AnswerBody)>, Fault> {
    let (answer, mut rest) = proxy.forwarder.send(request, head).await?.into_parts();
    let mut start = Bytes::new();
    if let AnswerBody::Whole(whole) = &mut rest {
        start = std::mem::take(whole);
    } else if proxy.policy.wire.reads_body_of(answer.status.as_u16()) && !is_event_stream(&answer.headers) {
        let mut kept = Vec::new();
        while kept.len() < Wire::TELLING_BYTES
            && let Some(piece) = rest.piece().await?
        {
            kept.extend_from_slice(&piece);
        }
        start = kept.into();
    }
    Ok(Response::from_parts(answer, (start, rest)))
}

/// Goes on for a while by itself if it is dropped. The API is still at work on a request whose caller has left, so
/// that request must keep its place under concurrency limits.
struct Unstoppable<F: Future + 'static>(Option<Pin<Box<F>>>, Rc<PacingProxy>);

impl<F: Future> Future for Unstoppable<F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        let Some(work) = &mut self.0 else { return Poll::Pending };
        let output = ready!(work.as_mut().poll(context));
        self.0 = None;
        Poll::Ready(output)
    }
}

impl<F: Future> Drop for Unstoppable<F> {
    fn drop(&mut self) {
        // After the stop there may be no runtime left.
        if let Some(work) = self.0.take().filter(|_| self.1.with(|_| ()).is_some()) {
            let patience = self.1.timeout_unwatched.into();
            tokio::task::spawn_local(async move { drop(tokio::time::timeout(patience, work).await) });
        }
    }
}

fn pass_on(mut open: OpenCall, start: Bytes, rest: AnswerBody) -> ServedBody {
    open.saw(&start);
    if rest.is_over() {
        open.settle();
        return AnswerBody::Whole(start).into();
    }
    ServedBody::Right(Box::pin(RelayedBody { start, rest, open: Some(open) }))
}

/// An answer that is still arriving. Its call ends with it.
struct RelayedBody {
    start: Bytes,
    rest: AnswerBody,
    open: Option<OpenCall>,
}

impl Body for RelayedBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        if !self.start.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.start)))));
        }
        let piece = ready!(self.rest.poll_piece(context));
        let is_over = !matches!(piece, Ok(Some(_))) || self.rest.is_over();
        if let Some(open) = &mut self.open {
            match &piece {
                Ok(piece) => open.saw(piece.as_deref().unwrap_or_default()),
                Err(fault) => open.attempt.iter_mut().for_each(|(_, attempt)| attempt.outcome = Outcome::Error(*fault)),
            }
        }
        if let Some(mut open) = self.open.take_if(|_| is_over).filter(|_| piece.is_ok()) {
            open.settle();
        }
        Poll::Ready(piece.map_err(|fault| io::Error::other(fault.explanation())).transpose()).map_ok(Frame::data)
    }
}

fn shut_out(proxy: &PacingProxy, job: JobId, wait: Span) -> Served {
    proxy.with(|state| state.shut_out(job, clock::now()));
    turn_away(proxy, job, Admission::NoPlace(wait))
}

fn turn_away(proxy: &PacingProxy, job: JobId, admission: Admission) -> Served {
    proxy.with(|state| state.turned_away(job));
    let (status, why, wait) = match admission {
        Admission::NeverFits(limit) => {
            let limit = &proxy.policy.limit(limit).name;
            let why = format!("not sent: the request costs more than the limit `{limit}` ever allows");
            return Ok(server::whole(own_answer(StatusCode::PAYLOAD_TOO_LARGE, &why)));
        }
        Admission::TooLate(wait) => {
            (StatusCode::TOO_MANY_REQUESTS, "the API's limits leave no room within --max-wait", wait)
        }
        Admission::NoPlace(wait) => (StatusCode::SERVICE_UNAVAILABLE, "the proxy is full or stopping", wait),
        Admission::Go => unreachable!("a request that may go is sent"),
    };
    let mut response = own_answer(status, why);
    response.headers_mut().insert(RETRY_AFTER, wait.ceil_secs().max(1).into());
    Ok(server::whole(response))
}

fn no_answer(fault: Fault) -> Served {
    let status = if fault == Fault::Timeout { StatusCode::GATEWAY_TIMEOUT } else { StatusCode::BAD_GATEWAY };
    let why = if fault == Fault::Closed { Fault::Dropped } else { fault }.explanation();
    Ok(server::whole(own_answer(status, &format!("no answer from the upstream: {why}"))))
}
