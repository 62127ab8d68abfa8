//! The log of a shared variable: a stream whose sequence numbers are the positions.
//!
//! Only a write is sure to reach a majority, so the head is found by writing. Snapshots have a
//! stream of their own, which keeps the positions free of gaps and followers from fetching them.

use std::hash::Hasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use async_nats::jetstream::ErrorCode;
use async_nats::jetstream::context::traits::TimeoutProvider;
use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use serde_json::{Value, json};
use siphasher::sip128::{Hasher128, SipHasher13};

use super::super::link::{BrokerError, Link, unique_token};
use super::super::publish::Outgoing;
use super::super::tail::{STREAM_ID_KEY, StreamId, Tail};
use super::namespace::{FORMAT, JetStream, check_format, escape};
use super::parts::PartStream;
use super::snapshots::Snapshots;
use crate::messaging::log::{Log, LogSpec, Step};
use crate::messaging::{Error, ErrorKind, Result};

const ENTRIES: &str = "log";
const SNAPSHOTS: &str = "snapshots";
const ABOUT: &str = "teejoin_about";
/// Of the server's size limit, what is kept for headers.
const HEADER_ROOM: usize = 512;
/// A repeat that comes later is stored twice, and still applied once.
const DUPLICATE_WINDOW: Duration = Duration::from_secs(30);
const LONGEST_WORD: usize = 64;

pub(super) struct StreamLog {
    link: Link,
    /// For what is lost when a server fails: it must be tried again within the caller's deadline.
    quick_link: Link,
    stream: String,
    subject: async_nats::Subject,
    snapshots: PartStream,
    about: String,
    max_entry: usize,
    stream_id: StreamId,
    /// The highest position known to exist.
    known: AtomicU64,
}

/// Any text as a part of a name, short enough for a folder on the server.
fn word(text: &str) -> String {
    let escaped = escape(text);
    if escaped.len() <= LONGEST_WORD {
        return escaped;
    }
    let mut hasher = SipHasher13::new();
    hasher.write(text.as_bytes());
    format!("{}x_x{:032x}", &escaped[..LONGEST_WORD / 2], hasher.finish128().as_u128())
}

/// A log that is gone will not come back.
fn sort(error: BrokerError) -> Error {
    if error.is(ErrorCode::STREAM_NOT_FOUND) {
        return Error::invalid(format!("its log has been deleted: {error}"));
    }
    if error.is(ErrorCode::STREAM_REPLICAS_NOT_SUPPORTED) {
        return Error::invalid(error);
    }
    error.into()
}

impl StreamLog {
    pub async fn open(store: &JetStream, spec: &LogSpec) -> Result<Self> {
        let (variable, part) = (word(&spec.variable), word(&spec.part));
        let names = |kind| {
            let (stream, prefix) = store.names(kind, &format!("v{variable}"));
            (format!("{stream}_p{part}"), format!("{prefix}.p{part}"))
        };
        let (stream, subject) = names(ENTRIES);
        let config = json!({
            "duplicate_window": DUPLICATE_WINDOW.as_nanos() as u64,
            "metadata": { "teejoin_store": FORMAT, ABOUT: spec.about, STREAM_ID_KEY: unique_token() },
        });
        let (link, replicas) = (store.link.clone(), spec.replicas.unwrap_or(store.replicas));
        let config = link.open_stream(&stream, &subject, replicas, config).await.map_err(sort)?;
        check_format(&stream, &config)?;
        let replicas = config["num_replicas"].as_u64().unwrap_or(1) as usize;
        let snapshots = PartStream::new(&link, replicas, names(SNAPSHOTS));
        let mut quick_link = link.clone();
        quick_link.context.set_timeout(link.context.timeout() / 3);
        Ok(Self {
            max_entry: link.context.client().max_payload().saturating_sub(HEADER_ROOM),
            link,
            quick_link,
            stream,
            subject: subject.into(),
            snapshots,
            about: config["metadata"][ABOUT].as_str().unwrap_or_default().to_owned(),
            stream_id: StreamId::default(),
            known: AtomicU64::new(0),
        })
    }

    pub async fn forget(store: &JetStream, variable: &str) -> Result<bool> {
        let (link, mut found) = (&store.link, false);
        for kind in [ENTRIES, SNAPSHOTS] {
            let (_, prefix) = store.names(kind, &format!("v{}", word(variable)));
            let filter = json!({ "subject": format!("{prefix}.>") });
            // The names come a page at a time.
            loop {
                let page = link.call("list the logs", "STREAM.NAMES", &filter).await?;
                let Some(names) = page["streams"].as_array().filter(|all| !all.is_empty()) else {
                    break;
                };
                found |= kind == ENTRIES;
                for name in names.iter().filter_map(Value::as_str) {
                    link.delete_stream(&format!("delete `{name}`"), name).await?;
                }
            }
        }
        Ok(found)
    }

