//! Stages that make overlapping async calls.

mod map_async;
