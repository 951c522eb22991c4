//! What the supervisor does with a thread that has stopped.

use libc::*;
use nix::sys::ptrace;
use nix::unistd::Pid;

use super::super::protocol::{SupervisorNews, monotonic};
use super::Supervisor;
use super::address::RawAddress;
use super::fence::FenceDecision;
use super::peers::LastStep;
use super::process::{MICROS, NANOS, field, inode, is_datagram, time_bytes};
use super::thread::TracedThread;
use super::waits::{EPOLLS, RECEIVES, RESTART, SENDS, TimedWait, was_interrupted};
use crate::model::words::printable;
use crate::net::sandbox::is_local;
use crate::net::sys::processor::{Registers, SystemCall};
use crate::net::sys::trace::{ResumeMode, resume};

/// How a stop on entering or leaving a system call is marked.
const CALL_STOP: i32 = SIGTRAP | 0x80;
const MOST_SOCKET_TIMEOUTS: usize = 10_000;

impl Supervisor<'_> {
    pub(super) fn on_stop(&mut self, id: Pid, status: i32) {
        let (event, signal) = (status >> 16, WSTOPSIG(status));
        if event == PTRACE_EVENT_EXEC {
            self.on_exec(id);
        }
        // It is taken out for the while, so that the rest of the supervisor can be used with it.
        let Some(mut thread) = self.threads.remove(&id) else { return resume(id, ResumeMode::Freely, 0) };
        let mut passed_on = 0;
        thread.is_stopped = event == PTRACE_EVENT_STOP && signal != SIGTRAP;
        match (event, Registers::of(id)) {
            (PTRACE_EVENT_SECCOMP, Some(registers)) => {
                if let Some(result) = self.on_call(&mut thread, registers.call()) {
                    registers.finish(result);
                }
            }
            (PTRACE_EVENT_CLONE | PTRACE_EVENT_FORK | PTRACE_EVENT_VFORK, _) => {
                ptrace::getevent(id).into_iter().for_each(|child| self.adopt(Pid::from_raw(child as i32)));
            }
            (PTRACE_EVENT_STOP, Some(registers)) if !thread.is_stopped => {
                thread.is_interrupted = true;
                self.on_pause(&mut thread, registers);
            }
            (0, Some(registers)) if signal == CALL_STOP => _ = self.on_call_stop(&mut thread, registers),
            (0, Some(registers)) => passed_on = self.on_signal(&mut thread, registers, signal).unwrap_or(signal),
            _ => {}
        }
        // Any stop answers a request to stop.
        thread.is_interrupted = false;
        let how = if thread.is_stopped {
            ResumeMode::OnContinue
        } else if thread.stops_on_exit || !self.peers.is_empty() {
            ResumeMode::ToNextCall
        } else {
            ResumeMode::Freely
        };
        thread.is_followed = matches!(how, ResumeMode::ToNextCall);
        self.threads.insert(id, thread);
        resume(id, how, passed_on);
    }

    fn on_exec(&mut self, id: Pid) {
        self.has_started = true;
        self.threads.retain(|_, thread| thread.process != id);
        self.processes.remove(&id);
        self.timers.on_exec(id);
        self.adopt(id);
        let (Some(process), Some(registers)) = (self.processes.get_mut(&id), Registers::of(id)) else { return };
        let trouble = if !registers.is_64_bit() {
            "is a 32-bit program, which cannot run here; pass --clock real --no-fence"
        } else if !process.memory.is_open() {
            "cannot be read, so the clock and the fence do not cover it"
        } else if let Some((patch, time)) = self.patch.as_ref().zip(self.time.as_ref()) {
            process.offset_place = process.offset_place.filter(|&place| {
                patch.apply(&process.memory, place) && process.memory.write(place, &time.skipped().to_ne_bytes())
            });
            if process.offset_place.is_some() {
                return;
            }
            "cannot be given the virtual clock, since its vDSO cannot be written"
        } else {
            return;
        };
        self.hindered(id, trouble);
    }

    /// Tells the user of a process that the supervisor cannot serve.
    pub(super) fn hindered(&mut self, id: Pid, trouble: &str) {
        self.tell_of_hindrance(format!("`{}` {trouble}", printable(&field(id, "status", "Name:").unwrap_or_default())));
    }

    /// Something is out of the clock's reach, so earlier jumps may have misled it.
    pub(super) fn tell_of_hindrance(&mut self, why: String) {
        if self.time.as_ref().is_some_and(|time| time.skipped() > 0) {
            self.tell_once(&SupervisorNews::Doubt(why.clone()));
        }
        self.tell_once(&SupervisorNews::Hindrance(why));
    }

    /// A call that the filter has stopped. A result means that the kernel is not to make it.
    fn on_call(&mut self, thread: &mut TracedThread, call: SystemCall) -> Option<i64> {
        let (process, [first, second, third, fourth, ..]) = (thread.process, call.args);
        match call.number {
            // These would wait and connect unseen. Runtimes do without them, as on an older kernel.
            SYS_io_uring_setup | SYS_futex_waitv => return Some(-i64::from(ENOSYS)),
            SYS_connect | SYS_sendto | SYS_sendmsg | SYS_sendmmsg => return self.on_address(thread, &call),
            SYS_recvfrom | SYS_recvmsg => {
                thread.stops_on_exit = self.fence.as_ref()?.has_diverted_query((process, first as i32));
                return None;
            }
            SYS_ptrace => {
                self.hindered(thread.id, "uses ptrace, which cannot work here; pass --clock real --no-fence");
                return None;
            }
            _ => {}
        }
        let (time, memory) = (self.time.as_ref()?, &self.processes.get(&process)?.memory);
        match call.number {
            SYS_clock_gettime | SYS_gettimeofday | SYS_time => {
                return memory.is_open().then(|| time.tell(&call, memory));
            }
            SYS_alarm | SYS_setitimer | SYS_getitimer | SYS_timer_settime | SYS_timer_gettime | SYS_timer_delete => {
                return self.timers.emulate(process, &call, memory, time);
            }
            SYS_timer_create => thread.stops_on_exit = true,
            SYS_timerfd_settime => {
                self.timers.note_descriptor(process, first as i32);
                let (place, is_absolute) = (third.checked_add(16)?, second as i32 & TFD_TIMER_ABSTIME != 0);
                let value = memory.time(place, NANOS).filter(|&value| is_absolute && value > 0)?;
                thread.changed.push((place, memory.bytes(place, 16)?));
                memory.write(place, &time_bytes(NANOS, value.saturating_sub(time.skipped()).max(1)));
                thread.stops_on_exit = true;
            }
            SYS_listen => self.peers.listens(thread.id, first),
            SYS_setsockopt => {
                self.socket_timeouts.insert(inode(thread.id, first)?, memory.time(fourth, MICROS)?);
                // Closes are not traced. The lowest inode is the oldest, and most likely closed.
                if self.socket_timeouts.len() > MOST_SOCKET_TIMEOUTS {
                    self.socket_timeouts.pop_first();
                }
            }
            _ if std::mem::take(&mut thread.is_restarting) && thread.wait.is_some_and(|wait| wait.is(&call)) => {}
            _ => {
                thread.wait = None;
                let (wait, now) = (TimedWait::begin(call, memory, time)?, time.now());
                if wait.is_sleep() && wait.deadline <= now {
                    return Some(0);
                }
                thread.begin(wait, now);
                thread.stops_on_exit = wait.is_select();
            }
        }
        None
    }

    /// A call that names where to connect or send.
    fn on_address(&mut self, thread: &mut TracedThread, call: &SystemCall) -> Option<i64> {
        let (id, process, descriptor) = (thread.id, thread.process, call.args[0]);
        let memory = &self.processes.get(&process)?.memory;
        if !memory.is_open() {
            self.hindered(id, "cannot be read, so the clock and the fence do not cover it");
            return None;
        }
        for address in RawAddress::all_in(call, memory) {
            let socket = (process, descriptor as i32);
            match self.fence.as_mut().map(|fence| fence.decision(&address, socket, || is_datagram(id, descriptor))) {
                Some(FenceDecision::Closed(error, place)) => {
                    place.into_iter().for_each(|place| self.channel.send(&SupervisorNews::Blocked(place)));
                    return Some(-i64::from(error));
                }
                Some(FenceDecision::Diverted(port)) => {
                    if !memory.write(address.place, &address.on_loopback(port)) {
                        return Some(-i64::from(ENETUNREACH));
                    }
                    self.mock_connections += u64::from(port == self.mock.port());
                    thread.changed.push((address.place, address.bytes));
                    thread.stops_on_exit = true;
                }
                _ if address.internet().is_some_and(|to| is_local(to.ip()) && to.port() == self.mock.port()) => {
                    self.mock_connections += 1;
                }
                _ if call.number != SYS_connect || self.time.is_none() => {}
                _ if is_datagram(id, descriptor) || self.peers.is_own(&address) => {}
                _ => {
                    let name = address.internet().map(|to| to.to_string()).or(address.path())?;
                    // Sends and receives are traced only while such a connection is open, so all must stop once.
                    // A write that waits for room would be cut short by that.
                    for other in self.threads.values_mut().filter(|other| !other.is_stopped && !other.is_followed) {
                        if !other.blocked_in().is_some_and(|call| SENDS.contains(&call.number)) {
                            other.interrupt();
                        }
                    }
                    self.peers.connects(process, descriptor, printable(&name), monotonic());
                }
            }
        }
        None
    }

    /// A thread enters or leaves a call.
    fn on_call_stop(&mut self, thread: &mut TracedThread, registers: Registers) -> Option<()> {
        let (call, result) = (registers.call(), registers.result());
        if result == -i64::from(ENOSYS) && !thread.stops_on_exit {
            return None;
        }
        let (process, memory) = (thread.process, &self.processes.get(&thread.process)?.memory);
        if std::mem::take(&mut thread.stops_on_exit) {
            thread.changed.drain(..).for_each(|(place, bytes)| _ = memory.write(place, &bytes));
            match (call.number, thread.wait) {
                (SYS_timer_create, _) if result == 0 => self.timers.created(process, &call, memory),
                (SYS_recvfrom | SYS_recvmsg, _) if result >= 0 => {
                    self.fence.as_ref().and_then(|fence| fence.restore_sender(process, &call, memory))
                }
                (_, Some(wait)) if wait.is(&call) && wait.is_late => {
                    self.time.as_ref().map(|time| wait.report_remainder(memory, time.now()))
                }
                _ => None,
            };
        }
        let is_send = SENDS.contains(&call.number);
        if result > 0 && !self.peers.is_empty() && (is_send || RECEIVES.contains(&call.number)) {
            let step = if is_send { LastStep::Sent } else { LastStep::Received };
            if self.peers.step(thread.id, call.args[0], step, monotonic()) {
                self.tell_once(&SupervisorNews::OtherPeer);
                self.tell_of_overtaken_peer();
            }
        } else if call.number == SYS_close && !self.peers.is_empty() {
            self.peers.forget_closed(self.processes.keys().copied());
        }
        self.on_pause(thread, registers)
    }

    /// If we interrupted the thread's call, this ends it with a timeout or has it made again.
    fn on_pause(&self, thread: &mut TracedThread, registers: Registers) -> Option<()> {
        let (call, result) = (registers.call(), registers.result());
        // A request to stop that crosses with another stop takes effect in the next call, when it is no longer expected.
        let may_be_ours = thread.is_interrupted || EPOLLS.contains(&call.number);
        if !may_be_ours || call.number < 0 || !was_interrupted(result) {
            return None;
        }
        let (now, memory) = (self.time.as_ref()?.now(), &self.processes.get(&thread.process)?.memory);
        let wait = thread.wait.filter(|wait| wait.is(&call));
        if let Some(wait) = wait.filter(|wait| wait.deadline <= now && (wait.is_ending || !wait.is_on_socket())) {
            registers.finish(wait.time_out(memory));
            thread.wait = None;
            return None;
        }
        wait.iter().for_each(|wait| wait.report_remainder(memory, now));
        if result == -i64::from(EINTR) {
            thread.is_restarting = wait.is_some_and(|wait| !wait.is_on_socket());
            registers.set_result(RESTART);
        }
        None
    }

    /// Gives the signal to deliver in place of `signal`, where zero is none.
    fn on_signal(&self, thread: &mut TracedThread, registers: Registers, signal: i32) -> Option<i32> {
        let (call, result) = (registers.call(), registers.result());
        let memory = &self.processes.get(&thread.process)?.memory;
        if signal == SIGSEGV && ptrace::getsiginfo(thread.id).is_ok_and(|info| info.si_code == SI_KERNEL) {
            let code = memory.bytes(call.place, 3)?.try_into().ok()?;
            return registers.give_cycles(code, self.time.as_ref()?.cycles()).then_some(0);
        }
        if call.number < 0 || !was_interrupted(result) {
            return None;
        }
        let wait = thread.wait.filter(|wait| wait.is(&call));
        wait.zip(self.time.as_ref()).iter().for_each(|(wait, time)| wait.report_remainder(memory, time.now()));
        // Only a traced thread is woken by a signal that it ignores.
        if result == -i64::from(EINTR) && !thread.has_handler(signal) {
            thread.is_restarting = wait.is_some_and(|wait| !wait.is_on_socket());
            registers.set_result(RESTART);
        } else if result == RESTART && thread.is_restarting && thread.has_handler(signal) {
            thread.is_restarting = false;
        }
        None
    }
}
