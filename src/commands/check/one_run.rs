//! One run: a fresh mock, the client in its sandbox, and the watch for the run's end.

use std::cell::Cell;
use std::ffi::OsString;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::output::ClientOutput;
use super::run_mock::RunMock;
use super::{CheckSetup, proxy};
use crate::analysis::check::run::{ProcessRecord, RunEnd};
use crate::model::check::CheckOptions;
use crate::model::failure::{Blame, Failure};
use crate::model::time::{Span, Time};
use crate::model::words::count;
use crate::net::clock::{self, ProgramClock};
use crate::net::sandbox::SandboxEnd;
use crate::net::server::{self, ANY_PORT, RequestBody, Served};

const TICK: Duration = Duration::from_millis(5);
const PROGRESS_EVERY: Span = Span::from_millis(250);
const LAST_LINES: usize = 8;

/// Takes one run's requests to its mock.
pub struct RunServer {
    pub setup: Rc<CheckSetup>,
    pub clock: ProgramClock,
    /// The mock's own host and port.
    pub address: String,
    mock: Rc<RunMock>,
    is_over: CancellationToken,
    is_gone: CancellationToken,
}

impl RunServer {
    pub async fn answer(&self, request: http::Request<RequestBody>) -> Served {
        // What the client sends as it is being stopped is not its conduct.
        if !self.has_ended() {
            tokio::select! {
                biased;
                () = self.is_over.cancelled() => {}
                served = self.clock.holding(self.mock.answer(request)) => return served,
            }
        }
        self.is_gone.cancelled().await;
        Err(io::ErrorKind::ConnectionAborted.into())
    }

    fn has_ended(&self) -> bool {
        self.mock.ends_at().is_some_and(|end| self.clock.now() >= end)
    }
}

/// Gives how the run went, and the program's output with keys masked.
///
/// `make_mock` is given the run's clock. While the mock's answer waits for anything
/// but [`ProgramClock::sleep_until`], the clock holds.
pub async fn run(
    setup: &Rc<CheckSetup>,
    is_virtual: bool,
    make_mock: impl FnOnce(ProgramClock) -> Rc<RunMock>,
    interrupt: &CancellationToken,
) -> Result<(ProcessRecord, String), Failure> {
    let listener = server::listen(ANY_PORT).or_blocked()?;
    let address = listener.local_addr().or_blocked()?;
    let sandbox = setup.confinement.sandbox(is_virtual).or_blocked()?;
    let clock = sandbox.clock.clone();
    let run_server = Rc::new(RunServer {
        setup: Rc::clone(setup),
        clock: clock.clone(),
        address: address.to_string(),
        mock: make_mock(clock.clone()),
        is_over: CancellationToken::new(),
        is_gone: CancellationToken::new(),
    });
    let _gone = run_server.is_gone.drop_guard_ref();
    let (http, asked) = (proxy::server(&run_server), Rc::clone(&run_server));
    let environment = environment(setup, &format!("http://{address}"));

    let started = clock.now();
    let mut client = sandbox.start(&setup.command, &environment, address, move || asked.mock.ends_at()).or_blocked()?;
    let output = ClientOutput::read(&mut client);
    // As a task of its own it runs in turn with the others, on which the test for an idle mock relies.
    let serving = tokio::task::spawn_local(
        run_server.is_gone.clone().run_until_cancelled_owned(async move { http.accept(listener).await }),
    );
    let stall = Cell::new(Span::ZERO);
    let ending = tokio::select! {
        end = client.exit() => ending(end, setup),
        ending = watch(&run_server, started, is_virtual, &stall) => Ok(ending),
        () = interrupt.cancelled() => Ok(RunEnd::Interrupted),
    };
    run_server.is_over.cancel();
    let (ended, skipped, findings) = (clock.now(), clock.skipped(), client.end().await);
    serving.abort();
    setup.confinement.note(&findings);
    let (ending, output) = (ending?, setup.context.mask.text(&String::from_utf8_lossy(&output.finish().await)));
    let output = setup.issued.borrow().mask.text(&output);
    let has_failed = !matches!(ending, RunEnd::Exited(Some(0)) | RunEnd::Answered);
    let peer =
        (findings.has_other_peer && has_failed).then(|| "the client uses a service that keeps real time".to_owned());
    let doubt = findings.doubt.or(peer).filter(|_| skipped > Span::ZERO);
    let lines: Vec<&str> = output.lines().collect();
    let last_output = lines[lines.len().saturating_sub(LAST_LINES)..].join("\n");
    Ok((ProcessRecord { started, ended, ending, stall: stall.get(), last_output, doubt }, output))
}

fn environment(setup: &CheckSetup, url: &str) -> Vec<(String, OsString)> {
    let (options, [main, spare]) = (&setup.context.options, &setup.context.keys);
    let own = [(&options.url_env, url), (&options.key_env, main), (&options.spare_key_env, spare)];
    let mut environment = setup.confinement.environment(url);
    environment.extend(own.map(|(name, value)| (name.clone(), value.into())));
    environment
}

fn ending(end: SandboxEnd, setup: &CheckSetup) -> Result<RunEnd, Failure> {
    let program =
        setup.context.mask.text(&setup.command.first().map(|name| name.to_string_lossy()).unwrap_or_default());
    match end {
        SandboxEnd::Exited(code) => Ok(RunEnd::Exited(code)),
        SandboxEnd::NotStarted(why) => Err(Failure::bad_input(format!("cannot start `{program}`: {why}"))),
        SandboxEnd::Failed(why) => Err(Failure::blocked(format!("cannot supervise `{program}`: {why}"))),
    }
}

/// Waits until the run has gone on long enough. `stall` takes the most that a tick was late.
async fn watch(run_server: &RunServer, started: Time, is_virtual: bool, stall: &Cell<Span>) -> RunEnd {
    let (RunServer { clock, mock, setup, .. }, mut shown) = (run_server, started);
    loop {
        let due = clock::now() + TICK.into();
        tokio::time::sleep(TICK).await;
        let (now, skipped) = (clock::now(), clock.skipped());
        stall.set(stall.get().max(now - due));
        clock.wake_near_sleepers();
        let watched = mock.ends_at().map_or(Span::ZERO, |_| watching_time(&setup.context.options, is_virtual));
        if run_server.has_ended() {
            return RunEnd::Answered;
        } else if now - started > setup.context.options.time_limit + watched + mock.waits_asked() {
            return RunEnd::TimeLimit;
        } else if now - shown >= PROGRESS_EVERY {
            shown = now;
            setup.invocation.progress(progress(now - started, skipped));
        }
    }
}

/// The real time that `--run-for` adds to the time limit. On the virtual clock, a limit that the user set stands.
fn watching_time(options: &CheckOptions, is_virtual: bool) -> Span {
    let is_limited = is_virtual && options.time_limit != CheckOptions::default().time_limit;
    options.run_for.filter(|_| !is_limited).unwrap_or_default()
}

fn progress(real: Span, skipped: Span) -> String {
    let (length, speed) =
        (Span::from_secs((real + skipped).ceil_secs()), (real + skipped).secs_f64() / real.secs_f64());
    let speed =
        if speed < 2.0 { String::new() } else { format!(", {} times as fast as real time", count(speed as u64)) };
    format!("{} of the client's time{speed}", length.in_words())
}
