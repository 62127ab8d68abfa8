//! The sections `stores` and `checkpoints`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use super::built_without;
use super::client_tls::ClientTls;
use super::declared::{self, Declared};
use crate::Pipeline;
use crate::config::document::yaml::Span;
use crate::config::{PipelineFile, Problem};
use crate::messaging::Store;
use crate::sync::Mutex;

/// Where queues, topics, variables and checkpoints are kept.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Place {
    /// In memory, for as long as the run.
    Memory,
    /// In this SQLite file, which the processes of one machine may share.
    Sqlite(PathBuf),
    /// In NATS JetStream.
    Jetstream {
        /// The server, or several joined by commas.
        url: String,
        /// Processes that give the same name share the store.
        name: String,
        /// How many servers keep its data. The default is 1.
        replicas: Option<usize>,
        /// Has it use TLS. `{}` trusts the system's authorities.
        tls: Option<ClientTls>,
        /// A `.creds` file, with a user's JWT and seed.
        credentials: Option<PathBuf>,
    },
}

impl Place {
    /// The same file as for a variable of a Rust program that names no store.
    fn default_file() -> Self {
        Self::Sqlite("teejoin.sqlite".into())
    }

    fn check(&self) -> Result<(), Problem> {
        match self {
            Self::Sqlite(_) if !cfg!(feature = "sqlite") => Err(built_without("sqlite", "sqlite")),
            #[cfg(feature = "nats")]
            Self::Jetstream { url, .. } => super::reach::nats_servers(url).map(drop),
            #[cfg(not(feature = "nats"))]
            Self::Jetstream { .. } => Err(built_without("jetstream", "nats")),
            _ => Ok(()),
        }
    }

    fn must_exist(&self) -> Result<(), Problem> {
        match self {
            Self::Sqlite(path) if !crate::extend::is_simulated() && !path.exists() => {
                Err(Problem::new(format_args!("the store `{}` does not exist", path.display())))
            }
            _ => Ok(()),
        }
    }

    async fn open(&self) -> Result<Store, Problem> {
        self.check()?;
        match self {
            #[cfg(feature = "sqlite")]
            Self::Sqlite(path) => {
                super::reach::in_time("open the store", Store::sqlite(path)).await
            }
            #[cfg(feature = "nats")]
            Self::Jetstream { url, name, replicas, tls, credentials } => {
                let context =
                    super::reach::jetstream_with(url, tls.as_ref(), credentials.as_deref()).await?;
                let store = Store::jetstream(&context, name, replicas.unwrap_or(1));
                super::reach::in_time("open the store", store).await
            }
            _ => Ok(Store::private()),
        }
    }
}

/// Saves the state of the stages, so that the next run goes on from there.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
pub(super) struct Checkpoints {
    /// What the state is kept under. One run at a time may use a name.
    name: String,
    /// One of `stores`. The default is the file `teejoin.sqlite` in the working directory.
    store: Option<String>,
}

#[derive(Clone, Default)]
pub(crate) struct Stores {
    named: Vec<Declared<Place, Store>>,
    /// Opened when it is first needed.
    default: Option<Store>,
    checkpoints: Option<(Checkpoints, Span)>,
    pub is_edit: bool,
    /// The queues that the file's stages name, by store and name.
    queues: Arc<Mutex<BTreeMap<QueueName, QueueUse>>>,
}

/// Its store's name, and its own. The topics of a store count as one, with none.
type QueueName = (String, Option<String>);

/// Of several uses of a queue, the last in this order decides whether it must exist.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum QueueUse {
    /// Its writer may come later.
    Awaited,
    /// If it were made, the run would end at once and seem to have succeeded.
    Emptied,
    Written,
}

impl QueueUse {
    pub fn of_reader(has_an_end: bool) -> Self {
        if has_an_end { Self::Emptied } else { Self::Awaited }
    }
}

impl Stores {
    pub(super) fn read(file: &PipelineFile, running: Option<&Self>) -> Result<Self, Problem> {
        let old = running.cloned().unwrap_or_default();
        let stand_in = |_: &str, place: &Place| place.check().map(|()| Store::memory());
        let named = declared::read(file, "store", &old.named, stand_in)?;
        let section = file.root.get("checkpoints");
        let span = &section.unwrap_or(&file.root).span;
        let settings: Option<Checkpoints> =
            section.map(|node| file.scope.read(node)).transpose()?;
        if running.is_some() && settings != old.checkpoints.map(|(settings, _)| settings) {
            let why = "`checkpoints` cannot change while the pipeline runs, since a run chooses \
                       where its state is kept as it starts";
            return Err(Problem::new(why).at(span));
        }
        let checkpoints = settings.map(|settings| (settings, span.clone()));
        let stores = Self {
            named,
            default: old.default,
            checkpoints,
            is_edit: running.is_some(),
            queues: Arc::default(),
        };
        if let Some((Checkpoints { store, .. }, _)) = &stores.checkpoints {
            let setting = section.and_then(|node| node.get("store"));
            let span = setting.map_or(span, |setting| &setting.span);
            stores.check(store.as_deref()).map_err(|problem| problem.at(span))?;
        }
        Ok(stores)
    }

    pub(super) fn files(&self) -> Vec<PathBuf> {
        let uses_default = self.checkpoints.as_ref().is_some_and(|(it, _)| it.store.is_none());
        let places = self.named.iter().map(|store| store.settings.clone());
        let places = places.chain(uses_default.then(Place::default_file));
        places
            .filter_map(|it| if let Place::Sqlite(path) = it { Some(path) } else { None })
            .collect()
    }

