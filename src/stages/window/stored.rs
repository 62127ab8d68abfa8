//! Windows and keys as a store holds them. The field names are a file format.
//!
//! Both are listed in the order of their timer queues, so that a resumed stage breaks ties as the old
//! one would have, and an unchanged state gives the same bytes.

use std::hash::Hash;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::keys::{Entry, Keys};
use super::open::{Open, OpenWindows};
use super::time::Time;
use crate::extend::HashMap;
use crate::stages::checkpoints::{self, StateCodec};
use crate::{Checkpoint, SavedState, StageResult};

/// Keeps a state that was made under these settings.
pub(super) struct KeysFormat(pub String);

pub(super) type KeyCheck<K> = Option<Arc<dyn Fn(&K) -> StageResult + Send + Sync>>;

/// The same for windows, whose saved keys must pass the check.
pub(super) struct WindowsFormat<K>(pub String, pub KeyCheck<K>);

/// Whether two keys that are equal were also stored as one.
fn are_stored_alike<K: Serialize>(keys: [&K; 2]) -> bool {
    let [one, other] = keys.map(|key| {
        let mut bytes = Vec::new();
        ciborium::into_writer(key, &mut bytes).ok().map(|()| bytes)
    });
    one == other
}

#[derive(Serialize, Deserialize)]
struct StoredWindows<K, A> {
    origin: Time,
    now: Time,
    windows: Vec<StoredWindow<K, A>>,
}

#[derive(Serialize, Deserialize)]
struct StoredWindow<K, A> {
    key: K,
    value: A,
    count: u64,
    start: Time,
    end: Time,
    due: Time,
}

impl<K, A> StateCodec<OpenWindows<K, A>> for WindowsFormat<K>
where
    K: Hash + Eq + Clone + Serialize + DeserializeOwned,
    A: Serialize + DeserializeOwned,
{
    fn save(&self, state: &OpenWindows<K, A>, checkpoint: &mut Checkpoint) -> StageResult {
        if !checkpoint.wants_state() {
            return Ok(());
        }
        let by_key = state.by_key.iter();
        let mut open: Vec<_> =
            by_key.flat_map(|(k, all)| all.iter().map(move |w| (k, w))).collect();
        open.sort_unstable_by_key(|(_, window)| window.timer_id);
        let windows =
            open.into_iter().filter_map(|(key, Open { span, value, count, timer_id })| {
                let (start, end, due) = (span.start, span.end, timer_id.due);
                Some(StoredWindow { key, value: value.as_ref()?, count: *count, start, end, due })
            });
        let (origin, now, windows) = (state.origin, state.now, windows.collect());
        checkpoints::save(&self.0, StoredWindows { origin, now, windows }, checkpoint)
    }

    fn restore(&self, state: &mut OpenWindows<K, A>, saved: &SavedState) -> StageResult {
        let stored: StoredWindows<K, A> = checkpoints::read(&self.0, saved)?;
        (state.origin, state.now) = (stored.origin, stored.now);
        // The key and the end of each key's last window.
        let mut last = HashMap::default();
        for StoredWindow { key, value, count, start, end, due } in stored.windows {
            self.1.iter().try_for_each(|check| check(&key))?;
            // Windows that do not overlap simply become those of one key.
            if let Some((its_key, its_end)) = last.insert(key.clone(), (key.clone(), end))
                && start < its_end
                && !are_stored_alike([&its_key, &key])
            {
                let why = "two keys of one window are now equal, as 1 and 1.0 are";
                return Err(SavedState::misfit(why));
            }
            let timer_id = state.timers.add(due, key.clone());
            let window = Open { span: start..end, value: Some(value), count, timer_id };
            state.by_key.entry(key).or_default().push_back(window);
        }
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
struct StoredKeys<K, S> {
    now: Time,
    /// The one that has gone longest without an item first.
    keys: Vec<StoredKey<K, S>>,
    /// When each is due, and the index of its key.
    alarms: Vec<(Time, usize)>,
}

#[derive(Serialize, Deserialize)]
struct StoredKey<K, S> {
    key: K,
    state: S,
    latest: Time,
    timer: Option<Time>,
}

impl<T, K, S> StateCodec<Keys<T, K, S>> for KeysFormat
where
    K: Hash + Eq + Clone + Serialize + DeserializeOwned,
    S: Serialize + DeserializeOwned,
{
    fn save(&self, keys: &Keys<T, K, S>, checkpoint: &mut Checkpoint) -> StageResult {
        if !checkpoint.wants_state() {
            return Ok(());
        }
        let mut entries: Vec<_> = keys.entries.iter().collect();
        entries.sort_unstable_by_key(|(_, entry)| entry.used);
        let numbered = entries.iter().enumerate();
        let mut alarms: Vec<_> = numbered.filter_map(|(at, (_, e))| Some((e.alarm?, at))).collect();
        alarms.sort_unstable();
        let listed = entries.into_iter().map(|(key, Entry { state, latest, timer, .. })| {
            StoredKey { key, state, latest: *latest, timer: *timer }
        });
        let alarms = alarms.into_iter().map(|(alarm, at)| (alarm.due, at)).collect();
        let stored = StoredKeys { now: keys.saved_at, keys: listed.collect(), alarms };
        checkpoints::save(&self.0, stored, checkpoint)
    }

    fn restore(&self, keys: &mut Keys<T, K, S>, saved: &SavedState) -> StageResult {
        let stored: StoredKeys<K, S> = checkpoints::read(&self.0, saved)?;
        keys.saved_at = stored.now;
        let mut alarms = vec![None; stored.keys.len()];
        for (due, at) in stored.alarms {
            let owner = stored.keys.get(at).ok_or_else(|| SavedState::misfit("it is damaged"))?;
            alarms[at] = Some(keys.alarms.add(due, owner.key.clone()));
        }
        for (StoredKey { key, state, latest, timer }, alarm) in stored.keys.into_iter().zip(alarms)
        {
            let used = keys.by_use.add(0, key.clone());
            let mut entry = Entry { state, latest, timer, used, alarm };
            // `expire_after` may be shorter than it was.
            entry.set_alarm(&key, &mut keys.alarms, keys.lifetime);
            // Two keys read back as equal if serde skips what tells them apart.
            if keys.entries.insert(key, entry).is_some() {
                return Err(SavedState::misfit("two of its keys are now equal"));
            }
        }
        Ok(())
    }
}
