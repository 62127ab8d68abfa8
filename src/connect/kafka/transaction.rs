//! The messages that a sink writes when a checkpoint has committed.
//!
//! The client cannot take over another process's transaction. So the messages are stored with the
//! checkpoint, and written afterwards in a transaction of Kafka's. Whoever is in doubt about that
//! first takes its transactional id, which ends it and fences its writer, and then looks in the
//! topic for its messages. The calls here block.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::{BorrowedMessage, Header, Headers, OwnedHeaders};
use rdkafka::producer::Producer as _;
use rdkafka::{ClientConfig, Message as _, Offset, TopicPartitionList};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::producer::{Outgoing, Producer, Report, Reporter};
use super::properties::TIMEOUT;

pub(crate) const ID_HEADER: &str = "teejoin.id";
/// For one call, and for a search that makes no progress.
const PATIENCE: Duration = Duration::from_secs(10);
/// The most messages in one transaction of Kafka's, which has a time limit.
const WIDEST: usize = 50_000;
const POLL: Duration = Duration::from_millis(20);

/// By partition, an offset.
type Offsets = BTreeMap<i32, i64>;

/// Stores hold these field names.
#[derive(Serialize, Deserialize)]
pub(super) struct Transaction {
    pub topic: String,
    pub transactional_id: String,
    /// Begins the ids of its messages.
    pub id: String,
    /// None of its messages is before these.
    pub start: Offsets,
    pub messages: Vec<Outgoing>,
    /// It has not been restored, so none of it can have been written.
    #[serde(skip)]
    pub is_new: bool,
}

/// How far a [`Transaction`] has got, from one attempt to the next.
pub(super) struct Progress {
    /// The messages that are still to be written, by index.
    due: BTreeSet<usize>,
    is_in_doubt: bool,
    /// How many go together. It is halved until they are in time, or a message that the broker
    /// refuses is alone.
    width: usize,
    pub refused: Vec<(usize, KafkaError)>,
}

impl Progress {
    pub fn new(transaction: &Transaction) -> Self {
        let (count, is_in_doubt) = (transaction.messages.len(), !transaction.is_new);
        Self { due: (0..count).collect(), is_in_doubt, width: WIDEST, refused: Vec::new() }
    }
}

struct Session {
    transactional_id: String,
    producer: Producer,
    reports: mpsc::UnboundedReceiver<(usize, Report)>,
}

/// A sink's clients. Dropping it blocks too.
pub(super) struct Writer {
    config: ClientConfig,
    session: Option<Session>,
    surveyor: BaseConsumer,
    /// The topic that it last looked at, and where its partitions ended.
    ends: (String, Offsets),
}

impl Writer {
    /// Fails if the properties or the broker rule transactions out.
    pub fn new(config: &ClientConfig, topic: &str, transactional_id: &str) -> KafkaResult<Self> {
        let mut config = config.clone();
        // A transaction's own limit holds instead.
        TIMEOUT.iter().for_each(|name| _ = config.remove(name));
        let surveyor = reader(&config, "read_uncommitted")?;
        let mut writer = Self { config, session: None, surveyor, ends: Default::default() };
        match writer.begin_session(transactional_id) {
            Err(error) if is_lasting(&error) => return Err(error),
            session => writer.session = session.ok(),
        }
        writer.survey(topic);
        Ok(writer)
    }

    /// It may fail, since older ends or none only make a search longer.
    fn survey(&mut self, topic: &str) {
        if let Ok(ends) = ends_of(&self.surveyor, topic, PATIENCE / 10) {
            self.ends = (topic.to_owned(), ends);
        }
    }

    /// Offsets before all that it will write to `topic`. This call does not block.
    pub fn ends_in(&self, topic: &str) -> Offsets {
        if self.ends.0 == topic { self.ends.1.clone() } else { Offsets::new() }
    }

