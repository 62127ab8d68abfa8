//! Where the saved states of a run go.

use crate::engine::error::BoxError;
use futures::future::BoxFuture;
use std::collections::BTreeMap;

/// The saved states of one pipeline's stages, by a key that is made of a stage's name.
pub type States = BTreeMap<String, Vec<u8>>;

/// New states by key. `None` deletes one.
pub type StateChanges = Vec<(String, Option<Vec<u8>>)>;

/// Where one pipeline keeps its stages' states, under a name that one run at a time may hold.
pub trait StateStore: Send + Sync {
    /// Takes the name for this run, and gives its states.
    fn claim(&self) -> BoxFuture<'_, Result<States, BoxError>>;

    /// Makes all the changes durable, or none. Even with none, it fails if the name has been lost.
    /// With `waits_out`, a store that is down is waited for.
    fn save(&self, changes: StateChanges, waits_out: bool) -> BoxFuture<'_, Result<(), BoxError>>;

    /// Frees the name, even if the future is dropped.
    fn release(&self) -> BoxFuture<'static, ()>;
}
