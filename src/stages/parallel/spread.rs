//! The two ends of replicas that keep no order among themselves.

use std::sync::Arc;

use crate::prelude::*;
use crate::stages::at_least_one;

pub(super) type KeyHash<T> = Arc<dyn Fn(&T) -> u64 + Send + Sync>;

/// Sends each item to the replica with the fewest waiting.
#[derive(Stage)]
#[stage(on_validate = validate)]
pub(super) struct Balance<T> {
    #[input(on_item)]
    input: Input<T>,
    #[output(any)]
    out: Group<Output<T>>,
    last: usize,
}

impl<T> Balance<T> {
    pub fn new(count: usize) -> Self {
        Self { input: Input::default(), out: Group::new(count), last: 0 }
    }

    fn validate(&mut self) -> StageResult {
        at_least_one("replicas", self.out.len())
    }

    fn on_item(&mut self, item: T) -> StageResult {
        // Starting past the last choice shares the items out when all replicas are idle.
        let count = self.out.len();
        let in_turn = (1..=count).map(|step| (self.last + step) % count);
        let load = |out: &Output<T>| (out.is_closed(), !out.has_room(), out.backlog());
        if let Some(lightest) = in_turn.min_by_key(|&index| load(&self.out[index])) {
            self.last = lightest;
            self.out[lightest].emit(item);
        }
        Ok(())
    }
}

#[derive(Stage)]
#[stage(on_validate = validate)]
pub(super) struct Shard<T> {
    #[input(on_item)]
    input: Input<T>,
    #[output]
    out: Group<Output<T>>,
    hash: KeyHash<T>,
}

impl<T> Shard<T> {
    pub fn new(count: usize, hash: KeyHash<T>) -> Self {
        Self { input: Input::default(), out: Group::new(count), hash }
    }

    fn validate(&mut self) -> StageResult {
        at_least_one("replicas", self.out.len())
    }

    fn on_item(&mut self, item: T) -> StageResult {
        let index = (self.hash)(&item).checked_rem(self.out.len() as u64).ok_or("no replicas")?;
        self.out[index as usize].emit(item);
        Ok(())
    }
}

#[derive(Stage)]
pub(super) struct Gather<T> {
    #[input(on_item)]
    input: Group<Input<T>>,
    #[output]
    out: Output<T>,
}

impl<T> Gather<T> {
    pub fn new(count: usize) -> Self {
        Self { input: Group::new(count), out: Output::default() }
    }

    fn on_item(&mut self, _: usize, item: T) -> StageResult {
        self.out.emit(item);
        Ok(())
    }
}
