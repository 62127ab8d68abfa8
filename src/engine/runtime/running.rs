//! Starting a pipeline, and the handles of a run.

use std::fmt;
use std::ops::Deref;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{Either, select};

use super::Edit;
use super::Summary;
use super::run::Run;
use crate::engine::error::{Error, ErrorKind, Undelivered};
use crate::engine::graph::{Addressed, Composite, Pipeline};
use crate::engine::seam;
use crate::engine::stage::{Address, Signal};
use crate::sync::{Mutex, Ordering};

/// Runs one stage that takes [messages](Address) and has no ports, in a pipeline of its own.
///
/// It ends when its last address is dropped and its messages are handled, or at a shutdown. Dropping
/// the handle does not stop it. For a stage that survives failures, pass a [`Restart`](crate::Restart).
///
/// # Errors
///
/// As [`Pipeline::start`].
pub async fn spawn<S>(
    name: impl AsRef<str>,
    stage: impl Composite<Ports: Addressed<S>>,
) -> Result<(Address<S>, RunHandle), Error> {
    let p = Pipeline::new();
    let address = p.add(name, stage).into_address();
    Ok((address, p.start().await?.detach()))
}

impl Pipeline {
    /// Validates the graph and runs it to its end, on the caller's tokio runtime.
    ///
    /// # Errors
    ///
    /// Every fault of an invalid graph, before any stage starts; otherwise the root cause of a
    /// failure.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future aborts the run. [`run_until`](Self::run_until) drains it instead.
    pub async fn run(self) -> Result<Summary, Error> {
        self.start().await?.wait().await
    }

    /// Like [`run`](Self::run), but when `stop` completes it [shuts down](RunHandle::shutdown),
    /// allowing `grace` for the items under way.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future aborts the run.
    pub async fn run_until(self, stop: impl Future, grace: Duration) -> Result<Summary, Error> {
        let running = self.start().await?;
        if let Either::Left((result, _)) = select(pin!(running.wait()), pin!(stop)).await {
            return result;
        }
        running.shutdown(grace).await
    }

    /// Validates the graph and starts it on the caller's tokio runtime, which needs its timers
    /// enabled. It waits for `on_open` hooks, whose error is the run's failure, but not for
    /// `on_start` hooks; [`ready`](RunHandle::ready) does.
    ///
    /// # Errors
    ///
    /// Every fault of an invalid graph. Then no stage has started.
    ///
    /// # Cancel safety
    ///
    /// If it is cancelled, no stage has started.
    pub async fn start(self) -> Result<Running, Error> {
        self.start_after(None).await
    }

    /// [`start`](Self::start), for one whose stages may have been validated already.
    pub(crate) async fn start_after(
        self,
        validated: Option<super::Validated>,
    ) -> Result<Running, Error> {
        let run = super::launch::launch(self, validated).await?;
        Ok(Running { handle: RunHandle { run, last_summary: Arc::default() } })
    }
}

/// A pipeline that has started. Dropping it aborts the run.
///
/// It has all the methods of a [`RunHandle`].
#[derive(Debug)]
#[must_use = "dropping this aborts the run"]
pub struct Running {
    handle: RunHandle,
}

impl Running {
    /// A cloneable handle, which does not abort the run when it is dropped.
    pub fn handle(&self) -> RunHandle {
        self.handle.clone()
    }

    /// Lets the run go on by itself, as a spawned task does. Its failure is then logged too.
    pub fn detach(self) -> RunHandle {
        self.run.is_detached.store(true, Ordering::Relaxed);
        self.handle()
    }
}

impl Deref for Running {
    type Target = RunHandle;

    fn deref(&self) -> &RunHandle {
        &self.handle
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if !self.run.is_detached.load(Ordering::Relaxed) {
            self.run.abort();
        }
    }
}

/// Controls a run from anywhere. Get one from [`Running::handle`].
#[derive(Clone)]
pub struct RunHandle {
    pub(super) run: Arc<Run>,
    last_summary: Arc<Mutex<Option<Summary>>>,
}

impl RunHandle {
    /// Begins an edit. It waits while another is open or being validated, but not for one that waits
    /// for stages to drain. The pipeline runs on. Cancelling the wait does nothing.
    pub async fn edit(&self) -> Edit {
        Edit::begin(&self.run).await
    }

