//! What becomes of a call that has failed for good.

use crate::DeadLetter;
use crate::extend::DropNotices;
use crate::prelude::*;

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
