//! A run's checkpoints: starting them, and storing and committing those that are complete.

mod enrol;
mod progress;
mod series;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, OptionFuture};
use tokio::sync::{Notify, watch};

use crate::engine::channel::ReadEvent;
use crate::engine::error::Error;
use crate::engine::graph::{StageId, StateStore, States};
use crate::engine::seam::{now, pause, timeout_at};
use crate::engine::stage::BindingRef;
use crate::sync::{AtomicU64, Mutex, Ordering};
use progress::Member;
pub(super) use progress::{CheckpointAction, CheckpointProgress};
pub(super) use series::Urgency;

const RECEIVER_POLL: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct CheckpointCoordinator {
    pub progress: Mutex<CheckpointProgress>,
    /// Grows, under the coordinator's lock, whenever a stage may have a new action.
    version: AtomicU64,
    changed: Notify,
    /// No checkpoint is open, wanted or being stored.
    at_rest: watch::Sender<bool>,
    store: Option<Arc<dyn StateStore>>,
    /// Their buffered writes are effects of items, so no checkpoint may pass them.
    bindings: Mutex<Vec<BindingRef>>,
}

impl CheckpointCoordinator {
    pub fn new(store: Option<Arc<dyn StateStore>>, states: States) -> Self {
        let checkpoints = Self { store, ..Self::default() };
        checkpoints.progress.lock().committed_states = states;
        checkpoints
    }

    pub fn has_store(&self) -> bool {
        self.store.is_some()
    }

    #[inline]
    pub fn version(&self) -> u64 {
        self.version.load(Ordering::Acquire)
    }

    /// Has every member look at its actions.
    fn announce(&self, progress: &CheckpointProgress) {
        self.announce_to(progress.members.values());
    }

