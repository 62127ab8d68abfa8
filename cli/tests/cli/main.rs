//! Drives the `teejoin` binary as a user would.
#![cfg(unix)]

mod cases;
mod describing;
mod examples;
mod kit;
mod looking;
mod optimizing;
mod running;
mod watching;
