//! Stages that tee a flow, or join several.
//!
//! A group of ports may change its size between two handler calls, so no stage here remembers it.

mod distribute;
mod distributor;
mod merge;
mod merger;
mod partition;
mod zip;

pub use distribute::Distribute;
pub use distributor::Outputs;
pub use merge::Merge;
pub use merger::Inputs;

/// Whose turn it is among a number of ports.
#[derive(Default)]
struct Turn(usize);

impl Turn {
    /// The first port from this turn on that is `eligible`.
    fn find(&self, ports: usize, eligible: impl Fn(usize) -> bool) -> Option<usize> {
        let start = self.0.min(ports);
        (start..ports).chain(0..start).find(|&port| eligible(port))
    }

    fn move_past(&mut self, port: usize) {
        self.0 = port + 1;
    }
}
