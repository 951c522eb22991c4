//! The client's end of HTTP/1.1. A general client costs a third more for each request, and cannot tell a
//! request that raced a closing connection from one that the server dropped.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};

use bytes::{Buf, Bytes, BytesMut};
use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{HeaderMap, Method, Response, StatusCode};
use httparse::Status;
use tokio::io::AsyncWrite;

use super::stream::{ByteStream, socket};
use super::{AnswerBody, Outgoing, SHORTEST_IDLE_LIMIT, Unanswered};
use crate::model::outcome::Fault;
use crate::model::time::{Span, Time};
use crate::net::http1::{Framing, HeadText, MOST_HEADERS, READ_BYTES, Transport, poll_fill, put};
use crate::net::{clock, sys};

const MOST_HEAD_BYTES: usize = 256 << 10;

/// Under the minute after which most load balancers close an idle connection.
const LONGEST_IDLE: Span = Span::from_secs(50);
/// A server that closes with a request unread follows its FIN with a reset within this time.
const TO_RESET: Span = Span::from_millis(10);

/// The last to finish goes first, so that few connections do most of the work.
#[derive(Default)]
pub struct IdleConnections {
    connections: RefCell<VecDeque<Box<Http1Connection>>>,
    /// How long the server keeps an idle connection at least, by what it has said or shown.
    stays_open: Cell<Option<Span>>,
}

impl IdleConnections {
    /// A write that races the server's closing cannot be sent again, so a connection is used only after an idle
    /// time that is well short of one that another has outlasted.
    pub fn take(self: &Rc<Self>) -> Option<Box<Http1Connection>> {
        loop {
            let mut newest = self.connections.borrow_mut().pop_back()?;
            let idled = clock::now() - newest.idle_since;
            if idled > LONGEST_IDLE || !newest.is_open() {
                continue;
            }
            if !self.is_safe(idled) {
                self.learn();
            }
            if self.is_safe(idled) {
                newest.idled = Some(idled);
                return Some(newest);
            }
            self.connections.borrow_mut().push_back(newest);
            self.connections.borrow_mut().truncate(1);
            let pool = Rc::downgrade(self);
            tokio::task::spawn_local(async move {
                tokio::time::sleep(idled.scaled(0.4).into()).await;
                pool.upgrade().inspect(|pool| pool.learn());
            });
            return None;
        }
    }

    pub fn clear(&self) {
        self.connections.borrow_mut().clear();
    }

    fn is_safe(&self, idled: Span) -> bool {
        idled <= self.stays_open.get().unwrap_or_default().max(SHORTEST_IDLE_LIMIT).scaled(0.75)
    }

    /// Notes how long the oldest connection has stayed open.
    fn learn(&self) {
        let mut connections = self.connections.borrow_mut();
        while connections.pop_front_if(|oldest| !oldest.is_open()).is_some() {}
        let outlasted = connections.front().map(|oldest| clock::now() - oldest.idle_since);
        self.stays_open.update(|known| known.max(outlasted));
    }

    fn put(&self, mut connection: Box<Http1Connection>) {
        if connection.is_reusable && connection.input.is_empty() {
            let (now, mut connections) = (clock::now(), self.connections.borrow_mut());
            connections.pop_front_if(|oldest| now - oldest.idle_since > LONGEST_IDLE * 2);
            connection.idle_since = now;
            connections.push_back(connection);
        }
    }
}

pub struct Http1Connection {
    stream: ByteStream,
    input: BytesMut,
    output: Vec<u8>,
    is_reusable: bool,
    idle_since: Time,
    /// How long it was idle before this request. `None` for its first.
    idled: Option<Span>,
}

/// Why no head came.
enum NoHead {
    Closed { was_reset: bool },
    Malformed,
}

impl Http1Connection {
    pub fn new(stream: ByteStream) -> Box<Self> {
        let (input, output) = (BytesMut::new(), Vec::new());
        Box::new(Self { stream, input, output, is_reusable: true, idle_since: Time::EPOCH, idled: None })
    }

    pub async fn send(
        mut self: Box<Self>,
        request: &Outgoing,
        idle: &Rc<IdleConnections>,
    ) -> Result<Response<AnswerBody>, Unanswered> {
        encode(request, &mut self.output);
        let mut written = 0;
        let head = match poll_fn(|context| self.poll_head(context, &mut written)).await {
            Ok(head) => head,
            Err(NoHead::Malformed) => return Err(Fault::Malformed.into()),
            Err(NoHead::Closed { was_reset }) => {
                return Err(Box::pin(self.why_closed(request.method(), written, was_reset, idle)).await);
            }
        };
        self.is_reusable &= written == self.output.len();
        self.output.clear();
        self.output.shrink_to(READ_BYTES);
        if self.idled.is_none() && idle.stays_open.get().is_none() {
            idle.stays_open.set(announced_idle_limit(head.headers()));
        }
        let body = match head.body().answer_framing(request.method(), head.status()).ok_or(Fault::Malformed)? {
            Framing::Length(length) if length <= self.input.len() as u64 => {
                let body = self.input.split_to(length as usize).freeze();
                idle.put(self);
                AnswerBody::Whole(body)
            }
            framing => AnswerBody::Http1(Http1Body { connection: Some(self), framing, idle: Rc::clone(idle) }),
        };
        Ok(head.map(|_| body))
    }

