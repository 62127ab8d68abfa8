//! The stage after each source, by which a run is slowed, paused and stepped.

use std::sync::Arc;
use std::time::Duration;

use teejoin::prelude::*;
use teejoin::record::Record;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

/// Begins the last part of such a stage's name. Its waiting is no work of the source.
const NAME: &str = "studio pace";
/// How soon one that waits sees that it has been removed, and the most lost time that it makes up.
const GLANCE: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Default)]
pub(crate) struct Pace {
    /// Until the taps are set, so that they miss nothing.
    pub is_held: bool,
    pub is_paused: bool,
    pub steps: u64,
    pub per_second: Option<f64>,
}

#[derive(Stage)]
struct Gate {
    #[input(on_record)]
    records: Input<Record>,
    #[output]
    out: Output<Record>,
    #[context]
    cx: StageContext,
    orders: watch::Receiver<Pace>,
    pace: Pace,
    steps: u64,
    last: Instant,
}

impl Gate {
    async fn on_record(&mut self, record: Record) -> StageResult {
        loop {
            if self.orders.has_changed().unwrap_or(false) {
                self.pace = *self.orders.borrow_and_update();
            }
            let wake = match self.pace {
                Pace { is_held: false, is_paused: false, per_second: None, .. } => break,
                // Its source has been removed, and the edit waits for what that had read ahead.
                _ if self.cx.is_stopping() => break,
                Pace { is_held: false, steps, .. } if steps > self.steps => {
                    self.steps += 1;
                    break;
                }
                Pace { is_held: false, is_paused: false, per_second: Some(rate), .. } => {
                    let (due, now) =
                        (self.last + Duration::from_secs_f64(1.0 / rate), Instant::now());
                    if due <= now {
                        self.last = due.max(now - GLANCE);
                        break;
                    }
                    due.min(now + GLANCE)
                }
                _ => Instant::now() + GLANCE,
            };
            if let Ok(changed) = timeout_at(wake, self.orders.changed()).await {
                changed.map_err(StageError::fatal)?;
                self.orders.mark_changed();
            }
        }
        Ok(self.out.send(record).await?)
    }
}

pub(crate) fn gates(
    orders: &watch::Sender<Pace>,
) -> Arc<dyn Fn(Flow<Record>) -> Flow<Record> + Send + Sync> {
    let (orders, count) = (orders.subscribe(), std::sync::atomic::AtomicU64::new(0));
    Arc::new(move |source| {
        let (pace, (records, out, cx)) = (*orders.borrow(), Default::default());
        let gate = Gate {
            records,
            out,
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
    })
}

pub(crate) fn is_a_gate(node: &str) -> bool {
    node.rsplit('/').next().is_some_and(|own| own.starts_with(NAME))
}
