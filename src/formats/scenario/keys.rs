//! `[keys]`, with each `count` spelled out.

use std::ops::Range;

use foldhash::HashMap;
use indexmap::IndexMap;

use super::error::{Field, FieldError, suggest};
use super::format::{KeyTable, Mode};
use super::values::is_variable_name;
use crate::model::attempt::{Caller, KeyId};
use crate::model::workload::Key;

const MOST_KEYS: u64 = 100_000;

/// The keys, and the names that a job can choose them by.
#[derive(Default)]
pub struct KeyList {
    pub all: Vec<Key>,
    by_name: IndexMap<String, Range<u32>>,
    implicit: Option<u32>,
}

impl KeyList {
    pub fn read(tables: &IndexMap<String, KeyTable>) -> Result<Self, FieldError> {
        let mut keys = Self::default();
        let mut sharing = KeyGroups::default();
        for (name, table) in tables {
            let field = Field::top("keys").at(name);
            field.at("env").require(
                table.env.as_deref().is_none_or(is_variable_name),
                "give the name of an environment variable, such as \"API_KEY\", never the secret itself",
            )?;
            let count = field.at("count").count(table.count.unwrap_or(1), MOST_KEYS)? as u32;
            let first = keys.all.len() as u32;
            field.require(u64::from(first + count) <= MOST_KEYS, format!("a scenario has at most {MOST_KEYS} keys"))?;
            keys.name(&field, name.clone(), first..first + count)?;
            for place in 0..count {
                let fleet = table.count.map(|_| (place, count));
                let name = fleet.map_or(name.clone(), |_| format!("{name}-{place}"));
                if fleet.is_some() {
                    keys.name(&field, name.clone(), first + place..first + place + 1)?;
                }
                let caller = sharing.caller(&field, KeyId(first + place), table)?;
                keys.all.push(Key { name, env: table.env.clone(), fleet, implicit: false, caller });
            }
        }
        Ok(keys)
    }

    fn name(&mut self, field: &Field, name: String, keys: Range<u32>) -> Result<(), FieldError> {
        field.require(!self.by_name.contains_key(&name), format!("two keys would be named `{name}`; rename one"))?;
        self.by_name.insert(name, keys);
        Ok(())
    }

    /// The keys that a job's `key` names. Jobs that name none share one implicit key.
    pub fn chosen(&mut self, field: &Field, name: Option<&str>) -> Result<Range<u32>, FieldError> {
        if let Some(name) = name {
            let hint = || suggest(name, self.by_name.keys().take(1000).map(String::as_str));
            return self
                .by_name
                .get(name)
                .cloned()
                .ok_or_else(|| field.fault(format!("no key is named `{name}`; {}", hint())));
        }
        let key = *self.implicit.get_or_insert(self.all.len() as u32);
        if key as usize == self.all.len() {
            let name = if self.by_name.contains_key("default") { "(implicit)" } else { "default" }.to_owned();
            self.all.push(Key { name, env: None, fleet: None, implicit: true, caller: Caller::alone(KeyId(key)) });
        }
        Ok(key..key + 1)
    }
}

/// Numbers groups and stores by their first keys, and addresses from 1.
#[derive(Default)]
struct KeyGroups<'a> {
    groups: HashMap<(&'a str, Mode), u32>,
    store_of_group: HashMap<&'a str, u32>,
    stores: HashMap<&'a str, u32>,
    addresses: HashMap<&'a str, u32>,
}

impl<'a> KeyGroups<'a> {
    fn caller(&mut self, field: &Field, key: KeyId, table: &'a KeyTable) -> Result<Caller, FieldError> {
        let mut caller = Caller::alone(key);
        if let Some(store) = &table.store {
            caller.store = *self.stores.entry(store).or_insert(key.0);
        }
        if let Some(group) = &table.group {
            caller.group = *self.groups.entry((group, table.mode.0)).or_insert(key.0);
            let store = *self.store_of_group.entry(group).or_insert(caller.store);
            field.at("store").require(
                table.store.is_none() || store == caller.store,
                format!("the keys of group `{group}` belong to one store; give them all the same `store`"),
            )?;
            caller.store = store;
        }
        if let Some(address) = &table.address {
            let next = self.addresses.len() as u32 + 1;
            caller.address = *self.addresses.entry(address).or_insert(next);
        }
        Ok(caller)
    }
}
