//! A run that its test must see to its end.

use std::ops::Deref;
use std::time::Duration;

use futures::FutureExt;
use tokio::time::timeout;

use super::site::{Site, wait_limit};
use crate::{Error, Pipeline, RunHandle, Running, Summary};

/// How long a run that is overdue gets to shut down, before its stages count as stuck.
const GRACE: Duration = Duration::from_secs(1);

/// A pipeline that a test has started. It has all the methods of a [`RunHandle`].
///
/// # Panics
///
/// Dropping it fails the test if a stage is still running, or if the run has failed. End the test
/// with [`expect_success`](Self::expect_success) or [`expect_failure`](Self::expect_failure).
///
/// # Cancel safety
///
/// Cancelling either of those drops it.
#[must_use = "dropping this fails the test if the run has not ended"]
pub struct TestRun {
    running: Running,
    started_at: Site,
    judged: bool,
}

impl TestRun {
    /// Validates the graph and starts it.
    ///
    /// # Panics
    ///
    /// If it fails validation. To test for faults, use [`Pipeline::start`].
    ///
    /// # Cancel safety
    ///
    /// If it is cancelled, no stage has started.
    #[track_caller]
    pub fn start(p: Pipeline) -> impl Future<Output = Self> {
        let site = Site::of_caller();
        async move {
            let running = p.start().await.unwrap_or_else(|error| site.fail(error));
            Self { running, started_at: site, judged: false }
        }
    }

    /// Waits for the run to end by itself and succeed. Close the feeders first, and read the probes.
    ///
    /// # Panics
    ///
    /// If it fails, or does not end.
    #[track_caller]
    pub fn expect_success(self) -> impl Future<Output = Summary> {
        let site = Site::of_caller();
        async move {
            let result = self.judge().await.unwrap_or_else(|overdue| site.fail(overdue));
            result.unwrap_or_else(|error| site.fail(format!("the run failed: {error}")))
        }
    }

    /// Waits for the run to fail, and returns the cause.
    ///
    /// # Panics
    ///
    /// If it succeeds, or does not end.
    #[track_caller]
    pub fn expect_failure(self) -> impl Future<Output = Error> {
        let site = Site::of_caller();
        async move {
            let result = self.judge().await.unwrap_or_else(|overdue| site.fail(overdue));
            result.err().unwrap_or_else(|| site.fail("expected the run to fail, but it succeeded"))
        }
    }

    async fn judge(mut self) -> Result<Result<Summary, Error>, String> {
        let result = wait_for_end(&self.running).await;
        self.judged = true;
        result
    }
}

/// The run's result, or why it has none in time.
pub(super) async fn wait_for_end(run: &RunHandle) -> Result<Result<Summary, Error>, String> {
    let wait_limit = wait_limit();
    if let Ok(result) = timeout(wait_limit, run.wait()).await {
        return Ok(result);
    }
    let why = match run.shutdown(GRACE).await {
        Ok(_) => "It ended when shut down, so a source was still open".to_owned(),
        Err(error) => format!("Shutting it down gave: {error}"),
    };
    Err(format!("the run did not end within {wait_limit:?}. {why}"))
}

impl Deref for TestRun {
    type Target = RunHandle;

    fn deref(&self) -> &RunHandle {
        &self.running
    }
}

impl Drop for TestRun {
    fn drop(&mut self) {
        if self.judged || std::thread::panicking() {
            return;
        }
        let problem = match self.running.wait().now_or_never() {
            Some(Ok(_)) => return,
            Some(Err(error)) => format!("failed, and the test did not expect it: {error}"),
            None => "was left running. Close its feeders, and await `expect_success`".to_owned(),
        };
        self.started_at.fail(format!("the run that started here {problem}"));
    }
}

impl std::fmt::Debug for TestRun {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("TestRun").field("ended", &self.has_ended()).finish_non_exhaustive()
    }
}
