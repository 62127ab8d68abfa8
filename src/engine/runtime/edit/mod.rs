//! Changing a running pipeline.

mod apply;
mod ports;
mod report;
mod settle;
mod stages;

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use tokio::sync::OwnedMutexGuard;

use super::commit::Prepared;
use super::control::Command;
use super::handover::StateTransfer;
use super::run::Run;
use crate::engine::error::Fault;
use crate::engine::graph::{Draft, Pipeline, StageId, Topology};
use crate::sync::Mutex;
pub use report::{AbortedStage, EditReport};

/// A change to a running pipeline: a transaction that is described first and then
/// [applied](Self::apply), whole or not at all. Dropping it changes nothing.
///
/// It derefs to a [`Pipeline`] that holds the running graph, so stages are added and connected as
/// they are before the start. Mistakes are listed by `apply`.
///
/// ```
/// # use std::time::Duration;
/// # use teejoin::prelude::*;
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let p = Pipeline::new();
/// let (sender, numbers) = p.sender::<u32>();
/// let mut receiver = numbers.named("numbers").receiver();
/// let running = p.start().await?;
///
/// let edit = running.edit().await;
/// edit.insert("numbers", |numbers: Flow<u32>| numbers.filter(|n| n % 2 == 0).named("evens"));
/// edit.apply(Duration::from_secs(1)).await?;
///
/// sender.send(1).await?;
/// sender.send(2).await?;
/// assert_eq!(receiver.recv().await, Some(2));
/// # Ok(()) }
/// ```
#[must_use = "an edit does nothing until it is applied"]
pub struct Edit {
    pipeline: Pipeline,
    run: Arc<Run>,
    old: Topology,
    messages: Mutex<Vec<(StageId, Command)>>,
    transfers: Mutex<Vec<(StageId, StageId, StateTransfer)>>,
    /// For the stages that have been validated ahead of `apply`.
    validated: Mutex<Option<Prepared>>,
    /// Edits take turns until they are committed.
    turn: Option<OwnedMutexGuard<()>>,
    /// For an edit of the run's own, which has no deadline and must not keep the user's waiting.
    pub(super) is_automatic: bool,
}

impl Edit {
    pub(super) async fn begin(run: &Arc<Run>) -> Self {
        let turn = Some(Arc::clone(&run.editing).lock_owned().await);
        let old = run.state.lock().topology.clone();
        let (topology, settings, ending) = (old.clone(), run.settings, run.ending.clone());
        let draft = Draft { topology, settings, ending, ..Draft::default() };
        let pipeline = Pipeline::view(&Arc::new(Mutex::new(draft)));
        let (messages, transfers, validated) = Default::default();
        Self {
            pipeline,
            run: Arc::clone(run),
            old,
            messages,
            transfers,
            validated,
            turn,
            is_automatic: false,
        }
    }

    /// Runs one step of the description, and notes its fault for `apply`.
    fn step<T>(&self, step: impl FnOnce(&mut Draft) -> Result<T, Fault>) -> Option<T> {
        let mut draft = self.draft.lock();
        let result = step(&mut draft);
        draft.note(result)
    }
}

impl Deref for Edit {
    type Target = Pipeline;

    fn deref(&self) -> &Pipeline {
        &self.pipeline
    }
}

/// The senders and receivers of an edit that was not applied must not wait for ever.
impl Drop for Edit {
    fn drop(&mut self) {
        let draft = self.draft.lock().take();
        draft.topology.tear_down(draft.topology.first_new);
    }
}

impl fmt::Debug for Edit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Edit").field(&self.pipeline).finish()
    }
}
