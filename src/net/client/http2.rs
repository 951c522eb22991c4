//! HTTP/2 on h2. A request never queues behind a server's cap on streams, which would pass for the server's latency.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::client::SendRequest;
use h2::{Reason, RecvStream};
use http::header::{CONNECTION, CONTENT_LENGTH, HOST, TRANSFER_ENCODING, UPGRADE};
use http::uri::{Authority, Scheme};
use http::{Request, Response, Uri};

use super::stream::ByteStream;
use super::{AnswerBody, Outgoing, SHORTEST_IDLE_LIMIT, Unanswered};
use crate::model::outcome::Fault;
use crate::model::time::Time;
use crate::net::clock;
use crate::net::target::Target;

/// Wide enough that flow control does not pass for a slow server either.
const STREAM_WINDOW: u32 = 2 << 20;
const CONNECTION_WINDOW: u32 = 64 << 20;

struct Http2Connection {
    sender: RefCell<SendRequest<Bytes>>,
    streams: Cell<usize>,
    is_closing: Cell<bool>,
    /// When it last gave an answer.
    answered: Cell<Option<Time>>,
    sent: Cell<usize>,
    /// How many streams came before the first that it turned away.
    took: Cell<Option<usize>>,
}

#[derive(Default)]
pub struct SharedConnections {
    connections: RefCell<Vec<Rc<Http2Connection>>>,
    /// The server's cap on streams.
    most_streams: Cell<Option<usize>>,
    /// How many requests the server takes before its GOAWAY, until a connection outlasts that.
    most_requests: Cell<Option<usize>>,
}

impl SharedConnections {
    /// How many requests a new connection can be expected to take at once.
    pub fn streams_each(&self) -> usize {
        self.most_streams.get().into_iter().chain(self.most_requests.get()).min().unwrap_or(usize::MAX)
    }

    /// A place on the first connection that has one.
    pub fn take(&self) -> Option<StreamPlace> {
        let mut connections = self.connections.borrow_mut();
        connections.retain(|connection| !connection.is_closing.get());
        let most = self.most_requests.get().unwrap_or(usize::MAX);
        let free = connections
            .iter()
            .find(|one| one.streams.get() < one.sender.borrow().current_max_send_streams().min(most))?;
        free.streams.update(|streams| streams + 1);
        Some(StreamPlace(Rc::clone(free)))
    }

    /// Returns once the server's settings have said how many streams it allows.
    pub async fn open(&self, stream: ByteStream) -> Result<(), Fault> {
        let mut builder = h2::client::Builder::new();
        builder.initial_max_send_streams(0).enable_push(false);
        builder.initial_window_size(STREAM_WINDOW).initial_connection_window_size(CONNECTION_WINDOW);
        let (sender, mut driver) = builder.handshake(stream).await.map_err(|_| Fault::Connect)?;
        poll_fn(|context| match Pin::new(&mut driver).poll(context) {
            Poll::Ready(Err(error)) if error.is_library() => Poll::Ready(Err(Fault::Malformed)),
            Poll::Ready(_) => Poll::Ready(Err(Fault::Connect)),
            Poll::Pending if driver.max_concurrent_send_streams() > 0 => Poll::Ready(Ok(())),
            Poll::Pending => Poll::Pending,
        })
        .await?;
        self.most_streams.set(Some(driver.max_concurrent_send_streams()));
        let (streams, is_closing, answered, sent, took) = Default::default();
        let connection = Rc::new(Http2Connection { sender: sender.into(), streams, is_closing, answered, sent, took });
        let watched = Rc::downgrade(&connection);
        tokio::task::spawn_local(async move {
            // Its streams hear of any error themselves.
            let _ = driver.await;
            watched.upgrade().inspect(|connection| connection.is_closing.set(true));
        });
        self.connections.borrow_mut().push(connection);
        Ok(())
    }
}

