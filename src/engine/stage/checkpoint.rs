//! What a stage is shown of a checkpoint.

use std::fmt;
use std::sync::Arc;

use crate::engine::error::{StageError, StageResult};
use crate::engine::state::{About, Head, OwnKeys, Snapshot, push_entry};

/// A point in the flow of items, given to `on_checkpoint` once the stage has been handed every item
/// before it. `docs/checkpoints.md` explains the life cycle.
#[derive(Default)]
pub struct Checkpoint {
    id: u64,
    urgent: bool,
    wants_state: bool,
    head: Option<Head>,
    clears: bool,
    entries: Vec<u8>,
    own_keys: Option<OwnKeys>,
    has_checked_keys: bool,
}

// The closure that it may hold is not called until the commit.
impl std::panic::UnwindSafe for Checkpoint {}
impl std::panic::RefUnwindSafe for Checkpoint {}

impl Checkpoint {
    pub(in crate::engine) fn new(
        id: u64,
        urgent: bool,
        wants_state: bool,
        own_keys: Option<OwnKeys>,
    ) -> Self {
        Self { id, urgent, wants_state, own_keys, ..Self::default() }
    }

    /// Ids grow within a run, with gaps. A commit covers its own id and all lower ones.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Whether a source waits for it, so that a stage should let go of what it holds.
    pub fn is_urgent(&self) -> bool {
        self.urgent
    }

    /// Whether a state would be kept: it has a store or a replacement to go to, and the stage has
    /// done something since it last saved.
    pub fn wants_state(&self) -> bool {
        self.wants_state
    }

    /// Saves a state in an encoding of your own, if one is [wanted](Self::wants_state).
    pub fn save_bytes(&mut self, state: Vec<u8>) {
        self.head = Some(Head::Now(state.into()));
    }

    /// The same for a state that depends on what the stages below make of the items. `encode` is
    /// called when the checkpoint has passed them all, and must not block.
    pub fn save_bytes_at_commit(&mut self, encode: impl Fn() -> Vec<u8> + Send + Sync + 'static) {
        self.head = Some(Head::AtCommit(Box::new(encode)));
    }

    /// Saves what `write` appends as one entry of a large state. The other entries stay as they
    /// are, so a checkpoint costs only what has changed. [`StateMap`](crate::StateMap) uses it.
    pub fn put_entry(&mut self, number: u64, write: impl FnOnce(&mut Vec<u8>)) -> StageResult {
        let fits = push_entry(&mut self.entries, number, Some(write));
        fits.then_some(()).ok_or_else(|| StageError::fatal("an entry of its state is over 4 GiB"))
    }

    /// Removes an entry that an earlier checkpoint has put.
    pub fn remove_entry(&mut self, number: u64) {
        push_entry(&mut self.entries, number, None::<fn(&mut Vec<u8>)>);
    }

    /// Removes all the entries so far.
    pub fn clear_entries(&mut self) {
        (self.clears, self.entries) = (true, Vec::new());
    }

    /// Whether the stage's replicas [share their state](crate::stages::Replicas::sharing_state).
    pub fn is_shared_by_key(&self) -> bool {
        self.own_keys.is_some()
    }

    /// Where they do, a stage must show the [hashes](crate::extend::stable_hash) of the keys that it
    /// saves for the first time. [`StateMap`](crate::StateMap) does. It fails if one is another's.
    pub fn check_keys(&mut self, mut hashes: impl Iterator<Item = u64>) -> StageResult {
        self.has_checked_keys = true;
        match &self.own_keys {
            Some(own) if !hashes.all(&*own.0) => Err(StageError::fatal(
                "its replicas share their state by key, but its keys are not those of the replicas",
            )),
            _ => Ok(()),
        }
    }

    pub(in crate::engine) fn ignores_keys(&self) -> bool {
        self.wants_state && self.head.is_some() && self.is_shared_by_key() && !self.has_checked_keys
    }

    /// `None` if the stage has saved nothing.
    pub(in crate::engine) fn into_snapshot(self, about: &Arc<About>) -> Option<Snapshot> {
        let Self { wants_state, head, clears, entries, .. } = self;
        (wants_state && (head.is_some() || clears || !entries.is_empty())).then(|| Snapshot {
            head,
            clears,
            entries: entries.into(),
            about: Arc::clone(about),
        })
    }
}

impl fmt::Debug for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { id, urgent, .. } = self;
        f.debug_struct("Checkpoint").field("id", id).field("urgent", urgent).finish_non_exhaustive()
    }
}
