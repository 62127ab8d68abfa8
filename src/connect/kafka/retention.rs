//! Noticing the messages that a topic's retention removed before the group had read them.
//!
//! The client then moves on by itself. Offsets also have gaps in compacted and transactional
//! topics, so a gap is a loss only after such a reset, and if the partition now begins behind it.

use std::collections::HashMap;
use std::time::Duration;

use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaResult;
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message as _, Offset, TopicPartitionList};

use super::member::Client;
use crate::sync::Mutex;

const TIMEOUT: Duration = Duration::from_secs(5);

/// Where partitions begin, as looked up since the last reset. `None` before the first.
#[derive(Default)]
pub(super) struct Retention(Mutex<Option<HashMap<(String, i32), i64>>>);

impl Retention {
    pub fn note_reset(&self) {
        *self.0.lock() = Some(HashMap::new());
    }

    /// Says what is missing right before `message`. `fetched` gives the offset behind the message
    /// before it, if this member has had one.
    pub fn lost_before(
        &self,
        client: &Client,
        message: &BorrowedMessage<'_>,
        fetched: impl Fn() -> Option<i64>,
    ) -> KafkaResult<Option<String>> {
        let Some(starts) = &mut *self.0.lock() else { return Ok(None) };
        let (topic, partition, offset) = (message.topic(), message.partition(), message.offset());
        let expected = match fetched() {
            Some(fetched) => fetched,
            None => committed(client, topic, partition)?.unwrap_or(offset),
        };
        if offset <= expected {
            return Ok(None);
        }
        let key = (topic.to_owned(), partition);
        let start = match starts.get(&key) {
            Some(&start) => start,
            None => client.fetch_watermarks(topic, partition, TIMEOUT)?.0,
        };
        starts.insert(key, start);
        let (count, last) = (offset - expected, offset - 1);
        Ok((start > expected).then(|| {
            format!(
                "{count} messages of partition {partition} of {topic:?} were never read, offsets \
                 {expected} to {last}: retention has removed the group's place"
            )
        }))
    }
}

fn committed(client: &Client, topic: &str, partition: i32) -> KafkaResult<Option<i64>> {
    let mut list = TopicPartitionList::new();
    list.add_partition(topic, partition);
    let list = client.committed_offsets(list, TIMEOUT)?;
    let Some(found) = list.find_partition(topic, partition) else { return Ok(None) };
    found.error()?;
    Ok(if let Offset::Offset(offset) = found.offset() { Some(offset) } else { None })
}
