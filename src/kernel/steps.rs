//! A kernel as a line of steps on 32-bit floats, with no branch. A bool is 0 or 1.

use crate::script::ir::{Arithmetic, Comparison, Function};

/// The index of the step that gives a value.
pub(super) type Slot = usize;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Input {
    /// Red, green, blue or alpha; or, as 0, an array's value.
    Channel(usize),
    /// An element's index is its `X`, in one row.
    X,
    Y,
    Width,
    Height,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Step {
    Input(Input),
    Constant(f32),
    Arithmetic(Arithmetic, Slot, Slot),
    Compare(Comparison, Slot, Slot),
    /// One that takes one argument has it twice.
    Call(Function, Slot, Slot),
    /// The condition, and the values if it holds and if not.
    Select(Slot, Slot, Slot),
    /// To the nearest level of a channel.
    Quantize(Slot),
}

impl Step {
    pub fn is_an_operation(&self) -> bool {
        !matches!(self, Self::Input(_) | Self::Constant(_))
    }

    fn moved(self, to: impl Fn(Slot) -> Slot) -> Self {
        match self {
            Self::Input(_) | Self::Constant(_) => self,
            Self::Arithmetic(operator, a, b) => Self::Arithmetic(operator, to(a), to(b)),
            Self::Compare(how, a, b) => Self::Compare(how, to(a), to(b)),
            Self::Call(function, a, b) => Self::Call(function, to(a), to(b)),
            Self::Select(condition, a, b) => Self::Select(to(condition), to(a), to(b)),
            Self::Quantize(a) => Self::Quantize(to(a)),
        }
    }
}

/// What may give an image more channels than it had.
#[derive(Clone, Copy, Default)]
pub struct Written {
    pub(super) color: bool,
    pub(super) alpha: bool,
}

pub(super) struct Steps {
    pub all: Vec<Step>,
    /// One for an array, and four for an image.
    pub results: Vec<Slot>,
    pub written: Written,
}

impl Steps {
    pub fn is_of_pixels(&self) -> bool {
        self.results.len() > 1
    }

    pub fn then(&self, next: &Self) -> Self {
        let (mut all, mut slots) = (self.all.clone(), Vec::new());
        for step in &next.all {
            slots.push(match *step {
                Step::Input(Input::Channel(channel)) => self.results[channel],
                step => {
                    all.push(step.moved(|slot| slots[slot]));
                    all.len() - 1
                }
            });
        }
        let (a, b) = (self.written, next.written);
        let written = Written { color: a.color || b.color, alpha: a.alpha || b.alpha };
        Self { all, results: next.results.iter().map(|&slot| slots[slot]).collect(), written }
    }
}
