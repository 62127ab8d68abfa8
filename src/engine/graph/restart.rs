//! A stage that is made anew when it fails.

use std::fmt;
use std::time::Duration;

use super::Restarter;
use super::{Composite, Pipeline, Stage};
use crate::engine::error::{Error, Fault};
use crate::engine::stage::{RestartBudget, Retry};

/// A stage that is made anew from its factory when a handler fails or panics. It is added like the
/// stage itself.
///
/// The failed stage gets its `on_close`, and its state and the item in hand are lost. After the
/// backoff a new one starts on the same pipes and address, with the items and messages still queued.
/// The run fails once the attempts are used up, counted over the whole run unless it says
/// [`within`](Self::within); on a [fatal](crate::StageError::fatal) error; and on an error in
/// `on_finish`. Every stage that the factory makes must have the same ports.
///
/// ```
/// use teejoin::prelude::*;
/// use teejoin::{Restart, Retry};
///
/// #[derive(Stage, Default)]
/// struct Invert {
///     #[input(on_number)]
///     numbers: Input<u32>,
///     #[output]
///     out: Output<u32>,
/// }
///
/// impl Invert {
///     fn on_number(&mut self, n: u32) -> StageResult {
///         self.out.emit(12_u32.checked_div(n).ok_or("zero")?);
///         Ok(())
///     }
/// }
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), teejoin::Error> {
/// let p = Pipeline::new();
/// let invert = Restart::new(Retry::attempts(3), Invert::default);
/// let results = p.iter([3, 0, 4]).through("invert", invert).collect::<Vec<_>>();
/// assert_eq!(p.run().await?.stage("invert").unwrap().restarts(), 1);
/// assert_eq!(results.get()?, [4, 3]);
/// # Ok(()) }
/// ```
pub struct Restart<S> {
    budget: RestartBudget,
    notice: Option<Box<dyn FnOnce(Error) + Send>>,
    factory: Box<dyn FnMut() -> S + Send>,
}

impl<S: Stage> Restart<S> {
    /// `factory` makes the first stage, and each later one.
    pub fn new(retry: Retry, factory: impl FnMut() -> S + Send + 'static) -> Self {
        Self { budget: RestartBudget::new(retry), notice: None, factory: Box::new(factory) }
    }

    /// Counts only the failures of the last `span` against the attempts.
    #[must_use]
    pub fn within(mut self, span: Duration) -> Self {
        self.budget.span = Some(span);
        self
    }

    /// When the attempts are used up, stops only this stage, and gives `notice` the cause. The items
    /// and messages that were queued for it [come with that](Error::take_undelivered).
    ///
    /// To its neighbours it has finished early. A job with an end then replaces no file.
    /// `Retry::attempts(1)` stops it at the first failure.
    #[must_use]
    pub fn or_stop(self, notice: impl FnOnce(Error) + Send + 'static) -> Self {
        Self { notice: Some(Box::new(notice)), ..self }
    }
}

impl<S: Stage> Composite for Restart<S> {
    type Ports = <S as Stage>::Ports;

    fn build(self, p: &Pipeline) -> Self::Ports {
        p.add_unnamed("stage", self)
    }

    fn __add(self, p: &Pipeline, name: &str) -> Self::Ports {
        let Self { budget, notice, mut factory } = self;
        if let Err(message) = budget.validate() {
            let mut draft = p.draft.lock();
            let fault = Fault::of_stage(&format!("{}{name}", draft.scope), message);
            draft.faults.push(fault);
        }
        let first = factory();
        let restarter =
            Restarter { budget, notice, factory: Box::new(move || Box::new(factory())) };
        super::stage::add(first, Some(restarter), p, name)
    }
}

impl<S> fmt::Debug for Restart<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Restart").field("retry", &self.budget.retry).finish_non_exhaustive()
    }
}
