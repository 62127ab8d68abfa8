//! The tables, in memory.

use std::collections::BTreeMap;
use std::ops::Range;

use super::rules::missing;
use super::tables::{Extent, Lane, Limits, LogTables, ReaderState, Tables, Visitor, keys_of};
use crate::extend::{HashMap, States};
use crate::messaging::backend::{Lease, Message};
use crate::messaging::error::Result;
use crate::messaging::log::LogSpec;

#[derive(Clone, Default)]
pub(super) struct Memory {
    /// Whose job is running. Only a simulation has more than one process.
    pub process: usize,
    limits: HashMap<String, Limits>,
    lanes: BTreeMap<i64, Lane>,
    /// Each with its process, as are the claims.
    reader_states: BTreeMap<i64, (usize, ReaderState)>,
    readers_ever: i64,
    waiting: BTreeMap<i64, Stored>,
    leased: HashMap<i64, (Holder, Stored)>,
    claims: HashMap<String, usize>,
    states: HashMap<String, States>,
    logs: HashMap<i64, StoredLog>,
    /// By variable and part.
    log_ids: HashMap<String, HashMap<String, i64>>,
    logs_ever: i64,
}

#[derive(Clone, Default)]
struct StoredLog {
    about: String,
    extent: Extent,
    entries: BTreeMap<i64, Vec<u8>>,
    snapshot: Option<Vec<u8>>,
}

#[derive(Clone, Copy)]
struct Holder {
    reader: i64,
    #[allow(dead_code, reason = "only a simulation has crashes")]
    process: usize,
}

#[derive(Clone)]
struct Stored {
    subject: String,
    body: Vec<u8>,
    deliveries: u32,
}

impl Tables for Memory {
    fn channels(&mut self) -> Result<Vec<String>> {
        Ok(self.limits.keys().cloned().collect())
    }

    fn limits(&mut self, channel: &str) -> Result<Option<Limits>> {
        Ok(self.limits.get(channel).copied())
    }

    fn set_limits(&mut self, channel: &str, limits: Limits) -> Result<()> {
        self.limits.insert(channel.to_owned(), limits);
        Ok(())
    }

    fn lanes(&mut self, channel: &str) -> Result<Vec<Lane>> {
        Ok(self.lanes.values().filter(|lane| lane.channel == channel).cloned().collect())
    }

    fn lane(&mut self, id: i64) -> Result<Option<Lane>> {
        Ok(self.lanes.get(&id).cloned())
    }

    fn lane_ids(&mut self) -> Result<Vec<i64>> {
        Ok(self.lanes.keys().copied().collect())
    }

    fn add_lane(&mut self, lane: &Lane) -> Result<()> {
        self.update_lane(lane)
    }

    fn update_lane(&mut self, lane: &Lane) -> Result<()> {
        self.lanes.insert(lane.id, lane.clone());
        Ok(())
    }

    fn remove_lane(&mut self, id: i64) -> Result<()> {
        self.lanes.remove(&id);
        while let Some((&key, _)) = self.waiting.range(keys_of(id)).next() {
            self.waiting.remove(&key);
        }
        Ok(())
    }

    fn add_reader(&mut self, reader_state: ReaderState) -> Result<i64> {
        self.readers_ever += 1;
        self.reader_states.insert(self.readers_ever, (self.process, reader_state));
        Ok(self.readers_ever)
    }

    fn reader_state(&mut self, reader: i64) -> Result<Option<ReaderState>> {
        Ok(self.reader_states.get(&reader).map(|(_, state)| *state))
    }

    fn set_cursor(&mut self, reader: i64, cursor: i64) -> Result<()> {
        self.reader_states.entry(reader).and_modify(|(_, state)| state.cursor = cursor);
        Ok(())
    }

    fn lower_cursors(&mut self, lane: i64, key: i64) -> Result<()> {
        let states = self.reader_states.values_mut().filter(|(_, state)| state.lane == lane);
        states.for_each(|(_, state)| state.cursor = state.cursor.min(key));
        Ok(())
    }