    /// One attempt. Gives the position.
    async fn store(&self, message: Outgoing) -> Result<u64> {
        let link = &self.quick_link;
        let stored = link.bounded(link.send(&message)).await?.confirmed().await;
        match stored {
            Ok(position) => {
                self.known.fetch_max(position, Relaxed);
                Ok(position)
            }
            Err(error) => Err(sort(link.explain(&message, error).await)),
        }
    }

    /// Their subjects bear the log's id, so those of a forgotten log are never taken up.
    fn snapshots(&self) -> Snapshots {
        Snapshots::on(self.snapshots.clone(), &word(&self.stream_id.text()))
    }
}

#[async_trait]
impl Log for StreamLog {
    fn about(&self) -> &str {
        &self.about
    }

    fn max_entry(&self) -> usize {
        self.max_entry
    }

    async fn append(&self, id: &str, entry: &[u8]) -> Result<()> {
        let message = Outgoing::new(self.subject.clone(), id, Bytes::copy_from_slice(entry));
        self.store(message).await.map(drop)
    }

    async fn head(&self) -> Result<u64> {
        let known = self.known.load(Relaxed);
        let (headers, payload) = Default::default();
        let head = self.store(Outgoing { subject: self.subject.clone(), headers, payload }).await?;
        if head <= known {
            return Err(Error::invalid("its log has been deleted and made again"));
        }
        Ok(head)
    }

    fn follow(self: Arc<Self>, after: u64) -> BoxStream<'static, Result<Step>> {
        let mut tail =
            Tail::new(self.quick_link.clone(), self.stream.clone(), self.subject.to_string());
        tail.stream_id = self.stream_id.clone();
        tail.skip_to(after);
        let follower =
            Follower { log: self, tail, position: after, held: None, is_new: after == 0 };
        Box::pin(stream::try_unfold(follower, |mut follower| async {
            let step = follower.next().await?;
            Ok(Some((step, follower)))
        }))
    }

    async fn compact(&self, at: u64, snapshot: Vec<u8>) -> Result<()> {
        let (what, stream) = (format!("trim `{}`", self.stream), &self.stream);
        let info = self.link.info(&what, stream).await;
        info.and_then(|info| self.stream_id.adopt(&info)).map_err(sort)?;
        // To the server, a limit of 1 is no limit.
        if let Some(covered @ 1..) = self.snapshots().replace(at, &snapshot).await? {
            self.link.purge(&what, stream, json!({ "seq": covered + 1 })).await.map_err(sort)?;
        }
        Ok(())
    }
}

struct Follower {
    log: Arc<StreamLog>,
    tail: Tail,
    /// The last one given out.
    position: u64,
    /// The entry that showed a gap, which may be due after the snapshot.
    held: Option<(u64, Bytes)>,
    is_new: bool,
}

impl Follower {
    async fn next(&mut self) -> Result<Step> {
        if std::mem::take(&mut self.is_new) {
            self.tail.open().await.map_err(sort)?;
            if let Some(snapshot) = self.log.snapshots().load().await? {
                return Ok(self.jump(snapshot));
            }
        }
        let (position, entry) = match self.held.take().filter(|(at, _)| *at > self.position) {
            Some(held) => held,
            None => self.receive().await?,
        };
        if position == self.position + 1 {
            self.position = position;
            return Ok(Step::Entry(position, entry.into()));
        }
        self.held = Some((position, entry));
        match self.log.snapshots().load().await?.filter(|(at, _)| at + 1 >= position) {
            Some(snapshot) => Ok(self.jump(snapshot)),
            // A server that has lost the lead may not know the latest snapshot.
            None => {
                let (stream, first, last) = (&self.log.stream, self.position + 1, position - 1);
                let why = format!("`{stream}` lacks entries {first} to {last}, and their snapshot");
                Err(Error::new(ErrorKind::Unavailable, why))
            }
        }
    }

    async fn receive(&mut self) -> Result<(u64, Bytes)> {
        let mut known = 0;
        loop {
            if let Some(delivery) = self.tail.step().await.map_err(sort)? {
                self.log.known.fetch_max(delivery.sequence, Relaxed);
                return Ok((delivery.sequence, delivery.message.payload));
            }
            // A replica that is cut off from its leader goes on answering, with nothing.
            if known > self.position && self.tail.is_idle() {
                return Err(
                    BrokerError::passing("the server that it reads from lags behind").into()
                );
            }
            // A process that only reads has no other way to learn how far the log has got.
            if self.tail.is_idle()
                && let Ok(info) = self.log.quick_link.ask_info(&self.log.stream).await
            {
                self.log.known.fetch_max(info["state"]["last_seq"].as_u64().unwrap_or(0), Relaxed);
            }
            // What exists by now must come within the next request.
            known = self.log.known.load(Relaxed);
        }
    }

    fn jump(&mut self, (at, state): (u64, Vec<u8>)) -> Step {
        self.position = at;
        self.tail.skip_to(at);
        Step::Snapshot(at, state)
    }
}
