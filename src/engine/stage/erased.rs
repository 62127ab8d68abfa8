//! Ports and feeds with their item types erased, as the stage loop sees them.

use std::sync::Arc;
use std::task::Waker;
use std::time::SystemTime;

use super::StageCell;
use crate::engine::channel::{Envelope, Head, InputQueue, PipeRef};

/// An input of any item type.
pub trait AnyInput: Send {
    fn attach(&mut self, queue: &Arc<InputQueue>);
    /// Lets go of a pipe that an edit has given to another input.
    fn follow(&mut self);
    fn is_paused(&self) -> bool;
    /// A paused input looks empty, and does not wake.
    fn head(&mut self, waker: Option<&Waker>) -> Head;
    fn close(&mut self);
    /// The item that its handler will get next, if that has come.
    fn peek(&mut self) -> Option<&dyn std::any::Any>;
}

/// An output of any item type.
pub trait AnyOutput {
    fn attach(&mut self, pipe: &PipeRef, stage: &Arc<StageCell>);
    /// Prepares for a slice. With `Some(items)` it buffers, and expects about that many.
    fn open(&mut self, buffered: Option<usize>);
    /// Sends what is buffered, and stops buffering.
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
    /// Drops what it has taken in and no handler has had. Returns how many items that was.
    fn abandon(&mut self, is_inner: bool) -> u64;
}

/// A group of any port type.
pub trait AnyGroup {
    fn resize(&mut self, size: usize);
}
