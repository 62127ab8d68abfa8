//! A test's way into a pipeline.

use std::fmt;

use crate::Sender;
use crate::prelude::*;

/// More than a test can queue, so sending never waits.
const QUEUE: usize = i32::MAX as usize;

/// A source that a test fills with items and signals.
///
/// No call waits: what the pipeline has no room for queues here, without bound. The source ends
/// when this is [closed](Self::close) or dropped.
#[must_use = "dropping a feeder ends its flow"]
pub struct Feeder<T> {
    commands: Sender<Command<T>>,
}

enum Command<T> {
    Item(T),
    Raise(Box<dyn FnOnce(&mut StageContext) + Send>),
}

#[derive(Stage)]
struct Feeding<T> {
    #[input(on_command)]
    commands: Input<Command<T>>,
    #[output]
    out: Output<T>,
    #[context]
    cx: StageContext,
}

impl<T> Feeding<T> {
    fn on_command(&mut self, command: Command<T>) -> StageResult {
        match command {
            Command::Item(item) => self.out.emit(item),
            Command::Raise(raise) => raise(&mut self.cx),
        }
        Ok(())
    }
}

impl<T: Send + 'static> Feeder<T> {
    /// Adds a source to `p`, and returns it with its flow.
    pub fn new(p: &Pipeline) -> (Self, Flow<T>) {
        let (sender, queued) = p.sender();
        let (commands, out, cx) = Default::default();
        (
            Self { commands: sender },
            queued.capacity(QUEUE).then("feeder", Feeding { commands, out, cx }),
        )
    }

    /// Queues an item.
    ///
    /// # Panics
    ///
    /// If the flow is closed. So do the other methods that queue something.
    #[track_caller]
    pub fn send(&self, item: T) {
        self.queue(Command::Item(item));
    }

    /// Queues each of `items`.
    #[track_caller]
    pub fn send_all(&self, items: impl IntoIterator<Item = T>) {
        for item in items {
            self.send(item);
        }
    }

    /// [Raises](StageContext::raise) a signal, or a [`Watermark`](crate::Watermark), on this flow
    /// behind the items queued so far. To put one into all sources, use the run's
    /// [`inject`](crate::RunHandle::inject).
    #[track_caller]
    pub fn raise(&self, signal: impl Signal) {
        self.queue(Command::Raise(Box::new(|cx| cx.raise(signal))));
    }

    /// Ends the flow, behind what has been queued.
    pub fn close(&self) {
        self.commands.close();
    }

    #[track_caller]
    fn queue(&self, command: Command<T>) {
        assert!(
            self.commands.try_send(command).is_ok(),
            "the feeder's flow takes no more: it was closed, its reader has finished, or the run \
             has failed"
        );
    }
}

impl<T> fmt::Debug for Feeder<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Feeder").field("closed", &self.commands.is_closed()).finish_non_exhaustive()
    }
}