/// One of the streams that a connection allows, until it is dropped.
pub struct StreamPlace(Rc<Http2Connection>);

impl Drop for StreamPlace {
    fn drop(&mut self) {
        self.0.streams.update(|streams| streams - 1);
    }
}

impl StreamPlace {
    pub async fn send(
        self,
        request: &Outgoing,
        target: &Target,
        all: &SharedConnections,
    ) -> Result<Response<AnswerBody>, Unanswered> {
        let (connection, body) = (&self.0, request.body());
        let head = head_of(request, target).ok_or(Fault::Local)?;
        let before = connection.sent.replace(connection.sent.get() + 1);
        let was_idle = connection.streams.get() == 1
            && connection.answered.get().is_some_and(|answered| clock::now() - answered >= SHORTEST_IDLE_LIMIT);
        let gone_away = || {
            let took = connection.took.get().map_or(before, |took| took.min(before));
            connection.took.set(Some(took));
            if took == 0 {
                return Unanswered::NotTaken;
            }
            all.most_requests.set(Some(took));
            Unanswered::Crowded
        };
        // A sender of its own, since one that has a stream waiting to open takes no other.
        let sent = connection.sender.borrow().clone().send_request(head, body.is_empty());
        let (response, mut upload) = sent.map_err(|error| {
            connection.is_closing.set(true);
            if error.is_io() || error.is_go_away() { gone_away() } else { Fault::Dropped.into() }
        })?;
        if !body.is_empty() {
            // The response tells of a stream that has failed.
            let _ = upload.send_data(body.clone(), true);
        }
        let response = response.await.map_err(|error| {
            connection.is_closing.update(|is_closing| is_closing || !error.is_reset());
            match error.reason() {
                // RFC 9113, section 8.7. h2 gives a GOAWAY only to the streams above its last id.
                Some(_) if error.is_remote() && error.is_go_away() => gone_away(),
                Some(Reason::REFUSED_STREAM) if error.is_remote() => Unanswered::NotTaken,
                Some(_) if error.is_library() => Fault::Malformed.into(),
                None if was_idle || (connection.answered.get().is_some() && request.method().is_safe()) => {
                    Fault::Closed.into()
                }
                _ => Fault::Dropped.into(),
            }
        })?;
        connection.answered.set(Some(clock::now()));
        all.most_requests.update(|most| most.filter(|&most| before < most));
        Ok(response.map(|stream| AnswerBody::Http2(Http2Body { stream, _place: self })))
    }
}

fn head_of(request: &Outgoing, target: &Target) -> Option<Request<()>> {
    let mut headers = request.headers().clone();
    let mut uri = request.uri().clone().into_parts();
    uri.scheme = Some(if target.is_tls() { Scheme::HTTPS } else { Scheme::HTTP });
    uri.authority = Authority::try_from(headers.remove(HOST)?.as_bytes()).ok();
    for name in [CONNECTION, TRANSFER_ENCODING, UPGRADE] {
        headers.remove(name);
    }
    if !request.body().is_empty() || !request.method().is_safe() {
        headers.insert(CONTENT_LENGTH, request.body().len().into());
    }
    let mut head = Request::new(());
    (*head.method_mut(), *head.uri_mut(), *head.headers_mut()) =
        (request.method().clone(), Uri::from_parts(uri).ok()?, headers);
    Some(head)
}

pub struct Http2Body {
    stream: RecvStream,
    _place: StreamPlace,
}

impl Http2Body {
    pub fn is_over(&self) -> bool {
        self.stream.is_end_stream()
    }

    pub fn poll_piece(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Fault>> {
        Poll::Ready(match ready!(self.stream.poll_data(context)) {
            Some(Ok(piece)) => {
                self.stream.flow_control().release_capacity(piece.len()).map(|()| Some(piece)).map_err(|_| Fault::Cut)
            }
            Some(Err(_)) => Err(Fault::Cut),
            None => Ok(None),
        })
    }
}
