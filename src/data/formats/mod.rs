//! Between the bytes of files and records. Nothing here knows of stages.
//!
//! Reading goes: [`TextInput`] gives blocks of text, a [`Decoder`] cuts them into lines, and a
//! [`Format`] makes records of those. Where the blocks end never changes a record. Once the first
//! lines have settled the format, a [`RowReader`] can read any ordinary line by itself.

mod csv;
mod digits;
mod encode;
mod events;
mod formulas;
mod input;
mod items;
mod json;
mod keep;
mod lines;
mod numbers;
#[cfg(feature = "parquet")]
pub(crate) mod parquet;
mod rows;
mod spellings;
mod time_writer;
pub(crate) mod times;
mod types;
mod zstd;

pub(crate) use csv::{Csv, CsvOptions, KnownNames, NO_SIGN, Sums, TotalRow};
pub(crate) use encode::{
    CsvEncoder, CsvStyle, JsonEncoder, copy_json, encode_line, make_printable, plain_text,
};
pub(crate) use events::EventJoiner;
pub(crate) use input::{TextInput, encoding_named, expand, is_a_pattern, matches, transcode};
pub(crate) use json::JsonLines;
pub(crate) use lines::{Decoder, Format, Lines, PlainLines, Rows, Run};
pub(crate) use numbers::DecimalMark;
pub(crate) use rows::{Batch, RowReader, Wanted};
pub(crate) use time_writer::TimeWriter;
pub(crate) use types::{Converter, Kind, Spelling};

/// A value for a message: in backticks, on one line, and cut short.
pub(crate) fn quote(text: &str) -> String {
    const SHOWN: usize = 60;
    let end = text.char_indices().nth(SHOWN).map_or(text.len(), |(end, _)| end);
    let more = if end < text.len() { "…" } else { "" };
    format!("`{}{more}`", text[..end].replace(char::is_control, "\u{fffd}"))
}

/// Names for a message.
fn list(names: &[impl AsRef<str>]) -> String {
    const SHOWN: usize = 20;
    let shown: Vec<_> = names.iter().take(SHOWN).map(|name| quote(name.as_ref())).collect();
    shown.join(", ") + if names.len() > SHOWN { " and more" } else { "" }
}
pub(crate) use encode::PARTIAL;
