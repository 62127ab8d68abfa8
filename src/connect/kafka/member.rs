//! The source's membership of its group.
//!
//! The client's calls block, and it must be polled even while the pipeline is full or it is put
//! out of the group. So one thread polls, and another commits.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{ClientContext, Offset, TopicPartitionList};
use tokio::sync::oneshot;
use tracing::Span;

use super::Source;
use super::desk::{Desk, Papers};
use crate::sync::Mutex;
use crate::{Retry, StageResult};

/// How soon an idle thread notices that the stage has stopped.
const POLL: Duration = Duration::from_millis(100);
/// Pausing drops what the client has fetched ahead, so a short lack of room is waited out.
const PAUSE_AFTER: Duration = Duration::from_millis(500);

type Client = BaseConsumer<Member>;

struct Member {
    desk: Arc<Desk>,
    limit: usize,
    timeout: Duration,
    topics: Vec<String>,
    /// Held during a commit, so that none is under way when a partition is given up.
    committing: Mutex<()>,
    /// The client's explanation of the error that `poll` is about to return.
    reason: Mutex<String>,
}

/// Joins the group. The receiver ends when the member has left it.
pub(super) fn join<T>(source: &Source<T>, desk: &Arc<Desk>) -> StageResult<oneshot::Receiver<()>> {
    let (committing, reason) = Default::default();
    let (limit, timeout, topics) =
        (source.max_unacknowledged, source.timeout, source.topics.clone());
    let member = Member { desk: Arc::clone(desk), limit, timeout, topics, committing, reason };
    let client: Client = source.config.create_with_context(member)?;
    let (alive, left) = oneshot::channel();
    let (client, alive) = (Arc::new(client), Arc::new(alive));
    for (name, work) in [("poll", poll as fn(&Client)), ("commit", commit)] {
        let (client, alive, desk) = (Arc::clone(&client), Arc::clone(&alive), Arc::clone(desk));
        let (span, subscriber) = (Span::current(), tracing::dispatcher::get_default(Clone::clone));
        thread::Builder::new().name(format!("kafka-{name}")).spawn(move || {
            let _logging = (tracing::dispatcher::set_default(&subscriber), span.enter());
            if catch_unwind(AssertUnwindSafe(|| work(&client))).is_err() {
                desk.papers().fail("the Kafka client panicked".into());
            }
            // The last to drop the client leaves the group.
            drop((client, alive));
        })?;
    }
    Ok(left)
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
        member.desk.papers().fail(format!("cannot read {topics:?}: {error}: {reason}{advice}"));
    }
}

fn commit(client: &Client) {
    let (member, retry) = (client.context(), Retry::attempts(u32::MAX).backoff(POLL, POLL * 20));
    let mut failures = 0;
    while !member.desk.papers().is_over() {
        if !member.desk.wait(POLL, |papers| papers.owes_commit() || papers.is_over()) {
            continue;
        }
        match member.commit(client) {
            Ok(()) => failures = 0,
            Err(error) if error.rdkafka_error_code().is_some_and(is_forbidden) => {
                let mut papers = member.desk.papers();
                papers.fail(format!("cannot commit offsets: {error}"));
                papers.abandoned = true;
            }
            Err(error) => {
                failures = (failures + 1).min(u32::BITS);
                let pause = retry.pause_after(failures).unwrap_or(POLL);
                tracing::warn!(%error, ?pause, "will commit the Kafka offsets again");
                member.desk.wait(pause, Papers::is_over);
            }
        }
    }
}

impl Member {
    fn read(&self, client: &Client) -> KafkaResult<()> {
        // A partition stays paused when it is revoked and assigned again, so all are remembered.
        let mut paused: Vec<TopicPartitionList> = Vec::new();
        let has_room = |papers: &Papers| papers.held() < self.limit && !papers.closing;
        while !self.desk.papers().is_over() {
            let patience = if paused.is_empty() { PAUSE_AFTER } else { Duration::ZERO };
            let room = self.desk.wait(patience, |papers| has_room(papers) || papers.is_over());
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
                Some(Ok(message)) => self.desk.papers().deliver(&message),
                Some(Err(error)) if !self.can_outlast(&error) => return Err(error),
                Some(Err(KafkaError::PartitionEOF(_))) | None => {}
                Some(Err(error)) => {
                    let reason = self.reason.lock();
                    tracing::warn!(%error, %reason, "cannot read from Kafka; will try again");
                }
            }
        }
        Ok(())
    }

    /// Only what is known to pass is waited out: after some errors, such as a batch that it cannot
    /// decompress, the client goes on behind the messages.
    fn can_outlast(&self, error: &KafkaError) -> bool {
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
        let papers = self.desk.papers();
        for (&number, lease) in &papers.leases {
            if lease.committed < lease.passed && !papers.abandoned {
                let offset = Offset::Offset(lease.passed);
                offsets.add_partition_offset(&lease.topic, lease.partition, offset)?;
                owed.push((number, lease.passed));
            }
        }
        drop(papers);
        if owed.is_empty() {
            return Ok(());
        }
        let result = client.commit(&offsets, CommitMode::Sync);
        self.desk.announce(|papers| {
            papers.refusal = result.as_ref().err().map(ToString::to_string);
            for (number, offset) in owed.into_iter().filter(|_| result.is_ok()) {
                papers.leases.entry(number).and_modify(|lease| lease.committed = offset);
            }
        });
        result
    }
}

fn is_forbidden(code: Code) -> bool {
    matches!(code, Code::GroupAuthorizationFailed | Code::TopicAuthorizationFailed)
}

impl ClientContext for Member {
    fn error(&self, _: KafkaError, reason: &str) {
        *self.reason.lock() = reason.into();
    }
}

impl ConsumerContext for Member {
    /// Lets the messages under way pass and commits them, so that the next owner repeats none.
    fn pre_rebalance(&self, client: &Client, rebalance: &Rebalance<'_>) {
        let Rebalance::Revoke(partitions) = rebalance else { return };
        let partitions = partitions.elements();
        self.desk.papers().begin_handover(partitions.iter().map(|p| (p.topic(), p.partition())));
        // Partitions that were lost may have another owner already.
        let mut error = None;
        if !client.assignment_lost() {
            self.desk.wait(self.timeout, |papers| papers.can_hand_over() || papers.closing);
            error = self.commit(client).err().map(tracing::field::display);
        }
        let _alone = self.committing.lock();
        self.desk.announce(|papers| {
            let partitions = papers.end_handover();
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
