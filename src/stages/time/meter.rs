//! Measuring how fast items pass.

use std::time::Duration;

use tokio::time::Instant;

use crate::prelude::*;
use crate::stages::not_zero;

/// What passed a meter since its last reading, or since the start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Throughput {
    items: u64,
    elapsed: Duration,
}

impl Throughput {
    /// How many items passed.
    pub fn items(self) -> u64 {
        self.items
    }

    /// The time in which they did.
    pub fn elapsed(self) -> Duration {
        self.elapsed
    }

    /// Items per second, or 0 if no time has passed.
    pub fn per_second(self) -> f64 {
        if self.elapsed.is_zero() { 0.0 } else { self.items as f64 / self.elapsed.as_secs_f64() }
    }
}

/// Has either a period or one trigger.
#[derive(Stage)]
#[stage(on_validate = validate, on_start = start, on_finish = read_rest)]
#[stage(checkpoints = holds)]
struct Meter<T, R> {
    #[input(on_item, on_end = finish)]
    input: Input<T>,
    #[input(on_trigger, untimed)]
    trigger: Group<Input<R>>,
    /// The readings alone must not keep an endless source going.
    #[output(essential)]
    out: Output<T>,
    #[output]
    readings: Output<Throughput>,
    #[timer(on_tick)]
    timer: Timer,
    #[context]
    cx: StageContext,
    items: u64,
    since: Instant,
    period: Option<Duration>,
}

impl<T, R> Meter<T, R> {
    fn new(trigger: Group<Input<R>>, period: Option<Duration>) -> Self {
        let (input, out, readings, timer, cx, items) = Default::default();
        Self { input, trigger, out, readings, timer, cx, items, since: Instant::now(), period }
    }

    fn validate(&mut self) -> StageResult {
        self.period.map_or(Ok(()), |period| not_zero("period", period))
    }

    fn start(&mut self) -> StageResult {
        self.since = Instant::now();
        if let Some(period) = self.period {
            self.timer.every(period);
        }
        Ok(())
    }

    fn on_item(&mut self, item: T) -> StageResult {
        self.items += 1;
        self.out.emit(item);
        Ok(())
    }

    fn on_tick(&mut self) -> StageResult {
        if self.readings.has_room() { self.read() } else { Ok(()) }
    }

    fn on_trigger(&mut self, _: usize, _: R) -> StageResult {
        self.read()
    }

    fn finish(&mut self) -> StageResult {
        self.cx.finish();
        Ok(())
    }

    fn read_rest(&mut self) -> StageResult {
        if self.items > 0 { self.read() } else { Ok(()) }
    }

    fn read(&mut self) -> StageResult {
        let now = Instant::now();
        let elapsed = now - std::mem::replace(&mut self.since, now);
        self.readings.emit(Throughput { items: std::mem::take(&mut self.items), elapsed });
        Ok(())
    }
}

impl<T: Send + 'static> Flow<T> {
    /// Passes the items on, and returns a second flow that says how many passed in each `period`.
    ///
    /// Emits a reading every `period`, and a last one for any items left uncounted at the end. A
    /// reading that finds no room becomes part of the next. Backpressures when either output is
    /// full. Finishes with its input, or at the first item or reading that is due once nothing
    /// reads the items.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # use std::time::Duration;
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let ticks = p.clock(Duration::from_millis(400)).take(3);
    /// let (ticks, readings) = ticks.throughput(Duration::from_secs(1));
    /// ticks.for_each(drop);
    /// let rates = readings.map(|reading| reading.per_second()).collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!(rates.get()?, [2.0, 5.0]);
    /// # Ok(()) }
    /// ```
    pub fn throughput(self, period: Duration) -> (Self, Flow<Throughput>) {
        let stage = Meter::<T, ()>::new(Group::default(), Some(period));
        let ports = self.pipeline().add_unnamed("throughput", stage);
        self.to(ports.input);
        (ports.out, ports.readings)
    }

    /// [`throughput`](Self::throughput) with a reading for each item of `trigger`.
    ///
    /// Takes no item and no trigger while either output is full. The end of `trigger` does not
    /// finish it.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # use std::time::Duration;
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let ticks = p.clock(Duration::from_millis(400)).take(3);
    /// let (ticks, readings) = ticks.throughput_on(p.clock(Duration::from_secs(1)));
    /// ticks.for_each(drop);
    /// let counts = readings.map(|reading| reading.items()).collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!(counts.get()?, [2, 1]);
    /// # Ok(()) }
    /// ```
    pub fn throughput_on<R: Send + 'static>(self, trigger: Flow<R>) -> (Self, Flow<Throughput>) {
        let mut ports =
            self.pipeline().add_unnamed("throughput_on", Meter::new(Group::new(1), None));
        self.to(ports.input);
        trigger.to(ports.trigger.remove(0));
        (ports.out, ports.readings)
    }
}