    fn has_readers(&mut self, lane: i64) -> Result<bool> {
        Ok(self.reader_states.values().any(|(_, state)| state.lane == lane))
    }

    fn remove_reader(&mut self, reader: i64) -> Result<()> {
        self.reader_states.remove(&reader);
        Ok(())
    }

    fn insert(&mut self, messages: &[(i64, &Message)]) -> Result<()> {
        self.waiting.extend(messages.iter().map(|(key, Message { subject, body, .. })| {
            (*key, Stored { subject: subject.clone(), body: body.to_vec(), deliveries: 0 })
        }));
        Ok(())
    }

    fn scan(&mut self, keys: Range<i64>, visit: &mut Visitor<'_>) -> Result<()> {
        let mut waiting = self.waiting.range(keys);
        let _ = waiting.try_for_each(|(&key, m)| visit(key, &m.subject, m.deliveries));
        Ok(())
    }

    fn read(&mut self, key: i64) -> Result<Lease> {
        let Stored { subject, body, .. } =
            self.waiting.get(&key).cloned().ok_or_else(|| missing("a message"))?;
        Ok(Lease { receipt: key as u64, subject, body, attempt: 0, damaged: false })
    }

    fn lease(&mut self, key: i64, reader: i64, attempt: u32) -> Result<Lease> {
        let stored = self.waiting.remove(&key).ok_or_else(|| missing("a message"))?;
        let (subject, body) = (stored.subject.clone(), stored.body.clone());
        let holder = Holder { reader, process: self.process };
        self.leased.insert(key, (holder, Stored { deliveries: attempt, ..stored }));
        Ok(Lease { receipt: key as u64, subject, body, attempt, damaged: false })
    }

    fn leased_by(&mut self, reader: i64) -> Result<Vec<i64>> {
        Ok(self
            .leased
            .iter()
            .filter(|(_, (by, _))| by.reader == reader)
            .map(|(&key, _)| key)
            .collect())
    }

    fn is_leased(&mut self, key: i64) -> Result<bool> {
        Ok(self.leased.contains_key(&key))
    }

    fn add_attempts(&mut self, leased: i64, count: i32) -> Result<()> {
        // A job that failed at first may come after the lease has ended.
        let held = self.leased.get_mut(&leased).map(|(_, stored)| stored);
        if let Some(stored) = held.or_else(|| self.waiting.get_mut(&leased)) {
            stored.deliveries = stored.deliveries.saturating_add_signed(count);
        }
        Ok(())
    }

    fn end_lease(&mut self, key: i64, counts: bool) -> Result<()> {
        let (_, mut stored) = self.leased.remove(&key).ok_or_else(|| missing("a delivery"))?;
        stored.deliveries -= u32::from(!counts);
        self.waiting.insert(key, stored);
        Ok(())
    }

    fn remove(&mut self, keys: &[i64]) -> Result<i64> {
        let remove = |key| {
            let leased = self.leased.remove(key).map(|(_, stored)| stored);
            let stored = leased.or_else(|| self.waiting.remove(key));
            Ok(stored.ok_or_else(|| missing("a message"))?.body.len() as i64)
        };
        keys.iter().map(remove).sum()
    }

    fn claim(&mut self, pipeline: &str) -> Result<bool> {
        let is_free = !self.claims.contains_key(pipeline);
        self.claims.entry(pipeline.to_owned()).or_insert(self.process);
        Ok(is_free)
    }

    fn has_claim(&mut self, pipeline: &str) -> Result<bool> {
        Ok(self.claims.contains_key(pipeline))
    }

    fn drop_claim(&mut self, pipeline: &str) -> Result<()> {
        self.claims.remove(pipeline);
        Ok(())
    }

    fn states(&mut self, pipeline: &str) -> Result<States> {
        Ok(self.states.get(pipeline).cloned().unwrap_or_default())
    }

