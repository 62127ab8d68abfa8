//! A rate limit for each key, which can be changed while it is in use.

use std::borrow::Borrow;
use std::fmt;
use std::hash::Hash;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use super::token_bucket::{TIMER_SLACK, Throttle, TokenBucket};
use crate::extend::HashMap;
use crate::stages::all_of;
use crate::sync::Mutex;

/// The fewest uses between two sweeps for idle keys.
const FEWEST_USES: usize = 64;

/// A rate limit for each key, which can be changed while it is in use. Its clones share it.
///
/// Give it to [`Flow::throttle_by_key`](crate::Flow::throttle_by_key), or wait for
/// [`acquire`](Self::acquire) in code of your own. A key that has earned its whole burst again is
/// forgotten as others are used, so memory goes by the active keys and those that are
/// [`set`](Self::set).
///
/// ```
/// # use std::time::Duration;
/// use teejoin::stages::{RateLimit, Throttle};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), teejoin::stages::InvalidThrottle> {
/// let limit = RateLimit::<String>::new(Throttle::new(1, Duration::from_secs(60)))?;
/// let start = tokio::time::Instant::now();
/// limit.acquire("ann").await;
/// assert!(!limit.try_acquire("ann") && limit.try_acquire("bo"));
/// limit.set("ann".to_owned(), Throttle::new(1, Duration::from_secs(2)))?;
/// limit.acquire("ann").await;
/// assert_eq!(start.elapsed().as_secs(), 2);
/// # Ok(()) }
/// ```
pub struct RateLimit<K>(Arc<Mutex<Keys<K>>>);

struct Keys<K> {
    default: Throttle,
    overrides: HashMap<K, Throttle>,
    active: HashMap<K, Active>,
    /// As many as the last sweep left keys, so sweeping costs a constant time for each use.
    uses_until_sweep: usize,
}

struct Active {
    bucket: TokenBucket,
    /// Alive while anyone waits.
    line: Weak<Line>,
}

#[derive(Default)]
struct Line {
    /// Only the first in line watches the clock.
    first: tokio::sync::Mutex<()>,
    changed: Notify,
}

impl<K: Hash + Eq> RateLimit<K> {
    /// Gives each key the rate `default`, until it is [`set`](Self::set).
    ///
    /// # Errors
    ///
    /// If a setting is zero, or the rate is [`dropping`](Throttle::dropping). To drop items, filter
    /// them by [`try_acquire`](Self::try_acquire).
    pub fn new(default: Throttle) -> Result<Self, InvalidThrottle> {
        let (default, (overrides, active)) = (checked(default)?, Default::default());
        let keys = Keys { default, overrides, active, uses_until_sweep: FEWEST_USES };
        Ok(Self(Arc::new(Mutex::new(keys))))
    }

    /// Gives `key` a rate of its own, at once and also for those who wait. The key keeps what it
    /// has earned, up to the new burst. One that had earned its whole burst has the new one.
    ///
    /// # Errors
    ///
    /// As for [`new`](Self::new). Nothing changes then.
    pub fn set(&self, key: K, rate: Throttle) -> Result<(), InvalidThrottle> {
        let (rate, mut keys) = (checked(rate)?, self.0.lock());
        keys.active.get_mut(&key).into_iter().for_each(|active| active.set_limit(rate));
        keys.overrides.insert(key, rate);
        Ok(())
    }

    /// Undoes [`set`](Self::set): `key` has the default rate again.
    pub fn reset<Q: Hash + Eq + ?Sized>(&self, key: &Q)
    where
        K: Borrow<Q>,
    {
        let Keys { default, overrides, active, .. } = &mut *self.0.lock();
        if overrides.remove(key).is_some() {
            active.get_mut(key).into_iter().for_each(|active| active.set_limit(*default));
        }
    }

    /// Changes the rate of every key that has none of its own, as [`set`](Self::set) does for one.
    ///
    /// # Errors
    ///
    /// As for [`new`](Self::new). Nothing changes then.
    pub fn set_default(&self, rate: Throttle) -> Result<(), InvalidThrottle> {
        let Keys { default, overrides, active, .. } = &mut *self.0.lock();
        *default = checked(rate)?;
        let changed = active.iter_mut().filter(|(key, _)| !overrides.contains_key(*key));
        changed.for_each(|(_, active)| active.set_limit(rate));
        Ok(())
    }

    /// Waits until the rate of `key` allows one more item, and counts it. Those who wait for one
    /// key are served in order.
    ///
    /// # Cancel safety
    ///
    /// A cancelled call has counted nothing, and loses its place in the line.
    pub async fn acquire<Q>(&self, key: &Q)
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        let line = self.with(key, |active| (!active.take_if_first()).then(|| active.join()));
        let Some(line) = line else { return };
        let _first = line.first.lock().await;
        let mut slack = Duration::ZERO;
        loop {
            let changed = line.changed.notified();
            let Err(wait) = self.with(key, |active| active.bucket.take(slack)) else { return };
            slack = timeout(wait, changed).await.map_or(TIMER_SLACK, |()| Duration::ZERO);
        }
    }

    /// Counts one item if the rate of `key` allows it now and nobody waits, and says whether it did.
    #[must_use]
    pub fn try_acquire<Q>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        self.with(key, Active::take_if_first)
    }

    fn with<Q, R>(&self, key: &Q, act: impl FnOnce(&mut Active) -> R) -> R
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        let keys = &mut *self.0.lock();
        keys.sweep_if_due();
        if let Some(active) = keys.active.get_mut(key) {
            return act(active);
        }
        let bucket = TokenBucket::new(*keys.overrides.get(key).unwrap_or(&keys.default));
        act(keys.active.entry(key.to_owned()).or_insert(Active { bucket, line: Weak::new() }))
    }
}

impl<K: Hash + Eq> Keys<K> {
    fn sweep_if_due(&mut self) {
        self.uses_until_sweep -= 1;
        if self.uses_until_sweep == 0 {
            let now = Instant::now();
            self.active.retain(|_, active| active.is_waited_for() || !active.bucket.is_idle(now));
            self.uses_until_sweep = self.active.len().max(FEWEST_USES);
            self.active.shrink_to(4 * self.uses_until_sweep);
        }
    }
}

impl Active {
    fn is_waited_for(&self) -> bool {
        self.line.strong_count() > 0
    }

    fn take_if_first(&mut self) -> bool {
        !self.is_waited_for() && self.bucket.take(Duration::ZERO).is_ok()
    }

    fn join(&mut self) -> Arc<Line> {
        let line = self.line.upgrade().unwrap_or_default();
        self.line = Arc::downgrade(&line);
        line
    }

    fn set_limit(&mut self, rate: Throttle) {
        self.bucket.set_limit(rate);
        self.line.upgrade().into_iter().for_each(|line| line.changed.notify_waiters());
    }
}

impl<K> Clone for RateLimit<K> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<K> fmt::Debug for RateLimit<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let default = self.0.lock().default;
        f.debug_struct("RateLimit").field("default", &default).finish_non_exhaustive()
    }
}

fn checked(rate: Throttle) -> Result<Throttle, InvalidThrottle> {
    let why = "a `RateLimit` cannot be `dropping`: filter by `try_acquire`";
    let waits = if rate.dropping { Err(why.into()) } else { Ok(()) };
    all_of([rate.validate(), waits]).map_err(|faults| InvalidThrottle(faults.to_string()))?;
    Ok(rate)
}

/// A [`RateLimit`] has refused a [`Throttle`]. The message names each setting that is wrong.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InvalidThrottle(String);

impl fmt::Display for InvalidThrottle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for InvalidThrottle {}
