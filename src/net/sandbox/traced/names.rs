//! Answers the program's DNS queries, so that the fence knows each address by its name.
//!
//! A name that may be reached gets its real addresses. Each other name gets an address of its own that leads nowhere.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::time::Duration;

use indexmap::IndexSet;

use crate::net::sandbox::is_local;
use crate::net::server::ANY_PORT;

/// 198.18.0.0/15 is set aside for benchmarks, and is routed nowhere.
const FIRST_STAND_IN: u32 = Ipv4Addr::new(198, 18, 0, 1).to_bits();
const MOST_STAND_INS: usize = 100_000;
const HEADER_BYTES: usize = 12;
/// More would not fit a plain answer's 512 bytes.
const MOST_ADDRESSES: usize = 8;
const A: u16 = 1;
const AAAA: u16 = 28;
const PATIENCE: Duration = Duration::from_secs(2);

pub struct NameServer {
    pub socket: UdpSocket,
    pub port: u16,
    /// The server that the program last meant to ask.
    pub usual: Option<SocketAddr>,
    /// The names that are really looked up.
    passed: Vec<String>,
    /// With any of these, each new name is looked up once, in case it stands for one.
    passed_addresses: Vec<IpAddr>,
    /// The domains that a resolver adds to a short name.
    search: Vec<String>,
    /// The hosts file, and the real answers so far.
    known: IndexSet<(IpAddr, String)>,
    stand_ins: IndexSet<String>,
}

impl NameServer {
    /// `passed` has names and addresses. `unasked` are the names that are never looked up.
    pub fn new(mut passed: Vec<String>, unasked: &[String]) -> io::Result<Self> {
        let addresses = passed.iter().filter_map(|host| host.parse().ok());
        let passed_addresses = addresses.filter(|&address| !is_local(address)).collect();
        passed.retain(|host| host.parse::<IpAddr>().is_err() && !unasked.contains(host));
        let socket = UdpSocket::bind(ANY_PORT)?;
        socket.set_nonblocking(true)?;
        let lines = |path| {
            let text = String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).to_lowercase();
            let words = |line: &str| -> Vec<String> {
                let words = line.split_whitespace().take_while(|word| !word.starts_with('#'));
                words.map(|word| word.trim_end_matches('.').to_owned()).collect()
            };
            text.lines().map(words).filter(|words| words.len() > 1).collect::<Vec<_>>()
        };
        let mut known = IndexSet::new();
        for words in lines("/etc/hosts") {
            known.extend(words[1..].iter().filter_map(|name| Some((words[0].parse().ok()?, name.clone()))));
        }
        let search = lines("/etc/resolv.conf").into_iter().filter(|words| matches!(&*words[0], "search" | "domain"));
        let search = search.flat_map(|words| words.into_iter().skip(1)).collect();
        let port = socket.local_addr()?.port();
        Ok(Self {
            socket,
            port,
            usual: None,
            passed,
            passed_addresses,
            search,
            known,
            stand_ins: unasked.iter().cloned().collect(),
        })
    }

    pub fn stand_in_name(&self, address: IpAddr) -> Option<&str> {
        let IpAddr::V4(address) = address else { return None };
        self.stand_ins.get_index(address.to_bits().checked_sub(FIRST_STAND_IN)? as usize).map(String::as_str)
    }

    /// The names that the program may have looked up to get `address`.
    pub fn names_of(&self, address: IpAddr) -> impl Iterator<Item = &str> {
        let known = self.known.iter().filter(move |(known, _)| *known == address).map(|(_, name)| name.as_str());
        self.stand_in_name(address).into_iter().chain(known)
    }

    /// Looks the passed names up, for a program that has their addresses from elsewhere.
    pub fn look_up_passed(&mut self) {
        self.passed.clone().iter().for_each(|name| drop(self.look_up(name)));
    }

    fn look_up(&mut self, name: &str) -> Vec<IpAddr> {
        let found: IndexSet<IpAddr> = (name, 0).to_socket_addrs().into_iter().flatten().map(|one| one.ip()).collect();
        self.known.extend(found.iter().map(|&address| (address, name.to_owned())));
        found.into_iter().collect()
    }

    /// Answers the queries that have come, and tells whether there were any.
    pub fn serve(&mut self) -> bool {
        let (mut query, mut has_served) = ([0; 1500], false);
        while let Ok((length, asker)) = self.socket.recv_from(&mut query) {
            has_served = true;
            if let Some(answer) = self.answer(&query[..length]).filter(|_| is_local(asker.ip())) {
                let _ = self.socket.send_to(&answer, asker);
            }
        }
        has_served
    }

    fn answer(&mut self, query: &[u8]) -> Option<Vec<u8>> {
        let (name, kind, length) = question(query)?;
        let shortened = self.search.iter().filter_map(|domain| name.strip_suffix(domain)?.strip_suffix('.'));
        let forms: Vec<&str> = [name.as_str()].into_iter().chain(shortened).collect();
        let mut passed = self.passed.iter().find(|passed| forms.contains(&passed.as_str())).cloned();
        // A name of the API may itself end in a search domain.
        let seen = forms.iter().find(|form| self.stand_ins.contains(**form));
        let shortest = *seen.or(forms.iter().min_by_key(|form| form.len()))?;
        if passed.is_none() && seen.is_none() && !self.passed_addresses.is_empty() {
            let is_passed = self.look_up(&name).iter().any(|address| self.passed_addresses.contains(address));
            passed = is_passed.then(|| name.clone());
        }
        let addresses = match (kind, passed) {
            (A | AAAA, Some(passed)) => self.look_up(&passed),
            (A, None) if shortest.rsplit('.').next() == Some("localhost") => vec![Ipv4Addr::LOCALHOST.into()],
            (A, None) if self.stand_ins.len() < MOST_STAND_INS => {
                let (index, _) = self.stand_ins.insert_full(shortest.to_owned());
                vec![Ipv4Addr::from_bits(FIRST_STAND_IN + index as u32).into()]
            }
            (A | AAAA, None) => Vec::new(),
            // Such as the SRV record that lists a database's servers.
            _ if self.passed.iter().any(|passed| format!(".{name}").ends_with(&format!(".{passed}"))) => {
                return ask(self.usual?, query).ok();
            }
            _ => Vec::new(),
        };
        Some(reply(&query[..length], kind, &addresses))
    }
}

