//! The program's connections to services other than the mock, such as its database. They keep real time, so the
//! clock holds while one may owe an answer.
//!
//! Only the order of sends and receives is known, not the protocol. So a hold has a bound, in case no answer is due,
//! and the bound shrinks each time that a connection stays silent for all of it.

use std::collections::{BTreeMap, BTreeSet};

use nix::unistd::Pid;

use super::address::RawAddress;
use super::process::{SECOND, descriptors, inode};
use crate::net::sandbox::is_local;

const LEAST_HOLD: u64 = SECOND / 1000;

/// How the program waits for a connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ConnectionWait {
    /// A thread waits for it by name.
    Direct,
    /// An event loop may, as it does for an idle connection too.
    Possible,
    Absent,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LastStep {
    Connected,
    Sent,
    Received,
}

struct PeerConnection {
    name: String,
    /// A process and a descriptor that have it open.
    holder: (Pid, u64),
    last: LastStep,
    /// On the real clock.
    last_at: u64,
    /// How often it has stayed silent for a whole hold, by the last step and how the program waited.
    silences: [[u32; 3]; 3],
    /// Whether the clock has jumped since the last step.
    has_jumped: bool,
}

impl PeerConnection {
    /// The longest hold after the last step. Even after a receive, more of the answer may follow.
    fn patience(&self, wait: ConnectionWait) -> u64 {
        let at_first = match (self.last, wait) {
            (LastStep::Sent, ConnectionWait::Direct) => 30 * SECOND,
            (LastStep::Sent, ConnectionWait::Possible) => 10 * SECOND,
            (_, ConnectionWait::Direct) => 2 * SECOND,
            (_, ConnectionWait::Possible) => SECOND,
            (LastStep::Sent, ConnectionWait::Absent) => SECOND / 4,
            (_, ConnectionWait::Absent) => return 0,
        };
        at_first.unbounded_shr(self.silences[self.last as usize][wait as usize]).max(LEAST_HOLD)
    }
}

#[derive(Default)]
pub struct OtherPeers {
    /// By inode.
    connections: BTreeMap<u64, PeerConnection>,
    /// The inodes of the program's own listeners, which share its clock.
    listeners: BTreeSet<u64>,
    /// The peer whose answer a jump may have overtaken.
    pub overtaken: Option<String>,
}

impl OtherPeers {
    pub fn is_empty(&self) -> bool {
        self.connections.is_empty()
    }

    pub fn listens(&mut self, thread: Pid, descriptor: u64) {
        self.listeners.extend(inode(thread, descriptor));
    }

    pub fn is_own(&self, address: &RawAddress) -> bool {
        let has = |table: &str, inode_column: usize, is_it: &dyn Fn(&[&str]) -> bool| {
            let text = std::fs::read(format!("/proc/net/{table}")).unwrap_or_default();
            String::from_utf8_lossy(&text).lines().any(|line| {
                let columns: Vec<&str> = line.split_whitespace().collect();
                let inode = columns.get(inode_column).and_then(|inode| inode.parse().ok());
                inode.is_some_and(|inode| self.listeners.contains(&inode)) && is_it(&columns)
            })
        };
        match (address.internet(), address.path()) {
            _ if self.listeners.is_empty() => false,
            (Some(to), _) if is_local(to.ip()) => {
                let port = format!(":{:04X}", to.port());
                ["tcp", "tcp6"].iter().any(|table| has(table, 9, &|columns| columns[1].ends_with(&port)))
            }
            (_, Some(path)) => has("unix", 6, &|columns| columns[7..].join(" ") == path),
            _ => false,
        }
    }

    pub fn connects(&mut self, process: Pid, descriptor: u64, name: String, real_now: u64) {
        let (holder, last, silences) = ((process, descriptor), LastStep::Connected, Default::default());
        let connection = PeerConnection { name, holder, last, last_at: real_now, silences, has_jumped: false };
        self.connections.extend(inode(process, descriptor).map(|inode| (inode, connection)));
    }

    /// Notes a send or a receive, and tells whether it was on one of these connections.
    pub fn step(&mut self, thread: Pid, descriptor: u64, step: LastStep, real_now: u64) -> bool {
        let Some(connection) = inode(thread, descriptor).and_then(|inode| self.connections.get_mut(&inode)) else {
            return false;
        };
        if step == LastStep::Received {
            if connection.has_jumped {
                self.overtaken.get_or_insert_with(|| connection.name.clone());
                connection.silences = Default::default();
            }
            connection.silences[LastStep::Sent as usize] = Default::default();
        }
        (connection.last, connection.last_at, connection.has_jumped) = (step, real_now, false);
        true
    }

    /// Forgets the connections that none of `processes` has open.
    pub fn forget_closed(&mut self, processes: impl Iterator<Item = Pid> + Clone) {
        self.connections.retain(|&own, connection| {
            let all = processes.clone().flat_map(|process| descriptors(process).map(move |one| (process, one)));
            let holder =
                [connection.holder].into_iter().chain(all).find(|&(process, one)| inode(process, one) == Some(own));
            connection.holder = holder.unwrap_or(connection.holder);
            holder.is_some()
        });
    }

    /// Whether the clock must hold. `wait_for` is asked about an inode.
    pub fn may_owe_answer(&self, real_now: u64, wait_for: impl Fn(u64) -> ConnectionWait) -> bool {
        self.connections.iter().any(|(&inode, one)| real_now < one.last_at + one.patience(wait_for(inode)))
    }

    pub fn on_jump(&mut self, wait_for: impl Fn(u64) -> ConnectionWait) {
        for (&inode, connection) in &mut self.connections {
            let wait = wait_for(inode);
            connection.silences[connection.last as usize][wait as usize] += u32::from(!connection.has_jumped);
            if wait == ConnectionWait::Direct || (wait == ConnectionWait::Possible && connection.last == LastStep::Sent)
            {
                self.overtaken.get_or_insert_with(|| connection.name.clone());
            }
            connection.has_jumped = true;
        }
    }
}
