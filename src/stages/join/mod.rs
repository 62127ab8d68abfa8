//! Stages that pair the items of two flows by key. They take no hold for what they keep.

mod items;
mod lookup;
mod waiting;
mod within;
mod within_stage;

pub use lookup::LookupJoin;
#[cfg(feature = "config")]
pub(crate) use lookup::LookupTable;
pub use within::JoinWithin;
