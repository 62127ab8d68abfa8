//! JetStream as a [store](crate::messaging::Store): a stream for each queue, each topic, each pipeline's states and
//! each log of a shared variable.

mod backend;
mod channel;
mod latest;
mod log;
mod namespace;
mod parts;
mod reader;
mod snapshots;
mod states;
mod stream;
mod trials;

pub(super) use parts::PartStream;
pub(super) use trials::Trial;
