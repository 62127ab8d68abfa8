//! Pipes: packets, credit and waking.
//!
//! `loom-tests` compiles this folder as it stands, so it may use `crate::sync` and std alone.

mod bell;
mod budget;
mod credit;
mod cycle;
mod inlet;
mod intake;
mod mailbox;
mod packet;
mod pipe;
mod policy;
mod reader;
mod sampling;
mod socket;
mod splice;
mod tally;
mod waiter;
mod writer;

pub(crate) use bell::Bell;
pub(crate) use budget::ByteBudget;
pub(crate) use credit::{Credit, SIGNAL_LIMIT};
pub(crate) use cycle::{Cycle, Membership};
pub(crate) use inlet::{AnyInlet, Inlet, Refusal};
pub(crate) use intake::{Intake, Sighting, Witness};
pub(crate) use mailbox::Mailbox;
pub(crate) use packet::{Envelope, Origin, Ready};
pub(crate) use pipe::{Pipe, PipeRef};
pub use policy::Overflow;
pub(crate) use reader::{Head, Reader};
pub(crate) use sampling::Sampler;
pub(crate) use socket::Socket;
pub(crate) use splice::{Cargo, Letter, Move, Splice};
pub(crate) use waiter::Waiter;
pub(crate) use writer::Writer;
