//! The HTTP client. It follows no redirect, uses no proxy, and sends a request again only if it knows that the
//! server never took it.

mod answer;
mod http1;
mod http2;
mod stream;
#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::path::PathBuf;
use std::pin::Pin;
use std::rc::Rc;

pub use answer::{Answer, AnswerBody, BodyLimits};
use bytes::Bytes;
use http::Response;
use tokio::time::Sleep;
use tokio_rustls::TlsConnector;

use crate::model::outcome::Fault;
use crate::model::time::Span;
use crate::net::target::Target;
use crate::net::tls;

/// A request whose URI is a path and query, as [`Target::path_to`] gives them, and which has a `Host`.
pub type Outgoing = http::Request<Bytes>;

/// A server that turns this many connections away in a row is not merely closing one.
const MOST_SENDS: usize = 5;

/// The version of HTTP to speak.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum HttpVersion {
    /// HTTP/2 where TLS negotiates it, otherwise HTTP/1.1
    #[default]
    Auto,
    #[value(name = "1.1")]
    Http1,
    /// HTTP/2, without TLS too
    #[value(name = "2")]
    Http2,
}

/// How to reach a target.
#[derive(Clone, Debug, Default)]
pub struct ConnectOptions {
    pub version: HttpVersion,
    /// A PEM file of the certificates to trust, in place of the system's.
    pub ca: Option<PathBuf>,
}

/// A target, and TLS for it. Each thread makes its own [`HttpClient`] from this.
#[derive(Clone)]
pub struct Connector {
    pub target: Target,
    version: HttpVersion,
    tls: Option<TlsConnector>,
}

impl Connector {
    pub fn new(target: &Target, options: &ConnectOptions) -> anyhow::Result<Self> {
        let (version, protocols): (_, &[_]) = match options.version {
            HttpVersion::Auto if target.is_tls() => (HttpVersion::Auto, &[tls::HTTP2, tls::HTTP1]),
            HttpVersion::Auto | HttpVersion::Http1 => (HttpVersion::Http1, &[tls::HTTP1]),
            HttpVersion::Http2 => (HttpVersion::Http2, &[tls::HTTP2]),
        };
        let tls = target.is_tls().then(|| tls::connector(options.ca.as_deref(), protocols)).transpose()?;
        Ok(Self { target: target.clone(), version, tls })
    }
}

/// Why there is no answer.
enum Unanswered {
    /// The server surely did not act on the request.
    NotTaken,
    /// Nor here, where it closed the connection behind requests that came sooner.
    Crowded,
    Fault(Fault),
}

impl From<Fault> for Unanswered {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

/// The connections to one target. Needs a local runtime.
pub struct HttpClient {
    connector: Connector,
    /// `Auto` until the first handshake has shown what the server speaks.
    version: Cell<HttpVersion>,
    http1: Rc<http1::IdleConnections>,
    http2: http2::SharedConnections,
    /// One HTTP/2 connection is made at a time, since it serves all who waited for it.
    connecting: tokio::sync::Mutex<()>,
}

impl HttpClient {
    pub fn new(connector: Connector) -> Self {
        let (version, connecting) = (connector.version.into(), tokio::sync::Mutex::default());
        Self { connector, version, http1: Rc::default(), http2: http2::SharedConnections::default(), connecting }
    }

    pub const fn target(&self) -> &Target {
        &self.connector.target
    }

    pub fn close_idle(&self) {
        self.http1.clear();
    }

    /// The answer's head, and its body to read.
    pub async fn send(&self, request: &Outgoing) -> Result<Response<AnswerBody>, Fault> {
        let mut turned_away = 0;
        while turned_away < MOST_SENDS {
            match self.send_once(request).await {
                Ok(response) => return Ok(response),
                Err(Unanswered::Fault(fault)) => return Err(fault),
                Err(Unanswered::NotTaken) => turned_away += 1,
                Err(Unanswered::Crowded) => {}
            }
        }
        Err(Fault::Dropped)
    }

    async fn send_once(&self, request: &Outgoing) -> Result<Response<AnswerBody>, Unanswered> {
        loop {
            if let Some(connection) = self.http1.take() {
                return connection.send(request, &self.http1).await;
            } else if let Some(place) = self.http2.take() {
                return place.send(request, self.target()).await;
            }
            // Boxed, since a handshake's state would make every request's future many times larger.
            if let Some(connection) = Box::pin(self.connect()).await? {
                return connection.send(request, &self.http1).await;
            }
        }
    }

    /// Gives an HTTP/1.1 connection, or sees to it that an HTTP/2 one has room.
    async fn connect(&self) -> Result<Option<Box<http1::Http1Connection>>, Fault> {
        let turn = self.connecting.lock().await;
        let _turn = (self.version.get() != HttpVersion::Http1).then_some(turn);
        if self.http2.take().is_some() {
            return Ok(None);
        }
        let stream = stream::connect(self.target(), self.connector.tls.as_ref()).await?;
        if self.connector.version == HttpVersion::Http2 || stream::negotiated_http2(&stream) {
            self.version.set(HttpVersion::Http2);
            return self.http2.open(stream).await.map(|()| None);
        }
        self.version.set(HttpVersion::Http1);
        Ok(Some(http1::Http1Connection::new(stream)))
    }

    /// A whole answer, unless `deadline` comes first.
    pub async fn exchange_by(
        &self,
        request: &Outgoing,
        limits: BodyLimits,
        deadline: Pin<&mut Sleep>,
    ) -> Result<Answer, Fault> {
        tokio::select! {
            biased;
            answer = async { Answer::read(self.send(request).await?, limits).await } => answer,
            () = deadline => Err(Fault::Timeout),
        }
    }

    pub async fn exchange(&self, request: &Outgoing, limits: BodyLimits, timeout: Span) -> Result<Answer, Fault> {
        self.exchange_by(request, limits, std::pin::pin!(tokio::time::sleep(timeout.into()))).await
    }
}
