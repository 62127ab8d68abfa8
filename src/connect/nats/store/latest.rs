//! A subscriber that holds no sender back: a task moves its messages into memory as they come, and
//! keeps the latest.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::BoxFuture;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::reader::StreamReader;
use crate::messaging::backend::{Lease, Reader, Verdict};
use crate::messaging::{Error, Result};

const BATCH: usize = 256;
/// How long a caller waits for the task to catch up with the stream.
const CATCHING_UP: Duration = Duration::from_secs(2);

pub(super) struct Latest {
    reader: Arc<StreamReader>,
    kept: watch::Sender<Kept>,
    task: JoinHandle<()>,
}

#[derive(Default)]
struct Kept {
    most: usize,
    waiting: BTreeMap<u64, Lease>,
    leased: HashMap<u64, Lease>,
    /// The receipt of the last message that has come, and how many have.
    last: u64,
    arrived: u64,
    lost: u64,
    failure: Option<Error>,
}

impl Kept {
    fn keep(&mut self, lease: Lease) {
        self.waiting.insert(lease.receipt, lease);
        if self.waiting.len() > self.most {
            self.waiting.pop_first();
            self.lost += 1;
        }
    }

    fn lend(&mut self) -> Option<Lease> {
        let (receipt, lease) = self.waiting.pop_first()?;
        let (subject, body) = (lease.subject.clone(), lease.body.clone());
        let copy = Lease { subject, body, ..lease };
        self.leased.insert(receipt, lease);
        Some(copy)
    }
}

impl Latest {
    pub fn new(reader: Arc<StreamReader>, most: u64) -> Self {
        let most = most.try_into().unwrap_or(usize::MAX);
        let kept = watch::Sender::new(Kept { most, ..Kept::default() });
        let task = tokio::spawn(collect(Arc::clone(&reader), kept.clone()));
        Self { reader, kept, task }
    }

    /// Waits until what has been sent so far is here.
    async fn catch_up(&self) -> Result<()> {
        let mut kept = self.kept.subscribe();
        let arrived = kept.borrow().arrived;
        let info = self.reader.lowest.info().await?;
        let count = |name| info[name].as_u64().unwrap_or(0);
        let delivered = info["delivered"]["consumer_seq"].as_u64().unwrap_or(arrived);
        let all_here = kept.wait_for(|kept| kept.arrived >= delivered + count("num_pending"));
        tokio::time::timeout(CATCHING_UP, all_here).await.ok();
        Ok(())
    }
}

async fn collect(reader: Arc<StreamReader>, kept: watch::Sender<Kept>) {
    loop {
        let leases = match Arc::clone(&reader).take(BATCH, true).await {
            Ok(leases) => leases,
            Err(error) if error.is_outage() => continue,
            Err(error) => return kept.send_modify(|kept| kept.failure = Some(error)),
        };
        drop(reader.settle(leases.iter().map(|lease| lease.receipt).collect(), Verdict::Ack));
        kept.send_modify(|kept| {
            for lease in leases {
                kept.arrived += 1;
                if lease.receipt > kept.last {
                    kept.last = lease.receipt;
                    kept.keep(lease);
                }
            }
        });
    }
}

#[async_trait]
impl Reader for Latest {
    async fn take(self: Arc<Self>, most: usize, wait: bool) -> Result<Vec<Lease>> {
        self.catch_up().await?;
        loop {
            let (mut leases, mut failure) = (Vec::new(), None);
            self.kept.send_if_modified(|kept| {
                leases.extend(std::iter::from_fn(|| kept.lend()).take(most));
                failure = kept.failure.clone().filter(|_| leases.is_empty());
                false
            });
            if !leases.is_empty() || failure.is_some() || !wait {
                return failure.map_or(Ok(leases), Err);
            }
            let has_news = |kept: &Kept| !kept.waiting.is_empty() || kept.failure.is_some();
            self.kept.subscribe().wait_for(has_news).await.ok();
        }
    }

    fn settle(&self, receipts: Vec<u64>, verdict: Verdict) -> BoxFuture<'static, Result<()>> {
        self.kept.send_modify(|kept| {
            for receipt in receipts {
                let lease = kept.leased.remove(&receipt).filter(|_| verdict != Verdict::Ack);
                let Some(mut lease) = lease else { continue };
                lease.attempt += u32::from(verdict == Verdict::Retry);
                kept.keep(lease);
            }
        });
        Box::pin(async { Ok(()) })
    }

    async fn excuse(&self, _: u64) -> Result<()> {
        Ok(())
    }

    async fn pressure(&self) -> Result<Option<u64>> {
        Ok(None)
    }

    async fn backlog(&self) -> Result<u64> {
        self.catch_up().await?;
        Ok(self.kept.borrow().waiting.len() as u64)
    }

    async fn lost(&self) -> Result<u64> {
        self.catch_up().await?;
        Ok(self.kept.borrow().lost)
    }
}

impl Drop for Latest {
    fn drop(&mut self) {
        self.task.abort();
    }
}
