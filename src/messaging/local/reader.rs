//! A consumer or subscriber of a local store.

use std::sync::Arc;

use async_trait::async_trait;
use futures::future::BoxFuture;

use super::engine::Mode::{Write, WriteOrRetry};
use super::engine::{AllNotifiers, Engine, Notifiers};
use super::rules;
use super::tables::Tables;
use crate::messaging::backend::{Lease, Message, Reader, ReaderSpec, Verdict};
use crate::messaging::error::Result;
use crate::messaging::exact::ExactReader;
use crate::messaging::unseen::Unseen;
use crate::sync::{AtomicBool, Mutex, Ordering};

pub(super) struct LocalReader {
    pub engine: Engine,
    pub notifiers: Arc<Notifiers>,
    pub all_notifiers: AllNotifiers,
    pub spec: Arc<ReaderSpec>,
    pub id: i64,
    /// The message whose attempt has been taken off its count, while it is still leased.
    pub excused: Mutex<Option<i64>>,
    pub is_provisional: AtomicBool,
}

#[async_trait]
impl Reader for LocalReader {
    async fn take(self: Arc<Self>, most: usize, wait: bool) -> Result<Vec<Lease>> {
        loop {
            let arrival = self.notifiers.arrival.notified();
            let (id, spec, reader) = (self.id, self.spec.clone(), self.clone());
            let take = move |tables: &mut dyn Tables| rules::take(tables, id, &spec, most);
            let taken = self.engine.submit(Write, take, |leases| Unseen::new(reader, leases));
            let leases: Vec<_> = taken.await?.collect();
            if !wait || !leases.is_empty() {
                return Ok(leases);
            }
            arrival.await;
        }
    }

    fn settle(&self, receipts: Vec<u64>, verdict: Verdict) -> BoxFuture<'static, Result<()>> {
        let keys: Vec<_> = receipts.into_iter().map(|receipt| receipt as i64).collect();
        let (id, notifiers) = (self.id, self.notifiers.clone());
        let excused = self.excused.lock().take_if(|key| keys.contains(key));
        let settle = move |tables: &mut dyn Tables| {
            excused.map_or(Ok(()), |key| rules::recount(tables, id, key, 1))?;
            rules::settle(tables, id, &keys, verdict)
        };
        Box::pin(self.engine.submit(WriteOrRetry, settle, move |()| match verdict {
            Verdict::Ack => notifiers.room.notify_waiters(),
            Verdict::Retry | Verdict::Release => notifiers.arrival.notify_waiters(),
        }))
    }

    async fn excuse(&self, receipt: u64) -> Result<()> {
        let (id, key) = (self.id, receipt as i64);
        *self.excused.lock() = Some(key);
        self.engine
            .submit(WriteOrRetry, move |tables| rules::recount(tables, id, key, -1), drop)
            .await
    }

    async fn pressure(&self) -> Result<Option<u64>> {
        let id = self.id;
        let lane = self.engine.look(move |tables| rules::lane_of(tables, id)).await?;
        Ok(lane.pressed.then_some(lane.messages as u64))
    }

    async fn backlog(&self) -> Result<u64> {
        let (id, spec) = (self.id, self.spec.clone());
        self.engine.look(move |tables| rules::backlog(tables, id, &spec)).await
    }

    fn exact(self: Arc<Self>) -> Option<Arc<dyn ExactReader>> {
        Some(self)
    }

    fn keep(&self) {
        self.is_provisional.store(false, Ordering::Relaxed);
    }

    async fn lost(&self) -> Result<u64> {
        let id = self.id;
        self.engine.look(move |tables| Ok(rules::lane_of(tables, id)?.lost as u64)).await
    }
}

#[async_trait]
impl ExactReader for LocalReader {
    async fn recall(self: Arc<Self>, messages: Vec<(u64, u32)>) -> Result<(Unseen, Vec<u64>)> {
        let (id, reader) = (self.id, self.clone());
        let recall = move |tables: &mut dyn Tables| rules::recall(tables, id, &messages);
        self.engine
            .submit(Write, recall, |(leases, held)| (Unseen::new(reader, leases), held))
            .await
    }

    fn exchange(
        &self,
        receipts: Vec<u64>,
        key: &str,
        letters: Vec<Message>,
    ) -> BoxFuture<'static, Result<()>> {
        let keys: Vec<_> = receipts.into_iter().map(|receipt| receipt as i64).collect();
        self.excused.lock().take_if(|key| keys.contains(key));
        let (id, channel, own) = (self.id, key.to_owned(), self.notifiers.clone());
        let theirs = Arc::clone(self.all_notifiers.lock().entry(channel.clone()).or_default());
        let exchange =
            move |tables: &mut dyn Tables| rules::exchange(tables, id, &keys, &channel, &letters);
        Box::pin(self.engine.submit(WriteOrRetry, exchange, move |()| {
            own.room.notify_waiters();
            theirs.arrival.notify_waiters();
        }))
    }
}

impl Drop for LocalReader {
    fn drop(&mut self) {
        let (id, notifiers) = (self.id, self.notifiers.clone());
        let unsubscribes = self.is_provisional.load(Ordering::Relaxed);
        let detach = move |tables: &mut dyn Tables| rules::detach(tables, id, unsubscribes);
        drop(self.engine.submit(WriteOrRetry, detach, move |()| notifiers.notify_both()));
    }
}
