//! The system's advisory locks, which it releases however a process ends.

use std::fs::TryLockError;
use std::ops::Deref;
use std::path::Path;
use std::time::Duration;

use crate::extend::fs::File;
use crate::extend::is_simulated;

/// An open file that no other holder has, as far as its file system can tell.
pub(crate) struct Locked {
    file: File,
    /// False where there are no locks.
    pub is_sure: bool,
}

impl Locked {
    /// `None` if another has it.
    pub fn new(file: File) -> Option<Self> {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => None,
            locked => Some(Self { file, is_sure: locked.is_ok() }),
        }
    }

    /// For a file that others read, which a lock on Windows would keep them from.
    pub fn for_writing(file: File) -> Option<Self> {
        if cfg!(unix) { Self::new(file) } else { Some(Self { file, is_sure: false }) }
    }

    /// Lets runs look at a directory in turn, so that of two which start together one wins. Some
    /// other program may keep this lock for good, so it is not waited for long.
    pub fn directory(path: &Path) -> Option<Self> {
        for _ in 0..500 {
            if let Some(locked) = Self::new(File::open(path).ok()?) {
                return Some(locked);
            }
            // Its holder could not go on meanwhile.
            if is_simulated() {
                break;
            }
            #[allow(clippy::disallowed_methods, reason = "no simulation comes here")]
            std::thread::sleep(Duration::from_millis(2));
        }
        None
    }
}

impl Deref for Locked {
    type Target = File;

    fn deref(&self) -> &File {
        &self.file
    }
}

/// Closing is not enough while another thread starts a process, which has a copy for a moment.
impl Drop for Locked {
    fn drop(&mut self) {
        let _ = self.file.unlock();
    }
}
