//! Bytes in and bytes out, in virtual time.

use std::cell::Cell;
use std::io;
use std::rc::Rc;

use futures_util::StreamExt;
use http_body_util::StreamBody;
use hyper::body::Frame;
use tokio::io::DuplexStream;

use super::*;
use crate::net::server::{Served, ServedBody, read_body, tunnel};

/// Echoes the body, unless the path asks for something else.
async fn answer(request: Request<RequestBody>) -> Served {
    let (answer, path) = (Response::builder().header("date", "D"), request.uri().path().to_owned());
    let streamed = |pieces: Vec<io::Result<&'static str>>| {
        let frames = futures_util::stream::iter(pieces).then(|piece| async {
            tokio::time::sleep(Duration::from_secs(1)).await;
            piece.map(|text| Frame::data(Bytes::from(text)))
        });
        ServedBody::Right(Box::pin(StreamBody::new(frames)))
    };
    let answer = match path.as_str() {
        _ if request.method() == Method::CONNECT => {
            tokio::task::spawn_local(async {
                let (mut reader, mut writer) = tokio::io::split(tunnel(request).await?);
                tokio::io::copy(&mut reader, &mut writer).await.ok()
            });
            answer.body(Bytes::new()).map(whole)
        }
        "/stream" => answer.body(streamed(vec![Ok("a"), Ok(""), Ok("bc")])),
        "/sized" => answer.header("content-length", "4").body(streamed(vec![Ok("a"), Ok("bc")])),
        "/cut" => answer.body(streamed(vec![Ok("a"), Err(io::ErrorKind::Other.into())])),
        "/same" => answer.status(304).header("content-length", "9").body(Bytes::new()).map(whole),
        "/empty" => answer.status(204).body("never sent".into()).map(whole),
        "/unread" => answer.status(429).header("x-retry-after-", "1").body(Bytes::new()).map(whole),
        _ => answer.body(read_body(request.into_body(), usize::MAX).await?.unwrap_or_default()).map(whole),
    };
    Ok(answer.unwrap())
}

fn run<T>(test: impl Future<Output = T>) -> T {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build_local(Default::default()).unwrap().block_on(test)
}

fn connect(call: impl Fn(Request<RequestBody>) -> PendingAnswer + 'static, closing: CancellationToken) -> DuplexStream {
    let (client, server) = tokio::io::duplex(1 << 20);
    tokio::task::spawn_local(async move { Http1Session::new(Box::new(server)).serve(call, &closing).await.is_some() });
    client
}

/// What comes back within a minute, with `|` for a line's end, no dates, and `.` if the connection was closed.
async fn heard(client: &mut DuplexStream) -> String {
    let mut bytes = Vec::new();
    let is_closed = tokio::time::timeout(Duration::from_secs(60), client.read_to_end(&mut bytes)).await.is_ok();
    let text = String::from_utf8(bytes).unwrap();
    let lines: Vec<_> = text.split("\r\n").filter(|line| !line.starts_with("Date: ")).collect();
    lines.join("|").replace("HTTP/1.1 ", "") + if is_closed { "." } else { "" }
}

