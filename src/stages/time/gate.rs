//! Keeping items back until a trigger comes or, with no trigger, until the end.

use std::collections::VecDeque;

use crate::Hold;
use crate::prelude::*;
use crate::stages::{at_least_one, checkpoints};

#[derive(Stage)]
#[stage(on_validate = validate, before_signal = drain, on_finish = drain, on_close = close)]
struct Gate<T, R> {
    #[input(on_item, on_end = on_input_end)]
    input: Input<T>,
    /// One, or none.
    #[input(on_trigger, on_end = on_trigger_end, untimed)]
    trigger: Group<Input<R>>,
    #[output]
    out: Output<T>,
    #[context]
    cx: StageContext,
    waiting: VecDeque<T>,
    hold: Option<Hold>,
    input_ended: bool,
    trigger_ended: bool,
    limit: usize,
}

impl<T: Send + 'static, R> Gate<T, R> {
    fn new(trigger: Group<Input<R>>, limit: usize) -> Self {
        let (input, out, cx, waiting, hold, input_ended, trigger_ended) = Default::default();
        Self { input, trigger, out, cx, waiting, hold, input_ended, trigger_ended, limit }
    }

    fn validate(&mut self) -> StageResult {
        at_least_one("limit", self.limit)
    }

    fn on_item(&mut self, item: T) -> StageResult {
        if self.trigger_ended {
            self.out.emit(item);
            return Ok(());
        }
        self.hold.get_or_insert_with(|| self.cx.hold());
        self.waiting.push_back(item);
        if self.waiting.len() == self.limit {
            self.input.pause();
        }
        Ok(())
    }

    fn on_input_end(&mut self) -> StageResult {
        self.input_ended = true;
        if self.waiting.is_empty() { self.release() } else { Ok(()) }
    }

    fn on_trigger(&mut self, _: usize, _: R) -> StageResult {
        self.release()
    }

    fn on_trigger_end(&mut self, _: usize) -> StageResult {
        self.trigger_ended = true;
        self.release()
    }

    fn release(&mut self) -> StageResult {
        self.waiting.drain(..).for_each(|item| self.out.emit(item));
        self.hold = None;
        self.input.resume();
        if self.input_ended {
            self.cx.finish();
        }
        Ok(())
    }

    /// Waits for room, since without a trigger there may be any number of items.
    async fn drain(&mut self) -> StageResult {
        while !self.waiting.is_empty() {
            if !self.out.has_room() {
                self.out.ready().await;
            }
            if self.out.is_closed() {
                return Ok(());
            }
            self.waiting.pop_front().into_iter().for_each(|item| self.out.emit(item));
            tokio::task::coop::consume_budget().await;
        }
        self.release()
    }

    fn close(&mut self) -> StageResult {
        self.cx.give_back(self.waiting.drain(..));
        Ok(())
    }
}

impl<T: Send + 'static> Flow<T> {
    /// Keeps up to `limit` items back until the next item of `trigger`.
    ///
    /// Emits all that wait at each trigger and before a signal. Once `trigger` has ended it keeps
    /// nothing back. Backpressures while `limit` items wait, when a signal that comes by way of
    /// `trigger` can pass the items not yet taken, and when its output is full. Finishes when its
    /// input has ended and the last item is sent.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # use std::time::Duration;
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let start = tokio::time::Instant::now();
    /// let paced = p.iter(1..=3).delay_until(p.clock(Duration::from_secs(1)), 2);
    /// let seconds = paced.map(move |_| start.elapsed().as_secs()).collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!(seconds.get()?, [1, 1, 2]);
    /// # Ok(()) }
    /// ```
    pub fn delay_until<R: Send + 'static>(self, trigger: Flow<R>, limit: usize) -> Self {
        let mut ports = self.pipeline().add_unnamed("delay_until", Gate::new(Group::new(1), limit));
        self.to(ports.input);
        trigger.to(ports.trigger.remove(0));
        let why =
            "it keeps its items until the trigger, and an urgent checkpoint cannot wait so long";
        checkpoints::refuse(ports.out, why)
    }

    /// Keeps the items back, all in memory, until the input ends.
    ///
    /// Emits them in order at the end, and before a signal. Backpressures only while it emits.
    /// Finishes when the last is sent. Do not put it inside a loop, which would wait for these
    /// items before it ends.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let read = p.iter(1..=2).inspect(|n| println!("read {n}"));
    /// let all = read.delay_until_end().inspect(|n| println!("then use {n}")).collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!(all.get()?, [1, 2]);
    /// # Ok(()) }
    /// ```
    pub fn delay_until_end(self) -> Self {
        let stage = Gate::<T, ()>::new(Group::default(), usize::MAX);
        let ports = self.pipeline().add_unnamed("delay_until_end", stage);
        self.to(ports.input);
        let why = "it keeps its items until the end, and an urgent checkpoint cannot wait so long";
        checkpoints::refuse(ports.out, why)
    }
}
