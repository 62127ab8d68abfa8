//! What stages keep their state in, and its encoding with serde.

#[cfg(feature = "serde")]
mod encoding;
#[cfg(feature = "serde")]
mod fields;
mod linked;
mod map;
mod stable_hash;

#[cfg(feature = "serde")]
pub use fields::{FieldReader, FieldWriter, StateField};
pub use map::StateMap;
pub use stable_hash::stable_hash;
