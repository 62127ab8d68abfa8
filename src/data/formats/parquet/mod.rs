//! Parquet, on the `parquet` crate's columns. All of it blocks.
//!
//! A file's types are fixed before its first row, but records bring theirs as they come. So a
//! [`Table`] first widens its [`schema`] and packs each record, and [`shred`]s them all in the end.
//! Reading [`assemble`]s records of the columns' [`cells`].

mod assemble;
mod cells;
mod schema;
mod shred;

pub(crate) use assemble::Reader;
pub(crate) use shred::{Codec, Table};
