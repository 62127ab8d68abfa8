//! One stage's saved state, and the changes that checkpoints make to it.

use std::fmt;
use std::sync::Arc;

use super::about::{About, OwnKeys};
use super::entries::{self, Segment};
use crate::engine::error::StageError;

/// What a stage of this name last [saved](crate::Checkpoint), given to `on_restore`.
#[derive(Clone, Default)]
pub struct SavedState {
    /// `None` if the stage has left only a note.
    pub(super) head: Option<Arc<Vec<u8>>>,
    pub(super) segments: Vec<Segment>,
    /// Release 0.1.0 stored none.
    pub(in crate::engine) about: Option<Arc<About>>,
    pub(super) note: Option<Arc<Vec<u8>>>,
    pub(in crate::engine) is_continued: bool,
    pub(in crate::engine) is_handed_over: bool,
    pub(in crate::engine) is_additional: bool,
    pub(in crate::engine) own_keys: Option<OwnKeys>,
}

impl SavedState {
    /// A state of just these bytes.
    pub fn from_bytes(bytes: Vec<u8>) -> Self {
        Self { head: Some(bytes.into()), ..Self::default() }
    }

    /// The state as it was saved.
    pub fn as_bytes(&self) -> &[u8] {
        self.head.as_deref().map_or(&[], |head| head)
    }

    /// The entries that were [put](crate::Checkpoint::put_entry), by rising number.
    pub fn entries(&self) -> impl Iterator<Item = (u64, &[u8])> {
        entries::latest(&self.segments).into_iter().filter_map(|(at, entry)| Some((at, entry?)))
    }

    /// Whether the stage's next checkpoint builds on these entries. If not, it must put all anew.
    pub fn is_continued(&self) -> bool {
        self.is_continued
    }

    /// Whether it comes from the stage that an edit has replaced, and so may not be committed yet.
    pub fn is_handed_over(&self) -> bool {
        self.is_handed_over
    }

    /// Whether it is to be added to the state before it, which was another replica's.
    pub fn is_additional(&self) -> bool {
        self.is_additional
    }

    /// Whether the stage is to keep the key whose [hash](crate::extend::stable_hash) that gives. It
    /// is, unless its replicas [share their state](crate::stages::Replicas::sharing_state).
    pub fn is_own_key(&self, hash: impl FnOnce() -> u64) -> bool {
        self.own_keys.as_ref().is_none_or(|own| own.0(hash()))
    }

    /// The [shape](crate::extend::StageRef::set_state_shape) that it was saved with, if any.
    pub fn shape(&self) -> Option<&str> {
        self.about.as_ref().map(|about| &*about.shape).filter(|shape| !shape.is_empty())
    }

    /// Whether it is the progress of a job that has not finished.
    pub fn is_of_a_job(&self) -> bool {
        self.about.as_ref().is_some_and(|about| about.job.is_some())
    }

    /// How many bytes it takes in a store.
    pub fn size(&self) -> usize {
        self.head.iter().chain(&self.segments).chain(&self.note).map(|part| part.len()).sum()
    }

    /// The fatal error for a state that cannot be resumed from, with advice.
    pub fn misfit(why: impl fmt::Display) -> StageError {
        StageError::fatal(Self::describe_misfit(why))
    }

    pub(in crate::engine) fn describe_misfit(why: impl fmt::Display) -> String {
        format!(
            "its saved state no longer fits: {why}. Go back to the old stage, or reset its state"
        )
    }

    pub(in crate::engine) fn exists(&self) -> bool {
        self.head.is_some()
    }

    /// Whether no reset has been asked for since it was saved.
    pub(in crate::engine) fn is_for(&self, about: &About) -> bool {
        self.about.as_ref().map_or("", |its| &its.label) == about.label
    }

    /// Leaves only a job's note, by which what it wrote is taken back.
    pub(in crate::engine) fn abandon(&mut self) {
        *self = Self { note: self.note.take().filter(|_| self.is_of_a_job()), ..Self::default() };
    }

    pub(in crate::engine) fn apply(&mut self, change: &Change) {
        let Change::Save(Snapshot { head, clears, entries, about }) = change else {
            return *self = Self::default();
        };
        self.head = Some(match head {
            Some(Head::Now(head)) => Arc::clone(head),
            Some(Head::AtCommit(encode)) => encode().into(),
            None => self.head.take().unwrap_or_default(),
        });
        self.segments.retain(|_| !clears);
        self.segments.extend((!entries.is_empty()).then(|| Arc::clone(entries)));
        self.about = Some(Arc::clone(about));
    }
}

impl fmt::Debug for SavedState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SavedState").field("bytes", &self.size()).finish()
    }
}

pub(crate) enum Change {
    Save(Snapshot),
    /// With its note.
    Delete,
}

impl Change {
    /// Whether nothing of `earlier` is left after it.
    pub fn overrules(&self, earlier: &Self) -> bool {
        match (self, earlier) {
            (Self::Delete, _) => true,
            (Self::Save(later), Self::Save(earlier)) => {
                later.head.is_some()
                    && (later.clears || (!earlier.clears && earlier.entries.is_empty()))
            }
            (Self::Save(_), Self::Delete) => false,
        }
    }
}

/// What a stage gave to one checkpoint.
pub(crate) struct Snapshot {
    pub head: Option<Head>,
    /// The earlier entries are gone.
    pub clears: bool,
    pub entries: Segment,
    pub about: Arc<About>,
}

pub(crate) enum Head {
    Now(Arc<Vec<u8>>),
    AtCommit(Box<dyn Fn() -> Vec<u8> + Send + Sync>),
}
