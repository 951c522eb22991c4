//! The way in for a client with a hard-coded host: a certificate to trust, and an HTTP proxy that answers for the
//! API itself. A client that ignores the proxy is sent here by the fence.

use std::cell::Cell;
use std::ffi::OsString;
use std::io::Write;
use std::path::Path;
use std::rc::Rc;

use http::{Method, Request, Response, StatusCode};
use tempfile::NamedTempFile;
use tokio::net::TcpStream;

use super::one_run::RunServer;
use crate::model::check::CheckOptions;
use crate::model::words::clipped;
use crate::net::client::{ConnectOptions, Connector};
use crate::net::forward::Forwarder;
use crate::net::server::{
    HttpServer, MOST_BODY_BYTES, Peer, RequestBody, Served, ServedBody, own_answer, read_body, tunnel, whole,
};
use crate::net::tls::Authority;

/// Where OpenSSL, Go, Ruby, httpx, requests, curl, Node, Deno and the AWS tools look for roots to trust.
const TRUST_VARIABLES: [&str; 6] =
    ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "DENO_CERT", "AWS_CA_BUNDLE"];
const LOOPBACK: &str = "127.0.0.1,localhost";

pub struct Proxy {
    authority: Authority,
    bundle: NamedTempFile,
    java_store: NamedTempFile,
    /// A client reached for the API's host but gave up during the handshake.
    was_distrusted: Cell<bool>,
}

impl Proxy {
    /// `None` if the options name no host.
    pub fn new(options: &CheckOptions) -> anyhow::Result<Option<Self>> {
        if options.hosts.is_empty() {
            return Ok(None);
        }
        let authority = Authority::new(&options.hosts)?;
        let mut roots = vec![authority.der.clone()];
        if !options.pass_hosts.is_empty() || !options.fence {
            roots.extend(rustls_native_certs::load_native_certs().certs.iter().map(|root| root.to_vec()));
        }
        let blocks: Vec<_> = roots.iter().map(|root| pem::Pem::new("CERTIFICATE", root.clone())).collect();
        let file = |suffix, content: &[u8]| {
            let mut file = tempfile::Builder::new().prefix("quotabench-ca-").suffix(suffix).tempfile()?;
            file.write_all(content).map(|()| file)
        };
        let (bundle, java_store) =
            (file(".pem", pem::encode_many(&blocks).as_bytes())?, file(".jks", &java_store(&roots))?);
        Ok(Some(Self { authority, bundle, java_store, was_distrusted: false.into() }))
    }

    pub fn java_store(&self) -> &Path {
        self.java_store.path()
    }

    pub fn warning(&self) -> Option<String> {
        self.was_distrusted.get().then(|| {
            "A TLS handshake with the mock failed, most likely because the client has a CA bundle of its own or pins a certificate. \
             Have it trust the file in SSL_CERT_FILE; in stripe-python, set stripe.ca_bundle_path to it."
                .to_owned()
        })
    }
}

/// A trust store in the JKS format. Java checks the closing digest only if it is given a password.
fn java_store(roots: &[Vec<u8>]) -> Vec<u8> {
    const TRUSTED_CERTIFICATE: u32 = 2;
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    let mut store = [0xfeed_feed, 2, roots.len() as u32].map(u32::to_be_bytes).concat();
    for (index, root) in roots.iter().enumerate() {
        let (alias, made, length) = (text(&index.to_string()), [0; 8], (root.len() as u32).to_be_bytes());
        store.extend([&TRUSTED_CERTIFICATE.to_be_bytes()[..], &alias, &made, &text("X.509"), &length, root].concat());
    }
    store.extend([0; 20]);
    store
}

