//! One log of a variable, as its callers see it, and the task behind that.

use std::pin::pin;
use std::sync::Arc;

use async_trait::async_trait;
use futures::future::{Either, select};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::common::{Common, QUEUED_OVERHEAD};
use super::follower::Follower;
use super::wire::{self, OP_OVERHEAD};
use super::writer::{Reply, Request, Writer};
use crate::extend::{JoinHandle, spawn};
use crate::messaging::log::Log;
use crate::messaging::session::Member;
use crate::messaging::{Error, ErrorKind, Result, Store};
use crate::shared::cell::Cell;
use crate::shared::options::StoreOptions;
use crate::shared::snapshot::Version;
use crate::shared::{Protocol, Storable};
use crate::sync::Ordering;

/// Past so many queued bytes, those who can wait do.
const CONGESTED: usize = 1 << 20;
const FULL: usize = 64 << 20;

/// Dropping it lets the task finish the queued writes, and end.
pub(super) struct Group<D: Storable> {
    pub common: Arc<Common>,
    requests: mpsc::UnboundedSender<Request<D>>,
}

/// Marks the copy as broken however its task ends, so that no caller waits for it.
struct Ending<D: Storable> {
    common: Arc<Common>,
    cell: Arc<Cell<Version<D>>>,
    cause: Error,
}

impl<D: Storable> Drop for Ending<D> {
    fn drop(&mut self) {
        self.common.advance(|now| now.broken = Some(self.cause.clone()));
        // It refers to `common`.
        self.common.overdue.lock().take();
        // For the watchers.
        self.cell.change(|now| (Some(now.clone()), ()));
    }
}

impl<D: Storable> Group<D> {
    /// Returns once the variable has a state, and this copy has caught up with it.
    pub async fn start(
        index: usize,
        log: Arc<dyn Log>,
        store: &Store,
        options: &StoreOptions,
        cell: &Arc<Cell<Version<D>>>,
        initial: &D,
    ) -> Result<(Arc<Self>, JoinHandle<()>)> {
        let common = Arc::new(Common::new(index, log, store, options));
        let (requests, queue) = mpsc::unbounded_channel();
        let (confirm, confirmations) = mpsc::unbounded_channel();
        let follower = Follower::new(Arc::clone(&common), Arc::clone(cell), confirm);
        let writer = Writer::new(Arc::clone(&common), queue, confirmations);
        let cause = Error::new(ErrorKind::Unavailable, "the runtime that opened it has shut down");
        let mut ending = Ending { common: Arc::clone(&common), cell: Arc::clone(cell), cause };
        let task = spawn(async move {
            let (following, writing) = (pin!(follower.follow()), pin!(writer.write()));
            // Moves the whole guard into the task.
            let ending = &mut ending;
            if let Either::Left((cause, _)) | Either::Right((Err(cause), _)) =
                select(following, writing).await
            {
                let variable = &ending.common.options.description.name;
                tracing::error!(variable, error = %cause, "the variable is broken");
                ending.cause = cause;
            }
        });
        let group = Arc::new(Self { common, requests });
        group.common.in_time(ErrorKind::Unavailable, group.open(initial)).await?;
        let overdue = group.common.overdue.lock().take();
        if let Some(snapshot) = overdue {
            drop(timeout(options.deadline, snapshot).await);
        }
        Ok((group, task))
    }

    async fn open(self: &Arc<Self>, initial: &D) -> Result<()> {
        let common = &self.common;
        common.catch_up().await?;
        if common.progress.lock().identity.is_none() {
            self.send(Request::Start(wire::encode(&common.part_of(initial))?))?;
            common.until(|now| now.identity.is_some()).await?;
        }
        common.advance(|now| now.is_open = true);
        match self.identity().filter(|_| common.options.description.protocol == Protocol::Causal) {
            Some(identity) => common.store.session().join(identity, Arc::downgrade(self) as _),
            None => {
                common.store.session().add_other(Arc::downgrade(self) as _);
                Ok(())
            }
        }
    }

    pub fn identity(&self) -> Option<u64> {
        self.common.progress.lock().identity
    }

    fn send(&self, request: Request<D>) -> Result<()> {
        self.common.check()?;
        // The task has only just ended if this fails, and the next call will say why.
        let sent = self.requests.send(request);
        sent.map_err(|_| Error::new(ErrorKind::Unavailable, "it has stopped following its store"))
    }

    /// The writer's answer, or else the reason why the task has ended.
    async fn answer<T>(&self, answer: oneshot::Receiver<Result<T>>) -> Result<T> {
        if let Ok(answer) = answer.await {
            return answer;
        }
        self.common.until(|_| false).await?;
        Err(Error::new(ErrorKind::OutcomeUnknown, "it has stopped following its store"))
    }

    fn enqueue(&self, op: wire::Op, reply: Option<Reply<D>>) -> Result<()> {
        let (common, size) = (&self.common, op.1.len());
        let most = common.room() - OP_OVERHEAD;
        if size > most {
            let why = format!("an operation of {size} bytes is over the store's limit of {most}");
            return Err(Error::new(ErrorKind::TooLarge, why));
        }
        common.check()?;
        if common.queued.load(Ordering::Relaxed) > FULL {
            let why =
                "64 MiB of writes are waiting for the store. Use `write`, which waits for room";
            return Err(Error::new(ErrorKind::Full, why));
        }
        common.queued.fetch_add(size + QUEUED_OVERHEAD, Ordering::Relaxed);
        common.posted.fetch_add(usize::from(reply.is_none()), Ordering::Relaxed);
        self.send(Request::Op(op, reply))
    }

    pub fn post(&self, op: Vec<u8>) -> Result<()> {
        self.enqueue((None, op.into()), None)
    }

    pub async fn update(&self, op: Vec<u8>, if_at: Option<u64>) -> Result<Option<D::Reply>> {
        let (reply, answer) = oneshot::channel();
        self.enqueue((if_at, op.into()), Some(reply))?;
        self.common.in_time(ErrorKind::OutcomeUnknown, self.answer(answer)).await
    }

    pub fn is_congested(&self) -> bool {
        self.common.queued.load(Ordering::Relaxed) > CONGESTED
    }

    pub async fn flush(&self, kind: ErrorKind) -> Result<()> {
        if self.common.queued.load(Ordering::Acquire) == 0 {
            return self.common.check();
        }
        let (reply, answer) = oneshot::channel();
        self.send(Request::Flush(reply))?;
        self.common.in_time(kind, self.answer(answer)).await
    }
}

#[async_trait]
impl<D: Storable> Member for Group<D> {
    fn is_broken(&self) -> bool {
        self.common.check().is_err()
    }

    async fn settle_posts(&self) -> Result<()> {
        if self.common.posted.load(Ordering::Acquire) == 0 {
            return Ok(());
        }
        self.flush(ErrorKind::Unavailable).await
    }

    async fn reach(&self, position: u64) -> Result<()> {
        let common = &self.common;
        if common.progress.lock().position >= position {
            return common.check();
        }
        common.in_time(ErrorKind::Unavailable, common.until(|now| now.position >= position)).await
    }
}
