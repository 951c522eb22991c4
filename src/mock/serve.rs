//! The mock's connections: reading requests within bounds, and answering on time.

use std::cell::RefCell;
use std::io;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use http::{Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::Body;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use super::api::{Api, Handled, Incoming};
use super::witness::Witness;
use crate::attempt::Outcome;
use crate::clock;
use crate::limiter::Request;

const MOST_CONNECTIONS: usize = 10_000;
const MOST_HEAD_BYTES: usize = 64 << 10;
const MOST_BODY_BYTES: u64 = 64 << 20;
/// Enough of a body to tell a retry by. The rest is read and dropped.
const KEPT_BODY_BYTES: usize = 16 << 10;
/// For a request's head or body, and for an idle connection. It is no round number of seconds, so that a
/// client that comes back after an announced wait does not race the closing.
const PATIENCE: Duration = Duration::from_millis(125_500);

pub struct State {
    pub api: Api,
    /// The embedded mock has none, since its generator keeps the record.
    pub witness: Option<Witness>,
}

/// `None` once the mock has stopped.
pub type Shared = Rc<RefCell<Option<State>>>;

/// Serves until it is dropped.
pub async fn accept(listener: TcpListener, shared: Shared) {
    let places = std::sync::Arc::new(Semaphore::new(MOST_CONNECTIONS));
    let mut http = http1::Builder::new();
    // Some clients look headers up by their exact spelling.
    http.title_case_headers(true).writev(false).max_buf_size(MOST_HEAD_BYTES);
    http.timer(TokioTimer::new()).header_read_timeout(PATIENCE);
    while let Ok(place) = std::sync::Arc::clone(&places).acquire_owned().await {
        let Ok((stream, peer)) = listener.accept().await else {
            // Most likely out of file descriptors, which only closing connections can mend.
            tokio::time::sleep(Duration::from_millis(20)).await;
            continue;
        };
        // Without this an answer is only slower.
        let _ = stream.set_nodelay(true);
        let shared = Rc::clone(&shared);
        let service = service_fn(move |request| answer(Rc::clone(&shared), request, peer.ip()));
        let connection = http.serve_connection(TokioIo::new(stream), service);
        tokio::task::spawn_local(async move {
            // A client that breaks its connection or sends nonsense has been dealt with by then.
            let _ = connection.await;
            drop(place);
        });
    }
}

/// `None` for a body past the limit.
async fn read_body(mut body: hyper::body::Incoming) -> io::Result<Option<Bytes>> {
    let (mut kept, mut length) = (Bytes::new(), 0);
    while length + body.size_hint().lower() <= MOST_BODY_BYTES {
        let Some(frame) = (if body.is_end_stream() { None } else { body.frame().await }) else { return Ok(Some(kept)) };
        let Ok(mut data) = frame.map_err(io::Error::other)?.into_data() else { continue };
        length += data.len() as u64;
        data.truncate(KEPT_BODY_BYTES - kept.len());
        if !data.is_empty() {
            kept = if kept.is_empty() { data } else { [kept, data].concat().into() };
        }
    }
    Ok(None)
}

/// Frees an admitted request's place under concurrency limits, even if its client leaves first.
struct Admitted(Shared, Request);

impl Drop for Admitted {
    fn drop(&mut self) {
        if let Some(state) = self.0.borrow_mut().as_mut() {
            state.api.answered(self.1);
        }
    }
}

impl State {
    fn handle(&mut self, incoming: Incoming<'_>) -> Handled {
        let handled = self.api.handle(incoming, clock::now());
        if let Some((witness, attempt)) = self.witness.as_mut().zip(handled.attempt) {
            if attempt.operation.is_none() && !handled.is_catalog {
                witness.saw_unmatched(incoming, self.api.callers().token(&incoming.head.headers));
            }
            witness.saw(incoming, attempt);
        }
        handled
    }
}

/// An error closes the connection with no answer.
async fn answer(
    shared: Shared,
    request: http::Request<hyper::body::Incoming>,
    peer: IpAddr,
) -> io::Result<Response<Full<Bytes>>> {
    let (head, body) = request.into_parts();
    let Some(body) = tokio::time::timeout(PATIENCE, read_body(body)).await?? else {
        let mut response = Response::default();
        *response.status_mut() = StatusCode::PAYLOAD_TOO_LARGE;
        return Ok(response);
    };
    let handled = shared.borrow_mut().as_mut().map(|state| state.handle(Incoming { head: &head, body: &body, peer }));
    let Handled { response, attempt, .. } = handled.ok_or(io::ErrorKind::ConnectionAborted)?;
    if let Some(attempt) = attempt.filter(|attempt| attempt.outcome != Outcome::Refused) {
        let _admitted = Admitted(shared, Request::from(&attempt));
        if attempt.answered > attempt.sent {
            Box::pin(tokio::time::sleep_until(clock::instant(attempt.answered))).await;
        }
    }
    Ok(response.ok_or(io::ErrorKind::ConnectionAborted)?.map(Full::new))
}
