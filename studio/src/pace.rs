//! The stage after each source, by which a run is slowed, paused and stepped.

use std::time::Duration;

use teejoin::Hold;
use teejoin::prelude::*;
use teejoin::record::Record;
use tokio::sync::watch;
use tokio::time::Instant;

/// Begins the last part of such a stage's name. Its waiting is no work of the source.
const NAME: &str = "studio pace";
/// How soon one that waits sees a new pace.
const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// The most lost time that it makes up.
const CATCH_UP: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Default)]
pub(crate) struct Pace {
    /// Until the taps are set, so that they miss nothing.
    pub is_held: bool,
    pub is_paused: bool,
    pub steps: u64,
    pub per_second: Option<f64>,
}

/// Its handlers are plain, so the source stays fused with what follows, as it is without a studio.
#[derive(Stage)]
#[stage(checkpoints = holds)]
struct Gate {
    #[input(on_record)]
    records: Input<Record>,
    #[output]
    out: Output<Record>,
    #[timer(look_again)]
    timer: Timer,
    #[context]
    cx: StageContext,
    orders: watch::Receiver<Pace>,
    pace: Pace,
    steps: u64,
    last: Instant,
    /// The input is paused meanwhile.
    waiting: Option<(Record, Hold)>,
}

impl Gate {
    #[inline]
    fn on_record(&mut self, record: Record) -> StageResult {
        match self.wait_until() {
            None => self.out.emit(record),
            Some(time) => {
                self.timer.at(time);
                self.waiting = Some((record, self.cx.hold()));
                self.records.pause();
            }
        }
        Ok(())
    }

    fn look_again(&mut self) -> StageResult {
        self.records.resume();
        self.waiting.take().map_or(Ok(()), |(record, _hold)| self.on_record(record))
    }

    /// `None` lets one record pass.
    #[inline]
    fn wait_until(&mut self) -> Option<Instant> {
        if self.orders.has_changed().unwrap_or(false) {
            self.pace = *self.orders.borrow_and_update();
        }
        match self.pace {
            Pace { is_held: false, is_paused: false, per_second: None, .. } => None,
            // Its source has been removed, and the edit waits for what that had read ahead.
            _ if self.cx.is_stopping() => None,
            Pace { is_held: false, steps, .. } if steps > self.steps => {
                self.steps += 1;
                None
            }
            Pace { is_held: false, is_paused: false, per_second: Some(rate), .. } => {
                let (due, now) = (self.last + Duration::from_secs_f64(1.0 / rate), Instant::now());
                if due > now {
                    return Some(due.min(now + POLL_INTERVAL));
                }
                self.last = due.max(now - CATCH_UP);
                None
            }
            _ => Some(Instant::now() + POLL_INTERVAL),
        }
    }
}

pub(crate) fn gates(
    orders: &watch::Sender<Pace>,
) -> impl Fn(Flow<Record>) -> Flow<Record> + Send + Sync + use<> {
    let (orders, count) = (orders.subscribe(), std::sync::atomic::AtomicU64::new(0));
    move |source| {
        let (pace, (records, out, timer, cx, waiting)) = (*orders.borrow(), Default::default());
        let gate = Gate {
            records,
            out,
            timer,
            waiting,
            cx,
            orders: orders.clone(),
            pace,
            steps: pace.steps,
            last: Instant::now(),
        };
        source.through(
            format!("{NAME} {}", count.fetch_add(1, std::sync::atomic::Ordering::Relaxed)),
            gate,
        )
    }
}

pub(crate) fn is_a_gate(node: &str) -> bool {
    node.rsplit('/').next().is_some_and(|own| own.starts_with(NAME))
}
