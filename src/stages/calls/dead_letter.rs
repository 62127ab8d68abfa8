//! What becomes of a call that has failed for good.

use std::error::Error;
use std::sync::Arc;

use crate::extend::DropNotices;
use crate::prelude::*;

/// An input whose call failed for good, and why. See
/// [`Calls::dead_letters`](super::Calls::dead_letters).
#[derive(Clone, Debug)]
pub struct DeadLetter<T> {
    input: T,
    cause: Arc<dyn Error + Send + Sync>,
    attempts: u32,
}

impl<T> DeadLetter<T> {
    pub(crate) fn new(input: T, cause: Box<dyn Error + Send + Sync>, attempts: u32) -> Self {
        Self { input, cause: cause.into(), attempts }
    }

    /// The item as it was before the first attempt.
    pub fn input(&self) -> &T {
        &self.input
    }

    /// The error of the last attempt, or the text of its panic.
    pub fn cause(&self) -> &(dyn Error + Send + Sync + 'static) {
        &*self.cause
    }

    /// How many attempts were made.
    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    /// Takes the item out, to store it or to try it elsewhere.
    pub fn into_input(self) -> T {
        self.input
    }
}

/// How the attempts on one item ended.
pub(super) enum Verdict<T, U> {
    Done(U),
    Dead(DeadLetter<T>),
    Failed(StageError, DropNotices),
}

/// A stage of its own because an error policy covers only item handlers, and the stage that makes
/// the calls takes the last results in `before_signal` and `on_finish`.
#[derive(Stage)]
struct Settle<T, U> {
    #[input(on_verdict)]
    input: Input<Verdict<T, U>>,
    #[output]
    out: Output<U>,
    #[output(optional)]
    dead_letters: Output<DeadLetter<T>>,
}

impl<T, U> Settle<T, U> {
    fn on_verdict(&mut self, verdict: Verdict<T, U>) -> StageResult {
        match verdict {
            Verdict::Done(result) => self.out.emit(result),
            Verdict::Dead(letter) => self.dead_letters.emit(letter),
            Verdict::Failed(error, _notices) => return Err(error),
        }
        Ok(())
    }
}

/// Adds a stage, named for its `kind`, that sends each verdict its way.
pub(super) fn settle<T: Send + 'static, U: Send + 'static>(
    verdicts: Flow<Verdict<T, U>>,
    kind: &str,
    target: Option<Target<DeadLetter<T>>>,
) -> Flow<U> {
    let (input, out, dead_letters) = Default::default();
    let ports = verdicts.pipeline().add_unnamed(kind, Settle { input, out, dead_letters });
    verdicts.to(ports.input);
    if let Some(target) = target {
        ports.dead_letters.to(target);
    }
    ports.out
}
