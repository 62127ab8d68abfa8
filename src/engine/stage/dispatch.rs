//! The object-safe face of a stage, which the derive implements. Not public API.
#![allow(missing_docs)]

use std::any::{Any, TypeId};
use std::sync::Arc;

use async_trait::async_trait;

use super::feed::AnyFeed;
use super::group::AnyGroup;
use super::input::AnyInput;
use super::output::AnyOutput;
use super::{Checkpoint, SavedState, Signal, Slice, StageCell, StageContext, Timer, VariableField};
use crate::engine::error::StageResult;

/// Called once per slice or event, never per item.
#[async_trait]
pub trait Dispatch: Any + Send {
    fn layout(&self) -> Layout;

    fn part(&mut self, slot: Slot) -> Part<'_>;

    /// Runs a slice through a plain item handler.
    fn run_plain(&mut self, slice: &mut Slice) -> StageResult;

    async fn run(&mut self, call: Call<'_, '_>) -> StageResult;
}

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

pub enum Call<'a, 'b> {
    Items(&'a mut Slice<'b>),
    End(Slot),
    Timer(usize),
    /// A `periodic` signal does not call `before_signal`.
    Signal {
        signal: &'a (dyn Any + Send + Sync),
        periodic: bool,
    },
    Checkpoint(&'a mut Checkpoint),
    Commit(u64),
    Restore(&'a SavedState),
    Hook(Hook),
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
    /// Not a handler: the stage says that it has a hold for whatever it keeps.
    Holds,
}

pub struct Layout {
    pub fields: Vec<FieldInfo>,
    pub hooks: &'static [Hook],
    /// The signals that have a handler of their own.
    pub signals: Vec<TypeId>,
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
    Timer,
    Context,
    Variable {
        name: &'static str,
    },
}

/// A marked field with its item type erased.
pub enum Part<'a> {
    Input(&'a mut dyn AnyInput),
    Output(&'a mut dyn AnyOutput),
    Feed(&'a mut dyn AnyFeed),
    Timer(&'a mut Timer),
    Context(&'a mut StageContext),
    Group(&'a mut dyn AnyGroup),
    Variable(&'a mut dyn VariableField),
    /// The stage has replaced a group with a smaller one.
    Missing,
}

pub trait Field {
    fn part(&mut self, member: usize) -> Part<'_>;
}

impl Layout {
    /// Every item handler is a plain function.
    pub(crate) fn is_sync(&self) -> bool {
        let is_async =
            |role| matches!(role, Role::Pushed { plain, .. } | Role::Feed { plain, .. } if !plain);
        !self.fields.iter().any(|field| is_async(field.role))
    }
}

impl dyn Dispatch {
    /// Gives the stage its context and its variables.
    pub(crate) fn attach_cell(&mut self, cell: &Arc<StageCell>) {
        for (field, variable) in &cell.variables {
            if let Part::Variable(field) = self.part(Slot { field: *field, member: 0 }) {
                field.bind(Arc::clone(variable));
            }
        }
        for (field, _) in
            self.layout().fields.iter().enumerate().filter(|(_, f)| f.role == Role::Context)
        {
            if let Part::Context(context) = self.part(Slot { field, member: 0 }) {
                context.attach(cell);
            }
        }
    }

    pub(crate) fn context(&mut self) -> Option<&mut StageContext> {
        let field = self.layout().fields.iter().position(|field| field.role == Role::Context)?;
        match self.part(Slot { field, member: 0 }) {
            Part::Context(context) => Some(context),
            _ => None,
        }
    }

    pub(crate) fn resize_group(&mut self, field: usize, size: usize) {
        if let Part::Group(group) = self.part(Slot { field, member: Slot::WHOLE_GROUP }) {
            group.resize(size);
        }
    }

    #[inline]
    pub(crate) fn input(&mut self, slot: Slot) -> Option<&mut dyn AnyInput> {
        if let Part::Input(input) = self.part(slot) { Some(input) } else { None }
    }

    #[inline]
    pub(crate) fn output(&mut self, slot: Slot) -> Option<&mut dyn AnyOutput> {
        if let Part::Output(output) = self.part(slot) { Some(output) } else { None }
    }
}

pub fn as_signal<S: Signal>(signal: &(dyn Any + Send + Sync)) -> Option<&S> {
    signal.downcast_ref()
}
