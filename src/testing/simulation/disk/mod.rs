//! A disk that can fail, fill up, tear a write, and lose what was not synced.
//!
//! Its files are real, so that whatever reads them works as ever. The [`device`] decides what fails,
//! and the [`journal`] knows how to undo each change that is not durable.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "it is behind the seam")]

mod device;
mod journal;

use std::path::PathBuf;

use super::scheduler::Scheduler;
pub(super) use device::Device;

#[track_caller]
fn with_device<R>(call: impl FnOnce(&Device) -> R) -> R {
    let new = || Device::new().expect("a simulated disk needs a temporary folder");
    call(Scheduler::current().disk.get_or_init(new))
}

/// The folder of the simulation's disk: empty at first, and removed afterwards. Only on Unix.
///
/// Faults reach only what the stock stages, or others that use [`extend::fs`](crate::extend::fs), do
/// within it. What is written there by other means is durable at once. The path differs between runs,
/// but is padded to 200 bytes, so that a file which holds it has one size on every machine.
///
/// Until a test asks for more, only a [crash](super::crash_during) loses data. The seed then decides
/// how much is lost of what crashed processes had not synced: of each file, the writes from some byte
/// on, which may leave zeros; of the names in directories, any changes that no surviving one needs.
///
/// ```
/// use teejoin::prelude::*;
/// use teejoin::testing::simulation::{crash_during, disk_path, fail_disk, simulate};
///
/// simulate(0..50, async || {
///     let path = disk_path().join("numbers.txt");
///     std::fs::write(&path, "old\n").unwrap();
///     fail_disk(0.02);
///     let p = Pipeline::new();
///     p.iter(1..=3).write_lines(&path);
///     crash_during(p.run()).await;
///     let text = std::fs::read_to_string(&path).unwrap();
///     assert!(text == "old\n" || text == "1\n2\n3\n");
/// });
/// ```
///
/// # Panics
///
/// Outside a simulation, or if no temporary folder can be made.
#[track_caller]
pub fn disk_path() -> PathBuf {
    with_device(|device| device.root.clone())
}

/// From now on, each operation on the [disk](disk_path) fails with this chance: opening, listing,
/// reading, writing, syncing, and changing names. One that fails changes nothing. Writes may be short.
///
/// # Panics
///
/// If `chance` is not from 0 to 1, or outside a simulation.
#[track_caller]
pub fn fail_disk(chance: f64) {
    assert!((0.0..=1.0).contains(&chance), "a chance is from 0 to 1, not {chance}");
    with_device(|device| device.failure_rate.set(chance));
}

/// Limits the size of all the files on the [disk](disk_path) together, or lifts the limit. A write
/// takes what fits, and the next one fails.
///
/// # Panics
///
/// Outside a simulation.
#[track_caller]
pub fn limit_disk(bytes: impl Into<Option<u64>>) {
    with_device(|device| device.capacity.set(bytes.into().unwrap_or(u64::MAX)));
}

/// Loses some or all of what is not synced on the [disk](disk_path), whoever wrote it. Call it between
/// runs, to find out whether a success was durable.
///
/// # Panics
///
/// Outside a simulation.
#[track_caller]
pub fn cut_power() {
    with_device(|device| device.lose_unsynced(&|_| true));
}