fn answers(request: &str, piece_bytes: usize) -> String {
    run(async {
        let mut client = connect(|request| Box::pin(answer(request)), CancellationToken::new());
        for piece in request.replace('|', "\r\n").as_bytes().chunks(piece_bytes) {
            let _ = client.write_all(piece).await;
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        heard(&mut client).await
    })
}

#[test]
fn each_request_is_framed_alike_however_its_bytes_arrive() {
    let refused = "400 Bad Request|Content-Length: 0|Connection: close||.";
    let chunked = "POST / HTTP/1.1|Transfer-Encoding: chunked|";
    let cases = [
        (
            "POST / HTTP/1.1|content-length: 2||hi|GET / HTTP/1.1||",
            "200 OK|Content-Length: 2||hi200 OK|Content-Length: 0||",
        ),
        (&format!("{chunked}|1;x=y|a|A|0123456789|0|Sum: 1||"), "200 OK|Content-Length: 11||a0123456789"),
        (
            &format!("{chunked}Content-Length: 1||2|hi|0||GET / HTTP/1.1||"),
            "200 OK|Content-Length: 2|Connection: close||hi.",
        ),
        (&format!("{chunked}|zz|"), refused),
        (&format!("{chunked}|;x||"), refused),
        (&format!("{chunked}|1|a |0||"), refused),
        (&format!("{chunked}|1|ab|0||"), refused),
        ("POST / HTTP/1.1|Transfer-Encoding: chunked, gzip||", refused),
        ("POST / HTTP/1.0|Transfer-Encoding: chunked||", refused),
        ("POST / HTTP/1.1|Content-Length: 1|Content-Length: 2||", refused),
        ("POST / HTTP/1.1|Content-Length: +1||", refused),
        ("GET / HTTP/1.1|Bad Name: 1||", refused),
        ("GET / HTTP/1.1|Connection: Close|Empty:||", "200 OK|Content-Length: 0|Connection: close||."),
        ("GET / HTTP/1.0||", "200 OK|Content-Length: 0|Connection: close||."),
        ("GET / HTTP/1.0|Connection: keep-alive||", "200 OK|Content-Length: 0|Connection: keep-alive||"),
        ("HEAD / HTTP/1.1|Content-Length: 2||hi", "200 OK|Content-Length: 2||"),
        ("HEAD /sized HTTP/1.1||GET /empty HTTP/1.1||", "200 OK|Content-Length: 4||204 No Content||"),
        (
            "GET /stream HTTP/1.1||GET /empty HTTP/1.1||",
            "200 OK|Transfer-Encoding: chunked||1|a|2|bc|0||204 No Content||",
        ),
        ("GET /stream HTTP/1.0|Connection: keep-alive||", "200 OK|Connection: close||abc."),
        ("GET /same HTTP/1.1||", "304 Not Modified||"),
        ("GET /sized HTTP/1.1||", "200 OK|Content-Length: 4||abc."),
        ("GET /cut HTTP/1.1||", "200 OK|Transfer-Encoding: chunked||1|a|."),
        (
            "POST /unread HTTP/1.1|Expect: 100-continue|Content-Length: 9||",
            "429 Too Many Requests|X-Retry-After-: 1|Content-Length: 0|Connection: close||.",
        ),
        ("POST / HTTP/1.1|Expect: 100-continue|Content-Length: 9||", "100 Continue||"),
        ("CONNECT api.example.test:443 HTTP/1.1||hello", "200 OK||hello"),
    ];
    for (request, expected) in cases {
        for piece_bytes in [1, 2, 7, 1000] {
            assert_eq!(answers(request, piece_bytes), expected, "{request} in pieces of {piece_bytes}");
        }
    }
}

#[test]
fn a_long_body_comes_back_whole_and_a_long_head_is_refused() {
    let body = "0123456789".repeat(30_000);
    let echoed = answers(&format!("POST / HTTP/1.1|Content-Length: 300000||{body}"), 40_000);
    assert!(echoed == format!("200 OK|Content-Length: 300000||{body}"));
    for fields in [format!("X: {}|", &body[..MOST_HEAD_BYTES]), "X: 1|".repeat(201)] {
        assert!(answers(&format!("GET / HTTP/1.1|{fields}|"), 40_000).starts_with("431"));
    }
}

#[test]
fn patience_runs_from_the_last_answer_however_slowly_a_head_trickles() {
    run(async {
        let mut client = connect(|request| Box::pin(answer(request)), CancellationToken::new());
        for _ in 0..3 {
            client.write_all(b"GET /empty HTTP/1.1\r\n\r\n").await.unwrap();
            assert_eq!(heard(&mut client).await, "204 No Content||");
        }
        for expected in ["", "."] {
            client.write_all(b"G").await.unwrap();
            assert_eq!(heard(&mut client).await, expected);
        }
    });
}

#[test]
fn work_is_dropped_when_its_client_leaves_and_finished_when_the_server_closes() {
    run(async {
        let (closing, finished) = (CancellationToken::new(), Rc::new(Cell::new(0)));
        let [mut idle, mut leaving, mut waiting] = [(); 3].map(|()| {
            let finished = Rc::clone(&finished);
            let slowly = move |request| -> PendingAnswer {
                let finished = Rc::clone(&finished);
                Box::pin(async move {
                    tokio::time::sleep(Duration::from_secs(10)).await;
                    finished.update(|count| count + 1);
                    answer(request).await
                })
            };
            connect(slowly, closing.clone())
        });
        for client in [&mut leaving, &mut waiting] {
            client.write_all(b"GET /empty HTTP/1.1\r\n\r\n").await.unwrap();
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
        drop(leaving);
        closing.cancel();
        assert_eq!([heard(&mut idle).await, heard(&mut waiting).await], [".", "204 No Content|Connection: close||."]);
        assert_eq!(finished.get(), 1);
    });
}

#[test]
fn a_request_whose_body_comes_with_the_end_of_the_input_is_answered() {
    run(async {
        let mut client = connect(|request| Box::pin(answer(request)), CancellationToken::new());
        client.write_all(b"POST / HTTP/1.1\r\nContent-Length: 2\r\n\r\n").await.unwrap();
        tokio::time::sleep(Duration::from_millis(10)).await;
        client.write_all(b"hi").await.unwrap();
        client.shutdown().await.unwrap();
        assert_eq!(heard(&mut client).await, "200 OK|Content-Length: 2||hi.");
    });
}
