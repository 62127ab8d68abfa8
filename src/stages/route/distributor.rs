//! The stage behind every [`Distribute`](super::Distribute) strategy.

use std::fmt;

use crate::prelude::*;
use crate::stages::at_least_one;

/// The outputs of a distributor, as a [strategy](super::Distribute::from_fn) sees them for one item.
///
/// They are numbered from 0. There is always at least one.
pub struct Outputs<'a, T> {
    ports: &'a mut [Output<T>],
    emitted: bool,
}

impl<T> Outputs<'_, T> {
    /// How many there are, closed ones included.
    pub fn count(&self) -> usize {
        self.ports.len()
    }

    /// Whether something still reads this output.
    pub fn is_open(&self, index: usize) -> bool {
        self.ports.get(index).is_some_and(|port| !port.is_closed())
    }

    pub(super) fn is_free(&self, index: usize) -> bool {
        self.is_open(index) && self.ports[index].has_room()
    }

    /// Sends an item to one output. A closed output discards and counts it.
    ///
    /// # Errors
    ///
    /// Fails if there is no such output.
    #[inline]
    pub fn emit(&mut self, index: usize, item: T) -> StageResult {
        let count = self.count();
        let missing = || format!("the strategy chose output {index}, but there are only {count}");
        self.ports.get_mut(index).ok_or_else(missing)?.emit(item);
        self.emitted = true;
        Ok(())
    }
}

impl<T> fmt::Debug for Outputs<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.ports.iter()).finish()
    }
}

pub(super) trait Strategy<T>:
    FnMut(T, &mut Outputs<'_, T>) -> StageResult + Send + 'static
{
    #[inline]
    fn route(&mut self, item: T, ports: &mut [Output<T>], cx: &StageContext) -> StageResult {
        let mut outputs = Outputs { ports, emitted: false };
        if outputs.count() > 0 {
            self(item, &mut outputs)?;
        }
        if !outputs.emitted {
            cx.count_dropped(1);
        }
        Ok(())
    }
}

impl<T, F: FnMut(T, &mut Outputs<'_, T>) -> StageResult + Send + 'static> Strategy<T> for F {}

/// Declares the stage and the function that adds it. When a stage takes an item is fixed by the
/// attribute of its outputs, so each way needs a type of its own.
macro_rules! distributor {
    ($add:ident, $stage:ident, #[$($output:tt)*]) => {
        #[derive(Stage)]
        #[stage(on_validate = validate)]
        struct $stage<T, S: Strategy<T>> {
            #[input(on_item)]
            input: Input<T>,
            #[$($output)*]
            out: Group<Output<T>>,
            #[context]
            cx: StageContext,
            strategy: S,
        }

        impl<T, S: Strategy<T>> $stage<T, S> {
            fn validate(&mut self) -> StageResult {
                at_least_one("outputs", self.out.len())
            }

            fn on_item(&mut self, item: T) -> StageResult {
                self.strategy.route(item, &mut self.out, &self.cx)
            }
        }

        pub(super) fn $add<T: Send + 'static>(
            flow: Flow<T>,
            kind: &str,
            outputs: usize,
            strategy: impl Strategy<T>,
        ) -> Vec<Flow<T>> {
            let (input, cx) = Default::default();
            let stage = $stage { input, out: Group::new(outputs), cx, strategy };
            let ports = flow.pipeline().add_unnamed(kind, stage);
            flow.to(ports.input);
            ports.out
        }
    };
}

distributor!(while_all_have_room, AllHaveRoom, #[output]);
distributor!(while_any_has_room, AnyHasRoom, #[output(any)]);
