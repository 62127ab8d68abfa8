//! The rows that the server has taken and not committed, and how far the commits have come.
//!
//! The rows are the stage's state. Before each `COMMIT`, a note says which of them the server's
//! transaction holds, and its id. By that id the server later tells whether it has committed.

use serde::{Deserialize, Serialize};

use super::rows::Rows;
use crate::extend::random;
use crate::{Checkpoint, SavedState, StageResult};

/// The rows between two checkpoints.
#[derive(Default, Serialize, Deserialize)]
struct Prepared {
    /// Random, so that no note of an older state can fit it. Never zero.
    id: u64,
    parts: Vec<Rows>,
    /// How many rows the server said that it inserted or updated.
    written: u64,
    /// The first of this stage's checkpoints that has it.
    #[serde(skip)]
    checkpoint: Option<u64>,
}

#[derive(Default)]
pub(super) struct Ledger {
    prepared: Vec<Prepared>,
    open: Prepared,
    open_bytes: usize,
    /// The last that is known to be committed. The stored state may still have it.
    committed: u64,
    /// The last in a transaction that may have committed, and the server's id of that.
    doubt: Option<(u64, i64)>,
    /// The stored note has a doubt that is settled.
    has_news: bool,
}

impl Ledger {
    pub fn add(&mut self, rows: Rows, written: u64) {
        self.open_bytes += rows.size();
        self.open.written += written;
        self.open.parts.push(rows);
    }

    /// The size of the rows since the last checkpoint.
    pub fn open_bytes(&self) -> usize {
        self.open_bytes
    }

    pub fn is_empty(&self) -> bool {
        self.prepared.is_empty() && self.open.parts.is_empty()
    }

    /// Whether it has rows of a checkpoint whose commit has not come.
    pub fn awaits_a_commit(&self) -> bool {
        self.prepared.iter().any(|it| it.checkpoint.is_some())
    }

    pub fn prepare(&mut self, checkpoint: &mut Checkpoint) -> StageResult {
        if !self.open.parts.is_empty() {
            self.prepared.push(Prepared { id: random().max(1), ..std::mem::take(&mut self.open) });
            self.open_bytes = 0;
        }
        self.prepared.iter_mut().for_each(|it| _ = it.checkpoint.get_or_insert(checkpoint.id()));
        checkpoint.save(&self.prepared)
    }

    /// What is restored waits for the next commit, since not every state that is given is stored.
    pub fn restore(&mut self, saved: &SavedState, note: Option<Vec<u8>>) -> StageResult {
        self.prepared.extend(saved.read::<Vec<Prepared>>()?);
        let Some(note) = note else { return Ok(()) };
        let ([committed, last, transaction], []) = note.as_chunks() else {
            return Err(SavedState::misfit("its note is damaged"));
        };
        self.forget_through(u64::from_le_bytes(*committed));
        let doubt = (u64::from_le_bytes(*last), i64::from_le_bytes(*transaction));
        self.doubt = self.prepared.iter().any(|it| it.id == doubt.0).then_some(doubt);
        Ok(())
    }

    fn forget_through(&mut self, id: u64) {
        let count = self.prepared.iter().position(|it| it.id == id).map_or(0, |index| index + 1);
        self.prepared.drain(..count);
        self.committed = id;
    }

    fn due(&self, commit: u64) -> impl Iterator<Item = &Prepared> {
        self.prepared.iter().take_while(move |it| it.checkpoint.is_some_and(|id| id <= commit))
    }

    pub fn has_due(&self, commit: u64) -> bool {
        self.due(commit).next().is_some()
    }

    pub fn is_all_due(&self, commit: u64) -> bool {
        self.open.parts.is_empty() && self.due(commit).count() == self.prepared.len()
    }

    /// Those that a commit covers, or else all.
    pub fn rows(&self, commit: Option<u64>) -> Vec<&Rows> {
        match commit {
            Some(commit) => self.due(commit).flat_map(|it| &it.parts).collect(),
            None => self.prepared.iter().chain([&self.open]).flat_map(|it| &it.parts).collect(),
        }
    }

    /// Says that `transaction` is about to commit the rows that are due. Gives their count.
    pub fn entrust(&mut self, commit: u64, transaction: i64) -> u64 {
        self.doubt = self.due(commit).last().map(|last| (last.id, transaction));
        self.due(commit).map(|it| it.written).sum()
    }

    /// The transaction that may have committed.
    pub fn doubt(&self) -> Option<i64> {
        self.doubt.map(|(_, transaction)| transaction)
    }

    pub fn settle(&mut self, has_committed: bool) {
        if let Some((last, _)) = self.doubt.take().filter(|_| has_committed) {
            self.forget_through(last);
            self.has_news = true;
        }
    }

    pub fn has_news(&self) -> bool {
        self.has_news
    }

    pub fn note(&mut self) -> Vec<u8> {
        self.has_news = false;
        let (last, transaction) = self.doubt.unwrap_or_default();
        [self.committed.to_le_bytes(), last.to_le_bytes(), transaction.to_le_bytes()].concat()
    }
}
