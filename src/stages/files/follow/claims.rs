//! Which log has which file, so that a rotation that matches the glob too is read only once.

use std::io;
use std::sync::Arc;

use super::content::{Content, Stamp};
use super::fingerprint::{Fingerprint, Match};
use super::position::{Kind, KnownFile};
use crate::extend::HashMap;
use crate::sync::Mutex;

/// Tells the logs of one follower apart.
pub(super) type LogId = u32;

#[derive(Clone, Default)]
pub(super) struct Claims(Arc<Mutex<Table>>);

#[derive(Default)]
struct Table {
    by_inode: HashMap<u64, Vec<(LogId, Stamp, Fingerprint)>>,
    inodes: HashMap<LogId, Vec<u64>>,
}

impl Claims {
    /// Replaces all that a log has claimed.
    pub fn set<'a>(&self, log: LogId, files: impl Iterator<Item = &'a KnownFile>) {
        let Table { by_inode, inodes } = &mut *self.0.lock();
        for inode in inodes.remove(&log).unwrap_or_default() {
            let others = by_inode.remove(&inode).into_iter().flatten().filter(|it| it.0 != log);
            by_inode.extend(Some((inode, Vec::from_iter(others))).filter(|it| !it.1.is_empty()));
        }
        for KnownFile { stamp, seen, .. } in files.filter(|file| file.kind != Kind::Earlier) {
            by_inode.entry(stamp.inode).or_default().push((log, *stamp, seen.clone()));
            inodes.entry(log).or_default().push(stamp.inode);
        }
    }

    /// Whether a log other than `asking` has this file.
    pub fn is_taken(
        &self,
        asking: LogId,
        stamp: &Stamp,
        open: impl FnOnce() -> io::Result<Content>,
    ) -> bool {
        let table = self.0.lock();
        let claims = table.by_inode.get(&stamp.inode).into_iter().flatten();
        let mut claims = claims.filter(|(_, claimed, _)| claimed.is_same_file(stamp));
        if claims.clone().any(|(log, ..)| *log == asking) {
            return false;
        }
        // Where the system keeps no time of birth, only the content shows an inode that is used again.
        claims.next().is_some_and(|(_, _, seen)| {
            let compared = || open().and_then(|mut content| seen.compare(&mut content));
            stamp.created.is_some() || !matches!(compared(), Ok(Match::Unlike))
        })
    }
}
