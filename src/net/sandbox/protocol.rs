//! What `check` and a supervisor say to each other, as lines of JSON.

use std::cell::RefCell;
use std::io::{self, BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use rustix::time::{ClockId, clock_gettime};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The first line. With neither a clock nor a fence, the program is not traced.
#[derive(Serialize, Deserialize)]
pub struct SupervisorSetup {
    pub mock: SocketAddr,
    /// For a virtual clock: the file that holds the nanoseconds skipped.
    pub skipped: Option<PathBuf>,
    pub fence: Option<FenceRules>,
}

/// Where a program may connect, besides loopback and Unix sockets.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct FenceRules {
    /// Connections to these go to the mock.
    pub api_hosts: Vec<String>,
    /// Names or addresses.
    pub passed: Vec<String>,
    /// Ports on loopback that would be a way round the mock: those of proxies, and the upstream's.
    pub closed_ports: Vec<u16>,
}

#[derive(Serialize, Deserialize)]
pub enum SupervisorOrder {
    /// The answer to `Idle`. The mock has nothing to do before `limit` on the program's monotonic clock, and has
    /// accepted so many connections.
    MayJump { limit: Option<u64>, accepted: u64 },
    /// Send SIGTERM.
    Terminate,
}

#[derive(Serialize, Deserialize)]
pub enum SupervisorNews {
    /// Every thread waits. It is not sent again before it is answered.
    Idle,
    /// The clock has jumped to the mock's time, or near it.
    Jumped,
    /// The fence stopped a connection to this host and port.
    Blocked(String),
    /// Why skipping may have changed the run's course.
    Doubt(String),
    /// Why the clock could not skip, or the program could not run as usual.
    Hindrance(String),
    /// The program talks to a service that keeps real time.
    OtherPeer,
    /// The exit code, or `None` after a signal.
    Exited(Option<i32>),
    /// Why the program could not be started.
    NotStarted(String),
    /// Why this machine does not allow what was asked.
    Unable(String),
}

pub fn line(message: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).unwrap_or_default();
    line.push(b'\n');
    line
}

/// The real monotonic clock in nanoseconds, which is the same in every process.
pub fn monotonic() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// The supervisor's end of the socket.
pub struct Channel {
    pub socket: UnixStream,
    reader: RefCell<BufReader<UnixStream>>,
}

impl Channel {
    pub fn open() -> io::Result<(Self, SupervisorSetup)> {
        let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        let channel = Self { reader: BufReader::new(socket.try_clone()?).into(), socket };
        let setup = channel.receive().ok_or(io::ErrorKind::InvalidData)?;
        Ok((channel, setup))
    }

    /// Waits for a line. `None` once `check` has closed its end.
    pub fn receive<T: DeserializeOwned>(&self) -> Option<T> {
        let mut line = String::new();
        self.reader.borrow_mut().read_line(&mut line).ok()?;
        serde_json::from_str(&line).ok()
    }

    /// Whether more was read than has been received.
    pub fn has_more(&self) -> bool {
        !self.reader.borrow().buffer().is_empty()
    }

    pub fn send(&self, news: &SupervisorNews) {
        // If `check` is gone, the next read says so.
        let _ = (&self.socket).write_all(&line(news));
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
