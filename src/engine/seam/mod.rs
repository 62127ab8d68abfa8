//! The one way by which tasks, time, chance and files reach the engine and the stock stages.
//!
//! It leads to tokio and the system, unless an [`Executor`] has been installed on the thread. The
//! simulator and the loom model are such executors, and each runs all of its tasks on one thread.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "this is the seam")]

mod chance;
pub(crate) mod disk;
mod executor;
pub mod fs;
mod tasks;
mod time;

pub use chance::{HashMap, HashSet, HashState, random};
pub use executor::is_simulated;
pub(crate) use executor::{
    Choice, Point, TaskKind, choose, hand_over, interleave, is_substituted, reach, with_executor,
};
#[allow(unused_imports, reason = "only the test kit installs an executor")]
pub(crate) use executor::{Executor, Report, install, stand_in};
pub use tasks::{JoinError, JoinHandle, cores, panic_text, spawn, spawn_blocking, workers};
pub(crate) use tasks::{Runtime, give_way, spawn_as};
pub use time::system_time;
pub(crate) use time::{Epoch, has_timers, now, pause, timeout, timeout_at};
