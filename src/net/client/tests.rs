//! The client against servers that write raw bytes, on loopback.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use super::*;
use crate::net::clock;

const OK: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";

/// Counts the requests that it has read.
struct RawServer {
    url: String,
    requests: Arc<AtomicUsize>,
}

impl RawServer {
    /// `serve` has each connection, and a function that reads a request from it.
    fn new(serve: impl Fn(&mut TcpStream, &dyn Fn(&mut TcpStream) -> bool) + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { url: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let (requests, serve) = (Arc::clone(&server.requests), Arc::new(serve));
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let (requests, serve) = (Arc::clone(&requests), Arc::clone(&serve));
                let read = move |stream: &mut TcpStream| {
                    stream.read(&mut [0; 1024]).is_ok_and(|bytes| bytes > 0) && requests.fetch_add(1, SeqCst) < 100
                };
                std::thread::spawn(move || serve(&mut stream, &read));
            }
        });
        server
    }

    fn writing(answer: &'static str, keeps_open: bool) -> Self {
        Self::new(
            move |stream, read| while read(stream) && stream.write_all(answer.as_bytes()).is_ok() && keeps_open {},
        )
    }

    /// What `count` requests in a row come to, and how many the server read.
    fn ask(&self, method: &str, count: usize, timeout: Span) -> (Vec<Result<String, Fault>>, usize) {
        // The runtime does not run meanwhile, so it cannot notice a closing before the next request.
        self.ask_with(async || std::thread::sleep(Span::from_millis(15).into()), method, count, timeout)
    }

    fn ask_every(&self, gap: Span, method: &str, count: usize) -> (Vec<Result<String, Fault>>, usize) {
        self.ask_with(async || tokio::time::sleep(gap.into()).await, method, count, Span::MINUTE)
    }

    fn ask_with(
        &self,
        wait: impl AsyncFn(),
        method: &str,
        count: usize,
        timeout: Span,
    ) -> (Vec<Result<String, Fault>>, usize) {
        let client = HttpClient::new(Connector::new(&self.url.parse().unwrap(), &ConnectOptions::default()).unwrap());
        let request = http::Request::builder().method(method).header("host", "stub").body(Bytes::from("{}")).unwrap();
        let mut answers = Vec::new();
        clock::runtime().unwrap().block_on(async {
            for _ in 0..count {
                let answer = client.exchange(&request, BodyLimits { most: 1 << 20, keep: 8 }, timeout).await;
                answers.push(answer.map(|answer| format!("{} {}", answer.status, answer.body.escape_ascii())));
                wait().await;
            }
        });
        (answers, self.requests.load(SeqCst))
    }
}

#[test]
fn every_framing_of_an_answer_is_read_to_its_end() {
    for (answer, keeps_open) in [
        ("HTTP/1.1 200 OK\r\nEmpty:\r\nContent-Length: 10\r\n\r\n0123456789", true),
        (
            "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4;x=1\r\n0123\r\n6\r\n456789\r\n0\r\nTrailer: x\r\n\r\n",
            true,
        ),
        (
            "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 10\r\n\r\n0123456789",
            false,
        ),
        ("HTTP/1.0 200 OK\r\n\r\n0123456789", false),
    ] {
        let expected = (vec![Ok("200 01234567".to_owned()); 3], 3);
        assert_eq!(RawServer::writing(answer, keeps_open).ask("POST", 3, Span::MINUTE), expected, "{answer}");
        let byte_by_byte = RawServer::new(move |stream, read| {
            stream.set_nodelay(true).unwrap();
            while read(stream) && answer.bytes().all(|byte| stream.write_all(&[byte]).is_ok()) && keeps_open {}
        });
        assert_eq!(byte_by_byte.ask("POST", 3, Span::MINUTE), expected, "{answer}");
    }
    let head = RawServer::writing("HTTP/1.1 200 OK\r\nContent-Length: 10\r\n\r\n", true);
    assert_eq!(head.ask("HEAD", 2, Span::MINUTE).0, vec![Ok("200 ".to_owned()); 2]);
}

#[test]
fn a_broken_answer_is_an_error_of_its_own_kind_and_is_never_sent_again() {
    let endless = RawServer::new(|stream, read| {
        let mut goes_on = read(stream) && stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").is_ok();
        while goes_on {
            goes_on = stream.write_all(&[b'x'; 4096]).is_ok();
        }
    });
    for (server, fault) in [
        (endless, Fault::TooLarge),
        (RawServer::writing("HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\nshort", false), Fault::Cut),
        (RawServer::writing("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n", false), Fault::Cut),
        (RawServer::writing("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n", true), Fault::Malformed),
        (
            RawServer::writing("HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab", true),
            Fault::Malformed,
        ),
        (RawServer::writing("not http\r\n\r\n", false), Fault::Malformed),
        (RawServer::writing("", false), Fault::Dropped),
    ] {
        assert_eq!(server.ask("GET", 2, Span::MINUTE), (vec![Err(fault); 2], 2));
    }
}

