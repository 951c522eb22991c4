//! TLS and HTTP/2, on both sides.

use std::io::{Read, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use hyper_util::rt::{TokioExecutor, TokioIo};
use rustix::process::Signal;
use serde_json::json;

use crate::support::{Home, install_tls_provider, one_job, runtime};

/// Writes `NAME.pem` and `NAME.key`: self-signed, and marked as an authority as OpenSSL marks them.
fn self_signed(home: &Home, name: &str, host: &str) {
    let mut parameters = rcgen::CertificateParams::new([host.to_owned()]).unwrap();
    parameters.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    let key = rcgen::KeyPair::generate().unwrap();
    home.write(&format!("{name}.pem"), parameters.self_signed(&key).unwrap().pem());
    home.write(&format!("{name}.key"), key.serialize_pem());
}

#[test]
fn a_self_signed_certificate_is_trusted_if_given_and_for_its_own_name_only() {
    let home = one_job("", "work = [{ op = \"op\", calls = 3 }]");
    [("own", "127.0.0.1"), ("other", "127.0.0.1"), ("named", "api.example.test")]
        .into_iter()
        .for_each(|(name, host)| self_signed(&home, name, host));
    let serve = |name: &str| {
        let mut mock =
            home.start(&format!("mock scenario.toml --out {name} --tls-cert {name}.pem --tls-key {name}.key"));
        (mock.url_after("Serving"), mock)
    };
    let ((url, _own), (misnamed, _named)) = (serve("own"), serve("named"));
    let run = |url: &str, more: &str| home.run(&format!("run scenario.toml --json --target {url} {more}"));
    for version in ["auto", "1.1", "2"] {
        run(&url, &format!("--ca own.pem --http {version}")).exits(0);
    }
    assert_eq!(run(&url, "--ca other.pem").exits(1).says("TLS handshake failed").json()["faults"], json!({ "tls": 3 }));
    assert_eq!(run(&misnamed, "--ca named.pem").exits(1).json()["faults"], json!({ "tls": 3 }));
    run(&url, "--ca scenario.toml").exits(2).says("holds no certificate");
}

#[test]
fn a_servers_certificate_may_have_only_a_common_name_and_vouches_for_no_other() {
    let home = one_job("", "work = [{ op = \"op\", calls = 1 }]");
    let named = |common_name: &str, hosts: &[String]| {
        let mut parameters = rcgen::CertificateParams::new(hosts).unwrap();
        parameters.distinguished_name.push(rcgen::DnType::CommonName, common_name);
        parameters.is_ca = rcgen::IsCa::ExplicitNoCa;
        parameters
    };
    let own =
        |name| rcgen::CertifiedIssuer::self_signed(named(name, &[]), rcgen::KeyPair::generate().unwrap()).unwrap();
    let (plain, misnamed, key) = (own("127.0.0.1"), own("127.0.0.10"), rcgen::KeyPair::generate().unwrap());
    let signed = named("other", &["127.0.0.1".to_owned()]).signed_by(&key, &plain).unwrap().pem();
    for (name, served, key, trusted, exit) in [
        ("plain", plain.pem(), plain.key(), plain.pem(), 0),
        ("misnamed", misnamed.pem(), misnamed.key(), misnamed.pem(), 1),
        ("signed", signed, &key, plain.pem(), 1),
    ] {
        home.write("served.pem", served + &key.serialize_pem());
        home.write("trusted.pem", format!("\u{feff}{trusted}"));
        let mut mock =
            home.start(&format!("mock scenario.toml --out {name} --tls-cert served.pem --tls-key served.pem"));
        home.run(&format!("run scenario.toml --target {} --ca trusted.pem", mock.url_after("Serving"))).exits(exit);
    }
}

#[test]
fn the_mock_speaks_http2_with_tls_and_without() {
    let home = Home::new();
    let (mock, url) = home.mock("partner --tls");
    install_tls_provider();
    let roots = reqwest::Certificate::from_pem_bundle(home.read("served/ca.pem").as_bytes()).unwrap();
    let client = || reqwest::Client::builder().no_proxy().tls_certs_only(roots.clone());
    for (client, url) in [(client(), url.clone()), (client().http2_prior_knowledge(), url.replace("https", "http"))] {
        let answer =
            runtime().block_on(async { client.build().unwrap().post(url + "/contacts.get").send().await }).unwrap();
        assert_eq!((answer.version(), answer.status().as_u16()), (http::Version::HTTP_2, 200));
    }
    assert_eq!(mock.stop(Signal::TERM).exits(0).json()["operations"]["contacts.get"]["attempts"]["sent"], 2);
}

/// HTTP/2 with a cap on streams, and a GOAWAY after each `requests`. An answer waits until `together` have come in all.
fn http2_server(streams: u32, requests: usize, together: usize) -> (String, Arc<AtomicUsize>) {
    let (listener, served) = (std::net::TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(AtomicUsize::new(0)));
    let (url, all) = (format!("http://{}", listener.local_addr().unwrap()), Arc::clone(&served));
    listener.set_nonblocking(true).unwrap();
    let serve = async move {
        let listener = tokio::net::TcpListener::from_std(listener).unwrap();
        while let Ok((stream, _)) = listener.accept().await {
            let (all, own) = (Arc::clone(&all), Arc::new(tokio::sync::Semaphore::new(0)));
            let counted = Arc::clone(&own);
            let answer = hyper::service::service_fn(move |_| {
                counted.add_permits(1);
                all.fetch_add(1, SeqCst);
                let all = Arc::clone(&all);
                async move {
                    while all.load(SeqCst) < together {
                        tokio::time::sleep(Duration::from_millis(5)).await;
                    }
                    http::Response::builder().body(String::new())
                }
            });
            stream.set_nodelay(true).unwrap();
            tokio::spawn(async move {
                let mut http = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
                let mut connection =
                    std::pin::pin!(http.max_concurrent_streams(streams).serve_connection(TokioIo::new(stream), answer));
                tokio::select! {
                    _ = &mut connection => return,
                    _ = own.acquire_many(requests as u32) => connection.as_mut().graceful_shutdown(),
                }
                let _ = connection.await;
            });
        }
    };
    std::thread::spawn(|| runtime().block_on(serve));
    (url, served)
}

#[test]
fn a_goaway_loses_no_call_and_repeats_none() {
    let (url, served) = http2_server(100, 20, 0);
    let home = one_job("", "concurrency = 16\nwork = [{ op = \"op\", calls = 400 }]");
    let summary = home.run(&format!("run scenario.toml --json --http 2 --target {url}")).exits(0).json();
    assert_eq!((&summary["attempts"]["sent"], served.load(SeqCst)), (&json!(400), 400));
}

#[test]
fn a_cap_on_streams_opens_another_connection() {
    // No answer comes until all twelve are at the server, and a connection takes five.
    let (url, _) = http2_server(5, 1000, 12);
    let home = one_job("", "concurrency = 12\nwork = [{ op = \"op\", calls = 12 }]");
    home.run(&format!("run scenario.toml --http 2 --target {url}")).exits(0);
}

#[test]
fn the_connections_that_a_cap_needs_are_opened_side_by_side() {
    let (server, _) = http2_server(5, 1000, 20);
    let relay = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", relay.local_addr().unwrap());
    std::thread::spawn(move || {
        // The first shows the cap. None of the next three gets its settings until all of them have come.
        for together in [1, 3] {
            for near in relay.incoming().flatten().take(together).collect::<Vec<_>>() {
                let far = std::net::TcpStream::connect(server.trim_start_matches("http://")).unwrap();
                for (mut from, mut to) in [(near.try_clone().unwrap(), far.try_clone().unwrap()), (far, near)] {
                    std::thread::spawn(move || std::io::copy(&mut from, &mut to));
                }
            }
        }
    });
    let home = one_job("", "concurrency = 20\nwork = [{ op = \"op\", calls = 20 }]");
    home.run(&format!("run scenario.toml --http 2 --target {url}")).exits(0);
}

#[test]
fn calls_that_waited_to_learn_of_http1_each_get_a_connection() {
    const TOGETHER: usize = 8;
    install_tls_provider();
    let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = rustls::pki_types::PrivatePkcs8KeyDer::from(own.signing_key.serialize_der());
    let provider = Arc::clone(rustls::crypto::CryptoProvider::get_default().unwrap());
    let config = rustls::ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config = config.unwrap().with_no_client_auth();
    let config = Arc::new(config.with_single_cert(vec![own.cert.der().clone()], key.into()).unwrap());
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        // No answer comes until every call is at the server.
        let accept = |socket| {
            let mut stream =
                rustls::StreamOwned::new(rustls::ServerConnection::new(Arc::clone(&config)).unwrap(), socket);
            assert!(stream.read(&mut [0; 4096]).unwrap() > 0);
            stream
        };
        for mut stream in listener.incoming().flatten().take(TOGETHER).map(accept).collect::<Vec<_>>() {
            stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n").unwrap();
        }
    });
    let home = one_job("", &format!("concurrency = {TOGETHER}\nwork = [{{ op = \"op\", calls = {TOGETHER} }}]"));
    home.write("own.pem", own.cert.pem());
    home.run(&format!("run scenario.toml --target {url} --ca own.pem")).exits(0);
}
