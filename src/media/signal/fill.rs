//! Filling missing values.

use super::{between, holds_values};
use crate::prelude::*;

/// What takes the place of a missing value.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Fill {
    /// The last value before it, if there is one.
    Previous,
    /// This value.
    Constant(f64),
    /// A point on the line between the values on both sides, for which it waits.
    #[non_exhaustive]
    Linear {
        /// The most values in a row that wait. A longer gap stays missing, as do those at the ends.
        max_gap: usize,
    },
}

impl Fill {
    /// [`Linear`](Self::Linear), across gaps of up to `max_gap` values.
    pub fn linear(max_gap: usize) -> Self {
        Self::Linear { max_gap }
    }
}

/// Fills the values of one series, each of which comes with a `T`.
#[derive(Clone)]
pub(crate) struct Filler<T> {
    fill: Fill,
    /// NaN while there is nothing to fill from.
    pub previous: f64,
    pub waiting: Vec<T>,
}

impl<T> Filler<T> {
    pub fn new(fill: Fill) -> Self {
        Self { fill, previous: f64::NAN, waiting: Vec::new() }
    }

    pub fn push(&mut self, item: T, value: f64, mut emit: impl FnMut(T, f64)) {
        if value.is_finite() {
            let steps = (self.waiting.len() + 1) as f64;
            for (at, waiting) in self.waiting.drain(..).enumerate() {
                emit(waiting, between(self.previous, value, (at + 1) as f64 / steps));
            }
            self.previous = value;
            return emit(item, value);
        }
        match self.fill {
            Fill::Previous => emit(item, self.previous),
            Fill::Constant(constant) => emit(item, constant),
            Fill::Linear { max_gap } => {
                self.waiting.push(item);
                if self.previous.is_nan() || self.waiting.len() > max_gap {
                    self.give_up(emit);
                }
            }
        }
    }

    pub fn waiting(&self) -> u64 {
        self.waiting.len() as u64
    }

    /// Sends what waits as missing.
    pub fn give_up(&mut self, mut emit: impl FnMut(T, f64)) {
        self.previous = f64::NAN;
        self.waiting.drain(..).for_each(|item| emit(item, f64::NAN));
    }
}

#[derive(Stage)]
#[stage(on_finish = finish, on_close = close, checkpoints = holds)]
struct FillMissing {
    #[input(on_value)]
    input: Input<f64>,
    #[output]
    out: Output<f64>,
    #[context]
    cx: StageContext,
    filler: Filler<()>,
}

impl FillMissing {
    fn on_value(&mut self, value: f64) -> StageResult {
        self.filler.push((), value, |(), value| self.out.emit(value));
        Ok(())
    }

    fn close(&mut self) -> StageResult {
        self.cx.count_undelivered(self.filler.waiting());
        Ok(())
    }

    fn finish(&mut self) -> StageResult {
        self.filler.give_up(|(), value| self.out.emit(value));
        Ok(())
    }
}

impl Flow<f64> {
    /// Replaces each value that is not finite. One that cannot be filled leaves as NaN.
    ///
    /// [`Fill::Linear`] holds values, so checkpoints cannot pass it.
    pub fn fill_missing(self, fill: Fill) -> Flow<f64> {
        let (input, out, cx) = Default::default();
        let filled =
            self.then("fill_missing", FillMissing { input, out, cx, filler: Filler::new(fill) });
        if let Fill::Linear { .. } = fill {
            holds_values(&filled);
        }
        filled
    }
}
