//! Replicas whose results keep the order of their items.
//!
//! The replicas take numbered *turns*, in a circle. Inside a replica the bounds of a turn travel as
//! signals, so its stages see plain items and may send any number of results for each.

use std::sync::Arc;

use crate::prelude::*;
use crate::stages::at_least_one;

const LONGEST_TURN: usize = 32;

/// `Begin` and `End` are markers, which the metrics leave out.
pub(crate) enum Turn<T> {
    Begin(u64),
    Item(T),
    End(u64),
}

#[derive(Stage)]
#[stage(on_validate = validate, before_signal = end_turn, on_finish = end_turn)]
#[stage(checkpoints = holds)]
pub(super) struct Deal<T> {
    #[input(on_item)]
    input: Input<T>,
    #[output]
    out: Group<Output<Turn<T>>>,
    turn: u64,
    /// How many more items the turn takes. 0 between turns.
    left: usize,
}

impl<T> Deal<T> {
    pub fn new(count: usize) -> Self {
        Self { input: Input::default(), out: Group::new(count), turn: 0, left: 0 }
    }

    fn validate(&mut self) -> StageResult {
        at_least_one("replicas", self.out.len())
    }

    fn current(&mut self) -> &mut Output<Turn<T>> {
        let index = self.turn % self.out.len() as u64;
        &mut self.out[index as usize]
    }

    fn on_item(&mut self, item: T) -> StageResult {
        if self.left == 0 {
            for _ in 0..self.out.len() {
                self.turn += u64::from(self.current().is_closed());
            }
            // A turn takes only items that are here already, and leaves some for every replica.
            self.left = (self.input.backlog() / (4 * self.out.len())).clamp(1, LONGEST_TURN);
            let turn = self.turn;
            self.current().emit(Turn::Begin(turn));
        }
        self.current().emit_tallied(Turn::Item(item));
        if self.left == 1 {
            return self.end_turn();
        }
        self.left -= 1;
        Ok(())
    }

    fn end_turn(&mut self) -> StageResult {
        if std::mem::take(&mut self.left) > 0 {
            let turn = self.turn;
            self.current().emit(Turn::End(turn));
            self.turn += 1;
        }
        Ok(())
    }
}

/// The start or the end of a turn.
struct Bound {
    /// Tells this replica's bounds from those of an ordered set around it.
    replica: Arc<()>,
    turn: u64,
    begins: bool,
}

impl Signal for Bound {}

#[derive(Stage)]
#[stage(on_open = open)]
struct Enter<T> {
    #[input(on_turn)]
    input: Input<Turn<T>>,
    #[output]
    out: Output<T>,
    #[context]
    cx: StageContext,
    replica: Arc<()>,
}

impl<T> Enter<T> {
    /// A replica that a `take` has cut in two has no more turns, though a source in it may go on.
    fn open(&mut self) -> StageResult {
        let replica = Arc::clone(&self.replica);
        self.cx.set_farewell(Bound { replica, turn: u64::MAX, begins: false });
        Ok(())
    }

    fn on_turn(&mut self, turn: Turn<T>) -> StageResult {
        let bound = |turn, begins| Bound { replica: Arc::clone(&self.replica), turn, begins };
        match turn {
            Turn::Begin(turn) => self.cx.raise(bound(turn, true)),
            Turn::Item(item) => {
                self.input.tally_item();
                self.out.emit(item);
            }
            Turn::End(turn) => self.cx.raise(bound(turn, false)),
        }
        Ok(())
    }
}

#[derive(Stage)]
#[signal(Bound, on_bound)]
struct Leave<T> {
    #[input(on_item)]
    input: Input<T>,
    #[output]
    out: Output<Turn<T>>,
    #[context]
    cx: StageContext,
    replica: Arc<()>,
}

impl<T> Leave<T> {
    fn on_item(&mut self, item: T) -> StageResult {
        self.out.emit_tallied(Turn::Item(item));
        Ok(())
    }

    fn on_bound(&mut self, bound: &Bound) -> StageResult {
        if Arc::ptr_eq(&bound.replica, &self.replica) {
            self.out.emit(if bound.begins {
                Turn::Begin(bound.turn)
            } else {
                Turn::End(bound.turn)
            });
            self.cx.absorb_signal();
        }
        Ok(())
    }
}

/// Puts the stages that `build` adds between those that unwrap and wrap the turns.
pub(super) fn around<T: Send + 'static, U: Send + 'static>(
    turns: Flow<Turn<T>>,
    build: impl FnOnce(Flow<T>) -> Flow<U>,
) -> Flow<Turn<U>> {
    let (input, out, cx, replica): (_, _, _, Arc<()>) = Default::default();
    let enter = Enter { input, out, cx, replica: Arc::clone(&replica) };
    let items = turns.with_markers().then("enter", enter);
    let (input, out, cx) = Default::default();
    build(items).then("leave", Leave { input, out, cx, replica }).with_markers()
}

/// A lane is paused from the start of a turn until that turn is due. What a replica sends between
/// turns, from a timer or for a signal, passes at once.
#[derive(Stage)]
pub(super) struct Reorder<T> {
    #[input(on_turn, on_end = on_lane_end)]
    input: Group<Input<Turn<T>>>,
    #[output]
    out: Output<T>,
    /// The first turn that each lane has not finished. A bound can be lost with a stage that an edit
    /// aborts, so any later one counts for it.
    unfinished: Vec<u64>,
}

impl<T> Reorder<T> {
    pub fn new(count: usize) -> Self {
        let unfinished = (0..count as u64).collect();
        Self { input: Group::new(count), out: Output::default(), unfinished }
    }

    fn on_turn(&mut self, lane: usize, turn: Turn<T>) -> StageResult {
        match turn {
            Turn::Begin(turn) => {
                if turn >= self.unfinished[lane] && self.skip_to(lane, turn) != lane {
                    self.input[lane].pause();
                }
            }
            Turn::Item(item) => {
                self.input[lane].tally_item();
                self.out.emit(item);
            }
            Turn::End(turn) => {
                _ = self.skip_to(lane, turn.saturating_add(self.unfinished.len() as u64))
            }
        }
        Ok(())
    }

    fn on_lane_end(&mut self, lane: usize) -> StageResult {
        self.skip_to(lane, u64::MAX);
        Ok(())
    }

    /// Notes that `lane` is done with its turns before `turn`. Opens the due lane, and returns it.
    fn skip_to(&mut self, lane: usize, turn: u64) -> usize {
        self.unfinished[lane] = turn.max(self.unfinished[lane]);
        let lanes = 0..self.unfinished.len();
        let due = lanes.min_by_key(|&lane| self.unfinished[lane]).unwrap_or(lane);
        self.input[due].resume();
        due
    }
}
