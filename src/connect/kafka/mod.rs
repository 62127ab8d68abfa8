//! Kafka: a source that commits its group's offsets at checkpoints, and a sink.
//!
//! Give a [`Source`] to [`Pipeline::read_kafka`](crate::Pipeline::read_kafka), or a [`Sink`] to
//! [`Flow::write_kafka`](crate::Flow::write_kafka). `docs/kafka.md` has the guarantees.
#![allow(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "it is refused in a simulation"
)]

mod attempts;
mod bisection;
mod client;
mod dead;
mod lease;
mod member;
mod message;
mod outbox;
mod position;
mod producer;
mod properties;
mod read;
mod retention;
mod settings;
mod state;
mod transaction;
mod write;

pub use message::Message;
/// The client, in the version that this crate uses.
pub use rdkafka;
pub use settings::{Sink, Source};
#[cfg(feature = "config")]
pub(crate) use {client::probe, producer::Extras, transaction::ID_HEADER};
