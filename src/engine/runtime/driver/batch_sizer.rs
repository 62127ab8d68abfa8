//! How many items the next slice may hold.

use crate::engine::seam::{self, Choice};
use std::time::Duration;

/// What a slice aims at, and how long a task runs before it lets other tasks have the worker.
pub(in crate::engine::runtime) const SLICE: Duration = Duration::from_micros(100);
/// Bounds a slice's buffers when pipes are very large.
const MOST: usize = 1 << 14;
/// A pipeful that takes longer than this is handled in halves, so that the producer can refill one
/// half meanwhile.
const OVERLAP_NANOS: u64 = 20_000;

pub(super) struct BatchSizer {
    quota: usize,
    /// The stage's busy time at the end of the last slice.
    busy_nanos: u64,
}

impl BatchSizer {
    /// Starts at one item, since nothing is known of their cost.
    pub fn new() -> Self {
        Self { quota: 1, busy_nanos: 0 }
    }

    pub fn quota(&self) -> usize {
        self.quota
    }

    /// Learns from a slice of `items`, at most `capacity`, after which the busy time is `busy_nanos`.
    pub fn learn(&mut self, items: usize, capacity: usize, busy_nanos: u64) {
        if let Some(quota) = seam::choose(Choice::Slice) {
            self.quota = quota.min(capacity).max(1);
            return;
        }
        let spent = (busy_nanos - std::mem::replace(&mut self.busy_nanos, busy_nanos)).max(1);
        if items == 0 {
            return;
        }
        let fitting = items as u64 * SLICE.as_nanos() as u64 / spent;
        let capacity = capacity.min(MOST);
        let slow = spent.saturating_mul(capacity as u64) > OVERLAP_NANOS * items as u64;
        let pipeful = if slow { capacity / 2 } else { capacity };
        // Growing by steps keeps a few cheap items from licensing a thousand dear ones.
        self.quota = self.quota.max(items * 4).min(pipeful).min(fitting as usize).max(1);
    }
}
