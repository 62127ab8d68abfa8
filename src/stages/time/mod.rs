//! Stages that depend on the clock.

mod batch;
