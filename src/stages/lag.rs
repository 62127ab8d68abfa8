//! How far a source is behind its input.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;

use crate::extend::{CustomMetrics, StageHandle};

type Probe = dyn Fn() -> BoxFuture<'static, Option<u64>> + Send + Sync;

/// The way to ask a source how much it has yet to read. It is among the source's
/// [custom metrics](crate::StageSummary::custom_metrics), and costs nothing until it is asked.
#[derive(Clone, Default)]
pub struct Lag(Option<(&'static str, Arc<AssertUnwindSafe<Box<Probe>>>)>);

impl Lag {
    /// For a source's `on_start`. `unit` is a plural, such as `messages`. The run keeps `probe` until
    /// it is dropped, so that should own no connection.
    pub fn report<F: Future<Output = Option<u64>> + Send + 'static>(
        stage: &StageHandle,
        unit: &'static str,
        probe: impl Fn() -> F + Send + Sync + 'static,
    ) {
        let probe: Box<Probe> = Box::new(move || probe().boxed());
        stage.record(|lag: &mut Self| lag.0 = Some((unit, Arc::new(AssertUnwindSafe(probe)))));
    }

    /// The amount and its unit, if the source can tell. It may ask a server.
    pub async fn measure(&self) -> Option<(u64, &'static str)> {
        let (unit, probe) = self.0.as_ref()?;
        Some(((probe.0)().await?, unit))
    }
}

impl CustomMetrics for Lag {
    fn subtract(&mut self, _: &Self) {}
}

impl fmt::Debug for Lag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lag").finish_non_exhaustive()
    }
}
