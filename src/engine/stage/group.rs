//! Groups of ports.

use std::ops::{Deref, DerefMut};

use super::erased::AnyGroup;
use super::{Field, Gate, Input, Output, Part, Slot, Supplier};
use crate::engine::channel::Ready;

/// Any number of ports of one kind: `Group<Input<T>>`, `Group<Pull<T>>` or `Group<Output<T>>`.
///
/// It takes the same attribute as a single port and dereferences to a slice. The handlers of
/// pushed inputs get the port's index first: `fn on_x(&mut self, index: usize, item: T)`. Its
/// handle is a `Vec`, and its ports are named `x[0]`, `x[1]` and so on.
///
/// With `#[output(any)]`, item handlers start while any open output of the group has room, not only
/// while all have. They should then pick one that [has room](Output::has_room).
#[derive(Debug)]
pub struct Group<P> {
    ports: Vec<P>,
}

impl<P: Default> Group<P> {
    /// A group of `size` ports.
    pub fn new(size: usize) -> Self {
        Self { ports: std::iter::repeat_with(P::default).take(size).collect() }
    }
}

/// An empty group.
impl<P> Default for Group<P> {
    fn default() -> Self {
        Self { ports: Vec::new() }
    }
}

impl<P> Deref for Group<P> {
    type Target = [P];

    fn deref(&self) -> &[P] {
        &self.ports
    }
}

impl<P> DerefMut for Group<P> {
    fn deref_mut(&mut self) -> &mut [P] {
        &mut self.ports
    }
}

impl<P: Default> AnyGroup for Group<P> {
    fn resize(&mut self, size: usize) {
        self.ports.resize_with(size, P::default);
    }
}

impl<P: Field + Default> Field for Group<P> {
    #[inline]
    fn part(&mut self, member: usize) -> Part<'_> {
        if member == Slot::WHOLE_GROUP {
            return Part::Group(self);
        }
        self.ports.get_mut(member).map_or(Part::Missing, |port| port.part(0))
    }
}

impl<T> Group<Output<T>> {
    /// The gate of `#[output(any)]`. Not public API.
    #[doc(hidden)]
    pub fn __any_is_open(&self) -> bool {
        let mut open = self.ports.iter().filter(|port| !port.is_closed()).peekable();
        open.peek().is_none() || open.any(|port| port.is_open(false))
    }
}

impl<T> Gate for Group<Output<T>> {
    #[inline]
    fn is_open(&self, _: bool) -> bool {
        self.ports.iter().all(|port| port.is_open(false))
    }
}

impl<T> Supplier for Group<Input<T>> {
    type Item = T;

    #[inline]
    fn refill(&mut self, member: usize, wanted: usize) -> bool {
        self.ports.get_mut(member).is_some_and(|port| port.refill(0, wanted))
    }

    #[inline(always)]
    fn ready(&mut self, member: usize) -> Option<&mut Ready<T>> {
        self.ports.get_mut(member)?.ready(0)
    }

    #[inline]
    fn settle(&mut self, member: usize) {
        if let Some(port) = self.ports.get_mut(member) {
            port.settle(0);
        }
    }
}
