//! The backend of the memory and SQLite stores: one set of rules over two kinds of tables.

mod engine;
mod log;
mod memory;
mod reader;
mod rules;
#[cfg(feature = "sqlite")]
mod sqlite;
mod tables;

use std::sync::Arc;

use async_trait::async_trait;

use super::backend::{Backend, Channel, ChannelSpec, Message, Reader, ReaderSpec, Status};
use super::error::{Error, ErrorKind, Result};
use super::log::{Log, LogSpec};
use crate::graph::States;
use engine::OnFailure::GiveUp;
use engine::{AllBells, Bells, Engine};
use reader::LocalReader;
use tables::{Limits, Tables};

pub(super) struct Local {
    engine: Engine,
    bells: AllBells,
}

impl Local {
    pub fn memory() -> Self {
        Self { engine: Engine::Memory(Arc::default()), bells: AllBells::default() }
    }

    #[cfg(feature = "sqlite")]
    pub async fn sqlite(path: std::path::PathBuf) -> Result<Self> {
        let bells = AllBells::default();
        Ok(Self { engine: sqlite::start(path, Arc::clone(&bells)).await?, bells })
    }
}

#[async_trait]
impl Backend for Local {
    async fn open(&self, spec: &ChannelSpec) -> Result<Arc<dyn Channel>> {
        let bells = Arc::clone(self.bells.lock().entry(spec.key.clone()).or_default());
        let (engine, spec) = (self.engine.clone(), Arc::new(spec.clone()));
        let opened = Arc::clone(&spec);
        let open = move |tables: &mut dyn Tables| rules::open(tables, &opened);
        let channel = self.engine.submit(GiveUp, open, |limits| {
            bells.room.notify_waiters();
            LocalChannel { engine, bells, spec, limits }
        });
        Ok(Arc::new(channel.await?))
    }

    async fn load_states(&self, pipeline: &str) -> Result<States> {
        let pipeline = pipeline.to_owned();
        self.engine.look(move |tables| tables.states(&pipeline)).await
    }

    async fn state_keys(&self, pipeline: &str) -> Result<Vec<String>> {
        let pipeline = pipeline.to_owned();
        self.engine.look(move |tables| tables.state_keys(&pipeline)).await
    }

    async fn save_states(
        &self,
        pipeline: &str,
        changes: Vec<(String, Option<Vec<u8>>)>,
    ) -> Result<()> {
        let pipeline = pipeline.to_owned();
        let save = move |tables: &mut dyn Tables| {
            changes.iter().try_for_each(|(key, to)| tables.set_state(&pipeline, key, to.as_deref()))
        };
        self.engine.ask(save).await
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
    bells: Arc<Bells>,
    spec: Arc<ChannelSpec>,
    /// As they were when it was opened.
    limits: Limits,
}

#[async_trait]
impl Channel for LocalChannel {
    fn check(&self, message: &Message) -> Result<()> {
        rules::check_size(message, self.limits)
    }

    async fn put(&self, messages: Vec<Message>, wait: bool) -> Result<()> {
        let (messages, mut stored) = (Arc::new(messages), 0);
        while stored < messages.len() {
            let room = self.bells.room.notified();
            let (spec, all, bells) = (self.spec.clone(), messages.clone(), self.bells.clone());
            let put = move |tables: &mut dyn Tables| rules::put(tables, &spec.key, &all[stored..]);
            let announce = move |count| {
                if count > 0 {
                    bells.arrival.notify_waiters();
                }
                count
            };
            stored += self.engine.submit(GiveUp, put, announce).await?;
            match (stored < messages.len(), wait) {
                (true, true) => room.await,
                (true, false) => return Err(Error::new(ErrorKind::Full, "it is full")),
                (false, _) => {}
            }
        }
        Ok(())
    }

    async fn attach(&self, spec: &ReaderSpec) -> Result<Arc<dyn Reader>> {
        let (engine, bells, spec) = (self.engine.clone(), self.bells.clone(), spec.clone());
        let (channel, asked) = (self.spec.clone(), spec.clone());
        let attach = move |tables: &mut dyn Tables| rules::attach(tables, &channel, &asked);
        let excused = crate::sync::Mutex::default();
        // Made on the store's side, so that it detaches itself if this call has been cancelled.
        let reader = |id| LocalReader { engine, bells, spec: Arc::new(spec), id, excused };
        Ok(Arc::new(self.engine.submit(GiveUp, attach, reader).await?))
    }

    async fn unsubscribe(&self, name: &str) -> Result<bool> {
        let (spec, name, bells) = (self.spec.clone(), name.to_owned(), self.bells.clone());
        let remove = move |tables: &mut dyn Tables| rules::unsubscribe(tables, &spec.key, &name);
        let announce = move |found| {
            bells.room.notify_waiters();
            found
        };
        self.engine.submit(GiveUp, remove, announce).await
    }

    async fn status(&self) -> Result<Status> {
        let spec = self.spec.clone();
        self.engine.look(move |tables| rules::status(tables, &spec.key)).await
    }
}
