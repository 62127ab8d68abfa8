//! YAML as a tree that knows where each part stands in the text.

mod de;
mod emit;
mod fill;
mod node;
mod parse;
mod patch;

pub(super) use de::{VERBATIM, take_verbatim_span};
pub(super) use emit::key;
pub(super) use fill::Scope;
pub(super) use node::{Entry, Kind, Node, Source, Span};
pub(super) use parse::{MOST_BYTES, parse};
pub(super) use patch::patch;
