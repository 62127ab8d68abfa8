//! A run's checkpoints: starting them, and storing and committing those that are complete.

mod enrol;
mod progress;
mod series;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, watch};

use crate::engine::channel::ReadEvent;
use crate::engine::error::Error;
use crate::engine::graph::StageId;
use crate::engine::seam::{now, pause, timeout_at};
use crate::engine::stage::BindingRef;
use crate::engine::state::{Change, Keeping, SavedState, Storage};
use crate::sync::{AtomicU64, Mutex, Ordering};
use progress::Member;
pub(super) use progress::{Barrier, CheckpointAction, CheckpointProgress, Outlook};
pub(super) use series::Urgency;

const RECEIVER_POLL: Duration = Duration::from_millis(10);
/// A warning is given each time that so many checkpoints in a row could not pass.
const FAILURES_TO_WARN: u32 = 30;

#[derive(Default)]
pub(super) struct CheckpointCoordinator {
    pub progress: Mutex<CheckpointProgress>,
    /// Grows, under the coordinator's lock, whenever a stage may have a new action.
    version: AtomicU64,
    changed: Notify,
    /// No checkpoint is open, wanted or being stored.
    at_rest: watch::Sender<bool>,
    pub storage: Arc<Storage>,
    /// What is stored if the run reaches its end and succeeds.
    at_end: Mutex<Vec<(Keeping, Change)>>,
    /// Their buffered writes are effects of items, so no checkpoint may pass them.
    bindings: Mutex<Vec<BindingRef>>,
}

impl CheckpointCoordinator {
    pub fn new(storage: Arc<Storage>) -> Self {
        Self { storage, ..Self::default() }
    }

