//! Stages that send and receive frames over TCP.

mod events;
mod frame;
mod framing;
mod incoming;
mod outgoing;
mod peer;
mod sink;
mod source;

#[cfg(feature = "config")]
pub(crate) use frame::Frame;
pub use framing::Framing;
pub use peer::TcpPeer;
