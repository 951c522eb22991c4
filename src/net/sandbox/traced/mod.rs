//! A supervisor that traces the program's whole tree. `stops` deals with a stopped thread, and `jumps` moves the clock.
#![expect(non_upper_case_globals, reason = "libc's names for system calls stand in patterns")]

mod address;
mod fence;
mod jumps;
mod launch;
mod names;
mod peers;
mod process;
mod stops;
mod thread;
mod time;
mod timers;
mod vdso;
mod waits;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::process::Command;
use std::time::Duration;

use fence::Fence;
use jumps::IdleWatch;
use launch::Launched;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::{SigSet, Signal, kill, killpg};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use peers::OtherPeers;
use process::Memory;
use thread::TracedThread;
use time::VirtualTime;
use timers::Timers;
use vdso::VdsoPatch;

use super::protocol::{Channel, SupervisorNews, SupervisorOrder, SupervisorSetup};
use crate::net::sys::trace::next_status;

/// So many stops are dealt with before orders and timers get their turn.
const STOPS_PER_TURN: usize = 64;

struct TracedProcess {
    memory: Memory,
    /// Where its clock functions read the skipped time.
    offset_place: Option<u64>,
}

struct Supervisor<'a> {
    channel: &'a Channel,
    root: Launched,
    /// Whether the first process has become the program.
    has_started: bool,
    mock: SocketAddr,
    /// How often the program has connected to the mock, or tried to.
    mock_connections: u64,
    threads: BTreeMap<Pid, TracedThread>,
    processes: BTreeMap<Pid, TracedProcess>,
    fence: Option<Fence>,
    /// `None` on the real clock.
    time: Option<VirtualTime>,
    patch: Option<VdsoPatch>,
    timers: Timers,
    /// The timeouts of reads from sockets, by inode.
    socket_timeouts: BTreeMap<u64, u64>,
    peers: OtherPeers,
    idle_watch: IdleWatch,
    /// The news that is sent only once.
    told: BTreeSet<Vec<u8>>,
}

pub fn supervise(command: Command, setup: SupervisorSetup, channel: &Channel) -> io::Result<()> {
    let time = setup.skipped.as_deref().map(VirtualTime::open).transpose()?;
    let patch = time.as_ref().map(|_| VdsoPatch::new().ok_or_else(|| io::Error::other("the vDSO cannot be read")));
    let (patch, fence) =
        (patch.transpose()?, setup.fence.map(|rules| Fence::new(rules, setup.mock.port())).transpose()?);
    let root = launch::launch(command, time.is_some(), fence.is_some())?;
    // These come after the launch, so that the program does not inherit them.
    let children = SigSet::from(Signal::SIGCHLD);
    children.thread_block()?;
    let signals = SignalFd::with_flags(&children, SfdFlags::SFD_NONBLOCK)?;
    let _ = nix::sys::prctl::set_timerslack(1000);
    let _ = nix::sys::prctl::set_child_subreaper(true);
    let mut supervisor = Supervisor {
        channel,
        root,
        has_started: false,
        mock: setup.mock,
        mock_connections: 0,
        threads: BTreeMap::new(),
        processes: BTreeMap::new(),
        fence,
        time,
        patch,
        timers: Timers::default(),
        socket_timeouts: BTreeMap::new(),
        peers: OtherPeers::default(),
        idle_watch: IdleWatch::new(),
        told: BTreeSet::new(),
    };
    supervisor.adopt(supervisor.root.id);
    while supervisor.turn(&signals) {}
    supervisor.kill_all();
    Ok(())
}

impl Supervisor<'_> {
    /// Does what is due and waits for more. False once `check` has closed its end.
    fn turn(&mut self, signals: &SignalFd) -> bool {
        let has_more = (0..STOPS_PER_TURN).all(|_| self.take_status());
        let pause = self.keep_time().map(Duration::from_nanos);
        let pause = if has_more || (self.time.is_some() && self.idle_watch.stays_awake()) {
            Some(Duration::ZERO)
        } else {
            pause
        };
        let names = self.fence.as_ref().map_or(signals.as_fd(), |fence| fence.names.socket.as_fd());
        let mut sources = [signals.as_fd(), self.channel.as_fd(), names].map(|one| PollFd::new(one, PollFlags::POLLIN));
        let _ = ppoll(&mut sources, pause.map(Into::into), None);
        let [has_signal, mut has_order, has_query] = sources.map(|source| source.any() == Some(true));
        if has_signal {
            let _ = signals.read_signal();
        }
        if has_query {
            self.serve_names();
        }
        while has_order {
            match self.channel.receive() {
                Some(SupervisorOrder::MayJump { limit, accepted }) => self.on_leave_to_jump(limit, accepted),
                Some(SupervisorOrder::Terminate) => drop(killpg(self.root.id, Signal::SIGTERM)),
                None => return false,
            }
            has_order = self.channel.has_more();
        }
        true
    }

    fn serve_names(&mut self) -> bool {
        self.fence.as_mut().is_some_and(|fence| fence.names.serve())
    }

    /// Deals with one thread that has stopped or ended, if there is one.
    fn take_status(&mut self) -> bool {
        let Some((id, status)) = next_status(false) else { return false };
        self.idle_watch.on_activity();
        if libc::WIFSTOPPED(status) {
            self.adopt(id);
            self.on_stop(id, status);
        } else {
            self.on_end(id, libc::WIFEXITED(status).then(|| libc::WEXITSTATUS(status)));
        }
        true
    }

    /// A new thread is heard of twice, from its parent and from itself, in either order.
    fn adopt(&mut self, id: Pid) {
        if !self.threads.contains_key(&id)
            && let Some(thread) = TracedThread::new(id)
        {
            if !self.processes.contains_key(&thread.process) {
                self.open(thread.process);
            }
            self.threads.insert(id, thread);
        }
    }

    fn open(&mut self, process: Pid) {
        let offset_place = self.patch.as_ref().and_then(|patch| patch.offset_place(process));
        self.processes.insert(process, TracedProcess { memory: Memory::of(process), offset_place });
    }

    fn on_end(&mut self, id: Pid, code: Option<i32>) {
        self.threads.remove(&id);
        if self.processes.remove(&id).is_some() {
            self.threads.retain(|_, thread| thread.process != id);
            self.timers.on_exit(id);
            self.fence.iter_mut().for_each(|fence| fence.on_exit(id));
        }
        if id == self.root.id {
            let failure = if self.has_started { None } else { self.root.failure() };
            self.channel.send(&failure.unwrap_or(SupervisorNews::Exited(code)));
        }
    }

    fn tell_once(&mut self, news: &SupervisorNews) {
        if self.told.insert(super::protocol::line(news)) {
            self.channel.send(news);
        }
    }

    /// The kernel would kill them as we exit, but `check` must know that they are gone.
    fn kill_all(&self) {
        self.processes.keys().for_each(|&process| _ = kill(process, Signal::SIGKILL));
        while let Some((id, status)) = next_status(true) {
            if libc::WIFSTOPPED(status) {
                let _ = kill(id, Signal::SIGKILL);
            }
        }
    }
}
