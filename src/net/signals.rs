//! The signals that end a command early.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use rustix::process::Signal;
use signal_hook::flag::register_conditional_shutdown;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::model::failure::{Blame, Failure};

/// Tells a command that it is asked to end.
#[derive(Clone, Debug, Default)]
pub struct Interrupt {
    /// The first signal: start nothing more, and report what there is.
    pub stop: CancellationToken,
    /// The second: do not wait for what is under way.
    pub abort: CancellationToken,
    first: Arc<OnceLock<Signal>>,
    /// While this is set, a signal ends the process at once, even in a read that blocks.
    has_nothing_to_save: Arc<AtomicBool>,
}

impl Interrupt {
    /// Needs a local runtime.
    pub fn listen() -> io::Result<Self> {
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        // Listening would undo `nohup`.
        let mut hangup = (!super::sys::is_hangup_ignored()).then(|| signal(SignalKind::hangup())).transpose()?;
        // A file that passes `ulimit -f` must fail its write, as on a full disk. tokio never takes a handler back.
        let _ = signal(SignalKind::from_raw(Signal::XFSZ.as_raw()))?;
        let own = Self { has_nothing_to_save: Arc::new(true.into()), ..Self::default() };
        let heard_as = [(Signal::INT, Signal::INT), (Signal::TERM, Signal::TERM), (Signal::HUP, Signal::TERM)];
        for (sent, heard) in heard_as.into_iter().filter(|&(sent, _)| sent != Signal::HUP || hangup.is_some()) {
            register_conditional_shutdown(sent.as_raw(), 128 + heard.as_raw(), Arc::clone(&own.has_nothing_to_save))?;
        }
        let told = own.clone();
        tokio::task::spawn_local(async move {
            for token in [&told.stop, &told.abort] {
                let heard = tokio::select! {
                    _ = interrupt.recv() => Signal::INT,
                    _ = terminate.recv() => Signal::TERM,
                    Some(()) = async { hangup.as_mut()?.recv().await } => Signal::TERM,
                };
                told.first.get_or_init(|| heard);
                token.cancel();
            }
        });
        Ok(own)
    }

    /// From now on the command has results, and a signal only asks it to end.
    pub fn defer(&self) {
        self.has_nothing_to_save.store(false, Ordering::SeqCst);
    }

    /// SIGINT, or SIGTERM for that and a closed terminal.
    pub fn signal(&self) -> Option<Signal> {
        self.first.get().copied()
    }

    pub fn is_set(&self) -> bool {
        self.stop.is_cancelled()
    }

    /// One that a command can also set for reasons of its own.
    pub fn child(&self) -> Self {
        Self { stop: self.stop.child_token(), ..self.clone() }
    }

    /// Gives `work` up on a signal.
    pub async fn unless_set<T>(&self, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        self.stop.run_until_cancelled(work).await.unwrap_or(Err(Failure::Interrupted))
    }
}

/// Does long or blocking work on another thread, so that signals are heard meanwhile.
pub async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    tokio::task::spawn_blocking(work).await.or_blocked()?
}
