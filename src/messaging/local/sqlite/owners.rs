//! Telling which of the stores that opened a file are still alive.
//!
//! Each holds a lock on an empty file of its own, which the system releases however the process
//! ends. So a dead consumer's messages return at once, and a slow one's are never taken from it.
//! The locks are SQLite's, which also work between two stores in one process.

use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::{Connection, OpenFlags};

use super::file::{self, OrStoreError, transaction};
use super::rows::Rows;
use crate::messaging::error::Result;
use crate::messaging::local::rules;

pub(super) struct Owner {
    pub id: i64,
    /// Canonical, so that every process looks for the locks in one place.
    pub store: PathBuf,
    lock: Connection,
}

fn lock_path(store: &Path, owner: i64) -> PathBuf {
    let mut path = store.as_os_str().to_owned();
    path.push(format!("-lock{owner}"));
    path.into()
}

impl Owner {
    /// The lock is held before the row can be seen.
    pub fn enrol(db: &Connection, store: PathBuf) -> Result<Self> {
        transaction(db, || {
            file::upgrade(db, || {
                let owners = Rows { db, owner: 0 }.column("SELECT id FROM owners", [])?;
                Ok(owners.into_iter().all(|owner| is_dead(&lock_path(&store, owner))))
            })?;
            db.execute("INSERT INTO owners DEFAULT VALUES", []).or_store_error()?;
            let id = db.last_insert_rowid();
            let lock = Connection::open(lock_path(&store, id)).or_store_error()?;
            lock.execute_batch("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE").or_store_error()?;
            Ok(Self { id, store, lock })
        })
    }

    /// Detaches the readers of stores that are gone, and says whether there were such stores.
    pub fn clear_the_dead(&self, db: &Connection) -> Result<bool> {
        let mut rows = Rows { db, owner: self.id };
        let mut dead: Vec<i64> = rows.column("SELECT id FROM owners WHERE id <> ?", [self.id])?;
        dead.retain(|&owner| is_dead(&lock_path(&self.store, owner)));
        dead.iter().try_for_each(|&owner| dismiss(&mut rows, &self.store, owner))?;
        Ok(!dead.is_empty())
    }

    pub fn leave(self, db: &Connection) -> Result<()> {
        drop(self.lock);
        dismiss(&mut Rows { db, owner: self.id }, &self.store, self.id)
    }
}

/// In doubt it is alive.
fn is_dead(lock: &Path) -> bool {
    let probe = || {
        let lock = Connection::open_with_flags(lock, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        lock.busy_timeout(Duration::ZERO)?;
        lock.query_row("PRAGMA schema_version", [], |_| Ok(()))
    };
    probe().is_ok() || lock.try_exists().is_ok_and(|exists| !exists)
}

fn dismiss(rows: &mut Rows<'_>, store: &Path, owner: i64) -> Result<()> {
    // First, so that a crash here leaves no file behind. One that stays does no harm.
    std::fs::remove_file(lock_path(store, owner)).ok();
    transaction(rows.db, || {
        for reader in rows.column("SELECT id FROM readers WHERE owner = ?", [owner])? {
            rules::detach(rows, reader, false)?;
        }
        rows.execute("DELETE FROM owners WHERE id = ?", [owner])
    })
}
