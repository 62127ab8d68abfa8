//! What the callers, the writer and the follower of one log share.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::wire::{ENTRY_OVERHEAD, OP_OVERHEAD};
use crate::messaging::log::Log;
use crate::messaging::{Error, ErrorKind, Result, Store, random_id};
use crate::shared::Storable;
use crate::shared::options::StoreOptions;
use crate::sync::{AtomicUsize, Mutex, Ordering};

/// Between attempts to reach the store.
pub(super) const PAUSE: Duration = Duration::from_millis(50);
/// What a queued operation takes beside its bytes.
pub(super) const QUEUED_OVERHEAD: usize = 64;

pub(super) struct Common {
    pub index: usize,
    pub log: Arc<dyn Log>,
    pub store: Store,
    pub options: StoreOptions,
    /// Names this copy in its entries.
    pub client: u64,
    pub progress: Mutex<Progress>,
    progressed: Notify,
    /// Of the operations that are not yet applied: their bytes, and how many nobody waits for.
    pub queued: AtomicUsize,
    pub posted: AtomicUsize,
    /// The last snapshot that fell due before this copy opened. Its author may not have lived to
    /// take it, and neither might this process if it did not wait.
    pub overdue: Mutex<Option<BoxFuture<'static, ()>>>,
    /// The last failure that may pass, for the error of a call that gives up.
    last_error: Mutex<Option<Error>>,
}

#[derive(Default)]
pub(super) struct Progress {
    pub position: u64,
    pub identity: Option<u64>,
    /// The copy has caught up since it was opened.
    pub is_open: bool,
    pub broken: Option<Error>,
}

impl Common {
    pub fn new(index: usize, log: Arc<dyn Log>, store: &Store, options: &StoreOptions) -> Self {
        Self {
            index,
            log,
            store: store.clone(),
            options: options.clone(),
            client: random_id(),
            progress: Mutex::default(),
            progressed: Notify::new(),
            queued: AtomicUsize::new(0),
            posted: AtomicUsize::new(0),
            overdue: Mutex::default(),
            last_error: Mutex::default(),
        }
    }

    /// Waits before another attempt, or gives the error back if none can succeed.
    pub async fn wait_out(&self, error: Error) -> Result<()> {
        if error.kind() != ErrorKind::Unavailable {
            return Err(error);
        }
        if self.last_error.lock().replace(error.clone()).is_none() {
            tracing::warn!(variable = self.options.description.name, %error, "will try again");
        }
        sleep(PAUSE).await;
        Ok(())
    }

    pub fn recovered(&self) {
        self.last_error.lock().take();
    }

    pub fn dequeued(&self, bytes: usize, was_posted: bool) {
        self.queued.fetch_sub(bytes + QUEUED_OVERHEAD, Ordering::Release);
        self.posted.fetch_sub(usize::from(was_posted), Ordering::Release);
    }

    /// Room for the operations of one entry.
    pub fn room(&self) -> usize {
        self.log.max_entry().saturating_sub(ENTRY_OVERHEAD).max(2 * OP_OVERHEAD)
    }

    /// The group of a key is its hash modulo the groups.
    pub fn has(&self, hash: u64) -> bool {
        hash % self.options.description.groups as u64 == self.index as u64
    }

    /// The part of `state` that belongs to this group.
    pub fn part_of<D: Storable>(&self, state: &D) -> D {
        let mut part = state.clone();
        if let Some(keys) = D::__keys().filter(|_| self.options.description.groups > 1) {
            (keys.retain)(&mut part, &|hash| self.has(hash));
        }
        part
    }

    /// Keeps the deadline. `kind` is that of the error when it passes.
    pub async fn in_time<T>(
        &self,
        kind: ErrorKind,
        call: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let deadline = self.options.deadline;
        timeout(deadline, call).await.unwrap_or_else(|_| {
            let cause = self.last_error.lock().as_ref().map(|error| format!(" ({error})"));
            let cause = cause.unwrap_or_default();
            let outlook = match kind {
                ErrorKind::OutcomeUnknown => ". What was written may yet be applied, at most once",
                _ => "",
            };
            let why =
                format!("the store is away or has no quorum: no answer in {deadline:?}{cause}");
            Err(Error::new(kind, why + outlook))
        })
    }

    /// Wakes those who wait [`until`](Self::until) it has come far enough.
    pub fn advance(&self, change: impl FnOnce(&mut Progress)) {
        change(&mut self.progress.lock());
        self.progressed.notify_waiters();
    }

    pub async fn until(&self, reached: impl Fn(&Progress) -> bool) -> Result<()> {
        loop {
            let progressed = self.progressed.notified();
            let is_reached = reached(&self.progress.lock());
            self.check()?;
            if is_reached {
                return Ok(());
            }
            progressed.await;
        }
    }

    pub fn check(&self) -> Result<()> {
        self.progress.lock().broken.clone().map_or(Ok(()), Err)
    }

    /// Waits until the copy has every write that any process had finished.
    pub async fn catch_up(&self) -> Result<()> {
        self.check()?;
        let head = loop {
            match self.log.head().await {
                Ok(head) => break head,
                Err(error) => self.wait_out(error).await?,
            }
        };
        self.until(|now| now.position >= head).await
    }
}
