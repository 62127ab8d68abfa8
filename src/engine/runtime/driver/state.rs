//! Saving a stage's state and restoring it: at its start, over an edit, and in a rollback.

use std::sync::Arc;

use super::Driver;
use crate::engine::error::Error;
use crate::engine::runtime::checkpoints::Urgency;
use crate::engine::runtime::control::Control;
use crate::engine::stage::{Call, Checkpoint, Hook};
use crate::engine::state::{Change, Keeping, Lifetime, SavedState};
use crate::sync::Ordering;

impl Driver {
    /// Shows the stage a checkpoint, and gives what it saves.
    pub(super) async fn snapshot(
        &mut self,
        id: u64,
        urgency: Urgency,
        is_kept: bool,
    ) -> Result<Option<Change>, Error> {
        if !self.has(Hook::Checkpoint) && !self.has(Hook::Fields) {
            return Ok(None);
        }
        // Its state must have the results of all that came before.
        self.await_tasks(false).await?;
        let wants_state = self.checkpoint_status.dirty && is_kept;
        let own_keys = self.cell.keeping.get().and_then(|keeping| keeping.own_keys.clone());
        let mut checkpoint = Checkpoint::new(id, urgency == Urgency::Urgent, wants_state, own_keys);
        if self.has(Hook::Checkpoint) {
            self.call(Call::Checkpoint(&mut checkpoint)).await?;
        }
        if self.has(Hook::Fields) && wants_state {
            self.call(Call::SaveFields(&mut checkpoint)).await?;
        }
        if checkpoint.ignores_keys() {
            return Err(self.fail_for_good(
                "its replicas share their state by key, so it must keep that in a `StateMap`",
            ));
        }
        let snapshot = self.cell.keeping.get().and_then(|it| checkpoint.into_snapshot(&it.about));
        self.checkpoint_status.dirty = (wants_state && snapshot.is_none()) || !is_kept;
        Ok(snapshot.map(Change::Save))
    }

    /// Notes the states of the stages that it replaces, which have drained.
    pub(super) fn take_over_from(&mut self, givers: &[Arc<Control>]) {
        let Some(own) = self.cell.keeping.get() else { return };
        for (giver, theirs) in givers.iter().filter_map(|it| Some((it, it.cell.keeping.get()?))) {
            // One that was aborted, or had finished before, has left nothing.
            let left = giver.left.lock().clone();
            let Some(mut state) = left.or_else(|| self.run.checkpoints.state_of(&theirs.key))
            else {
                continue;
            };
            let is_same = own.key == theirs.key && own.about.sharing == theirs.about.sharing;
            state.is_continued = is_same && own.is_checkpointed && theirs.is_checkpointed;
            state.is_handed_over = true;
            self.checkpoint_status.handed.push(state);
        }
    }

    /// Before `on_start`.
    pub(super) async fn begin_with_state(&mut self) -> Result<(), Error> {
        let cell = Arc::clone(&self.cell);
        let Some(keeping) = cell.keeping.get() else { return Ok(()) };
        if self.has(Hook::Fields) && keeping.is_checkpointed && !self.lifecycle.inherited {
            let (mut checkpoint, mut initial) =
                (Checkpoint::new(0, false, true, keeping.own_keys.clone()), SavedState::default());
            self.call(Call::SaveFields(&mut checkpoint)).await?;
            checkpoint
                .into_snapshot(&keeping.about)
                .into_iter()
                .for_each(|it| initial.apply(&Change::Save(it)));
            self.call(Call::LoadFields(&initial)).await?;
            self.checkpoint_status.initial = Some(initial);
        }
        let mut states = std::mem::take(&mut self.checkpoint_status.handed);
        let is_first = cell.restarts.load(Ordering::Relaxed) == 0;
        if self.lifecycle.inherited || (keeping.starts_afresh && is_first) {
            return Ok(());
        }
        if states.is_empty() {
            states = self.stored_states(keeping);
        }
        self.checkpoint_status.is_fresh = !is_first;
        self.restore(states).await
    }

    /// Its own, or else those of the replicas whose keys are shared out anew.
    fn stored_states(&self, keeping: &Keeping) -> Vec<SavedState> {
        let Keeping { key, about, .. } = keeping;
        let is_usable = |state: &SavedState| keeping.is_stored() && state.is_for(about);
        let own = self.run.checkpoints.state_of(key).filter(is_usable).filter(|state| {
            about.sharing.is_none()
                || state.about.as_ref().is_some_and(|it| it.sharing == about.sharing)
        });
        if let Some(mut own) = own {
            own.is_continued = keeping.is_checkpointed;
            return vec![own];
        }
        let all = about.sharing.as_ref().map(|_| self.run.checkpoints.storage.all());
        let topology = &self.run.state.lock().topology;
        let family =
            all.into_iter().flatten().filter(|it| topology.family_of(&it.0) == keeping.family);
        family.map(|(_, state)| state).filter(is_usable).collect()
    }

