//! Noticing the messages that a topic's retention removed before the group had read them.
//!
//! The client then moves on by itself. Offsets also have gaps in compacted and transactional
//! topics, so a gap is a loss only after such a reset, and if the partition now begins behind it.

use std::collections::HashMap;

use rdkafka::Message as _;
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaResult;
use rdkafka::message::BorrowedMessage;

use super::member::{Client, TIMEOUT};
use crate::sync::Mutex;

/// Where partitions begin, as looked up since the last reset. `None` before the first.
#[derive(Default)]
pub(super) struct Retention(Mutex<Option<HashMap<(String, i32), i64>>>);

impl Retention {
    pub fn note_reset(&self) {
        *self.0.lock() = Some(HashMap::new());
    }

    /// Says what is missing between the offset that was `expected` and `message`.
    pub fn lost_before(
        &self,
        client: &Client,
        message: &BorrowedMessage<'_>,
        expected: i64,
    ) -> KafkaResult<Option<String>> {
        let Some(starts) = &mut *self.0.lock() else { return Ok(None) };
        let (topic, partition, offset) = (message.topic(), message.partition(), message.offset());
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
