//! The state of a sink: the messages that wait for their checkpoint, and the markers to delete.
//!
//! Each stage is a new sender. A marker is needed as long as a stored state has a batch of its
//! sender, so it is deleted by the commit of the first that has none. No commit follows the
//! stage's last, so there a note says which senders are done.

use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_bytes::{ByteBuf, Bytes};

use super::backend::Message;
use super::exact::{ExactChannel, Position};
use super::random_id;
use crate::stages::Transactions;
use crate::{Checkpoint, SavedState, StageContext, StageResult};

/// What came before one checkpoint.
#[derive(Serialize, Deserialize)]
struct Batch {
    sender: u64,
    /// How many messages of that sender come before.
    first: u64,
    messages: Vec<Message>,
    /// The senders whose markers its commit makes needless.
    forgets: Vec<u64>,
}

pub(super) struct Outbox {
    pub channel: Arc<dyn ExactChannel>,
    next: Position,
    batches: Transactions<Batch>,
    /// Earlier senders whose batches it has put, and that no batch forgets yet.
    spent: Vec<u64>,
    /// The senders in the stage's note.
    done: Vec<u64>,
    /// The checkpoint that it last prepared for.
    latest: u64,
}

impl Outbox {
    pub fn new(channel: Arc<dyn ExactChannel>) -> Self {
        let next = Position { sender: random_id(), count: 0 };
        let (batches, spent, done, latest) = Default::default();
        Self { channel, next, batches, spent, done, latest }
    }

    pub fn restore(&mut self, saved: &SavedState, cx: &StageContext) -> StageResult {
        let note = cx.note().unwrap_or_default();
        self.done = note.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
        self.batches.restore(saved)
    }

    /// The count stays, since a marker may skip.
    pub fn reset(&mut self) {
        (self.batches, self.spent) = Default::default();
    }

    /// Even with no message there is a batch, so that the state names the sender.
    pub fn prepare(&mut self, checkpoint: &mut Checkpoint, messages: Vec<Message>) -> StageResult {
        let Position { sender, count: first } = self.next;
        self.next.count += messages.len() as u64;
        self.latest = checkpoint.id();
        let batch = (checkpoint.wants_state() || !messages.is_empty()).then(|| Batch {
            sender,
            first,
            messages,
            forgets: std::mem::take(&mut self.spent),
        });
        self.batches.prepare(checkpoint, batch)
    }

    /// Takes out the next messages to put, as [`Transactions::next_due`] does.
    pub fn next_due(&mut self, committed: Option<u64>) -> Option<(Vec<Message>, Position)> {
        loop {
            let Batch { sender, first, messages, forgets } = self.batches.next_due(committed)?;
            if !forgets.is_empty() {
                drop(self.channel.forget(forgets));
            }
            if sender != self.next.sender && !self.spent.contains(&sender) {
                self.spent.push(sender);
            }
            if !messages.is_empty() && !self.done.contains(&sender) {
                return Some((messages, Position { sender, count: first }));
            }
        }
    }

    /// For a stage that has finished, and has put what is due. If that was all, deletes the markers.
    pub async fn conclude(&mut self, committed: u64, cx: &StageContext) -> StageResult {
        // The note of a removed stage could be taken for that of a namesake.
        if committed < self.latest || cx.is_removed_by_edit() {
            return Ok(());
        }
        let mut senders = std::mem::take(&mut self.spent);
        senders.extend((self.next.count > 0).then_some(self.next.sender));
        if !senders.is_empty() {
            cx.set_note(senders.iter().flat_map(|sender| sender.to_le_bytes()).collect()).await?;
            // The store tries again, and a marker that stays does no harm.
            self.channel.forget(senders).await.ok();
        }
        Ok(())
    }

    /// Gives how many messages it has not put.
    pub fn discard(mut self) -> usize {
        let all = std::iter::from_fn(|| self.batches.next_due(Some(u64::MAX)));
        all.map(|batch| batch.messages.len()).sum()
    }
}

impl Serialize for Message {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        (&self.subject, self.priority, Bytes::new(&self.body)).serialize(to)
    }
}

impl<'de> Deserialize<'de> for Message {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let (subject, priority, body) = <(String, u8, ByteBuf)>::deserialize(from)?;
        Ok(Self { subject, priority, body: body.into_vec().into() })
    }
}
