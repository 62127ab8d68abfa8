//! How far a source that is saved has read, so that nothing which was committed is sent again.
//!
//! The consumer forgets a message when it is acknowledged, which is after the commit. The position
//! covers the time between the two.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use super::mark::{Commits, Mark};
use super::pull::Delivery;
use crate::stages::delivery::Fate;
use crate::{Checkpoint, SavedState, StageContext, StageResult};

/// Stores hold these field names.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Stored {
    /// The stream's name and the consumer's.
    consumer: String,
    /// When the stream was made, if the server has told.
    created: Option<String>,
    mark: Mark,
    /// Why these messages are to become dead letters.
    failed: BTreeMap<u64, String>,
}

#[derive(Default)]
pub(super) struct Position {
    consumer: String,
    pub created: Option<String>,
    /// The last commit, until it reads on from there.
    restored: Option<Stored>,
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
        (self.restored, self.committed, self.owed) = Default::default();
    }

    pub fn restore(&mut self, saved: &SavedState, cx: &StageContext) -> StageResult {
        let misfit = |why| SavedState::misfit(format_args!("it cannot be read: {why}"));
        self.restored = match saved.is_handed_over() {
            true => Commits::last(cx),
            false => Some(serde_json::from_slice(saved.as_bytes()).map_err(misfit)?),
        };
        Ok(())
    }

    /// Goes back to the last commit, unless that was of another consumer or stream.
    pub fn resume(&mut self, cx: &StageContext) {
        let is_ours = |it: &Stored| {
            let mut times = it.created.iter().zip(&self.created);
            it.consumer == self.consumer && times.all(|(then, now)| then == now)
        };
        if let Some(Stored { mark, failed, .. }) = self.restored.take().filter(is_ours) {
            (self.committed, self.owed) = (mark, failed);
        }
        (self.sent, self.fates) = (self.committed, VecDeque::new());
        self.leave_for_heir(cx);
    }

    pub fn leave_for_heir(&self, cx: &StageContext) {
        Commits::note(cx, self.at(self.committed));
    }

    fn at(&self, mark: Mark) -> Stored {
        let (consumer, created) = (self.consumer.clone(), self.created.clone());
        Stored { consumer, created, mark, failed: self.owed.clone() }
    }

    /// Whether a message that the source does not hold has been committed before.
    pub fn covers(&self, delivery: &Delivery) -> bool {
        self.sent.covers(Mark::of(delivery))
    }

    /// Only for a message before which all have been sent.
    pub fn note_sent(&mut self, delivery: &Delivery, fate: Option<&Fate>) {
        self.sent.advance(Mark::of(delivery));
        self.fates.extend(fate.map(|fate| (delivery.sequence, fate.clone())));
    }

    pub fn note_committed(&mut self, delivery: &Delivery) {
        if self.covers(delivery) {
            self.committed.advance(Mark::of(delivery));
            if self.fates.front().is_some_and(|(sequence, _)| *sequence == delivery.sequence) {
                self.fates.pop_front();
            }
        }
    }

    /// The fates are known only once the checkpoint has passed the stages below.
    pub fn save(&self, checkpoint: &mut Checkpoint) {
        if !checkpoint.wants_state() {
            return;
        }
        let (stored, fates) = (self.at(self.sent), self.fates.clone());
        checkpoint.save_bytes_at_commit(move || {
            let mut stored = stored.clone();
            stored.failed.extend(fates.iter().filter_map(|(at, fate)| Some((*at, fate.cause()?))));
            serde_json::to_vec(&stored).unwrap_or_default()
        });
    }
}
