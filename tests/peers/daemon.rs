//! A real server, started on loopback for one test.

use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::support::eventually;

/// For programs that cannot take port 0.
pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// Killed when dropped.
pub struct Daemon(Child);

impl Daemon {
    /// Starts `command`, split at spaces, in `folder`. With a `port`, waits until it listens there.
    pub fn start(folder: &Path, command: &str, port: Option<u16>) -> Self {
        let (program, args) = command.split_once(' ').unwrap();
        let log = folder.join(format!("{program}.stderr"));
        let mut command = Command::new(program);
        command
            .args(args.split_whitespace())
            .current_dir(folder)
            .stdout(Stdio::null())
            .stderr(std::fs::File::create(&log).unwrap());
        let mut daemon = Self(command.spawn().unwrap_or_else(|error| panic!("{program} must be on PATH: {error}")));
        eventually(|| {
            assert!(daemon.0.try_wait().unwrap().is_none(), "{}", std::fs::read_to_string(&log).unwrap());
            port.is_none_or(|port| TcpStream::connect(("127.0.0.1", port)).is_ok())
        });
        daemon
    }

    /// Lets it finish its logs.
    pub fn stop(mut self) {
        kill_process(Pid::from_child(&self.0), Signal::TERM).unwrap();
        self.0.wait().unwrap();
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