/// A query's name and type, and its length up to the end of these.
fn question(query: &[u8]) -> Option<(String, u16, usize)> {
    let (mut labels, mut at) = (Vec::new(), HEADER_BYTES);
    while let length @ 1.. = usize::from(*query.get(at)?) {
        labels.push(String::from_utf8_lossy(query.get(at + 1..at + 1 + length)?).to_lowercase());
        at += 1 + length;
    }
    let &[high, low, _, _] = query.get(at + 1..)?.first_chunk()?;
    Some((labels.join("."), u16::from_be_bytes([high, low]), at + 5))
}

fn reply(question: &[u8], kind: u16, addresses: &[IpAddr]) -> Vec<u8> {
    let fitting = addresses.iter().filter_map(|address| match (address, kind) {
        (IpAddr::V4(address), A) => Some(address.octets().to_vec()),
        (IpAddr::V6(address), AAAA) => Some(address.octets().to_vec()),
        _ => None,
    });
    let (records, mut reply): (Vec<_>, _) = (fitting.take(MOST_ADDRESSES).collect(), question.to_vec());
    // An answer with authority and no error, to one question.
    reply[2..HEADER_BYTES].copy_from_slice(&[0x85, 0x80, 0, 1, 0, records.len() as u8, 0, 0, 0, 0]);
    for record in records {
        // The question's name, the type, the internet class, a life of 60 s and the length.
        reply.extend([0xc0, HEADER_BYTES as u8, 0, kind as u8, 0, 1, 0, 0, 0, 60, 0, record.len() as u8]);
        reply.extend(record);
    }
    reply
}

fn ask(server: SocketAddr, query: &[u8]) -> io::Result<Vec<u8>> {
    let socket = UdpSocket::bind(if server.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" })?;
    socket.connect(server)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.send(query)?;
    let mut answer = vec![0; 4096];
    let length = socket.recv(&mut answer)?;
    answer.truncate(length);
    Ok(answer)
}
