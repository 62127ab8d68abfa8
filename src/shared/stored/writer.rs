//! Putting a copy's operations into the log: in order, in batches, one entry at a time.
//!
//! An entry is sent until the follower has applied it, so a caller that gives up loses nothing.

use std::pin::pin;
use std::sync::Arc;

use futures::future::select;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout, timeout_at};

use super::common::Common;
use super::wire::{self, Body, Entry, OP_OVERHEAD};
use crate::messaging::{Error, ErrorKind, Result};
use crate::shared::{Data, Protocol, Storable};

/// Applying an entry keeps a worker of every process busy, so it must not take long.
const MOST_OPS: usize = 2048;

pub(super) type Reply<D> = oneshot::Sender<Result<Option<<D as Data>::Reply>>>;

pub(super) enum Request<D: Data> {
    Start(Vec<u8>),
    Op(wire::Op, Option<Reply<D>>),
    Flush(oneshot::Sender<Result<()>>),
}

/// What came of each operation of this copy's entry with that number. There are none if a snapshot
/// stood in for the entry.
pub(super) type Confirmation<D> = (u64, Vec<Result<Option<<D as Data>::Reply>>>);

pub(super) struct Writer<D: Data> {
    common: Arc<Common>,
    queue: mpsc::UnboundedReceiver<Request<D>>,
    confirmations: mpsc::UnboundedReceiver<Confirmation<D>>,
    /// It was taken from the queue, but ends the batch before it.
    next: Option<Request<D>>,
    number: u64,
}

impl<D: Storable> Writer<D> {
    pub fn new(
        common: Arc<Common>,
        queue: mpsc::UnboundedReceiver<Request<D>>,
        confirmations: mpsc::UnboundedReceiver<Confirmation<D>>,
    ) -> Self {
        Self { common, queue, confirmations, next: None, number: 0 }
    }

    /// Returns when the handles have gone and the queue is empty.
    pub async fn write(mut self) -> Result<()> {
        loop {
            let request = match self.next.take() {
                None => self.queue.recv().await,
                next => next,
            };
            match request {
                None => return Ok(()),
                Some(Request::Start(state)) => self.start(&state).await?,
                Some(Request::Flush(reply)) => drop(reply.send(Ok(()))),
                Some(Request::Op(op, reply)) => self.batch(op, reply).await?,
            }
        }
    }

    async fn start(&mut self, state: &[u8]) -> Result<()> {
        let mut pieces = state.chunks(self.common.room()).peekable();
        while let Some(piece) = pieces.next()
            && self.common.progress.lock().identity.is_none()
        {
            let is_last = pieces.peek().is_none();
            self.commit(Body::Start { piece: piece.to_vec().into(), is_last }).await?;
        }
        Ok(())
    }

    async fn batch(&mut self, first: wire::Op, reply: Option<Reply<D>>) -> Result<()> {
        let options = &self.common.options;
        let lingers = options.description.protocol == Protocol::Buffered && reply.is_none();
        let mut until = lingers.then(|| Instant::now().checked_add(options.linger));
        let mut room = self.common.room() - first.1.len() - OP_OVERHEAD;
        let (mut callers, mut ops) = (vec![(first.1.len(), reply)], vec![first]);
        while ops.len() < MOST_OPS && self.next.is_none() {
            let request = match (self.queue.try_recv(), until) {
                (Ok(request), _) => Some(request),
                (Err(_), None) => None,
                (Err(_), Some(None)) => self.queue.recv().await,
                (Err(_), Some(Some(until))) => {
                    timeout_at(until, self.queue.recv()).await.unwrap_or(None)
                }
            };
            match request {
                None => break,
                Some(Request::Op(op, reply)) if op.1.len() + OP_OVERHEAD <= room => {
                    room -= op.1.len() + OP_OVERHEAD;
                    until = until.filter(|_| reply.is_none());
                    callers.push((op.1.len(), reply));
                    ops.push(op);
                }
                other => self.next = other,
            }
        }
        let mut outcomes = self.commit(Body::Ops(ops)).await?.into_iter();
        for (size, reply) in callers {
            self.common.dequeued(size, reply.is_none());
            match (reply, outcomes.next()) {
                (Some(reply), outcome) => drop(reply.send(outcome.unwrap_or_else(reply_is_gone))),
                (None, Some(Err(error))) => {
                    let variable = &self.common.options.description.name;
                    tracing::error!(variable, %error, "a posted operation was not applied");
                }
                (None, _) => {}
            }
        }
        Ok(())
    }

    async fn commit(&mut self, body: Body) -> Result<Vec<Result<Option<D::Reply>>>> {
        self.number += 1;
        let Self { common, number, confirmations, queue, .. } = self;
        let (client, number, after) = (common.client, *number, common.store.session().clock());
        let log = common.progress.lock().identity;
        let entry = wire::seal(&Entry { client, number, log, after, body })?;
        let append = pin!(async {
            let id = format!("{client:x}-{number:x}");
            while let Err(error) = common.log.append(&id, &entry).await {
                common.wait_out(error).await?;
            }
            std::future::pending().await
        });
        let confirmed = pin!(async {
            loop {
                match timeout(common.options.deadline, confirmations.recv()).await {
                    Ok(Some((confirmed, outcomes))) if confirmed == number => return Ok(outcomes),
                    Ok(Some(_)) => {}
                    Err(_) if !queue.is_closed() => {}
                    _ => {
                        let why = "it was dropped with writes that the store has not confirmed";
                        return Err(Error::new(ErrorKind::OutcomeUnknown, why));
                    }
                }
            }
        });
        select(confirmed, append).await.factor_first().0
    }
}

fn reply_is_gone<T>() -> Result<T> {
    let why = "this process fell so far behind that the reply to its operation is gone. \
               The operation has been applied, unless it was conditional";
    Err(Error::new(ErrorKind::OutcomeUnknown, why))
}
