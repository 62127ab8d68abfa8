//! The handle of a store, and its use for checkpoints.

use std::fmt;
use std::sync::Arc;

use futures::future::BoxFuture;

use super::Error;
use super::backend::Backend;
use super::local::Local;
use crate::Pipeline;
use crate::error::BoxError;
use crate::graph::{StateStore, States};

/// Where queues, topics, variables and the saved states of pipelines live. Clones are the same store.
///
/// The default is [`Store::memory`].
#[derive(Clone)]
pub struct Store {
    pub(crate) backend: Arc<dyn Backend>,
    #[cfg(feature = "shared")]
    session: Arc<super::session::Session>,
}

impl Store {
    pub(crate) fn new(backend: impl Backend + 'static) -> Self {
        Self {
            backend: Arc::new(backend),
            #[cfg(feature = "shared")]
            session: Arc::default(),
        }
    }

    #[cfg(feature = "shared")]
    pub(crate) fn session(&self) -> &super::session::Session {
        &self.session
    }

    /// A new, empty store that lasts as long as its handles.
    pub fn memory() -> Self {
        Self::new(Local::memory())
    }

    /// Opens the SQLite file at `path`, or creates it. Needs the feature `sqlite`.
    ///
    /// What it has confirmed is on disk. Other processes on this machine may open the same file.
    ///
    /// # Errors
    ///
    /// [`Damaged`](super::ErrorKind::Damaged) if the file is damaged, is no store or has a later
    /// format. It is then left as it is.
    #[cfg(feature = "sqlite")]
    pub async fn sqlite(path: impl AsRef<std::path::Path>) -> Result<Self, Error> {
        Ok(Self::new(Local::sqlite(path.as_ref().to_owned()).await?))
    }

    /// Deletes the state that `stage` has saved in the pipeline named `pipeline`, which must not be
    /// running. For a composite or replicas, that is the state of every stage inside. Returns
    /// whether there was any.
    pub async fn forget_state(&self, pipeline: &str, stage: &str) -> Result<bool, Error> {
        let is_its = |key: &String| {
            key.strip_prefix(stage).is_some_and(|s| s.is_empty() || s.starts_with(['/', '.']))
        };
        let keys = self.backend.state_keys(pipeline).await?;
        let changes: Vec<_> = keys.into_iter().filter(is_its).map(|key| (key, None)).collect();
        if changes.is_empty() {
            return Ok(false);
        }
        self.backend.save_states(pipeline, changes).await.map(|()| true)
    }
}

impl Default for Store {
    fn default() -> Self {
        Self::memory()
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").finish_non_exhaustive()
    }
}

impl Pipeline {
    /// Keeps the stages' saved states in `store`, under `name`, and resumes from those found there.
    /// One run at a time may use a name. Needs the feature `messaging`.
    #[must_use]
    pub fn checkpoints(self, store: &Store, name: impl Into<String>) -> Self {
        self.keep_states_in(store, name.into());
        self
    }

    pub(crate) fn keep_states_in(&self, store: &Store, name: String) {
        let states = PipelineStates { backend: Arc::clone(&store.backend), name };
        self.draft.lock().store = Some(Arc::new(states));
    }
}

struct PipelineStates {
    backend: Arc<dyn Backend>,
    name: String,
}

impl StateStore for PipelineStates {
    fn load(&self) -> BoxFuture<'_, Result<States, BoxError>> {
        Box::pin(async { Ok(self.backend.load_states(&self.name).await?) })
    }

    fn save(&self, changes: Vec<(String, Option<Vec<u8>>)>) -> BoxFuture<'_, Result<(), BoxError>> {
        Box::pin(async { Ok(self.backend.save_states(&self.name, changes).await?) })
    }
}
