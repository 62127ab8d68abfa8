//! The tables, in SQL.

use std::ops::Range;
use std::sync::LazyLock;

use rusqlite::types::FromSql;
use rusqlite::{Connection, Params, Row};

use super::file::{OrStoreError, damaged};
use crate::extend::States;
use crate::messaging::backend::{Lease, Message};
use crate::messaging::error::Result;
use crate::messaging::local::tables::{Lane, Limits, ReaderState, Tables, Visitor, keys_of};

pub(super) struct Rows<'a> {
    pub db: &'a Connection,
    pub owner: i64,
}

pub(super) fn checksum(label: &[u8], bytes: &[u8]) -> i64 {
    static BLANK: LazyLock<crc32fast::Hasher> = LazyLock::new(crc32fast::Hasher::new);
    let mut hasher = BLANK.clone();
    hasher.update(label);
    hasher.update(bytes);
    // As a signed number it is stored in four bytes.
    i64::from(hasher.finalize() as i32)
}

/// Damage may have changed a column's type. The checksum then tells.
pub(super) fn bytes<'a>(row: &'a Row<'_>, column: usize) -> rusqlite::Result<&'a [u8]> {
    Ok(row.get_ref(column)?.as_bytes().unwrap_or_default())
}

fn lane(row: &Row<'_>) -> rusqlite::Result<Lane> {
    Ok(Lane {
        id: row.get(0)?,
        channel: row.get(1)?,
        name: row.get(2)?,
        filter: row.get(3)?,
        keep_latest: row.get(4)?,
        next_number: row.get(5)?,
        messages: row.get(6)?,
        bytes: row.get(7)?,
        leased: row.get(8)?,
        lost: row.get(9)?,
        pressed: row.get(10)?,
    })
}

fn state(row: &Row<'_>) -> rusqlite::Result<Result<(String, Vec<u8>)>> {
    let (key, state): (String, _) = (row.get(0)?, bytes(row, 1)?.to_vec());
    if row.get(2).ok() == Some(checksum(key.as_bytes(), &state)) {
        return Ok(Ok((key, state)));
    }
    let advice = "Begin anew under another checkpoint name";
    Ok(Err(damaged(format!("the saved state of `{key}` is damaged. {advice}"))))
}

impl Rows<'_> {
    pub fn execute(&self, sql: &str, params: impl Params) -> Result<()> {
        self.db
            .prepare_cached(sql)
            .and_then(|mut sql| sql.execute(params))
            .map(drop)
            .or_store_error()
    }

    pub fn query<R>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<R>,
    ) -> Result<Vec<R>> {
        let statement = self.db.prepare_cached(sql);
        statement.and_then(|mut sql| sql.query_map(params, read)?.collect()).or_store_error()
    }

    pub fn column<R: FromSql>(&self, sql: &str, params: impl Params) -> Result<Vec<R>> {
        self.query(sql, params, |row| row.get(0))
    }
}

