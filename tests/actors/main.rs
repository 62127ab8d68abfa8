//! Addresses, tasks, supervision, a stage for each key, and what a shutdown gives back.

mod addresses;
mod checkpoints;
mod contract;
mod keys;
mod supervision;
mod tasks;
mod undelivered;

use std::time::Duration;

const SECOND: Duration = Duration::from_secs(1);

/// Lets everything that can happen do so.
async fn settle() {
    tokio::time::sleep(SECOND).await;
}
