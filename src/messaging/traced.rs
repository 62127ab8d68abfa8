//! What the stages of pipeline files need to keep one record's fault with it.

use super::backend::Lease;
use super::source::Unpack;
use super::{Consumer, DeadMessage, Error, Queue, Topic, dead};
use crate::extend::ItemOrigin;
use crate::prelude::*;
use crate::stages::delivery::Fate;

pub(crate) struct Traced {
    pub body: Vec<u8>,
    /// It is not what was stored.
    pub is_damaged: bool,
    pub origin: ItemOrigin,
}

impl Traced {
    fn of(lease: &Lease, fate: Option<&Fate>) -> Self {
        let origin = fate.map(Fate::origin).unwrap_or_default();
        Self { body: lease.body.clone(), is_damaged: lease.damaged, origin }
    }

    /// For a message from a queue of dead letters.
    pub fn dead_letter(&self) -> DeadMessage {
        dead::read(&self.body)
    }
}

impl<T> Queue<T> {
    /// Refuses a message that it would never take.
    pub(crate) fn check(&self, subject: &str, size: usize) -> Result<(), Error> {
        self.0.check(subject, size).map_err(|error| self.0.here(error))
    }
}

impl<T> Topic<T> {
    /// Refuses a message that it would never take.
    pub(crate) fn check(&self, subject: &str, size: usize) -> Result<(), Error> {
        self.0.check(subject, size).map_err(|error| self.0.here(error))
    }
}

impl Pipeline {
    /// Like [`consume`](Self::consume), but a message whose origin is told of a failure becomes a
    /// dead letter. With `until_empty` that fails the run at its end, unless `max_attempts` is set.
    pub(crate) fn consume_traced<T>(&self, of: Consumer<T>, until_empty: bool) -> Flow<Traced> {
        self.add_consumer(of, Unpack::Trace(Traced::of), !until_empty)
    }
}
