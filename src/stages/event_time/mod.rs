//! Assigning watermarks to items that come from several streams, each of them in order.
//!
//! A *stream* is a part of an *origin*: a file of a reader, a partition, a writer. The time of an item
//! is known only where it is needed, which may be below merges and replicas. So a [`Tagger`] behind
//! each origin marks its items with their stream and a *tick* of one clock, and sends the ticks as
//! watermarks. When a tick arrives, so have all the items before it, by whatever ways they went.
//! The [`Tracker`] then knows how far each stream has come, and goes by the least.
#![cfg_attr(not(feature = "config"), allow(dead_code, unused_imports))]

mod parts;
mod plan;
mod tagger;
mod tracker;
mod vigil;
mod watermarks;

pub(crate) use parts::{Mark, Parts};
pub(crate) use plan::{Origin, Plan, Timeline};
pub(crate) use tagger::{Tag, Tagger, Ticks};
pub(crate) use tracker::Tracker;
pub(crate) use vigil::{Vigil, pass_late};
pub use watermarks::Watermarks;
pub(crate) use watermarks::assign;
