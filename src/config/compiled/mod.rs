//! What the programs that `teejoin build` writes stand on.
//!
//! Such a program wires a [`Pipeline`](crate::Pipeline) in Rust. [`Stages`] gives it each stage with
//! the settings that its file has, and takes its scripts as functions. Those only ever guess: a
//! function that gives `None`, and a record that does not fit its struct, fall back on the file's
//! script. `docs/optimizing.md` is the manual.

mod row;
mod stages;

pub use row::{FieldType, Fields, Row};
pub use stages::{Ports, Stages};
pub use teejoin_macros::Fields;

#[doc(hidden)]
pub use crate::data::formats::Cells as __Cells;
pub use crate::script::{Compiled, Frame, Name, ops};
