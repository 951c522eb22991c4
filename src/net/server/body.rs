//! A request's body, in either protocol.

use std::io;

use bytes::Bytes;
use http::Request;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper_util::rt::TokioIo;
use tokio::sync::{mpsc, oneshot};

use super::{Duplex, MOST_BODY_BYTES, PATIENCE};

pub enum RequestBody {
    /// It came with its head, as nearly all do.
    Whole(Bytes),
    /// The pieces end with `None`. With its length, if that was announced.
    Arriving(mpsc::Receiver<Option<Bytes>>, u64),
    /// Of a CONNECT: the connection, once that has been answered.
    Tunnel(oneshot::Receiver<Box<dyn Duplex>>),
    Http2(Incoming),
}

impl RequestBody {
    async fn piece(&mut self) -> io::Result<Option<Bytes>> {
        match self {
            Self::Whole(bytes) => Ok(Some(std::mem::take(bytes)).filter(|bytes| !bytes.is_empty())),
            Self::Arriving(pieces, _) => pieces.recv().await.ok_or_else(|| io::ErrorKind::UnexpectedEof.into()),
            Self::Tunnel(_) => Ok(None),
            Self::Http2(body) if body.is_end_stream() => Ok(None),
            Self::Http2(body) => {
                let frame = body.frame().await.transpose().map_err(io::Error::other)?;
                Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
            }
        }
    }

    fn least_length(&self) -> u64 {
        match self {
            Self::Arriving(_, length) => *length,
            Self::Http2(body) => body.size_hint().lower(),
            Self::Whole(_) | Self::Tunnel(_) => 0,
        }
    }
}

/// The connection of a CONNECT, once its success has been written.
pub async fn tunnel(request: Request<RequestBody>) -> Option<Box<dyn Duplex>> {
    match request.into_parts() {
        (_, RequestBody::Tunnel(connection)) => connection.await.ok(),
        (head, _) => Some(Box::new(TokioIo::new(hyper::upgrade::on(Request::from_parts(head, ())).await.ok()?))),
    }
}

/// The first `keep` bytes; the rest is read and dropped. `None` for a body past [`MOST_BODY_BYTES`].
pub fn read_body(body: RequestBody, keep: usize) -> impl Future<Output = io::Result<Option<Bytes>>> {
    read_body_within(body, keep, |_| true)
}

/// Like [`read_body`], and `None` too once `has_room` refuses a piece's length. The rest is then read and dropped,
/// since a client that is still sending would see a broken connection in place of our answer.
pub async fn read_body_within(
    mut body: RequestBody,
    keep: usize,
    mut has_room: impl FnMut(usize) -> bool,
) -> io::Result<Option<Bytes>> {
    if let RequestBody::Whole(mut bytes) = body {
        let is_kept = bytes.is_empty() || has_room(bytes.len());
        bytes.truncate(keep);
        return Ok(is_kept.then_some(bytes));
    }
    let read = async {
        let (mut kept, mut length, announced) = (Some(Vec::new()), 0, body.least_length());
        while announced.max(length as u64) <= MOST_BODY_BYTES as u64 {
            let Some(piece) = body.piece().await? else { return Ok(kept.map(Bytes::from)) };
            kept = kept.filter(|_| has_room(piece.len()));
            if let Some(kept) = &mut kept {
                kept.extend_from_slice(&piece[..piece.len().min(keep.saturating_sub(length))]);
            }
            length += piece.len();
        }
        Ok(None)
    };
    Box::pin(tokio::time::timeout(PATIENCE, read)).await?
}
