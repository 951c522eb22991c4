//! The HTTP client. It follows no redirect, uses no proxy, and sends a request again only if it knows that the
//! server never took it.

mod answer;
mod http1;
mod http2;
mod stream;
#[cfg(test)]
mod tests;

use std::cell::{Cell, RefCell};
use std::pin::Pin;
use std::rc::{Rc, Weak};

pub use answer::{Answer, AnswerBody, BodyLimits};
use bytes::Bytes;
use http::Response;
use tokio::time::{Instant, Sleep};
use tokio_rustls::TlsConnector;
use tokio_util::sync::CancellationToken;

use crate::model::outcome::Fault;
use crate::model::time::Span;
use crate::net::target::Target;
use crate::net::tls;

/// A request whose URI is a path and query, as [`Target::path_to`] gives them, and which has a `Host`.
pub type Outgoing = http::Request<Bytes>;

/// A server that turns this many connections away in a row is not merely closing one.
const MOST_SENDS: usize = 5;
/// No server closes idle connections sooner than this.
const SHORTEST_IDLE_LIMIT: Span = Span::from_millis(50);
/// A timer that rings this late shows that the process stood still.
const OVERSLEPT: Span = Span::from_millis(50);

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
    /// What to trust in place of the system's.
    pub ca: Option<tls::Certificates>,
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
        let tls = target.is_tls().then(|| tls::connector(options.ca.as_ref(), protocols)).transpose()?;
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
    /// The latest handshake that may give HTTP/2. It is cancelled as it ends, and each request that waits has a clone.
    handshake: RefCell<Weak<CancellationToken>>,
}

impl HttpClient {
    pub fn new(connector: Connector) -> Self {
        let (version, handshake) = (connector.version.into(), RefCell::default());
        Self { connector, version, http1: Rc::default(), http2: http2::SharedConnections::default(), handshake }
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
                return place.send(request, self.target(), &self.http2).await;
            }
            // Boxed, since a handshake's state would make every request's future many times larger.
            if let Some(connection) = Box::pin(self.connect()).await? {
                return connection.send(request, &self.http1).await;
            }
        }
    }

    /// Gives an HTTP/1.1 connection, or ends when an HTTP/2 one may have room. As many requests share a handshake
    /// as its connection will take, so that none waits for several in a row.
    async fn connect(&self) -> Result<Option<Box<http1::Http1Connection>>, Fault> {
        let latest = self.handshake.borrow().upgrade();
        let has_room = |shared: &Rc<CancellationToken>| Rc::strong_count(shared) <= self.http2.streams_each();
        if let Some(shared) = latest.filter(|shared| !shared.is_cancelled() && has_room(shared)) {
            shared.cancelled().await;
            return Ok(None);
        }
        let own = Rc::new(CancellationToken::new());
        let _under_way = own.drop_guard_ref();
        if self.version.get() != HttpVersion::Http1 {
            self.handshake.replace(Rc::downgrade(&own));
        }
        let stream = stream::connect(self.target(), self.connector.tls.as_ref()).await?;
        if self.connector.version == HttpVersion::Http2 || stream::negotiated_http2(&stream) {
            self.version.set(HttpVersion::Http2);
            return self.http2.open(stream).await.map(|()| None);
        }
        self.version.set(HttpVersion::Http1);
        Ok(Some(http1::Http1Connection::new(stream)))
    }

    /// A whole answer, unless `deadline` comes first. If this process slept through that, the server is not at
    /// fault, and gets its `timeout` once more.
    pub async fn exchange_by(
        &self,
        request: &Outgoing,
        limits: BodyLimits,
        mut deadline: Pin<&mut Sleep>,
        timeout: Span,
    ) -> Result<Answer, Fault> {
        let timed_out = async {
            deadline.as_mut().await;
            if Instant::now() > deadline.deadline() + OVERSLEPT.into() {
                deadline.as_mut().reset(Instant::now() + timeout.into());
                deadline.await;
            }
        };
        tokio::select! {
            biased;
            answer = async { Answer::read(self.send(request).await?, limits).await } => answer,
            () = timed_out => Err(Fault::Timeout),
        }
    }

    pub async fn exchange(&self, request: &Outgoing, limits: BodyLimits, timeout: Span) -> Result<Answer, Fault> {
        self.exchange_by(request, limits, std::pin::pin!(tokio::time::sleep(timeout.into())), timeout).await
    }
}
