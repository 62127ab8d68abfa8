//! Sampling a pipe. The reader asks for each sample, so one that stalls costs the pipeline nothing.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::{Either, select};
use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use tokio::sync::oneshot;

use super::RunHandle;
use super::run::Run;
use crate::channel::{Pipe, Sampler};
use crate::error::{Error, Fault};
use crate::graph::ItemType;
use crate::sync::Mutex;

impl RunHandle {
    /// Samples the items that an output sends, at most one per `period`, as `view` shows them.
    ///
    /// The output is named `stage.port`, or `stage` if it has only one. The tap follows that name
    /// through edits, and waits while nothing has it. `view` runs in the producer, so it should be
    /// cheap; if it panics, only the tap ends.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// p.iter(0_u64..).map(|n| n * 2).named("double").count();
    /// let running = p.start().await?;
    /// let mut tap = running.tap("double", Duration::from_millis(10), u64::clone)?;
    /// assert_eq!(tap.recv().await.map(|n| n % 2), Some(0));
    /// # Ok(()) }
    /// ```
    pub fn tap<T: Send + 'static, S: Send + 'static>(
        &self,
        output: &str,
        period: Duration,
        view: impl Fn(&T) -> S + Send + Sync + 'static,
    ) -> Result<Tap<S>, Error> {
        let refuse = |fault| Error::invalid_for("tap", vec![fault]);
        if period.is_zero() {
            return Err(refuse(Fault::of_stage(output, "`period` must be more than zero")));
        }
        find_pipe::<T>(&self.run, output).map_err(refuse)?;
        let site = Arc::new((Arc::clone(&self.run), output.to_owned(), Arc::new(view)));
        let samples = futures::stream::unfold(Duration::ZERO, move |pause| {
            let site = Arc::clone(&site);
            async move {
                let (run, output, view) = &*site;
                let sample = pin!(async {
                    tokio::time::sleep(pause).await;
                    next_sample(run, output, view).await
                });
                match select(sample, pin!(run.ending.wait())).await {
                    Either::Left((sample, _)) => Some((sample?, period)),
                    Either::Right(_) => None,
                }
            }
        });
        Ok(Tap { samples: samples.fuse().boxed() })
    }
}

fn find_pipe<T: Send + 'static>(run: &Run, output: &str) -> Result<Option<Arc<Pipe<T>>>, Fault> {
    let topology = &run.state.lock().topology;
    let port = topology.output(topology.find_output(output)?);
    ItemType::of::<T>().check(output, "sends", port.item)?;
    Ok(Pipe::downcast(&port.pipe))
}

/// `None` if `view` panicked.
async fn next_sample<T: Send + 'static, S: Send + 'static>(
    run: &Run,
    output: &str,
    view: &Arc<impl Fn(&T) -> S + Send + Sync + 'static>,
) -> Option<S> {
    let (sender, mut sample) = oneshot::channel();
    let (sender, view) = (Mutex::new(Some(sender)), Arc::clone(view));
    let sampler: Arc<Sampler<T>> = Arc::new(move |item| {
        let Some(sender) = sender.lock().take() else { return };
        drop(catch_unwind(AssertUnwindSafe(|| sender.send(view(item)))));
    });
    loop {
        let edited = pin!(run.edited.notified());
        if let Ok(Some(pipe)) = find_pipe(run, output) {
            pipe.sample_next(Arc::downgrade(&sampler));
        }
        if let Either::Left((sample, _)) = select(&mut sample, edited).await {
            return sample.ok();
        }
    }
}

/// The samples of a [tap](RunHandle::tap). It is a [`Stream`] that ends with the run.
#[must_use = "a tap takes a sample only when it is read"]
pub struct Tap<S> {
    samples: BoxStream<'static, S>,
}

impl<S> Tap<S> {
    /// The next sample. After a cancelled call, the sample that it asked for goes to the next.
    pub async fn recv(&mut self) -> Option<S> {
        self.next().await
    }
}

impl<S> Stream for Tap<S> {
    type Item = S;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<S>> {
        self.samples.poll_next_unpin(cx)
    }
}

impl<S> fmt::Debug for Tap<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tap").finish_non_exhaustive()
    }
}
