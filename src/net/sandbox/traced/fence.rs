//! Decides where each connection and datagram may go.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{IpAddr, SocketAddr};

use nix::unistd::Pid;

use super::super::protocol::FenceRules;
use super::address::RawAddress;
use super::names::NameServer;
use super::process::Memory;
use crate::model::words::{clipped, printable};
use crate::net::sandbox::is_local;
use crate::net::sys::processor::SystemCall;

const DNS_PORT: u16 = 53;
const MOST_BLOCKED: usize = 100;
/// Services that would look names up for the program. Without them it asks DNS, and so asks us.
const NAME_SERVICES: [&str; 2] = ["/nscd/socket", "/io.systemd.Resolve"];

pub enum FenceDecision {
    Open,
    /// To this port on loopback instead.
    Diverted(u16),
    /// The call fails with this error. The host and port are given the first time.
    Closed(i32, Option<String>),
}

pub struct Fence {
    rules: FenceRules,
    mock_port: u16,
    pub names: NameServer,
    /// By process and descriptor, the server that a diverted query was meant for.
    asked: BTreeMap<(Pid, i32), Vec<u8>>,
    blocked: BTreeSet<String>,
}

impl Fence {
    pub fn new(mut rules: FenceRules, mock_port: u16) -> io::Result<Self> {
        for host in rules.api_hosts.iter_mut().chain(&mut rules.passed) {
            *host = host.trim_matches(['[', ']', '.']).to_lowercase();
        }
        let names = NameServer::new(rules.passed.clone(), &rules.api_hosts)?;
        Ok(Self { rules, mock_port, names, asked: BTreeMap::new(), blocked: BTreeSet::new() })
    }

    /// `socket` is the process and the descriptor.
    pub fn decision(
        &mut self,
        address: &RawAddress,
        socket: (Pid, i32),
        is_datagram: impl Fn() -> bool,
    ) -> FenceDecision {
        let Some(to) = address.internet() else {
            let is_name_service =
                address.path().is_some_and(|path| NAME_SERVICES.iter().any(|end| path.ends_with(end)));
            return if is_name_service { FenceDecision::Closed(libc::ENOENT, None) } else { FenceDecision::Open };
        };
        let is_local = is_local(to.ip());
        if to.port() == DNS_PORT && is_datagram() {
            self.asked.insert(socket, address.bytes.clone());
            self.names.usual = Some(to);
            return FenceDecision::Diverted(self.names.port);
        }
        // The hosts file may put the API on loopback, where other ports are other services.
        if (!is_local || matches!(to.port(), 80 | 443))
            && self.rules.api_hosts.iter().any(|host| self.is_address_of(host, to.ip()))
        {
            return FenceDecision::Diverted(self.mock_port);
        }
        if (is_local && !self.rules.closed_ports.contains(&to.port())) || self.is_passed(to) {
            return FenceDecision::Open;
        }
        let name = self.names.names_of(to.ip()).next().map(|name| printable(&clipped(name, 253)));
        let place = name.map_or(to.to_string(), |name| format!("{name}:{}", to.port()));
        let is_new = self.blocked.len() < MOST_BLOCKED && !self.blocked.contains(&place);
        if is_new && self.names.stand_in_name(to.ip()).is_none() {
            self.names.look_up_passed();
            if self.is_passed(to) {
                return FenceDecision::Open;
            }
        }
        // A resolver connects to port 0 only to learn its own address.
        let is_told = is_new && to.port() != 0 && self.blocked.insert(place.clone());
        FenceDecision::Closed(libc::ENETUNREACH, is_told.then_some(place))
    }

    fn is_address_of(&self, host: &str, address: IpAddr) -> bool {
        host.parse() == Ok(address) || self.names.names_of(address).any(|name| name == host)
    }

    fn is_passed(&self, to: SocketAddr) -> bool {
        self.rules.passed.iter().any(|host| self.is_address_of(host, to.ip()))
    }

    pub fn has_diverted_query(&self, socket: (Pid, i32)) -> bool {
        self.asked.contains_key(&socket)
    }

    /// After a receive. Resolvers drop an answer that does not come from the server that they asked.
    pub fn restore_sender(&self, process: Pid, call: &SystemCall, memory: &Memory) -> Option<()> {
        let (asked, sender) =
            (self.asked.get(&(process, call.args[0] as i32))?, RawAddress::all_in(call, memory).pop()?);
        let is_ours = sender.internet().is_some_and(|from| from.ip().is_loopback() && from.port() == self.names.port);
        (is_ours && memory.write(sender.place, &asked[..asked.len().min(sender.bytes.len())])).then_some(())
    }

    pub fn on_exit(&mut self, process: Pid) {
        self.asked.retain(|&(owner, _), _| owner != process);
    }
}
