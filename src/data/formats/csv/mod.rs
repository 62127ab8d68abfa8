//! Records from the lines of a CSV file.
//!
//! The first lines settle the layout and the table. From then on a row is read by itself, but for
//! a last row of totals.

mod body;
mod cells;
mod columns;
mod header;
mod index;
mod layout;
mod options;
mod reader;
mod table;
mod totals;

pub(crate) use cells::NO_SIGN;
pub(crate) use header::KnownNames;
pub(crate) use options::CsvOptions;
pub(crate) use reader::Csv;
pub(crate) use totals::{Sums, TotalRow};
