//! When the clock jumps, and how far.
//!
//! The supervisor sees every thread asleep and tells `check`, which answers once the mock has nothing left to do.
//! If no thread has run since, nothing can happen before the earliest deadline, and the clock jumps to it.

use std::collections::BTreeSet;

use libc::{SYS_connect, SYS_fcntl, SYS_flock, SYS_io_getevents};
use nix::unistd::Pid;

use super::super::protocol::{SupervisorNews, monotonic};
use super::Supervisor;
use super::peers::ConnectionWait;
use super::process::{SECOND, inode};
use super::time::VirtualTime;
use super::timers::RunningTimer;
use super::waits::{EPOLLS, SENDS, TimedWait, awaited_descriptors, is_socket_wait};
use crate::net::clock::ProgramClock;

/// Nothing reports that a thread has gone to sleep. So it is looked at, at pauses that grow from the first to the longest.
const FIRST_PAUSE: u64 = 30_000;
const LONGEST_PAUSE: u64 = 2_000_000;
/// Time for the mock to do what a jump has made due.
const MOCK_PAUSE: u64 = 250_000;
/// Stops come in quick succession, and waking an idle processor for each takes longer than the work.
const AWAKE_AFTER_STOP: u64 = 600_000;
/// A turn that is given away for this long went to other work. Only a sleeper gets ahead of that, so sleep for a while.
const CROWDED_TURN: u64 = 1_000_000;
const CROWDED_FOR: u64 = SECOND / 5;
const DAY: u64 = 86_400 * SECOND;
/// A longer wait is a way to say "for ever".
const LONGEST_JUMP: u64 = 40 * DAY;
/// The throwaway certificate lasts a year.
const MOST_SKIPPED: u64 = 300 * DAY;

pub struct IdleWatch {
    /// On the real clock.
    next_look: u64,
    last_stop: u64,
    crowded_until: u64,
    pause: u64,
    /// `Idle` has been sent, and not yet answered.
    has_asked: bool,
    /// No thread has stopped since it was sent.
    is_quiet: bool,
    /// The mock has a client that is not traced.
    has_outsider: bool,
    /// The thread that was last found awake, which is looked at first.
    busy: Option<Pid>,
    /// The inodes of the pipes that take the program's output to `check`.
    outputs: [Option<u64>; 2],
}

impl IdleWatch {
    pub fn new() -> Self {
        let outputs = [1, 2].map(|descriptor| inode(Pid::this(), descriptor));
        Self {
            next_look: 0,
            last_stop: 0,
            crowded_until: 0,
            pause: FIRST_PAUSE,
            has_asked: false,
            is_quiet: false,
            has_outsider: false,
            busy: None,
            outputs,
        }
    }

    pub fn on_activity(&mut self) {
        (self.is_quiet, self.last_stop) = (false, monotonic());
        self.look_after(FIRST_PAUSE);
    }

    /// Whether to poll for the next stop, and not sleep. If so, whatever else is ready to run has had its turn.
    pub fn stays_awake(&mut self) -> bool {
        let now = monotonic();
        let stays = now < self.last_stop + AWAKE_AFTER_STOP && now >= self.crowded_until;
        if stays {
            std::thread::yield_now();
            if monotonic() - now > CROWDED_TURN {
                self.crowded_until = now + CROWDED_FOR;
            }
        }
        stays
    }

    fn look_after(&mut self, pause: u64) {
        (self.pause, self.next_look) = (pause, monotonic() + pause);
    }

    fn look_later(&mut self) {
        self.look_after((self.pause * 3 / 2).min(LONGEST_PAUSE));
    }
}

