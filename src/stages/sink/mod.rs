//! Stages that end a flow.

mod count;
mod fold;
