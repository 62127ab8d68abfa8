//! Running copies of a stage side by side.

mod ordered;
mod replicas;
mod spread;

#[cfg(feature = "config")]
pub(crate) use ordered::Turn;
pub use replicas::Replicas;
#[cfg(feature = "config")]
pub(crate) use replicas::Share;
