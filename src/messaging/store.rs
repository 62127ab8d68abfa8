//! The handle of a store, and its use for checkpoints.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, OptionFuture};

use super::Error;
use super::backend::{Backend, StateLease};
use super::local::Local;
use crate::extend::BoxError;
use crate::extend::{StateChanges, StateStore, States};
use crate::{Pipeline, SavedState};

const OUTAGE_PAUSE: Duration = Duration::from_secs(1);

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
        Self::new(Local::memory(false))
    }

    /// A store in memory whose handles all belong to one run.
    #[cfg(feature = "config")]
    pub(crate) fn private() -> Self {
        Self::new(Local::memory(true))
    }

    /// Opens the SQLite file at `path`, or creates it. Needs the feature `sqlite`.
    ///
    /// What it has confirmed is on disk. Other processes on this machine may open the same file.
    /// In a simulation the store is simulated too, and no file is touched.
    ///
    /// # Errors
    ///
    /// [`Damaged`](super::ErrorKind::Damaged) if the file is damaged, is no store or has a later
    /// format. It is then left as it is.
    #[cfg(feature = "sqlite")]
    pub async fn sqlite(path: impl AsRef<std::path::Path>) -> Result<Self, Error> {
        Ok(Self::new(Local::sqlite(path.as_ref().to_owned()).await?))
    }

    /// The committed states of the pipeline named `pipeline`, by the keys of their stages.
    ///
    /// # Errors
    ///
    /// In JetStream, [`InUse`](super::ErrorKind::InUse) while that pipeline runs.
    pub async fn states(&self, pipeline: &str) -> Result<BTreeMap<String, SavedState>, Error> {
        self.backend.read_states(pipeline).await.map(SavedState::from_rows)
    }

    /// Deletes the state that `stage` has saved in the pipeline named `pipeline`. For a composite
    /// or replicas, that is the state of every stage inside. Returns whether there was any.
    ///
    /// # Errors
    ///
    /// [`InUse`](super::ErrorKind::InUse) while that pipeline runs.
    pub async fn forget_state(&self, pipeline: &str, stage: &str) -> Result<bool, Error> {
        let is_its = |key: &String| {
            key.strip_prefix(stage).is_some_and(|s| s.is_empty() || s.starts_with(['/', '.']))
        };
        self.forget_states(pipeline, is_its).await
    }

    /// Deletes the rows whose keys are `chosen`, all or none.
    pub(crate) async fn forget_states(
        &self,
        pipeline: &str,
        chosen: impl Fn(&String) -> bool,
    ) -> Result<bool, Error> {
        let lease = self.backend.claim_states(pipeline).await?;
        let forget = async {
            let keys = lease.keys().await?.into_iter().filter(chosen);
            let changes = Arc::new(Vec::from_iter(keys.map(|key| (key, None))));
            lease.save(Arc::clone(&changes)).await.map(|()| !changes.is_empty())
        };
        let forgotten = forget.await;
        lease.release().await;
        forgotten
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
    /// A name belongs to one live run, and a second is refused. Needs the feature `messaging`.
    #[must_use]
    pub fn checkpoints(self, store: &Store, name: impl Into<String>) -> Self {
        self.keep_states_in(store, name.into());
        self
    }

    pub(crate) fn keep_states_in(&self, store: &Store, name: String) {
        let states =
            PipelineStates { backend: Arc::clone(&store.backend), name, lease: OnceLock::new() };
        self.keep_states_with(states);
    }
}

struct PipelineStates {
    backend: Arc<dyn Backend>,
    name: String,
    lease: OnceLock<Arc<dyn StateLease>>,
}

impl StateStore for PipelineStates {
    fn claim(&self) -> BoxFuture<'_, Result<States, BoxError>> {
        Box::pin(async {
            let lease = self.backend.claim_states(&self.name).await?;
            Ok(self.lease.get_or_init(|| lease).load().await?)
        })
    }

    fn save(&self, changes: StateChanges, waits_out: bool) -> BoxFuture<'_, Result<(), BoxError>> {
        Box::pin(async move {
            let (lease, changes) =
                (self.lease.get().ok_or("it was never claimed")?, changes.into());
            loop {
                match lease.save(Arc::clone(&changes)).await {
                    Err(error) if waits_out && error.is_outage() => {
                        tracing::warn!(%error, "the store is down; waiting for it");
                        tokio::time::sleep(OUTAGE_PAUSE).await;
                    }
                    saved => return Ok(saved?),
                }
            }
        })
    }

    fn release(&self) -> BoxFuture<'static, ()> {
        OptionFuture::from(self.lease.get().map(|lease| lease.release())).map(drop).boxed()
    }
}
