//! Tells a plain handler from an async one by what it returns. Not public API.
#![allow(missing_docs)]

use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project::pin_project;

use crate::engine::error::StageResult;

/// A handler call of either kind.
pub trait Handling: Future<Output = StageResult> + Send {
    const PLAIN: bool;

    /// The result of a plain handler.
    fn now(self) -> StageResult;
}

/// What a handler may return. `Kind` keeps the two impls apart, and is inferred.
#[diagnostic::on_unimplemented(
    message = "a handler must return `StageResult`, not `{Self}`",
    label = "declare this handler with `-> StageResult` and end it with `Ok(())`"
)]
pub trait Reply<Kind> {
    type Handling;

    fn into_handling(self) -> Self::Handling;
}

#[diagnostic::on_unimplemented(
    message = "a handler must return `StageResult`, not `{Self}`",
    label = "declare this handler with `-> StageResult` and end it with `Ok(())`"
)]
pub trait IsStageResult {
    fn into_result(self) -> StageResult;
}

impl IsStageResult for StageResult {
    #[inline(always)]
    fn into_result(self) -> StageResult {
        self
    }
}

pub enum PlainKind {}
pub enum AsyncKind {}

impl Reply<PlainKind> for StageResult {
    type Handling = Returned;

    #[inline(always)]
    fn into_handling(self) -> Returned {
        Returned(self)
    }
}

#[diagnostic::do_not_recommend]
impl<F: Future> Reply<AsyncKind> for F {
    type Handling = Started<F>;

    #[inline(always)]
    fn into_handling(self) -> Started<F> {
        Started(self)
    }
}

pub struct Returned(StageResult);

impl Future for Returned {
    type Output = StageResult;

    fn poll(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<StageResult> {
        Poll::Ready(std::mem::replace(&mut self.0, Ok(())))
    }
}

impl Handling for Returned {
    const PLAIN: bool = true;

    #[inline(always)]
    fn now(self) -> StageResult {
        self.0
    }
}

#[pin_project]
pub struct Started<F>(#[pin] F);

impl<F: Future<Output: IsStageResult>> Future for Started<F> {
    type Output = StageResult;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<StageResult> {
        self.project().0.poll(cx).map(IsStageResult::into_result)
    }
}

impl<F: Future<Output: IsStageResult> + Send> Handling for Started<F> {
    const PLAIN: bool = false;

    fn now(self) -> StageResult {
        unreachable!("the runtime awaits a handler that is not plain")
    }
}

#[inline(always)]
pub fn handling<Kind, R: Reply<Kind>>(reply: R) -> R::Handling {
    reply.into_handling()
}

#[inline(always)]
pub fn is_plain<'a, S: 'a, T, H: Handling>(_: impl FnOnce(&'a mut S, usize, T) -> H) -> bool {
    H::PLAIN
}
