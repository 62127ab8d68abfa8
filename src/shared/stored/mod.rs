//! A variable in a store: every process applies one log of operations, per group, to its own copy.
//!
//! The store orders and replicates the log, so there is no consensus here. The protocols differ
//! only in what a call waits for.

mod common;
mod deploy;
mod follower;
mod group;
mod open;
mod protocols;
mod wire;
mod writer;

pub(super) use open::open;
