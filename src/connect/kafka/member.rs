//! The source's membership of its group.
//!
//! The client's calls block, and it must be polled even while the pipeline is full or it is put
//! out of the group. So one thread polls, and another commits.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use rdkafka::client::DefaultClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::BorrowedMessage;
use rdkafka::topic_partition_list::TopicPartitionListElem;
use rdkafka::{ClientContext, Message as _, Offset, TopicPartitionList};
use tokio::sync::oneshot;
use tracing::Span;

use super::Source;
use super::attempts::Attempts;
use super::client::{check_topics, shown};
use super::lease::Lease;
use super::retention::Retention;
use super::state::{ConsumerState, SharedState};
use crate::connect::refusal::MOST_HELD_BYTES;
use crate::stages::Lag;
use crate::stages::delivery::first_trial;
use crate::sync::Mutex;
use crate::{Retry, StageContext, StageError, StageResult};

/// How soon an idle thread notices that the stage has stopped.
const POLL: Duration = Duration::from_millis(100);
/// Pausing drops what the client has fetched ahead, so a short lack of room is waited out.
const PAUSE_AFTER: Duration = Duration::from_millis(500);

/// For one question to a broker.
pub(super) const TIMEOUT: Duration = Duration::from_secs(5);

pub(super) type Client = BaseConsumer<Member>;

pub(super) struct Member {
    shared: Arc<SharedState>,
    limit: usize,
    /// How many messages may be under way together on their first attempt, unless each goes alone.
    exposed: usize,
    timeout: Duration,
    topics: Vec<String>,
    allows_gaps: bool,
    retention: Retention,
    /// Held during a commit, so that none is under way when a partition is given up.
    committing: Mutex<()>,
    /// The client's explanation of the error that `poll` is about to return.
    reason: Mutex<String>,
}

/// Makes the client and looks for the topics. It is not yet in the group.
pub(super) fn open<T>(
    source: &Source<T>,
    shared: &Arc<SharedState>,
) -> impl Future<Output = StageResult<Client>> + use<T> {
    let member = Member {
        shared: Arc::clone(shared),
        limit: source.max_unacknowledged,
        exposed: if first_trial(source.max_attempts) > 1 { source.max_unacknowledged } else { 0 },
        timeout: source.timeout,
        topics: source.topics.clone(),
        allows_gaps: source.allows_gaps,
        retention: Retention::default(),
        committing: Mutex::default(),
        reason: Mutex::default(),
    };
    let (config, may_appear) = (source.config.clone(), source.makes_topics());
    let opening = tokio::task::spawn_blocking(move || {
        let client: Client = config.create_with_context(member).map_err(shown)?;
        let named = client.context().topics.iter().filter(|name| !name.starts_with('^'));
        check_topics(client.client(), named, may_appear).map(|()| client)
    });
    async { opening.await?.map_err(StageError::fatal) }
}

/// Joins the group. The receiver ends when the member has left it.
pub(super) fn join(client: Client, cx: &StageContext) -> StageResult<oneshot::Receiver<()>> {
    let shared = &Arc::clone(&client.context().shared);
    let (alive, left) = oneshot::channel();
    let (client, alive) = (Arc::new(client), Arc::new(alive));
    let asked = Arc::downgrade(&client);
    Lag::report(cx, "messages", move || {
        let asked = asked.clone();
        async { tokio::task::spawn_blocking(move || lag(&*asked.upgrade()?)).await.ok()? }
    });
    for (name, work) in [("poll", poll as fn(&Client)), ("commit", commit)] {
        let (client, alive, shared) = (Arc::clone(&client), Arc::clone(&alive), Arc::clone(shared));
        let (span, subscriber) = (Span::current(), tracing::dispatcher::get_default(Clone::clone));
        thread::Builder::new().name(format!("kafka-{name}")).spawn(move || {
            let _logging = (tracing::dispatcher::set_default(&subscriber), span.enter());
            if catch_unwind(AssertUnwindSafe(|| work(&client))).is_err() {
                shared.lock().fail("the Kafka client panicked".into());
            }
            // The last to drop the client leaves the group.
            drop((client, alive));
        })?;
    }
    Ok(left)
}

/// The messages of its partitions that have yet to pass a checkpoint.
fn lag(client: &Client) -> Option<u64> {
    let assignment = client.assignment().ok()?;
    let behind = |it: &TopicPartitionListElem<'_>| {
        let (topic, partition) = (it.topic(), it.partition());
        let (_, end) = client.fetch_watermarks(topic, partition, POLL * 10).ok()?;
        let state = client.context().shared.lock();
        let lease =
            state.leases.values().find(|it| (&*it.topic, it.partition) == (topic, partition));
        let passed = lease.map(|lease| lease.passed);
        drop(state);
        let passed = passed.or_else(|| committed(client, topic, partition).ok()?.0);
        Some((end - passed.unwrap_or(end)).max(0) as u64)
    };
    assignment.elements().iter().map(behind).sum()
}

