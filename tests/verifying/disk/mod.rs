//! The simulated disk, and the stock stages on it.
#![cfg(unix)]

mod appending;
mod faults;
mod following;
mod replacing;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};

use teejoin::testing::simulate;
use teejoin::testing::simulation::{disk_path, fail_disk, limit_disk, random};

/// `DISK_SEEDS` asks for a longer search.
fn seeds(usual: u64) -> Range<u64> {
    0..std::env::var("DISK_SEEDS").map_or(usual, |count| count.parse().unwrap())
}

/// All that `test` gives under some seed.
fn outcomes<T: Ord>(seeds: Range<u64>, test: impl AsyncFn() -> T) -> BTreeSet<T> {
    let all = RefCell::new(BTreeSet::new());
    simulate(seeds, async || {
        let outcome = test().await;
        all.borrow_mut().insert(outcome);
    });
    all.into_inner()
}

fn at(name: &str) -> PathBuf {
    disk_path().join(name)
}

/// It goes round the simulation, so it cannot fail.
fn text(path: impl AsRef<Path>) -> Option<String> {
    std::fs::read(path).ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

/// Leaves the disk sound, or makes it fail, or gives it less than `most` bytes.
fn any_trouble(most: u64) {
    no_trouble();
    match random(0..4) {
        0 => {}
        1 => limit_disk(random(0..most)),
        _ => fail_disk(0.002 * random(1..15) as f64),
    }
}

fn no_trouble() {
    fail_disk(0.0);
    limit_disk(None);
}
