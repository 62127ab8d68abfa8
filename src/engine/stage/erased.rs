//! Ports and feeds with their item types erased, as the stage loop sees them.

use std::sync::Arc;
use std::task::Waker;
use std::time::SystemTime;

use super::StageCell;
use super::owner::Owner;
use crate::engine::channel::{Envelope, Head, InputQueue, PipeRef};
use crate::engine::error::Items;

/// An input of any item type.
pub trait AnyInput: Send {
    fn attach(&mut self, queue: &Arc<InputQueue>);
    /// Lets go of a pipe that an edit has given to another input.
    fn follow(&mut self);
    fn is_paused(&self) -> bool;
    /// A paused input looks empty, and does not wake.
    fn head(&mut self, waker: Option<&Waker>) -> Head;
    fn close(&mut self);
    /// Drops the items that are next.
    fn discard(&mut self);
    /// The item that its handler will get next, if that has come.
    fn peek(&mut self) -> Option<&dyn std::any::Any>;
}

/// An output of any item type.
pub trait AnyOutput {
    fn attach(&mut self, pipe: &PipeRef, stage: &Arc<StageCell>);
    /// Prepares for a slice of about `expected` items.
    fn open(&mut self, is_plain: bool, expected: usize);
    /// Sends what is buffered, and stops buffering. What is staged must have been sent.
    fn flush(&mut self);
    fn signal(&mut self, envelope: &Arc<Envelope>);

    /// The `Vec` of what is buffered.
    fn buffer(&mut self) -> &mut dyn std::any::Any;
    fn watermark(&mut self, time: SystemTime);
}

/// What is next in a feed.
pub enum FeedHead {
    Items(usize),
    Empty,
    /// Reported once.
    JustEnded,
    Unset,
}

/// A feed of any item type.
pub trait AnyFeed {
    fn head(&mut self, waker: &Waker, wanted: usize) -> FeedHead;
    /// Whether it is known to run out.
    fn has_end(&self) -> bool;

    /// Drops the source, and says whether that may have had more. Items already taken from it are
    /// still handled.
    fn stop(&mut self) -> bool;
    /// Gives up what it has taken in and no handler has had. Returns how many items that was.
    fn abandon(&mut self, is_inner: bool, keep: &mut dyn FnMut(Items)) -> u64;
    fn adopt(&mut self, owner: &Arc<Owner>, field: usize);
}

/// Tasks with results of any type.
#[allow(clippy::len_without_is_empty)]
pub trait AnyTasks {
    /// Also starts those that have waited for room.
    fn adopt(&mut self, owner: &Arc<Owner>, field: usize);
    /// Whether a result is there for the handler.
    fn poll(&mut self, waker: &Waker) -> bool;
    fn len(&self) -> usize;
    fn is_full(&self) -> bool;
}

/// A group of any port type.
pub trait AnyGroup {
    fn resize(&mut self, size: usize);
}
