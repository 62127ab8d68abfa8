//! Finding out why a request got no answer.
//!
//! A failing stage drops its item before the run learns of the failure, so at first a failure looks
//! like a filter. To tell them apart, a signal is sent after the request. A stage takes it only when
//! the handler and the calls before it have returned, so once it has passed every stage, any
//! failure of theirs is known.

use std::pin::pin;
use std::time::Duration;

use futures::future::{Either, select};
use tokio::sync::{Mutex, oneshot};

use super::request::{Answer, RequestError};
use crate::Signal;
use crate::extend::{RunResult, SignalSender};
use crate::sync::{AtomicU64, Ordering};

/// The longest that a stage which is slow, or stuck on other work, may delay the verdict.
const SWEEP_TIMEOUT: Duration = Duration::from_secs(1);

/// Its sender is dropped with the last copy of the signal.
struct Sweep {
    _passed: oneshot::Sender<()>,
}

impl Signal for Sweep {}

pub(super) struct Diagnosis {
    signals: SignalSender,
    ending: RunResult,
    /// How many sweeps have been sent.
    sent: AtomicU64,
    /// The last sweep known to have passed. Locked during one, so that callers share the next.
    passed: Mutex<u64>,
}

impl Diagnosis {
    pub fn new(signals: SignalSender, ending: RunResult) -> Self {
        Self { signals, ending, sent: AtomicU64::new(0), passed: Mutex::new(0) }
    }

    /// Waits for the answer to a request that the pipeline has taken.
    pub async fn wait<R>(&self, answer: Answer<R>) -> Result<R, RequestError> {
        let mut failed = pin!(self.ending.wait_for_failure());
        match select(answer, failed.as_mut()).await {
            Either::Left((Ok(answer), _)) => return answer,
            Either::Left((Err(_dropped), _)) => {
                select(failed, pin!(tokio::time::timeout(SWEEP_TIMEOUT, self.sweep()))).await;
            }
            Either::Right(_) => {}
        }
        Err(self.failure_or(RequestError::Dropped))
    }

    pub fn failure_or(&self, otherwise: RequestError) -> RequestError {
        self.ending.failure().map_or(otherwise, RequestError::Failed)
    }

    /// Returns once a signal that was sent after this call began has passed every stage.
    async fn sweep(&self) {
        let too_early = self.sent.load(Ordering::SeqCst);
        let mut passed = self.passed.lock().await;
        if *passed > too_early {
            return;
        }
        let number = self.sent.fetch_add(1, Ordering::SeqCst) + 1;
        let (_passed, gone) = oneshot::channel();
        if self.signals.raise(Sweep { _passed }) {
            gone.await.ok();
        } else {
            // Nothing can follow the end of the source, so the run's own end must do.
            self.ending.wait().await.ok();
        }
        *passed = number;
    }
}
