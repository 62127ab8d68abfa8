//! The backend of the memory and SQLite stores: one set of rules over two kinds of tables.

mod engine;
mod log;
mod markers;
mod memory;
mod reader;
mod rules;
#[cfg(all(feature = "simulation", feature = "sqlite"))]
pub(crate) mod simulated;
#[cfg(feature = "sqlite")]
mod sqlite;
mod states;
mod tables;

use std::sync::Arc;

use async_trait::async_trait;
use futures::future::BoxFuture;

use super::backend::{
    Backend, Channel, ChannelSpec, Lease, Message, Progress, Reader, ReaderSpec, StateLease, Status,
};
use super::error::{Error, ErrorKind, Result};
use super::exact::{ExactChannel, Position};
use super::log::{Log, LogSpec};
use crate::sync::{Mutex, Ordering};
use engine::Mode::{Write, WriteOrRetry};
use engine::{AllNotifiers, Engine, Notifiers};
use reader::LocalReader;
use tables::{Limits, Tables};

#[derive(Clone)]
pub(super) struct Local {
    engine: Engine,
    notifiers: AllNotifiers,
    /// The same for two handles of one file.
    id: String,
    is_private: bool,
}

impl Local {
    pub fn memory(is_private: bool) -> Self {
        let tables = Arc::default();
        let (id, notifiers) = (format!("{:p}", Arc::as_ptr(&tables)), AllNotifiers::default());
        Self { engine: Engine::Memory(tables), notifiers, id, is_private }
    }

    #[cfg(feature = "sqlite")]
    pub async fn sqlite(path: std::path::PathBuf) -> Result<Self> {
        #[cfg(feature = "simulation")]
        if let Some(opener) = crate::extend::stand_in() {
            return simulated::open(opener, &path).await;
        }
        if crate::extend::is_simulated() {
            return Err(Error::invalid("a loom model has no SQLite. Use `Store::memory`"));
        }
        let notifiers = AllNotifiers::default();
        let (engine, file) = sqlite::start(path, Arc::clone(&notifiers)).await?;
        Ok(Self { engine, notifiers, id: format!("{file:?}"), is_private: false })
    }
}

#[async_trait]
impl Backend for Local {
    async fn open(&self, spec: &ChannelSpec) -> Result<Arc<dyn Channel>> {
        let notifiers = Arc::clone(self.notifiers.lock().entry(spec.key.clone()).or_default());
        let (engine, spec) = (self.engine.clone(), Arc::new(spec.clone()));
        let (id, is_private) = (format!("{} {}", self.id, spec.key), self.is_private);
        let (opened, all_notifiers) = (Arc::clone(&spec), Arc::clone(&self.notifiers));
        let open = move |tables: &mut dyn Tables| rules::open(tables, &opened);
        let channel = self.engine.submit(Write, open, move |limits| {
            notifiers.room.notify_waiters();
            LocalChannel { engine, notifiers, all_notifiers, spec, limits, id, is_private }
        });
        Ok(Arc::new(channel.await?))
    }

    async fn channels(&self) -> Result<Vec<String>> {
        self.engine.look(|tables| tables.channels()).await
    }

    async fn claim_states(&self, pipeline: &str) -> Result<Arc<dyn StateLease>> {
        states::claim(&self.engine, pipeline).await
    }

    async fn read_states(&self, pipeline: &str) -> Result<crate::extend::States> {
        let pipeline = pipeline.to_owned();
        self.engine.look(move |tables| tables.states(&pipeline)).await
    }

    async fn open_log(&self, spec: &LogSpec) -> Result<Arc<dyn Log>> {
        log::open(self, spec).await
    }

    async fn forget_logs(&self, variable: &str) -> Result<bool> {
        log::forget(self, variable).await
    }
}

struct LocalChannel {
    engine: Engine,
    notifiers: Arc<Notifiers>,
    all_notifiers: AllNotifiers,
    spec: Arc<ChannelSpec>,
    /// As they were when it was opened.
    limits: Limits,
    id: String,
    is_private: bool,
}

