//! Reads a request's head.

use std::mem::MaybeUninit;

use bytes::{Buf, BytesMut};
use http::{HeaderMap, Method, Request, StatusCode, Uri, Version};
use httparse::Status;

use super::{BAD_REQUEST, CloseReason};
use crate::net::http1::{HeadText, MOST_HEADERS, Transport};
use crate::net::server::MOST_HEAD_BYTES;

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2";

/// Takes a request's head from `input`, if all of it is there.
pub(super) fn parse_head(
    input: &mut BytesMut,
    spare: &mut HeaderMap,
) -> Result<Option<Request<Transport>>, CloseReason> {
    if input.is_empty() {
        return Ok(None);
    }
    let (mut fields, mut parsed) = ([MaybeUninit::uninit(); MOST_HEADERS], httparse::Request::new(&mut []));
    let length = match parsed.parse_with_uninit_headers(input, &mut fields) {
        Ok(Status::Complete(length)) if length <= MOST_HEAD_BYTES => length,
        Ok(Status::Partial) if input.len() <= MOST_HEAD_BYTES => return Ok(None),
        Ok(_) | Err(httparse::Error::TooManyHeaders) => {
            return Err(CloseReason::Malformed(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE));
        }
        Err(_) => return Err(if input.starts_with(HTTP2_PREFACE) { CloseReason::Http2 } else { BAD_REQUEST }),
    };
    let (text, is_1_0) = (HeadText::new(&input[..length]), parsed.version == Some(0));
    let mut read = || {
        let headers = text.headers(parsed.headers, std::mem::take(spare))?;
        let mut head = Request::new(Transport::of(&headers));
        *head.method_mut() = Method::from_bytes(parsed.method?.as_bytes()).ok()?;
        *head.uri_mut() = Uri::from_maybe_shared(text.share(parsed.path?.as_bytes())).ok()?;
        (*head.version_mut(), *head.headers_mut()) =
            (if is_1_0 { Version::HTTP_10 } else { Version::HTTP_11 }, headers);
        Some(head)
    };
    let head = read().ok_or(BAD_REQUEST)?;
    input.advance(length);
    Ok(Some(head))
}
