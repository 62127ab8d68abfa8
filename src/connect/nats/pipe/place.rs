//! The numbered places at the ends of a pipe.

use std::fmt;

use super::RemotePipe;
use crate::Target;
use crate::stages::DeadLetter;

/// A place at the writing end of a [`RemotePipe`], for [`write_remote`](crate::Flow::write_remote).
#[must_use]
pub struct RemoteWriter<T> {
    pub(super) pipe: RemotePipe<T>,
    pub(super) place: usize,
}

/// A place at the reading end of a [`RemotePipe`], for [`read_remote`](crate::Pipeline::read_remote).
#[must_use]
pub struct RemoteReader<T> {
    pub(super) pipe: RemotePipe<T>,
    pub(super) place: usize,
    pub(super) dead_letters: Option<Target<DeadLetter<Vec<u8>>>>,
    pub(crate) marking: Option<Marking<T>>,
}

/// The writers, and what notes in an item which of them it is from.
pub(crate) type Marking<T> = (crate::stages::event_time::Parts, fn(&mut T, u64));

impl<T> RemotePipe<T> {
    /// Its writer number `place`, from 0.
    pub fn writer(&self, place: usize) -> RemoteWriter<T> {
        RemoteWriter { pipe: self.clone(), place }
    }

    /// Its reader number `place`, from 0.
    pub fn reader(&self, place: usize) -> RemoteReader<T> {
        RemoteReader { pipe: self.clone(), place, dead_letters: None, marking: None }
    }
}

impl<T> RemoteReader<T> {
    /// Sends the bytes of an item that does not decode to `target`.
    pub fn dead_letters(self, target: Target<DeadLetter<Vec<u8>>>) -> Self {
        Self { dead_letters: Some(target), ..self }
    }
}

impl<T> fmt::Debug for RemoteWriter<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RemoteWriter")
            .field("pipe", &self.pipe)
            .field("place", &self.place)
            .finish()
    }
}

impl<T> fmt::Debug for RemoteReader<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RemoteReader")
            .field("pipe", &self.pipe)
            .field("place", &self.place)
            .finish_non_exhaustive()
    }
}
