//! Sorting for maps, on `tiny_sort`.

use std::cmp::Ordering;
use std::hash::{BuildHasher, Hash};

use indexmap::IndexMap;

pub fn sort_by_value<K: Eq + Hash, V, S: BuildHasher>(map: &mut IndexMap<K, V, S>, order: fn(&V, &V) -> Ordering) {
    let mut entries: Vec<_> = map.drain(..).collect();
    tiny_sort::stable::sort_by(&mut entries, |(_, a), (_, b)| order(a, b));
    map.extend(entries);
}
