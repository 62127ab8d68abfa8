//! The transactions that replace the rows of tables, which commit if the run succeeds.

use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::runtime::Handle;

use super::link::Link;
use crate::extend::{BoxError, RunResource};

/// Each with the name of its table.
#[derive(Default)]
pub(super) struct Replacements(Mutex<Vec<(String, Link)>>);

impl Replacements {
    pub fn add(&self, table: String, link: Link) {
        self.all().push((table, link));
    }

    fn all(&self) -> MutexGuard<'_, Vec<(String, Link)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl RunResource for Replacements {
    fn prepared(&self) -> Vec<(String, bool)> {
        self.all().iter().map(|(table, _)| (table.clone(), true)).collect()
    }

    fn publish(&self) -> Result<(), BoxError> {
        let mut all = std::mem::take(&mut *self.all());
        Handle::current().block_on(async {
            // A connection that has been lost meanwhile must stop them all.
            for (table, link) in &mut all {
                let asked = link.run("SELECT").await;
                asked.map_err(|why| format!("cannot replace the rows of {table}: {why}"))?;
            }
            for (table, mut link) in all {
                link.run("COMMIT").await.map_err(|why| {
                    format!("{table} has its old rows or the new, since the commit failed: {why}")
                })?;
                link.close().await;
            }
            Ok(())
        })
    }

    fn release(&self) {
        self.all().clear();
    }
}
