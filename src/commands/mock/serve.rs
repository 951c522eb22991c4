//! The mock on its connections: each request is decided, recorded and answered on time.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;

use bytes::Bytes;
use http::request::Parts;
use http_body_util::StreamBody;
use hyper::body::Frame;
use tokio_rustls::TlsAcceptor;

use super::recorder::MockRecorder;
use crate::commands::upstream::Upstream;
use crate::engine::limiter::Request;
use crate::engine::mock::{Api, Handled, Incoming};
use crate::model::attempt::Attempt;
use crate::model::outcome::Outcome;
use crate::model::payload::is_event_stream;
use crate::net::clock;
use crate::net::server::{self, HttpServer, MOST_BODY_BYTES, Peer, Served, ServedBody};

/// Enough of a body to tell a retry by.
const KEPT_BODY_BYTES: usize = 16 << 10;

pub struct MockState {
    pub api: Api,
    /// The embedded mock has none, since its generator keeps the record.
    pub recorder: Option<MockRecorder>,
    pub upstream: Option<Rc<Upstream>>,
}

/// `None` once the mock has stopped.
pub type SharedState = Rc<RefCell<Option<MockState>>>;

pub fn server(shared: &SharedState, tls: Option<TlsAcceptor>) -> HttpServer {
    let is_whole = shared.borrow().as_ref().is_some_and(|state| state.upstream.is_some() || state.api.reads_bodies());
    let (shared, kept_body_bytes) = (Rc::clone(shared), if is_whole { MOST_BODY_BYTES } else { KEPT_BODY_BYTES });
    HttpServer::new(tls, move |request, peer| answer(Rc::clone(&shared), request, peer, kept_body_bytes))
}

/// Frees an admitted request's place under concurrency limits, even if its client leaves first.
struct Admitted(SharedState, Request);

impl Drop for Admitted {
    fn drop(&mut self) {
        if let Some(state) = self.0.borrow_mut().as_mut() {
            state.api.answered(self.1);
        }
    }
}

impl MockState {
    /// With the upstream, if the answer is to come from there. Otherwise the request has been recorded.
    fn handle(&mut self, incoming: Incoming<'_>, peer: Peer) -> (Handled, Option<Rc<Upstream>>) {
        let handled = self.api.handle(incoming, clock::now());
        let is_admitted = handled.attempt.as_ref().is_some_and(|attempt| attempt.outcome == Outcome::Success);
        let upstream = self.upstream.clone().filter(|_| is_admitted);
        if upstream.is_none() {
            self.record(incoming, peer, &handled);
        }
        (handled, upstream)
    }

    fn record(&mut self, incoming: Incoming<'_>, peer: Peer, handled: &Handled) {
        if let Some((recorder, attempt)) = self.recorder.as_mut().zip(handled.attempt) {
            if attempt.operation.is_none() && !handled.is_catalog {
                recorder.saw_unmatched(incoming, self.api.callers().token(&incoming.head.headers));
            }
            recorder.saw(incoming, peer.connection, attempt);
        }
    }
}

async fn answer(
    shared: SharedState,
    request: http::Request<server::RequestBody>,
    peer: Peer,
    kept_body_bytes: usize,
) -> Served {
    let (head, body) = request.into_parts();
    let Some(body) = server::read_body(body, kept_body_bytes).await? else {
        return server::too_large();
    };
    let incoming = Incoming { head: &head, body: &body, peer: peer.address.ip() };
    let handled = shared.borrow_mut().as_mut().map(|state| state.handle(incoming, peer));
    let (mut handled, upstream) = handled.ok_or(io::ErrorKind::ConnectionAborted)?;
    if let Some(attempt) = handled.attempt.filter(|attempt| attempt.outcome != Outcome::Refused) {
        let admitted = Admitted(shared, Request::from(&attempt));
        if let Some(upstream) = upstream {
            // On a task of its own, so that it is recorded even if its client leaves first.
            handled =
                tokio::task::spawn_local(forward(Rc::clone(&admitted.0), upstream, head, body, peer, handled)).await?;
        } else if attempt.answered > attempt.sent
            && let Some(response) = handled.response.take_if(|response| is_event_stream(response.headers()))
        {
            return Ok(response.map(|events| spread(events, attempt, admitted)));
        }
        if attempt.answered > attempt.sent {
            Box::pin(tokio::time::sleep_until(clock::instant(attempt.answered))).await;
        }
    }
    Ok(server::whole(handled.response.ok_or(io::ErrorKind::ConnectionAborted)?))
}

/// Sends the events at even gaps, the last when the answer is due.
fn spread(events: Bytes, attempt: Attempt, admitted: Admitted) -> ServedBody {
    let mut ends: Vec<usize> = memchr::memmem::find_iter(&events, b"\n\n").map(|at| at + 2).collect();
    ends.pop_if(|end| *end == events.len());
    ends.push(events.len());
    let pieces = futures_util::stream::unfold((0, 0, Some(admitted)), move |(sent, from, admitted)| {
        let next = ends.get(sent).map(|&end| (end, events.slice(from..end)));
        let (due, is_last) =
            (attempt.sent + attempt.latency().scaled((sent + 1) as f64 / ends.len() as f64), sent + 1 == ends.len());
        async move {
            let (end, piece) = next?;
            tokio::time::sleep_until(clock::instant(due)).await;
            Some((Ok(Frame::data(piece)), (sent + 1, end, admitted.filter(|_| !is_last))))
        }
    });
    ServedBody::Right(Box::pin(StreamBody::new(pieces)))
}

async fn forward(
    shared: SharedState,
    upstream: Rc<Upstream>,
    head: Parts,
    body: Bytes,
    peer: Peer,
    mut handled: Handled,
) -> Handled {
    upstream.forward(&head, body.clone(), &mut handled, clock::now).await;
    if let Some(state) = shared.borrow_mut().as_mut() {
        state.api.note_login(&handled);
        state.record(Incoming { head: &head, body: &body, peer: peer.address.ip() }, peer, &handled);
    }
    handled
}
