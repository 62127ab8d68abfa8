//! The messages that a writer sends when a checkpoint has committed.
//!
//! They are stored with the checkpoint, and sent one at a time. So the last that has arrived tells
//! a later run where to go on: it is still in its lane, or its reader has left a receipt for it.

use std::collections::HashSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::super::lease::Fence;
use super::super::link::{BrokerError, Link};
use super::super::publish::{Outgoing, id_in};
use super::super::tail::STREAM_ID_KEY;
use super::lanes::{FIRST_PAUSE, LONGEST_PAUSE};
use super::wire::{self, Content, Names, PipeMessage};
use crate::extend::StageHandle;

/// Stores hold these field names, and those of its parts.
#[derive(Serialize, Deserialize)]
pub(super) struct Transaction {
    pub route: Route,
    /// Begins the ids of its messages.
    pub id: String,
    pub entries: Vec<Entry>,
    /// On a causal pipe, what its readers must have seen.
    pub causes: Option<String>,
    /// It has not been restored, so none of it can have been sent.
    #[serde(skip)]
    pub is_new: bool,
}

/// The pipe that it is for. An edit may give the stage another.
#[derive(Serialize, Deserialize)]
pub(super) struct Route {
    pub pipe: String,
    pub stream_id: String,
    pub writer: usize,
    pub readers: usize,
    pub capacity: usize,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Entry {
    /// With none, it goes to the least busy.
    pub reader: Option<usize>,
    pub content: Content,
    /// In nanoseconds from the Unix epoch.
    pub watermark: Option<i128>,
}

impl Entry {
    /// The end and a bare watermark do not, so that no commit waits for them.
    fn needs_room(&self) -> bool {
        match &self.content {
            Content::Items(items) => !items.is_empty(),
            Content::Signal { .. } => true,
            Content::End => false,
        }
    }
}

/// Tells a pipe from a later one of its name.
pub(super) async fn stream_id(link: &Link, names: &Names) -> Result<String, BrokerError> {
    let info = link.info(&format!("look at {names}"), &names.stream).await?;
    Ok(info["config"]["metadata"][STREAM_ID_KEY].as_str().unwrap_or_default().to_owned())
}

/// Sends what has not arrived of transactions that have been committed, oldest first.
pub(super) async fn send_all(
    due: &[Transaction],
    link: &Link,
    fence: &Fence,
    cx: &StageHandle,
) -> Result<(), BrokerError> {
    let (mut senders, mut arrived) = (Vec::new(), HashSet::new());
    for transaction in due {
        let names = Names::new(transaction.route.pipe.clone());
        let sender = Sender { transaction, names, link, fence, cx };
        if !transaction.is_new {
            if sender.is_deleted().await? {
                tracing::warn!("{} was deleted, and so is what was committed to it", sender.names);
                continue;
            }
            let what = format!("look at {}", sender.names);
            for reader in 0..transaction.route.readers {
                arrived.extend(link.retrying(&what, || sender.last_ids(reader)).await?);
            }
        }
        senders.push(sender);
    }
    let last = senders.iter().enumerate().rev().find_map(|(at, sender)| {
        let mut numbers = 0..sender.transaction.entries.len();
        Some((at, numbers.rfind(|&it| arrived.contains(sender.message(it, 0).id()))? + 1))
    });
    let (first, mut next) = last.unwrap_or_default();
    for sender in &senders[first..] {
        sender.send_from(std::mem::take(&mut next)).await?;
    }
    Ok(())
}

struct Sender<'a> {
    transaction: &'a Transaction,
    names: Names,
    link: &'a Link,
    fence: &'a Fence,
    cx: &'a StageHandle,
}

impl Sender<'_> {
    async fn is_deleted(&self) -> Result<bool, BrokerError> {
        match stream_id(self.link, &self.names).await {
            Err(error) if error.is(async_nats::jetstream::ErrorCode::STREAM_NOT_FOUND) => Ok(true),
            id => Ok(id? != self.transaction.route.stream_id),
        }
    }

    /// One attempt. The receipt comes second, since a reader writes it before it purges.
    async fn last_ids(&self, reader: usize) -> Result<Vec<String>, BrokerError> {
        let (Self { names, link, .. }, writer) = (self, self.transaction.route.writer);
        let last = |subject| json!({ "last_by_subj": subject });
        let waiting = link.get(&names.stream, &last(names.data(reader, writer))).await?;
        let receipt = link.get(&names.places().0, &last(names.receipt(reader, writer))).await?;
        let waiting = waiting.map(|it| id_in(&it.headers).to_owned());
        let read = receipt.map(|it| String::from_utf8_lossy(&it.payload).into_owned());
        Ok(waiting.into_iter().chain(read).collect())
    }

    /// Its id does not depend on `least_busy`.
    fn message(&self, number: usize, least_busy: usize) -> Outgoing {
        let Transaction { route, id, entries, causes, .. } = self.transaction;
        let Entry { reader, content, watermark } = &entries[number];
        let message = PipeMessage {
            writer: route.writer,
            content: content.clone(),
            watermark: watermark.and_then(wire::from_nanos),
        };
        let message =
            message.write(&self.names, reader.unwrap_or(least_busy), &format!("{id}-{number}"));
        causes.iter().fold(message, |message, causes| message.header(wire::CAUSES, causes))
    }

    async fn send_from(&self, first: usize) -> Result<(), BrokerError> {
        let Transaction { route, entries, .. } = self.transaction;
        let mut depths = self.depths().await?;
        for (number, entry) in entries.iter().enumerate().skip(first) {
            let mut pause = Duration::ZERO;
            let reader = loop {
                // Starting at another each time shares the packs out among lanes that are level.
                let turn = fastrand::usize(..route.readers);
                let in_turn = (0..route.readers).map(|step| (turn + step) % route.readers);
                let reader = entry.reader.or(in_turn.min_by_key(|&it| depths[it])).unwrap_or(0);
                if depths[reader] < route.capacity || !entry.needs_room() {
                    break reader;
                }
                if !pause.is_zero() {
                    self.cx.note_stall();
                    tokio::time::sleep(pause).await;
                }
                (depths, pause) =
                    (self.depths().await?, (pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE));
            };
            self.cx.noting_stalls(self.publish(&self.message(number, reader), reader)).await?;
            depths[reader] += 1;
        }
        Ok(())
    }

    async fn depths(&self) -> Result<Vec<usize>, BrokerError> {
        let (Self { names, link, .. }, Route { writer, readers, .. }) =
            (self, &self.transaction.route);
        super::count(link, names, *readers, |reader| names.data(reader, writer)).await
    }

    async fn publish(&self, message: &Outgoing, reader: usize) -> Result<(), BrokerError> {
        let (link, what) = (self.link, format!("publish to `{}`", message.subject));
        let mut backoff = link.backoff();
        loop {
            self.fence.confirm_unless_recent().await.map_err(BrokerError::lasting)?;
            let Err(error) = link.send(message).await.confirmed().await else { return Ok(()) };
            backoff.after(&what, link.explain(message, error).await).await?;
            // An outage may outlast the stream's memory of the id.
            let last = link.retrying(&what, || self.last_ids(reader)).await?;
            if last.iter().any(|id| id == message.id()) {
                return Ok(());
            }
        }
    }
}
