//! The pulled input port.

use std::fmt;
use std::future::poll_fn;
use std::task::{Poll, Waker};

use super::{Field, Input, Part};
use crate::engine::error::TryRecvError;

/// A port that handlers read when they choose. Declared as `#[input] x: Pull<T>`.
///
/// It carries no signals, and neither its items nor its end keep the stage alive or finish it.
pub struct Pull<T>(Input<T>);

impl<T> Pull<T> {
    /// Waits for the next item. Returns `None` once the input has ended.
    ///
    /// # Cancel safety
    ///
    /// A cancelled call has taken no item.
    pub async fn recv(&mut self) -> Option<T> {
        tokio::task::coop::cooperative(poll_fn(|cx| self.poll(Some(cx.waker())))).await
    }

    /// Takes the next item if one is there.
    pub fn try_recv(&mut self) -> Result<T, TryRecvError> {
        TryRecvError::of(self.poll(None))
    }

    fn poll(&mut self, waker: Option<&Waker>) -> Poll<Option<T>> {
        self.0.intake.as_mut().map_or(Poll::Ready(None), |intake| intake.poll_item(waker))
    }
}

impl TryRecvError {
    pub(in crate::engine) fn of<T>(polled: Poll<Option<T>>) -> Result<T, Self> {
        match polled {
            Poll::Ready(item) => item.ok_or(Self::Ended),
            Poll::Pending => Err(Self::Empty),
        }
    }
}

impl<T> Default for Pull<T> {
    fn default() -> Self {
        Self(Input::default())
    }
}

impl<T> fmt::Debug for Pull<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pull").finish_non_exhaustive()
    }
}

impl<T: Send + 'static> Field for Pull<T> {
    #[inline]
    fn part(&mut self, _: usize) -> Part<'_> {
        Part::Input(&mut self.0)
    }
}
