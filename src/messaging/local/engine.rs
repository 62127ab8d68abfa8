//! Running jobs on a store's tables, and waking those who wait for their effects.

use std::sync::Arc;

use tokio::sync::{Notify, oneshot};

use super::memory::Memory;
use super::tables::Tables;
use crate::extend::HashMap;
use crate::messaging::error::{Error, ErrorKind, Result};
use crate::sync::Mutex;

/// Of one channel or variable. A waiter takes `notified()` before it looks, so it misses nothing.
#[derive(Default)]
pub(super) struct Notifiers {
    pub arrival: Notify,
    pub room: Notify,
}

impl Notifiers {
    pub fn notify_both(&self) {
        self.arrival.notify_waiters();
        self.room.notify_waiters();
    }
}

pub(super) type AllNotifiers = Arc<Mutex<HashMap<String, Arc<Notifiers>>>>;

pub(super) trait Job: Send {
    /// An error means that the transaction must not commit.
    fn run(&mut self, tables: &mut dyn Tables) -> Result<()>;
    /// Answers the caller, the first time. A job that has failed may be run and finished again.
    fn finish(&mut self, committed: Result<()>);
}

/// How a job is to be run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    /// It changes nothing, so it need not wait for other processes that write.
    Read,
    Write,
    /// Messages stay leased until it has succeeded, and its caller may be a destructor.
    WriteOrRetry,
}

/// Jobs run in the order in which they are submitted.
#[derive(Clone)]
pub(super) enum Engine {
    Memory(Arc<Mutex<Memory>>),
    #[cfg(feature = "sqlite")]
    Sqlite(std::sync::mpsc::Sender<(Box<dyn Job>, Mode)>),
    #[cfg(all(feature = "simulation", feature = "sqlite"))]
    Simulated(Arc<dyn Fn(Box<dyn Job>, Mode) + Send + Sync>),
}

impl Engine {
    pub fn ask<R: Send + 'static>(
        &self,
        work: impl FnMut(&mut dyn Tables) -> Result<R> + Send + 'static,
    ) -> impl Future<Output = Result<R>> + Send {
        self.submit(Mode::Write, work, |result| result)
    }

    /// For work that only reads.
    pub fn look<R: Send + 'static>(
        &self,
        work: impl FnMut(&mut dyn Tables) -> Result<R> + Send + 'static,
    ) -> impl Future<Output = Result<R>> + Send {
        self.submit(Mode::Read, work, |result| result)
    }

    /// Submits `work` at once. `then` runs when that has committed, even if nobody waits any more.
    #[cfg_attr(not(feature = "sqlite"), allow(unused_variables))]
    pub fn submit<R, S, W, T>(
        &self,
        mode: Mode,
        work: W,
        then: T,
    ) -> impl Future<Output = Result<S>> + Send + use<R, S, W, T>
    where
        R: Send + 'static,
        S: Send + 'static,
        W: FnMut(&mut dyn Tables) -> Result<R> + Send + 'static,
        T: FnOnce(R) -> S + Send + 'static,
    {
        let (reply, answer) = oneshot::channel();
        let mut call = Call { work, result: None, then: Some(then), reply: Some(reply) };
        match self {
            Self::Memory(memory) => {
                let ran = call.run(&mut *memory.lock());
                call.finish(ran);
            }
            #[cfg(feature = "sqlite")]
            Self::Sqlite(jobs) => drop(jobs.send((Box::new(call), mode))),
            #[cfg(all(feature = "simulation", feature = "sqlite"))]
            Self::Simulated(submit) => submit(Box::new(call), mode),
        }
        async { answer.await.unwrap_or_else(|_| Err(stopped())) }
    }
}

pub(super) fn stopped() -> Error {
    Error::new(ErrorKind::Unavailable, "the store's thread has stopped")
}

struct Call<R, S, W, T> {
    work: W,
    result: Option<Result<R>>,
    then: Option<T>,
    reply: Option<oneshot::Sender<Result<S>>>,
}

impl<R: Send, S: Send, W, T> Job for Call<R, S, W, T>
where
    W: FnMut(&mut dyn Tables) -> Result<R> + Send,
    T: FnOnce(R) -> S + Send,
{
    fn run(&mut self, tables: &mut dyn Tables) -> Result<()> {
        match self.result.insert((self.work)(tables)) {
            Err(error) if matches!(error.kind(), ErrorKind::Damaged | ErrorKind::Unavailable) => {
                Err(error.clone())
            }
            _ => Ok(()),
        }
    }

    fn finish(&mut self, committed: Result<()>) {
        let result = committed.and_then(|()| self.result.take().ok_or_else(stopped)?);
        let answer = result.and_then(|value| Ok(self.then.take().ok_or_else(stopped)?(value)));
        if let Some(reply) = self.reply.take() {
            drop(reply.send(answer));
        }
    }
}
