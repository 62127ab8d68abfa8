//! What a stage type is, what it is given to build with, and the list of those that a file can name.

pub(crate) mod blocks;
pub(crate) mod build;
mod derived;
pub(crate) mod each;
pub(crate) mod effects;
pub(crate) mod footprint;
pub(crate) mod key_share;
pub(crate) mod known_fields;
pub(crate) mod options;
pub(crate) mod resources;
mod schema;
pub(crate) mod stage_type;
pub(crate) mod types;
