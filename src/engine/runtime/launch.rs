//! From a pipeline to a run. It is the first edit, of a run that has no stages.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::checkpoints::CheckpointCoordinator;
use super::commit::{Commands, Prepared};
use super::plan::Plan;
use super::run::Run;
use super::supervisor::Supervisor;
use crate::engine::error::{Error, ErrorKind, Fault};
use crate::engine::graph::{Draft, Pipeline, Topology};
use crate::engine::seam::{self, Runtime, TaskKind};
use crate::engine::state::{Change, SavedState, States, Storage};
use crate::sync::Ordering;

/// Concludes a draft that never gets to run, also when `start` is cancelled.
struct Unlaunched {
    draft: Draft,
    error: Option<Error>,
}

impl Drop for Unlaunched {
    fn drop(&mut self) {
        if let Some(error) = self.error.take() {
            self.draft.ending.conclude(&self.draft.topology, Err(error));
        }
    }
}

/// The faults that can be found without a store.
fn check(draft: &mut Draft) -> (Plan, Vec<Fault>) {
    let mut faults = draft.check();
    (Plan::of(&Topology::default(), draft, draft.store.is_some(), &mut faults), faults)
}

/// What validating a pipeline has made for its stages. Stages may be replaced afterwards, but
/// those that stay must keep their links.
#[allow(dead_code, reason = "only a loader of files validates before it starts")]
pub(crate) struct Validated(Prepared);

impl Pipeline {
    /// Finds the faults that need no store, and starts nothing. If there are any, it is spent.
    #[allow(dead_code, reason = "only a loader of files validates before it starts")]
    pub(crate) async fn validate(&self) -> Result<Validated, Error> {
        let error = Some(Error::new(ErrorKind::Aborted, "the pipeline was only checked"));
        let mut guard = Unlaunched { draft: self.draft.lock().take(), error };
        let (_, mut faults) = check(&mut guard.draft);
        let prepared = Prepared::validate_after(None, &mut guard.draft, &mut faults).await;
        if !faults.is_empty() {
            return Err(Error::invalid(faults));
        }
        (*self.draft.lock(), guard.error) = (guard.draft.take(), None);
        Ok(Validated(prepared))
    }
}

impl Pipeline {
    /// Finds what a start would refuse in the `states` of its store. It has been validated.
    #[allow(dead_code, reason = "only a loader of files validates before it starts")]
    pub(crate) fn check_states(&self, states: &BTreeMap<String, SavedState>) -> Result<(), Error> {
        let (mut states, mut faults) = (states.clone(), Vec::new());
        states.retain(|_, state| state.exists());
        self.draft.lock().topology.resume(&states, &mut faults);
        if faults.is_empty() { Ok(()) } else { Err(Error::invalid(faults)) }
    }
}

pub(super) async fn launch(
    mut pipeline: Pipeline,
    validated: Option<Validated>,
) -> Result<Arc<Run>, Error> {
    pipeline.disown();
    let cancelled = Error::new(ErrorKind::Aborted, "the pipeline was dropped while it started");
    let mut guard = Unlaunched { draft: pipeline.draft.lock().take(), error: Some(cancelled) };
    let store = guard.draft.store.clone();
    let started = start(&mut guard.draft, validated).await;
    guard.error = started.as_ref().err().cloned();
    if let Some(store) = store.filter(|_| started.is_err()) {
        store.release().await;
    }
    started
}

async fn start(draft: &mut Draft, validated: Option<Validated>) -> Result<Arc<Run>, Error> {
    let (plan, mut faults) = check(draft);
    let runtime = Runtime::current();
    faults
        .extend(runtime.is_none().then(|| Fault::of_pipeline("it must start in a tokio runtime")));
    let mut rows = States::new();
    if let Some(store) = draft.store.clone().filter(|_| faults.is_empty()) {
        rows = store.claim().await.map_err(|cause| Error::of_store("load the states", cause))?;
    }
    let storage = resume(draft, rows, &mut faults);
    let prepared = Prepared::validate_after(validated.map(|it| it.0), draft, &mut faults).await;
    let (Some(runtime), true) = (runtime, faults.is_empty()) else {
        return Err(Error::invalid(faults));
    };
    let mut opened = prepared.open(draft, &storage).await;
    // Before any stage undoes the work that these states stand for.
    if opened.is_ok() && storage.is_behind() {
        opened = storage.flush(false).await.map_err(|it| Error::of_store("reset a state", it));
    }
    draft.ending.scope.has_begun.store(true, Ordering::Relaxed);
    let checkpoints = CheckpointCoordinator::new(storage);
    let run = Arc::new(Run::new(draft.settings, draft.ending.clone(), checkpoints, runtime));
    let _ = run.ending.scope.unmarked_sources.set(Box::new(super::above::unmarked(&run)));
    let _ = run.ending.scope.cut_tables.set(Box::new(super::above::cut_tables(&run)));
    // Such a run fails like any other, but none of its stages starts.
    run.aborted.store(opened.is_err(), Ordering::Release);
    prepared.commit(&run, Topology::default(), draft, plan, Commands::default())?;
    opened.unwrap_or_else(|error| run.fail(error));
    run.runtime.spawn(TaskKind::Housekeeping, Supervisor::new(Arc::clone(&run)).supervise());
    seam::with_executor(|executor| executor.watch(super::supervisor::report(&run)));
    Ok(run)
}

/// Takes the store from the draft, with the states that its stages are to go on from.
fn resume(draft: &mut Draft, rows: States, faults: &mut Vec<Fault>) -> Arc<Storage> {
    let is_trial = !draft.settings.commits;
    let storage = Arc::new(Storage::new(draft.store.take(), SavedState::from_rows(rows), is_trial));
    let _ = draft.ending.scope.storage.set(Arc::downgrade(&storage));
    let states = storage.all();
    if states.is_empty() {
        return storage;
    }
    let resumption = draft.topology.resume(&states, faults);
    let is_told = |_: &_| faults.is_empty() && !is_trial;
    if resumption.abandoned.iter().filter(is_told).any(|key| states[key].is_of_a_job()) {
        tracing::warn!(
            "the job or its input has changed since it was cut short, so it starts afresh"
        );
    }
    for key in &resumption.abandoned {
        // By its note, a sink takes back what it did for the job.
        if states[key].is_of_a_job() {
            storage.abandon(key)
        } else {
            storage.apply(key, &Change::Delete)
        }
    }
    resumption
        .obsolete
        .into_iter()
        .for_each(|(family, keys)| storage.set_obsolete(&family, keys, &[]));
    storage
}
