//! Writes an answer, and frames its body as the request allows.

use futures_util::FutureExt;
use http::header::{CONNECTION, CONTENT_LENGTH, DATE, TRANSFER_ENCODING};
use http::response::Parts;
use http::{HeaderMap, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Body;
use tokio::io::AsyncWriteExt;

use super::{CloseReason, Http1Session};
use crate::model::time::Span;
use crate::net::clock;
use crate::net::http1::{READ_BYTES, Transport, put};
use crate::net::server::ServedBody;

/// What a request asks of its answer's form.
#[derive(Clone, Copy, Default)]
pub struct AnswerForm {
    pub is_head: bool,
    pub is_tunnel: bool,
    pub is_1_0: bool,
    pub keeps_alive: bool,
}

impl Http1Session {
    /// Says whether the connection can be used again.
    pub(super) async fn write_answer(
        &mut self,
        answer: Response<ServedBody>,
        mut form: AnswerForm,
    ) -> Result<bool, CloseReason> {
        let (Parts { status, mut headers, .. }, mut body) = answer.into_parts();
        // A 304 may state a length, but Node's fetch then waits for a body.
        let is_bare = form.is_tunnel || status.is_informational() || matches!(status.as_u16(), 204 | 304);
        let has_body = !(is_bare || form.is_head);
        let stated = Transport::of(&headers);
        let mut length = match body.size_hint().exact() {
            _ if is_bare => None,
            exact if has_body => exact.or(stated.length()),
            exact => stated.length().or(exact.filter(|&length| length > 0)),
        };
        let is_chunked = has_body && length.is_none() && !form.is_1_0;
        form.keeps_alive &= !stated.closes && (!has_body || length.is_some() || is_chunked);
        self.put_head(status, &headers, form, length, is_chunked);
        headers.clear();
        self.spare_headers = headers;
        while has_body && !body.is_end_stream() {
            let frame = match body.frame().now_or_never() {
                Some(frame) => frame,
                None => {
                    self.flush().await?;
                    tokio::select! {
                        biased;
                        frame = body.frame() => frame,
                        gone = self.until_gone() => return gone.map(|()| false),
                    }
                }
            };
            let piece = match frame {
                Some(Ok(frame)) => frame.into_data().unwrap_or_default(),
                // The client must see that the answer was cut short.
                Some(Err(_)) => return self.flush().await.and(Err(CloseReason::Dropped)),
                None => break,
            };
            if let Some(left) = &mut length {
                *left = left.checked_sub(piece.len() as u64).ok_or(CloseReason::Dropped)?;
            }
            if !piece.is_empty() {
                self.put_piece(&piece, is_chunked).await?;
            }
        }
        if is_chunked {
            self.output.extend_from_slice(b"0\r\n\r\n");
        }
        self.flush().await?;
        Ok(form.keeps_alive && (!has_body || length.is_none_or(|left| left == 0)))
    }

    async fn put_piece(&mut self, piece: &[u8], is_chunked: bool) -> Result<(), CloseReason> {
        if is_chunked {
            self.output.extend_from_slice(format!("{:x}\r\n", piece.len()).as_bytes());
        }
        if self.output.len() + piece.len() <= READ_BYTES {
            self.output.extend_from_slice(piece);
        } else {
            self.flush().await?;
            self.stream.write_all(piece).await.map_err(|_| CloseReason::Dropped)?;
        }
        if is_chunked {
            self.output.extend_from_slice(b"\r\n");
        }
        Ok(())
    }

    fn put_head(
        &mut self,
        status: StatusCode,
        headers: &HeaderMap,
        form: AnswerForm,
        length: Option<u64>,
        is_chunked: bool,
    ) {
        let (out, reason) = (&mut self.output, status.canonical_reason().unwrap_or_default());
        put(out, [b"HTTP/1.1 ", status.as_str().as_bytes(), b" ", reason.as_bytes(), b"\r\n"]);
        let mut has_date = false;
        for (name, value) in headers {
            has_date |= name == DATE;
            if !matches!(*name, CONNECTION | CONTENT_LENGTH | TRANSFER_ENCODING) {
                put_name(out, name.as_str().as_bytes());
                put(out, [b": ", value.as_bytes(), b"\r\n"]);
            }
        }
        match length {
            Some(length) => put(out, [b"Content-Length: ", itoa::Buffer::new().format(length).as_bytes(), b"\r\n"]),
            None if is_chunked => put(out, [b"Transfer-Encoding: chunked\r\n"]),
            None => {}
        }
        if !form.is_tunnel && (!form.keeps_alive || form.is_1_0) {
            put(out, [b"Connection: ", if form.keeps_alive { b"keep-alive" } else { b"close" }, b"\r\n"]);
        }
        if !has_date {
            let second = clock::now().floor(Span::SECOND);
            if self.date.0 != second {
                self.date = (second, second.http_date());
            }
            put(out, [b"Date: ", self.date.1.as_bytes(), b"\r\n"]);
        }
        put(out, [b"\r\n"]);
    }
}

/// With capitals, since some clients look headers up by their exact spelling.
fn put_name(out: &mut Vec<u8>, name: &[u8]) {
    let (start, mut begins_word) = (out.len(), true);
    put(out, [name]);
    for letter in &mut out[start..] {
        if begins_word {
            letter.make_ascii_uppercase();
        }
        begins_word = *letter == b'-';
    }
}
