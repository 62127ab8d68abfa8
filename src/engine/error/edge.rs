//! Refusals of a single send or receive.

use std::fmt;

/// A [`Sender`](crate::Sender) or an [`Address`](crate::Address) refused an item. The error gives it back.
#[derive(Clone, PartialEq, Eq)]
pub struct SendError<T> {
    item: T,
    full: bool,
}

impl<T> SendError<T> {
    /// The same error with another item, such as a part of this one.
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> SendError<U> {
        SendError { item: change(self.item), full: self.full }
    }

    pub(in crate::engine) fn new(item: T, full: bool) -> Self {
        Self { item, full }
    }

    /// The pipe or the mailbox had no room. A later attempt may succeed.
    pub fn is_full(&self) -> bool {
        self.full
    }

    /// The pipeline takes no more items from this sender.
    pub fn is_closed(&self) -> bool {
        !self.full
    }

    /// The item, which was not delivered.
    pub fn into_inner(self) -> T {
        self.item
    }
}

impl<T> fmt::Debug for SendError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SendError").field("full", &self.full).finish_non_exhaustive()
    }
}

impl<T> fmt::Display for SendError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.full { "the pipeline is full" } else { "the pipeline is closed" })
    }
}

impl<T> std::error::Error for SendError<T> {}

/// Why `try_recv` gave no item.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TryRecvError {
    /// No item is there now.
    Empty,
    /// No item will ever come.
    Ended,
}

impl fmt::Display for TryRecvError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Empty => "the pipe is empty",
            Self::Ended => "the pipe has ended",
        })
    }
}

impl std::error::Error for TryRecvError {}
