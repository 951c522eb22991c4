//! Passes a request on to one upstream and its answer back, as a reverse proxy does (RFC 9110, section 7.6).

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::header::{self, HeaderName};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Response};
use http_body_util::Full;
use hyper::body::{Body, Frame};

use super::client::{AnswerBody, Connector, HttpClient, Outgoing};
use super::target::Target;
use crate::engine::mock::origin;
use crate::model::outcome::Fault;
use crate::model::payload::decoded;
use crate::model::policy::split_query;
use crate::net::server::ServedBody;

/// These describe one connection. `Expect` has been met by the time that the body is here.
const HOP_BY_HOP: [HeaderName; 10] = [
    header::CONNECTION,
    HeaderName::from_static("proxy-connection"),
    HeaderName::from_static("keep-alive"),
    header::PROXY_AUTHORIZATION,
    header::PROXY_AUTHENTICATE,
    header::TE,
    header::TRAILER,
    header::TRANSFER_ENCODING,
    header::UPGRADE,
    header::EXPECT,
];

/// These are wrong once a body is changed.
const DESCRIBE_BYTES: [&str; 6] =
    ["content-length", "content-encoding", "content-md5", "content-digest", "repr-digest", "digest"];

pub struct Forwarder {
    pub client: HttpClient,
    /// `Host`, and the credentials of a URL that has any.
    own_headers: Vec<(HeaderName, HeaderValue)>,
}

impl Forwarder {
    pub fn new(connector: Connector) -> Self {
        let own_headers = connector.target.usual_headers().filter(|(name, _)| name != header::USER_AGENT).collect();
        Self { client: HttpClient::new(connector), own_headers }
    }

    pub const fn target(&self) -> &Target {
        self.client.target()
    }

    /// What to send for a request. `None` for one with no path, or whose path climbs out of the upstream's.
    pub fn request(&self, head: &Parts, body: Bytes) -> Option<Outgoing> {
        let asked =
            head.uri.path_and_query().filter(|asked| asked.as_str().starts_with('/') && !climbs(asked.path()))?;
        let mut request = Outgoing::new(body);
        *request.uri_mut() = if self.target().is_origin() {
            asked.clone().into()
        } else {
            self.target().path_to(asked.as_str()).parse().ok()?
        };
        (*request.method_mut(), *request.headers_mut()) = (head.method.clone(), head.headers.clone());
        remove_hop_by_hop(request.headers_mut());
        if head.version == http::Version::HTTP_2 {
            join_cookies(request.headers_mut());
        }
        for (name, value) in &self.own_headers {
            request.headers_mut().insert(name, value.clone());
        }
        Some(request)
    }

    /// `asked` is the request as it came to us.
    pub async fn send(&self, request: &Outgoing, asked: &Parts) -> Result<Response<AnswerBody>, Fault> {
        // Where one idle connection had been closed, the others may be as stale.
        let sent = self.client.send(request).await;
        let mut response = sent.inspect_err(|&fault| {
            if fault == Fault::Closed {
                self.client.close_idle()
            }
        })?;
        let headers = response.headers_mut();
        if headers.contains_key(header::TRANSFER_ENCODING) {
            headers.remove(header::CONTENT_LENGTH);
        }
        remove_hop_by_hop(headers);
        for (name, value) in headers.iter_mut() {
            if [header::LINK, header::LOCATION, header::CONTENT_LOCATION].contains(name)
                && let Some(moved) = value.to_str().ok().and_then(|text| self.point_back(text, asked).parse().ok())
            {
                *value = moved;
            }
        }
        Ok(response)
    }

    /// A link to the upstream itself would lead the client past us. The upstream's own query may be a secret.
    fn point_back(&self, links: &str, asked: &Parts) -> String {
        let root = self.target().path_to("/");
        let (root, query) = root.split_once('?').unwrap_or((&root, ""));
        let mut links = links.replace(&format!("{}{root}", self.target()), &format!("{}/", origin(asked)));
        if let Some(below) = links.strip_prefix(root) {
            links = format!("/{below}");
        }
        let links = links.replace(&format!("<{root}"), "</");
        if query.is_empty() { links } else { links.replace(query, "") }
    }

    /// The same for the URLs in a whole JSON or XML answer, such as a list's next page.
    pub fn point_body_back(&self, answer: &mut Response<Bytes>, asked: &Parts) {
        let media_type = answer.headers().get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let media_type = media_type.unwrap_or_default().to_ascii_lowercase();
        if !(media_type.contains("json") || media_type.contains("xml")) {
            return;
        }
        let body = decoded(answer.headers(), answer.body());
        let Some(text) = str::from_utf8(&body).ok().filter(|text| text.contains(self.target().authority())) else {
            return;
        };
        let theirs = format!("{}{}", self.target(), split_query(&self.target().path_to("/")).0.trim_end_matches('/'));
        let ours = origin(asked);
        // PHP escapes each slash in JSON.
        let moved = rebased(&rebased(text, &theirs, &ours), &theirs.replace('/', "\\/"), &ours.replace('/', "\\/"));
        if moved != text {
            for name in DESCRIBE_BYTES {
                answer.headers_mut().remove(name);
            }
            *answer.body_mut() = moved.into();
        }
    }
}

/// Replaces a base URL, but not where it only begins another, as `/v1` begins `/v12`.
fn rebased(text: &str, from: &str, to: &str) -> String {
    let mut parts = text.split(from);
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |done, rest| {
        done + if rest.starts_with(['/', '\\', '?', '#', '"', '\'', '<']) { to } else { from } + rest
    })
}

fn climbs(path: &str) -> bool {
    let is_parent = |segment: &str| segment.len() <= 6 && segment.to_ascii_lowercase().replace("%2e", ".") == "..";
    path.contains(['.', '%']) && path.split(['/', '\\']).any(is_parent)
}

/// HTTP/2 may split the one header that HTTP/1.1 allows (RFC 9113, section 8.2.3).
fn join_cookies(headers: &mut HeaderMap) {
    let parts: Vec<_> = headers.get_all(header::COOKIE).iter().map(HeaderValue::as_bytes).collect();
    if let Some(joined) = HeaderValue::from_bytes(&parts.join(&b"; "[..])).ok().filter(|_| parts.len() > 1) {
        headers.insert(header::COOKIE, joined);
    }
}

fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let named = headers.get_all(header::CONNECTION).iter().flat_map(|list| list.as_bytes().split(|&byte| byte == b','));
    let named = named.map(<[u8]>::trim_ascii).filter(|name| !name.eq_ignore_ascii_case(b"keep-alive"));
    let named = named.filter_map(|name| HeaderName::from_bytes(name).ok());
    let usual = headers.keys().filter(|name| HOP_BY_HOP.contains(name)).cloned();
    for name in named.chain(usual).collect::<smallvec::SmallVec<[_; 4]>>() {
        headers.remove(name);
    }
}

impl From<AnswerBody> for ServedBody {
    fn from(body: AnswerBody) -> Self {
        match body {
            AnswerBody::Whole(bytes) => Self::Left(Full::new(bytes)),
            arriving => Self::Right(Box::pin(arriving)),
        }
    }
}

impl Body for AnswerBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        self.poll_piece(context)
            .map(|piece| piece.map_err(|fault| io::Error::other(fault.explanation())).transpose())
            .map_ok(Frame::data)
    }
}
