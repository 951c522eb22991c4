//! Runs a program under a supervisor, which can skip its waits and fence in its connections.
//!
//! The supervisor is this binary again. It reads orders on its standard input, and ends the program's whole tree
//! when that closes, so nothing is left however `check` ends. `link` is `check`'s end of that socket.

mod link;
mod protocol;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod traced;
mod untraced;

use std::ffi::OsString;
use std::io;
use std::net::IpAddr;
use std::process::ExitCode;
use std::time::{Duration, Instant, SystemTime};

pub use link::{Sandbox, SandboxEnd, SandboxFindings, Supervised, self_test};
pub use protocol::FenceRules;
use protocol::{Channel, SupervisorNews};

const SUPERVISE: &str = "__supervise";
const SELF_TEST: &str = "__self-test";
const SELF_TEST_SLEEP: Duration = Duration::from_secs(600);

/// A connection to the unspecified address goes to loopback too.
pub fn is_local(address: IpAddr) -> bool {
    address.is_loopback() || address.is_unspecified()
}

/// Does the work of a supervisor or of its self-test, if this process was started as one.
pub fn run_as_helper() -> Option<ExitCode> {
    let mut arguments = std::env::args_os().skip(1);
    let is_done = match arguments.next()?.to_str()? {
        SUPERVISE => supervise(&arguments.collect::<Vec<_>>()).is_ok(),
        SELF_TEST => {
            let (steady, wall) = (Instant::now(), SystemTime::now());
            std::thread::sleep(SELF_TEST_SLEEP);
            steady.elapsed() >= SELF_TEST_SLEEP && wall.elapsed().is_ok_and(|passed| passed >= SELF_TEST_SLEEP / 2)
        }
        _ => return None,
    };
    Some(if is_done { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn supervise(command: &[OsString]) -> io::Result<()> {
    let (channel, setup) = Channel::open()?;
    let (program, arguments) = command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut command = std::process::Command::new(program);
    std::os::unix::process::CommandExt::process_group(&mut command, 0);
    command.args(arguments).stdin(std::process::Stdio::null());
    if setup.skipped.is_none() && setup.fence.is_none() {
        return untraced::supervise(command, channel);
    }
    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    let result = traced::supervise(command, setup, &channel);
    #[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
    let result = Err(io::Error::other("it needs Linux on x86-64"));
    result.inspect_err(|error| channel.send(&SupervisorNews::Unable(error.to_string())))
}
