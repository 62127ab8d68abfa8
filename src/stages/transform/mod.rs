//! Stages with one input and one output that need no clock.

mod flat_map;
mod map;
mod take;
