//! The items that a join keeps for partners still to come.

#[cfg(feature = "serde")]
use std::collections::BTreeMap;
use std::hash::Hash;

#[cfg(feature = "serde")]
use serde::{Deserialize, Serialize, de::DeserializeOwned};

#[cfg(feature = "serde")]
use crate::stages::checkpoints::StateCodec;
use crate::stages::window::time::{EARLIEST, Time};
use crate::stages::window::timer_queue::{TimerId, TimerQueue};
#[cfg(feature = "serde")]
use crate::{Checkpoint, SavedState, StageResult};
use crate::{Output, StateMap};

#[cfg_attr(feature = "serde", derive(Serialize, Deserialize))]
pub(super) struct Kept<T> {
    pub item: T,
    paired: bool,
}

type Items<T> = super::items::Items<Kept<T>>;

/// One side's index, and what picks its items and then the other's out of those of a key.
pub(super) type Side<L, R, T, U> =
    (usize, fn(&mut (Items<L>, Items<R>)) -> (&mut Items<T>, &mut Items<U>));

pub(super) struct Waiting<L, R, K> {
    pub by_key: StateMap<K, (Items<L>, Items<R>)>,
    /// For each side.
    by_time: [TimerQueue<K>; 2],
    pub now: Time,
}

impl<L: Clone, R: Clone, K: Hash + Eq + Clone> Waiting<L, R, K> {
    pub const LEFT: Side<L, R, L, R> = (0, |(left, right)| (left, right));
    pub const RIGHT: Side<L, R, R, L> = (1, |(left, right)| (right, left));

    pub fn new() -> Self {
        Self { by_key: StateMap::new(), by_time: Default::default(), now: EARLIEST }
    }

    pub fn len(&self) -> usize {
        self.by_time.iter().map(TimerQueue::len).sum()
    }

    pub fn unpaired(&self) -> u64 {
        let paired = self.by_key.values().flat_map(|(left, right)| {
            left.values().map(|kept| kept.paired).chain(right.values().map(|kept| kept.paired))
        });
        paired.filter(|paired| !paired).count() as u64
    }

    /// The time of each side's oldest item.
    pub fn oldest(&self) -> [Option<Time>; 2] {
        self.by_time.each_ref().map(TimerQueue::next_due)
    }

    /// Pairs an item with its partners so far, and keeps it.
    pub fn meet<T: Clone, U: Clone>(
        &mut self,
        (side, pick): Side<L, R, T, U>,
        (key, time, item): (K, Time, T),
        within: Time,
        mut emit: impl FnMut(T, U),
    ) {
        let near = TimerId::first_at(time - within)..TimerId::first_at(time + within + 1);
        let timer_id = self.by_time[side].add(time, key.clone());
        let (own, partners) = pick(self.by_key.get_or_insert_with(key, Default::default));
        let mut paired = false;
        partners.for_each_in(near, |partner| {
            (paired, partner.paired) = (true, true);
            emit(item.clone(), partner.item.clone());
        });
        own.insert(timer_id, Kept { item, paired });
    }

    /// Forgets a side's oldest item, unless that is after `limit`. Gives it if it had no partner.
    pub fn forget_one<T, U>(
        &mut self,
        (side, pick): Side<L, R, T, U>,
        limit: Time,
    ) -> Option<Option<T>> {
        let (timer_id, key) = self.by_time[side].take_due(limit)?;
        let (own, others) = pick(self.by_key.get_mut(&key)?);
        let kept = own.remove(timer_id)?;
        if own.is_empty() && others.is_empty() {
            self.by_key.remove(&key);
        }
        Some((!kept.paired).then_some(kept.item))
    }

    /// Forgets up to `most` items, and says whether that was all that are due.
    pub fn forget<T, U>(
        &mut self,
        side: Side<L, R, T, U>,
        limit: Time,
        mark: Option<fn(&mut T)>,
        unmatched: &mut Output<T>,
        most: usize,
    ) -> bool {
        let forgotten = std::iter::from_fn(|| self.forget_one(side, limit));
        for mut item in forgotten.take(most).flatten() {
            mark.inspect(|mark| mark(&mut item));
            unmatched.emit(item);
        }
        self.by_time[side.0].next_due().is_none_or(|due| due > limit)
    }
}

#[cfg(feature = "serde")]
type Saved<T> = BTreeMap<TimerId, Kept<T>>;

#[cfg(feature = "serde")]
pub(super) struct WaitingFormat;

#[cfg(feature = "serde")]
impl<L, R, K> StateCodec<Waiting<L, R, K>> for WaitingFormat
where
    L: Serialize + DeserializeOwned,
    R: Serialize + DeserializeOwned,
    K: Hash + Eq + Clone + Serialize + DeserializeOwned,
{
    fn save(&self, state: &mut Waiting<L, R, K>, checkpoint: &mut Checkpoint) -> StageResult {
        checkpoint.save(&state.now)?;
        state.by_key.save(checkpoint)
    }

    fn restore(&self, state: &mut Waiting<L, R, K>, saved: &SavedState) -> StageResult {
        let Waiting { by_key, by_time: [lefts, rights], now } = state;
        *now = saved.read::<Time>()?.max(*now);
        by_key.restore_as(saved, |key, (left, right): (Saved<L>, Saved<R>)| {
            let left = left.into_iter().map(|(id, it)| (lefts.restore(id, key.clone()), it));
            let right = right.into_iter().map(|(id, it)| (rights.restore(id, key.clone()), it));
            Ok(Some((left.collect(), right.collect())))
        })
    }
}