impl Supervisor<'_> {
    /// Ends the waits that are due, and looks whether the program is idle. Gives the time until it must again.
    pub(super) fn keep_time(&mut self) -> Option<u64> {
        let now = self.time.as_ref()?.now();
        let next_due = self.end_due_waits(now).map(|due| due - now);
        if !self.idle_watch.has_asked && monotonic() >= self.idle_watch.next_look {
            if self.is_idle(now) {
                (self.idle_watch.has_asked, self.idle_watch.is_quiet) = (true, true);
                self.channel.send(&SupervisorNews::Idle);
            } else {
                self.idle_watch.look_later();
            }
        }
        let next_look = (!self.idle_watch.has_asked).then(|| self.idle_watch.next_look.saturating_sub(monotonic()));
        next_due.into_iter().chain(next_look).min().map(|pause| pause.min(DAY))
    }

    /// Gives the next deadline that the kernel would miss.
    fn end_due_waits(&mut self, now: u64) -> Option<u64> {
        self.timers.fire(now);
        let mut next = self.timers.next_signal();
        for thread in self.threads.values_mut().filter(|thread| !thread.is_interrupted && !thread.is_stopped) {
            let Some(wait) = thread.wait.filter(|wait| wait.is_late) else { continue };
            let mut due = wait.deadline;
            if due <= now {
                match thread.blocked_in() {
                    Some(call) if wait.is(&call) && (!wait.is_on_socket() || thread.has_slept_on()) => {
                        thread.wait.iter_mut().for_each(|wait| wait.is_ending = true);
                        thread.interrupt();
                    }
                    Some(_) => thread.wait = None,
                    // The stop will show whether it is still in the wait.
                    None if now - due > LONGEST_PAUSE && !thread.can_be_seen() => {
                        thread.wait.iter_mut().for_each(|wait| wait.is_late = false);
                        thread.interrupt();
                    }
                    // It has left the wait, or has yet to fall asleep in it.
                    None => due = now + (now - due).clamp(FIRST_PAUSE, LONGEST_PAUSE),
                }
            }
            next = next.into_iter().chain((due > now).then_some(due)).min();
        }
        next
    }

    fn is_idle(&mut self, now: u64) -> bool {
        let first =
            self.idle_watch.busy.filter(|id| self.threads.get(id).is_some_and(|one| one.blocked_in().is_none()));
        self.idle_watch.busy =
            first.or_else(|| self.threads.values_mut().find_map(|one| (!one.look()).then_some(one.id)));
        if let Some(busy) = self.idle_watch.busy {
            if self.idle_watch.pause == LONGEST_PAUSE && !self.threads[&busy].can_be_seen() {
                self.hindered(busy, "cannot be watched through /proc, so the clock did not skip while it ran");
            }
            return false;
        }
        for thread in self.threads.values_mut() {
            let Some(call) = thread.asleep_in else { continue };
            let inode = || inode(thread.id, call.args[0]);
            let waits_for_outsider = match call.number {
                // The timeout of asynchronous file access is left to the kernel.
                SYS_connect | SYS_io_getevents => true,
                SYS_flock | SYS_fcntl => self.processes.len() == 1,
                number => SENDS.contains(&number) && self.idle_watch.outputs.contains(&inode()),
            };
            if waits_for_outsider {
                return false;
            }
            if thread.wait.is_none() && is_socket_wait(call.number) && !self.socket_timeouts.is_empty() {
                let timeout =
                    inode().and_then(|inode| self.socket_timeouts.get(&inode)).filter(|&&timeout| timeout > 0);
                thread.wait = timeout.map(|&timeout| TimedWait::on_socket(call, now.saturating_add(timeout)));
            }
        }
        self.peers.forget_closed(self.processes.keys().copied());
        self.has_started
            && self.processes.values().all(|process| process.offset_place.is_some())
            && !self.peers.may_owe_answer(monotonic(), self.connection_waits())
            && !self.serve_names()
    }

    /// How the sleeping threads wait for a socket, by its inode.
    fn connection_waits(&self) -> impl Fn(u64) -> ConnectionWait + use<> {
        let (mut named, mut has_event_loop) = (BTreeSet::new(), false);
        for thread in self.threads.values().filter(|_| !self.peers.is_empty()) {
            let (Some(call), Some(process)) = (thread.asleep_in, self.processes.get(&thread.process)) else { continue };
            has_event_loop |= EPOLLS.contains(&call.number) || call.number == libc::SYS_restart_syscall;
            let descriptors = awaited_descriptors(&call, &process.memory);
            named.extend(descriptors.into_iter().filter_map(|descriptor| inode(thread.id, descriptor)));
        }
        move |inode| match (named.contains(&inode), has_event_loop) {
            (true, _) => ConnectionWait::Direct,
            (false, true) => ConnectionWait::Possible,
            (false, false) => ConnectionWait::Absent,
        }
    }

    /// The mock has nothing to do before `limit`, and has accepted so many connections.
    pub(super) fn on_leave_to_jump(&mut self, limit: Option<u64>, accepted: u64) {
        self.idle_watch.has_asked = false;
        // A thread that has stopped for us looks asleep, so stops are asked for last.
        if !self.idle_watch.is_quiet
            || !self.threads.values_mut().all(|thread| thread.has_slept_on())
            || self.take_status()
        {
            return self.idle_watch.look_after(FIRST_PAUSE);
        }
        self.idle_watch.look_later();
        self.idle_watch.has_outsider |= accepted > self.mock_connections;
        if self.idle_watch.has_outsider {
            let why = "requests came from a process that the command did not start itself, as with `docker run`. \
                It keeps real time and has no fence";
            return self.tell_of_hindrance(why.to_owned());
        }
        let Some(running) = self.timers.running() else {
            let why =
                "a timerfd cannot be set forward here (pidfd_getfd is denied), so the clock did not skip while one ran";
            return self.tell_once(&SupervisorNews::Hindrance(why.to_owned()));
        };
        let Some((now, skipped)) = self.time.as_ref().map(|time| (time.now(), time.skipped())) else { return };
        let waits = self.threads.values().filter(|thread| !thread.is_stopped).filter_map(|thread| thread.wait);
        let deadlines = waits.map(|wait| wait.deadline).chain(self.timers.next_signal()).chain(limit);
        let lengths =
            deadlines.map(|deadline| deadline.saturating_sub(now)).chain(running.iter().map(RunningTimer::left));
        let Some(length) = lengths.min().filter(|&length| length <= LONGEST_JUMP && skipped < MOST_SKIPPED) else {
            return;
        };
        if length > 0 {
            self.jump(length, &running);
        }
        if limit.is_some_and(|limit| limit <= now + length + ProgramClock::NEAR.nanos()) {
            self.channel.send(&SupervisorNews::Jumped);
        }
        self.idle_watch.look_after(if limit.is_some_and(|limit| limit <= now + length) {
            MOCK_PAUSE
        } else {
            FIRST_PAUSE
        });
    }

    fn jump(&mut self, length: u64, running: &[RunningTimer]) {
        self.time.iter().for_each(|time| time.skip(length));
        let skipped = self.time.as_ref().map_or(0, VirtualTime::skipped).to_ne_bytes();
        for process in self.processes.values() {
            process.offset_place.iter().for_each(|&place| _ = process.memory.write(place, &skipped));
        }
        self.threads.values_mut().filter_map(|thread| thread.wait.as_mut()).for_each(|wait| wait.is_late = true);
        self.peers.on_jump(self.connection_waits());
        self.tell_of_overtaken_peer();
        running.iter().for_each(|timer| timer.advance(length));
    }

    pub(super) fn tell_of_overtaken_peer(&mut self) {
        if let Some(peer) = self.peers.overtaken.take() {
            self.tell_once(&SupervisorNews::Doubt(format!(
                "the clock skipped while an answer from {peer} may have been due"
            )));
        }
    }
}
