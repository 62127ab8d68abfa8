//! Asking for windows and keyed state that outlast a run.

use std::fmt;
use std::hash::Hash;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::stage::WindowsCodec;
use super::stored::{Keep, KeysFormat, WindowsFormat};
use super::{KeyHandler, KeyedState, Window, Windows};
use crate::{Configure, Flow};

/// [`Windows`] that are [saved](Windows::saved) at checkpoints.
#[must_use = "call `fold` or `collect` to add the stage"]
pub struct SavedWindows<T, K = ()>(Windows<T, K>);

impl<T, K> Windows<T, K> {
    /// Saves the open windows at each checkpoint, and resumes them in a later run. It is the last
    /// option. Name the stage, since its state is stored under its name.
    ///
    /// A shutdown then keeps the open windows and does not emit them; the end of the input still
    /// does. Windows by the clock keep their bounds, and those that ended between the runs are
    /// emitted at the start. A change of shape, size or `event_time` is refused.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[cfg(not(feature = "messaging"))] fn main() {}
    /// # #[cfg(feature = "messaging")]
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let store = teejoin::messaging::Store::memory();
    /// for (number, expected) in [(1, vec![]), (2, vec![3])] {
    ///     let p = Pipeline::new().checkpoints(&store, "sums");
    ///     let (numbers, flow) = p.sender::<u32>();
    ///     let pairs = flow.tumbling_window(2).saved().fold(0, |sum, n| sum + n).named("pairs");
    ///     let sums = pairs.map(|pair| pair.into_value()).collect::<Vec<_>>();
    ///     let running = p.start().await?;
    ///     numbers.send(number).await?;
    ///     running.shutdown(std::time::Duration::from_secs(10)).await?;
    ///     assert_eq!(sums.get()?, expected);
    /// }
    /// # Ok(()) }
    /// ```
    pub fn saved(self) -> SavedWindows<T, K>
    where
        K: Serialize + DeserializeOwned,
    {
        SavedWindows(self)
    }
}

impl<T, K> SavedWindows<T, K>
where
    T: Send + 'static,
    K: Hash + Eq + Clone + Serialize + DeserializeOwned + Send + 'static,
{
    /// As [`Windows::fold`].
    pub fn fold<A: Clone + Serialize + DeserializeOwned + Send + 'static>(
        self,
        initial: A,
        f: impl FnMut(A, T) -> A + Send + 'static,
    ) -> Flow<Window<K, A>> {
        self.add(Box::new(|_, _| Ok(true)), "", |it, codec| {
            it.add(move || initial.clone(), f, None, codec)
        })
    }

    /// As [`Windows::fold_and_merge`].
    pub fn fold_and_merge<A: Clone + Serialize + DeserializeOwned + Send + 'static>(
        self,
        initial: A,
        f: impl FnMut(A, T) -> A + Send + 'static,
        merge: impl FnMut(A, A) -> A + Send + 'static,
    ) -> Flow<Window<K, A>> {
        self.fold_keeping(initial, f, merge, Box::new(|_, _| Ok(true)), "")
    }

    /// The same, restoring only the windows that `keep` wants. `of` says what is folded.
    pub(crate) fn fold_keeping<A: Clone + Serialize + DeserializeOwned + Send + 'static>(
        self,
        initial: A,
        f: impl FnMut(A, T) -> A + Send + 'static,
        merge: impl FnMut(A, A) -> A + Send + 'static,
        keep: Keep<K, A>,
        of: &str,
    ) -> Flow<Window<K, A>> {
        self.add(keep, of, |it, codec| {
            it.add(move || initial.clone(), f, Some(Box::new(merge)), codec)
        })
    }

    /// As [`Windows::collect`].
    pub fn collect(self) -> Flow<Window<K, Vec<T>>>
    where
        T: Serialize + DeserializeOwned,
    {
        self.add(Box::new(|_, _| Ok(true)), "", Windows::add_collecting)
    }

    fn add<A: Serialize + DeserializeOwned + 'static>(
        self,
        keep: Keep<K, A>,
        of: &str,
        add: impl FnOnce(Windows<T, K>, WindowsCodec<K, A>) -> Flow<Window<K, A>>,
    ) -> Flow<Window<K, A>> {
        let settings = &self.0.settings;
        #[cfg_attr(not(feature = "record"), allow(unused_mut))]
        let mut zone = String::new();
        #[cfg(feature = "record")]
        if settings.shape.period().is_some() {
            zone = format!(" in {}", settings.zone.iana_name().unwrap_or_default());
        }
        let settings = describe(&settings.shape.describe(), settings.time_of.is_some());
        let shape = [of, &settings, &zone].concat();
        let windows = add(self.0, Some(Box::new(WindowsFormat(settings, keep))));
        windows.stage_ref().set_state_shape(shape);
        windows
    }
}

/// [`KeyedState`] that is [saved](KeyedState::saved) at checkpoints.
#[must_use = "call `process` to add the stage"]
pub struct SavedKeyedState<T, K>(KeyedState<T, K>);

impl<T, K> KeyedState<T, K> {
    /// Saves every key's state and timer at each checkpoint, and resumes them in a later run. It is
    /// the last option. Name the stage, since its state is stored under its name.
    ///
    /// A shutdown then removes no key; the end of the input still does. By the clock, the timers
    /// and expiries that fell due between the runs fire before the first item. `max_keys` and
    /// `expire_after` may change between runs. A change of `event_time` is refused.
    pub fn saved(self) -> SavedKeyedState<T, K>
    where
        K: Serialize + DeserializeOwned,
    {
        SavedKeyedState(self)
    }
}

impl<T, K> SavedKeyedState<T, K>
where
    T: Send + 'static,
    K: Hash + Eq + Clone + Serialize + DeserializeOwned + Send + 'static,
{
    /// As [`KeyedState::process`].
    pub fn process<S>(self, new: impl FnMut(&K) -> S + Send + 'static) -> Flow<S::Output>
    where
        S: KeyHandler<K, T, Output: Send + 'static> + Serialize + DeserializeOwned + Send + 'static,
    {
        let shape = describe("keyed state", self.0.settings.time_of.is_some());
        let results = self.0.add(Box::new(new), Some(Box::new(KeysFormat(shape.clone()))));
        results.stage_ref().set_state_shape(shape);
        results
    }
}

fn describe(kind: &str, by_event_time: bool) -> String {
    format!("{kind}{}", if by_event_time { " by event time" } else { "" })
}

impl<T, K> fmt::Debug for SavedWindows<T, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SavedWindows").field(&self.0).finish()
    }
}

impl<T, K> fmt::Debug for SavedKeyedState<T, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SavedKeyedState").field(&self.0).finish()
    }
}
