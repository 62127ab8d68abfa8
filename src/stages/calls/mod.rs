//! Stages that make overlapping calls. All of them are built on `overlap`.

mod attempts;
mod dead_letter;
mod fallible;
mod in_flight;
mod map_async;
mod options;
mod overlap;
mod slots;
#[cfg(feature = "tower")]
mod tower;

pub use crate::DeadLetter;
pub use options::Calls;
pub(crate) use overlap::Order;
pub(super) use slots::Slots;
