//! Messages that travel in band.

use crate::engine::channel::{Envelope, Origin};
use std::any::Any;
use std::sync::Arc;
use std::time::SystemTime;

/// A message that travels in band, in order with the items, to every stage downstream.
///
/// A stage declares a handler with `#[signal(Type, on_x)]`. It sees each signal once, however many
/// paths lead to it, and the signal goes on when the handler returns. Signals start from
/// [`RunHandle::inject`](crate::RunHandle::inject) or
/// [`StageContext::raise`](crate::StageContext::raise).
pub trait Signal: Any + Send + Sync {}

/// A signal that no more items from before this event time are expected.
///
/// A raised watermark differs from other signals. It only ever moves forward, and of several with no
/// item between them only the last arrives. A join sees the earliest of its open inputs' watermarks.
/// It does not call `before_signal`; instead it leaves a stage once the [`Hold`](crate::Hold)s taken
/// before it came have been dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Watermark(SystemTime);

impl Watermark {
    /// A watermark at `time`.
    pub fn new(time: SystemTime) -> Self {
        Self(time)
    }

    /// Its event time.
    pub fn time(self) -> SystemTime {
        self.0
    }
}

impl Signal for Watermark {}

/// A signal of any type, with its identity. See [`StageContext::signal`](crate::StageContext::signal).
#[derive(Clone)]
pub struct SignalInHand(pub(super) Arc<Envelope>);

/// Where signals start: at one stage, or by injection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SignalOrigin(Origin);

impl SignalInHand {
    /// The signal, to be downcast.
    pub fn as_any(&self) -> &dyn Any {
        &*self.0.signal
    }

    /// Where it started.
    pub fn origin(&self) -> SignalOrigin {
        SignalOrigin(self.0.origin)
    }

    /// Its number among the signals of its origin, from 1.
    pub fn number(&self) -> u64 {
        self.0.number
    }
}
