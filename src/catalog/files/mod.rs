//! The stage types that read and write files, and those that convert their values.

mod archive;
mod follow;
mod followed_text;
mod mentions;
#[cfg(feature = "parquet")]
mod parquet;
mod parser;
mod pieces;
mod pool;
mod read;
mod reader;
mod values;
mod write;

#[cfg(feature = "optimize")]
pub(crate) use {mentions::field_names, read::ReadCsv};

use crate::config::Registry;

pub(super) fn register(registry: &mut Registry) {
    read::register(registry);
    write::register(registry);
    #[cfg(feature = "parquet")]
    parquet::register(registry);
    values::register(registry);
}
