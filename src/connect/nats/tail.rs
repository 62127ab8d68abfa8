//! Reading a stream in order, with no gap and no repeat.
//!
//! The position is kept here and not by the server. After any error a new consumer starts from
//! it, so nothing waits for a redelivery and nothing overtakes.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::link::{BrokerError, Link, unique_token};
use super::pull::{Delivery, Pull, WAIT};
use crate::sync::Mutex;

const BATCH: usize = 64;
/// The server removes a consumer that has not been asked for this long.
const IDLE_LIMIT: Duration = Duration::from_secs(30);

/// The key in a stream's metadata of a token that was drawn when it was made.
pub(super) const STREAM_ID_KEY: &str = "teejoin_birthmark";

/// Tells a stream from a later one of its name, in which its positions mean other messages.
#[derive(Clone, Default)]
pub(super) struct StreamId(Arc<Mutex<Value>>);

impl StreamId {
    fn note(&self, info: &Value) {
        *self.0.lock() = info["config"]["metadata"][STREAM_ID_KEY].clone();
    }

    pub fn text(&self) -> String {
        self.0.lock().as_str().unwrap_or_default().to_owned()
    }

    /// As [`check`](Self::check), but notes the stream if none has been.
    pub fn adopt(&self, info: &Value) -> Result<(), BrokerError> {
        if self.0.lock().is_null() {
            self.note(info);
        }
        self.check(info)
    }

    /// Fails unless `info` is of the stream that was noted.
    pub fn check(&self, info: &Value) -> Result<(), BrokerError> {
        if *self.0.lock() == info["config"]["metadata"][STREAM_ID_KEY] {
            return Ok(());
        }
        let name = info["config"]["name"].as_str().unwrap_or_default();
        Err(BrokerError::gone(format!("`{name}` was deleted and made again while it was read")))
    }
}

pub(super) struct Tail {
    link: Link,
    stream: String,
    filter: String,
    pub stream_id: StreamId,
    /// The last message given out.
    position: u64,
    /// The consumer's name, and how many messages it has delivered.
    consumer: Option<(String, u64)>,
    pull: Option<Pull>,
    /// Whether the latest request has brought nothing.
    is_dry: bool,
}

impl Tail {
    pub fn new(link: Link, stream: String, filter: String) -> Self {
        let stream_id = StreamId::default();
        let (consumer, pull) = (None, None);
        Self { link, stream, filter, stream_id, position: 0, consumer, pull, is_dry: false }
    }

    /// Passes over the messages up to `position`.
    pub fn skip_to(&mut self, position: u64) {
        self.position = self.position.max(position);
    }

    /// Whether a request has just run out with no message.
    pub fn is_idle(&self) -> bool {
        self.is_dry && self.pull.is_none()
    }

    /// Makes the consumer now, which settles the id.
    pub async fn open(&mut self) -> Result<(), BrokerError> {
        self.consumer = Some((self.create_consumer().await?, 0));
        Ok(())
    }

    pub async fn next(&mut self) -> Result<Delivery, BrokerError> {
        let mut backoff = self.link.backoff();
        loop {
            match self.step().await {
                Ok(Some(delivery)) => return Ok(delivery),
                Ok(None) => backoff.reset(),
                Err(error) => {
                    (self.consumer, self.pull) = (None, None);
                    backoff.after(&format!("read the stream `{}`", self.stream), error).await?;
                }
            }
        }
    }

    /// One attempt, after whose failure the consumer is of no more use.
    pub async fn step(&mut self) -> Result<Option<Delivery>, BrokerError> {
        let (name, delivered) = match &mut self.consumer {
            Some(consumer) => consumer,
            None => {
                let name = self.create_consumer().await?;
                self.consumer.insert((name, 0))
            }
        };
        let pull = match &mut self.pull {
            Some(pull) => pull,
            None => {
                self.is_dry = true;
                let pull = self.link.pull((&self.stream, name), (BATCH, usize::MAX), WAIT).await?;
                self.pull.insert(pull)
            }
        };
        let Some(delivery) = pull.next().await? else {
            self.pull = None;
            return Ok(None);
        };
        self.is_dry = false;
        *delivered += 1;
        if delivery.turn != *delivered {
            return Err(BrokerError::passing("messages were lost on the way"));
        }
        // A replica that lags starts the consumer at its own end, which is before the position.
        if delivery.sequence <= self.position {
            return Ok(None);
        }
        self.position = delivery.sequence;
        Ok(Some(delivery))
    }

    async fn create_consumer(&self) -> Result<String, BrokerError> {
        let name = unique_token();
        let config = json!({
            "name": name,
            "filter_subject": self.filter,
            "deliver_policy": "by_start_sequence",
            "opt_start_seq": self.position + 1,
            "ack_policy": "none",
            "inactive_threshold": IDLE_LIMIT.as_nanos() as u64,
            "num_replicas": 1,
            "mem_storage": true,
        });
        let api = format!("CONSUMER.CREATE.{}.{name}", self.stream);
        let body = json!({ "stream_name": self.stream, "config": config });
        self.link.ask::<Value>(&api, &body).await?;
        // Only now: in a cluster, processes that make a stream at once may overwrite its mark.
        let info = self.link.ask_info(&self.stream).await?;
        if self.position == 0 {
            self.stream_id.note(&info);
        }
        self.stream_id.adopt(&info).map(|()| name)
    }
}
