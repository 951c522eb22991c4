//! What both ends of HTTP/1.1 (RFC 9112) need beside httparse: reading, header maps, and where a body ends.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use http::header::{CONNECTION, CONTENT_LENGTH, EXPECT, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use httparse::Status;
use tokio::io::AsyncRead;

use crate::model::outcome::Fault;

pub const MOST_HEADERS: usize = 200;
pub const READ_BYTES: usize = 16 << 10;
/// Of a chunk's size or a trailer.
const LONGEST_LINE: usize = 64 << 10;

/// Zero at the end of the stream.
#[inline]
pub fn poll_fill(
    stream: &mut (impl AsyncRead + Unpin),
    input: &mut BytesMut,
    context: &mut Context<'_>,
) -> Poll<io::Result<usize>> {
    // Going back to the buffer's start keeps many connections in the processor's cache.
    let is_rewound = input.is_empty() && input.try_reclaim(READ_BYTES);
    if !is_rewound && input.capacity() - input.len() < READ_BYTES / 4 {
        input.reserve(READ_BYTES);
    }
    match ready!(tokio_util::io::poll_read_buf(Pin::new(stream), context, input)) {
        // Many programs end TLS without saying so.
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Poll::Ready(Ok(0)),
        read => Poll::Ready(read),
    }
}

/// One copy of a head, which all its parts share.
pub struct HeadText<'a> {
    parsed: &'a [u8],
    copy: Bytes,
}

impl<'a> HeadText<'a> {
    pub fn new(parsed: &'a [u8]) -> Self {
        Self { parsed, copy: Bytes::copy_from_slice(parsed) }
    }

    /// `part` lies within the text that was parsed, or is empty.
    pub fn share(&self, part: &[u8]) -> Bytes {
        let start = part.as_ptr().addr().saturating_sub(self.parsed.as_ptr().addr());
        if part.is_empty() { Bytes::new() } else { self.copy.slice(start..start + part.len()) }
    }

    /// `headers` is empty.
    pub fn headers(&self, fields: &[httparse::Header<'_>], mut headers: HeaderMap) -> Option<HeaderMap> {
        for field in fields {
            let value = HeaderValue::from_maybe_shared(self.share(field.value)).ok()?;
            headers.append(HeaderName::from_bytes(field.name.as_bytes()).ok()?, value);
        }
        Some(headers)
    }
}

/// What a message's headers say of its body and its connection, read in one pass.
#[derive(Clone, Copy, Default)]
pub struct Transport {
    /// With any transfer coding: whether the last is `chunked`.
    is_chunked: Option<bool>,
    /// With any length: `None` if it is no number, or several disagree.
    length: Option<Option<u64>>,
    pub closes: bool,
    asks_to_keep_alive: bool,
    pub awaits_leave: bool,
}

impl Transport {
    pub fn of(headers: &HeaderMap) -> Self {
        let mut own = Self::default();
        for (name, value) in headers {
            let is = |token: &'static str| move |item: &[u8]| item.trim_ascii().eq_ignore_ascii_case(token.as_bytes());
            let items = || value.as_bytes().split(|&byte| byte == b',');
            match *name {
                TRANSFER_ENCODING => own.is_chunked = items().next_back().map(is("chunked")),
                CONTENT_LENGTH => {
                    let length =
                        value.to_str().ok().filter(|text| !text.starts_with(['+'])).and_then(|text| text.parse().ok());
                    own.length = Some(length.filter(|_| own.length.is_none_or(|earlier| earlier == length)));
                }
                CONNECTION => {
                    own.closes |= items().any(is("close"));
                    own.asks_to_keep_alive |= items().any(is("keep-alive"));
                }
                EXPECT => own.awaits_leave |= items().any(is("100-continue")),
                _ => {}
            }
        }
        own
    }

    /// Whether the connection can be used again after this message.
    pub const fn keeps_alive(self, is_1_0: bool) -> bool {
        // Two readers could take such a message differently, so nothing may follow it (section 6.1).
        let is_ambiguous = self.is_chunked.is_some() && self.length.is_some();
        !is_ambiguous && !self.closes && (!is_1_0 || self.asks_to_keep_alive)
    }

    pub fn length(self) -> Option<u64> {
        self.length.flatten()
    }

    /// `None` if that cannot be told.
    pub fn answer_framing(self, method: &Method, status: StatusCode) -> Option<Framing> {
        match self.is_chunked {
            _ if method == Method::HEAD || matches!(status.as_u16(), 204 | 304) => Some(Framing::Length(0)),
            Some(true) => Some(Framing::ChunkSize),
            Some(false) => Some(Framing::UntilClose),
            None => self.length.map_or(Some(Framing::UntilClose), |length| length.map(Framing::Length)),
        }
    }

    /// A request cannot end by closing, and HTTP/1.0 has no chunks.
    pub fn request_framing(self, is_1_0: bool) -> Option<Framing> {
        match self.is_chunked {
            Some(is_chunked) => (is_chunked && !is_1_0).then_some(Framing::ChunkSize),
            None => self.length.unwrap_or(Some(0)).map(Framing::Length),
        }
    }
}

/// What is left of a body (RFC 9112, sections 6.3 and 7.1).
#[derive(Clone, Copy)]
pub enum Framing {
    Length(u64),
    ChunkSize,
    /// The bytes left before the line break that ends the chunk.
    Chunk(u64),
    Trailers,
    UntilClose,
}

impl Framing {
    /// Takes the next piece from `input`: `Pending` if that needs more, and `None` at the end.
    pub fn take(&mut self, input: &mut BytesMut) -> Poll<Result<Option<Bytes>, Fault>> {
        loop {
            match self {
                Self::Length(0) => return Poll::Ready(Ok(None)),
                _ if input.is_empty() => return Poll::Pending,
                Self::UntilClose => return Poll::Ready(Ok(Some(input.split().freeze()))),
                Self::Length(left) | Self::Chunk(left @ 1..) => {
                    let piece = input.split_to((*left).min(input.len() as u64) as usize).freeze();
                    *left -= piece.len() as u64;
                    return Poll::Ready(Ok(Some(piece)));
                }
                _ => {}
            }
            let Some(end) = memchr::memchr(b'\n', input) else {
                return if input.len() > LONGEST_LINE { Poll::Ready(Err(Fault::Malformed)) } else { Poll::Pending };
            };
            let line = input.split_to(end + 1);
            *self = match (*self, line == b"\r\n"[..]) {
                (Self::Chunk(_), true) => Self::ChunkSize,
                (Self::Trailers, true) => Self::Length(0),
                (Self::Trailers, false) => Self::Trailers,
                (Self::ChunkSize, false) if line[0].is_ascii_hexdigit() => match httparse::parse_chunk_size(&line) {
                    Ok(Status::Complete((_, 0))) => Self::Trailers,
                    Ok(Status::Complete((_, size))) => Self::Chunk(size),
                    _ => return Poll::Ready(Err(Fault::Malformed)),
                },
                _ => return Poll::Ready(Err(Fault::Malformed)),
            };
        }
    }
}

/// Inlined, so that the parts that are constants need no call to copy.
#[inline(always)]
pub fn put<const PARTS: usize>(out: &mut Vec<u8>, parts: [&[u8]; PARTS]) {
    for part in parts {
        out.extend_from_slice(part);
    }
}