    pub fn has_store(&self) -> bool {
        self.storage.has_store()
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

    /// No action also if the coordinator has changed since `version`, for which `reached` was
    /// worked out.
    pub fn action(
        &self,
        id: StageId,
        version: u64,
        reached: u64,
    ) -> (Option<CheckpointAction>, Outlook) {
        let mut progress = self.progress.lock();
        let action = if self.version() == version { progress.action(id, reached) } else { None };
        (action, progress.outlook(id))
    }

    pub fn snapshot(&self, id: StageId, checkpoint: u64, change: Change) {
        self.progress.lock().snapshot(id, checkpoint, change);
    }

    /// Deletes a member's state, unless another goes on with it.
    pub fn delete_state(&self, id: StageId, checkpoint: u64) {
        let mut progress = self.progress.lock();
        if progress.members.get(&id).is_some_and(|member| !member.has_heir) {
            progress.snapshot(id, checkpoint, Change::Delete);
        }
    }

    /// The same for one that has acted on its last commit, by when a namesake may have begun.
    pub fn delete_spent_state(&self, id: StageId, checkpoint: u64) {
        let mut progress = self.progress.lock();
        let key = |member: &Member| member.keeping().map(|keeping| keeping.key.clone());
        let own = progress.members.get(&id).and_then(key);
        if !progress.members.range(id + 1..).any(|(_, later)| key(later) == own) {
            progress.snapshot(id, checkpoint, Change::Delete);
        }
    }

    /// Gives up the open checkpoints, which cannot pass the stage. Unless `at_once`, the next is
    /// not begun before it is asked for.
    pub fn decline(&self, id: StageId, at_once: bool) {
        self.update(id, |progress| {
            progress.supersede(id);
            let stage = progress.members[&id].cell.label.clone();
            let Some(series) = progress.series_of(id).filter(|_| !at_once) else { return };
            (series.put_off, series.failures) = (series.wanted.take(), series.failures + 1);
            if series.failures % FAILURES_TO_WARN == 0 {
                tracing::warn!(
                    stage,
                    "nothing is committed, since checkpoints cannot pass while it waits for more items"
                );
            }
        });
    }

    pub fn passed(&self, id: StageId, checkpoint: u64) {
        let mut progress = self.progress.lock();
        let Some(member) = progress.members.get_mut(&id) else { return };
        member.passed = member.passed.max(checkpoint);
        self.changed.notify_one();
    }

    /// The latest state under a key, committed or not.
    pub fn state_of(&self, key: &str) -> Option<SavedState> {
        self.progress.lock().state_of(key, &self.storage)
    }

    /// The id of a member's last checkpoint, which any later one stands for.
    pub fn last_id(&self, id: StageId) -> Option<u64> {
        self.progress.lock().members.get(&id).map(|member| member.handled + 1)
    }

    /// Nothing that the stage was handed is left in it. Returns false if it was to go back first.
    pub fn finished(&self, id: StageId) -> bool {
        let mut progress = self.progress.lock();
        let Some(member) = progress.members.get_mut(&id) else { return true };
        if member.must_go_back() {
            return false;
        }
        member.finished = true;
        let series = progress.series_of(id).filter(|series| series.put_off.is_some());
        series.into_iter().for_each(|series| series.request(Urgency::Routine));
        self.changed.notify_one();
        true
    }

    pub fn must_go_back(&self, id: StageId) -> bool {
        self.progress.lock().members.get(&id).is_some_and(Member::must_go_back)
    }

    pub fn quit(&self, id: StageId) {
        self.update(id, |progress| progress.quit(id));
    }

    /// Has the items that were lost with the stage come again. If they cannot, the run must fail.
    pub fn go_back(&self, id: StageId) -> Result<(), Error> {
        let mut failure = None;
        self.update(id, |progress| {
            failure = (!progress.go_back(id)).then(|| too_late(&progress.members[&id].cell.name));
        });
        failure.map_or(Ok(()), Err)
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
        self.storage.is_trial() || self.progress.lock().members.get(&id).is_none_or(|it| it.cut_off)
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
        if !self.has_store() {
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

    /// Keeps a change for the end of a job that succeeds.
    pub fn at_end(&self, keeping: &Keeping, change: Change) {
        self.at_end.lock().push((keeping.clone(), change));
    }

    /// Deletes a job's progress, and stores what outlasts the job, in one step.
    pub async fn end_job(&self) -> Result<(), Error> {
        let changes = std::mem::take(&mut *self.at_end.lock());
        changes.iter().for_each(|(keeping, change)| self.storage.apply(&keeping.key, change));
        changes.iter().for_each(|(keeping, _)| self.storage.drop_obsolete(&keeping.family));
        if !self.storage.is_behind() {
            return Ok(());
        }
        self.storage.flush(false).await.map_err(|cause| Error::of_store("end the job", cause))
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
        let (id, entitled, is_endless) = {
            let mut progress = self.progress.lock();
            let Some((part, id)) = progress.take_complete(&self.storage) else { return Ok(false) };
            let entitled = progress.members.iter().filter(|(_, m)| m.part == part && !m.cut_off);
            let entitled = entitled.filter(|_| !self.storage.is_trial());
            let mut cells = progress.members.values().map(|member| &member.cell);
            let is_endless = cells.any(|cell| cell.is_fed_endlessly.load(Ordering::Relaxed));
            (id, entitled.map(|(&id, _)| id).collect::<Vec<_>>(), is_endless)
        };
        self.flush_bindings().await?;
        let saved = self.storage.flush(is_endless).await;
        saved.map_err(|cause| Error::of_store("save a checkpoint", cause))?;
        tracing::debug!(id, "checkpoint committed");
        let mut progress = self.progress.lock();
        for member in entitled {
            progress.members.entry(member).and_modify(|member| {
                (member.commit_due, member.committed_at) =
                    (Some(id), Some(tokio::time::Instant::now()))
            });
        }
        self.announce(&progress);
        Ok(true)
    }
}

/// The error of a stage that is to go back to the last commit, or needs another to, after its end.
pub(super) fn too_late(stage: &str) -> Error {
    let why = "items were lost, and it is too late to go back to the last commit, since stages \
               have finished. The next run goes on from that commit";
    Error::failed(stage, why.into())
}
