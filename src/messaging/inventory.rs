//! What an operator does with the queues that a store has. Nothing here makes one.

use std::sync::Arc;

use super::address::Address;
use super::backend::{Channel, Lease, Message, Progress, ReaderSpec, Verdict};
use super::error::Result;
use super::unseen::Unseen;
use super::{DeadMessage, Options, Store, dead};
use crate::sync::Ordering;

const BATCH: u64 = 1000;

/// A queue or a topic.
#[derive(Clone)]
pub(crate) struct Entry {
    pub name: String,
    address: Address,
    has_dead_letters: bool,
}

impl Store {
    /// Sorted, with the queues first.
    pub(crate) async fn inventory(&self) -> Result<Vec<Entry>> {
        let mut keys = self.backend.channels().await?;
        keys.sort_unstable();
        let named = keys.iter().filter_map(|key| key.split_once('-')).filter(|it| it.0 != "dead");
        let entries = named.map(|(kind, name)| {
            let address = Address::new(&self.backend, kind == "topic", name)?;
            let has_dead_letters = keys.binary_search(&address.of_dead_letters().key).is_ok();
            Ok(Entry { name: name.to_owned(), address, has_dead_letters })
        });
        entries.collect()
    }
}

impl Entry {
    pub fn is_topic(&self) -> bool {
        self.address.is_topic
    }

    async fn open(&self, is_dead: bool) -> Result<Option<Arc<dyn Channel>>> {
        match (is_dead, self.has_dead_letters) {
            (false, _) => self.address.open(&Options::<()>::new()).await.map(Some),
            (true, true) => self.address.of_dead_letters().open(&dead::options()).await.map(Some),
            (true, false) => Ok(None),
        }
    }

    pub async fn count(&self, is_dead: bool) -> Result<u64> {
        let Some(channel) = self.open(is_dead).await? else { return Ok(0) };
        Ok(channel.status().await?.messages)
    }

    pub async fn peek(&self, is_dead: bool, most: usize) -> Result<Vec<Lease>> {
        let Some(channel) = self.open(is_dead).await? else { return Ok(Vec::new()) };
        channel.peek(most).await
    }

    pub fn letter(lease: &Lease) -> DeadMessage {
        dead::read(&lease.body)
    }

    /// Takes away the messages that wait now, and gives their number. With `replays`, dead letters
    /// are first put into their queue, but for those that would come back damaged.
    pub async fn drain(&self, is_dead: bool, replays: bool) -> Result<u64> {
        let Some(channel) = self.open(is_dead).await? else { return Ok(0) };
        let queue = self.open(false).await?.filter(|_| replays);
        let (mut left, mut count) = (channel.status().await?.messages, 0);
        let reader =
            channel.attach(&ReaderSpec { first_trial: u32::MAX, ..Default::default() }).await?;
        // They stay leased until the end, so that they are not taken again.
        let mut kept = Vec::new();
        while left > 0 {
            let leases = Arc::clone(&reader).take(left.min(BATCH) as usize, false).await?;
            left = if leases.is_empty() { 0 } else { left - leases.len() as u64 };
            let is_damaged = |it: &Lease| {
                it.damaged || Self::letter(it).cause().contains("damaged in the store")
            };
            let (damaged, mut sound): (Vec<_>, Vec<_>) =
                leases.into_iter().partition(|it| replays && is_damaged(it));
            kept.push(Unseen::new(Arc::clone(&reader), damaged));
            let mut stored = Ok(());
            if let Some(queue) = &queue {
                let messages = sound.iter().map(Self::letter).map(|letter| {
                    let (subject, body) = (letter.subject().into(), letter.bytes().to_vec().into());
                    Message { subject, priority: 0, body }
                });
                let progress = Progress::default();
                stored = queue.put(messages.collect(), false, Some(&progress)).await;
                let unsent = sound.split_off(progress.done.load(Ordering::Relaxed));
                kept.push(Unseen::new(Arc::clone(&reader), unsent));
            }
            count += sound.len() as u64;
            reader.settle(sound.iter().map(|it| it.receipt).collect(), Verdict::Ack).await?;
            stored
                .map_err(|error| error.at(format_args!("after {count}, {}", self.address.place)))?;
        }
        Ok(count)
    }
}
