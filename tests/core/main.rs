//! The core, tested through its public API. Each file covers one behaviour.

#[macro_use]
#[path = "../support/mod.rs"]
mod support;

mod auto_traits;
mod backpressure;
mod closing;
mod contract;
mod deadlock;
mod edges;
mod extending;
mod failure;
mod feeds;
mod fusion;
mod lifecycle;
mod loops;
mod ports;
mod scheduling;
mod shutdown;
mod signals;
mod timers;
mod validation;
mod wiring;
