//! The server's end of HTTP/1.1: one request after another on a connection.

mod answer;
mod head;
#[cfg(test)]
mod tests;

use std::future::{pending, poll_fn};
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::Duration;

use answer::AnswerForm;
use bytes::{Bytes, BytesMut};
use head::parse_head;
use http::{HeaderMap, Method, Request, Response, StatusCode, Version};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, Sleep};
use tokio_util::sync::CancellationToken;

use super::{Duplex, MOST_HEAD_BYTES, PATIENCE, PendingAnswer, RequestBody, whole};
use crate::model::time::Time;
use crate::net::http1::{Framing, Transport, poll_fill};

/// Closing with input unread resets the connection, and the client may then lose our answer.
const LINGER: Duration = Duration::from_secs(1);

/// Why a connection takes no further request.
enum CloseReason {
    /// The client has gone, or is to get no answer.
    Dropped,
    Answered {
        has_unread: bool,
    },
    Malformed(StatusCode),
    Http2,
    Tunnel(oneshot::Sender<Box<dyn Duplex>>),
}

const BAD_REQUEST: CloseReason = CloseReason::Malformed(StatusCode::BAD_REQUEST);

/// A request whose handler has been called.
struct BegunRequest {
    answering: PendingAnswer,
    form: AnswerForm,
    /// Of its body, with where that goes and whether the client waits for leave to send it.
    left: Framing,
    feeding: Option<(mpsc::Sender<Option<Bytes>>, bool)>,
    tunnel: Option<oneshot::Sender<Box<dyn Duplex>>>,
}

pub struct Http1Session {
    stream: Box<dyn Duplex>,
    input: BytesMut,
    output: Vec<u8>,
    /// The last answer's, emptied for the next request.
    spare_headers: HeaderMap,
    /// Never later than a head is due. It is set anew only when it goes off, which spares a timer for each request.
    alarm: Pin<Box<Sleep>>,
    /// The last second that was formatted, and its text.
    date: (Time, String),
}

impl Http1Session {
    pub fn new(stream: Box<dyn Duplex>) -> Self {
        let (alarm, date) = (Box::pin(tokio::time::sleep(PATIENCE)), (Time::NEVER, String::new()));
        Self { stream, input: BytesMut::new(), output: Vec::new(), spare_headers: HeaderMap::new(), alarm, date }
    }

    /// Serves the connection to its end, or gives it back if it turns out to speak HTTP/2.
    pub async fn serve(
        mut self,
        call: impl Fn(Request<RequestBody>) -> PendingAnswer,
        closing: &CancellationToken,
    ) -> Option<Box<dyn Duplex>> {
        let mut closed = pin!(closing.cancelled());
        let close_reason = loop {
            let begun = tokio::select! {
                biased;
                begun = self.next_request(&call) => begun,
                () = &mut closed => Err(CloseReason::Answered { has_unread: false }),
            };
            let exchanged = match begun {
                Ok(begun) => self.finish(begun, closing).await,
                Err(close_reason) => Err(close_reason),
            };
            if let Err(close_reason) = exchanged {
                break close_reason;
            }
        };
        match close_reason {
            CloseReason::Dropped => {}
            CloseReason::Answered { has_unread } => self.close(has_unread).await,
            CloseReason::Malformed(status) => {
                let mut refusal = whole(Response::default());
                *refusal.status_mut() = status;
                self.write_answer(refusal, AnswerForm::default()).await.ok()?;
                self.close(true).await;
            }
            CloseReason::Http2 => return Some(self.into_stream()),
            CloseReason::Tunnel(taker) => drop(taker.send(self.into_stream())),
        }
        None
    }

    /// With what has been read of it put back.
    fn into_stream(self) -> Box<dyn Duplex> {
        if self.input.is_empty() {
            return self.stream;
        }
        let (reader, writer) = tokio::io::split(self.stream);
        Box::new(tokio::io::join(AsyncReadExt::chain(std::io::Cursor::new(self.input.to_vec()), reader), writer))
    }

    async fn close(mut self, has_unread: bool) {
        let closed = async {
            if self.stream.shutdown().await.is_ok() && has_unread {
                while self.fill().await.is_ok() {
                    self.input.clear();
                }
            }
        };
        let _ = tokio::time::timeout(LINGER, closed).await;
    }

    async fn fill(&mut self) -> Result<(), CloseReason> {
        fill(&mut self.stream, &mut self.input).await
    }

    async fn flush(&mut self) -> Result<(), CloseReason> {
        let written = self.stream.write_all(&self.output).await;
        self.output.clear();
        written.and(self.stream.flush().await).map_err(|_| CloseReason::Dropped)
    }

