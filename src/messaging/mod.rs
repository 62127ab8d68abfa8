//! Queues and topics, and the stores that they and checkpoints live in.

pub(crate) mod backend;
mod codec;
mod error;
mod local;
mod store;
mod subject;
pub(crate) mod unseen;

pub use codec::Codec;
pub use error::{Error, ErrorKind};
pub use store::Store;
