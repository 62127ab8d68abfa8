//! How far a source that is saved has read, so that nothing which was committed is sent again.
//!
//! The group's offsets move after a checkpoint has committed. The position covers the time between
//! the two.

use std::collections::BTreeMap;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::Message;
use super::state::{ConsumerState, Fetched};
use crate::stages::delivery::Fate;
use crate::{Checkpoint, SavedState, StageResult};

/// Some messages of a partition. Stores hold these field names.
#[derive(Clone, Serialize, Deserialize)]
struct Span {
    first: i64,
    /// The offset behind the last.
    end: i64,
    /// The latest of their timestamps, which tells them from those of a topic that is made again.
    latest: Option<SystemTime>,
    /// Why these are to become dead letters.
    failed: BTreeMap<i64, String>,
}

/// By topic and partition.
type Spans = BTreeMap<String, BTreeMap<i32, Span>>;

#[derive(Serialize, Deserialize)]
struct Stored {
    group: String,
    /// As of the checkpoint before, and as of this one.
    before: Spans,
    sent: Spans,
}

#[derive(Default)]
pub(super) struct Position {
    group: String,
    /// What checkpoints have committed, and the group's offsets may not have passed.
    committed: Spans,
}

fn include<'a, T>(spans: &'a mut Spans, message: &Message<T>) -> &'a mut Span {
    let (topic, first, latest) = (message.topic(), message.offset(), message.timestamp());
    if !spans.contains_key(topic) {
        spans.insert(topic.to_owned(), BTreeMap::new());
    }
    let partitions = spans.get_mut(topic).expect("it has just been added");
    let new = || Span { first, end: first, latest, failed: BTreeMap::new() };
    let span = partitions.entry(message.partition()).or_insert_with(new);
    (span.end, span.latest) = (span.end.max(first + 1), span.latest.max(latest));
    span
}

impl Position {
    pub fn new(group: &str) -> Self {
        Self { group: group.to_owned(), ..Self::default() }
    }

    pub fn restore(&mut self, saved: &SavedState) -> StageResult {
        let Stored { group, before, sent } = serde_json::from_slice(saved.as_bytes())
            .map_err(|why| SavedState::misfit(format_args!("it cannot be read: {why}")))?;
        if group == self.group {
            // A source that an edit has replaced has committed its own offsets, or lost its items.
            self.committed = if saved.is_handed_over() { before } else { sent };
        }
        Ok(())
    }

    /// `Some` if the message has been committed before, with the cause if it has failed.
    pub fn look_up<T>(&mut self, message: &Message<T>) -> Option<Option<&str>> {
        let (partitions, at) = (self.committed.get_mut(message.topic())?, message.partition());
        let span = partitions.get(&at)?;
        let is_before_end = message.offset() < span.end;
        if message.offset() < span.first || (is_before_end && message.timestamp() > span.latest) {
            // Someone has moved the group's offsets back, or made the topic again.
            partitions.remove(&at);
        }
        let span = partitions.get(&at).filter(|_| is_before_end)?;
        Some(span.failed.get(&message.offset()).map(String::as_str))
    }

    /// For one whose dead letter, if any, has been stored.
    pub fn note_committed<T>(&mut self, message: &Message<T>) {
        include(&mut self.committed, message).failed.remove(&message.offset());
    }

    pub fn is_empty(&self) -> bool {
        self.committed.values().all(BTreeMap::is_empty)
    }

    /// Forgets the messages that the group's offsets have passed.
    pub fn trim(&mut self, state: &ConsumerState) {
        for lease in state.leases.values() {
            let Some(partitions) = self.committed.get_mut(&*lease.topic) else { continue };
            partitions.retain(|&partition, span| {
                if partition == lease.partition {
                    span.first = span.first.max(lease.committed);
                }
                span.first < span.end
            });
        }
    }

    /// The fates are known only once the checkpoint has passed the stages below.
    pub fn save<'a>(
        &self,
        checkpoint: &mut Checkpoint,
        under_way: impl Iterator<Item = &'a (Fetched, Option<Fate>)>,
    ) {
        let (group, before) = (self.group.clone(), self.committed.clone());
        let under_way: Vec<_> =
            under_way.map(|(it, fate)| (it.message.with_value(()), fate.clone())).collect();
        checkpoint.save_bytes_at_commit(move || {
            let mut sent = before.clone();
            for (message, fate) in &under_way {
                let failure = fate.as_ref().and_then(Fate::cause).map(|it| (message.offset(), it));
                include(&mut sent, message).failed.extend(failure);
            }
            let stored = Stored { group: group.clone(), before: before.clone(), sent };
            serde_json::to_vec(&stored).unwrap_or_default()
        });
    }
}
