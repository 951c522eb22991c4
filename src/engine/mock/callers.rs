//! Who is calling: a declared key, or a stranger who gets a number. Only hashes of tokens are kept.

use core::net::IpAddr;
use std::hash::BuildHasher;

use base64::prelude::{BASE64_STANDARD, Engine};
use foldhash::HashMap;
use http::HeaderMap;
use secrecy::{ExposeSecret, SecretString};

use super::content::RequestContent;
use crate::model::attempt::{Caller, KeyId};
use crate::model::payload::text_of;
use crate::model::policy::{Auth, Policy};
use crate::model::time::{Span, Time};
use crate::model::workload::Workload;

/// The most undeclared keys whose budgets can be in use at once. Forgetting one would hand it a fresh
/// budget, so past this a new key is turned away instead.
pub const MOST_STRANGERS: usize = 200_000;

#[derive(Debug)]
pub struct Callers {
    auth: Auth,
    hasher: foldhash::quality::RandomState,
    declared: HashMap<u64, Caller>,
    /// With the time that each was last seen.
    strangers: HashMap<u64, (KeyId, Time)>,
    /// The tokens that logins gave, with their expiry: the newer ones, and those before them.
    issued: [HashMap<u64, (Caller, Time)>; 2],
    next_key: u32,
    /// After this long unseen, a key has no budget in use.
    memory: Span,
    sweep_at: (usize, Time),
}

impl Callers {
    /// A declared key is known by its name and by its secret, if `secrets` has one at its place.
    pub fn new(policy: &Policy, workload: &Workload, secrets: &[Option<SecretString>]) -> Self {
        let hasher = foldhash::quality::RandomState::default();
        let mut declared = HashMap::default();
        for key in &workload.keys {
            let secret = secrets.get(key.caller.key.index()).and_then(Option::as_ref);
            let tokens = [Some(key.name.as_str()), secret.map(ExposeSecret::expose_secret), key.implicit.then_some("")];
            declared.extend(
                tokens.into_iter().flatten().map(|token| (hasher.hash_one(token.trim().as_bytes()), key.caller)),
            );
        }
        let horizons = policy.limits.iter().filter_map(|limit| {
            let rate = limit.quota.sustained()?;
            Some(rate.period().max(rate.time_for(limit.quota.capacity())) * 2 + limit.block.unwrap_or_default())
        });
        Self {
            auth: policy.wire.auth.clone(),
            hasher,
            declared,
            strangers: HashMap::default(),
            issued: Default::default(),
            next_key: workload.keys.len() as u32,
            memory: horizons.max().unwrap_or_default().max(Span::MINUTE) + policy.latency,
            sweep_at: (1024, Time::EPOCH),
        }
    }

    /// What stands for the key in a request. Requests with none all count as one key.
    pub fn token<'a>(&self, headers: &'a HeaderMap) -> &'a [u8] {
        self.auth.token(headers.get(&self.auth.header).map_or(&[], |value| value.as_bytes()))
    }

    pub fn issued(&mut self, token: &str, caller: Caller, expires: Time) {
        if self.issued[0].len() >= MOST_STRANGERS {
            self.issued[1] = std::mem::take(&mut self.issued[0]);
        }
        self.issued[0].insert(self.hasher.hash_one(token.trim().as_bytes()), (caller, expires));
    }

    /// A login is of the declared key whose secret it holds anywhere. Otherwise equal logins are of one key.
    fn credentials(&self, asked: &RequestContent<'_>) -> u64 {
        let headers = asked.head.headers.values().filter_map(|value| value.to_str().ok()?.rsplit(' ').next());
        let mut texts: Vec<String> = headers.map(str::to_owned).collect();
        let basic = texts.iter().filter_map(|text| String::from_utf8(BASE64_STANDARD.decode(text).ok()?).ok());
        let basic: Vec<_> = basic.flat_map(|pair| pair.split(':').map(str::to_owned).collect::<Vec<_>>()).collect();
        texts.extend(basic);
        let mut values: Vec<_> = asked.payload().documents().iter().collect();
        while let Some(value) = values.pop() {
            match value.as_object() {
                Some(members) => values.extend(members.values()),
                None => texts.push(text_of(value).into_owned()),
            }
        }
        let mut hashes = texts.iter().filter(|text| !text.is_empty()).map(|text| self.hasher.hash_one(text.as_bytes()));
        let whole = || self.hasher.hash_one((self.token(&asked.head.headers), asked.query(), asked.body));
        hashes.find(|hash| self.declared.contains_key(hash)).unwrap_or_else(whole)
    }

    /// The declared key that a request has, or else the hash of its token.
    pub fn declared(&self, headers: &HeaderMap) -> Result<Caller, u64> {
        let token = self.hasher.hash_one(self.token(headers));
        self.declared.get(&token).copied().ok_or(token)
    }

    /// The caller, and whether its token has expired. `None` for a new key when [`MOST_STRANGERS`] are in use.
    pub(super) fn identify_asked(
        &mut self,
        asked: &RequestContent<'_>,
        is_login: bool,
        peer: IpAddr,
        now: Time,
    ) -> Option<(Caller, bool)> {
        let token =
            if is_login { self.credentials(asked) } else { self.hasher.hash_one(self.token(&asked.head.headers)) };
        let mut caller = match self.declared.get(&token) {
            Some(&caller) => caller,
            None if let Some(&(caller, expires)) = self.issued.iter().find_map(|issued| issued.get(&token)) => {
                return Some((caller, now >= expires));
            }
            None => Caller::alone(self.stranger(token, now)?),
        };
        if caller.address == 0
            && !matches!(peer, IpAddr::V4(core::net::Ipv4Addr::LOCALHOST) | IpAddr::V6(core::net::Ipv6Addr::LOCALHOST))
        {
            // The high bit keeps these apart from the numbers of a scenario's own addresses.
            caller.address = self.hasher.hash_one(peer) as u32 | 1 << 31;
        }
        Some((caller, false))
    }

    fn stranger(&mut self, token: u64, now: Time) -> Option<KeyId> {
        if let Some((key, seen)) = self.strangers.get_mut(&token) {
            *seen = now;
            return Some(*key);
        }
        if self.strangers.len() >= self.sweep_at.0 && now >= self.sweep_at.1 {
            self.strangers.retain(|_, &mut (_, seen)| now - seen < self.memory);
            self.sweep_at = ((self.strangers.len() * 2).clamp(1024, MOST_STRANGERS), now + Span::SECOND);
        }
        if self.strangers.len() >= MOST_STRANGERS {
            return None;
        }
        let key = KeyId(self.next_key);
        self.next_key = self.next_key.checked_add(1)?;
        self.strangers.insert(token, (key, now));
        Some(key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_million_keys_do_not_push_out_one_that_is_in_use() {
        let scenario = crate::formats::scenario::load("partner", &[]).unwrap();
        let mut callers = Callers::new(&scenario.policy, &scenario.workload, &[]);
        let start = Time::EPOCH + Span::DAY;
        let first = callers.stranger(0, start);
        let let_in =
            (1..1_000_000).filter(|&token| callers.stranger(token, start + Span::from_micros(token * 50)).is_some());
        assert_eq!(let_in.count(), MOST_STRANGERS - 1);
        assert_eq!(callers.stranger(0, start + Span::from_secs(55)), first);
        assert!(callers.stranger(1_000_000, start + Span::HOUR).is_some());
        assert_eq!(callers.strangers.len(), 1);
    }
}
