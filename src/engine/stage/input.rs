//! The pushed input port.

use std::fmt;
use std::sync::Arc;
use std::task::Waker;

use super::erased::AnyInput;
use super::{Field, Part, Supplier};
use crate::engine::channel::{Head, InputQueue, Intake, Reader, Ready};

/// A port whose items are pushed to a handler. Declared as `#[input(on_x)] x: Input<T>`.
///
/// The handler is `fn on_x(&mut self, item: T) -> StageResult`, or the same as an `async fn`.
/// `#[input(on_x, on_end = f)]` also calls `f(&mut self)` when this input ends. When several
/// inputs have items they take turns, a slice each; those marked `priority` go first instead, in
/// the order of their declaration.
pub struct Input<T> {
    pub(super) intake: Option<Intake<T>>,
    paused: bool,
}

impl<T> Input<T> {
    /// Takes nothing more from this input, not even its end, until [`resume`](Self::resume).
    ///
    /// Timers, feeds and other inputs are still served, and their signals do not wait for this
    /// input's copy.
    pub fn pause(&mut self) {
        self.paused = true;
    }

    /// Undoes [`pause`](Self::pause).
    pub fn resume(&mut self) {
        self.paused = false;
    }

    /// Whether it is paused.
    pub fn is_paused(&self) -> bool {
        self.paused
    }

    /// About how many items wait in the pipe.
    pub fn backlog(&self) -> usize {
        self.intake.as_ref().and_then(|intake| intake.reader.as_ref()).map_or(0, Reader::backlog)
    }

    /// How many items the pipe holds when it is full. It is 0 if there is no pipe.
    pub fn capacity(&self) -> usize {
        let reader = self.intake.as_ref().and_then(|intake| intake.reader.as_ref());
        reader.map_or(0, |reader| reader.credit().capacity())
    }

    /// Says that the item in hand is no marker, in a pipe [that carries some](crate::Flow::with_markers).
    #[inline]
    pub fn tally_item(&mut self) {
        self.tally_items(1);
    }

    /// The same, for an item that stands for several.
    #[inline]
    pub fn tally_items(&mut self, items: usize) {
        if let Some(tally) = self.reader().and_then(|reader| reader.credit().tally()) {
            tally.take(items as u64);
        }
    }

    #[inline(always)]
    pub(super) fn reader(&mut self) -> Option<&mut Reader<T>> {
        self.intake.as_mut()?.reader.as_mut()
    }
}

impl<T> Default for Input<T> {
    fn default() -> Self {
        Self { intake: None, paused: false }
    }
}

impl<T> fmt::Debug for Input<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Input").field("paused", &self.paused).finish_non_exhaustive()
    }
}

impl<T: Send + 'static> AnyInput for Input<T> {
    fn attach(&mut self, queue: &Arc<InputQueue>) {
        self.intake = Some(Intake::new(Arc::clone(queue)));
    }

    fn follow(&mut self) {
        self.intake.iter_mut().for_each(Intake::follow);
    }

    fn is_paused(&self) -> bool {
        self.paused
    }

    fn head(&mut self, waker: Option<&Waker>) -> Head {
        match &mut self.intake {
            _ if self.paused => Head::Empty,
            Some(intake) => intake.head(waker),
            None => Head::End,
        }
    }

    fn close(&mut self) {
        self.intake.iter_mut().for_each(Intake::close);
    }

    fn discard(&mut self) {
        let Some(reader) = self.reader() else { return };
        while reader.take_one().is_some() {}
    }

    fn peek(&mut self) -> Option<&dyn std::any::Any> {
        self.refill(0, 1);
        let ready = self.ready(0)?;
        Some(ready.one.as_ref().or(ready.chunk.as_slice().first())?)
    }
}

impl<T: Send + 'static> Field for Input<T> {
    #[inline]
    fn part(&mut self, _: usize) -> Part<'_> {
        Part::Input(self)
    }
}

impl<T> Supplier for Input<T> {
    type Item = T;

    #[inline(always)]
    fn refill(&mut self, _: usize, _: usize) -> bool {
        self.reader().is_some_and(Reader::refill)
    }

    #[inline(always)]
    fn ready(&mut self, _: usize) -> Option<&mut Ready<T>> {
        if self.paused { None } else { self.reader().map(|reader| &mut reader.ready) }
    }

    #[inline]
    fn settle(&mut self, _: usize) {
        if let Some(reader) = self.reader() {
            reader.settle();
        }
    }
}
