//! A merge and a zip as stages that an edit can put in the place of a join.

use teejoin::prelude::*;

use crate::ledger::Item;
use crate::signals::{Numbered, Watch};

#[derive(Stage)]
#[signal(Numbered, on_numbered)]
pub struct Funnel {
    #[input(on_item)]
    input: Group<Input<Item>>,
    #[output]
    out: Output<Item>,
    watch: Watch,
}

impl Funnel {
    pub fn new(inputs: usize, watch: Watch) -> Self {
        Self { input: Group::new(inputs), out: Output::default(), watch }
    }

    fn on_item(&mut self, _: usize, item: Item) -> StageResult {
        self.out.emit(item);
        Ok(())
    }

    fn on_numbered(&mut self, signal: &Numbered) -> StageResult {
        self.watch.signal(signal);
        Ok(())
    }
}

/// Unlike the stock `zip`, it can hand over the item that it holds.
#[derive(Stage)]
#[signal(Numbered, on_numbered)]
#[stage(on_start = advance, on_finish = drop_unpaired)]
pub struct Pair {
    #[input(on_left, on_end = finish)]
    left: Input<Item>,
    #[input(on_right, on_end = finish)]
    right: Input<Item>,
    #[output]
    out: Output<(Item, Item)>,
    #[context]
    cx: StageContext,
    waiting: [Option<Item>; 2],
    watch: Watch,
}

impl Pair {
    pub fn new(watch: Watch) -> Self {
        let (left, right, out, cx, waiting) = Default::default();
        Self { left, right, out, cx, waiting, watch }
    }

    pub fn hand_over(&mut self, new: &mut Self) {
        new.waiting = std::mem::take(&mut self.waiting);
    }

    fn on_left(&mut self, item: Item) -> StageResult {
        self.waiting[0] = Some(item);
        self.advance()
    }

    fn on_right(&mut self, item: Item) -> StageResult {
        self.waiting[1] = Some(item);
        self.advance()
    }

    fn advance(&mut self) -> StageResult {
        match &mut self.waiting {
            [Some(_), None] => self.left.pause(),
            [None, Some(_)] => self.right.pause(),
            [left, right] => {
                if let Some(pair) = left.take().zip(right.take()) {
                    self.out.emit(pair);
                }
                self.left.resume();
                self.right.resume();
            }
        }
        Ok(())
    }

    fn finish(&mut self) -> StageResult {
        self.cx.finish();
        Ok(())
    }

    fn drop_unpaired(&mut self) -> StageResult {
        let unpaired = std::mem::take(&mut self.waiting).into_iter().flatten();
        self.cx.count_dropped(unpaired.count() as u64);
        Ok(())
    }

    fn on_numbered(&mut self, signal: &Numbered) -> StageResult {
        self.watch.signal(signal);
        Ok(())
    }
}