    async fn restore(&mut self, states: Vec<SavedState>) -> Result<(), Error> {
        let own_keys = self.cell.keeping.get().and_then(|keeping| keeping.own_keys.clone());
        for (at, mut state) in states.into_iter().enumerate() {
            (state.own_keys, state.is_additional) = (own_keys.clone(), at > 0);
            let (state, has_fields) = (&state, self.has(Hook::Fields));
            self.call(if has_fields { Call::LoadFields(state) } else { Call::Restore(state) })
                .await?;
        }
        Ok(())
    }

    /// Has the stage send again all that is uncommitted.
    pub(super) async fn rewind(&mut self) -> Result<(), Error> {
        if !self.wiring.is_source && self.has(Hook::Reset) && self.has(Hook::Rewind) {
            let cell = Arc::clone(&self.cell);
            if let Some(keeping) = cell.stored().filter(|keeping| keeping.is_checkpointed) {
                self.hook(Hook::Reset).await?;
                return self.restore(self.stored_states(keeping)).await;
            }
        }
        if self.has(Hook::Rewind) {
            return self.hook(Hook::Rewind).await;
        }
        Err(self.fail_for_good(
            "a stage below it lost items, and it has no `on_rewind` to send them again",
        ))
    }

    fn fail_for_good(&mut self, why: &str) -> Error {
        self.lifecycle.may_restart = false;
        Error::failed(&self.cell.name, why.into())
    }

    /// Takes the stage back to the last commit. The items that come next are those behind that.
    pub(super) async fn roll_back(&mut self) -> Result<(), Error> {
        self.alignment.forget_watermarks();
        self.pending_marks.forget_watermarks();
        self.outgoing.watermark = None;
        let cell = Arc::clone(&self.cell);
        let keeping = cell.stored().filter(|keeping| keeping.is_checkpointed);
        let initial = self.checkpoint_status.initial.clone();
        let can_reset = initial.is_some() || self.has(Hook::Reset);
        if self.checkpoint_status.is_fresh {
            return Ok(());
        }
        self.hook(Hook::Reset).await?;
        if let Some(keeping) = keeping.filter(|_| can_reset) {
            self.restore(initial.into_iter().collect()).await?;
            self.restore(self.stored_states(keeping)).await?;
        }
        if self.wiring.is_source {
            self.rewind().await
        } else if keeping.is_some() && !can_reset && !self.has(Hook::Rewind) {
            Err(self.fail_for_good(
                "items were lost, and it has no `on_reset` to go back to the last commit",
            ))
        } else if can_reset {
            Ok(())
        } else {
            self.hook(Hook::Rewind).await
        }
    }

    /// A shutdown that came when all the sources above had reached their end changes no result.
    pub(super) fn finish_as_if_undisturbed(&self) {
        let cell = &self.cell;
        if (cell.stored().is_none() && !self.has(Hook::Checkpoint))
            || cell.retiring.load(Ordering::Relaxed)
        {
            return;
        }
        let is_whole = self.run.state.lock().has_had_all_its_input(self.id);
        if is_whole {
            cell.suspending.store(false, Ordering::Relaxed);
            cell.stopping.store(false, Ordering::Relaxed);
        }
    }

    /// Whether it must hear of its last commit before it closes.
    pub(super) fn awaits_commits(&self) -> bool {
        let node = self.run.state.lock().node(self.id).map(|it| it.checkpointing.awaits_commits());
        node.unwrap_or(false)
    }

    /// After `on_finish`: saves its state for the `last` checkpoint, a replacement, or the job's end.
    pub(super) async fn leave_state(&mut self, last: Option<u64>) -> Result<(), Error> {
        let (cell, run) = (Arc::clone(&self.cell), Arc::clone(&self.run));
        let (keeping, is_retiring) = (cell.keeping.get(), cell.retiring.load(Ordering::Relaxed));
        // A source that has ended may yet be replaced, by one that must not begin again.
        let is_a_position = self.wiring.is_source && keeping.is_some_and(|it| !it.is_stored());
        let has_heir = (is_retiring && cell.is_suspending()) || is_a_position;
        let is_checkpointed = keeping.is_some_and(|it| it.is_checkpointed);
        let lasts = keeping.is_some_and(|it| it.lifetime == Lifetime::Forever) && !is_retiring;
        let is_kept = is_checkpointed || has_heir || lasts;
        let mut change = None;
        if is_kept || last.is_some() {
            change = self.snapshot(last.unwrap_or(0), Urgency::Urgent, is_kept).await?;
        }
        let Some(keeping) = keeping else { return Ok(()) };
        let mut left = SavedState::default();
        match (change, last) {
            (Some(change), Some(last)) if is_checkpointed => {
                run.checkpoints.snapshot(self.id, last, change)
            }
            (Some(change), _) if has_heir => left.apply(&change),
            (Some(change), _) => run.checkpoints.at_end(keeping, change),
            (None, _) => {}
        }
        if has_heir {
            let saved = || run.checkpoints.state_of(&keeping.key);
            *self.control.left.lock() = Some(left).filter(SavedState::exists).or_else(saved);
        } else if keeping.lifetime == Lifetime::Job {
            run.checkpoints.at_end(keeping, Change::Delete);
        }
        Ok(())
    }
}
