//! Shared variables, in one process and through the stores that need no server.

#[macro_use]
#[path = "../support/mod.rs"]
mod support;

mod binding;
mod descriptions;
mod protocols;
mod types;
