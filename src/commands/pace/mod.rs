//! `pace`: a reverse proxy that holds each request until the API's limits allow it.

mod doors;
mod relay;
mod state;

use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, anyhow};
pub use doors::Listen;
use futures_util::future::{join_all, select_all};
use state::{PaceState, PacingProxy};

use crate::commands::invocation::Invocation;
use crate::formats::results::Finished;
use crate::formats::scenario::Scenario;
use crate::model::failure::{Blame, Failure};
use crate::model::time::Span;
use crate::net::alarm::Alarm;
use crate::net::client::{ConnectOptions, Connector};
use crate::net::forward::Forwarder;
use crate::net::metrics::Live;
use crate::net::pause::PauseWatch;
use crate::net::server::{self, HttpServer};
use crate::net::target::Target;
use crate::net::tls::ServerTls;

pub struct PaceOptions {
    pub upstream: Target,
    pub connect: ConnectOptions,
    pub listen: Vec<Listen>,
    pub max_wait: Span,
    pub tls: ServerTls,
    pub metrics: Option<SocketAddr>,
}

/// Serves until it is interrupted, all on this thread.
pub async fn run(scenario: &Scenario, options: PaceOptions, invocation: &Invocation) -> Result<Finished, Failure> {
    if options.upstream.adds_to_requests() {
        return Err(Failure::BadInput(anyhow!(
            "--upstream must have no user name or query, since every caller would get to use them; callers send their own keys"
        )));
    }
    scenario.policy.check_routes().or_bad_input()?;
    let (doors, jobs) = doors::doors(&options.listen, &scenario.workload).or_bad_input()?;
    let forwarder = Forwarder::new(Connector::new(&options.upstream, &options.connect).or_bad_input()?);
    // Bound first, so that a port in use leaves no files behind.
    let bind = |listen: &Listen| {
        let listener = server::listen(listen.address)?;
        let address = listener.local_addr()?;
        anyhow::ensure!(!doors::is_at(&options.upstream, address), "--upstream is this proxy's own address, {address}");
        Ok((listener, address))
    };
    let listeners = options.listen.iter().map(bind).collect::<anyhow::Result<Vec<_>>>().or_bad_input()?;
    let (proxy, live) = (Rc::new(PacingProxy::new(scenario, forwarder)), Live::new(&scenario.policy));
    if let Some(address) = options.metrics {
        let watched = Rc::clone(&proxy);
        let address = live.serve_with(address, move || watched.with(|state| state.figures()));
        invocation.note(format!("Metrics: http://{}/metrics", address.context("--metrics").or_bad_input()?));
    }
    let (tls, alarm) = (invocation.acceptor(&options.tls)?, Alarm::new().or_blocked()?);
    proxy.start(PaceState::new(scenario, &doors, jobs.clone(), options.max_wait, &invocation.folder).or_blocked()?);

    let (mut servers, mut accepting) = (Vec::new(), Vec::new());
    for (door, (listener, address)) in doors.into_iter().zip(listeners) {
        let (scheme, job) = (if tls.is_some() { "https" } else { "http" }, &jobs[door.job.index()]);
        let priority = if door.is_batch { "" } else { ", which goes first" };
        invocation.note(format!("Pacing {scheme}://{address} to {} as the job \"{job}\"{priority}.", options.upstream));
        let proxy = Rc::clone(&proxy);
        let server = HttpServer::new(tls.clone(), move |request, _| relay::relay(Rc::clone(&proxy), door, request));
        servers.push(server.clone());
        accepting.push(Box::pin(async move { server.accept(listener).await }));
    }
    invocation.note("Press Ctrl-C for the report.");

    let pauses = PauseWatch::start();
    let serve = async {
        invocation.interrupt.stop.run_until_cancelled(select_all(accepting)).await;
        proxy.with(|state| state.scheduler.close());
        let closed = async {
            join_all(servers.iter().map(HttpServer::close)).await;
            while proxy.with(|state| state.is_busy()) == Some(true) {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        invocation.interrupt.abort.run_until_cancelled(tokio::time::timeout(proxy.timeout.into(), closed)).await;
    };
    tokio::select! {
        () = serve => {}
        error = proxy.keep_time(&alarm) => return Err(Failure::Blocked(error.into())),
        () = keep_records(&proxy, &live, invocation) => {}
        _ = invocation.show_traffic(&live) => {}
    }
    let state = proxy.stop().context("the proxy stopped twice").or_blocked()?;
    let mut finished = state.finish(&invocation.folder);
    let summary = &mut finished.summary;
    (summary.name, summary.fingerprint) = (scenario.name.clone(), scenario.fingerprint());
    summary.target = Some(options.upstream.to_string());
    summary.hold_to_stated(&scenario.workload);
    pauses.excuse(summary);
    Ok(finished)
}

async fn keep_records(proxy: &PacingProxy, live: &Live, invocation: &Invocation) {
    let (gauge, mut has_told) = (live.gauge(), false);
    loop {
        tokio::time::sleep(Duration::from_millis(250)).await;
        let is_lost = proxy.with(|state| state.flush(&invocation.folder, &gauge));
        if is_lost == Some(true) && !std::mem::replace(&mut has_told, true) {
            invocation.note("The results can no longer be written. Pacing goes on.");
        }
    }
}
