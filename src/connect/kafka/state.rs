//! What the source's stage and its client's threads share.
//!
//! Each assignment of a partition is a lease, with a number that is never used again. A message
//! belongs to the lease under which it was fetched. So a checkpoint that commits after a rebalance
//! cannot move the offset of a partition that has gone, or that has gone and come back.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use rdkafka::Message as _;
use rdkafka::message::BorrowedMessage;

use super::Message;
use super::lease::Lease;
use crate::stages::delivery::Blame;
use crate::stages::event_time::Parts;

pub(super) struct Fetched {
    lease: u64,
    pub message: Message<Vec<u8>>,
    /// From 1. It is known once the stage has taken the message.
    pub attempt: u32,
}

impl Fetched {
    pub fn bytes(&self) -> usize {
        self.message.value().len()
    }
}

#[derive(Default)]
pub(super) struct ConsumerState {
    inbox: VecDeque<Fetched>,
    /// How many messages the stage has taken that have not passed.
    under_way: usize,
    /// Of those and of the inbox.
    pub held_bytes: usize,
    /// The first in the inbox must wait for a checkpoint, or for the broker to confirm a commit.
    is_paused: bool,
    pub leases: HashMap<u64, Lease>,
    /// The number of each partition's lease, which begins with its first message.
    numbers: HashMap<Arc<str>, HashMap<i32, u64>>,
    last_number: u64,
    /// The partitions that it has been assigned.
    pub parts: Parts,
    /// A rebalance waits for a checkpoint.
    wants_checkpoint: bool,
    failure: Option<String>,
    /// Why it must fail once all that it holds has passed.
    deferred_failure: Option<String>,
    /// Why the last commit failed, if it did.
    pub refusal: Option<String>,
    /// The stage has stopped, and waits for the last commit.
    pub closing: bool,
    /// Nothing more will be committed.
    pub abandoned: bool,
    stage: Option<Waker>,
}

/// What the stage is to do next.
pub(super) enum ConsumerAction {
    /// With the cause of its last failure, if that was its last attempt.
    Emit(Fetched, Option<String>),
    RequestCheckpoint,
    Fail(String),
}

impl ConsumerState {
    pub fn held(&self) -> usize {
        self.inbox.len() + self.under_way
    }

    pub fn owes_commit(&self) -> bool {
        self.leases.values().any(Lease::owes_commit)
    }

    pub fn is_over(&self) -> bool {
        self.abandoned || (self.closing && !self.owes_commit())
    }

    fn number_of(&self, message: &BorrowedMessage<'_>) -> Option<u64> {
        self.numbers.get(message.topic())?.get(&message.partition()).copied()
    }

    /// The offset behind the last message from this one's partition, if its lease has had one.
    pub fn fetched_before(&self, message: &BorrowedMessage<'_>) -> Option<i64> {
        Some(self.leases.get(&self.number_of(message)?)?.fetched)
    }

    pub fn open_part(&self, topic: &str, partition: i32) -> usize {
        self.parts.open(&format!("partition {partition} of {topic:?}"))
    }

    /// What it holds may be all that is left of those messages, so they pass first.
    pub fn fail_when_drained(&mut self, why: String) {
        (self.deferred_failure, self.wants_checkpoint) = (Some(why), true);
        self.wake_stage();
    }

    /// A partition's first message comes with its new `lease`.
    pub fn deliver(&mut self, message: &BorrowedMessage<'_>, lease: Option<Lease>) {
        if self.closing {
            return;
        }
        if let Some(mut lease) = lease {
            lease.part = self.open_part(&lease.topic, lease.partition);
            self.last_number += 1;
            let numbers = self.numbers.entry(Arc::clone(&lease.topic)).or_default();
            numbers.insert(lease.partition, self.last_number);
            self.leases.insert(self.last_number, lease);
        }
        let Some(number) = self.number_of(message) else { return };
        let Some(lease) = self.leases.get_mut(&number) else { return };
        lease.fetched = message.offset() + 1;
        let message = Message::of(message, &lease.topic);
        let fetched = Fetched { lease: number, message, attempt: 0 };
        self.held_bytes += fetched.bytes();
        self.inbox.push_back(fetched);
        if !self.is_paused {
            self.wake_stage();
        }
    }

    pub fn fail(&mut self, why: String) {
        self.failure.get_or_insert(why);
        self.wake_stage();
    }

