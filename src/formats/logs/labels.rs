//! Turns keys, addresses and senders into numbers and labels. Only digests of secrets are kept.

use foldhash::HashMap;
use indexmap::IndexMap;
use secrecy::{ExposeSecret, SecretString};
use tiny_sort::stable::{sort, sort_by_key};

use super::RowError;
use crate::model::attempt::{Caller, JobId, KeyId, Names};
use crate::model::hash::hash;
use crate::model::redact::{reveals, without_scheme};
use crate::model::support::OTHER_JOBS;
use crate::model::time::Time;
use crate::model::words::{clipped, printable};

const MOST_KEYS: usize = 1_000_000;
/// The busiest senders are reported by name, and the rest together.
const MOST_JOBS: usize = 100;
/// Senders that first appear after this many others join the rest, however busy.
const MOST_SENDERS: usize = 60_000;

/// A key of the scenario. A log can give it by name or by secret.
#[derive(Clone)]
pub struct DeclaredKey {
    pub name: String,
    pub secret: Option<SecretString>,
    pub caller: Caller,
}

/// What a row shows of its key.
#[derive(Clone, Copy)]
pub enum LoggedCredential<'a> {
    Secret(&'a str),
    /// From our own attempts, which hold no secret.
    Name(&'a str),
    /// A browser's log also has other sites' requests, which spend none of the API's budget.
    Absent {
        host: &'a str,
    },
}

struct LoggedKey {
    /// `None` until it is numbered.
    label: Option<String>,
    caller: Caller,
    first_seen: Time,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum JobOrigin {
    Named(String),
    Key(KeyId),
    Others,
}

pub struct Labels {
    keys: Vec<LoggedKey>,
    key_by_digest: HashMap<u64, KeyId>,
    /// Each with its count of rows.
    senders: IndexMap<JobOrigin, u64>,
    sender_by_digest: HashMap<u64, usize>,
}

impl Labels {
    pub fn new(declared: &[DeclaredKey]) -> Self {
        let spellings = |key: &DeclaredKey| {
            let texts =
                [Some(key.name.as_str()), key.secret.as_ref().map(|secret| without_scheme(secret.expose_secret()))];
            texts.into_iter().flatten().map(|text| (hash(text), key.caller.key)).collect::<Vec<_>>()
        };
        let known = |key: &DeclaredKey| LoggedKey {
            label: Some(key.name.clone()),
            caller: key.caller,
            first_seen: Time::NEVER,
        };
        Self {
            keys: declared.iter().map(known).collect(),
            key_by_digest: declared.iter().flat_map(spellings).collect(),
            senders: IndexMap::new(),
            sender_by_digest: HashMap::default(),
        }
    }

    pub fn caller(
        &mut self,
        credential: LoggedCredential<'_>,
        address: Option<&str>,
        seen: Time,
    ) -> Result<Caller, RowError> {
        let (LoggedCredential::Secret(text) | LoggedCredential::Name(text) | LoggedCredential::Absent { host: text }) =
            credential;
        let next = KeyId(self.keys.len() as u32);
        let id = *self.key_by_digest.entry(hash(text)).or_insert(next);
        if id == next {
            if self.keys.len() >= MOST_KEYS {
                let fix = "if that column holds no API key, name the right one with --column key=NAME";
                return Err(RowError::Ambiguous(format!("the log has over {MOST_KEYS} different keys; {fix}")));
            }
            let label = match credential {
                LoggedCredential::Secret(_) => None,
                LoggedCredential::Name(name) => Some(tidy(name)),
                LoggedCredential::Absent { host: "" } => Some(format!("{})", Names::NO_KEY)),
                LoggedCredential::Absent { host } => Some(format!("{}, {})", Names::NO_KEY, tidy(host))),
            };
            self.keys.push(LoggedKey { label, caller: Caller::alone(id), first_seen: seen });
        }
        let key = &mut self.keys[id.index()];
        key.first_seen = key.first_seen.min(seen);
        Ok(Caller { address: address.map_or(key.caller.address, |address| hash(address) as u32), ..key.caller })
    }

    /// A number for who sent a row, to be settled by [`Labels::finish`]. A name that holds the key gives way to it.
    pub fn sender(&mut self, name: Option<&str>, credential: LoggedCredential<'_>, key: KeyId) -> JobId {
        let secret = match credential {
            LoggedCredential::Secret(secret) if self.keys[key.index()].label.as_deref() != Some(secret) => Some(secret),
            _ => None,
        };
        let name = name.filter(|name| !secret.is_some_and(|secret| reveals(name, secret)));
        let known_as = name.map_or_else(|| hash(key), hash);
        let place = self.sender_by_digest.get(&known_as).copied().unwrap_or_else(|| {
            let has_room = self.sender_by_digest.len() < MOST_SENDERS;
            let own = name.map_or(JobOrigin::Key(key), |name| JobOrigin::Named(tidy(name)));
            let entry = self.senders.entry(if has_room { own } else { JobOrigin::Others });
            let place = entry.index();
            entry.or_default();
            self.sender_by_digest.extend(has_room.then_some((known_as, place)));
            place
        });
        self.senders[place] += 1;
        JobId(place as u16)
    }

    /// The labels, and the job that each sender's number has become. Neither depends on the order of the rows.
    pub fn finish(mut self) -> (Names, Vec<JobId>) {
        let taken: foldhash::HashSet<String> = self.keys.iter().filter_map(|key| key.label.clone()).collect();
        let mut unnamed: Vec<&mut LoggedKey> = self.keys.iter_mut().filter(|key| key.label.is_none()).collect();
        sort_by_key(&mut unnamed, |key| key.first_seen);
        let numbered =
            (1..).map(|number| format!("{}{number}", Names::UNDECLARED)).filter(|label| !taken.contains(label));
        unnamed.into_iter().zip(numbered).for_each(|(key, label)| key.label = Some(label));
        let keys: Vec<String> = self.keys.into_iter().filter_map(|key| key.label).collect();

        let name = |sender: &JobOrigin| match sender {
            JobOrigin::Named(name) => name.clone(),
            JobOrigin::Key(key) => keys[key.index()].clone(),
            JobOrigin::Others => OTHER_JOBS.to_owned(),
        };
        let mut busiest: Vec<_> =
            self.senders.iter().map(|(sender, &rows)| (std::cmp::Reverse(rows), name(sender))).collect();
        sort(&mut busiest);
        let mut jobs: indexmap::IndexSet<String> = busiest.into_iter().take(MOST_JOBS).map(|(_, name)| name).collect();
        let mut job_of =
            |sender| jobs.get_index_of(&name(sender)).unwrap_or_else(|| jobs.insert_full(OTHER_JOBS.to_owned()).0);
        let settled = self.senders.keys().map(|sender| JobId(job_of(sender) as u16)).collect();
        (Names { jobs: jobs.into_iter().collect(), keys }, settled)
    }
}

fn tidy(name: &str) -> String {
    clipped(&printable(name), 120)
}
