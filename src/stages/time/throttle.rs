//! Limiting the rate of items, as a whole or for each key.

use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use futures::future::OptionFuture;

use super::RateLimit;
use super::token_bucket::{TIMER_SLACK, Throttle, TokenBucket};
use crate::Hold;
use crate::prelude::*;
use crate::stages::calls::{Order, Slots};

#[derive(Stage)]
#[stage(on_validate = validate, on_close = close)]
#[stage(checkpoints = holds)]
struct Throttled<T> {
    #[input(on_item)]
    input: Input<T>,
    #[output]
    out: Output<T>,
    #[timer(on_earned)]
    timer: Timer,
    #[context]
    cx: StageContext,
    /// The input is paused meanwhile, which also keeps signals and the end behind it.
    waiting: Option<(T, Hold)>,
    bucket: TokenBucket,
}

impl<T: Send + 'static> Throttled<T> {
    fn validate(&mut self) -> StageResult {
        self.bucket.limit().validate()
    }

    fn on_item(&mut self, item: T) -> StageResult {
        self.offer(item, Duration::ZERO);
        Ok(())
    }

    fn on_earned(&mut self) -> StageResult {
        if let Some((item, _hold)) = self.waiting.take() {
            self.input.resume();
            self.offer(item, TIMER_SLACK);
        }
        Ok(())
    }

    fn close(&mut self) -> StageResult {
        self.cx.give_back(self.waiting.take().map(|(item, _)| item));
        Ok(())
    }

    fn offer(&mut self, item: T, slack: Duration) {
        match self.bucket.take(slack) {
            Ok(()) => self.out.emit(item),
            Err(_) if self.bucket.limit().dropping => self.cx.count_dropped(1),
            Err(wait) => {
                self.timer.after(wait);
                self.waiting = Some((item, self.cx.hold()));
                self.input.pause();
            }
        }
    }
}

impl<T: Send + 'static> Flow<T> {
    /// Limits the rate of items. Timers tick once a millisecond, so at higher rates than that the
    /// items that wait leave in small groups.
    ///
    /// Emits each item as soon as `limit` allows. Backpressures while an item waits for that, and
    /// when its output is full. Finishes when its input has ended and the last item is sent.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # use std::time::Duration;
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let start = tokio::time::Instant::now();
    /// let limit = teejoin::stages::Throttle::new(1, Duration::from_secs(1)).burst(2);
    /// let paced = p.iter(1..=4).throttle(limit);
    /// let seconds = paced.map(move |_| start.elapsed().as_secs()).collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!(seconds.get()?, [0, 0, 1, 2]);
    /// # Ok(()) }
    /// ```
    pub fn throttle(self, limit: Throttle) -> Self {
        let (input, out, timer, cx, waiting) = Default::default();
        let bucket = TokenBucket::new(limit);
        self.then("throttle", Throttled { input, out, timer, cx, waiting, bucket })
    }

    /// Limits the rate of each key's items, and keeps their order. A key that waits holds up no
    /// other. Keep a clone of `limit` to change the rates while it runs.
    ///
    /// Emits each item as soon as its key's rate allows, and a signal waits for the items before
    /// it. Backpressures when its output is full, and while more items wait than the
    /// [`capacity`](Flow::capacity) of its input, of which it warns once a minute. Finishes when
    /// its input has ended and the last item is sent.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # use std::time::Duration;
    /// use teejoin::stages::{RateLimit, Throttle};
    ///
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let p = Pipeline::new();
    /// let limit = RateLimit::new(Throttle::new(1, Duration::from_secs(1)))?;
    /// let steps = p.iter([("ann", 1), ("ann", 2), ("bo", 1)]);
    /// let paced = steps.throttle_by_key(limit, |step| step.0).collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!(paced.get()?[2], ("ann", 2));
    /// # Ok(()) }
    /// ```
    pub fn throttle_by_key<K: Hash + Eq + Clone + Send + Sync + 'static>(
        self,
        limit: RateLimit<K>,
        key: impl Fn(&T) -> K + Send + Sync + 'static,
    ) -> Self {
        // Each item is a call that at most rests, so it needs no slot.
        let (slots, key) = (Slots::new(1), Arc::new(key));
        let for_order = Arc::clone(&key);
        let order = Order::per_key(Arc::clone(&slots), move |item| for_order(item));
        self.overlap("throttle_by_key", 1, order, move |_, item| {
            let key = key(&item);
            let wait = (!limit.try_acquire(&key)).then(|| {
                let limit = limit.clone();
                slots.rest(async move { limit.acquire(&key).await })
            });
            async move {
                OptionFuture::from(wait).await;
                item
            }
        })
    }
}
