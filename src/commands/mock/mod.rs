//! `mock`: an HTTP server that enforces a scenario's limits, and judges the clients that call it.

mod recorder;
mod serve;
mod thread;

use std::cell::RefCell;
use std::net::SocketAddr;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use recorder::MockRecorder;
use serve::MockState;
pub use thread::Mock;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use crate::commands::invocation::Invocation;
use crate::commands::upstream::{Upstream, UpstreamOptions};
use crate::engine::mock::Api;
use crate::formats::results::{Finished, Recording, mark_running};
use crate::formats::scenario::{Scenario, without_latency_bounds};
use crate::model::attempt::{Names, Vantage};
use crate::model::failure::{Blame, Failure};
use crate::model::summary::{Command, Summary};
use crate::net::metrics::{Gauge, Live};
use crate::net::pause::PauseWatch;
use crate::net::secrets::known_secrets;
use crate::net::tls::ServerTls;
use crate::net::{clock, server};

pub struct MockOptions {
    pub listen: SocketAddr,
    pub tls: ServerTls,
    pub metrics: Option<SocketAddr>,
    pub upstream: Option<UpstreamOptions>,
}

/// Serves until it is interrupted. All on this thread: each system call of a process with several costs more.
pub async fn run(scenario: &Scenario, options: MockOptions, invocation: &Invocation) -> Result<Finished, Failure> {
    let upstream = match options.upstream {
        Some(upstream) => Some(invocation.interrupt.unless_set(Upstream::connect(upstream, scenario)).await?),
        None => None,
    };
    without_latency_bounds(&scenario.workload, "mock").map_err(Failure::bad_input)?;
    let live = Live::new(&scenario.policy);
    invocation.serve_metrics(&live, options.metrics)?;
    // Bound first, so that a port in use leaves no files behind.
    let listener = server::listen(options.listen).or_bad_input()?;
    let address = listener.local_addr().or_blocked()?;
    scenario.policy.check_routes().or_bad_input()?;
    let tls = invocation.acceptor(&options.tls)?;
    let recorder = recorder(scenario, Some(&invocation.folder), live.gauge()).or_blocked()?;
    let scheme = if tls.is_some() { "https" } else { "http" };
    invocation.note(format!(
        "Serving {} at {scheme}://{address} for any key. Press Ctrl-C for the report.",
        scenario.policy.title
    ));
    let stop = async {
        tokio::select! {
            () = invocation.interrupt.stop.cancelled() => {}
            _ = invocation.show_traffic(&live) => {}
        }
    };
    let pauses = PauseWatch::start();
    let mut finished = serve(scenario, listener, tls, Some(recorder), upstream, stop).await;
    pauses.excuse(&mut finished.summary);
    Ok(finished)
}

fn recorder(scenario: &Scenario, folder: Option<&Path>, gauge: Gauge) -> anyhow::Result<MockRecorder> {
    let (names, start) = (Names { jobs: Vec::new(), ..scenario.workload.names() }, clock::now());
    let recording = Recording::new(folder, &scenario.policy, names, start, Vantage::SERVER)?;
    if let Some(folder) = folder {
        let (begun, _) = recording.stats.clone().finish(Command::Mock, start);
        mark_running(folder, &Summary { name: scenario.name.clone(), ..begun })?;
    }
    Ok(MockRecorder::new(recording, gauge))
}

/// Serves until `stop` is ready, then gives its counts and its verdicts on the clients that it saw.
/// With no `recorder` it is `run`'s own, and names the limit behind each refusal in a header.
async fn serve(
    scenario: &Scenario,
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    recorder: Option<MockRecorder>,
    upstream: Option<Upstream>,
    stop: impl Future,
) -> Finished {
    let api = Api::new(&scenario.policy, &scenario.workload, &known_secrets(&scenario.workload), recorder.is_none());
    let shared = Rc::new(RefCell::new(Some(MockState { api, recorder, upstream: upstream.map(Rc::new) })));
    let server = serve::server(&shared, tls);
    tokio::select! {
        _ = stop => {}
        _ = server.accept(listener) => {}
        () = flush_often(&shared) => {}
    }
    let Some(MockState { api, recorder: Some(recorder), upstream }) = shared.take() else {
        return Summary::default().into();
    };
    let mut finished = recorder.finish(clock::now());
    let summary = &mut finished.summary;
    api.report(summary);
    summary.hold_to_stated(&scenario.workload);
    if let Some(upstream) = upstream {
        summary.target = Some(upstream.target().to_string());
        summary.warnings.extend(upstream.withheld().map(|withheld| withheld + "."));
    }
    (summary.name, summary.fingerprint) = (scenario.name.clone(), scenario.fingerprint());
    finished
}

async fn flush_often(shared: &serve::SharedState) {
    loop {
        tokio::time::sleep(Duration::from_millis(250)).await;
        if let Some(recorder) = shared.borrow_mut().as_mut().and_then(|state| state.recorder.as_mut()) {
            recorder.flush();
        }
    }
}
