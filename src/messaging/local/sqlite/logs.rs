//! The tables of logs, in SQL.

use rusqlite::{Params, Row};

use super::file::damaged;
use super::rows::{Rows, bytes, checksum};
use crate::messaging::error::Result;
use crate::messaging::local::tables::{Extent, LogTables};
use crate::messaging::log::LogSpec;

/// A snapshot may be larger than SQLite's largest row.
const PIECE: usize = 1 << 20;

/// Covers where a row belongs as well as what it holds.
fn checksum_at<const N: usize>(place: [i64; N], bytes: &[u8]) -> i64 {
    checksum(place.map(i64::to_le_bytes).as_flattened(), bytes)
}

fn extent_checksum(log: i64, extent: Extent) -> i64 {
    checksum_at([log, extent.gone, extent.snapshot, extent.head], &[])
}

fn verified<T>(value: T, is_sound: bool, what: impl std::fmt::Display) -> Result<T> {
    if is_sound { Ok(value) } else { Err(damaged(format!("{what} is damaged"))) }
}

impl Rows<'_> {
    fn one<R>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<Result<R>>,
    ) -> Result<Option<R>> {
        self.query(sql, params, read)?.pop().transpose()
    }
}

impl LogTables for Rows<'_> {
    fn find_log(&mut self, spec: &LogSpec) -> Result<Option<(i64, String)>> {
        let sql = "SELECT id, about, checksum FROM logs WHERE variable = ? AND part = ?";
        self.one(sql, [&spec.variable, &spec.part], |row| {
            let about = bytes(row, 1)?;
            let is_sound = row.get(2).ok() == Some(checksum(spec.part.as_bytes(), about));
            let found = (row.get(0)?, String::from_utf8_lossy(about).into_owned());
            Ok(verified(found, is_sound, "the description of its log"))
        })
    }

    fn add_log(&mut self, spec: &LogSpec) -> Result<i64> {
        let LogSpec { variable, part, about, .. } = spec;
        self.execute(
            "INSERT INTO logs (variable, part, checksum, about) VALUES (?, ?, ?, ?)",
            (variable, part, checksum(part.as_bytes(), about.as_bytes()), about),
        )?;
        let log = self.db.last_insert_rowid();
        self.set_extent(log, Extent::default()).map(|()| log)
    }

    fn remove_logs(&mut self, variable: &str) -> Result<bool> {
        let logs: Vec<i64> = self.column("SELECT id FROM logs WHERE variable = ?", [variable])?;
        for &log in &logs {
            self.execute("DELETE FROM log_entries WHERE log = ?", [log])?;
            self.execute("DELETE FROM log_snapshots WHERE log = ?", [log])?;
            self.execute("DELETE FROM log_extents WHERE log = ?", [log])?;
            self.execute("DELETE FROM logs WHERE id = ?", [log])?;
        }
        Ok(!logs.is_empty())
    }

    fn extent(&mut self, log: i64) -> Result<Option<Extent>> {
        let sql = "SELECT gone, snapshot, head, log_extents.checksum
                   FROM logs LEFT JOIN log_extents ON log = id WHERE id = ?";
        self.one(sql, [log], |row| {
            let extent = Extent { gone: row.get(0)?, snapshot: row.get(1)?, head: row.get(2)? };
            let is_sound = row.get(3).ok() == Some(extent_checksum(log, extent));
            Ok(verified(extent, is_sound, "the extent of its log"))
        })
    }

    fn set_extent(&mut self, log: i64, extent: Extent) -> Result<()> {
        let row = [log, extent.gone, extent.snapshot, extent.head, extent_checksum(log, extent)];
        self.execute("REPLACE INTO log_extents VALUES (?, ?, ?, ?, ?)", row)
    }

    fn entry(&mut self, log: i64, position: i64) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT entry, checksum FROM log_entries WHERE log = ? AND position = ?";
        self.one(sql, [log, position], |row| {
            let entry = bytes(row, 0)?;
            let is_sound = row.get(1).ok() == Some(checksum_at([log, position], entry));
            Ok(verified(entry.to_vec(), is_sound, format_args!("entry {position} of its log")))
        })
    }

    fn add_entry(&mut self, log: i64, position: i64, entry: &[u8]) -> Result<()> {
        let row = (log, position, checksum_at([log, position], entry), entry);
        self.execute("INSERT INTO log_entries VALUES (?, ?, ?, ?)", row)
    }

    fn remove_entries(&mut self, log: i64, through: i64) -> Result<()> {
        self.execute("DELETE FROM log_entries WHERE log = ? AND position <= ?", [log, through])
    }

    fn snapshot(&mut self, log: i64, at: i64) -> Result<Option<Vec<u8>>> {
        let count = "SELECT count(*) FROM log_snapshots WHERE log = ?";
        let pieces = self.column(count, [log])?.pop().unwrap_or(0);
        let sql = "SELECT piece, bytes, checksum FROM log_snapshots WHERE log = ? ORDER BY piece";
        let mut state = Vec::new();
        let soundness = self.query(sql, [log], |row| {
            let (place, piece) = ([log, at, pieces, row.get(0)?], bytes(row, 1)?);
            state.extend_from_slice(piece);
            Ok(row.get(2).ok() == Some(checksum_at(place, piece)))
        })?;
        verified((pieces > 0).then_some(state), !soundness.contains(&false), "its snapshot")
    }

    fn set_snapshot(&mut self, log: i64, at: i64, state: &[u8]) -> Result<()> {
        self.execute("DELETE FROM log_snapshots WHERE log = ?", [log])?;
        let pieces: Vec<_> = state.chunks(PIECE).chain(state.is_empty().then_some(state)).collect();
        pieces.iter().zip(0..).try_for_each(|(piece, number)| {
            let checksum = checksum_at([log, at, pieces.len() as i64, number], piece);
            let row = (log, number, checksum, piece);
            self.execute("INSERT INTO log_snapshots VALUES (?, ?, ?, ?)", row)
        })
    }
}