    fn announce_to<'a>(&self, members: impl Iterator<Item = &'a Member>) {
        self.version.fetch_add(1, Ordering::Release);
        members.for_each(|member| member.cell.waker.notify());
        self.changed.notify_one();
    }

    pub fn request(&self, id: StageId, urgency: Urgency) {
        self.progress.lock().series_of(id).into_iter().for_each(|series| series.request(urgency));
        self.changed.notify_one();
    }

    /// `None` also if the coordinator has changed since `version`, for which `reached` was worked out.
    pub fn action(&self, id: StageId, version: u64, reached: u64) -> Option<CheckpointAction> {
        let mut progress = self.progress.lock();
        if self.version() == version { progress.action(id, reached) } else { None }
    }

    pub fn snapshot(&self, id: StageId, checkpoint: u64, state: Option<Vec<u8>>) {
        self.progress.lock().snapshot(id, checkpoint, state);
    }

    pub fn passed(&self, id: StageId, checkpoint: u64) {
        let mut progress = self.progress.lock();
        let Some(member) = progress.members.get_mut(&id) else { return };
        member.passed = member.passed.max(checkpoint);
        self.changed.notify_one();
    }

    pub fn committed_state(&self, key: &str) -> Option<Vec<u8>> {
        self.progress.lock().committed_states.get(key).cloned()
    }

    /// The state to resume from: a predecessor's last, or else the one committed.
    pub fn state_of(&self, id: StageId) -> Option<Vec<u8>> {
        let progress = self.progress.lock();
        let key = progress.members.get(&id)?.key.as_ref()?;
        let uncommitted = progress.snapshots.get(key).and_then(|(_, snapshots)| snapshots.last());
        uncommitted
            .map_or_else(|| progress.committed_states.get(key).cloned(), |(_, last)| last.clone())
    }

    /// The id of a member's last checkpoint, which any later one stands for.
    pub fn last_id(&self, id: StageId) -> Option<u64> {
        self.progress.lock().members.get(&id).map(|member| member.handled + 1)
    }

    /// Nothing that the stage was handed is left in it.
    pub fn finished(&self, id: StageId) {
        let mut progress = self.progress.lock();
        let Some(member) = progress.members.get_mut(&id) else { return };
        member.finished = true;
        self.changed.notify_one();
    }

    pub fn quit(&self, id: StageId) {
        self.update(id, |progress| progress.quit(id));
    }

    pub fn rewind(&self, id: StageId) {
        self.update(id, |progress| progress.rewind(id));
    }

    /// Tells the sources above the stage that an item has made it fail. Those behind a saved window
    /// hear nothing, since its results are not made of what they have under way.
    pub fn blame_sources(&self, id: StageId, error: &Error) {
        let progress = self.progress.lock();
        let (mut above, mut due) = (BTreeSet::new(), vec![id]);
        while let Some(below) = due.pop() {
            for (&id, member) in
                progress.members.iter().filter(|(_, it)| it.successors.contains(&below))
            {
                if !member.sends_old_items && above.insert(id) {
                    *member.cell.blame.lock() = Some(error.to_string());
                    due.push(id);
                }
            }
        }
    }

    pub fn is_cut_off(&self, id: StageId) -> bool {
        self.progress.lock().members.get(&id).is_none_or(|member| member.cut_off)
    }

    pub fn gone(&self, id: StageId) {
        self.progress.lock().members.entry(id).and_modify(|member| member.gone = true);
    }

    /// Takes what the receiver `id` has come to in its input.
    pub fn observe(&self, id: StageId, event: ReadEvent) {
        match event {
            ReadEvent::Checkpoint(checkpoint) => self.passed(id, checkpoint),
            ReadEvent::EndOfPipe => self.changed.notify_one(),
            ReadEvent::Closing { unread: true } => self.quit(id),
            ReadEvent::Closing { unread: false } => {
                self.update(id, |progress| progress.supersede(id))
            }
        }
    }

    fn update(&self, id: StageId, change: impl FnOnce(&mut CheckpointProgress)) {
        let mut progress = self.progress.lock();
        if progress.members.contains_key(&id) {
            change(&mut progress);
            self.announce(&progress);
        }
    }

    /// Runs beside the stages, and returns only if the store fails.
    pub async fn coordinate(&self, interval: Duration) -> Error {
        let mut next_routine = now().checked_add(interval);
        loop {
            match self.commit_what_is_complete().await {
                // Another part may have one too.
                Ok(true) => self.changed.notify_one(),
                Ok(false) => {}
                Err(error) => return error,
            }
            let has_members = {
                let mut progress = self.progress.lock();
                if progress.begin() {
                    self.announce(&progress);
                }
                self.at_rest
                    .send_replace(progress.series.values().all(|series| series.open.is_empty()));
                !progress.members.is_empty()
            };
            let Some(due) = next_routine.filter(|_| has_members) else {
                self.changed.notified().await;
                continue;
            };
            if timeout_at(due, self.changed.notified()).await.is_err() || now() >= due {
                next_routine = now().checked_add(interval);
                self.progress.lock().request_everywhere();
            }
        }
    }

    /// Has the coordinator store the last states, once every stage has finished.
    pub async fn conclude(&self) {
        if self.store.is_none() {
            return;
        }
        // A receiver tells of marks and ends, but not that it has taken its last item.
        while self.progress.lock().has_states_behind_a_receiver() {
            pause(RECEIVER_POLL).await;
        }
        {
            let mut progress = self.progress.lock();
            progress.members.values_mut().for_each(|member| member.finished = true);
            progress.request_everywhere();
        }
        let mut at_rest = self.at_rest.subscribe();
        self.at_rest.send_replace(false);
        self.changed.notify_one();
        #[allow(clippy::disallowed_methods, reason = "nothing else waits for it")]
        at_rest.wait_for(|at_rest| *at_rest).await.ok();
    }

    /// Lets the next run have the states, even if the future is dropped.
    pub fn release(&self) -> OptionFuture<BoxFuture<'static, ()>> {
        self.store.as_ref().map(|store| store.release()).into()
    }

    pub fn add_bindings(&self, bindings: impl Iterator<Item = BindingRef>) {
        let mut all = self.bindings.lock();
        let address = |binding: &BindingRef| Arc::as_ptr(binding).addr();
        let mut known: BTreeSet<_> = all.iter().map(address).collect();
        all.extend(bindings.filter(|binding| known.insert(address(binding))));
    }

    pub async fn flush_bindings(&self) -> Result<(), Error> {
        let bindings = self.bindings.lock().clone();
        for binding in bindings {
            binding.flush().await.map_err(|cause| Error::of_store("flush a variable", cause))?;
        }
        Ok(())
    }

    /// Returns whether there was a checkpoint to commit.
    async fn commit_what_is_complete(&self) -> Result<bool, Error> {
        let (id, changes, entitled, is_endless) = {
            let mut progress = self.progress.lock();
            let Some((part, id, changes)) = progress.take_complete() else { return Ok(false) };
            let entitled = progress.members.iter().filter(|(_, m)| m.part == part && !m.cut_off);
            let mut cells = progress.members.values().map(|member| &member.cell);
            let is_endless = cells.any(|cell| cell.is_fed_endlessly.load(Ordering::Relaxed));
            (id, changes, entitled.map(|(&id, _)| id).collect::<Vec<_>>(), is_endless)
        };
        self.flush_bindings().await?;
        if let Some(store) = &self.store {
            store
                .save(changes, is_endless)
                .await
                .map_err(|cause| Error::of_store("save a checkpoint", cause))?;
        }
        tracing::debug!(id, "checkpoint committed");
        let mut progress = self.progress.lock();
        for member in entitled {
            progress.members.entry(member).and_modify(|member| member.commit_due = Some(id));
        }
        self.announce(&progress);
        Ok(true)
    }
}
