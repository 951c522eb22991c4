//! The HTTP server: HTTP/1.1 and HTTP/2, with TLS or without, within bounds on connections, heads and bodies.

mod body;
mod http1;

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
pub use body::{RequestBody, read_body, read_body_within, tunnel};
use bytes::Bytes;
use http::header::{CONTENT_TYPE, HOST};
use http::uri::Scheme;
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::{Body, Incoming};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::activity::Activity;
use http1::Http1Session;

/// Any free port on loopback.
pub const ANY_PORT: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 0);
pub const MOST_BODY_BYTES: usize = 64 << 20;
const MOST_CONNECTIONS: u32 = 10_000;
const MOST_STREAMS: u32 = 1000;
const MOST_HEAD_BYTES: usize = 64 << 10;
/// For a request's head or body, and for an idle connection. It is no round number of seconds, so that a
/// client that comes back after an announced wait does not race the closing.
const PATIENCE: Duration = Duration::from_millis(125_500);
/// The first byte of a TLS handshake.
const TLS_RECORD: u8 = 0x16;

pub type Streamed = Pin<Box<dyn Body<Data = Bytes, Error = io::Error>>>;
pub type ServedBody = http_body_util::Either<Full<Bytes>, Streamed>;
/// An error closes the connection, or in HTTP/2 the stream, with no answer.
pub type Served = io::Result<Response<ServedBody>>;
type PendingAnswer = Pin<Box<dyn Future<Output = Served>>>;
type Handler = dyn Fn(Request<RequestBody>, Peer) -> PendingAnswer;

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

/// The connection that a request came on.
#[derive(Clone, Copy, Debug)]
pub struct Peer {
    pub address: SocketAddr,
    /// Counts a listener's connections from 1.
    pub connection: u64,
}

#[derive(Clone, Copy)]
struct LocalTasks;

impl<F: Future + 'static> hyper::rt::Executor<F> for LocalTasks {
    fn execute(&self, task: F) {
        tokio::task::spawn_local(task);
    }
}

pub fn listen(address: SocketAddr) -> anyhow::Result<TcpListener> {
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(address.port() != 0)?;
        socket.bind(address)?;
        socket.listen(4096)
    };
    listen().with_context(|| format!("cannot listen on {address}"))
}

/// Needs a local runtime. Each request has a `Host`, and over TLS has [`Scheme::HTTPS`] as an extension.
#[derive(Clone)]
pub struct HttpServer {
    handler: Rc<Handler>,
    /// With this, a port takes TLS as well as plain HTTP.
    tls: Option<TlsAcceptor>,
    closing: CancellationToken,
    places: Arc<Semaphore>,
    /// Hears of each client that gave up during the handshake, most likely for not trusting us.
    on_failed_handshake: Rc<dyn Fn()>,
    activity: Option<Activity>,
}

impl HttpServer {
    pub fn new<F: Future<Output = Served> + 'static>(
        tls: Option<TlsAcceptor>,
        handler: impl Fn(Request<RequestBody>, Peer) -> F + 'static,
    ) -> Self {
        Self {
            handler: Rc::new(move |request, peer| Box::pin(handler(request, peer))),
            tls,
            closing: CancellationToken::new(),
            places: Arc::new(Semaphore::new(MOST_CONNECTIONS as usize)),
            on_failed_handshake: Rc::new(|| {}),
            activity: None,
        }
    }

    pub fn on_failed_handshake(self, tell: impl Fn() + 'static) -> Self {
        Self { on_failed_handshake: Rc::new(tell), ..self }
    }

    pub fn watched_by(self, activity: Activity) -> Self {
        Self { activity: Some(activity), ..self }
    }

    /// Gives each connection a task of its own, until this is dropped.
    pub async fn accept(&self, listener: TcpListener) -> std::convert::Infallible {
        let mut connection = 0;
        loop {
            let place = Arc::clone(&self.places).acquire_owned().await;
            let Ok((stream, address)) = listener.accept().await else {
                // Most likely out of file descriptors, which only closing connections can mend.
                tokio::time::sleep(Duration::from_millis(20)).await;
                continue;
            };
            connection += 1;
            self.activity.iter().for_each(Activity::note);
            let server = self.clone();
            tokio::task::spawn_local(async move {
                server.greet(stream, Peer { address, connection }).await;
                drop(place);
            });
        }
    }

    async fn greet(&self, stream: TcpStream, peer: Peer) -> Option<()> {
        // Without this an answer is only slower.
        let _ = stream.set_nodelay(true);
        let mut first = [0];
        self.closing.run_until_cancelled(tokio::time::timeout(PATIENCE, stream.peek(&mut first))).await?.ok()?.ok()?;
        let stream: Box<dyn Duplex> = match &self.activity {
            Some(activity) => Box::new(activity.watch(stream)),
            None => Box::new(stream),
        };
        self.serve(stream, peer, first == [TLS_RECORD]).await
    }

    /// Serves one connection, such as a tunnel, to its end.
    pub async fn serve(&self, mut stream: Box<dyn Duplex>, peer: Peer, is_tls: bool) -> Option<()> {
        if is_tls {
            let handshake = Box::pin(tokio::time::timeout(PATIENCE, self.tls.as_ref()?.accept(stream)));
            stream = Box::new(handshake.await.ok()?.inspect_err(|_| (self.on_failed_handshake)()).ok()?);
        }
        let handler = Rc::clone(&self.handler);
        let call = move |mut request: Request<RequestBody>| {
            if is_tls {
                request.extensions_mut().insert(Scheme::HTTPS);
            }
            if let Some(host) = request.uri().authority().and_then(|host| host.as_str().parse().ok()) {
                request.headers_mut().entry(HOST).or_insert(host);
            }
            handler(request, peer)
        };
        let stream = Http1Session::new(stream).serve(&call, &self.closing).await?;
        let mut http = hyper::server::conn::http2::Builder::new(LocalTasks);
        http.max_concurrent_streams(MOST_STREAMS).max_header_list_size(MOST_HEAD_BYTES as u32);
        let service =
            hyper::service::service_fn(move |request: Request<Incoming>| call(request.map(RequestBody::Http2)));
        let mut connection = Box::pin(http.serve_connection(TokioIo::new(stream), service));
        // A client that breaks its connection or sends nonsense has been dealt with by the time that this ends.
        if self.closing.run_until_cancelled(&mut connection).await.is_none() {
            connection.as_mut().graceful_shutdown();
            connection.await.ok()?;
        }
        Some(())
    }

    /// Closes each connection once its requests are answered, and waits for that. Stop accepting first.
    pub async fn close(&self) {
        self.closing.cancel();
        let _ = self.places.acquire_many(MOST_CONNECTIONS).await;
    }
}

pub fn whole(response: Response<Bytes>) -> Response<ServedBody> {
    response.map(|body| ServedBody::Left(Full::new(body)))
}

/// An answer of our own, not the API's.
pub fn own_answer(status: StatusCode, error: &str) -> Response<Bytes> {
    let mut response = Response::new(serde_json::json!({ "error": format!("quotabench: {error}") }).to_string().into());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

pub fn too_large() -> Served {
    Ok(whole(own_answer(StatusCode::PAYLOAD_TOO_LARGE, "the request's body is too large")))
}
