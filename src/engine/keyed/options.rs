//! The options of a stage for each key, and the way to its keys.

use std::fmt::{self, Debug};
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use super::outbox::Outbox;
use super::queue::Common;
use super::router::{Budget, Instances, Router};
use super::set::{Keyable, Live, Recipe};
use crate::engine::error::{DeadLetter, Error};
use crate::engine::graph::{Checkpointing, Configure, Flow, Target};
use crate::engine::stage::{Address, Hook, RestartBudget, Retry, Role};

/// How [`Flow::per_key`] gives each key of type `K` a stage of type `S`, from items of `T` to `U`.
#[must_use]
pub struct PerKey<K, S, T, U> {
    key_of: Box<dyn FnMut(&T) -> K + Send>,
    recipe: Recipe<K, S, T>,
    capacity: usize,
    budget: Budget,
    dead_letters: Option<Target<DeadLetter<T>>>,
    live: Arc<Live<K, T, U>>,
}

impl<K, S, T, U> PerKey<K, S, T, U>
where
    K: Hash + Eq + Clone + Debug + Send + Sync + 'static,
    S: Keyable<T, U>,
    T: Send + 'static,
    U: Send + 'static,
{
    /// `factory` makes a key's stage at its first item. That finishes, and so loses its state, once
    /// it has had no item or message for `idle` and has no task, hold, feed or one-shot timer left.
    /// With `Duration::MAX` it stays until the input ends.
    pub fn new(
        key: impl FnMut(&T) -> K + Send + 'static,
        idle: Duration,
        factory: impl Fn(&K) -> S + Send + Sync + 'static,
    ) -> Self {
        let budget = RestartBudget::new(Retry::attempts(1));
        Self {
            key_of: Box::new(key),
            recipe: Recipe { factory: Box::new(factory), idle, budget, notice: None, copy: None },
            capacity: 64,
            budget: Budget { items: 65_536, sheds: false },
            dead_letters: None,
            live: Arc::default(),
        }
    }

    /// Sets how many items each key's own queue holds, and how many messages its mailbox does. The
    /// default is 64.
    pub fn capacity(self, items: usize) -> Self {
        Self { capacity: items, ..self }
    }

    /// Sets how many items may wait beyond that, for all keys together. The default is 65,536. Past
    /// it the input waits, and a warning names the key with the longest queue.
    pub fn budget(self, items: usize) -> Self {
        Self { budget: Budget { items, ..self.budget }, ..self }
    }

    /// Past the budget, makes [dead letters](Self::dead_letters) of the newest items in the longest
    /// queue, so that the input never waits for a key.
    pub fn shed_overflow(self) -> Self {
        Self { budget: Budget { sheds: true, ..self.budget }, ..self }
    }

    /// Sends `target` each item for which the input's handler fails or panics. After an error that is not
    /// [fatal](crate::StageError::fatal), its stage goes on. The items that a failed stage
    /// [gives back](crate::StageContext::give_back) before a restart go there too.
    pub fn dead_letters(mut self, target: Target<DeadLetter<T>>) -> Self
    where
        T: Clone,
    {
        self.recipe.copy = Some(T::clone);
        self.dead_letters = Some(target);
        self
    }

    /// Makes a key's stage anew when it fails or panics, as [`Restart`](crate::Restart) does. Each
    /// key has its own attempts.
    pub fn restart(mut self, retry: Retry) -> Self {
        self.recipe.budget.retry = retry;
        self
    }

    /// Counts only the failures of the last `span` against the attempts.
    pub fn within(mut self, span: Duration) -> Self {
        self.recipe.budget.span = Some(span);
        self
    }

    /// When a key's attempts are used up, stops only its stage, and gives `notice` the key and the
    /// cause. Its queued items and messages [come with that](Error::take_undelivered). A later item
    /// of the key begins afresh. A job with an end then replaces no file. Without this, the run fails.
    pub fn or_stop(mut self, notice: impl Fn(K, Error) + Send + Sync + 'static) -> Self {
        self.recipe.notice = Some(Box::new(notice));
        self
    }

    /// The way to the keys' stages once they run.
    pub fn keys(&self) -> Keys<K, S> {
        Keys(self.live.clone())
    }

    fn faults(&self) -> impl Iterator<Item = &'static str> + use<K, S, T, U> {
        let is_bound =
            S::__layout().slots(|role| matches!(role, Role::Bound { .. })).next().is_some();
        let faults = [
            (self.capacity == 0).then_some("`capacity` must be at least 1"),
            self.recipe.budget.validate().err(),
            (self.budget.sheds && self.dead_letters.is_none())
                .then_some("`shed_overflow` needs `dead_letters`"),
            is_bound.then_some("the stage of a key cannot have a `#[shared]` field"),
        ];
        faults.into_iter().flatten()
    }
}

