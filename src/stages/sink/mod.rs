//! Stages that end a flow.

mod count;
mod fold;
mod outcome;

pub use outcome::Outcome;
