//! The timing metrics of a real-time stage.

use std::fmt;
use std::time::Duration;

use crate::StageSummary;
use crate::extend::CustomMetrics;
use hdrhistogram::Histogram;

/// Longer times count as this long.
const LONGEST: Duration = Duration::from_secs(3600);

/// How long the items of a real-time stage took, from their arrival until their result was sent.
///
/// Times are kept to within 1%, rounded up.
#[derive(Clone, Default)]
pub struct Latency {
    pub(crate) items: Times,
    pub(crate) timer: Times,
    pub(crate) misses: u64,
    pub(crate) shed: u64,
}

/// In microseconds. It is of its full size from the start, so recording never allocates.
#[derive(Clone)]
pub(crate) struct Times(Histogram<u64>);

impl Default for Times {
    fn default() -> Self {
        Self(Histogram::new_with_max(LONGEST.as_micros() as u64, 2).expect("the bounds are valid"))
    }
}

impl Times {
    pub fn record(&mut self, time: Duration) {
        self.0.saturating_record(time.min(LONGEST).as_nanos().div_ceil(1000) as u64);
    }

    fn quantile(&self, quantile: f64) -> Duration {
        Duration::from_micros(self.0.value_at_quantile(quantile.clamp(0.0, 1.0)))
    }
}

impl Latency {
    /// The items whose results were sent.
    pub fn count(&self) -> u64 {
        self.items.0.len()
    }

    /// The latency that this part of them kept, such as 0.99. At 1 it is the longest.
    pub fn quantile(&self, quantile: f64) -> Duration {
        self.items.quantile(quantile)
    }

    /// How many of them were later than the deadline.
    pub fn misses(&self) -> u64 {
        self.misses
    }

    /// The items that were let go because they could no longer meet the deadline.
    pub fn shed(&self) -> u64 {
        self.shed
    }

    /// How long after its timeout a batch was released, at this quantile.
    pub fn timer_lateness(&self, quantile: f64) -> Duration {
        self.timer.quantile(quantile)
    }
}

impl CustomMetrics for Latency {
    fn subtract(&mut self, earlier: &Self) {
        for (times, earlier) in
            [(&mut self.items, &earlier.items), (&mut self.timer, &earlier.timer)]
        {
            // The summaries were given in the wrong order, and other totals then stop at zero too.
            if times.0.subtract(&earlier.0).is_err() {
                times.0.reset();
            }
        }
        self.misses = self.misses.saturating_sub(earlier.misses);
        self.shed = self.shed.saturating_sub(earlier.shed);
    }
}

impl StageSummary {
    /// The latencies and deadline misses of a [real-time](crate::realtime) stage.
    pub fn latency(&self) -> Option<&Latency> {
        self.custom_metrics()
    }
}

impl fmt::Display for Latency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ([p50, p99, max], Self { misses, shed, .. }) =
            ([0.5, 0.99, 1.0].map(|q| self.quantile(q)), self);
        write!(f, "p50 {p50:.1?}, p99 {p99:.1?}, max {max:.1?}; {misses} missed, {shed} shed")
    }
}

impl fmt::Debug for Latency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Latency({self})")
    }
}
