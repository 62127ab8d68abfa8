//! The directory of a user's sockets.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::PathBuf;

/// Makes it if need be. It may be in a shared place, so one that others can use is refused.
pub fn open() -> io::Result<PathBuf> {
    let user = rustix::process::geteuid().as_raw();
    let runtime = std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from);
    let parent = runtime.filter(|path| path.is_absolute()).unwrap_or_else(std::env::temp_dir);
    let path = parent.join(format!("teejoin-{user}"));
    let made = DirBuilder::new().mode(0o700).create(&path);
    let why = match made.err().filter(|error| error.kind() != io::ErrorKind::AlreadyExists) {
        Some(error) => format!("cannot be made: {error}"),
        None => match path.symlink_metadata()? {
            found if found.is_dir() && found.uid() == user && found.mode() & 0o077 == 0 => {
                return Ok(path);
            }
            _ => "is not a directory of yours with the mode 0700".to_owned(),
        },
    };
    Err(io::Error::other(format!("`{}` {why}", path.display())))
}