    /// Waits for the run to end. By then no task of the run is left, except one that blocks its
    /// thread, which the error names.
    ///
    /// # Cancel safety
    ///
    /// Cancelling it does not affect the run.
    pub async fn wait(&self) -> Result<Summary, Error> {
        self.run.ending.wait().await.map(|()| self.summary())
    }

    /// Waits until every `on_start` hook has returned. Fails if the run fails first.
    ///
    /// # Cancel safety
    ///
    /// Cancelling it does not affect the run.
    pub async fn ready(&self) -> Result<(), Error> {
        let started = pin!(self.run.started.notified());
        if !self.run.state.lock().unstarted.is_empty()
            && let Either::Right((result, _)) = select(started, pin!(self.run.ending.wait())).await
        {
            return result;
        }
        seam::hand_over();
        Ok(())
    }

    /// Whether the run has ended, well or badly.
    pub fn has_ended(&self) -> bool {
        self.run.ending.get().is_some()
    }

    /// Closes the senders, stops the sources' feeds, lets the items under way drain, runs every
    /// `on_finish`, and waits for the end.
    ///
    /// # Errors
    ///
    /// After `grace` it aborts the run. The error is then [`ErrorKind::Timeout`], names the stuck
    /// stages, counts the items not delivered, and [has](Error::take_undelivered) those that it can
    /// give back. They live as long as the error does. If it [cuts a source short](Summary::cut_short)
    /// and the run has files to replace, they stay as they were, and the error is
    /// [`ErrorKind::Incomplete`].
    ///
    /// # Cancel safety
    ///
    /// Once it has been polled, the shutdown and its deadline go on without it.
    pub async fn shutdown(&self, grace: Duration) -> Result<Summary, Error> {
        seam::interleave("a shutdown");
        let items = self.keep_undelivered();
        self.run.shut_down(seam::now().checked_add(grace));
        self.wait().await.map_err(|error| error.with_items(items))
    }

    /// From now on, and while the result is kept, undelivered items go there and are not dropped. A
    /// [`shutdown`](Self::shutdown) does this by itself; call it early to have those of a failure or
    /// an abort too. They are all there once the run has ended, and its error shares them.
    #[must_use = "items are kept only while this is"]
    pub fn keep_undelivered(&self) -> Undelivered {
        self.run.ending.scope.undelivered.get_or_begin()
    }

    /// Cancels the handlers and drops the items under way. `on_close` hooks get half a second.
    /// It does nothing if the run has ended.
    pub fn abort(&self) {
        if !self.has_ended() {
            seam::interleave("an abort");
            self.run.abort();
        }
    }

    /// Puts a signal into every source, behind the sends already completed, and returns once it is
    /// queued. All stages see injected signals in one order, and a stage with several pushed inputs
    /// holds each back until the signal has come on all of them.
    ///
    /// It waits while 1,024 injected signals are under way.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Unavailable`] if every source has ended.
    ///
    /// # Cancel safety
    ///
    /// A cancelled call has injected nothing.
    pub async fn inject(&self, signal: impl Signal) -> Result<(), Error> {
        let ticket = Arc::clone(&self.run.tickets).acquire_owned().await;
        seam::interleave("a signal");
        if ticket.is_ok_and(|ticket| self.run.inject(signal, ticket)) {
            Ok(())
        } else {
            Err(Error::new(
                ErrorKind::Unavailable,
                "every source has ended, so none took the signal",
            ))
        }
    }

    #[allow(dead_code, reason = "only a loader of files and a binder read it")]
    pub(crate) fn topology(&self) -> crate::engine::graph::Topology {
        self.run.state.lock().topology.clone()
    }

    /// The graph and its metrics, as they are now.
    pub fn summary(&self) -> Summary {
        Summary::of(&self.run)
    }

    /// For an exporter of metrics: shows `export` the summary that the last call on any handle of
    /// this run was shown, and a new one.
    #[allow(dead_code, reason = "only the exporter of metrics calls it")]
    pub(crate) fn with_last_summary(&self, export: impl FnOnce(Option<&Summary>, &Summary)) {
        let (mut last, now) = (self.last_summary.lock(), self.summary());
        export(last.as_ref(), &now);
        *last = Some(now);
    }
}

impl fmt::Debug for RunHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RunHandle").field("ended", &self.has_ended()).finish_non_exhaustive()
    }
}
