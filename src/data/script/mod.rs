//! Rhai scripts on records.
//!
//! Rhai, as `engine` sets it up, defines what a script means. The common subset is also lowered to
//! the tree in `ir`, which runs directly on records. That path has no errors of its own: when it
//! meets a fault or an unusual pair of kinds it undoes its writes and Rhai runs the record. So the
//! two can differ only where the tree gives an answer, and `tests` holds them together there.
#![cfg_attr(not(feature = "config"), allow(dead_code))]

#[cfg(feature = "config")]
mod chain;
mod check;
mod comparing;
mod convert;
mod decimals;
mod digits;
mod engine;
mod error;
mod evaluate;
mod execute;
mod frame;
mod in_place;
pub(crate) mod ir;
mod kind;
mod library;
mod limits;
mod lists;
mod lower;
mod operations;
#[cfg(feature = "config")]
pub mod ops;
#[cfg(feature = "config")]
mod patterns;
mod record_type;
mod runner;
#[cfg(test)]
mod tests;
mod time_limit;
#[cfg(feature = "config")]
mod times;
mod usage;
mod variables;

pub(crate) use self::error::ScriptError;
#[cfg_attr(not(feature = "config"), allow(unused_imports))]
pub use self::frame::{Compiled, Frame, Name};
pub use self::kind::Kind;
#[cfg_attr(not(feature = "config"), allow(unused_imports))]
pub(crate) use self::{ir::Variables, runner::Script};
