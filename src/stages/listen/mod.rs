//! What the sources that listen for clients share: their port, their guard, and the room for connections.

mod admission;
mod port;
mod slot;
mod socket;

pub(crate) use admission::Admission;
pub(crate) use port::{Listener, Port};
pub(crate) use slot::{Activity, Client, ConnectionSlot, ConnectionSlots};
#[cfg(feature = "tcp")]
pub(crate) use socket::Credentials;
pub(crate) use socket::{Guard, Socket};