    /// One attempt to write what is due.
    pub fn write(&mut self, transaction: &Transaction, progress: &mut Progress) -> KafkaResult<()> {
        while !progress.due.is_empty() {
            let own = |it: &Session| it.transactional_id == transaction.transactional_id;
            let mut session = match self.session.take().filter(own) {
                Some(session) if !progress.is_in_doubt => session,
                _ => self.begin_session(&transaction.transactional_id)?,
            };
            if progress.is_in_doubt {
                self.search(transaction, &mut progress.due)?;
            }
            let some: Vec<_> = progress.due.iter().copied().take(progress.width).collect();
            (progress.is_in_doubt, progress.width) = (true, (some.len() / 2).max(1));
            match (session.commit(transaction, &some)?, &some[..]) {
                (None, _) => {
                    some.iter().for_each(|at| _ = progress.due.remove(at));
                    (self.session, progress.is_in_doubt) = (Some(session), false);
                    progress.width = (some.len() * 2).clamp(1, WIDEST);
                }
                (Some(error), &[alone]) => {
                    progress.due.remove(&alone);
                    progress.refused.push((alone, error));
                }
                (Some(_), _) => {}
            }
        }
        self.survey(&transaction.topic);
        Ok(())
    }

    fn begin_session(&self, transactional_id: &str) -> KafkaResult<Session> {
        let (sender, reports) = mpsc::unbounded_channel();
        let mut config = self.config.clone();
        config.set("transactional.id", transactional_id);
        let producer: Producer = config.create_with_context(Reporter::new(sender))?;
        producer.init_transactions(PATIENCE)?;
        Ok(Session { transactional_id: transactional_id.to_owned(), producer, reports })
    }

    /// Takes the messages that the topic has out of `due`.
    fn search(&self, transaction: &Transaction, due: &mut BTreeSet<usize>) -> KafkaResult<()> {
        let Transaction { topic, start, messages, .. } = transaction;
        let (mut ends, client) =
            (ends_of(&self.surveyor, topic, PATIENCE)?, reader(&self.config, "read_committed")?);
        // Another writer's open transaction hides all that is behind its beginning.
        let began = Instant::now();
        while ends_of(&client, topic, PATIENCE)?.iter().any(|(at, end)| Some(end) < ends.get(at)) {
            if began.elapsed() > PATIENCE {
                return Err(KafkaError::MessageConsumption(Code::ConcurrentTransactions));
            }
            std::thread::sleep(POLL * 5);
        }
        let mut partitions = TopicPartitionList::new();
        for (&partition, end) in &ends {
            // A topic that has gone back has been made again.
            let first = start.get(&partition).filter(|first| *first <= end);
            let first = first.map_or(Offset::Beginning, |&first| Offset::Offset(first));
            partitions.add_partition_offset(topic, partition, first)?;
        }
        client.assign(&partitions)?;
        let (mut found, mut heard) = (HashMap::new(), Instant::now());
        while !ends.is_empty() {
            match client.poll(POLL) {
                Some(Ok(message)) => {
                    found.extend(index_of(&message, &transaction.id));
                    ends.retain(|at, end| *at != message.partition() || message.offset() < *end);
                    heard = Instant::now();
                }
                Some(Err(KafkaError::PartitionEOF(partition))) => _ = ends.remove(&partition),
                Some(Err(error)) if is_lasting(&error) => return Err(error),
                // Such as that it may not use its group, which it does not need.
                _ if heard.elapsed() < PATIENCE => {}
                _ => return Err(KafkaError::MessageConsumption(Code::OperationTimedOut)),
            }
        }
        // Compaction may have removed those before a key's last in the same transaction.
        let mut firsts = HashMap::new();
        for (at, Outgoing { key, .. }) in messages.iter().enumerate().rev() {
            firsts.extend(key.as_ref().zip(found.get(&at).copied()));
            let first = key.as_ref().and_then(|key| firsts.get(key));
            if found.contains_key(&at) || first.is_some_and(|&first| first <= at) {
                due.remove(&at);
            }
        }
        Ok(())
    }
}

