//! Windows and keys as a store holds them. The field names are a file format.
//!
//! Each key is an entry. Release 0.1.0 listed them all in the state itself, where those lists are
//! now empty.

use std::collections::VecDeque;
use std::hash::Hash;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::keys::{Entry, Keys};
use super::open::{Open, OpenWindows};
use super::time::Time;
use crate::extend::{HashMap, stable_hash};
use crate::stages::checkpoints::{self, StateCodec};
use crate::{Checkpoint, SavedState, StageResult};

const NOW_EQUAL: &str = "two keys of one window are now equal, as 1 and 1.0 are";

/// Keeps a state that was made under these settings.
pub(super) struct KeysFormat(pub String);

/// Whether a saved window is this replica's.
pub(super) type Keep<K, A> = Box<dyn Fn(&K, &A) -> StageResult<bool> + Send>;

/// The same for windows.
pub(super) struct WindowsFormat<K, A>(pub String, pub Keep<K, A>);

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

impl<K, A> StateCodec<OpenWindows<K, A>> for WindowsFormat<K, A>
where
    K: Hash + Eq + Clone + Serialize + DeserializeOwned,
    A: Serialize + DeserializeOwned,
{
    fn save(&self, state: &mut OpenWindows<K, A>, checkpoint: &mut Checkpoint) -> StageResult {
        let stored =
            StoredWindows::<K, A> { origin: state.origin, now: state.now, windows: Vec::new() };
        checkpoints::save(&self.0, stored, checkpoint)?;
        state.by_key.save(checkpoint)
    }

    fn restore(&self, state: &mut OpenWindows<K, A>, saved: &SavedState) -> StageResult {
        let stored: StoredWindows<K, A> = checkpoints::read(&self.0, saved)?;
        (state.origin, state.now) = (stored.origin, state.now.max(stored.now));
        state.by_key.restore_as(saved, |key, mut windows: VecDeque<Open<A>>| {
            for Open { value, timer_id, .. } in &mut windows {
                if !value.as_ref().map_or(Ok(true), |value| self.1(key, value))? {
                    return Ok(None);
                }
                *timer_id = state.timers.restore(*timer_id, key.clone());
            }
            Ok(Some(windows))
        })?;
        // The key and the end of each key's last window.
        let mut last = HashMap::default();
        for StoredWindow { key, value, count, start, end, due } in stored.windows {
            if !saved.is_own_key(|| stable_hash(&key)) || !self.1(&key, &value)? {
                continue;
            }
            let is_first = !last.contains_key(&key);
            // Windows that do not overlap simply become those of one key.
            if let Some((its_key, its_end)) = last.insert(key.clone(), (key.clone(), end))
                && start < its_end
                && !are_stored_alike([&its_key, &key])
            {
                return Err(SavedState::misfit(NOW_EQUAL));
            } else if is_first && state.by_key.get(&key).is_some() {
                // Another replica had it.
                return Err(SavedState::misfit(NOW_EQUAL));
            }
            let timer_id = state.timers.add(due, key.clone());
            let windows = state.by_key.get_or_insert_with(key, VecDeque::new);
            windows.push_back(Open { span: start..end, value: Some(value), count, timer_id });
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
    fn save(&self, keys: &mut Keys<T, K, S>, checkpoint: &mut Checkpoint) -> StageResult {
        let stored =
            StoredKeys::<K, S> { now: keys.saved_at, keys: Vec::new(), alarms: Vec::new() };
        checkpoints::save(&self.0, stored, checkpoint)?;
        keys.entries.save(checkpoint)
    }

    fn restore(&self, keys: &mut Keys<T, K, S>, saved: &SavedState) -> StageResult {
        let stored: StoredKeys<K, S> = checkpoints::read(&self.0, saved)?;
        keys.saved_at =
            if saved.is_additional() { keys.saved_at.max(stored.now) } else { stored.now };
        keys.entries.restore_as(saved, |key, mut entry: Entry<S>| {
            entry.alarm = entry.alarm.map(|alarm| keys.alarms.restore(alarm, key.clone()));
            // `expire_after` may be shorter than it was.
            entry.set_alarm(key, &mut keys.alarms, keys.lifetime);
            Ok(Some(entry))
        })?;
        let is_own = |key: &K| saved.is_own_key(|| stable_hash(key));
        let mut alarms = vec![None; stored.keys.len()];
        for (due, at) in stored.alarms {
            let owner = stored.keys.get(at).ok_or_else(|| SavedState::misfit("it is damaged"))?;
            alarms[at] = is_own(&owner.key).then(|| keys.alarms.add(due, owner.key.clone()));
        }
        let listed = stored.keys.into_iter().zip(alarms).filter(|(it, _)| is_own(&it.key));
        for (StoredKey { key, state, latest, timer }, alarm) in listed {
            let mut entry = Entry { state, latest, timer, alarm };
            entry.set_alarm(&key, &mut keys.alarms, keys.lifetime);
            // Two keys read back as equal if serde skips what tells them apart.
            if keys.entries.insert(key, entry).is_some() {
                return Err(SavedState::misfit("two of its keys are now equal"));
            }
        }
        Ok(())
    }
}
