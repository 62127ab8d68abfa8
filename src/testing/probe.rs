//! A test's way out of a pipeline.

use std::any::{Any, type_name};
use std::fmt::{self, Debug, Display};
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use tokio::time::timeout;

use super::site::{Site, wait_limit};
use crate::engine::channel::{Envelope, Head, Intake, Reader};
use crate::engine::graph::Ending;
use crate::sync::Mutex;
use crate::{Flow, Signal, Watermark};

/// A failed stage ends its outputs before the run has a result, which takes at most about this long.
const WINDING_UP: Duration = Duration::from_secs(1);

/// Reads the items, signals and end of a flow, in their order.
///
/// It takes from the pipe only what the test asks for, so the stage is backpressured once the
/// flow's [capacity](Flow::capacity) is used up. Dropping it closes the output.
///
/// # Panics
///
/// Each method panics if something else comes than it expects, or nothing in time.
///
/// # Cancel safety
///
/// A cancelled call has used up what it had read so far, and nothing else.
#[must_use = "dropping a probe closes its pipe"]
pub struct Probe<T> {
    intake: Arc<Mutex<Intake<T>>>,
    ending: Arc<Ending>,
    /// The pipe that it reads, for messages.
    source: String,
    /// What `expect_signal` lends out.
    last_signal: Option<Passed>,
}

enum Event<T> {
    Item(T),
    Signal(Passed),
    End,
    Nothing(Duration),
}

enum Passed {
    Signal(Arc<Envelope>),
    Watermark(Watermark),
}

impl Passed {
    fn downcast<S: Signal>(&self) -> Option<&S> {
        match self {
            Self::Signal(envelope) => envelope.signal.downcast_ref(),
            Self::Watermark(watermark) => (watermark as &dyn Any).downcast_ref(),
        }
    }
}

impl<T: Send + 'static> Probe<T> {
    /// Ends `flow` in a probe.
    pub fn new(flow: Flow<T>) -> Self {
        let port = flow.port;
        let (intake, stage) = flow.outlet("probe", false);
        let mut draft = stage.draft.lock();
        let is_linked = draft.topology.output_mut(port).is_some();
        let source = if is_linked { draft.topology.pipe_name(port) } else { String::new() };
        Self { intake, ending: draft.ending.clone(), source, last_signal: None }
    }
}

impl<T: Debug> Probe<T> {
    /// Expects any item, and returns it.
    #[track_caller]
    pub fn expect_item(&mut self) -> impl Future<Output = T> {
        let site = Site::of_caller();
        async move {
            match self.next(wait_limit()).await {
                Event::Item(item) => item,
                other => self.fail(site, "an item", other).await,
            }
        }
    }

    /// Expects these items, with no signal among them.
    #[track_caller]
    pub fn expect(&mut self, items: impl IntoIterator<Item = T>) -> impl Future<Output = ()>
    where
        T: PartialEq,
    {
        let site = Site::of_caller();
        async move {
            for (index, wanted) in items.into_iter().enumerate() {
                match self.next(wait_limit()).await {
                    Event::Item(item) if item == wanted => {}
                    other => self.fail(site, format!("{wanted:?} at index {index}"), other).await,
                }
            }
        }
    }

    /// Expects a signal of type `S`, which may be [`Watermark`], and returns it.
    #[track_caller]
    pub fn expect_signal<S: Signal>(&mut self) -> impl Future<Output = &S> {
        let site = Site::of_caller();
        async move {
            match self.next(wait_limit()).await {
                Event::Signal(passed) if passed.downcast::<S>().is_some() => {
                    self.last_signal.insert(passed).downcast().expect("the guard checked its type")
                }
                other => self.fail(site, format!("the signal `{}`", type_name::<S>()), other).await,
            }
        }
    }

    /// Lets `time` pass, and expects no item, signal or end meanwhile. What is due at the very end
    /// of it may count either way.
    #[track_caller]
    pub fn expect_nothing(&mut self, time: Duration) -> impl Future<Output = ()> {
        let site = Site::of_caller();
        async move {
            match self.next(time).await {
                Event::Nothing(_) => {}
                other => self.fail(site, format!("nothing for {time:?}"), other).await,
            }
        }
    }

    /// Expects the end of the flow. A failure of the run ends it too, and is for the
    /// [`TestRun`](super::TestRun) to report.
    #[track_caller]
    pub fn expect_end(&mut self) -> impl Future<Output = ()> {
        let site = Site::of_caller();
        async move {
            match self.next(wait_limit()).await {
                Event::End => {}
                other => self.fail(site, "the end", other).await,
            }
        }
    }

    /// Reads to the end of the flow and returns the items, passing over signals.
    #[track_caller]
    pub fn read_to_end(&mut self) -> impl Future<Output = Vec<T>> {
        let site = Site::of_caller();
        async move {
            let (mut items, start, wait_limit) =
                (Vec::new(), tokio::time::Instant::now(), wait_limit());
            loop {
                match self.next(wait_limit.saturating_sub(start.elapsed())).await {
                    Event::Item(item) => items.push(item),
                    Event::Signal(_) => {}
                    Event::End => return items,
                    Event::Nothing(_) => {
                        let wanted = format!("the end within {wait_limit:?}");
                        self.report(site, wanted, format!("only {} items came", items.len()));
                    }
                }
            }
        }
    }

    async fn next(&mut self, within: Duration) -> Event<T> {
        let event = tokio::task::coop::cooperative(poll_fn(|cx| self.poll(cx.waker())));
        timeout(within, event).await.unwrap_or(Event::Nothing(within))
    }

    fn poll(&mut self, waker: &Waker) -> Poll<Event<T>> {
        let mut intake = self.intake.lock();
        loop {
            return Poll::Ready(match intake.head(Some(waker)) {
                Head::Items => {
                    let item = intake.reader.as_mut().and_then(Reader::take_one);
                    let Some(item) = item else { continue };
                    Event::Item(item)
                }
                Head::Switched(_) => continue,
                Head::Signal(envelope) if envelope.is_notice() => continue,
                Head::Signal(envelope) => Event::Signal(Passed::Signal(envelope)),
                Head::Watermark(time) => Event::Signal(Passed::Watermark(Watermark::new(time))),
                Head::End => Event::End,
                Head::Empty => return Poll::Pending,
            });
        }
    }

    async fn fail(&mut self, site: Site, wanted: impl Display, came: Event<T>) -> ! {
        let came = match came {
            Event::Item(item) => format!("the item {item:?} came"),
            Event::Signal(Passed::Watermark(watermark)) => format!("{watermark:?} came"),
            Event::Signal(Passed::Signal(_)) => "a signal that was not expected came".to_owned(),
            Event::Nothing(time) => format!("nothing came for {time:?}"),
            Event::End => match timeout(WINDING_UP, self.ending.wait()).await {
                Ok(Err(error)) => format!("the run failed: {error}"),
                _ => "the flow ended".to_owned(),
            },
        };
        self.report(site, wanted, came)
    }

    fn report(&self, site: Site, wanted: impl Display, came: String) -> ! {
        site.fail(format!("expected {wanted} on `{}`, but {came}", self.source))
    }
}

impl<T> Drop for Probe<T> {
    fn drop(&mut self) {
        self.intake.lock().close();
    }
}

impl<T> Debug for Probe<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Probe").field("pipe", &self.source).finish_non_exhaustive()
    }
}
