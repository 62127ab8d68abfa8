//! What the sources that listen for clients share: their port, and the room for connections.

mod admission;
mod port;
mod slot;

pub(crate) use admission::Admission;
pub(crate) use port::{Listener, Port};
pub(crate) use slot::{Activity, Client, ConnectionSlot, ConnectionSlots};
