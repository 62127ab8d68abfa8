//! Drives the `teejoin` binary as a user would.
#![cfg(unix)]

mod building;
mod cases;
mod describing;
mod examples;
mod kit;
mod looking;
mod optimizing;
mod random_scripts;
mod running;
mod watching;
