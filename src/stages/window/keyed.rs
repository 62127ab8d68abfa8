//! The stage that keeps a state for each key.

use std::fmt;
use std::hash::Hash;
use std::time::{Duration, SystemTime};

use super::Getter;
use super::handler::{KeyHandler, Removal};
use super::keys::Keys;
use super::time::{self, Clock, Time};
use crate::prelude::*;
use crate::stages::checkpoints::{self, StateCodec};
use crate::stages::{DEFAULT_LIMIT, all_of, at_least_one, keep_to_limit, not_zero};
use crate::{Checkpoint, SavedState, Watermark};

/// `None` without `saved`.
type KeysCodec<T, K, S> = Option<Box<dyn StateCodec<Keys<T, K, S>>>>;

pub(super) struct Settings<T, K> {
    key_of: Getter<T, K>,
    pub time_of: Option<Getter<T, SystemTime>>,
    max_keys: usize,
    limit: usize,
    expire_after: Option<Duration>,
}

#[derive(Stage)]
#[signal(Watermark, on_watermark)]
#[stage(on_validate = validate, on_start = start, on_finish = remove_all)]
#[stage(on_checkpoint = save, on_restore = restore, on_reset = reset)]
struct Keyed<T, K: Hash + Eq + Clone, U, S: KeyHandler<K, T, Output = U>> {
    #[input(on_item)]
    input: Input<T>,
    #[output]
    out: Output<U>,
    #[timer(on_tick)]
    timer: Timer,
    #[context]
    cx: StageContext,
    /// `None` by event time.
    clock: Option<Clock>,
    settings: Settings<T, K>,
    new: Getter<K, S>,
    state: Keys<T, K, S>,
    codec: KeysCodec<T, K, S>,
}

impl<T, K: Hash + Eq + Clone, U, S: KeyHandler<K, T, Output = U>> Keyed<T, K, U, S> {
    fn validate(&mut self) -> StageResult {
        all_of([
            at_least_one("max_keys", self.settings.max_keys),
            self.settings.expire_after.map_or(Ok(()), |idle| not_zero("expire_after", idle)),
        ])
    }

    fn start(&mut self) -> StageResult {
        self.clock =
            self.settings.time_of.is_none().then(|| Clock::not_before(self.state.saved_at));
        // What fell due between the runs comes before any item, which could put it off.
        if self.state.next_due().zip(self.read_clock()).is_some_and(|(due, now)| due <= now) {
            self.input.pause();
        }
        self.arm();
        Ok(())
    }

    fn restore(&mut self, saved: &SavedState) -> StageResult {
        let restored = self.codec.as_ref().map_or(Ok(()), |it| it.restore(&mut self.state, saved));
        self.arm();
        restored
    }

    fn reset(&mut self) -> StageResult {
        self.state = Keys::new(self.state.lifetime);
        Ok(())
    }

    fn save(&mut self, checkpoint: &mut Checkpoint) -> StageResult {
        self.state.saved_at = self.read_clock().unwrap_or_default();
        self.codec.as_ref().map_or(Ok(()), |codec| codec.save(&mut self.state, checkpoint))
    }

    fn on_item(&mut self, item: T) -> StageResult {
        let (key, clock) = ((self.settings.key_of)(&item), self.read_clock());
        let event_time = self.settings.time_of.as_mut().map(|of| time::from_system(of(&item)));
        let now = event_time.or(clock).unwrap_or_default();
        let mut evicted = Ok(());
        // Several, if the keys were saved under a higher limit.
        while self.state.len() >= self.settings.max_keys && !self.state.contains(&key) {
            evicted = evicted.and(self.state.remove_idlest(Removal::Evicted, clock, &mut self.out));
        }
        let handled = self.state.handle_item((key, item), now, &mut self.new, &mut self.out);
        self.arm();
        keep_to_limit(self.state.len(), self.settings.limit, "keys")?;
        evicted.and(handled)
    }

    async fn on_watermark(&mut self, watermark: &Watermark) -> StageResult {
        if self.clock.is_some() {
            return Ok(());
        }
        self.fire_until(time::from_system(watermark.time())).await
    }

    async fn on_tick(&mut self) -> StageResult {
        if let Some(now) = self.read_clock() {
            self.fire_until(now).await?;
            self.input.resume();
            self.arm();
        }
        Ok(())
    }

    /// Timers can set themselves again, so each waits for room.
    async fn fire_until(&mut self, limit: Time) -> StageResult {
        while self.state.next_due().is_some_and(|due| due <= limit) && !self.out.is_closed() {
            self.out.ready().await;
            self.state.fire(limit, self.read_clock(), &mut self.out)?;
        }
        Ok(())
    }

    async fn remove_all(&mut self) -> StageResult {
        let resumes = self.codec.is_some() && self.cx.is_suspending();
        while !resumes && self.state.len() > 0 {
            self.out.ready().await;
            self.state.remove_idlest(Removal::Finished, self.read_clock(), &mut self.out)?;
        }
        Ok(())
    }