    async fn next_request(
        &mut self,
        call: &impl Fn(Request<RequestBody>) -> PendingAnswer,
    ) -> Result<BegunRequest, CloseReason> {
        let due = Instant::now() + PATIENCE;
        loop {
            if let Some(head) = parse_head(&mut self.input, &mut self.spare_headers)? {
                return self.begin(head, call);
            }
            tokio::select! {
                biased;
                filled = fill(&mut self.stream, &mut self.input) => filled?,
                () = &mut self.alarm => {
                    if self.alarm.deadline() >= due {
                        return Err(CloseReason::Dropped);
                    }
                    self.alarm.as_mut().reset(due);
                }
            }
        }
    }

    fn begin(
        &mut self,
        head: Request<Transport>,
        call: &impl Fn(Request<RequestBody>) -> PendingAnswer,
    ) -> Result<BegunRequest, CloseReason> {
        let (is_1_0, transport) = (head.version() == Version::HTTP_10, *head.body());
        let (is_head, mut left) =
            (head.method() == Method::HEAD, transport.request_framing(is_1_0).ok_or(BAD_REQUEST)?);
        let (mut feeding, mut tunnel) = (None, None);
        let body = match left {
            _ if head.method() == Method::CONNECT => {
                let (taker, connection) = oneshot::channel();
                tunnel = Some(taker);
                RequestBody::Tunnel(connection)
            }
            Framing::Length(length) if length <= self.input.len() as u64 => {
                left = Framing::Length(0);
                RequestBody::Whole(self.input.split_to(length as usize).freeze())
            }
            _ => {
                let (sender, pieces) = mpsc::channel(1);
                feeding = Some((sender, !is_1_0 && transport.awaits_leave));
                RequestBody::Arriving(pieces, if let Framing::Length(length) = left { length } else { 0 })
            }
        };
        let form = AnswerForm { is_head, is_tunnel: false, is_1_0, keeps_alive: transport.keeps_alive(is_1_0) };
        Ok(BegunRequest { answering: call(head.map(|_| body)), form, left, feeding, tunnel })
    }

    /// The work on a request is dropped if its client leaves first.
    async fn finish(&mut self, begun: BegunRequest, closing: &CancellationToken) -> Result<(), CloseReason> {
        let BegunRequest { answering, mut form, mut left, feeding, tunnel } = begun;
        let watching = async {
            if let Some((pieces, awaits_leave)) = feeding {
                self.feed(&mut left, pieces, awaits_leave).await?;
            }
            self.until_gone().await
        };
        let answer = tokio::select! {
            biased;
            answer = answering => answer.map_err(|_| CloseReason::Dropped)?,
            gone = watching => return gone,
        };
        while let Poll::Ready(Ok(Some(_))) = left.take(&mut self.input) {}
        let (has_unread, tunnel) =
            (!matches!(left, Framing::Length(0)), tunnel.filter(|_| answer.status().is_success()));
        form.keeps_alive &= !has_unread && !closing.is_cancelled();
        let is_kept = self.write_answer(answer, AnswerForm { is_tunnel: tunnel.is_some(), ..form }).await?;
        match tunnel {
            Some(taker) => Err(CloseReason::Tunnel(taker)),
            None if is_kept => Ok(()),
            None => Err(CloseReason::Answered { has_unread: has_unread || !self.input.is_empty() }),
        }
    }

    /// Passes a body on as it arrives, for as long as it is wanted.
    async fn feed(
        &mut self,
        left: &mut Framing,
        pieces: mpsc::Sender<Option<Bytes>>,
        awaits_leave: bool,
    ) -> Result<(), CloseReason> {
        if awaits_leave {
            self.stream.write_all(b"HTTP/1.1 100 Continue\r\n\r\n").await.map_err(|_| CloseReason::Dropped)?;
            self.flush().await?;
        }
        loop {
            let Poll::Ready(piece) = left.take(&mut self.input).map_err(|_| BAD_REQUEST)? else {
                self.fill().await?;
                continue;
            };
            let is_last = piece.is_none();
            if pieces.send(piece).await.is_err() || is_last {
                // A request that came whole is handled, even if its client leaves at once.
                pieces.closed().await;
                return Ok(());
            }
        }
    }

    /// Fails once the client leaves. What it sends meanwhile is kept for later, within a bound.
    async fn until_gone(&mut self) -> Result<(), CloseReason> {
        while self.input.len() < MOST_HEAD_BYTES {
            self.fill().await?;
        }
        pending().await
    }
}

async fn fill(stream: &mut Box<dyn Duplex>, input: &mut BytesMut) -> Result<(), CloseReason> {
    match poll_fn(|context| poll_fill(stream, input, context)).await {
        Ok(1..) => Ok(()),
        _ => Err(CloseReason::Dropped),
    }
}
