//! From a file to a graph. Loading is the same as an edit of an empty pipeline.
//!
//! The file is flattened to a `Spec`. `Prepared` reads each stage's settings. Then `assemble` builds
//! each stage as a `Unit` of nodes, resolves the links, and wires the ports. Only once that has
//! been validated does `connect_in` reach outside, and put the real things in place of stand-ins.

mod absorb;
mod alarm;
pub(crate) mod assemble;
mod configure;
mod files;
mod flatten;
mod flows;
mod guarantees;
mod hubs;
mod links;
mod origins;
pub(crate) mod prepared;
mod prune;
mod replicas;
mod saving;
pub(crate) mod spec;
pub(crate) mod stage;
pub(crate) mod unit;
