//! Numbers for the keys that nobody declared. A key that is forgotten gets a new number, and so fresh budgets.

use std::collections::hash_map::Entry;

use foldhash::{HashMap, HashSet};

use crate::model::attempt::KeyId;

#[derive(Debug)]
pub struct KeyNumbers {
    by_token: HashMap<u64, KeyId>,
    next: u32,
    /// Keys below this keep their numbers for good, so that the results can show them apart.
    pub lasting: u32,
    /// The attempts under way on the other keys.
    in_flight: HashMap<KeyId, u32>,
}

impl KeyNumbers {
    pub const LASTING: u32 = 1000;
    pub const MOST: usize = 500_000;

    pub fn after(declared: u32) -> Self {
        let lasting = declared + Self::LASTING;
        Self { by_token: HashMap::default(), next: declared, lasting, in_flight: HashMap::default() }
    }

    pub(super) fn len(&self) -> usize {
        self.by_token.len()
    }

    pub const fn has_passed_lasting(&self) -> bool {
        self.next > self.lasting
    }

    /// `None` for a new key when [`KeyNumbers::MOST`] are in use.
    pub fn of(&mut self, token: u64) -> Option<KeyId> {
        if let Some(&key) = self.by_token.get(&token) {
            return Some(key);
        } else if self.len() >= Self::MOST {
            return None;
        }
        let key = KeyId(self.next);
        // Should a number come round while in use, two keys share budgets, which is slower but safe.
        self.next = if self.next == u32::MAX - 1 { self.lasting } else { self.next + 1 };
        self.by_token.insert(token, key);
        Some(key)
    }

    pub fn sent(&mut self, key: KeyId) {
        if key.0 >= self.lasting {
            *self.in_flight.entry(key).or_default() += 1;
        }
    }

    pub fn ended(&mut self, key: KeyId) {
        if key.0 >= self.lasting
            && let Entry::Occupied(mut count) = self.in_flight.entry(key)
        {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }

    pub fn keep(&mut self, in_use: impl Iterator<Item = KeyId>) {
        let in_use: HashSet<KeyId> = in_use.chain(self.in_flight.keys().copied()).collect();
        self.by_token.retain(|_, key| key.0 < self.lasting || in_use.contains(key));
        self.by_token.shrink_to(self.len() * 2);
    }
}
