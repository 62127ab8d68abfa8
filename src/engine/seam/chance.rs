//! Random numbers, and the order of hash tables.

use std::hash::{BuildHasher, DefaultHasher, Hasher, RandomState};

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
#[derive(Clone)]
pub struct HashState(Keys);

#[derive(Clone)]
enum Keys {
    Secret(RandomState),
    Seeded(u64),
}

impl Default for HashState {
    #[inline]
    fn default() -> Self {
        let seeded = with_executor(|executor| Keys::Seeded(executor.hash_key()));
        Self(seeded.unwrap_or_else(|| Keys::Secret(RandomState::new())))
    }
}

impl BuildHasher for HashState {
    type Hasher = DefaultHasher;

    #[inline]
    fn build_hasher(&self) -> DefaultHasher {
        match &self.0 {
            Keys::Secret(keys) => keys.build_hasher(),
            Keys::Seeded(key) => {
                let mut hasher = DefaultHasher::new();
                hasher.write_u64(*key);
                hasher
            }
        }
    }
}

impl std::fmt::Debug for HashState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("HashState").finish_non_exhaustive()
    }
}
