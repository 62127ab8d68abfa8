//! The stages behind every [`Merge`](super::Merge) strategy.

use std::fmt;

use crate::prelude::*;
use crate::stages::{at_least_one, checkpoints};
use crate::{Checkpoint, Hold};

/// The inputs of a merger, as a [strategy](super::Merge::from_fn) sees them.
///
/// They are numbered from 0. Each has an item waiting, has ended, or has yet to do either.
pub struct Inputs<T> {
    heads: Vec<Head<T>>,
}

enum Head<T> {
    Awaited,
    /// The input is paused, so its end comes only after the item has left.
    Item(T),
    Ended,
}

impl<T> Inputs<T> {
    /// How many there are, ended ones included.
    pub fn count(&self) -> usize {
        self.heads.len()
    }

    /// The item that waits at this input.
    pub fn peek(&self, index: usize) -> Option<&T> {
        if let Head::Item(item) = self.heads.get(index)? { Some(item) } else { None }
    }

    /// Whether this input has no item and will have no more.
    pub fn has_ended(&self, index: usize) -> bool {
        matches!(self.heads.get(index), None | Some(Head::Ended))
    }

    pub(super) fn any_is_awaited(&self) -> bool {
        self.heads.iter().any(|head| matches!(head, Head::Awaited))
    }

    /// The items that wait, each with its input.
    pub(super) fn items(&self) -> impl Iterator<Item = (usize, &T)> {
        (0..self.count()).filter_map(|index| Some((index, self.peek(index)?)))
    }

    fn take(&mut self, index: usize) -> Option<T> {
        self.peek(index)?;
        let head = std::mem::replace(&mut self.heads[index], Head::Awaited);
        if let Head::Item(item) = head { Some(item) } else { None }
    }
}

impl<T> fmt::Debug for Inputs<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inputs").field("count", &self.count()).finish_non_exhaustive()
    }
}

pub(super) type Choose<T> = Box<dyn FnMut(&Inputs<T>) -> Option<usize> + Send>;

/// Keeps one item of each input, and emits the one that its strategy chooses.
#[derive(Stage)]
#[stage(on_validate = validate, on_checkpoint = let_pass, on_close = close)]
struct Choosing<T> {
    #[input(on_item, on_end = on_end)]
    input: Group<Input<T>>,
    #[output]
    out: Output<T>,
    #[context]
    cx: StageContext,
    waiting: Inputs<T>,
    /// One for each item that waits, so a watermark trails only behind those that came before it.
    holds: Vec<Option<Hold>>,
    choose: Choose<T>,
}

impl<T: Send + 'static> Choosing<T> {
    fn validate(&mut self) -> StageResult {
        at_least_one("inputs", self.input.len())
    }

    fn on_item(&mut self, index: usize, item: T) -> StageResult {
        self.advance(index, Head::Item(item))?;
        if self.waiting.peek(index).is_some() {
            self.input[index].pause();
            self.holds[index] = Some(self.cx.hold());
        }
        Ok(())
    }

    fn on_end(&mut self, index: usize) -> StageResult {
        self.advance(index, Head::Ended)
    }

    /// Its errors are fatal, because skipping one would leave the stage waiting for ever.
    fn advance(&mut self, index: usize, head: Head<T>) -> StageResult {
        self.waiting.heads.resize_with(self.input.len(), || Head::Awaited);
        self.holds.resize_with(self.input.len(), || None);
        self.waiting.heads[index] = head;
        while self.waiting.items().next().is_some() {
            match (self.choose)(&self.waiting) {
                Some(chosen) => self.emit_from(chosen)?,
                None if self.waiting.any_is_awaited() => break,
                None => {
                    let why =
                        "the strategy chose to wait, but every input has an item or has ended";
                    return Err(StageError::fatal(why));
                }
            }
        }
        Ok(())
    }

    fn emit_from(&mut self, index: usize) -> StageResult {
        let empty = || format!("the strategy chose input {index}, which has no item");
        self.out.emit(self.waiting.take(index).ok_or_else(|| StageError::fatal(empty()))?);
        self.holds[index] = None;
        self.input[index].resume();
        Ok(())
    }

    /// A waiting item pauses its input, so it is not one that the checkpoint covers.
    fn let_pass(&mut self, _: &mut Checkpoint) -> StageResult {
        self.holds.fill_with(|| None);
        Ok(())
    }

    fn close(&mut self) -> StageResult {
        self.cx.give_back((0..self.waiting.count()).filter_map(|index| self.waiting.take(index)));
        Ok(())
    }
}

pub(super) fn choosing<T: Send + 'static>(
    p: &Pipeline,
    kind: &str,
    inputs: usize,
    choose: Choose<T>,
) -> (Vec<Target<T>>, Flow<T>) {
    let (out, cx, holds) = Default::default();
    let (input, waiting) = (Group::new(inputs), Inputs { heads: Vec::new() });
    let ports = p.add_unnamed(kind, Choosing { input, out, cx, waiting, holds, choose });
    checkpoints::on_one_input_only(&ports);
    (ports.input, ports.out)
}

/// Declares a stage that leaves the choice to the runtime, and the function that adds it. It keeps
/// no item and takes whole chunks. The attribute of its inputs says who goes first.
macro_rules! passing {
    ($add:ident, $stage:ident, $reuses:literal, $($option:ident)?) => {
        #[derive(Stage)]
        #[stage(on_validate = validate)]
        struct $stage<T> {
            #[input(on_item $(, $option)?)]
            input: Group<Input<T>>,
            #[output]
            out: Output<T>,
        }

        impl<T> $stage<T> {
            fn validate(&mut self) -> StageResult {
                at_least_one("inputs", self.input.len())
            }

            fn on_item(&mut self, _: usize, item: T) -> StageResult {
                self.out.emit(item);
                Ok(())
            }
        }

        pub(super) fn $add<T: Send + 'static>(
            p: &Pipeline,
            kind: &str,
            inputs: usize,
        ) -> (Vec<Target<T>>, Flow<T>) {
            let stage = $stage { input: Group::new(inputs), out: Output::default() };
            let ports = p.add_unnamed(kind, stage);
            if $reuses {
                ports.stage_ref().reuse_inputs();
            }
            (ports.input, ports.out)
        }
    };
}

passing!(fair, Fair, true,);
passing!(by_priority, ByPriority, false, priority);