    fn read_clock(&self) -> Option<Time> {
        self.clock.as_ref().map(Clock::now)
    }

    fn arm(&mut self) {
        if let Some(clock) = &mut self.clock {
            clock.wake_by(&mut self.timer, self.state.next_due());
        }
    }
}

/// A flow that is to have a state for each key. [`process`](Self::process) adds the stage.
#[must_use = "call `process` to add the stage"]
pub struct KeyedState<T, K> {
    flow: Flow<T>,
    pub(super) settings: Settings<T, K>,
}

impl<T: Send + 'static> Flow<T> {
    /// Keeps a state, a [`KeyHandler`], for each key, with a timer of its own.
    ///
    /// Emits what the handlers emit. Backpressures, and puts off timers, when its output is full.
    /// Finishes with its input, after removing every state; timers that are still set do not fire.
    /// Memory grows with the number of keys, unless [`max_keys`](KeyedState::max_keys) or
    /// [`expire_after`](KeyedState::expire_after) bounds it.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// use teejoin::stages::{KeyContext, KeyHandler, Removal};
    ///
    /// struct Count(u32);
    /// type Cx<'a> = KeyContext<'a, char, (char, u32)>;
    ///
    /// impl KeyHandler<char, char> for Count {
    ///     type Output = (char, u32);
    ///
    ///     fn on_item(&mut self, _: char, _: &mut Cx<'_>) -> StageResult {
    ///         self.0 += 1;
    ///         Ok(())
    ///     }
    ///
    ///     fn on_remove(self, _: Removal, cx: &mut Cx<'_>) -> StageResult {
    ///         cx.emit((*cx.key(), self.0));
    ///         Ok(())
    ///     }
    /// }
    ///
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let letters = p.iter("abac".chars()).keyed_state(|letter| *letter).max_keys(2);
    /// let counts = letters.process(|_| Count(0)).collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!(counts.get()?, [('b', 1), ('a', 2), ('c', 1)]);
    /// # Ok(()) }
    /// ```
    pub fn keyed_state<K>(self, key: impl FnMut(&T) -> K + Send + 'static) -> KeyedState<T, K> {
        let (key_of, max_keys) = (Box::new(key), usize::MAX);
        let settings =
            Settings { key_of, time_of: None, max_keys, limit: DEFAULT_LIMIT, expire_after: None };
        KeyedState { flow: self, settings }
    }
}

impl<T: Send + 'static, K: Hash + Eq + Clone + Send + 'static> KeyedState<T, K> {
    /// Keeps at most this many keys, by [evicting](Removal::Evicted) the one that has gone longest
    /// without an item.
    pub fn max_keys(mut self, keys: usize) -> Self {
        self.settings.max_keys = keys;
        self
    }

    /// Fails the run if there are more keys than this. The default is 10,000,000.
    pub fn limit(mut self, keys: usize) -> Self {
        self.settings.limit = keys;
        self
    }

    /// Removes a key that has had no item for this long. A timer does not keep it.
    pub fn expire_after(mut self, idle: Duration) -> Self {
        self.settings.expire_after = Some(idle);
        self
    }

    /// Runs timers and expiry by the times of the items, in place of tokio's clock.
    ///
    /// They fire when a [watermark](Flow::watermarks) reaches them, so a key may first see items
    /// from after that time. Items are handled as they come, late ones too.
    pub fn event_time(mut self, time: impl FnMut(&T) -> SystemTime + Send + 'static) -> Self {
        self.settings.time_of = Some(Box::new(time));
        self
    }

    /// Adds the stage. `new` makes the state of a key that has none.
    pub fn process<S>(self, new: impl FnMut(&K) -> S + Send + 'static) -> Flow<S::Output>
    where
        S: KeyHandler<K, T, Output: Send + 'static> + Send + 'static,
    {
        let why = "a crash would lose its keys. Call `.saved()` before `process` (feature \
                   `serde`), and give the pipeline a store";
        checkpoints::unsaved(self.add(Box::new(new), None), why)
    }

    pub(super) fn add<S>(self, new: Getter<K, S>, codec: KeysCodec<T, K, S>) -> Flow<S::Output>
    where
        S: KeyHandler<K, T, Output: Send + 'static> + Send + 'static,
    {
        let Self { flow, settings } = self;
        let (input, out, timer, cx, clock) = Default::default();
        let state = Keys::new(settings.expire_after.map(time::nanos));
        let stage = Keyed { input, out, timer, cx, clock, settings, new, state, codec };
        flow.then("keyed_state", stage)
    }
}

impl<T, K> fmt::Debug for KeyedState<T, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyedState")
            .field("max_keys", &self.settings.max_keys)
            .field("expire_after", &self.settings.expire_after)
            .finish_non_exhaustive()
    }
}
