//! The signals that end a command early.

use std::io::IsTerminal;

use tokio::signal::unix::{Signal, SignalKind, signal};

use super::exit::{Exit, Failure};

/// Once this exists, these signals no longer kill the process.
pub struct Signals {
    interrupt: Signal,
    terminate: Signal,
    /// Only on a terminal: listening would undo `nohup`, which always takes the terminal away.
    hangup: Option<Signal>,
    /// A file that passes `ulimit -f` must fail its write, as on a full disk, and not end the process.
    _file_too_large: Signal,
}

impl Signals {
    /// Needs a runtime.
    pub fn listen() -> Result<Self, Failure> {
        let listen = |kind| signal(kind).map_err(Failure::undecided);
        Ok(Self {
            interrupt: listen(SignalKind::interrupt())?,
            terminate: listen(SignalKind::terminate())?,
            hangup: std::io::stderr().is_terminal().then(|| listen(SignalKind::hangup())).transpose()?,
            _file_too_large: listen(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?,
        })
    }

    /// Waits for one, and gives the exit code that it calls for.
    pub async fn next(&mut self) -> Exit {
        tokio::select! {
            _ = self.interrupt.recv() => Exit::Interrupted,
            _ = self.terminate.recv() => Exit::Terminated,
            Some(()) = async { self.hangup.as_mut()?.recv().await } => Exit::Terminated,
        }
    }
}
