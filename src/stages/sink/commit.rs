//! Sinks that commit together with a checkpoint.

use std::collections::VecDeque;
use std::fmt;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::extend::Saving;
use crate::prelude::*;
use crate::{Checkpoint, Outcome, SavedState};

/// A destination in which each item takes effect exactly once. [`Flow::commit_to`] adds its stage.
/// Needs the feature `serde`.
///
/// What it has prepared is stored with the checkpoint. Once that is durable, `commit` is called, by
/// this run or, after a crash, by the next.
pub trait CommittingSink<T>: Send + 'static {
    /// All that a later process needs to commit: an id, the name of a file, or the items themselves.
    type Transaction: Serialize + DeserializeOwned + Send + Sync + 'static;

    /// Adds an item to the open transaction, where no reader sees it.
    fn write(&mut self, item: T) -> impl Future<Output = StageResult> + Send;

    /// Ends the open transaction, so that it survives a crash and can no longer be refused.
    fn prepare(&mut self) -> impl Future<Output = StageResult<Self::Transaction>> + Send;

    /// Makes a transaction visible. It is called in order, and may be called again for one that it
    /// has committed, which must then do nothing.
    fn commit(&mut self, prepared: &Self::Transaction) -> impl Future<Output = StageResult> + Send;

    /// Discards all that has been written or prepared and not committed, also by an earlier run.
    /// It is called at the start, and when the run goes back to its last commit.
    fn abort(&mut self) -> impl Future<Output = StageResult> + Send;
}

/// The transactions that a stage has prepared, until it has committed them. It is the state of a
/// sink whose stage is its own, and which asks for [`Saving::UntilCommitted`].
pub struct Transactions<X> {
    /// Each with the checkpoint that it waits for. With none, that has been committed.
    prepared: VecDeque<(Option<u64>, X)>,
}

impl<X: Serialize + DeserializeOwned> Transactions<X> {
    /// For `on_checkpoint`: adds any new one, and saves all.
    pub fn prepare(&mut self, checkpoint: &mut Checkpoint, new: Option<X>) -> StageResult {
        self.prepared.extend(new.map(|new| (Some(checkpoint.id()), new)));
        checkpoint.save(&Vec::from_iter(self.prepared.iter().map(|(_, it)| it)))
    }

    /// For `on_restore`. Those of a stage that an edit has replaced wait for the next commit.
    pub fn restore(&mut self, saved: &SavedState) -> StageResult {
        let waits_for = saved.is_handed_over().then_some(0);
        self.prepared = saved.read::<Vec<X>>()?.into_iter().map(|it| (waits_for, it)).collect();
        Ok(())
    }

    /// Takes out the next to commit: in `on_commit` with its id, and after a restore with `None`.
    pub fn next_due(&mut self, committed: Option<u64>) -> Option<X> {
        let is_due = self.prepared.front().is_some_and(|(id, _)| *id <= committed);
        is_due.then(|| self.prepared.pop_front())?.map(|(_, it)| it)
    }
}

impl<X> Default for Transactions<X> {
    fn default() -> Self {
        Self { prepared: VecDeque::new() }
    }
}

impl<X> fmt::Debug for Transactions<X> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transactions").field("prepared", &self.prepared.len()).finish()
    }
}

#[derive(Stage)]
#[stage(new, on_open = open, on_start = start, on_finish = commit_unless_saved)]
#[stage(on_checkpoint = prepare, on_commit = commit, on_restore = restore, on_reset = reset)]
struct Committer<T, S: CommittingSink<T>> {
    #[input(on_item)]
    input: Input<T>,
    /// Takes turns with the input, so that without checkpoints each slice is a transaction.
    #[feed(on_turn, inner)]
    turn: Feed<()>,
    #[context]
    cx: StageContext,
    sink: S,
    #[stage(default)]
    transactions: Transactions<S::Transaction>,
    #[stage(default)]
    is_open: bool,
    #[stage(default)]
    must_recover: bool,
}

impl<T: Send + 'static, S: CommittingSink<T>> Committer<T, S> {
    async fn open(&mut self) -> StageResult {
        // After an edit, what the stage before it has prepared is still to be committed.
        self.must_recover = !self.cx.is_added_by_edit();
        Ok(())
    }

    async fn start(&mut self) -> StageResult {
        if std::mem::take(&mut self.must_recover) {
            return self.recover().await;
        }
        self.commit_due(None).await
    }

    async fn recover(&mut self) -> StageResult {
        self.commit_due(None).await?;
        self.sink.abort().await
    }

    async fn on_item(&mut self, item: T) -> StageResult {
        if !std::mem::replace(&mut self.is_open, true) && !self.cx.is_saved() {
            self.turn = Feed::iter([()]);
        }
        self.sink.write(item).await
    }

    async fn on_turn(&mut self, (): ()) -> StageResult {
        // Skipping it would lose all the items.
        self.commit_unless_saved().await.map_err(|error| StageError::fatal(error.to_string()))
    }

    async fn commit_unless_saved(&mut self) -> StageResult {
        if self.cx.is_saved() || !std::mem::take(&mut self.is_open) {
            return Ok(());
        }
        let prepared = self.sink.prepare().await?;
        self.sink.commit(&prepared).await
    }

    async fn prepare(&mut self, checkpoint: &mut Checkpoint) -> StageResult {
        if std::mem::take(&mut self.must_recover) {
            self.recover().await?;
        }
        self.commit_unless_saved().await?;
        let new =
            if std::mem::take(&mut self.is_open) { Some(self.sink.prepare().await?) } else { None };
        self.transactions.prepare(checkpoint, new)
    }

    async fn commit(&mut self, id: u64) -> StageResult {
        self.commit_due(Some(id)).await
    }

    async fn commit_due(&mut self, committed: Option<u64>) -> StageResult {
        while let Some(prepared) = self.transactions.next_due(committed) {
            self.sink.commit(&prepared).await?;
        }
        Ok(())
    }

    fn restore(&mut self, saved: &SavedState) -> StageResult {
        self.transactions.restore(saved)
    }

    fn reset(&mut self) -> StageResult {
        if self.cx.is_saved() {
            (self.transactions, self.is_open, self.must_recover) =
                (Transactions::default(), false, true);
        }
        Ok(())
    }
}

impl<T: Send + 'static> Flow<T> {
    /// Gives each item to a [`CommittingSink`]. Name the stage, since its transactions are stored
    /// under its name. Needs the feature `serde`.
    ///
    /// If the pipeline has a store, and its sources go on from the last commit, each checkpoint is
    /// one transaction, and each item takes effect exactly once. Otherwise it commits as items come.
    /// Backpressures while a call of the sink is under way. Finishes with its input, once its last
    /// transaction is committed.
    pub fn commit_to(self, sink: impl CommittingSink<T>) -> Outcome<()> {
        let ports = self.pipeline().add_unnamed("commit_to", Committer::new(sink));
        ports.stage_ref().set_saving(Saving::UntilCommitted);
        let outcome = Outcome::of_run(&ports);
        self.to(ports.input);
        outcome
    }
}
