//! Where a line came from, and what can be wrong with it.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

/// A line of a file, counted from 1.
pub struct Place {
    pub file: Arc<Path>,
    pub line: u64,
}

/// A line that was skipped, and why.
pub struct Damage {
    pub place: Place,
    pub problem: Problem,
}

pub enum Problem {
    TooLong { limit: usize },
    NotUtf8,
    ControlCharacter(char),
    Missing(&'static str),
    NotANumber(&'static str, String),
    OutOfRange(&'static str, i64),
    ImpossibleDepth { eoi: u32, ess: u32 },
    UnknownKind(String),
    NotAMapping,
    Duplicate(String),
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Place { file, line } = &self.place;
        write!(f, "{}:{line}: skipped: {}", file.display(), self.problem)
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooLong { limit } => write!(f, "longer than {limit} bytes"),
            Self::NotUtf8 => write!(f, "not UTF-8"),
            Self::ControlCharacter(c) => write!(f, "holds the control character {c:?}"),
            Self::Missing(field) => write!(f, "too few fields: no {field}"),
            Self::NotANumber(field, text) => {
                write!(f, "{field} `{text:.40}` is not a 64-bit integer")
            }
            Self::OutOfRange(field, value) => write!(f, "{field} {value} is out of range"),
            Self::ImpossibleDepth { eoi, ess } => write!(f, "eoi {eoi} cannot have ess {ess}"),
            Self::UnknownKind(key) => write!(f, "`{key:.40}` is not in kieker.map"),
            Self::NotAMapping => write!(f, "expected `$N=<record class>`"),
            Self::Duplicate(what) => write!(f, "duplicate {what}"),
        }
    }
}
