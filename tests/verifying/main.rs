//! The loom model and the simulator, through the public API.

mod model_contract;
mod simulation_contract;
mod stores;
