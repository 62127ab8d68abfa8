//! Sending messages to a stage.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use super::inbox::Inbox;
use super::letter::Letter;
use super::responder::{Refusal as NoReply, Responder};
use crate::engine::channel::Refusal;
use crate::engine::error::{AskError, RequestError, SendError};
use crate::engine::seam;
use crate::sync::Ordering;

/// A stage that takes messages of type `M`. The derive implements it for each `#[message]`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no handler for this message",
    note = "put `#[message(Type, handler)]` or `#[message(Type -> Reply, handler)]` on it"
)]
pub trait Handles<M> {
    /// What [`Address::ask`] returns.
    type Reply: Send + 'static;
}

/// Where to send messages for a stage of type `S`. Clone it for each task that needs one.
///
/// A stage with a `#[message]` has one among its ports, as `address`. [`spawn`](crate::spawn) gives
/// that of a lone stage. It outlives a [restart](crate::Restart), and a
/// [replacement](crate::Edit::replace) by a stage that takes all of its messages.
///
/// One sender's messages are handled in their order, between two other handlers, even while the
/// stage's outputs are full. They have no order with items and signals. A stage with no inputs and
/// no feeds lives as long as an address of it does.
pub struct Address<S> {
    inbox: Arc<Inbox>,
    stage: PhantomData<fn() -> S>,
}

/// An [`Address`] that does not keep its stage alive.
pub struct WeakAddress<S> {
    inbox: Arc<Inbox>,
    stage: PhantomData<fn() -> S>,
}

impl<S> Address<S> {
    pub(in crate::engine) fn new(inbox: &Arc<Inbox>) -> Self {
        inbox.addresses.fetch_add(1, Ordering::Relaxed);
        Self { inbox: Arc::clone(inbox), stage: PhantomData }
    }

    /// Waits for room in the mailbox, and leaves a message there. An error of its handler goes to
    /// the stage's [policy](crate::OnError).
    ///
    /// # Errors
    ///
    /// Gives the message back if the stage has ended; or as full, if a handler would wait for room
    /// that only its own return could make.
    ///
    /// # Cancel safety
    ///
    /// A call that is cancelled while it waits drops the message, unless room has just been made.
    pub async fn tell<M: Send + 'static>(&self, message: M) -> Result<(), SendError<M>>
    where
        S: Handles<M>,
    {
        tokio::task::coop::consume_budget().await;
        self.post(Letter::new::<M, S::Reply>(message, None)).await.map_err(Self::refused)
    }

    /// Leaves a message if there is room now.
    ///
    /// # Errors
    ///
    /// Gives the message back if the mailbox is full or the stage has ended, and says which.
    pub fn try_tell<M: Send + 'static>(&self, message: M) -> Result<(), SendError<M>>
    where
        S: Handles<M>,
    {
        seam::interleave("a message");
        self.inbox.try_post(Letter::new::<M, S::Reply>(message, None)).map_err(Self::refused)
    }

    /// Sends a message and waits for the reply. An error of its handler comes here, and the stage
    /// goes on, unless that is [fatal](crate::StageError::fatal).
    ///
    /// # Errors
    ///
    /// Says why there is no reply, and gives the message back if no handler has seen it. A handler
    /// that asks its own stage, or one that is waiting for it, gets an error at once.
    ///
    /// # Cancel safety
    ///
    /// As for [`tell`](Self::tell). After that the message is handled, and its reply is discarded.
    pub async fn ask<M: Send + 'static>(&self, message: M) -> Result<S::Reply, AskError<M>>
    where
        S: Handles<M>,
    {
        let (mut responder, answer) = Responder::new();
        let _wait = match self.inbox.waits.begin() {
            Ok(wait) => wait,
            Err(ring) => {
                return Err(AskError { cause: RequestError::Failed(ring), message: Some(message) });
            }
        };
        responder.wait.clone_from(&_wait);
        if let Err((letter, _)) = self.post(Letter::new(message, Some(responder))).await {
            letter.refuse(self.inbox.failure_or(RequestError::Closed));
        }
        let dropped =
            || NoReply { cause: self.inbox.failure_or(RequestError::Dropped), message: None };
        answer.or_refusal().await.unwrap_or_else(|| Err(dropped())).map_err(|refusal| {
            let message = refusal.message.and_then(|it| it.downcast().ok()).map(|it| *it);
            AskError { cause: refusal.cause, message }
        })
    }

    #[inline]
    async fn post(&self, letter: Letter) -> Result<(), (Letter, Refusal)> {
        seam::interleave("a message");
        match self.inbox.try_post(letter) {
            Err((letter, Refusal::Full)) => self.inbox.post_in_turn(letter).await,
            settled => settled,
        }
    }

    fn refused<M: 'static>((mut letter, refusal): (Letter, Refusal)) -> SendError<M>
    where
        S: Handles<M>,
    {
        let message = letter.open::<M, S::Reply>().expect("a refused letter is unopened");
        SendError::new(message, refusal == Refusal::Full)
    }

    /// Sets how many messages may wait, at least 1. The default is the pipeline's
    /// [capacity](crate::Pipeline::capacity).
    pub fn set_capacity(&self, messages: usize) {
        self.inbox.set_capacity(messages.max(1));
    }

    /// Whether the stage takes no more messages.
    pub fn is_closed(&self) -> bool {
        self.inbox.is_closed()
    }

    /// An address that does not keep the stage alive, such as one for the stage itself to hold.
    pub fn downgrade(&self) -> WeakAddress<S> {
        WeakAddress { inbox: Arc::clone(&self.inbox), stage: PhantomData }
    }
}

impl<S> WeakAddress<S> {
    /// `None` if the stage takes no more messages.
    pub fn upgrade(&self) -> Option<Address<S>> {
        (!self.inbox.is_closed()).then(|| Address::new(&self.inbox))
    }
}

impl<S> Drop for Address<S> {
    fn drop(&mut self) {
        if self.inbox.addresses.fetch_sub(1, Ordering::Release) == 1 {
            self.inbox.wake_reader();
        }
    }
}

impl<S> Clone for Address<S> {
    fn clone(&self) -> Self {
        Self::new(&self.inbox)
    }
}

impl<S> Clone for WeakAddress<S> {
    fn clone(&self) -> Self {
        Self { inbox: Arc::clone(&self.inbox), stage: PhantomData }
    }
}

impl<S> fmt::Debug for Address<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Address").field("closed", &self.is_closed()).finish_non_exhaustive()
    }
}

impl<S> fmt::Debug for WeakAddress<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WeakAddress").finish_non_exhaustive()
    }
}
