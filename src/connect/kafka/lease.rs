//! One assignment of a partition: how far it has been read, and what its next commit must say.

use std::sync::Arc;

use super::attempts::Attempts;

/// How many offsets one record of a second attempt covers.
const RETRY_SPAN: i64 = 256;

/// The offsets are those of the next message, as Kafka counts: `committed <= passed <= taken`.
pub(super) struct Lease {
    pub topic: Arc<str>,
    pub partition: i32,
    /// Its index among the source's parts.
    pub part: usize,
    first: i64,
    /// How far the client has fetched.
    pub fetched: i64,
    /// How far the stage has emitted.
    pub taken: i64,
    /// How far checkpoints have committed.
    pub passed: i64,
    /// How far the broker has confirmed.
    pub committed: i64,
    /// It is being handed over, so nothing more is emitted.
    pub ending: bool,
    pub attempts: Attempts,
    /// How many messages on their first attempt a crash could take with it.
    exposed: i64,
    /// Numbers the changes to the metadata that need a commit of their own.
    version: u64,
    confirmed_version: u64,
}

/// What is sent to the broker.
pub(super) struct Commit {
    pub offset: i64,
    pub metadata: String,
    version: u64,
}

impl Lease {
    /// Its first offset is committed too, or with `latest` a crash would begin further on.
    pub fn new(place: (&str, i32, i64), attempts: Attempts, exposed: usize) -> Self {
        let (topic, partition, offset) = place;
        Self {
            topic: topic.into(),
            partition,
            part: 0,
            first: offset,
            fetched: offset,
            taken: offset,
            passed: offset,
            committed: offset,
            ending: false,
            attempts,
            exposed: exposed.try_into().unwrap_or(i64::MAX),
            version: 1,
            confirmed_version: 0,
        }
    }

    /// Whether the broker knows what a crash would cost the message at `offset`. If not, a commit
    /// is owed, and the message must wait for it.
    pub fn is_covered(&mut self, offset: i64, attempt: u32, is_alone: bool) -> bool {
        let at_stake = &mut self.attempts.at_stake;
        let is_at_stake = at_stake.is_some_and(|(end, count)| offset < end && count == attempt);
        if (attempt > 1 || is_alone) && !is_at_stake {
            *at_stake = Some((offset + if is_alone { 1 } else { RETRY_SPAN }, attempt));
            self.version += 1;
        }
        self.confirmed_version == self.version
    }

    /// A crash is no longer the fault of the messages under way.
    pub fn excuse(&mut self) {
        self.attempts.at_stake = None;
        self.version += 1;
    }

    /// Nothing more will be emitted.
    pub fn close(&mut self) {
        self.exposed = 0;
        self.excuse();
    }

    pub fn pass(&mut self, offset: i64) {
        // Offsets go back when a log is truncated, or the client resets its position.
        self.committed = self.committed.min(offset);
        (self.passed, self.attempts.cause) = (offset + 1, None);
        self.attempts.narrow(self.passed, i64::MAX);
        self.attempts.at_stake.take_if(|_| self.passed == self.taken);
    }

    pub fn owes_offset(&self) -> bool {
        self.committed < self.passed
    }

    pub fn owes_commit(&self) -> bool {
        self.owes_offset() || self.confirmed_version < self.version
    }

    pub fn next_commit(&self) -> Commit {
        let fresh = (self.exposed > 0).then(|| (self.passed.saturating_add(self.exposed), 1));
        Commit { offset: self.passed, metadata: self.attempts.write(fresh), version: self.version }
    }

    pub fn confirm(&mut self, commit: &Commit) {
        (self.committed, self.confirmed_version) = (commit.offset, commit.version);
    }

    /// Whether its next owner would get messages that have been emitted.
    pub fn would_repeat(&self) -> bool {
        self.committed.max(self.first) < self.taken
    }
}
