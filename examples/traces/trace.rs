//! A call tree, stored flat so that comparing, printing and dropping it never recurse.

use std::fmt;
use std::sync::Arc;

/// Deeper calls show their depth as a number, so that a log cannot ask for endless spaces.
const DEEPEST_INDENT: usize = 32;

/// Traces are equal when their calls, nesting and hosts are. Ids and times play no part.
#[derive(PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Trace {
    /// In order of entry.
    pub calls: Vec<Call>,
    pub complete: bool,
}

#[derive(PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Call {
    pub depth: usize,
    pub operation: String,
    pub host: Arc<str>,
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { depth, operation, host } = self;
        write!(f, "{:1$}", "", 2 * DEEPEST_INDENT.min(*depth))?;
        if *depth > DEEPEST_INDENT {
            write!(f, "(depth {depth}) ")?;
        }
        write!(f, "{operation} @ {host}")
    }
}