fn poll(client: &Client) {
    let member = client.context();
    let topics: Vec<_> = member.topics.iter().map(String::as_str).collect();
    if let Err(error) = client.subscribe(&topics).and_then(|()| member.read(client)) {
        let (topics, reason) = (&member.topics, member.reason.lock());
        let advice = match error.rdkafka_error_code() {
            Some(Code::MessageSizeTooLarge) => "; a message is over the size limit for fetching",
            _ => "",
        };
        member.shared.lock().fail(format!("cannot read {topics:?}: {error}: {reason}{advice}"));
    }
}

fn commit(client: &Client) {
    let (member, retry) = (client.context(), Retry::attempts(u32::MAX).backoff(POLL, POLL * 20));
    let mut failures = 0;
    while !member.shared.lock().is_over() {
        if !member.shared.wait(POLL, |state| state.owes_commit() || state.is_over()) {
            continue;
        }
        match member.commit(client) {
            Ok(()) => failures = 0,
            Err(error) if error.rdkafka_error_code().is_some_and(is_forbidden) => {
                let mut state = member.shared.lock();
                state.fail(format!("cannot commit offsets: {error}"));
                state.abandoned = true;
            }
            Err(error) => {
                failures = (failures + 1).min(u32::BITS);
                let pause = retry.pause_after(failures).unwrap_or(POLL);
                tracing::warn!(%error, ?pause, "will commit the Kafka offsets again");
                member.shared.wait(pause, ConsumerState::is_over);
            }
        }
    }
}

impl Member {
    fn read(&self, client: &Client) -> KafkaResult<()> {
        // A partition stays paused when it is revoked and assigned again, so all are remembered.
        let mut paused: Vec<TopicPartitionList> = Vec::new();
        let has_room = |state: &ConsumerState| {
            state.held() < self.limit && state.held_bytes < MOST_HELD_BYTES && !state.closing
        };
        while !self.shared.lock().is_over() {
            let wait = if paused.is_empty() { PAUSE_AFTER } else { Duration::ZERO };
            let room = self.shared.wait(wait, |state| has_room(state) || state.is_over());
            if room {
                paused.drain(..).try_for_each(|partitions| client.resume(&partitions))?;
            } else {
                let partitions = client.assignment()?;
                if paused.last() != Some(&partitions) {
                    client.pause(&partitions)?;
                    paused.push(partitions);
                }
            }
            self.reason.lock().clear();
            match client.poll(POLL) {
                Some(Ok(message)) if self.take(client, &message) => {}
                Some(Ok(_)) => break,
                Some(Err(error)) if !self.is_transient(&error) => return Err(error),
                Some(Err(KafkaError::PartitionEOF(_))) | None => self.pass_markers(client)?,
                Some(Err(error)) => {
                    let reason = self.reason.lock();
                    tracing::warn!(%error, %reason, "cannot read from Kafka; will try again");
                }
            }
        }
        Ok(())
    }

    /// A transaction ends in a marker. An offset left before that would later look like a gap.
    fn pass_markers(&self, client: &Client) -> KafkaResult<()> {
        let positions = client.position()?;
        self.shared.announce(|state| {
            for lease in state.leases.values_mut().filter(|it| it.passed == it.fetched) {
                let (found, next) =
                    (positions.find_partition(&lease.topic, lease.partition), lease.fetched + 1);
                if found.is_some_and(|it| it.offset() == Offset::Offset(next)) {
                    (lease.fetched, lease.taken, lease.passed) = (next, next, next);
                }
            }
        });
        Ok(())
    }

    /// Gives `message` to the stage, and says whether it may read on.
    fn take(&self, client: &Client, message: &BorrowedMessage<'_>) -> bool {
        let (lease, lost) = loop {
            match self.look_back(client, message) {
                Ok(found) => break found,
                Err(error) => tracing::warn!(%error, "cannot read from Kafka; will try again"),
            }
            if self.shared.wait(PAUSE_AFTER, ConsumerState::is_over) {
                return false;
            }
        };
        if let Some(lost) = lost {
            tracing::warn!("{lost}");
            if !self.allows_gaps {
                let advice = "To go on without them, set `allow_gaps` or move the group's offsets";
                self.shared.lock().fail_when_drained(format!("{lost}. {advice}"));
                return false;
            }
        }
        self.shared.lock().deliver(message, lease);
        true
    }

    /// Gives a lease if `message` is its partition's first, and says what is missing before it.
    fn look_back(
        &self,
        client: &Client,
        message: &BorrowedMessage<'_>,
    ) -> KafkaResult<(Option<Lease>, Option<String>)> {
        let fetched = self.shared.lock().fetched_before(message);
        if let Some(expected) = fetched {
            return Ok((None, self.retention.lost_before(client, message, expected)?));
        }
        let place @ (topic, partition, offset) =
            (message.topic(), message.partition(), message.offset());
        let (expected, mut attempts) = committed(client, topic, partition)?;
        if !attempts.is_empty() {
            // What was written later cannot have been under way.
            attempts.narrow(offset, client.fetch_watermarks(topic, partition, TIMEOUT)?.1);
        }
        let lost = self.retention.lost_before(client, message, expected.unwrap_or(offset))?;
        Ok((Some(Lease::new(place, attempts, self.exposed)), lost))
    }

