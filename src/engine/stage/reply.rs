//! Tells a plain handler from an async one by what it returns. Not public API.
#![allow(missing_docs)]

use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project::pin_project;

use crate::engine::error::StageResult;

/// A handler call of either kind.
#[diagnostic::on_unimplemented(
    message = "this handler must return `StageResult<{T}>`",
    label = "its attribute calls for that type"
)]
pub trait Handling<T = ()>: Future<Output = StageResult<T>> + Send {
    const PLAIN: bool;

    /// The result of a plain handler.
    fn now(self) -> StageResult<T>;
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
    type Value;

    fn into_result(self) -> StageResult<Self::Value>;
}

#[diagnostic::do_not_recommend]
impl<T> IsStageResult for StageResult<T> {
    type Value = T;

    #[inline(always)]
    fn into_result(self) -> Self {
        self
    }
}

pub enum PlainKind {}
pub enum AsyncKind {}

#[diagnostic::do_not_recommend]
impl<T> Reply<PlainKind> for StageResult<T> {
    type Handling = Returned<T>;

    #[inline(always)]
    fn into_handling(self) -> Returned<T> {
        Returned(Some(self))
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

pub struct Returned<T>(Option<StageResult<T>>);

impl<T> Unpin for Returned<T> {}

impl<T> Future for Returned<T> {
    type Output = StageResult<T>;

    fn poll(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<StageResult<T>> {
        self.0.take().map_or(Poll::Pending, Poll::Ready)
    }
}

#[diagnostic::do_not_recommend]
impl<T: Send> Handling<T> for Returned<T> {
    const PLAIN: bool = true;

    #[inline(always)]
    fn now(self) -> StageResult<T> {
        self.0.expect("a plain handler's result is taken once")
    }
}

#[pin_project]
pub struct Started<F>(#[pin] F);

impl<F: Future<Output: IsStageResult>> Future for Started<F> {
    type Output = StageResult<<F::Output as IsStageResult>::Value>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.project().0.poll(cx).map(IsStageResult::into_result)
    }
}

impl<T, F: Future<Output: IsStageResult<Value = T>> + Send> Handling<T> for Started<F> {
    const PLAIN: bool = false;

    fn now(self) -> StageResult<T> {
        unreachable!("the runtime awaits a handler that is not plain")
    }
}

#[inline(always)]
pub fn handling<Kind, R: Reply<Kind>>(reply: R) -> R::Handling {
    reply.into_handling()
}

#[inline(always)]
pub fn is_plain<'a, S: 'a, A, T, R, H: Handling<R>>(_: impl FnOnce(&'a mut S, A, T) -> H) -> bool {
    H::PLAIN
}

/// Hands a signal to a handler that takes it as `A`. Were this a trait of `A`, the compiler would advise
/// a `&` in the attribute.
#[diagnostic::on_unimplemented(
    message = "the handler of this signal must take `&{S}`, not `{A}`",
    label = "every stage sees the same signal, so declare this handler with `&{S}`"
)]
pub trait SignalArgument<'a, S, A> {
    fn of(signal: &'a S) -> A;
}

#[diagnostic::do_not_recommend]
impl<'a, S> SignalArgument<'a, S, &'a S> for PlainKind {
    #[inline(always)]
    fn of(signal: &'a S) -> &'a S {
        signal
    }
}

/// A second impl keeps `A` from being inferred before the handler has been looked at.
#[diagnostic::do_not_recommend]
impl<'a, S> SignalArgument<'a, S, (PlainKind,)> for PlainKind {
    fn of(_: &'a S) -> (PlainKind,) {
        unreachable!("no handler takes this")
    }
}

#[inline(always)]
pub fn lend_signal<'a, S, A>(signal: &'a S) -> A
where
    PlainKind: SignalArgument<'a, S, A>,
{
    PlainKind::of(signal)
}
