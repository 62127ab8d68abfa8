//! The records of a local store, and the plain operations on them.
//!
//! Messages wait in *lanes*: a queue has one, and a topic has one for each subscriber. A message's
//! key is its lane, its rank and its number, so key order is the order of delivery.

use std::ops::{ControlFlow, Range};

use crate::extend::States;
use crate::messaging::backend::{Lease, Message, TOP_PRIORITY};
use crate::messaging::error::Result;
use crate::messaging::log::LogSpec;

const NUMBER_BITS: u32 = 44;
const LANE_SHIFT: u32 = NUMBER_BITS + 4;
pub(super) const NUMBERS: i64 = 1 << NUMBER_BITS;
/// The end of the last lane's keys still fits an `i64`.
pub(super) const LANES: i64 = (1 << (63 - LANE_SHIFT)) - 1;

pub(super) fn keys_of(lane: i64) -> Range<i64> {
    lane << LANE_SHIFT..(lane + 1) << LANE_SHIFT
}

pub(super) fn key(lane: i64, priority: u8, number: i64) -> i64 {
    keys_of(lane).start | i64::from(TOP_PRIORITY - priority) << NUMBER_BITS | number
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Limits {
    pub messages: i64,
    pub bytes: i64,
}

#[derive(Clone, Default)]
pub(super) struct Lane {
    pub id: i64,
    pub channel: String,
    /// Empty for a queue's. With none, the lane goes when its reader does.
    pub name: Option<String>,
    pub filter: Option<String>,
    pub keep_latest: Option<i64>,
    pub next_number: i64,
    /// Leased ones included, as in `bytes`.
    pub messages: i64,
    pub bytes: i64,
    pub leased: i64,
    pub lost: i64,
    /// It has refused a message since it last made room.
    pub pressed: bool,
}

#[derive(Clone, Copy)]
pub(super) struct ReaderState {
    pub lane: i64,
    /// Below this key, nothing waits that the reader wants.
    pub cursor: i64,
}

/// Three positions in a log, in rising order. Each is 0 at first.
#[derive(Clone, Copy, Default)]
pub(super) struct Extent {
    /// The last entry that has been deleted.
    pub gone: i64,
    /// The last that the snapshot covers.
    pub snapshot: i64,
    pub head: i64,
}

/// Is shown a message's key, subject and deliveries so far.
pub(super) type Visitor<'a> = dyn FnMut(i64, &str, u32) -> ControlFlow<()> + 'a;

/// All calls of one job are one transaction.
pub(super) trait Tables: LogTables {
    fn channels(&mut self) -> Result<Vec<String>>;
    fn limits(&mut self, channel: &str) -> Result<Option<Limits>>;
    fn set_limits(&mut self, channel: &str, limits: Limits) -> Result<()>;

    fn lanes(&mut self, channel: &str) -> Result<Vec<Lane>>;
    fn lane(&mut self, id: i64) -> Result<Option<Lane>>;
    /// In rising order.
    fn lane_ids(&mut self) -> Result<Vec<i64>>;
    fn add_lane(&mut self, lane: &Lane) -> Result<()>;
    /// Saves its counts.
    fn update_lane(&mut self, lane: &Lane) -> Result<()>;
    /// With its messages.
    fn remove_lane(&mut self, id: i64) -> Result<()>;

    /// Returns an id that has never been used.
    fn add_reader(&mut self, reader_state: ReaderState) -> Result<i64>;
    fn reader_state(&mut self, reader: i64) -> Result<Option<ReaderState>>;
    fn set_cursor(&mut self, reader: i64, cursor: i64) -> Result<()>;
    /// Moves the lane's cursors that are above `key` back to it.
    fn lower_cursors(&mut self, lane: i64, key: i64) -> Result<()>;
    fn has_readers(&mut self, lane: i64) -> Result<bool>;
    fn remove_reader(&mut self, reader: i64) -> Result<()>;

    fn insert(&mut self, messages: &[(i64, &Message)]) -> Result<()>;
    /// Visits the messages that are not leased, in order.
    fn scan(&mut self, keys: Range<i64>, visit: &mut Visitor<'_>) -> Result<()>;
    /// A copy of one that is not leased.
    fn read(&mut self, key: i64) -> Result<Lease>;
    fn lease(&mut self, key: i64, reader: i64, attempt: u32) -> Result<Lease>;
    fn leased_by(&mut self, reader: i64) -> Result<Vec<i64>>;
    fn is_leased(&mut self, key: i64) -> Result<bool>;
    fn add_attempts(&mut self, leased: i64, count: i32) -> Result<()>;
    fn end_lease(&mut self, key: i64, counts: bool) -> Result<()>;
    /// Returns the size of their bodies.
    fn remove(&mut self, keys: &[i64]) -> Result<i64>;

    /// Gives the pipeline's name to this handle of the store, unless any live one has it.
    fn claim(&mut self, pipeline: &str) -> Result<bool>;
    fn has_claim(&mut self, pipeline: &str) -> Result<bool>;
    fn drop_claim(&mut self, pipeline: &str) -> Result<()>;

    fn states(&mut self, pipeline: &str) -> Result<States>;
    fn state(&mut self, pipeline: &str, key: &str) -> Result<Option<Vec<u8>>>;
    fn state_keys(&mut self, pipeline: &str) -> Result<Vec<String>>;
    fn set_state(&mut self, pipeline: &str, key: &str, state: Option<&[u8]>) -> Result<()>;
}

pub(super) trait LogTables {
    /// Returns its id, and what its creator said about it.
    fn find_log(&mut self, spec: &LogSpec) -> Result<Option<(i64, String)>>;
    /// Returns an id that has never been used.
    fn add_log(&mut self, spec: &LogSpec) -> Result<i64>;
    /// With all that they hold. Says whether there were any.
    fn remove_logs(&mut self, variable: &str) -> Result<bool>;

    /// `None` if the log has been removed.
    fn extent(&mut self, log: i64) -> Result<Option<Extent>>;
    fn set_extent(&mut self, log: i64, extent: Extent) -> Result<()>;

    fn entry(&mut self, log: i64, position: i64) -> Result<Option<Vec<u8>>>;
    fn add_entry(&mut self, log: i64, position: i64, entry: &[u8]) -> Result<()>;
    fn remove_entries(&mut self, log: i64, through: i64) -> Result<()>;

    /// A log has at most one. `at` is the position that it was stored with.
    fn snapshot(&mut self, log: i64, at: i64) -> Result<Option<Vec<u8>>>;
    fn set_snapshot(&mut self, log: i64, at: i64, state: &[u8]) -> Result<()>;
}
