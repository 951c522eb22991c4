//! Drops repeats from short lists, for which a hash set would be slower and far more code.

/// The first of each value, in order.
pub fn distinct<T: PartialEq>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut kept = Vec::new();
    for item in items {
        is_first(&mut kept, item);
    }
    kept
}

/// Whether `item` is new to `seen`, which has it from now on.
pub fn is_first<T: PartialEq>(seen: &mut Vec<T>, item: T) -> bool {
    let is_new = !seen.contains(&item);
    if is_new {
        seen.push(item);
    }
    is_new
}
