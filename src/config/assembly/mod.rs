//! From a file to a graph. Loading is the same as an edit of an empty pipeline.
//!
//! The file is flattened to a `Spec`. `Prepared` reads each stage's settings, and connects. Then
//! `assemble` builds each stage as a `Unit` of nodes, resolves the links, and wires the ports.

mod absorb;
mod alarm;
mod assemble;
mod configure;
pub(crate) mod files;
mod flatten;
mod hubs;
mod links;
pub(crate) mod prepared;
mod prune;
mod replicas;
pub(crate) mod spec;
pub(crate) mod stage;
pub(crate) mod unit;
