//! Sinks that count their items.
#![allow(clippy::disallowed_types, reason = "the public result is std's map")]

use std::collections::HashMap;
use std::hash::Hash;

use crate::Outcome;
use crate::prelude::*;

impl<T: Send + 'static> Flow<T> {
    /// Counts the items.
    ///
    /// Never backpressures, and finishes with its input.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let letters = p.iter("teejoin".chars()).count();
    /// p.run().await?;
    /// assert_eq!(letters.get()?, 7);
    /// # Ok(()) }
    /// ```
    pub fn count(self) -> Outcome<u64> {
        self.gather("count", 0, |count, _| {
            *count.get_or_insert_default() += 1;
            Ok(())
        })
    }

    /// Counts the items of each key. Memory grows with the number of distinct keys.
    ///
    /// Takes items as fast as `key` does, and finishes with its input.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let by_length = p.iter(["tee", "and", "join"]).count_by_key(|word| word.len());
    /// p.run().await?;
    /// assert_eq!(by_length.get()?, [(3, 2), (4, 1)].into());
    /// # Ok(()) }
    /// ```
    pub fn count_by_key<K: Hash + Eq + Send + 'static>(
        self,
        mut key: impl FnMut(&T) -> K + Send + 'static,
    ) -> Outcome<HashMap<K, u64>> {
        self.gather("count_by_key", HashMap::new(), move |counts, item| {
            *counts.get_or_insert_default().entry(key(&item)).or_default() += 1;
            Ok(())
        })
    }
}
