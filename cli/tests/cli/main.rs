//! Drives the `teejoin` binary as a user would.
#![cfg(unix)]

mod building;
mod cases;
mod describing;
mod escaping;
mod examples;
mod kit;
mod looking;
#[cfg(feature = "studio")]
mod manual;
mod optimizing;
mod publishing;
mod random_scripts;
mod released;
mod running;
mod seeds;
#[cfg(feature = "http")]
mod serving;
mod state;
mod watching;
