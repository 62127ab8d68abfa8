//! Queues and topics, and the stores that they and checkpoints live in.
//!
//! Open a [`Queue`] or a [`Topic`] in a [`Store`]. Either is read through a [`Consumer`], from a
//! plain task or as the [source](crate::Pipeline::consume) of a pipeline. Delivery is at least
//! once, or with [checkpoints](crate::Pipeline::checkpoints) exactly once. `docs/messaging.md` is the
//! manual.

mod address;
mod attachment;
pub(crate) mod backend;
mod bodies;
mod codec;
mod consumer;
mod covered;
mod dead;
mod delivery;
mod endpoint;
mod ends;
mod error;
mod exact;
mod inbox;
#[cfg(feature = "config")]
pub(crate) mod inventory;
mod local;
pub(crate) mod log;
mod options;
mod outbox;
mod queue;
#[cfg(feature = "shared")]
pub(crate) mod session;
mod sink;
mod source;
mod store;
mod subject;
mod topic;
#[cfg(feature = "config")]
pub(crate) mod traced;
pub(crate) mod unseen;

pub use attachment::Attachment;
pub use codec::Codec;
pub use consumer::Consumer;
pub use dead::DeadMessage;
pub use delivery::Delivery;
#[cfg(any(feature = "nats", feature = "shared"))]
pub(crate) use error::Result;
pub use error::{Error, ErrorKind};
#[cfg(all(feature = "simulation", feature = "sqlite"))]
pub(crate) use local::simulated;
pub use options::Options;
pub use queue::Queue;
pub use store::Store;
pub use topic::{Subscription, Topic};

/// From the system's randomness, which seeds std's hasher. A user can seed `fastrand`.
#[allow(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "a simulation does not get that far"
)]
pub(crate) fn random_id() -> u64 {
    use std::hash::{BuildHasher, RandomState};
    if crate::extend::is_simulated() {
        return crate::extend::random();
    }
    RandomState::new().hash_one((std::time::SystemTime::now(), std::process::id()))
}
