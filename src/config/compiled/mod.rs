//! What the programs that `teejoin build` writes stand on.
//!
//! Such a program wires a [`Pipeline`](crate::Pipeline) in Rust. [`Stages`] gives it each stage with
//! the settings that its file has, and takes its scripts as functions. Those only ever guess: one
//! that gives `None` falls back on the file's script. `docs/optimizing.md` is the manual.

mod stages;

pub use stages::{Ports, Stages};

pub use crate::script::{Compiled, Frame, Name, ops};
