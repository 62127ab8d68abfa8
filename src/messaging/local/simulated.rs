//! The tables in memory, as the file of a SQLite store in a simulation.
//!
//! The simulator keeps the files, and decides when each transaction runs and how it fares.

use std::path::Path;
use std::sync::Arc;

use super::Local;
use super::engine::{AllNotifiers, Engine, Job, Mode};
use super::memory::Memory;
use crate::messaging::error::{Error, ErrorKind, Result};
use crate::sync::Mutex;

/// The simulator's stand-in for opening a store, by its absolute path.
pub(crate) struct Opener(pub fn(&Path) -> (File, Submit));

/// Takes the transactions of one handle of a store, in order.
pub(crate) type Submit = Box<dyn Fn(Transaction) + Send + Sync>;

pub(super) async fn open(Opener(open): Opener, path: &Path) -> Result<Local> {
    let absolute = std::path::absolute(path).map_err(Error::invalid)?;
    let ((file, submit), place) = (open(&absolute), Arc::from(format!("the store {path:?}")));
    let notifiers = Arc::clone(&file.notifiers);
    let engine = Engine::Simulated(Arc::new(move |job, mode| {
        submit(Transaction { job, mode, file: file.clone(), place: Arc::clone(&place) });
    }));
    // Opening a real one writes too, so it takes a while and may fail.
    engine.ask(|_| Ok(())).await?;
    Ok(Local { engine, notifiers, id: format!("{absolute:?}"), is_private: false })
}

/// Clones are the same file.
#[derive(Clone, Default)]
pub(crate) struct File {
    tables: Arc<Mutex<Memory>>,
    notifiers: AllNotifiers,
}

impl File {
    /// Frees the leases and claims of a process that has crashed.
    pub fn dismiss(&self, process: usize) {
        self.tables.lock().dismiss(process).expect("tables in memory are never damaged");
        self.notifiers.lock().values().for_each(|notifiers| notifiers.notify_both());
    }
}

/// One job, on its way to a file.
pub(crate) struct Transaction {
    job: Box<dyn Job>,
    mode: Mode,
    file: File,
    place: Arc<str>,
}

impl Transaction {
    /// How errors name its store.
    pub fn place(&self) -> &str {
        &self.place
    }

    pub fn writes(&self) -> bool {
        self.mode != Mode::Read
    }

    /// Whether the store tries it again after a failure.
    pub fn is_retried(&self) -> bool {
        self.mode == Mode::WriteOrRetry
    }

    /// Commits it, unless it would make the file grow beyond `capacity` bytes.
    pub fn commit(&mut self, process: usize, capacity: Option<u64>) -> Result<()> {
        let tables = &mut *self.file.tables.lock();
        let before = capacity.filter(|_| self.writes()).map(|most| (tables.clone(), most));
        tables.process = process;
        self.job.run(tables)?;
        match before {
            Some((before, most)) if tables.bytes() > most.max(before.bytes()) => {
                *tables = before;
                Err(Error::new(ErrorKind::Unavailable, "database or disk is full"))
            }
            _ => Ok(()),
        }
    }

    /// Only the first answer reaches the caller. An `Ok` after an error undoes what the caller would
    /// have held, as when a call is cancelled.
    pub fn answer(&mut self, committed: Result<()>) {
        self.job.finish(committed.map_err(|error| error.at(&self.place)));
    }
}
