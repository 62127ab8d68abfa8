//! The saved state of stages: its parts, its rows in a store, and the committing of its changes.

mod about;
mod entries;
mod rows;
mod saved;
mod storage;
mod store;

pub(crate) use about::{About, Job, Keeping, Lifetime, OwnKeys};
pub(crate) use entries::push_entry;
pub use saved::SavedState;
pub(crate) use saved::{Change, Head, Snapshot};
pub(crate) use storage::Storage;
pub use store::{StateChanges, StateStore, States};