    /// Stops emitting from these partitions, and asks for a checkpoint.
    pub fn begin_handover<'a>(&mut self, partitions: impl Iterator<Item = (&'a str, i32)>) {
        for (topic, partition) in partitions {
            let number = self.numbers.get_mut(topic).and_then(|numbers| numbers.remove(&partition));
            if let Some(lease) = number.and_then(|number| self.leases.get_mut(&number)) {
                lease.ending = true;
            }
        }
        self.wants_checkpoint = true;
        self.drop_ended();
    }

    /// Whether all that was emitted from the partitions being handed over has passed.
    pub fn can_hand_over(&self) -> bool {
        self.leases.values().all(|lease| !lease.ending || lease.passed == lease.taken)
    }

    /// Returns the partitions whose next owner will repeat messages.
    pub fn end_handover(&mut self) -> Vec<String> {
        let ended = self.leases.extract_if(|_, lease| lease.ending).map(|(_, lease)| lease);
        let repeating = ended.filter(Lease::would_repeat);
        repeating.map(|lease| format!("{}/{}", lease.topic, lease.partition)).collect()
    }

    pub fn poll_action(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.held() == 0 && self.failure.is_none() {
            self.failure = self.deferred_failure.take();
        }
        if self.wants_checkpoint
            || self.failure.is_some()
            || !(self.inbox.is_empty() || self.is_paused)
        {
            return Poll::Ready(());
        }
        self.stage = Some(cx.waker().clone());
        Poll::Pending
    }

    /// `admit` says whether a message on that attempt may be sent now, and if so whether alone.
    pub fn take_action(
        &mut self,
        admit: impl FnOnce(u32) -> Option<bool>,
    ) -> Option<ConsumerAction> {
        if let Some(why) = self.failure.take() {
            return Some(ConsumerAction::Fail(why));
        }
        if std::mem::take(&mut self.wants_checkpoint) {
            return Some(ConsumerAction::RequestCheckpoint);
        }
        let next = self.inbox.front()?;
        let (offset, lease) = (next.message.offset(), self.leases.get_mut(&next.lease)?);
        let attempt = lease.attempts.of(offset);
        if !admit(attempt).is_some_and(|is_alone| lease.is_covered(offset, attempt, is_alone)) {
            self.is_paused = true;
            return None;
        }
        lease.taken = offset + 1;
        self.under_way += 1;
        let mut fetched = Fetched { attempt, ..self.inbox.pop_front()? };
        fetched.message.mark = self.parts.mark(lease.part).unwrap_or_default().0;
        Some(ConsumerAction::Emit(fetched, lease.attempts.cause.clone()))
    }

    pub fn pass<'a>(&mut self, messages: impl IntoIterator<Item = &'a Fetched>) {
        for fetched in messages {
            self.under_way -= 1;
            self.held_bytes -= fetched.bytes();
            if let Some(lease) = self.leases.get_mut(&fetched.lease) {
                lease.pass(fetched.message.offset());
            }
        }
        self.resume();
    }

    /// Puts messages back to be emitted again. Those of a partition that has gone are its next
    /// owner's to repeat.
    pub fn put_back(&mut self, messages: Vec<Fetched>, blame: &Blame) {
        self.under_way -= messages.len();
        for lease in self.leases.values_mut() {
            lease.taken = lease.passed;
            lease.excuse();
        }
        for fetched in messages.into_iter().rev() {
            let lease = self.leases.get_mut(&fetched.lease);
            if let Some(Lease { attempts, .. }) = lease.filter(|_| *blame != Blame::Innocent) {
                attempts.charge(fetched.message.offset(), fetched.attempt);
                if let Blame::Exhausted(cause) = blame {
                    attempts.cause = Some(cause.clone());
                }
            }
            self.inbox.push_front(fetched);
        }
        self.drop_ended();
    }

    pub fn lease_of(&mut self, fetched: &Fetched) -> Option<&mut Lease> {
        self.leases.get_mut(&fetched.lease)
    }

    fn drop_ended(&mut self) {
        self.inbox.retain(|fetched| {
            let is_live = self.leases.get(&fetched.lease).is_some_and(|lease| !lease.ending);
            self.held_bytes -= if is_live { 0 } else { fetched.bytes() };
            is_live
        });
        self.resume();
    }

    /// Has the stage look again at a message that it could not take.
    pub fn resume(&mut self) {
        self.is_paused = false;
        self.wake_stage();
    }

    fn wake_stage(&mut self) {
        self.stage.take().into_iter().for_each(Waker::wake);
    }
}

#[derive(Default)]
pub(super) struct SharedState {
    state: Mutex<ConsumerState>,
    changed: Condvar,
}

impl SharedState {
    pub fn lock(&self) -> MutexGuard<'_, ConsumerState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes a change that a thread may be waiting for.
    pub fn announce(&self, change: impl FnOnce(&mut ConsumerState)) {
        change(&mut self.lock());
        self.changed.notify_all();
    }

    /// Blocks the thread. Returns whether the state was reached in time.
    pub fn wait(&self, limit: Duration, reached: impl Fn(&ConsumerState) -> bool) -> bool {
        let waited = self.changed.wait_timeout_while(self.lock(), limit, |state| !reached(state));
        !waited.unwrap_or_else(PoisonError::into_inner).1.timed_out()
    }
}
