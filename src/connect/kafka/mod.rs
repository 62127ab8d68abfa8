//! Kafka: a source that commits its group's offsets at checkpoints, and a sink.
//!
//! Give a [`Source`] to [`Pipeline::read_kafka`](crate::Pipeline::read_kafka), or a [`Sink`] to
//! [`Flow::write_kafka`](crate::Flow::write_kafka). `docs/kafka.md` has the guarantees.

mod desk;
mod member;
mod read;
mod record;
mod settings;
mod write;

/// The client, in the version that this crate uses.
pub use rdkafka;
pub use record::Record;
pub use settings::{Sink, Source};
