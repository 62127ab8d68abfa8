//! HTTP: a source that is a route of an axum server, and a sink that sends batches with reqwest.
//!
//! See [`Pipeline::accept_http`](crate::Pipeline::accept_http) and
//! [`Flow::write_http`](crate::Flow::write_http).

mod attempt;
mod client;
mod endpoint;
mod journal;
#[cfg(feature = "config")]
mod server;
mod sink;
mod source;

pub use client::client;
pub use endpoint::Endpoint;
pub use sink::Sink;
pub use source::Source;
#[cfg(feature = "config")]
pub(crate) use {
    attempt::{Answer, Caller, Wanted},
    client::client_with,
    server::Server,
};
pub use {axum, reqwest};
