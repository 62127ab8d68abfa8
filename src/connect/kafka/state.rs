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

pub(super) struct Fetched {
    lease: u64,
    pub message: Message<Vec<u8>>,
}

/// The offsets are those of the next message, as Kafka counts: `committed <= passed <= taken`.
pub(super) struct Lease {
    pub topic: Arc<str>,
    pub partition: i32,
    first: i64,
    /// How far the client has fetched.
    fetched: i64,
    /// How far the stage has emitted.
    taken: i64,
    /// How far checkpoints have committed.
    pub passed: i64,
    /// How far the broker has confirmed.
    pub committed: i64,
    /// It is being handed over, so nothing more is emitted.
    ending: bool,
}

#[derive(Default)]
pub(super) struct ConsumerState {
    inbox: VecDeque<Fetched>,
    /// How many messages the stage has taken that have not passed.
    under_way: usize,
    pub leases: HashMap<u64, Lease>,
    /// The number of each partition's lease, which begins with its first message.
    numbers: HashMap<Arc<str>, HashMap<i32, u64>>,
    last_number: u64,
    /// A rebalance waits for a checkpoint.
    hurry: bool,
    failure: Option<String>,
    /// Why it must fail once all that it holds has passed.
    last_word: Option<String>,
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
    Emit(Fetched),
    Hurry,
    Fail(String),
}

impl ConsumerState {
    pub fn held(&self) -> usize {
        self.inbox.len() + self.under_way
    }

    pub fn owes_commit(&self) -> bool {
        self.leases.values().any(|lease| lease.committed < lease.passed)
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

    /// What it holds may be all that is left of those messages, so they pass first.
    pub fn fail_when_drained(&mut self, why: String) {
        (self.last_word, self.hurry) = (Some(why), true);
        self.wake_stage();
    }

    pub fn deliver(&mut self, message: &BorrowedMessage<'_>) {
        let (partition, offset) = (message.partition(), message.offset());
        let known = self.number_of(message);
        let number = known.unwrap_or_else(|| {
            self.last_number += 1;
            let numbers = self.numbers.entry(message.topic().into()).or_default();
            numbers.insert(partition, self.last_number);
            self.last_number
        });
        // The first offset is committed too, or with `latest` a crash would begin further on.
        let lease = self.leases.entry(number).or_insert_with(|| {
            let (topic, [first, fetched, taken, passed]) = (message.topic().into(), [offset; 4]);
            let committed = offset - 1;
            Lease { topic, partition, first, fetched, taken, passed, committed, ending: false }
        });
        lease.fetched = offset + 1;
        self.inbox
            .push_back(Fetched { lease: number, message: Message::of(message, &lease.topic) });
        self.wake_stage();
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
        self.inbox.retain(|fetched| is_live(&self.leases, fetched));
        self.hurry = true;
        self.wake_stage();
    }

    /// Whether all that was emitted from the partitions being handed over has passed.
    pub fn can_hand_over(&self) -> bool {
        self.leases.values().all(|lease| !lease.ending || lease.passed == lease.taken)
    }

    /// Returns the partitions whose next owner will repeat messages.
    pub fn end_handover(&mut self) -> Vec<String> {
        let ended = self.leases.extract_if(|_, lease| lease.ending).map(|(_, lease)| lease);
        let repeating = ended.filter(|lease| lease.committed.max(lease.first) < lease.taken);
        repeating.map(|lease| format!("{}/{}", lease.topic, lease.partition)).collect()
    }

    pub fn poll_action(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.held() == 0 && self.failure.is_none() {
            self.failure = self.last_word.take();
        }
        if self.hurry || self.failure.is_some() || !self.inbox.is_empty() {
            return Poll::Ready(());
        }
        self.stage = Some(cx.waker().clone());
        Poll::Pending
    }

    pub fn take_action(&mut self) -> Option<ConsumerAction> {
        if let Some(why) = self.failure.take() {
            return Some(ConsumerAction::Fail(why));
        }
        if std::mem::take(&mut self.hurry) {
            return Some(ConsumerAction::Hurry);
        }
        let fetched = self.inbox.pop_front()?;
        self.under_way += 1;
        if let Some(lease) = self.leases.get_mut(&fetched.lease) {
            lease.taken = fetched.message.offset() + 1;
        }
        Some(ConsumerAction::Emit(fetched))
    }

    pub fn pass(&mut self, messages: &[Fetched]) {
        self.under_way -= messages.len();
        for fetched in messages {
            if let Some(lease) = self.leases.get_mut(&fetched.lease) {
                let next = fetched.message.offset() + 1;
                // Offsets go back when a log is truncated, or the client resets its position.
                if next <= lease.committed {
                    lease.committed = next - 1;
                }
                lease.passed = next;
            }
        }
        if self.last_word.is_some() {
            self.wake_stage();
        }
    }

    /// Puts messages back to be emitted again. Those of a partition that has gone are its next
    /// owner's to repeat.
    pub fn put_back(&mut self, messages: Vec<Fetched>) {
        self.under_way -= messages.len();
        self.leases.values_mut().for_each(|lease| lease.taken = lease.passed);
        for fetched in messages.into_iter().rev().filter(|fetched| is_live(&self.leases, fetched)) {
            self.inbox.push_front(fetched);
        }
        self.wake_stage();
    }

    fn wake_stage(&mut self) {
        self.stage.take().into_iter().for_each(Waker::wake);
    }
}

fn is_live(leases: &HashMap<u64, Lease>, fetched: &Fetched) -> bool {
    leases.get(&fetched.lease).is_some_and(|lease| !lease.ending)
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
