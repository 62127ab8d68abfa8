//! A run's committed states, and the store that follows them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::future::{BoxFuture, OptionFuture};

use super::about::{About, Job};
use super::entries;
use super::saved::{Change, SavedState};
use super::store::{StateChanges, StateStore};
use crate::engine::error::BoxError;
use crate::engine::seam;
use crate::sync::Mutex;

/// Merging more than this many bytes would hold up the thread.
const QUICK_MERGE: usize = 64 << 10;

#[derive(Default)]
pub(crate) struct Storage {
    store: Option<Arc<dyn StateStore>>,
    /// It writes nothing.
    is_trial: bool,
    states: Mutex<Committed>,
    /// What the store has. Writers take turns by its lock.
    stored: tokio::sync::Mutex<BTreeMap<String, SavedState>>,
}

#[derive(Default)]
struct Committed {
    by_key: BTreeMap<String, SavedState>,
    /// The keys in which the store is behind.
    changed: BTreeSet<String>,
    /// By family, the keys whose replicas are gone. They go when their successors are first stored.
    obsolete: BTreeMap<String, Vec<String>>,
    /// What an edit has made of the job.
    job: Option<Job>,
}

impl Storage {
    pub fn new(
        store: Option<Arc<dyn StateStore>>,
        states: BTreeMap<String, SavedState>,
        is_trial: bool,
    ) -> Self {
        let committed = Committed { by_key: states.clone(), ..Committed::default() };
        Self { store, is_trial, states: Mutex::new(committed), stored: states.into() }
    }

    pub fn has_store(&self) -> bool {
        self.store.is_some()
    }

    pub fn is_trial(&self) -> bool {
        self.is_trial
    }

    pub fn get(&self, key: &str) -> Option<SavedState> {
        self.states.lock().by_key.get(key).filter(|state| state.exists()).cloned()
    }

    pub fn all(&self) -> BTreeMap<String, SavedState> {
        let mut all = self.states.lock().by_key.clone();
        all.retain(|_, state| state.exists());
        all
    }

    pub fn note_of(&self, key: &str) -> Option<Vec<u8>> {
        Some(self.states.lock().by_key.get(key)?.note.as_ref()?.to_vec())
    }

    /// Says that the `keys` of a family are those of replicas that are gone, and others not.
    pub fn set_obsolete(&self, family: &str, keys: Vec<String>, live: &[String]) {
        let mut states = self.states.lock();
        let obsolete = states.obsolete.entry(family.to_owned()).or_default();
        obsolete.extend(keys);
        obsolete.retain(|key| !live.contains(key));
    }

    /// Deletes the obsolete keys of a family whose new states have been applied.
    pub fn drop_obsolete(&self, family: &str) {
        let keys = self.states.lock().obsolete.remove(family);
        keys.into_iter().flatten().for_each(|key| self.apply(&key, &Change::Delete));
    }

    /// Has a job's progress be that of the job that an edit has made of it, also in stages that stay.
    pub fn set_job(&self, job: &Job) {
        self.states.lock().job = Some(job.clone());
        self.all().iter().filter(|it| it.1.is_of_a_job()).for_each(|it| self.change(it.0, |_| {}));
    }

    pub fn apply(&self, key: &str, change: &Change) {
        self.change(key, |state| state.apply(change));
    }

    /// Forgets a state, but not its note.
    pub fn abandon(&self, key: &str) {
        self.change(key, SavedState::abandon);
    }

    fn change(&self, key: &str, change: impl FnOnce(&mut SavedState)) {
        let Committed { by_key, changed, job, .. } = &mut *self.states.lock();
        let state = by_key.entry(key.to_owned()).or_default();
        change(state);
        if let Some(about) = state.about.as_mut().filter(|it| it.job.is_some() && job.is_some()) {
            *about = About { job: job.clone(), ..About::clone(about) }.into();
        }
        changed.insert(key.to_owned());
    }

    pub fn is_behind(&self) -> bool {
        !self.states.lock().changed.is_empty()
    }

    /// Makes all that has been applied durable, or none of it. Only one task may call it at a time.
    pub async fn flush(&self, waits_out: bool) -> Result<(), BoxError> {
        let Some(store) = &self.store else { return Ok(()) };
        let keys = std::mem::take(&mut self.states.lock().changed);
        for key in &keys {
            self.merge(key).await?;
        }
        let (mut stored, mut changes) = (self.stored.lock().await, StateChanges::new());
        for key in keys {
            let state = self.states.lock().by_key.get(&key).cloned().unwrap_or_default();
            state.diff(&stored.remove(&key).unwrap_or_default(), &key, &mut changes);
            if state.size() > 0 || state.exists() {
                stored.insert(key, state);
            } else {
                self.states.lock().by_key.remove(&key);
            }
        }
        changes.retain(|_| !self.is_trial);
        store.save(changes, waits_out).await
    }

    async fn merge(&self, key: &str) -> Result<(), BoxError> {
        let segments = self.get(key).unwrap_or_default().segments;
        let Some(first) = entries::first_to_merge(&segments) else { return Ok(()) };
        let merged = if segments[first..].iter().map(|it| it.len()).sum::<usize>() < QUICK_MERGE {
            entries::merge(segments, first)
        } else {
            seam::spawn_blocking(move || entries::merge(segments, first)).await?
        };
        self.states.lock().by_key.entry(key.to_owned()).and_modify(|it| it.segments = merged);
        Ok(())
    }

    /// Stores a note at once, whatever becomes of the checkpoints that are open.
    pub async fn note(&self, key: &str, note: Vec<u8>, waits_out: bool) -> Result<(), BoxError> {
        let Some(store) = self.store.as_ref().filter(|_| !self.is_trial) else { return Ok(()) };
        let mut stored = self.stored.lock().await;
        let (row, note) = ((format!("{key}.note"), Some(note.clone())), Some(Arc::new(note)));
        self.states.lock().by_key.entry(key.to_owned()).or_default().note = note.clone();
        stored.entry(key.to_owned()).or_default().note = note;
        store.save(vec![row], waits_out).await
    }

    /// Lets the next run have the states, even if the future is dropped.
    pub fn release(&self) -> OptionFuture<BoxFuture<'static, ()>> {
        self.store.as_ref().map(|store| store.release()).into()
    }
}
