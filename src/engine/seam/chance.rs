//! Random numbers, and the order of hash tables.

use std::hash::{BuildHasher, RandomState};

use siphasher::sip::SipHasher13;

use super::executor::with_executor;

/// A random number that is no secret. In a simulation the seed gives it.
pub fn random() -> u64 {
    with_executor(|executor| executor.random()).unwrap_or_else(|| fastrand::u64(..))
}

/// std's map, in an order that a simulation can repeat.
pub type HashMap<K, V> = std::collections::HashMap<K, V, HashState>;

/// std's set, in an order that a simulation can repeat.
pub type HashSet<T> = std::collections::HashSet<T, HashState>;

/// Hashes as std does, with secret random keys. In a simulation the seed gives them.
#[derive(Clone, Copy)]
pub struct HashState(u64, u64);

impl Default for HashState {
    fn default() -> Self {
        with_executor(|executor| Self(executor.random(), 0)).unwrap_or_else(|| {
            let secret = RandomState::new();
            Self(secret.hash_one(0), secret.hash_one(1))
        })
    }
}

impl BuildHasher for HashState {
    type Hasher = SipHasher13;

    #[inline]
    fn build_hasher(&self) -> SipHasher13 {
        SipHasher13::new_with_keys(self.0, self.1)
    }
}

impl std::fmt::Debug for HashState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("HashState").finish_non_exhaustive()
    }
}
