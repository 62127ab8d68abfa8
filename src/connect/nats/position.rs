//! How far a source that is saved has read, so that nothing which was committed is sent again.
//!
//! The consumer forgets a message when it is acknowledged, which is after the commit. The position
//! covers the time between the two.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use super::pull::Delivery;
use crate::stages::delivery::Fate;
use crate::{Checkpoint, SavedState, StageResult};

/// The consumer has no message up to this one that has yet to be sent.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Mark {
    sequence: u64,
    /// When the latest of them was stored. A stream that was made again has only later ones.
    time: u64,
}

impl Mark {
    fn advance(&mut self, delivery: &Delivery) {
        self.sequence = self.sequence.max(delivery.sequence);
        self.time = self.time.max(delivery.time);
    }
}

/// Stores hold these field names.
#[derive(Serialize, Deserialize)]
struct Stored {
    consumer: String,
    mark: Mark,
    /// Why these messages are to become dead letters.
    failed: BTreeMap<u64, String>,
}

#[derive(Default)]
pub(super) struct Position {
    /// The stream's name and the consumer's.
    consumer: String,
    sent: Mark,
    committed: Mark,
    /// Of the messages between those two.
    fates: VecDeque<(u64, Fate)>,
    /// The dead letters that an earlier run has committed, and may not have stored.
    pub owed: BTreeMap<u64, String>,
}

impl Position {
    pub fn new(stream: &str, consumer: &str) -> Self {
        Self { consumer: format!("{stream}.{consumer}"), ..Self::default() }
    }

    pub fn reset(&mut self) {
        *self = Self { consumer: std::mem::take(&mut self.consumer), ..Self::default() };
    }

    pub fn restore(&mut self, saved: &SavedState) -> StageResult {
        let Stored { consumer, mark, failed } = serde_json::from_slice(saved.as_bytes())
            .map_err(|why| SavedState::misfit(format_args!("it cannot be read: {why}")))?;
        // A source that an edit has replaced has acknowledged all that it could commit.
        if consumer == self.consumer && !saved.is_handed_over() {
            (self.sent, self.committed, self.owed) = (mark, mark, failed);
        }
        Ok(())
    }

    /// Whether a message that the source does not hold has been committed before.
    pub fn covers(&mut self, delivery: &Delivery) -> bool {
        if delivery.sequence <= self.sent.sequence && delivery.time > self.sent.time {
            self.reset();
        }
        delivery.sequence <= self.sent.sequence
    }

    /// Only for a message before which all have been sent.
    pub fn note_sent(&mut self, delivery: &Delivery, fate: Option<&Fate>) {
        self.sent.advance(delivery);
        self.fates.extend(fate.map(|fate| (delivery.sequence, fate.clone())));
    }

    pub fn note_committed(&mut self, delivery: &Delivery) {
        if delivery.sequence <= self.sent.sequence {
            self.committed.advance(delivery);
            if self.fates.front().is_some_and(|(sequence, _)| *sequence == delivery.sequence) {
                self.fates.pop_front();
            }
        }
    }

    pub fn rewind(&mut self) {
        self.sent = self.committed;
        self.fates.clear();
    }

    /// The fates are known only once the checkpoint has passed the stages below.
    pub fn save(&self, checkpoint: &mut Checkpoint) {
        if !checkpoint.wants_state() {
            return;
        }
        let (consumer, mark) = (self.consumer.clone(), self.sent);
        let (owed, fates) = (self.owed.clone(), self.fates.clone());
        checkpoint.save_bytes_at_commit(move || {
            let mut failed = owed.clone();
            failed.extend(fates.iter().filter_map(|(at, fate)| Some((*at, fate.cause()?))));
            let stored = Stored { consumer: consumer.clone(), mark, failed };
            serde_json::to_vec(&stored).unwrap_or_default()
        });
    }
}
