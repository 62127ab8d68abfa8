//! One request for a consumer's next messages.
//!
//! The client's own message stream fetches ahead and hides what is lost while it reconnects. Here
//! the caller says how many messages it has room for, and learns of every irregular end.

use std::time::Duration;

use async_nats::{Message, Request, StatusCode, Subject, Subscriber, jetstream};
use futures::StreamExt;
use serde_json::json;

use super::link::{BrokerError, Link};

/// How long a request waits at the server, and so how soon a silent server is noticed.
pub(super) const WAIT: Duration = Duration::from_secs(1);
const GRACE: Duration = Duration::from_secs(2);
/// A server drops a client for which over 64 MiB are waiting, and one client may have several pulls.
const MOST_BYTES: usize = 8 << 20;
/// What the server adds to a message when it delivers it.
const ENVELOPE: usize = 8 << 10;

pub(super) struct Delivery {
    pub message: Message,
    /// Where to acknowledge it.
    pub reply: Subject,
    /// Its place in the stream.
    pub sequence: u64,
    /// When the stream stored it, in nanoseconds from the Unix epoch.
    pub time: u64,
    /// Its place among the consumer's deliveries.
    pub turn: u64,
    /// Counts from 1.
    pub attempt: u64,
    /// The server has never delivered it before.
    pub is_first: bool,
}

pub(super) struct Pull {
    context: jetstream::Context,
    inbox: Subscriber,
    left: usize,
    wait: Duration,
}

impl Link {
    /// Asks for `most` messages, of a consumer that allows a request no more than `bytes`. With a
    /// `wait` of zero, only for those that are there now.
    pub async fn pull(
        &self,
        (stream, consumer): (&str, &str),
        (most, bytes): (usize, usize),
        wait: Duration,
    ) -> Result<Pull, BrokerError> {
        let client = self.context.client();
        let address = client.new_inbox();
        let inbox = self.bounded(client.subscribe(address.clone())).await?;
        let inbox = inbox.map_err(BrokerError::lasting)?;
        let expires = wait.as_nanos() as u64;
        let mut body = json!({ "batch": most, "expires": expires, "no_wait": wait.is_zero() });
        // One message must be able to come, whatever its size.
        if most > 1 {
            body["max_bytes"] = MOST_BYTES.max(client.max_payload() + ENVELOPE).min(bytes).into();
        }
        let request = Request::new().inbox(address).payload(body.to_string().into());
        let api = format!("CONSUMER.MSG.NEXT.{stream}.{consumer}");
        self.bounded(self.context.send_request(api, request))
            .await?
            .map_err(BrokerError::lasting)?;
        Ok(Pull { context: self.context.clone(), inbox, left: most, wait })
    }
}

impl Pull {
    /// `None` once the request is used up or has run out. It is cancel safe.
    pub async fn next(&mut self) -> Result<Option<Delivery>, BrokerError> {
        if self.left == 0 {
            return Ok(None);
        }
        let answer = tokio::time::timeout(self.wait + GRACE, self.inbox.next()).await;
        let answer = answer.map_err(|_| BrokerError::passing("the server does not answer"))?;
        let message = answer.ok_or_else(|| BrokerError::lasting("the client has been closed"))?;
        let Some(status) = message.status else {
            self.left -= 1;
            return self.delivery(message).map(Some);
        };
        let left = std::mem::take(&mut self.left);
        let unsent = message.headers.as_ref().and_then(|all| all.get("Nats-Pending-Messages"));
        let why = message.description.as_deref().unwrap_or("the consumer does not answer");
        match status {
            _ if unsent.is_some_and(|unsent| unsent.as_str() != left.to_string()) => {
                Err(BrokerError::passing("messages were lost on the way"))
            }
            StatusCode::TIMEOUT | StatusCode::NOT_FOUND => Ok(None),
            // The protocol tells its kinds of 409 apart only by their text.
            _ if why == "Message Size Exceeds MaxBytes" => Ok(None),
            _ if status.as_u16() == 400 || why.contains("MaxRequest") => {
                Err(BrokerError::lasting(why))
            }
            _ => Err(BrokerError::passing(why)),
        }
    }

    /// Withdraws the request, and gives the messages that had come for it.
    pub async fn withdraw(mut self, link: &Link) -> Vec<Delivery> {
        let mut arrived = Vec::new();
        let draining = async {
            if self.left > 0 && self.inbox.drain().await.is_ok() {
                while let Ok(Some(delivery)) = self.next().await {
                    arrived.push(delivery);
                }
            }
        };
        // What is missed here comes again when its time to be acknowledged has run out.
        link.bounded(draining).await.ok();
        arrived
    }

    fn delivery(&self, message: Message) -> Result<Delivery, BrokerError> {
        let message = jetstream::Message { message, context: self.context.clone() };
        let info = message.info().map_err(BrokerError::lasting)?;
        let (sequence, turn) = (info.stream_sequence, info.consumer_sequence);
        let attempt = info.delivered.unsigned_abs();
        let mut message = message.message;
        let reply = message.reply.take().ok_or_else(|| BrokerError::lasting("no reply subject"))?;
        // The client's type for it depends on which of its features are on.
        let words: Vec<_> = reply.split('.').collect();
        let time = words.get(if words.len() == 9 { 7 } else { 9 }).and_then(|it| it.parse().ok());
        let time = time.ok_or_else(|| BrokerError::lasting("no time in the reply subject"))?;
        Ok(Delivery { message, reply, sequence, time, turn, attempt, is_first: attempt == 1 })
    }
}
