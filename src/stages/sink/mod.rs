//! Stages that end a flow.

mod fold;
mod outcome;

pub use outcome::Outcome;
