//! The rule that releases a batch. It reads no clock, so a simulation can drive it.

use std::ops::Add;
use std::time::Duration;

pub(super) struct Collector<T, Time> {
    size: usize,
    timeout: Duration,
    items: Vec<T>,
    due: Option<Time>,
}

impl<T, Time: Copy + Ord + Add<Duration, Output = Time>> Collector<T, Time> {
    pub fn new(size: usize, timeout: Duration) -> Self {
        Self { size, timeout: timeout.min(super::server::LONGEST), items: Vec::new(), due: None }
    }

    /// Says whether the batch is now full.
    pub fn push(&mut self, item: T, arrival: Time) -> bool {
        let due = arrival + self.timeout;
        self.due = Some(self.due.map_or(due, |earlier| earlier.min(due)));
        self.items.push(item);
        self.items.len() >= self.size
    }

    /// The timeout after the earliest arrival.
    pub fn due(&self) -> Option<Time> {
        self.due
    }

    pub fn release(&mut self) -> Vec<T> {
        self.due = None;
        std::mem::take(&mut self.items)
    }
}
