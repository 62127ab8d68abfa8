//! YAML as a tree that knows where each part stands in the text.

mod de;
mod emit;
mod fill;
mod node;
mod parse;
mod patch;

pub(crate) use de::{VERBATIM, take_verbatim_span};
pub(crate) use emit::key;
pub(crate) use fill::Scope;
pub(crate) use node::{Entry, Kind, Node};
pub(crate) use parse::{MOST_BYTES, parse};
pub(crate) use patch::patch;

pub(crate) use super::span::{Source, Span};