impl Tables for Rows<'_> {
    fn channels(&mut self) -> Result<Vec<String>> {
        self.column("SELECT channel FROM channels", [])
    }

    fn limits(&mut self, channel: &str) -> Result<Option<Limits>> {
        let sql = "SELECT max_messages, max_bytes FROM channels WHERE channel = ?";
        let read = |row: &Row<'_>| Ok(Limits { messages: row.get(0)?, bytes: row.get(1)? });
        Ok(self.query(sql, [channel], read)?.pop())
    }

    fn set_limits(&mut self, channel: &str, limits: Limits) -> Result<()> {
        self.execute(
            "REPLACE INTO channels VALUES (?, ?, ?)",
            (channel, limits.messages, limits.bytes),
        )
    }

    fn lanes(&mut self, channel: &str) -> Result<Vec<Lane>> {
        self.query("SELECT * FROM lanes WHERE channel = ?", [channel], lane)
    }

    fn lane(&mut self, id: i64) -> Result<Option<Lane>> {
        Ok(self.query("SELECT * FROM lanes WHERE id = ?", [id], lane)?.pop())
    }

    fn lane_ids(&mut self) -> Result<Vec<i64>> {
        self.column("SELECT id FROM lanes ORDER BY id", [])
    }

    fn add_lane(&mut self, lane: &Lane) -> Result<()> {
        self.execute(
            "INSERT INTO lanes (id, channel, name, filter, keep_latest) VALUES (?, ?, ?, ?, ?)",
            (lane.id, &lane.channel, &lane.name, &lane.filter, lane.keep_latest),
        )
    }

    fn update_lane(&mut self, lane: &Lane) -> Result<()> {
        let &Lane { id, next_number, messages, bytes, leased, lost, pressed, .. } = lane;
        self.execute(
            "UPDATE lanes SET next_number = ?, messages = ?, bytes = ?, leased = ?, lost = ?,
             pressed = ? WHERE id = ?",
            (next_number, messages, bytes, leased, lost, pressed, id),
        )
    }

    fn remove_lane(&mut self, id: i64) -> Result<()> {
        let Range { start, end } = keys_of(id);
        self.execute("DELETE FROM messages WHERE key >= ? AND key < ?", [start, end])?;
        self.execute("DELETE FROM deliveries WHERE key >= ? AND key < ?", [start, end])?;
        self.execute("DELETE FROM lanes WHERE id = ?", [id])
    }

    fn add_reader(&mut self, reader_state: ReaderState) -> Result<i64> {
        let sql = "INSERT INTO readers (owner, lane, cursor) VALUES (?, ?, ?)";
        self.execute(sql, [self.owner, reader_state.lane, reader_state.cursor])?;
        Ok(self.db.last_insert_rowid())
    }

    fn reader_state(&mut self, reader: i64) -> Result<Option<ReaderState>> {
        let read = |row: &Row<'_>| Ok(ReaderState { lane: row.get(0)?, cursor: row.get(1)? });
        Ok(self.query("SELECT lane, cursor FROM readers WHERE id = ?", [reader], read)?.pop())
    }

    fn set_cursor(&mut self, reader: i64, cursor: i64) -> Result<()> {
        self.execute("UPDATE readers SET cursor = ? WHERE id = ?", [cursor, reader])
    }

    fn lower_cursors(&mut self, lane: i64, key: i64) -> Result<()> {
        self.execute("UPDATE readers SET cursor = ?1 WHERE lane = ?2 AND cursor > ?1", [key, lane])
    }

    fn has_readers(&mut self, lane: i64) -> Result<bool> {
        Ok(!self.column::<i64>("SELECT id FROM readers WHERE lane = ?", [lane])?.is_empty())
    }

    fn remove_reader(&mut self, reader: i64) -> Result<()> {
        self.execute("DELETE FROM readers WHERE id = ?", [reader])
    }

    fn insert(&mut self, messages: &[(i64, &Message)]) -> Result<()> {
        self.insert_messages(messages).or_store_error()
    }

    fn scan(&mut self, keys: Range<i64>, visit: &mut Visitor<'_>) -> Result<()> {
        self.scan_messages(keys, visit)
    }

    fn read(&mut self, key: i64) -> Result<Lease> {
        self.read_message(key, 0)
    }

    fn lease(&mut self, key: i64, reader: i64, attempt: u32) -> Result<Lease> {
        self.execute("REPLACE INTO deliveries VALUES (?, ?, ?)", (key, attempt, reader))?;
        self.read_message(key, attempt)
    }

    fn leased_by(&mut self, reader: i64) -> Result<Vec<i64>> {
        self.column("SELECT key FROM deliveries WHERE reader = ?", [reader])
    }

    fn is_leased(&mut self, key: i64) -> Result<bool> {
        let sql = "SELECT reader FROM deliveries WHERE key = ? AND reader IS NOT NULL";
        Ok(!self.column::<i64>(sql, [key])?.is_empty())
    }

    fn add_attempts(&mut self, leased: i64, count: i32) -> Result<()> {
        self.execute("UPDATE deliveries SET count = count + ? WHERE key = ?", (count, leased))
    }

    fn end_lease(&mut self, key: i64, counts: bool) -> Result<()> {
        let sql = "UPDATE deliveries SET reader = NULL, count = count - ? WHERE key = ?";
        self.execute(sql, (!counts, key))
    }

    fn remove(&mut self, keys: &[i64]) -> Result<i64> {
        self.remove_messages(keys)
    }

    fn claim(&mut self, pipeline: &str) -> Result<bool> {
        self.execute("DELETE FROM claims WHERE owner NOT IN (SELECT id FROM owners)", [])?;
        self.execute("INSERT OR IGNORE INTO claims VALUES (?, ?)", (pipeline, self.owner))?;
        Ok(self.db.changes() > 0)
    }

    fn has_claim(&mut self, pipeline: &str) -> Result<bool> {
        let sql = "SELECT id FROM claims JOIN owners ON id = owner WHERE pipeline = ?";
        Ok(self.column::<i64>(sql, [pipeline])? == [self.owner])
    }

    fn drop_claim(&mut self, pipeline: &str) -> Result<()> {
        self.execute("DELETE FROM claims WHERE pipeline = ? AND owner = ?", (pipeline, self.owner))
    }

    fn states(&mut self, pipeline: &str) -> Result<States> {
        let sql = "SELECT key, state, checksum FROM states WHERE pipeline = ?";
        self.query(sql, [pipeline], state)?.into_iter().collect()
    }

    fn state(&mut self, pipeline: &str, key: &str) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT key, state, checksum FROM states WHERE pipeline = ? AND key = ?";
        Ok(self.query(sql, [pipeline, key], state)?.pop().transpose()?.map(|(_, state)| state))
    }

    fn state_keys(&mut self, pipeline: &str) -> Result<Vec<String>> {
        self.column("SELECT key FROM states WHERE pipeline = ?", [pipeline])
    }

    fn set_state(&mut self, pipeline: &str, key: &str, state: Option<&[u8]>) -> Result<()> {
        let Some(state) = state else {
            return self
                .execute("DELETE FROM states WHERE pipeline = ? AND key = ?", [pipeline, key]);
        };
        let row = (pipeline, key, checksum(key.as_bytes(), state), state);
        self.execute("REPLACE INTO states VALUES (?, ?, ?, ?)", row)
    }
}
