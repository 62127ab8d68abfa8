//! The object-safe face of a stage, which the derive implements. Not public API.
#![allow(missing_docs)]

use std::any::Any;
use std::sync::Arc;

use async_trait::async_trait;
use futures::future::BoxFuture;

use super::erased::{AnyFeed, AnyGroup, AnyInput, AnyOutput, AnyTasks};
use super::letter::{Answered, Letter};
use super::{BoundField, Checkpoint, Signal, Slice, StageCell, StageContext, Timer};
use super::{Gate, Hook, Layout, Role, Slot};
use crate::engine::error::StageResult;
use crate::engine::state::SavedState;

/// Called once per slice or event, never per item.
#[async_trait]
pub trait Dispatch: Any + Send {
    fn layout(&self) -> Layout;

    fn part(&mut self, slot: Slot) -> Part<'_>;

    /// Runs a slice through a plain item handler.
    fn run_plain(&mut self, slice: &mut Slice) -> StageResult;

    /// Runs a message through its handler, if that is plain.
    fn answer_plain(&mut self, _letter: &mut Letter) -> Option<Answered> {
        None
    }

    /// The same for an async one.
    fn answer<'a>(&'a mut self, _letter: &'a mut Letter) -> BoxFuture<'a, Answered> {
        Box::pin(std::future::ready(Answered::Unknown))
    }

    async fn run(&mut self, call: Call<'_, '_>) -> StageResult;
}

pub enum Call<'a, 'b> {
    Items(&'a mut Slice<'b>),
    End(Slot),
    Timer(usize),
    Task(usize),
    /// A `periodic` signal does not call `before_signal`.
    Signal {
        signal: &'a (dyn Any + Send + Sync),
        periodic: bool,
    },
    Checkpoint(&'a mut Checkpoint),
    Commit(u64),
    Restore(&'a SavedState),
    /// These two are for the fields that are marked `#[state]`.
    SaveFields(&'a mut Checkpoint),
    LoadFields(&'a SavedState),
    Hook(Hook),
}

/// A marked field with its item type erased.
pub enum Part<'a> {
    Input(&'a mut dyn AnyInput),
    Output(&'a mut dyn AnyOutput),
    Feed(&'a mut dyn AnyFeed),
    Tasks(&'a mut dyn AnyTasks),
    Timer(&'a mut Timer),
    Context(&'a mut StageContext),
    Group(&'a mut dyn AnyGroup),
    Bound(&'a mut dyn BoundField),
    /// The stage has replaced a group with a smaller one.
    Missing,
}

pub trait Field {
    fn part(&mut self, member: usize) -> Part<'_>;
}

impl dyn Dispatch {
    /// Gives the stage its context and its bindings.
    pub(crate) fn attach_cell(&mut self, cell: &Arc<StageCell>) {
        for (field, binding) in &cell.bindings {
            if let Part::Bound(field) = self.part(Slot { field: *field, member: 0 }) {
                field.bind(Arc::clone(binding));
            }
        }
        let layout = self.layout();
        self.attach_context(&layout, cell);
    }

    pub(crate) fn attach_context(&mut self, layout: &Layout, cell: &Arc<StageCell>) {
        for slot in layout.slots(|role| role == Role::Context) {
            if let Part::Context(context) = self.part(slot) {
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

impl Field for Timer {
    #[inline]
    fn part(&mut self, _: usize) -> Part<'_> {
        Part::Timer(self)
    }
}

impl Field for StageContext {
    #[inline]
    fn part(&mut self, _: usize) -> Part<'_> {
        Part::Context(self)
    }
}

impl Gate for StageContext {
    #[inline(always)]
    fn is_open(&self, _: bool) -> bool {
        !self.interrupted
    }
}
