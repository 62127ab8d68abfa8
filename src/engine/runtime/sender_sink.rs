//! The way into a pipeline as a futures `Sink`.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::Sink;
use futures::future::BoxFuture;

use super::Sender;
use crate::engine::error::SendError;

impl<T: Send + 'static> Sender<T> {
    /// Turns this sender into a futures [`Sink`].
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// use futures::{StreamExt, stream};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let p = Pipeline::new();
    /// let (sender, numbers) = p.sender();
    /// let doubled = numbers.map(|n: u32| n * 2).receiver();
    /// let _running = p.start().await?;
    /// stream::iter(1..=3).map(Ok).forward(sender.into_sink()).await?;
    /// assert_eq!(doubled.collect::<Vec<_>>().await, [2, 4, 6]);
    /// # Ok(()) }
    /// ```
    pub fn into_sink(self) -> SenderSink<T> {
        SenderSink { sender: Some(self), waiting: None, reserved: false }
    }
}

/// A [`Sender`] as a futures [`Sink`], from [`Sender::into_sink`].
///
/// It has no buffer: an item is in the pipe once `start_send` returns. `poll_ready` sets room aside
/// as a [`Permit`](crate::Permit) does, until the next send, flush, close or drop. Closing it is
/// like dropping the sender, so other clones can go on.
///
/// # Cancel safety
///
/// A cancelled send drops its item unsent. A sink takes no place in the line of waiting senders, so
/// one that is left unpolled holds nobody up.
pub struct SenderSink<T> {
    /// `None` once it is closed.
    sender: Option<Sender<T>>,
    waiting: Option<BoxFuture<'static, Result<(), SendError<()>>>>,
    reserved: bool,
}

impl<T> SenderSink<T> {
    fn release(&mut self) {
        if let (true, Some(sender)) = (std::mem::take(&mut self.reserved), &self.sender) {
            sender.inlet().release();
        }
    }
}

impl<T: Send + 'static> Sink<T> for SenderSink<T> {
    type Error = SendError<()>;

    fn poll_ready(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        let Self { sender, waiting, reserved } = self.get_mut();
        let sender = sender.as_ref().ok_or(SendError::new((), false))?;
        let budget = ready!(tokio::task::coop::poll_proceed(cx));
        if !*reserved && sender.inlet().try_reserve().is_err() {
            let room = waiting.get_or_insert_with(|| {
                let sender = sender.clone();
                Box::pin(async move { sender.claim_room().await })
            });
            let claimed = ready!(room.as_mut().poll(cx));
            *waiting = None;
            claimed?;
        }
        (*waiting, *reserved) = (None, true);
        budget.made_progress();
        Poll::Ready(Ok(()))
    }

    fn start_send(self: Pin<&mut Self>, item: T) -> Result<(), Self::Error> {
        let this = self.get_mut();
        let sender = this.sender.as_ref().ok_or(SendError::new((), false))?;
        if std::mem::take(&mut this.reserved) {
            sender.inlet().send_reserved(item).map_err(|_item| SendError::new((), false))
        } else {
            sender.try_send(item).map_err(|error| SendError::new((), error.is_full()))
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        // Adapters ask for room ahead of need, and a shutdown would wait for it.
        self.get_mut().release();
        Poll::Ready(Ok(()))
    }

    fn poll_close(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        let this = self.get_mut();
        this.release();
        (this.sender, this.waiting) = (None, None);
        Poll::Ready(Ok(()))
    }
}

impl<T> Drop for SenderSink<T> {
    fn drop(&mut self) {
        self.release();
    }
}

impl<T> fmt::Debug for SenderSink<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SenderSink").field("sender", &self.sender).finish_non_exhaustive()
    }
}
