//! The command with all its connectors, against real servers on loopback.
#![cfg(unix)]

#[allow(dead_code, reason = "the other tests of the command use the rest")]
#[path = "../cli/kit.rs"]
mod kit;
#[allow(dead_code, reason = "the library's tests use the rest")]
#[path = "../../../tests/postgres/server.rs"]
mod postgres;
#[path = "../cli/queues.rs"]
mod queues;

mod http;
mod kafka;
mod parquet;
mod recipes;
mod support;
mod tls;