impl Session {
    /// Writes some messages in one transaction. Gives the cause if the broker refuses one of them.
    fn commit(&mut self, all: &Transaction, some: &[usize]) -> KafkaResult<Option<KafkaError>> {
        if some.is_empty() {
            return Ok(None);
        }
        let Self { producer, reports, .. } = self;
        producer.begin_transaction()?;
        let sent = some.iter().try_for_each(|&at| {
            let id = format!("{}-{at}-{}", all.id, some[0]);
            let id = OwnedHeaders::new().insert(Header { key: ID_HEADER, value: Some(&id) });
            let mut record = all.messages[at].record(&all.topic, at, Some(id));
            loop {
                match producer.send(record) {
                    Err((KafkaError::MessageProduction(Code::QueueFull), again))
                        if producer.in_flight_count() > 0 =>
                    {
                        record = again;
                        producer.flush(PATIENCE)?;
                    }
                    sent => return sent.map_err(|(error, _)| error),
                }
            }
        });
        if let Err(
            error @ KafkaError::MessageProduction(Code::MessageSizeTooLarge | Code::QueueFull),
        ) = sent
        {
            return self.abort(error);
        }
        let committed = sent.and_then(|()| producer.commit_transaction(PATIENCE));
        let refusal = std::iter::from_fn(|| reports.try_recv().ok()).fold(None, |first, report| {
            first.or(if let (_, Report::Refused(_, error)) = report { Some(error) } else { None })
        });
        refusal.map_or(committed.map(|()| None), |error| self.abort(error))
    }

    fn abort(&self, refusal: KafkaError) -> KafkaResult<Option<KafkaError>> {
        // The next session would do it, but there may be none.
        self.producer.abort_transaction(PATIENCE).map(|()| Some(refusal))
    }
}

/// A client that joins no group, and commits nothing.
fn reader(config: &ClientConfig, isolation: &str) -> KafkaResult<BaseConsumer> {
    let mut config = config.clone();
    // It would warn of each property that is a producer's.
    config.set_log_level(rdkafka::config::RDKafkaLogLevel::Error).remove("transactional.id");
    config.set("group.id", "teejoin").set("enable.auto.commit", "false");
    config.set("auto.offset.reset", "earliest").set("enable.partition.eof", "true");
    config.set("fetch.wait.max.ms", "20").set("isolation.level", isolation).create()
}

/// Where each partition ends, for the isolation level of `client`.
fn ends_of(client: &BaseConsumer, topic: &str, limit: Duration) -> KafkaResult<Offsets> {
    // Its errors would pile up, and the calls below give their own.
    while client.poll(Duration::ZERO).is_some() {}
    let (metadata, mut all) =
        (client.fetch_metadata(Some(topic), limit)?, TopicPartitionList::new());
    for found in metadata.topics() {
        found.error().map_or(Ok(()), |code| Err(KafkaError::MetadataFetch(code.into())))?;
        found
            .partitions()
            .iter()
            .try_for_each(|it| all.add_partition_offset(topic, it.id(), Offset::End))?;
    }
    let ends = client.offsets_for_times(all, limit)?;
    let ends = ends.elements().into_iter().map(|it| match (it.error()?, it.offset()) {
        ((), Offset::Offset(end)) => Ok((it.partition(), end)),
        _ => Err(KafkaError::OffsetFetch(Code::OffsetNotAvailable)),
    });
    ends.collect()
}

/// Its index, and that of the first that was written together with it.
fn index_of(message: &BorrowedMessage<'_>, transaction: &str) -> Option<(usize, usize)> {
    let id = message.headers()?.iter().find(|header| header.key == ID_HEADER)?.value?;
    let indexes = str::from_utf8(id).ok()?.strip_prefix(transaction)?.strip_prefix('-')?;
    let (own, first) = indexes.split_once('-')?;
    own.parse().ok().zip(first.parse().ok())
}

/// Whether another attempt would fail too.
pub(super) fn is_lasting(error: &KafkaError) -> bool {
    matches!(error, KafkaError::ClientConfig(..) | KafkaError::ClientCreation(_))
        || matches!(
            error.rdkafka_error_code(),
            Some(
                Code::UnsupportedFeature
                    | Code::UnsupportedVersion
                    | Code::InvalidTransactionTimeout
                    | Code::TransactionalIdAuthorizationFailed
                    | Code::ClusterAuthorizationFailed
                    | Code::TopicAuthorizationFailed
                    | Code::UnknownTopicOrPartition
            )
        )
}