    /// Opens the store of `checkpoints` alone, and gives it with their name. A file is not created,
    /// and a server is reached only if it `may_connect`.
    pub async fn open_checkpoints(
        &self,
        may_connect: bool,
    ) -> Result<Option<(Store, String)>, Problem> {
        let Some((Checkpoints { name, store }, span)) = &self.checkpoints else { return Ok(None) };
        let place = match store {
            Some(store) => declared::find(&self.named, "store", store)?.settings.clone(),
            None => Place::default_file(),
        };
        let may_have_any = match &place {
            Place::Memory => false,
            Place::Sqlite(path) => path.exists(),
            Place::Jetstream { .. } => may_connect,
        };
        if !may_have_any {
            return Ok(None);
        }
        Ok(Some((place.open().await.map_err(|problem| problem.at(span))?, name.clone())))
    }

    /// The store `only`, or else all that outlast a run, by name. None is created.
    pub async fn open_existing(&self, only: Option<&str>) -> Result<Vec<(String, Store)>, Problem> {
        only.map(|name| self.get(name)).transpose()?;
        let mut opened = Vec::new();
        for Declared { name, settings, span, .. } in &self.named {
            if *settings != Place::Memory && only.is_none_or(|only| only == name) {
                let store = async { settings.must_exist().map(|()| settings.open())?.await }.await;
                opened.push((name.clone(), store.map_err(|problem| problem.at(span))?));
            }
        }
        if opened.is_empty() {
            return Err(Problem::new("the file has no such store that outlasts a run"));
        }
        Ok(opened)
    }

    /// For a stage's `check`.
    pub fn note_use(&self, store: &str, (queue, how): (Option<&str>, QueueUse)) {
        let mut queues = self.queues.lock();
        let noted = queues.entry((store.to_owned(), queue.map(String::from))).or_insert(how);
        *noted = how.max(*noted);
    }

    /// `None` is the default store.
    #[cfg(feature = "shared")]
    pub(super) async fn open_alone(&self, name: Option<&str>) -> Result<Store, Problem> {
        let declared = name.map(|name| declared::find(&self.named, "store", name)).transpose()?;
        let place = declared.map_or_else(Place::default_file, |store| store.settings.clone());
        if place == Place::Memory {
            return Err(Problem::new("its store is in memory, and the pipeline is not running"));
        }
        place.must_exist()?;
        place.open().await
    }

    pub fn has_checkpoints(&self) -> bool {
        self.checkpoints.is_some()
    }

    /// The store that a setting `store` names.
    pub fn get(&self, name: &str) -> Result<&Store, Problem> {
        declared::find(&self.named, "store", name).map(|store| &store.handle)
    }

    pub fn is_a_file(&self, name: &str) -> bool {
        let store = declared::find(&self.named, "store", name);
        store.is_ok_and(|store| matches!(store.settings, Place::Sqlite(_)))
    }

    /// `None` is the default store.
    pub(super) fn check(&self, name: Option<&str>) -> Result<(), Problem> {
        name.map_or_else(|| Place::default_file().check(), |name| self.get(name).map(drop))
    }

    /// `None` is the default store.
    pub(super) async fn open(&mut self, name: Option<&str>) -> Result<Store, Problem> {
        match (name, self.default.clone()) {
            (Some(name), _) => self.get(name).cloned(),
            (None, Some(store)) => Ok(store),
            (None, None) => Ok(self.default.insert(Place::default_file().open().await?).clone()),
        }
    }

    pub(super) fn connects(&self) -> bool {
        self.named.iter().any(|it| !it.is_open) || (self.checkpoints.is_some() && !self.is_edit)
    }

    pub(super) async fn connect(&mut self) -> Result<(), Problem> {
        let queues = self.queues.lock().clone();
        for store in &mut self.named {
            let read = queues
                .iter()
                .filter(|((its, _), how)| *its == store.name && **how != QueueUse::Written);
            let read = read.map(|((_, queue), how)| (queue.as_deref(), *how));
            let span = store.span.clone();
            connect(store, read.collect()).await.map_err(|problem| problem.at(&span))?;
        }
        if let Some((Checkpoints { store, .. }, span)) = self.checkpoints.clone() {
            self.open(store.as_deref()).await.map_err(|problem| problem.at(&span))?;
        }
        Ok(())
    }

    pub(super) fn install(&self, p: &Pipeline) {
        if let (Some((Checkpoints { name, store }, _)), false) = (&self.checkpoints, self.is_edit) {
            let store = store.as_ref().map_or(self.default.as_ref(), |name| self.get(name).ok());
            p.keep_states_in(&store.cloned().unwrap_or_default(), name.clone());
        }
    }
}

/// `read` are the queues that the file reads and does not write.
async fn connect(
    store: &mut Declared<Place, Store>,
    read: Vec<(Option<&str>, QueueUse)>,
) -> Result<(), Problem> {
    if !store.is_open {
        match (store.settings.must_exist(), read.iter().map(|(_, how)| how).max()) {
            (Err(missing), Some(QueueUse::Emptied)) => return Err(missing),
            (Err(missing), Some(_)) => tracing::warn!("{}; it is made", missing.message()),
            _ => {}
        }
        (store.handle, store.is_open) = (store.settings.open().await?, true);
    }
    if read.is_empty() || store.settings == Place::Memory {
        return Ok(());
    }
    let entries = super::reach::in_time("list its queues", store.handle.inventory()).await?;
    let known = || entries.iter().filter(|it| !it.is_topic()).map(|it| &*it.name);
    let read = read.into_iter().filter_map(|(queue, how)| Some((queue?, how)));
    for (queue, how) in read.filter(|(queue, _)| known().all(|it| it != *queue)) {
        if how == QueueUse::Emptied {
            return Err(Problem::unknown("queue", queue, known()));
        }
        tracing::warn!(
            "the store `{}` has no queue `{queue}`; it is made, and waits for a writer",
            store.name
        );
    }
    Ok(())
}
