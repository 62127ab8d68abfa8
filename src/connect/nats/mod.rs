//! NATS JetStream: a [source](crate::Pipeline::read_jetstream), a
//! [sink](crate::Flow::write_jetstream), a [`RemotePipe`] between processes, and a
//! [store](crate::messaging::Store::jetstream). Needs the feature `nats`, and a server of version
//! 2.10 or later.
//!
//! Each takes a JetStream context of your own, so TLS, credentials and timeouts are the client's.
#![allow(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "it is refused in a simulation"
)]

mod consumer;
mod dead;
mod destination;
mod lease;
mod link;
mod mark;
mod order;
mod pipe;
mod position;
mod publish;
mod pull;
mod read;
mod retention;
mod sink;
mod source;
mod store;
mod tail;
mod transaction;
mod write;

/// The client, in the version that these types take.
pub use async_nats;
pub use pipe::{RemotePipe, RemoteReader, RemoteWriter};
pub use sink::Sink;
pub use source::Source;

use crate::stages::DeadLetter;

/// Bytes that could not become an item.
type Letter = DeadLetter<Vec<u8>>;