    /// Only what is known to pass is waited out: after some errors, such as a batch that it cannot
    /// decompress, the client goes on behind the messages.
    fn is_transient(&self, error: &KafkaError) -> bool {
        let KafkaError::MessageConsumption(code) = error else {
            return matches!(error, KafkaError::PartitionEOF(_));
        };
        match code {
            Code::UnknownTopicOrPartition => self.topics.iter().all(|name| name.starts_with('^')),
            Code::BrokerTransportFailure
            | Code::AllBrokersDown
            | Code::Resolve
            | Code::SSL
            | Code::OperationTimedOut
            | Code::RequestTimedOut
            | Code::NetworkException
            | Code::PollExceeded
            | Code::BrokerNotAvailable
            | Code::LeaderNotAvailable
            | Code::NotLeaderForPartition
            | Code::WaitingForCoordinator
            | Code::CoordinatorLoadInProgress
            | Code::CoordinatorNotAvailable
            | Code::NotCoordinator
            | Code::RebalanceInProgress
            | Code::IllegalGeneration
            | Code::UnknownMemberId => true,
            _ => false,
        }
    }

    fn commit(&self, client: &Client) -> KafkaResult<()> {
        let _alone = self.committing.lock();
        let (mut offsets, mut owed) = (TopicPartitionList::new(), Vec::new());
        let state = self.shared.lock();
        for (&number, lease) in &state.leases {
            if lease.owes_commit() && !state.abandoned {
                let (commit, mut entry) =
                    (lease.next_commit(), offsets.add_partition(&lease.topic, lease.partition));
                entry.set_offset(Offset::Offset(commit.offset))?;
                if !commit.metadata.is_empty() {
                    entry.set_metadata(&commit.metadata);
                }
                owed.push((number, commit));
            }
        }
        drop(state);
        if owed.is_empty() {
            return Ok(());
        }
        let result = client.commit(&offsets, CommitMode::Sync);
        self.shared.announce(|state| {
            state.refusal = result.as_ref().err().map(ToString::to_string);
            for (number, commit) in owed.into_iter().filter(|_| result.is_ok()) {
                state.leases.entry(number).and_modify(|lease| lease.confirm(&commit));
            }
            state.resume();
        });
        result
    }
}

/// The group's offset in a partition, if it has one, and the attempts that are noted with it.
fn committed(client: &Client, topic: &str, partition: i32) -> KafkaResult<(Option<i64>, Attempts)> {
    let mut list = TopicPartitionList::new();
    list.add_partition(topic, partition);
    let list = client.committed_offsets(list, TIMEOUT)?;
    let Some(found) = list.find_partition(topic, partition) else { return Ok(Default::default()) };
    found.error()?;
    let offset = if let Offset::Offset(offset) = found.offset() { Some(offset) } else { None };
    Ok((offset, Attempts::read(found.metadata())))
}

fn is_forbidden(code: Code) -> bool {
    matches!(
        code,
        Code::GroupAuthorizationFailed
            | Code::TopicAuthorizationFailed
            | Code::OffsetMetadataTooLarge
    )
}

impl ClientContext for Member {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        if facility == "OFFSET" && level as i32 <= RDKafkaLogLevel::Warning as i32 {
            tracing::warn!("Kafka's client has moved on its own: {message}");
            self.retention.note_reset();
        }
        DefaultClientContext.log(level, facility, message);
    }

    fn error(&self, _: KafkaError, reason: &str) {
        *self.reason.lock() = reason.into();
    }
}

impl ConsumerContext for Member {
    /// Lets the messages under way pass and commits them, so that the next owner repeats none.
    fn pre_rebalance(&self, client: &Client, rebalance: &Rebalance<'_>) {
        let (Rebalance::Assign(all) | Rebalance::Revoke(all)) = rebalance else { return };
        let partitions = all.elements();
        let open = |it: &TopicPartitionListElem<'_>| {
            self.shared.lock().open_part(it.topic(), it.partition())
        };
        let parts: Vec<_> = partitions.iter().map(open).collect();
        if matches!(rebalance, Rebalance::Assign(_)) {
            return;
        }
        self.shared.lock().begin_handover(partitions.iter().map(|p| (p.topic(), p.partition())));
        // Partitions that were lost may have another owner already.
        let mut error = None;
        if !client.assignment_lost() {
            self.shared.wait(self.timeout, |state| state.can_hand_over() || state.closing);
            self.shared.lock().leases.values_mut().filter(|it| it.ending).for_each(Lease::close);
            error = self.commit(client).err().map(tracing::field::display);
        }
        let _alone = self.committing.lock();
        self.shared.announce(|state| {
            parts.iter().for_each(|&part| state.parts.close(part));
            let partitions = state.end_handover();
            if !partitions.is_empty() {
                tracing::warn!(
                    ?partitions,
                    error,
                    "the next owner will repeat some Kafka messages"
                );
            }
        });
    }
}
