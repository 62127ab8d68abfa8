//! Queues and topics, and the stores that they and checkpoints live in.

pub(crate) mod backend;
mod codec;
mod error;

pub use codec::Codec;
pub use error::{Error, ErrorKind};
