//! What a script is for, and so what it may change and must give.

use crate::record::Value;

/// What a script is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// Gives true or false, and changes nothing.
    Condition,
    /// Changes `r`.
    Update,
    /// Changes `r` and `state`. `return false` drops the record.
    Stateful,
    /// Gives a list of records, and changes nothing.
    Expansion,
}

impl Kind {
    pub(super) fn may_write(self) -> bool {
        matches!(self, Self::Update | Self::Stateful)
    }

    /// Whether a script of this kind may end with `value`, or else what it should give.
    #[inline]
    pub(super) fn accept(self, value: &Value) -> Result<(), &'static str> {
        let is_record = |item: &Value| item.as_record().is_some();
        match (self, value) {
            (Self::Condition | Self::Stateful, Value::Bool(_))
            | (Self::Update | Self::Stateful, Value::Null) => Ok(()),
            (Self::Expansion, Value::List(list)) if list.iter().all(is_record) => Ok(()),
            (Self::Condition, _) => Err("true or false"),
            (Self::Update, _) => Err("nothing, and change `r`"),
            (Self::Stateful, _) => Err("true, false or nothing"),
            (Self::Expansion, _) => Err("a list that holds only records"),
        }
    }
}
