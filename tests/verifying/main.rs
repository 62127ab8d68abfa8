//! The loom model and the simulator, through the public API.

#[path = "../support/mod.rs"]
mod support;

mod alignment;
mod disk;
mod model;
mod model_contract;
mod simulation;
mod simulation_contract;
mod stores;

/// The message with which `test` panics.
fn failure_of(test: impl FnOnce() + std::panic::UnwindSafe) -> String {
    *std::panic::catch_unwind(test).expect_err("it passes").downcast().unwrap()
}
