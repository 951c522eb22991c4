//! The one hash for all that is compared but must not be kept, such as keys and bodies.

use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::quality::FixedState;

/// The same in every process, so that results do not vary from run to run.
#[inline]
#[expect(clippy::manual_hash_one, reason = "`hash_one` is not inlined across codegen units")]
pub fn hash(value: impl Hash) -> u64 {
    let mut hasher = FixedState::default().build_hasher();
    value.hash(&mut hasher);
    hasher.finish()
}
