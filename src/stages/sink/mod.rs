//! Stages that end a flow.

#[cfg(feature = "serde")]
mod commit;
mod count;
mod fold;

#[cfg(feature = "serde")]
pub use commit::{CommittingSink, Transactions};
