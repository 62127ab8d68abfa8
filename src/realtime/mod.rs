//! Micro-batches with deadlines and CPU budgets. Needs the feature `realtime`.
//!
//! [`Flow::map_realtime`](crate::Flow::map_realtime) gathers items as [`Batching`] says, and
//! processes them on a [`Pool`] of threads that have a [`Schedule`] and a [`Server`]. An
//! [`Analysis`] derives the timeout and the batch size from a deadline. This is soft real time:
//! `docs/real-time.md` says what a stock kernel limits.

mod analysis;
mod batching;
mod budget;
mod collector;
mod job;
mod latency;
mod pool;
mod schedule;
mod server;
#[cfg(test)]
mod simulation;
mod stage;

pub use analysis::{Analysis, Infeasible, Plan};
pub use batching::{Batching, Overload, Timing};
pub use pool::Pool;
pub use server::Server;

pub use latency::Latency;
pub use schedule::Schedule;
