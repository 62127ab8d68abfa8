//! Drives the `teejoin` binary as a user would.
#![cfg(unix)]

mod archives;
mod building;
mod cases;
mod describing;
mod escaping;
mod examples;
mod kit;
mod looking;
#[cfg(feature = "studio")]
mod manual;
mod one_liners;
mod operating;
mod optimizing;
mod publishing;
mod queues;
mod random_scripts;
mod released;
mod running;
mod seeds;
#[cfg(feature = "http")]
mod serving;
mod state;
mod watching;
