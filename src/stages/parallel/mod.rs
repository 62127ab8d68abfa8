//! Running copies of a stage side by side.

mod ordered;
mod replicas;
mod spread;

pub use replicas::Replicas;
