//! The thread that does all of a SQLite store's work.
//!
//! The jobs that are waiting run as one transaction, so they share one sync of the disk, and none
//! is answered before that. Between transactions it looks for what other processes have done.
#![allow(clippy::disallowed_methods, reason = "a simulation opens another store")]

mod file;
mod logs;
mod messages;
mod owners;
mod rows;

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use rusqlite::Connection;
use tokio::sync::oneshot;

use super::engine::{AllNotifiers, Engine, Job, Mode, stopped};
use crate::messaging::error::{Error, ErrorKind, Result};
use file::{reading, transaction};
use owners::Owner;
use rows::Rows;

const LARGEST_GROUP: usize = 1024;
/// A caller that has just been answered often asks again within this time, which is less than it
/// costs to sleep and be woken.
const LINGER: Duration = Duration::from_micros(150);
/// How often it looks for other processes' commits.
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// How often it looks for dead processes, and retries what must not stay undone.
const SWEEP: Duration = Duration::from_millis(250);

type Submission = (Box<dyn Job>, Mode);

fn unavailable(error: std::io::Error) -> Error {
    Error::new(ErrorKind::Unavailable, error)
}

/// Also gives the file's canonical path.
pub(super) async fn start(path: PathBuf, notifiers: AllNotifiers) -> Result<(Engine, PathBuf)> {
    let place = format!("the store {path:?}");
    let (jobs, inbox) = mpsc::channel();
    let (reply, opened) = oneshot::channel();
    let its_place = place.clone();
    let work = move || match Worker::open(&path, its_place, notifiers) {
        Ok(worker) => {
            drop(reply.send(Ok(worker.owner.store.clone())));
            worker.serve(&inbox);
        }
        Err(error) => drop(reply.send(Err(error))),
    };
    let opened = match std::thread::Builder::new().name("teejoin-sqlite".into()).spawn(work) {
        Ok(_) => opened.await.unwrap_or_else(|_| Err(stopped())),
        Err(error) => Err(unavailable(error)),
    };
    opened.map(|file| (Engine::Sqlite(jobs), file)).map_err(|error| error.at(place))
}

struct Worker {
    db: Connection,
    owner: Owner,
    place: String,
    notifiers: AllNotifiers,
    /// Changes when another connection commits.
    data_version: Vec<i64>,
    undone: Vec<Submission>,
}

impl Worker {
    fn open(path: &Path, place: String, notifiers: AllNotifiers) -> Result<Self> {
        // SQLite would take "" and ":memory:" for stores that do not last.
        let path = std::path::absolute(path).map_err(Error::invalid)?;
        let db = file::open(&path)?;
        let owner = Owner::enrol(&db, path.canonicalize().map_err(unavailable)?)?;
        owner.clear_the_dead(&db)?;
        Ok(Self { db, owner, place, notifiers, data_version: Vec::new(), undone: Vec::new() })
    }

    fn serve(mut self, inbox: &mpsc::Receiver<Submission>) {
        let (mut polled, mut swept) = (Instant::now(), Instant::now());
        let mut is_busy = false;
        loop {
            let prompt = if is_busy { linger(inbox) } else { None };
            match prompt.map_or_else(|| inbox.recv_timeout(POLL_INTERVAL), Ok) {
                Ok(first) => {
                    let waiting = std::iter::once(first).chain(inbox.try_iter());
                    self.commit(waiting.take(LARGEST_GROUP).collect());
                    is_busy = true;
                }
                Err(RecvTimeoutError::Timeout) => is_busy = false,
                Err(RecvTimeoutError::Disconnected) => break,
            }
            if polled.elapsed() >= POLL_INTERVAL {
                self.poll_commits();
                polled = Instant::now();
            }
            if swept.elapsed() >= SWEEP {
                self.sweep();
                swept = Instant::now();
            }
        }
        if let Err(error) = self.owner.leave(&self.db) {
            tracing::warn!(%error, "{} did not close cleanly", self.place);
        }
    }

    fn rows(&self) -> Rows<'_> {
        Rows { db: &self.db, owner: self.owner.id }
    }

    /// A job that fails does so alone: those before and after it get transactions of their own.
    fn commit(&mut self, group: Vec<Submission>) {
        let mut last_first = vec![group];
        while let Some(mut group) = last_first.pop() {
            match self.attempt(&mut group) {
                (Err(error), Some(culprit)) => {
                    let after = group.split_off(culprit + 1);
                    let failed = group.split_off(culprit);
                    last_first.extend([after, group].into_iter().filter(|jobs| !jobs.is_empty()));
                    self.answer(failed, &Err(error));
                }
                (committed, _) => self.answer(group, &committed),
            }
        }
    }

    /// Also returns the place of the job that failed, if it was a job that did.
    fn attempt(&self, group: &mut [Submission]) -> (Result<()>, Option<usize>) {
        let only_reads = group.iter().all(|(_, mode)| *mode == Mode::Read);
        let mut culprit = None;
        let run_all = || {
            group.iter_mut().enumerate().try_for_each(|(place, (job, _))| {
                job.run(&mut self.rows()).inspect_err(|_| culprit = Some(place))
            })
        };
        let committed =
            if only_reads { reading(&self.db, run_all) } else { transaction(&self.db, run_all) };
        (committed.map_err(|error| error.at(&self.place)), culprit)
    }

    fn answer(&mut self, group: Vec<Submission>, committed: &Result<()>) {
        if let Err(error) = committed {
            tracing::error!(%error, "a transaction failed");
        }
        for (mut job, mode) in group {
            job.finish(committed.clone());
            if committed.is_err() && mode == Mode::WriteOrRetry {
                self.undone.push((job, mode));
            }
        }
    }

    fn poll_commits(&mut self) {
        // After an error the waiters look for themselves, and so come to hear of it.
        let version = self.rows().column("PRAGMA data_version", []).unwrap_or_default();
        if version.is_empty() || version != self.data_version {
            self.data_version = version;
            self.wake_all();
        }
    }

    fn sweep(&mut self) {
        std::mem::take(&mut self.undone).into_iter().for_each(|order| self.commit(vec![order]));
        match self.owner.clear_the_dead(&self.db) {
            Ok(false) => {}
            Ok(true) => self.wake_all(),
            Err(error) => {
                tracing::error!(%error, "{} cannot free a dead process's messages", self.place);
            }
        }
    }

    fn wake_all(&self) {
        self.notifiers.lock().values().for_each(|notifiers| notifiers.notify_both());
    }
}

fn linger(inbox: &mpsc::Receiver<Submission>) -> Option<Submission> {
    let began = Instant::now();
    while began.elapsed() < LINGER {
        match inbox.try_recv() {
            Ok(order) => return Some(order),
            Err(_) => std::thread::yield_now(),
        }
    }
    None
}
