//! NATS JetStream: a [source](crate::Pipeline::read_jetstream), a
//! [sink](crate::Flow::write_jetstream), a [`RemotePipe`] between processes, and a
//! [store](crate::messaging::Store::jetstream). Needs the feature `nats`, and a server of version
//! 2.10 or later.
//!
//! Each takes a JetStream context of your own, so TLS, credentials and timeouts are the client's.

mod consumer;
mod dead;
mod destination;
mod lease;
mod link;
mod pipe;
mod publish;
mod pull;
mod read;
mod retention;
mod sink;
mod source;
mod store;
mod tail;

/// The client, in the version that these types take.
pub use async_nats;
pub use pipe::{RemotePipe, RemoteReader, RemoteWriter};
pub use sink::Sink;
pub use source::Source;

use crate::prelude::*;
use crate::stages::DeadLetter;

/// Bytes that could not become an item.
type Letter = DeadLetter<Vec<u8>>;

/// Sends `bytes` to the dead letters. If nothing reads those, it is an error of the stage.
fn bury(letters: &mut Output<Letter>, bytes: &[u8], why: String, attempts: u64) -> StageResult {
    if letters.is_closed() {
        return Err(format!("{why}, and nothing takes the stage's dead letters").into());
    }
    letters.emit(DeadLetter::new(bytes.to_vec(), why.into(), attempts as u32));
    Ok(())
}
