//! A stream as a queue or a topic: storing messages in order, and attaching readers.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::join_all;

use super::super::link::{Link, unique_token};
use super::super::publish::Outgoing;
use super::latest::Latest;
use super::reader::{StreamReader, overlap};
use super::stream::{Level, Stream};
use crate::messaging::backend::{Channel, Lease, Message, Progress, Reader, ReaderSpec, Status};
use crate::messaging::{Error, ErrorKind, Result};
use crate::sync::Ordering;

const IN_FLIGHT: usize = 256;
/// The size of the header that holds a message's id, and of the record around it in the stream.
const ID_HEADER: usize = 59;
const RECORD: usize = 34;
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

impl Stream {
    /// What the message counts against the limit on bytes.
    fn cost(&self, subject: &str, size: usize) -> u64 {
        (RECORD + self.subject(0, subject).len() + ID_HEADER + size) as u64
    }

    /// Whether so much room is left that no other sender is likely to fill it meanwhile.
    async fn has_ample_room(&self, messages: &[Message]) -> Result<bool> {
        let (level, bytes) = (
            self.level().await?,
            messages.iter().map(|m| self.cost(&m.subject, m.body.len())).sum::<u64>(),
        );
        Ok(level.messages + 4 * messages.len() as u64 <= level.max_messages
            && level.bytes + 4 * bytes <= level.max_bytes)
    }

    fn outgoing(&self, message: Message) -> Outgoing {
        let subject = self.subject(message.priority, &message.subject);
        Outgoing::new(subject, &unique_token(), message.body)
    }

    async fn put_one(&self, mut message: Outgoing, wait: bool, progress: &Progress) -> Result<()> {
        let (mut backoff, mut pause) = (self.link.backoff(), Duration::from_millis(1));
        loop {
            let Err(error) = self.link.send(&message).await.confirmed().await else {
                progress.is_full.store(false, Ordering::Relaxed);
                progress.done.fetch_add(1, Ordering::Relaxed);
                return Ok(());
            };
            progress.is_full.store(error.is_full(), Ordering::Relaxed);
            if !error.is_full() {
                backoff.after("store a message", self.link.explain(&message, error).await).await?;
                continue;
            }
            if !wait {
                return Err(Error::new(ErrorKind::Full, "it is full"));
            }
            // A cluster may remember the id of a message that it has refused.
            message = message.header("Nats-Msg-Id", unique_token());
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
            backoff.reset();
        }
    }

    async fn put_together(
        &self,
        messages: Vec<Outgoing>,
        wait: bool,
        progress: &Progress,
    ) -> Result<()> {
        let mut answers = Vec::new();
        for message in &messages {
            let sent = self.link.send(message).await;
            let is_stuck = sent.error().is_some();
            answers.push(sent.confirmed());
            if is_stuck {
                break;
            }
        }
        let mut answers = join_all(answers).await.into_iter();
        for message in messages {
            match answers.next() {
                Some(Ok(_)) => _ = progress.done.fetch_add(1, Ordering::Relaxed),
                Some(Err(error)) if error.is_full() => {
                    self.put_one(message.header("Nats-Msg-Id", unique_token()), wait, progress)
                        .await?;
                }
                _ => self.put_one(message, wait, progress).await?,
            }
        }
        Ok(())
    }

    async fn put_in_order(
        &self,
        messages: Vec<Message>,
        wait: bool,
        progress: &Progress,
    ) -> Result<()> {
        let mut messages = messages.into_iter().peekable();
        while messages.peek().is_some() {
            let run: Vec<_> = messages.by_ref().take(IN_FLIGHT).collect();
            // Near the limit one could be refused and the next stored, out of order.
            if run.len() > 1 && self.has_ample_room(&run).await? {
                let run = run.into_iter().map(|message| self.outgoing(message)).collect();
                self.put_together(run, wait, progress).await?;
                continue;
            }
            for message in run {
                self.put_one(self.outgoing(message), wait, progress).await?;
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Channel for Stream {
    fn id(&self) -> &str {
        &self.id
    }

    fn check(&self, subject: &str, size: usize) -> Result<()> {
        let limit = self.link.context.client().max_payload();
        let why = if size + ID_HEADER > limit {
            format!("the server's size limit, `max_payload`, of {limit} bytes with headers")
        } else if self.cost(subject, size) >= self.max_bytes {
            format!("the limit of {} bytes with the stream's own record of it", self.max_bytes)
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::TooLarge, format!("a message of {size} bytes is over {why}")))
    }

    async fn put(
        &self,
        messages: Vec<Message>,
        wait: bool,
        progress: Option<&Progress>,
    ) -> Result<()> {
        self.settlements.done().await;
        let Some(progress) = progress else {
            return self.put_in_order(messages, wait, &Progress::default()).await;
        };
        // The attempts go on in here, where they carry the same ids and so are stored once.
        let link =
            if progress.waits_out { Link::new(&self.link.context) } else { self.link.clone() };
        let stream = Stream { link, ..self.clone() };
        if self.is_topic {
            // The server confirms a message that it discards like any other.
            let filters = stream.filters().await?;
            let subjects = messages.iter().map(|message| self.subject(0, &message.subject));
            let unwanted = subjects.filter(|it| !filters.iter().any(|filter| overlap(it, filter)));
            progress.discarded.store(unwanted.count() as u64, Ordering::Relaxed);
        }
        stream.put_in_order(messages, wait, progress).await
    }

    async fn attach(&self, spec: &ReaderSpec) -> Result<Arc<dyn Reader>> {
        self.settlements.done().await;
        let reader = Arc::new(StreamReader::attach(Arc::new(self.clone()), spec).await?);
        Ok(match spec.keep_latest {
            Some(most) => Arc::new(Latest::new(reader, most)),
            None => reader,
        })
    }

    async fn unsubscribe(&self, name: &str) -> Result<bool> {
        Ok(self.delete_consumer(&Stream::durable_name(name)).await?)
    }

    async fn peek(&self, most: usize) -> Result<Vec<Lease>> {
        let (mut found, mut next) = (Vec::new(), 1);
        while found.len() < most {
            let which =
                serde_json::json!({ "seq": next, "next_by_subj": format!("{}.>", self.prefix) });
            let get = || self.link.get(&self.name, &which);
            let Some(message) = self.link.retrying("look at a message", get).await? else { break };
            let (subject, body) =
                (self.own_subject(&message.subject).into(), message.payload.into());
            found.push(Lease {
                receipt: message.sequence,
                subject,
                body,
                attempt: 0,
                damaged: false,
            });
            next = message.sequence + 1;
        }
        Ok(found)
    }

    async fn status(&self) -> Result<Status> {
        self.settlements.done().await;
        let Level { messages, max_messages, max_bytes, consumers, .. } = self.level().await?;
        Ok(Status {
            messages,
            max_messages,
            max_bytes,
            subscribers: if self.is_topic { consumers } else { 0 },
        })
    }
}
