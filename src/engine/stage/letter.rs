//! A message of any type, with the means to answer it. Not public API.
#![allow(missing_docs)]

use std::any::{Any, TypeId, type_name};

use super::StageCell;
use super::responder::{Refusal, Responder};
use crate::engine::error::{Items, RequestError, StageResult};
use crate::sync::Ordering;

pub struct Letter(Box<dyn Contents>);

struct Typed<M, R> {
    /// Until a handler takes it.
    message: Option<M>,
    /// `None` if it was told.
    responder: Option<Responder<R>>,
}

trait Contents: Any + Send {
    fn name(&self) -> &'static str;
    fn is_asked(&self) -> bool;
    fn refuse(&mut self, cause: RequestError) -> Option<Items>;
}

impl<M: Send + 'static, R: Send + 'static> Contents for Typed<M, R> {
    fn name(&self) -> &'static str {
        type_name::<M>()
    }

    fn is_asked(&self) -> bool {
        self.responder.is_some()
    }

    fn refuse(&mut self, cause: RequestError) -> Option<Items> {
        let message = self.message.take();
        let Some(responder) = self.responder.take() else {
            return message.map(|message| Box::new(vec![message]) as Items);
        };
        responder.send(Err(Refusal { cause, message: message.map(|it| Box::new(it) as _) }));
        None
    }
}

/// What has become of a message whose handler has returned.
pub enum Answered {
    /// The asker has the handler's error.
    Rejected,
    /// The result is the stage's to act on.
    With(StageResult),
    /// It has no handler for it. The message is meant for a replacement.
    Unknown,
}

impl Answered {
    #[inline]
    pub(in crate::engine) fn into_result(self, stage: &StageCell) -> StageResult {
        match self {
            Self::With(result) => return result,
            Self::Rejected => drop(stage.errors.fetch_add(1, Ordering::Relaxed)),
            Self::Unknown => {}
        }
        Ok(())
    }
}

impl Letter {
    #[inline]
    pub(super) fn new<M: Send + 'static, R: Send + 'static>(
        message: M,
        responder: Option<Responder<R>>,
    ) -> Self {
        Self(Box::new(Typed { message: Some(message), responder }))
    }

    pub fn kind<M: 'static, R: 'static>() -> TypeId {
        TypeId::of::<Typed<M, R>>()
    }

    #[inline]
    fn typed<M: 'static, R: 'static>(&mut self) -> Option<&mut Typed<M, R>> {
        (&mut *self.0 as &mut dyn Any).downcast_mut()
    }

    /// Takes the message, if it is an `M`.
    #[inline]
    pub fn open<M: 'static, R: 'static>(&mut self) -> Option<M> {
        self.typed::<M, R>()?.message.take()
    }

    /// For a handler that replies later.
    pub fn responder<M: 'static, R: 'static>(&mut self) -> Responder<R> {
        self.typed::<M, R>().and_then(|it| it.responder.take()).unwrap_or_else(Responder::to_nobody)
    }

    /// An error that ends the stage leaves the asker waiting, to be told the cause.
    #[inline]
    pub fn answer<M: 'static, R: 'static>(&mut self, result: StageResult<R>) -> Answered {
        let is_own = !result.as_ref().is_err_and(|error| error.is_fatal() || error.is_closed());
        let responder = self.typed::<M, R>().and_then(|it| it.responder.take_if(|_| is_own));
        match (responder, result) {
            (Some(responder), Ok(reply)) => responder.reply(reply),
            (Some(responder), Err(error)) => {
                responder.reject(error.into_inner());
                return Answered::Rejected;
            }
            (None, result) => return Answered::With(result.map(drop)),
        }
        Answered::With(Ok(()))
    }

    pub(in crate::engine) fn name(&self) -> &'static str {
        self.0.name()
    }

    pub(in crate::engine) fn is_asked(&self) -> bool {
        self.0.is_asked()
    }

    /// An asker gets its message back. One that was told is returned, unless a handler has had it.
    pub(in crate::engine) fn refuse(mut self, cause: RequestError) -> Option<Items> {
        self.0.refuse(cause)
    }
}