#[test]
fn the_timeout_covers_the_body_too() {
    for answer in ["", "HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\nslow"] {
        assert_eq!(
            RawServer::writing(answer, true).ask("POST", 2, Span::from_millis(100)).0,
            vec![Err(Fault::Timeout); 2]
        );
    }
}

#[test]
fn a_redirect_is_not_followed() {
    let server = RawServer::writing("HTTP/1.1 307 Go\r\nLocation: /elsewhere\r\nContent-Length: 0\r\n\r\n", true);
    assert_eq!(server.ask("POST", 1, Span::MINUTE), (vec![Ok("307 ".to_owned())], 1));
}

#[test]
fn a_refused_connection_is_named() {
    // Bound but not listening, so that nothing else can take the port.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(crate::net::server::ANY_PORT).unwrap();
    let server = RawServer { url: format!("http://{}", socket.local_addr().unwrap()), requests: Arc::default() };
    assert_eq!(server.ask("POST", 1, Span::MINUTE).0, [Err(Fault::Connect)]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_write_to_a_connection_that_had_closed_goes_on_a_new_one() {
    let server = RawServer::new(|stream, read| {
        assert!(read(stream) && stream.write_all(OK).is_ok());
        std::thread::sleep(Span::from_millis(5).into());
    });
    let (answers, read) = server.ask("POST", 3, Span::MINUTE);
    // On a busy machine the closing can come after the request instead, and then nothing may be repeated.
    assert!(answers.iter().all(|answer| matches!(answer, Ok(_) | Err(Fault::Closed))), "{answers:?}");
    assert_eq!((answers.iter().flatten().count(), answers.last()), (read, Some(&Ok("200 ok".to_owned()))));
}

#[test]
fn a_request_that_the_server_may_have_taken_is_not_sent_again() {
    let reads_and_closes =
        || RawServer::new(|stream, read| assert!(read(stream) && stream.write_all(OK).is_ok() && read(stream)));
    let leaves_unread = RawServer::new(|stream, read| {
        assert!(read(stream) && stream.write_all(OK).is_ok() && stream.peek(&mut [0]).is_ok());
        stream.shutdown(Shutdown::Read).unwrap();
    });
    let after_one = |fault| vec![Ok("200 ok".to_owned()), Err(fault)];
    assert_eq!(reads_and_closes().ask_every(Span::ZERO, "POST", 2), (after_one(Fault::Dropped), 2));
    assert_eq!(reads_and_closes().ask_every(Span::ZERO, "GET", 2), (after_one(Fault::Closed), 2));
    assert_eq!(leaves_unread.ask_every(Span::ZERO, "POST", 2), (after_one(Fault::Closed), 1));
}

#[test]
fn a_connection_is_used_again_only_after_an_idle_time_that_another_outlasted() {
    // Behind a relay, a request that meets the closing is taken and never answered.
    let limit = SHORTEST_IDLE_LIMIT * 2;
    let closes = RawServer::new(move |stream, read| {
        stream.set_read_timeout(Some(limit.scaled(1.1).into())).unwrap();
        assert!(read(stream) && stream.write_all(OK).is_ok());
        read(stream);
    });
    assert_eq!(closes.ask_every(limit, "POST", 4), (vec![Ok("200 ok".to_owned()); 4], 4));
    let counts = RawServer::new(|stream, read| {
        for answered in 1.. {
            let answer = format!("HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\n{answered}");
            if !(read(stream) && stream.write_all(answer.as_bytes()).is_ok()) {
                break;
            }
        }
    });
    let (answers, _) = counts.ask_every(limit, "POST", 6);
    assert!(answers.iter().flatten().any(|answer| answer != "200 1"), "{answers:?}");
}

#[test]
fn a_timeout_that_passed_while_this_process_stood_still_is_not_the_servers() {
    let server = RawServer::writing(str::from_utf8(OK).unwrap(), true);
    let client = HttpClient::new(Connector::new(&server.url.parse().unwrap(), &ConnectOptions::default()).unwrap());
    let request = http::Request::builder().header("host", "stub").body(Bytes::new()).unwrap();
    let answer = clock::runtime().unwrap().block_on(async {
        let slept_through =
            std::pin::pin!(tokio::time::sleep_until(Instant::now() - std::time::Duration::from_secs(1)));
        client.exchange_by(&request, BodyLimits::whole(100), slept_through, Span::MINUTE).await
    });
    assert_eq!(answer.map(|answer| answer.status), Ok(200));
}
