//! The stage that starts a call for each item, up to a limit, and sends the results.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::Slots;
use super::in_flight::{InFlight, Ticket};
use crate::extend::{HashMap, HashState};
use crate::prelude::*;
use crate::stages::unless;

const WARN_EVERY: Duration = Duration::from_secs(60);

/// The order in which results leave.
pub(crate) enum Order<T> {
    Input,
    Completion,
    /// The calls keep the limit themselves, by taking a slot. Two keys with one hash would only
    /// take turns, so the keys themselves are not kept.
    PerKey(Arc<Slots>, Box<dyn FnMut(&T) -> u64 + Send>),
}

impl<T> Order<T> {
    pub(crate) fn per_key<K: Hash>(
        slots: Arc<Slots>,
        mut key: impl FnMut(&T) -> K + Send + 'static,
    ) -> Self {
        let hasher = HashState::default();
        Self::PerKey(slots, Box::new(move |item| hasher.hash_one(key(item))))
    }

    pub(super) fn slots(&self) -> Option<Arc<Slots>> {
        if let Self::PerKey(slots, _) = self { Some(Arc::clone(slots)) } else { None }
    }
}

#[derive(Stage)]
#[stage(on_validate = validate, on_start = start)]
#[stage(before_signal = drain, on_finish = drain)]
#[stage(on_close = close, checkpoints = holds)]
struct Overlap<T, U, C, F>
where
    U: Send + 'static,
    C: Future<Output = U> + Send + 'static,
    F: FnMut(&StageContext, T) -> C,
{
    #[input(on_item)]
    input: Input<T>,
    #[feed(on_result, inner)]
    results: Feed<(U, Ticket)>,
    #[output]
    out: Output<U>,
    #[context]
    cx: StageContext,
    calls: InFlight<C>,
    /// For each key with a call in flight, the items that wait for it.
    waiting: HashMap<u64, VecDeque<(T, Ticket)>>,
    /// Items taken whose results have not been sent.
    owed: usize,
    warned: Option<Instant>,
    limit: usize,
    order: Order<T>,
    begin: F,
}

impl<T, U, C, F> Overlap<T, U, C, F>
where
    T: Send + 'static,
    U: Send + 'static,
    C: Future<Output = U> + Send + 'static,
    F: FnMut(&StageContext, T) -> C,
{
    fn validate(&mut self) -> StageResult {
        crate::stages::at_least_one("limit", self.limit)
    }

    fn start(&mut self) -> StageResult {
        self.results = Feed::stream(self.calls.start(&self.cx, self.limit));
        Ok(())
    }

    fn on_item(&mut self, item: T) -> StageResult {
        self.owed += 1;
        let key = if let Order::PerKey(_, key) = &mut self.order { Some(key(&item)) } else { None };
        let ticket = Ticket { _hold: self.cx.hold(), key };
        match key.map(|key| self.waiting.entry(key)) {
            Some(Entry::Occupied(busy)) => busy.into_mut().push_back((item, ticket)),
            Some(Entry::Vacant(free)) => {
                free.insert(VecDeque::new());
                self.call(item, ticket);
            }
            None => self.call(item, ticket),
        }
        let backlog = if key.is_some() { self.input.capacity().max(self.limit) } else { 0 };
        if self.owed >= self.limit.saturating_add(backlog) {
            self.input.pause();
            self.warn_if_keys_hold_up_others();
        }
        Ok(())
    }

    fn warn_if_keys_hold_up_others(&mut self) {
        let Order::PerKey(slots, _) = &self.order else { return };
        let keys = self.waiting.len();
        let has_free_slots = keys.saturating_sub(slots.resting()) < self.limit;
        if has_free_slots && self.warned.is_none_or(|warned| warned.elapsed() >= WARN_EVERY) {
            self.warned = Some(Instant::now());
            let most_of_one_key = self.waiting.values().map(|behind| behind.len() + 1).max();
            tracing::warn!(
                stage = %self.cx.name(),
                items = self.owed,
                keys,
                most_of_one_key,
                "too many items wait for their keys, so all keys wait; \
                 raise the `capacity` of its input to let more wait"
            );
        }
    }

    fn call(&mut self, item: T, ticket: Ticket) {
        self.calls.push((self.begin)(&self.cx, item), ticket);
    }

    fn on_result(&mut self, (result, ticket): (U, Ticket)) -> StageResult {
        self.out.emit(result);
        self.owed -= 1;
        self.input.resume();
        if let Some(key) = ticket.key {
            match self.waiting.get_mut(&key).and_then(VecDeque::pop_front) {
                Some((item, ticket)) => self.call(item, ticket),
                None => drop(self.waiting.remove(&key)),
            }
        }
        Ok(())
    }

    async fn drain(&mut self) -> StageResult {
        while self.owed > 0 {
            self.out.ready().await;
            let next = unless(self.out.closed(), self.results.recv()).await;
            let Some(result) = next.flatten() else { break };
            self.on_result(result)?;
        }
        // Any still owed have no reader, so the stage is about to stop and cancel them.
        Ok(())
    }

    fn close(&mut self) -> StageResult {
        let waiting = self.waiting.values_mut().flat_map(std::mem::take);
        let waiting: Vec<_> = waiting.map(|(item, _)| item).collect();
        self.cx.count_undelivered((self.owed - waiting.len()) as u64);
        self.cx.give_back(waiting);
        Ok(())
    }
}

impl<T: Send + 'static> Flow<T> {
    /// Adds a stage, named for its `kind`, that sends the results of the calls that `begin` makes.
    pub(crate) fn overlap<U: Send + 'static, C: Future<Output = U> + Send + 'static>(
        self,
        kind: &str,
        limit: usize,
        order: Order<T>,
        begin: impl FnMut(&StageContext, T) -> C + Send + 'static,
    ) -> Flow<U> {
        let calls = InFlight::new(matches!(order, Order::Input));
        let (input, results, out, cx, waiting, owed, warned) = Default::default();
        let stage =
            Overlap { input, results, out, cx, calls, waiting, owed, warned, limit, order, begin };
        self.then(kind, stage)
    }
}
