//! What the derive says of a stage's fields and hooks. Not public API.
#![allow(missing_docs)]

use std::any::TypeId;

/// A marked field, by its position among the marked ones, and a member if it is a group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Slot {
    pub field: usize,
    pub member: usize,
}

impl Slot {
    /// The `member` that stands for a group itself.
    pub(crate) const WHOLE_GROUP: usize = usize::MAX;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Hook {
    Validate,
    Open,
    Start,
    Finish,
    Close,
    Checkpoint,
    Commit,
    Rewind,
    Restore,
    Reset,
    /// Not a handler: the stage has fields that are marked `#[state]`.
    Fields,
    /// Not a handler: the stage says that it has a hold for whatever it keeps.
    Holds,
}

pub struct Layout {
    pub fields: Vec<FieldInfo>,
    pub hooks: &'static [Hook],
    /// The signals that have a handler of their own.
    pub signals: Vec<TypeId>,
    /// The [kinds](super::Letter::kind) of message that it takes.
    pub messages: Vec<TypeId>,
}

pub struct FieldInfo {
    pub name: &'static str,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Pushed {
        plain: bool,
        priority: bool,
        untimed: bool,
    },
    Pulled,
    Output {
        optional: bool,
        any: bool,
        essential: bool,
    },
    /// An `inner` feed carries a stock stage's own work, so no loop is entered by it.
    Feed {
        plain: bool,
        inner: bool,
    },
    Tasks,
    Timer,
    Context,
    Bound {
        name: &'static str,
    },
}

impl Layout {
    /// The fields that have a `wanted` role.
    pub(crate) fn slots(&self, wanted: fn(Role) -> bool) -> impl Iterator<Item = Slot> {
        let fields = self.fields.iter().enumerate().filter(move |(_, field)| wanted(field.role));
        fields.map(|(field, _)| Slot { field, member: 0 })
    }

    /// Every item handler is a plain function.
    pub(crate) fn is_sync(&self) -> bool {
        let is_async =
            |role| matches!(role, Role::Pushed { plain, .. } | Role::Feed { plain, .. } if !plain);
        !self.fields.iter().any(|field| is_async(field.role))
    }
}
