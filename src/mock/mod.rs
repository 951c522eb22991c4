//! An HTTP server that enforces a scenario's limits, and judges the clients that call it.

mod api;
mod callers;
pub(crate) mod connections;
mod replays;
mod replies;
mod serve;
mod unmatched;
mod upstream;
mod witness;

pub(crate) use api::{Api, Forced, Handled, Incoming};
pub use api::{LIMIT_HEADER, OPERATION_HEADER};
pub(crate) use unmatched::Unmatched;
pub use upstream::Upstream;

use std::cell::RefCell;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Context;
use tokio::net::TcpSocket;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::attempt::{Names, Vantage};
use crate::clock;
use crate::live::Gauge;
use crate::results::{Finished, Recording, mark_running};
use crate::scenario::Scenario;
use crate::summary::{Command, Summary};
use serve::State;
use witness::Witness;

/// Any free port on loopback.
pub const ANY_PORT: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

/// A mock on a thread of its own. Dropping it stops it.
pub struct Server {
    address: SocketAddr,
    /// What its summary says of the scenario.
    heading: (String, String),
    stop: DropGuard,
    thread: JoinHandle<Option<State>>,
}

impl Server {
    /// Serves a scenario's API on a free loopback port, and writes no files.
    pub fn start(scenario: &Scenario) -> anyhow::Result<Self> {
        Self::recorded(scenario, ANY_PORT, None, Gauge::default(), None)
    }

    /// Like [`Server::start`], with attempts streamed to `folder` and live figures to `gauge`.
    pub(crate) fn recorded(
        scenario: &Scenario,
        address: SocketAddr,
        folder: Option<&Path>,
        gauge: Gauge,
        upstream: Option<Upstream>,
    ) -> anyhow::Result<Self> {
        scenario.policy.check_routes()?;
        // Bound first, so that a port in use leaves no files behind.
        let listening = listen(address)?;
        let (names, start) = (Names { jobs: Vec::new(), ..scenario.workload.names() }, clock::now());
        let recording = Recording::new(folder, &scenario.policy, names, start, Vantage::SERVER)?;
        if let Some(folder) = folder {
            let (begun, _) = recording.stats.clone().finish(Command::Mock, start);
            mark_running(folder, &Summary { name: scenario.name.clone(), ..begun })?;
        }
        Self::spawn(scenario, listening, Some(Witness::new(recording, gauge)), upstream)
    }

    /// For `run`: it records nothing, and names the limit behind each refusal in [`LIMIT_HEADER`].
    pub(crate) fn embedded(scenario: &Scenario) -> anyhow::Result<Self> {
        Self::spawn(scenario, listen(ANY_PORT)?, None, None)
    }

    fn spawn(
        scenario: &Scenario,
        socket: TcpSocket,
        witness: Option<Witness>,
        upstream: Option<Upstream>,
    ) -> anyhow::Result<Self> {
        let address = socket.local_addr()?;
        let state = State { api: Api::new(scenario, witness.is_none()), witness, upstream: upstream.map(Arc::new) };
        let (stop, (tell, told)) = (CancellationToken::new(), std::sync::mpsc::channel());
        let stopped = stop.clone();
        let thread = std::thread::Builder::new().name("mock".to_owned()).spawn(move || {
            let ready = clock::runtime().and_then(|runtime| {
                let listener = runtime.block_on(async { socket.listen(4096) })?;
                Ok((runtime, listener))
            });
            let (runtime, listener) = ready.map_err(|error| tell.send(error)).ok()?;
            drop(tell);
            let shared = Rc::new(RefCell::new(Some(state)));
            runtime.block_on(async {
                tokio::select! {
                    () = stopped.cancelled() => {}
                    () = serve::accept(listener, Rc::clone(&shared)) => {}
                    () = flush_often(&shared) => {}
                }
            });
            shared.take()
        })?;
        if let Ok(error) = told.recv() {
            return Err(error).with_context(|| format!("the mock cannot serve on {address}"));
        }
        Ok(Self { address, heading: (scenario.name.clone(), scenario.fingerprint()), stop: stop.drop_guard(), thread })
    }

    pub const fn address(&self) -> SocketAddr {
        self.address
    }

    /// With no trailing slash.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Stops the mock, and gives its counts and its verdicts on the clients that it saw.
    pub fn finish(self) -> Summary {
        self.close().summary
    }

    pub(crate) fn close(self) -> Finished {
        drop(self.stop);
        let state = self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        let Some(State { api, witness: Some(witness), upstream }) = state else { return Summary::default().into() };
        let mut finished = witness.finish(clock::now());
        api.report(&mut finished.summary);
        if let Some(upstream) = upstream {
            finished.summary.target = Some(upstream.origin());
            finished.summary.warnings.extend(upstream.withheld().map(|withheld| withheld + "."));
        }
        (finished.summary.name, finished.summary.fingerprint) = self.heading;
        finished
    }
}

fn listen(address: SocketAddr) -> anyhow::Result<TcpSocket> {
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address).map(|()| socket)
    };
    bind().with_context(|| format!("cannot listen on {address}"))
}

async fn flush_often(shared: &serve::Shared) {
    loop {
        tokio::time::sleep(Duration::from_millis(250)).await;
        if let Some(witness) = shared.borrow_mut().as_mut().and_then(|state| state.witness.as_mut()) {
            witness.flush();
        }
    }
}