    fn state(&mut self, pipeline: &str, key: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.states.get(pipeline).and_then(|states| states.get(key)).cloned())
    }

    fn state_keys(&mut self, pipeline: &str) -> Result<Vec<String>> {
        Ok(self.states.get(pipeline).into_iter().flat_map(States::keys).cloned().collect())
    }

    fn set_state(&mut self, pipeline: &str, key: &str, state: Option<&[u8]>) -> Result<()> {
        let states = self.states.entry(pipeline.to_owned()).or_default();
        match state {
            Some(state) => states.insert(key.to_owned(), state.to_vec()),
            None => states.remove(key),
        };
        Ok(())
    }
}

impl Memory {
    fn log(&mut self, id: i64) -> Result<&mut StoredLog> {
        self.logs.get_mut(&id).ok_or_else(|| missing("its log"))
    }
}

#[cfg(all(feature = "simulation", feature = "sqlite"))]
impl Memory {
    /// Of the messages, saved states and logs.
    pub fn bytes(&self) -> u64 {
        let states = self.states.values().flat_map(States::values);
        let logs = self.logs.values().flat_map(|log| log.entries.values().chain(&log.snapshot));
        let messages = self.lanes.values().map(|lane| lane.bytes as u64);
        messages.chain(states.chain(logs).map(|bytes| bytes.len() as u64)).sum()
    }

    /// Frees what a dead process held, even through a reader that another has attached.
    pub fn dismiss(&mut self, dead: usize) -> Result<()> {
        use super::rules::{detach, settle};
        use crate::messaging::backend::Verdict;

        self.claims.retain(|_, process| *process != dead);
        let held = self.leased.iter().filter(|(_, (by, _))| by.process == dead);
        for (key, reader) in Vec::from_iter(held.map(|(&key, (by, _))| (key, by.reader))) {
            settle(self, reader, &[key], Verdict::Retry)?;
        }
        let readers = self.reader_states.iter().filter(|(_, (process, _))| *process == dead);
        let readers = Vec::from_iter(readers.map(|(&reader, _)| reader));
        readers.into_iter().try_for_each(|reader| detach(self, reader, false))
    }
}

impl LogTables for Memory {
    fn find_log(&mut self, spec: &LogSpec) -> Result<Option<(i64, String)>> {
        let id = self.log_ids.get(&spec.variable).and_then(|parts| parts.get(&spec.part)).copied();
        id.map(|id| Ok((id, self.log(id)?.about.clone()))).transpose()
    }

    fn add_log(&mut self, spec: &LogSpec) -> Result<i64> {
        self.logs_ever += 1;
        let (id, about) = (self.logs_ever, spec.about.clone());
        self.log_ids.entry(spec.variable.clone()).or_default().insert(spec.part.clone(), id);
        self.logs.insert(id, StoredLog { about, ..StoredLog::default() });
        Ok(id)
    }

    fn remove_logs(&mut self, variable: &str) -> Result<bool> {
        let Some(parts) = self.log_ids.remove(variable) else { return Ok(false) };
        parts.values().for_each(|id| drop(self.logs.remove(id)));
        Ok(true)
    }

    fn extent(&mut self, log: i64) -> Result<Option<Extent>> {
        Ok(self.logs.get(&log).map(|log| log.extent))
    }

    fn set_extent(&mut self, log: i64, extent: Extent) -> Result<()> {
        self.log(log)?.extent = extent;
        Ok(())
    }

    fn entry(&mut self, log: i64, position: i64) -> Result<Option<Vec<u8>>> {
        Ok(self.log(log)?.entries.get(&position).cloned())
    }

    fn add_entry(&mut self, log: i64, position: i64, entry: &[u8]) -> Result<()> {
        self.log(log)?.entries.insert(position, entry.to_vec());
        Ok(())
    }

    fn remove_entries(&mut self, log: i64, through: i64) -> Result<()> {
        let entries = &mut self.log(log)?.entries;
        *entries = entries.split_off(&(through + 1));
        Ok(())
    }

    fn snapshot(&mut self, log: i64, _at: i64) -> Result<Option<Vec<u8>>> {
        Ok(self.log(log)?.snapshot.clone())
    }

    fn set_snapshot(&mut self, log: i64, _at: i64, state: &[u8]) -> Result<()> {
        self.log(log)?.snapshot = Some(state.to_vec());
        Ok(())
    }
}