/// What sends a client to the proxy at `url` or, with none, keeps the user's own proxy from taking loopback.
pub fn environment(proxy: Option<&Proxy>, url: &str, pass_hosts: &[String]) -> Vec<(String, OsString)> {
    let both_cases = |name: &str, value: &str| [name.to_owned(), name.to_lowercase()].map(|name| (name, value.into()));
    let Some(proxy) = proxy else {
        let theirs = ["no_proxy", "NO_PROXY"]
            .into_iter()
            .find_map(|name| std::env::var(name).ok().filter(|list| !list.is_empty()));
        let list = theirs
            .map_or(LOOPBACK.to_owned(), |theirs| if theirs == "*" { theirs } else { format!("{theirs},{LOOPBACK}") });
        return both_cases("NO_PROXY", &list).into();
    };
    let routes = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"].into_iter().flat_map(|name| both_cases(name, url));
    let node = ("NODE_USE_ENV_PROXY".to_owned(), "1".into());
    // On a direct connection the clock holds only while an answer is due, and in a tunnel all the time.
    let direct: Vec<&str> =
        [LOOPBACK].into_iter().chain(pass_hosts.iter().map(|host| host.trim_matches(['[', ']']))).collect();
    routes
        .chain(both_cases("NO_PROXY", &direct.join(",")))
        .chain([node])
        .chain(TRUST_VARIABLES.map(|name| (name.to_owned(), proxy.bundle.path().into())))
        .collect()
}

pub fn server(run_server: &Rc<RunServer>) -> HttpServer {
    let (run_server, setup) = (Rc::clone(run_server), Rc::clone(&run_server.setup));
    let tls = setup.confinement.proxy.as_ref().map(|proxy| proxy.authority.acceptor.clone());
    let activity = run_server.clock.activity();
    HttpServer::new(tls, move |request, peer| receive(Rc::clone(&run_server), request, peer))
        .on_failed_handshake(move || setup.confinement.proxy.iter().for_each(|proxy| proxy.was_distrusted.set(true)))
        .watched_by(activity)
}

/// Takes a request to the mock's port, whether it is meant for the API or for a proxy.
async fn receive(run_server: Rc<RunServer>, request: Request<RequestBody>, peer: Peer) -> Served {
    let confinement = &run_server.setup.confinement;
    let Some(place) = request.uri().authority().cloned().filter(|_| confinement.proxy.is_some()) else {
        return run_server.answer(request).await;
    };
    let (options, host) = (&run_server.setup.context.options, place.host().trim_end_matches('.').to_lowercase());
    // Some clients ignore NO_PROXY, and ask the proxy for the mock's own address.
    let is_api = options.hosts.contains(&host) || place == run_server.address.as_str();
    let is_tunnel = request.method() == Method::CONNECT;
    let refusal = |status, why| Ok(whole(own_answer(status, why)));
    if is_api && is_tunnel {
        let (server, is_tls) =
            (server(&run_server), place.port_u16() != Some(80) && place != run_server.address.as_str());
        tokio::task::spawn_local(async move { server.serve(tunnel(request).await?, peer, is_tls).await });
    } else if is_api {
        return run_server.answer(request).await;
    } else if options.fence && !options.pass_hosts.contains(&host) {
        let port = place.port_u16().unwrap_or(if is_tunnel { 443 } else { 80 });
        confinement.note_blocked(format!("{}:{port}", clipped(&host, 253)));
        return refusal(StatusCode::FORBIDDEN, "this host is not named by --host or --pass-host");
    } else if is_tunnel {
        let hold = run_server.clock.hold();
        let Ok(mut server) = TcpStream::connect((host.trim_matches(['[', ']']), place.port_u16().unwrap_or(443))).await
        else {
            return refusal(StatusCode::BAD_GATEWAY, "cannot connect to this host");
        };
        tokio::task::spawn_local(async move {
            let _hold = hold;
            let mut client = tunnel(request).await?;
            tokio::io::copy_bidirectional(&mut client, &mut server).await.ok()
        });
    } else {
        let _hold = run_server.clock.hold();
        return relay(request, place.as_str())
            .await
            .map_or_else(|| refusal(StatusCode::BAD_GATEWAY, "no answer from this host"), Ok);
    }
    Ok(whole(Response::default()))
}

/// One plain HTTP exchange with a host that the user named.
async fn relay(request: Request<RequestBody>, host: &str) -> Option<Response<ServedBody>> {
    let forwarder =
        Forwarder::new(Connector::new(&format!("http://{host}").parse().ok()?, &ConnectOptions::default()).ok()?);
    let (head, body) = request.into_parts();
    let request = forwarder.request(&head, read_body(body, MOST_BODY_BYTES).await.ok()??)?;
    Some(forwarder.send(&request, &head).await.ok()?.map(ServedBody::from))
}
