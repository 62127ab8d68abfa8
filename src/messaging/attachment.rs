//! Tasks that push to a consumer or pull from a supplier.

use tokio::sync::watch;

use super::error::{Error, ErrorKind, Result};
use crate::extend::{JoinHandle, spawn};
use crate::stages::unless;

/// A running [trigger](super::Consumer::trigger) or [pull supplier](super::Topic::pull_from).
/// Dropping it stops it, once the message in hand has been dealt with.
#[derive(Debug)]
#[must_use = "dropping it stops it"]
pub struct Attachment {
    keep_going: watch::Sender<()>,
    task: JoinHandle<Result<()>>,
    place: String,
}

/// Comes when its attachment is stopped or dropped.
pub(super) struct Stop(watch::Receiver<()>);

impl Stop {
    /// Waits for `work`, unless the stop comes first.
    #[allow(clippy::disallowed_methods, reason = "nothing else waits for it")]
    pub async fn or<R>(&mut self, work: impl Future<Output = R>) -> Option<R> {
        self.0.has_changed().ok()?;
        unless(self.0.changed(), work).await
    }
}

impl Attachment {
    pub(super) fn spawn<W>(place: String, work: impl FnOnce(Stop) -> W) -> Self
    where
        W: Future<Output = Result<()>> + Send + 'static,
    {
        let (keep_going, stop) = watch::channel(());
        let work = work(Stop(stop));
        let report = |error: &Error| tracing::error!(%error, "a trigger or supplier has stopped");
        let task = spawn(async move { work.await.inspect_err(report) });
        Self { keep_going, task, place }
    }

    /// Stops it, and waits until the message in hand has been dealt with.
    pub async fn stop(self) -> Result<(), Error> {
        drop(self.keep_going);
        outcome(self.task, &self.place).await
    }

    /// Waits until it ends by itself: at the end of a supplier's stream, or with an error.
    /// Cancelling this stops it.
    pub async fn wait(self) -> Result<(), Error> {
        let _keep_going = self.keep_going;
        outcome(self.task, &self.place).await
    }
}

async fn outcome(task: JoinHandle<Result<()>>, place: &str) -> Result<()> {
    task.await.map_err(|error| Error::new(ErrorKind::Unavailable, error).at(place))?
}
