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
use tokio::sync::Notify;

use super::RunHandle;
use super::run::Run;
use crate::engine::channel::{Pipe, Sampler};
use crate::engine::error::{Error, Fault};
use crate::engine::graph::ItemType;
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
        let bursts = self.bursts(output, period, Duration::ZERO, 1, view)?;
        Ok(Tap { samples: bursts.flat_map(futures::stream::iter).boxed() })
    }

    /// Like [`tap`](Self::tap), but each sample is the first items, up to `most`, of a `period` that
    /// begins with an item. So a slow output is seen whole, for as long as the tap is being read.
    pub fn tap_bursts<T: Send + 'static, S: Send + 'static>(
        &self,
        output: &str,
        period: Duration,
        most: usize,
        view: impl Fn(&T) -> S + Send + Sync + 'static,
    ) -> Result<Tap<Vec<S>>, Error> {
        Ok(Tap { samples: self.bursts(output, Duration::ZERO, period, most, view)?.boxed() })
    }

    /// A burst lasts for `length`, and the next is asked for after a `pause`.
    fn bursts<T: Send + 'static, S: Send + 'static, V: Fn(&T) -> S + Send + Sync + 'static>(
        &self,
        output: &str,
        pause: Duration,
        length: Duration,
        most: usize,
        view: V,
    ) -> Result<impl Stream<Item = Vec<S>> + Send + use<T, S, V>, Error> {
        let refuse = |fault| Error::invalid_for("tap", vec![fault]);
        if pause.max(length).is_zero() {
            return Err(refuse(Fault::of_stage(output, "`period` must be more than zero")));
        } else if most == 0 {
            return Err(refuse(Fault::of_stage(output, "`most` must be at least 1")));
        }
        find_pipe::<T>(&self.run, output).map_err(refuse)?;
        let site = Arc::new((Arc::clone(&self.run), output.to_owned(), Arc::new(view)));
        let bursts = futures::stream::unfold(Duration::ZERO, move |wait| {
            let site = Arc::clone(&site);
            async move {
                let (run, output, view) = &*site;
                let burst =
                    Arc::new(Burst { samples: Mutex::new(Some(Vec::new())), begun: Notify::new() });
                let sampling = async {
                    sleep_unless_zero(wait).await;
                    let _sampler = burst.begin(run, output, most, view).await;
                    sleep_unless_zero(length).await;
                };
                select(pin!(sampling), pin!(run.ending.wait())).await;
                let samples = burst.samples.lock().take();
                samples.filter(|samples| !samples.is_empty()).map(|samples| (samples, pause))
            }
        });
        Ok(bursts.fuse())
    }
}

async fn sleep_unless_zero(time: Duration) {
    if !time.is_zero() {
        tokio::time::sleep(time).await;
    }
}

fn find_pipe<T: Send + 'static>(run: &Run, output: &str) -> Result<Option<Arc<Pipe<T>>>, Fault> {
    let topology = &run.state.lock().topology;
    let port = topology.output(topology.find_output(output)?);
    ItemType::of::<T>().check(output, "sends", port.item)?;
    Ok(Pipe::downcast(&port.pipe))
}

struct Burst<S> {
    /// `None` once they have been taken, or `view` has panicked.
    samples: Mutex<Option<Vec<S>>>,
    begun: Notify,
}

impl<S: Send + 'static> Burst<S> {
    /// Waits for the first sample. More are taken for as long as the sampler is kept.
    async fn begin<T: Send + 'static>(
        self: &Arc<Self>,
        run: &Run,
        output: &str,
        most: usize,
        view: &Arc<impl Fn(&T) -> S + Send + Sync + 'static>,
    ) -> Arc<Sampler<T>> {
        let (burst, view) = (Arc::clone(self), Arc::clone(view));
        let sampler: Arc<Sampler<T>> = Arc::new(move |items| {
            let mut samples = burst.samples.lock();
            let Some(mut taken) = samples.take() else { return false };
            let wanted = items.iter().take(most - taken.len());
            let viewed = catch_unwind(AssertUnwindSafe(|| taken.extend(wanted.map(&*view))));
            if !items.is_empty() {
                burst.begun.notify_one();
            }
            *samples = viewed.is_ok().then_some(taken);
            samples.as_ref().is_some_and(|samples| samples.len() < most)
        });
        loop {
            let edited = pin!(run.edited.notified());
            if let Ok(Some(pipe)) = find_pipe(run, output) {
                pipe.sample_next(Arc::downgrade(&sampler));
            }
            if let Either::Left(_) = select(pin!(self.begun.notified()), edited).await {
                return sampler;
            }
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
