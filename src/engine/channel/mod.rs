//! Pipes: packets, credit and waking.
//!
//! `loom-tests` compiles this folder as it stands, so it may use `crate::sync` and std alone.

mod budget;
mod credit;
mod cycle;
mod inlet;
mod input_queue;
mod intake;
mod mailbox;
mod overflow;
mod packet;
mod pipe;
mod policy;
mod reader;
mod sampling;
mod signal_log;
mod splice;
mod staging;
mod tally;
mod waiter;
mod waker;
mod writer;

pub(crate) use budget::ByteBudget;
pub(crate) use credit::{Credit, SIGNAL_LIMIT};
pub(crate) use cycle::{Cycle, Membership};
pub(crate) use inlet::{AnyInlet, Inlet, Refusal};
pub(crate) use input_queue::InputQueue;
pub(crate) use intake::{Intake, ReadEvent, ReadObserver};
pub(crate) use mailbox::Mailbox;
pub use overflow::Overflow;
pub use packet::Packed;
pub(crate) use packet::{Envelope, Origin, Ready, Silence};
pub(crate) use pipe::{Pipe, PipeRef, Sampler};
pub(crate) use reader::{Head, Reader};
pub(crate) use signal_log::SignalLog;
pub(crate) use splice::{Message, Move, Moved, Splice};
pub(crate) use waiter::Waiter;
pub(crate) use waker::StageWaker;
pub(crate) use writer::Writer;
