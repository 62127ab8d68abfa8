//! Connectors to outside systems, each behind the cargo feature of its name.

#[cfg(any(feature = "http", feature = "postgres"))]
pub(crate) mod batches;

#[cfg(feature = "http")]
pub mod http;

#[cfg(feature = "kafka")]
pub mod kafka;

#[cfg(feature = "nats")]
pub mod nats;

#[cfg(feature = "postgres")]
pub mod postgres;

#[cfg(any(feature = "kafka", feature = "nats"))]
pub(crate) mod refusal;

#[cfg(feature = "tls")]
#[allow(dead_code, reason = "the feature can be on without a connector")]
pub(crate) mod tls;