impl LocalChannel {
    async fn store(
        &self,
        messages: Vec<Message>,
        wait: bool,
        progress: Option<&Progress>,
        first: Option<Position>,
    ) -> Result<()> {
        let (messages, mut stored) = (Arc::new(messages), 0);
        while stored < messages.len() {
            let room = self.notifiers.room.notified();
            let (spec, all, notifiers) =
                (self.spec.clone(), messages.clone(), self.notifiers.clone());
            let put = move |tables: &mut dyn Tables| match first {
                Some(Position { sender, count }) => {
                    let first = Position { sender, count: count + stored as u64 };
                    markers::put_once(tables, &spec.key, &all[stored..], first)
                }
                None => rules::put(tables, &spec.key, &all[stored..]),
            };
            let announce = move |(count, discarded)| {
                if count > 0 {
                    notifiers.arrival.notify_waiters();
                }
                (count, discarded)
            };
            let (count, discarded) = match self.engine.submit(Write, put, announce).await {
                // It needs no pause, since the attempt has waited for the lock.
                Err(error) if error.is_outage() && progress.is_some_and(|it| it.waits_out) => {
                    tracing::warn!(%error, "the store is down; waiting for it");
                    continue;
                }
                put => put?,
            };
            stored += count;
            if let Some(progress) = progress {
                progress.done.store(stored, Ordering::Relaxed);
                progress.discarded.fetch_add(discarded, Ordering::Relaxed);
                progress.is_full.store(stored < messages.len(), Ordering::Relaxed);
            }
            match (stored < messages.len(), wait) {
                (true, true) => room.await,
                (true, false) => return Err(Error::new(ErrorKind::Full, "it is full")),
                (false, _) => {}
            }
        }
        Ok(())
    }
}

#[async_trait]
impl ExactChannel for LocalChannel {
    async fn put_once(
        &self,
        messages: Vec<Message>,
        first: Position,
        progress: &Progress,
    ) -> Result<()> {
        self.store(messages, true, Some(progress), Some(first)).await
    }

    fn forget(&self, senders: Vec<u64>) -> BoxFuture<'static, Result<()>> {
        let forget = move |tables: &mut dyn Tables| markers::forget(tables, &senders);
        Box::pin(self.engine.submit(WriteOrRetry, forget, drop))
    }
}

#[async_trait]
impl Channel for LocalChannel {
    fn id(&self) -> &str {
        &self.id
    }

    fn is_private(&self) -> bool {
        self.is_private
    }

    fn exact(self: Arc<Self>) -> Option<Arc<dyn ExactChannel>> {
        (!self.is_private).then_some(self as _)
    }

    fn check(&self, _: &str, size: usize) -> Result<()> {
        rules::check_size(size, self.limits)
    }

    async fn put(
        &self,
        messages: Vec<Message>,
        wait: bool,
        progress: Option<&Progress>,
    ) -> Result<()> {
        self.store(messages, wait, progress, None).await
    }

    async fn attach(&self, spec: &ReaderSpec) -> Result<Arc<dyn Reader>> {
        let (engine, notifiers, spec) = (self.engine.clone(), self.notifiers.clone(), spec.clone());
        let (channel, asked) = (self.spec.clone(), spec.clone());
        let attach = move |tables: &mut dyn Tables| rules::attach(tables, &channel, &asked);
        let (excused, all_notifiers) = (Mutex::default(), Arc::clone(&self.all_notifiers));
        // Made on the store's side, so that it detaches itself if this call has been cancelled.
        let reader = |(id, is_new): (i64, bool)| {
            let is_provisional = (is_new && spec.is_provisional).into();
            LocalReader {
                engine,
                notifiers,
                all_notifiers,
                spec: Arc::new(spec),
                id,
                excused,
                is_provisional,
            }
        };
        Ok(Arc::new(self.engine.submit(Write, attach, reader).await?))
    }

    async fn unsubscribe(&self, name: &str) -> Result<bool> {
        let (spec, name, notifiers) = (self.spec.clone(), name.to_owned(), self.notifiers.clone());
        let remove = move |tables: &mut dyn Tables| rules::unsubscribe(tables, &spec.key, &name);
        let announce = move |found| {
            notifiers.room.notify_waiters();
            found
        };
        self.engine.submit(Write, remove, announce).await
    }

    async fn peek(&self, most: usize) -> Result<Vec<Lease>> {
        let spec = self.spec.clone();
        self.engine.look(move |tables| rules::peek(tables, &spec.key, most)).await
    }

    async fn status(&self) -> Result<Status> {
        let spec = self.spec.clone();
        self.engine.look(move |tables| rules::status(tables, &spec.key)).await
    }
}
