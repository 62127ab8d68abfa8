//! Which records go to which of a stage's replicas.

use std::fmt;

use crate::Pipeline;
use crate::extend::{StageRef, stable_hash};
use crate::record::{Record, Text, Value};
use crate::stages::Share;

/// The keys that go to one replica. With it, a stage can pick its own out of the state of other
/// replicas. The default has all keys.
#[derive(Clone, Default)]
pub struct KeyShare {
    by: Vec<Text>,
    share: Option<Share>,
}

impl KeyShare {
    /// For the replica that is being built, if they have a `by`.
    pub(crate) fn new(p: &Pipeline, by: &[Text]) -> Self {
        Self { by: by.into(), share: Share::being_built(p).filter(|_| !by.is_empty()) }
    }

    /// What chooses a record's replica.
    pub(crate) fn key_of(by: &[Text], record: &Record) -> Value {
        Value::List(
            by.iter().map(|field| record.reach(field).cloned().unwrap_or_default()).collect(),
        )
    }

    /// Whether the records go to this replica that have `values` in the fields `names`.
    pub fn has(&self, names: &[Text], values: &[Value]) -> bool {
        let value = |field| names.iter().position(|it| it == field).and_then(|at| values.get(at));
        let key =
            || self.by.iter().map(|field| value(field).cloned().unwrap_or_default()).collect();
        self.share.as_ref().is_none_or(|share| share.has(stable_hash(Value::List(key()))))
    }

    /// Says that `stage` keeps only the keys that it [has](Self::has) when it is restored, so its
    /// state follows a change of `replicas`.
    pub fn is_kept_by(&self, stage: &StageRef) {
        stage.share_state_by_key(format!("{:?}", self.by));
    }
}

impl fmt::Debug for KeyShare {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("KeyShare").field(&self.by).finish()
    }
}