    /// Reads while it writes, since a server may answer before it has taken a long body.
    fn poll_head(
        &mut self,
        context: &mut Context<'_>,
        written: &mut usize,
    ) -> Poll<Result<Response<Transport>, NoHead>> {
        while *written < self.output.len()
            && let Poll::Ready(Ok(bytes @ 1..)) =
                Pin::new(&mut self.stream).poll_write(context, &self.output[*written..])
        {
            *written += bytes;
        }
        // A failure to write shows as a failure to read.
        let _ = Pin::new(&mut self.stream).poll_flush(context);
        loop {
            match self.parse_head()? {
                Some(head) if head.status().is_informational() => {}
                Some(head) => return Poll::Ready(Ok(head)),
                None => match ready!(self.poll_fill(context)) {
                    Ok(1..) => {}
                    _ if !self.input.is_empty() => return Poll::Ready(Err(NoHead::Malformed)),
                    end => return Poll::Ready(Err(NoHead::Closed { was_reset: end.is_err() })),
                },
            }
        }
    }

    /// Anything to read on an idle connection is the server closing it.
    fn is_open(&mut self) -> bool {
        self.poll_fill(&mut Context::from_waker(Waker::noop())).is_pending()
    }

    /// Zero at the end of the stream.
    fn poll_fill(&mut self, context: &mut Context<'_>) -> Poll<io::Result<usize>> {
        poll_fill(&mut self.stream, &mut self.input, context)
    }

    fn parse_head(&mut self) -> Result<Option<Response<Transport>>, NoHead> {
        if self.input.is_empty() {
            return Ok(None);
        }
        let (mut fields, mut parsed) = ([MaybeUninit::uninit(); MOST_HEADERS], httparse::Response::new(&mut []));
        let parser = httparse::ParserConfig::default();
        let length = match parser.parse_response_with_uninit_headers(&mut parsed, &self.input, &mut fields) {
            Ok(Status::Complete(length)) => length,
            Ok(Status::Partial) if self.input.len() <= MOST_HEAD_BYTES => return Ok(None),
            _ => return Err(NoHead::Malformed),
        };
        let empty = HeaderMap::with_capacity(parsed.headers.len());
        let headers = HeadText::new(&self.input[..length]).headers(parsed.headers, empty).ok_or(NoHead::Malformed)?;
        let mut head = Response::new(Transport::of(&headers));
        self.is_reusable &= head.body().keeps_alive(parsed.version == Some(0));
        *head.status_mut() = parsed.code.and_then(|code| StatusCode::from_u16(code).ok()).ok_or(NoHead::Malformed)?;
        *head.headers_mut() = headers;
        self.input.advance(length);
        Ok(Some(head))
    }

    /// Tells a race with the closing of an idle connection from a dropped request, by what TCP shows.
    async fn why_closed(&self, method: &Method, written: usize, was_reset: bool, idle: &IdleConnections) -> Unanswered {
        let (Some(idled), socket) = (self.idled, socket(&self.stream)) else { return Fault::Dropped.into() };
        // A FIN acknowledges all that had arrived. A reset proves nothing, since it acknowledges nothing.
        let closed_first = written == 0 || (!was_reset && sys::unacknowledged_bytes(socket) >= written);
        let was_unread = closed_first || was_reset || {
            tokio::time::sleep(TO_RESET.into()).await;
            socket.take_error().is_ok_and(|error| error.is_some())
        };
        if was_unread {
            idle.stays_open.set(Some(idled));
        }
        match (closed_first, was_unread || method.is_safe()) {
            (true, _) => Unanswered::NotTaken,
            (false, true) => Fault::Closed.into(),
            (false, false) => Fault::Dropped.into(),
        }
    }
}

fn encode(request: &Outgoing, out: &mut Vec<u8>) {
    let (target, body) = (request.uri().path_and_query().map_or("/", |target| target.as_str()), request.body());
    put(out, [request.method().as_str().as_bytes(), b" ", target.as_bytes(), b" HTTP/1.1\r\n"]);
    for (name, value) in
        request.headers().iter().filter(|(name, _)| ![CONTENT_LENGTH, TRANSFER_ENCODING].contains(name))
    {
        put(out, [name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"]);
    }
    // Some servers answer 411 to a POST that does not say how long its empty body is.
    if !body.is_empty() || !request.method().is_safe() {
        put(out, [b"content-length: ", itoa::Buffer::new().format(body.len()).as_bytes(), b"\r\n"]);
    }
    put(out, [b"\r\n", body]);
}

/// From `Keep-Alive: timeout=5, max=100`.
fn announced_idle_limit(headers: &HeaderMap) -> Option<Span> {
    let mut parameters = headers.get("keep-alive")?.to_str().ok()?.split(',');
    parameters.find_map(|one| one.trim().strip_prefix("timeout=")?.parse().ok()).map(Span::from_secs)
}

pub struct Http1Body {
    /// `None` once the body has ended.
    connection: Option<Box<Http1Connection>>,
    framing: Framing,
    idle: Rc<IdleConnections>,
}

impl Http1Body {
    pub const fn is_over(&self) -> bool {
        self.connection.is_none()
    }

    pub fn poll_piece(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Fault>> {
        while let Some(connection) = &mut self.connection {
            match self.framing.take(&mut connection.input)? {
                Poll::Ready(Some(piece)) => {
                    // A reader that knows the length does not ask again.
                    if matches!(self.framing, Framing::Length(0)) {
                        self.connection.take().into_iter().for_each(|done| self.idle.put(done));
                    }
                    return Poll::Ready(Ok(Some(piece)));
                }
                Poll::Ready(None) => self.connection.take().into_iter().for_each(|done| self.idle.put(done)),
                Poll::Pending => match (ready!(connection.poll_fill(context)), self.framing) {
                    (Ok(1..), _) => {}
                    (Ok(0), Framing::UntilClose) => self.connection = None,
                    _ => return Poll::Ready(Err(Fault::Cut)),
                },
            }
        }
        Poll::Ready(Ok(None))
    }
}
