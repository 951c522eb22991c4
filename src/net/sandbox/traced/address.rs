//! Socket addresses in a traced process's memory.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use libc::*;

use super::process::Memory;
use crate::net::sys::processor::SystemCall;

const MOST_MESSAGES: u64 = 1024;
const MESSAGE_BYTES: u64 = size_of::<mmsghdr>() as u64;

/// A `sockaddr`, and where it lies.
#[derive(Clone)]
pub struct RawAddress {
    pub place: u64,
    pub bytes: Vec<u8>,
}

impl RawAddress {
    /// The addresses that a call sends to, or that it has received from.
    pub fn all_in(call: &SystemCall, memory: &Memory) -> Vec<Self> {
        let args = call.args;
        let read = |[place, length]: [u64; 2]| {
            Some(Self { place, bytes: memory.bytes(place, (length as u32 as usize).min(size_of::<sockaddr_un>()))? })
        };
        let places = match call.number {
            SYS_connect => vec![Some([args[1], args[2]])],
            SYS_sendto => vec![Some([args[4], args[5]])],
            SYS_recvfrom => vec![memory.words(args[5]).map(|[length]| [args[4], length])],
            SYS_sendmmsg => (0..u64::from(args[2] as u32).min(MOST_MESSAGES))
                .map(|index| memory.words(args[1].wrapping_add(index * MESSAGE_BYTES)))
                .collect(),
            _ => vec![memory.words(args[1])],
        };
        places.into_iter().flatten().filter_map(read).collect()
    }

    fn family(&self) -> Option<i32> {
        Some(u16::from_ne_bytes(*self.bytes.first_chunk()?).into())
    }

    /// An IPv4 address is given as such, even if it is written in IPv6's form.
    pub fn internet(&self) -> Option<SocketAddr> {
        let address: IpAddr = match self.family()? {
            AF_INET => Ipv4Addr::from(*self.bytes.get(4..)?.first_chunk::<4>()?).into(),
            AF_INET6 => Ipv6Addr::from(*self.bytes.get(8..)?.first_chunk::<16>()?).to_canonical(),
            _ => return None,
        };
        Some(SocketAddr::new(address, u16::from_be_bytes([self.bytes[2], self.bytes[3]])))
    }

    /// A Unix socket's path, or its abstract name after an `@`.
    pub fn path(&self) -> Option<String> {
        let name = self.bytes.get(2..).filter(|_| self.family() == Some(AF_UNIX))?;
        let text = String::from_utf8_lossy(name);
        Some(if text.starts_with('\0') { text.replace('\0', "@") } else { text.split('\0').next()?.to_owned() })
    }

    /// The bytes of an internet address of the same family, for `port` on 127.0.0.1.
    pub fn on_loopback(&self, port: u16) -> Vec<u8> {
        let mut bytes = self.bytes.clone();
        bytes[2..4].copy_from_slice(&port.to_be_bytes());
        if self.family() == Some(AF_INET) {
            bytes[4..8].copy_from_slice(&Ipv4Addr::LOCALHOST.octets());
        } else {
            bytes[8..24].copy_from_slice(&Ipv4Addr::LOCALHOST.to_ipv6_mapped().octets());
        }
        bytes
    }
}
