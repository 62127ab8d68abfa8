//! How `top`, `tap` and `var` reach a run: lines of JSON over a Unix socket that only its user can open.
//!
//! The run greets each connection. The client then sends one request, and reads the replies.

mod client;
mod directory;
mod server;

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::metrics::Metrics;
pub use client::Connection;
pub use server::Server;

/// Of the requests and replies. The greeting is the same in every version.
const VERSION: u32 = 1;

#[derive(Deserialize, Serialize)]
pub struct Greeting {
    version: u32,
    pub pid: u32,
    pub file: String,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    #[serde(rename = "figures")]
    Metrics {
        every: Duration,
    },
    Tap {
        output: String,
        every: Duration,
    },
    Variables,
    /// The value is JSON.
    SetVariable {
        name: String,
        value: String,
    },
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    #[serde(rename = "figures")]
    Metrics(Metrics),
    /// As JSON.
    Record(String),
    Refused(String),
}

/// The name by which both sides know a pipeline file.
fn full_name(path: &std::path::Path) -> String {
    let full = path.canonicalize().or_else(|_| std::path::absolute(path));
    full.unwrap_or_else(|_| PathBuf::from(path)).display().to_string()
}
