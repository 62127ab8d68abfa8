//! Stages that read and write files and the standard streams. None of them touches a file on a
//! tokio worker.

pub(crate) mod blocks;
mod destination;
mod directory;
pub(crate) mod encoder;
pub(crate) mod follow;
mod format;
pub(crate) mod gzip;
mod line;
pub(crate) mod outputs;
pub(crate) mod place;
mod read;
mod sink;
mod split;
pub(crate) mod stdin;
mod walk;
mod write;

use std::fmt::Display;
use std::io;
use std::path::Path;

pub use destination::Destination;
pub use directory::{Directory, FileOrder};
pub use follow::Follow;
pub use line::{Line, LineOptions};

use crate::StageResult;

/// The most that one read takes.
const BLOCK: usize = 64 * 1024;
/// Blocks are large, so few of them wait in a pipe.
const BLOCKS_IN_PIPE: usize = 16;

/// Says what could not be done to what, and keeps the error's kind.
pub(crate) fn cannot(verb: &str, what: impl Display, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot {verb} {what}: {error}"))
}

/// For `on_validate`: an empty path, as an unset variable gives, names no file and never will.
fn not_empty(path: &Path) -> StageResult {
    if path.as_os_str().is_empty() { Err("`path` must not be empty".into()) } else { Ok(()) }
}
