//! The stock stages and the test kit, tested through the public API.

#[macro_use]
#[path = "../support/mod.rs"]
mod support;
#[path = "../support/connectors.rs"]
mod connectors;

mod calls;
mod codec;
mod combined;
mod files;
mod joins;
mod kit;
mod options;
mod parallel;
mod route;
mod service;
mod side_ports;
mod tcp;
mod time;
mod transform;
mod undelivered;
mod window;