impl<T: Send + 'static> Flow<T> {
    /// Gives each key a stage of its own, with its own task, queue and address, and merges what they
    /// send. A key that is slow or hangs holds up no other while the [budget](PerKey::budget) lasts.
    ///
    /// Each key's items keep their order. Every running key sees each signal in its place, and the
    /// signal goes on when all have, so a key that hangs does hold up a signal and what is behind it.
    /// The metrics are those of one stage, `name`, whose [`OnError`](crate::OnError) applies to all.
    pub fn per_key<K, S, U>(self, name: impl AsRef<str>, options: PerKey<K, S, T, U>) -> Flow<U>
    where
        K: Hash + Eq + Clone + Debug + Send + Sync + 'static,
        S: Keyable<T, U>,
        U: Send + 'static,
    {
        let (p, faults) = (self.pipeline(), options.faults());
        let PerKey { key_of, recipe, capacity, budget, dead_letters, live } = options;
        let (excess, wants_room, has_ended, is_aborted) = Default::default();
        let outbox = Outbox::new(p.default_capacity().max(1));
        let common =
            Arc::new(Common { outbox, capacity, excess, wants_room, has_ended, is_aborted });
        let ports =
            p.add(name, Router::new(key_of, budget, Instances { live, common }, Some(recipe)));
        faults.for_each(|fault| ports.stage_ref().fault(fault));
        let layout = S::__layout();
        let saves = [Hook::Checkpoint, Hook::Fields].iter().any(|it| layout.hooks.contains(it));
        let objection = saves.then_some("the stage of a key gets no `on_checkpoint`");
        objection
            .or(Checkpointing::of(&layout).objection)
            .inspect(|why| ports.stage_ref().refuse_checkpoints(why));
        self.to(ports.input);
        if let Some(target) = dead_letters {
            ports.dead_letters.to(target);
        }
        ports.out
    }
}

/// The keys that have a running stage. See [`PerKey::keys`].
pub struct Keys<K, S>(Arc<dyn Directory<K, S>>);

trait Directory<K, S>: Send + Sync {
    fn address(&self, key: &K) -> Option<Address<S>>;
    fn backlogs(&self) -> Vec<(K, usize)>;
}

impl<K: Hash + Eq + Clone + Send + Sync, S, T: Send, U: Send> Directory<K, S> for Live<K, T, U> {
    fn address(&self, key: &K) -> Option<Address<S>> {
        self.lock().get(key)?.0.inbox.as_ref().map(Address::new)
    }

    fn backlogs(&self) -> Vec<(K, usize)> {
        self.lock().iter().map(|(key, (queue, _))| (key.clone(), queue.items())).collect()
    }
}

impl<K, S> Keys<K, S> {
    /// The address of a key's stage, if it has one now and that takes messages. It outlives a
    /// restart, and closes when the stage is retired.
    pub fn address(&self, key: &K) -> Option<Address<S>> {
        self.0.address(key)
    }

    /// Each key, with how many items wait for it, in no order. It needs no answer from a stage.
    pub fn backlogs(&self) -> Vec<(K, usize)> {
        self.0.backlogs()
    }
}

impl<K, S> Clone for Keys<K, S> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<K, S> Debug for Keys<K, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keys").finish_non_exhaustive()
    }
}

impl<K, S, T, U> Debug for PerKey<K, S, T, U> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PerKey").field("idle", &self.recipe.idle).finish_non_exhaustive()
    }
}
