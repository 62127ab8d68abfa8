//! Stages that send and receive frames over TCP.

mod framing;
mod incoming;
mod outgoing;
mod peer;
mod sink;
mod source;

pub use framing::Framing;
pub use peer::TcpPeer;
