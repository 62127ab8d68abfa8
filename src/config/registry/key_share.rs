//! Which records go to which of a stage's replicas.

use std::fmt;

use crate::Pipeline;
use crate::record::{Record, Text, Value};
use crate::stages::Share;

/// The keys that go to one replica. With it, a stage can refuse saved state that is another's.
#[derive(Clone)]
pub struct KeyShare {
    by: Vec<Text>,
    share: Share,
}

impl KeyShare {
    /// For the replica that is being built, if they have a `by`.
    pub(crate) fn new(p: &Pipeline, by: &[Text]) -> Option<Self> {
        Some(Self { by: by.into(), share: Share::being_built(p).filter(|_| !by.is_empty())? })
    }

    /// What chooses a record's replica.
    pub(crate) fn key_of(by: &[Text], record: &Record) -> Value {
        Value::List(by.iter().map(|field| record.get(field).cloned().unwrap_or_default()).collect())
    }

    /// Whether a record with these fields goes to this replica.
    pub fn has(&self, record: &Record) -> bool {
        self.share.has(Self::key_of(&self.by, record))
    }
}

impl fmt::Debug for KeyShare {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("KeyShare").field(&self.by).finish()
    }
}
