//! A place in a stream, up to which a source has sent all its messages.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::pull::Delivery;
use crate::StageContext;
use crate::extend::RunResource;
use crate::sync::Mutex;

/// Stores hold these field names.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Mark {
    pub sequence: u64,
    /// When the latest of them was stored. A stream that uses their numbers again, as after a power
    /// cut, does so for later ones.
    time: u64,
}

impl Mark {
    pub fn of(delivery: &Delivery) -> Self {
        Self { sequence: delivery.sequence, time: delivery.time }
    }

    pub fn covers(&self, other: Self) -> bool {
        other.sequence <= self.sequence && other.time <= self.time
    }

    pub fn advance(&mut self, to: Self) {
        if !self.covers(to) {
            *self = Self { sequence: to.sequence, time: self.time.max(to.time) };
        }
    }
}

/// By name, what the run's sources have committed, for those that replace them. The state that an
/// edit hands over may be ahead of that. A server that is killed can forget what it has been told.
pub(super) struct Commits<S>(Mutex<HashMap<String, S>>);

impl<S> Default for Commits<S> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<S: Send + 'static> RunResource for Commits<S> {}

impl<S: Clone + Send + 'static> Commits<S> {
    pub fn note(cx: &StageContext, state: S) {
        cx.resource::<Self>().0.lock().insert(cx.name().to_owned(), state);
    }

    pub fn last(cx: &StageContext) -> Option<S> {
        cx.resource::<Self>().0.lock().get(cx.name()).cloned()
    }
}
