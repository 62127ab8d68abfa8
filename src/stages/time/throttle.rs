//! Limiting the rate of items with a token bucket.

use std::time::Duration;

use tokio::time::Instant;

use crate::Hold;
use crate::prelude::*;
use crate::stages::{all_of, at_least_one, not_zero};

/// How late tokio's timers fire on an idle runtime. A wait earns this much past a full bucket, or
/// no rate above one item per tick of the timer could be reached.
const TIMER_SLACK: Duration = Duration::from_millis(2);

/// A rate limit, for [`Flow::throttle`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Throttle {
    items: usize,
    period: Duration,
    burst: usize,
    dropping: bool,
}

impl Throttle {
    /// At most `items` per `period`, evenly spaced. An item that comes too soon waits.
    pub fn new(items: usize, period: Duration) -> Self {
        Self { items, period, burst: 1, dropping: false }
    }

    /// Lets up to `items` pass at once, at the start and after a lull. The default is 1.
    pub fn burst(self, items: usize) -> Self {
        Self { burst: items, ..self }
    }

    /// Drops, and counts, an item that comes too soon.
    pub fn dropping(self) -> Self {
        Self { dropping: true, ..self }
    }

    /// Credit is counted in items times nanoseconds, so that nothing is rounded.
    fn earned_in(&self, time: Duration) -> u128 {
        time.as_nanos().saturating_mul(self.items as u128)
    }

    fn cost_of(&self, items: usize) -> u128 {
        self.period.as_nanos().saturating_mul(items as u128)
    }
}

#[derive(Stage)]
#[stage(on_validate = validate, on_close = close)]
#[stage(checkpoints = holds)]
struct Bucket<T> {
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
    credit: u128,
    refilled: Option<Instant>,
    limit: Throttle,
}

impl<T> Bucket<T> {
    fn validate(&mut self) -> StageResult {
        all_of([
            at_least_one("items", self.limit.items),
            not_zero("period", self.limit.period),
            at_least_one("burst", self.limit.burst),
        ])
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
        self.cx.count_undelivered(self.waiting.is_some().into());
        Ok(())
    }

    fn offer(&mut self, item: T, slack: Duration) {
        self.refill(slack);
        let cost = self.limit.cost_of(1);
        if self.credit >= cost {
            self.credit -= cost;
            self.out.emit(item);
        } else if self.limit.dropping {
            self.cx.count_dropped(1);
        } else {
            let nanos = (cost - self.credit).div_ceil(self.limit.items as u128);
            self.timer.after(Duration::from_nanos(nanos.try_into().unwrap_or(u64::MAX)));
            self.waiting = Some((item, self.cx.hold()));
            self.input.pause();
        }
    }

    fn refill(&mut self, slack: Duration) {
        let now = Instant::now();
        let elapsed = now - self.refilled.replace(now).unwrap_or(now);
        let full = self.limit.cost_of(self.limit.burst).saturating_add(self.limit.earned_in(slack));
        self.credit += self.limit.earned_in(elapsed).min(full.saturating_sub(self.credit));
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
        let (input, out, timer, cx, waiting, refilled) = Default::default();
        let credit = limit.cost_of(limit.burst);
        self.then("throttle", Bucket { input, out, timer, cx, waiting, credit, refilled, limit })
    }
}
