//! Opening a store's file, checking it, and making transactions on it.

use std::cell::Cell;
use std::path::Path;
use std::time::{Duration, Instant};

use rusqlite::{Connection, ErrorCode, OpenFlags};

use crate::messaging::error::{Error, ErrorKind, Result};

/// "tjoi" in ASCII.
const APPLICATION_ID: i64 = 0x746a_6f69;
const FORMAT: i64 = 2;
/// How long another process may keep the file locked.
const BUSY_TIMEOUT: Duration = Duration::from_secs(30);
/// SQLite's own pauses grow to 100 ms, and so miss the gaps between a busy process's commits.
const PAUSE: Duration = Duration::from_micros(200);

/// Not `From`, which would make rusqlite's version part of the public API.
pub(super) trait OrStoreError<T> {
    fn or_store_error(self) -> Result<T>;
}

impl<T> OrStoreError<T> for rusqlite::Result<T> {
    fn or_store_error(self) -> Result<T> {
        self.map_err(|error| match error.sqlite_error_code() {
            // With no code, a row or a column was not as it was written.
            None
            | Some(
                ErrorCode::DatabaseCorrupt
                | ErrorCode::NotADatabase
                | ErrorCode::ConstraintViolation,
            ) => damaged(format!("it is damaged ({error})")),
            Some(_) => Error::new(ErrorKind::Unavailable, &error).with_outage(is_busy(&error)),
        })
    }
}

pub(super) fn damaged(text: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Damaged, text)
}

pub(super) fn open(path: &Path) -> Result<Connection> {
    let flags = OpenFlags::default() - OpenFlags::SQLITE_OPEN_URI;
    let db = Connection::open_with_flags(path, flags).or_store_error()?;
    db.busy_handler(Some(pause_and_try_again)).or_store_error()?;
    db.set_prepared_statement_cache_capacity(64);
    // Nothing is written before the file is known to be ours, and sound.
    let is_new = is_blank(&db)?;
    // `quick_check` would pass a damaged index, through which a row seems never to have been there.
    let report: String =
        db.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0)).or_store_error()?;
    if report != "ok" {
        return Err(damaged(format!("it is damaged ({})", report.replace('\n', " "))));
    }
    use_wal(&db)?;
    db.execute_batch("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON").or_store_error()?;
    if is_new {
        transaction(&db, || if is_blank(&db)? { create_tables(&db) } else { Ok(()) })?;
    }
    Ok(db)
}

fn pause_and_try_again(pauses_so_far: i32) -> bool {
    thread_local!(static BEGAN: Cell<Instant> = Cell::new(Instant::now()));
    if pauses_so_far == 0 {
        BEGAN.set(Instant::now());
    }
    std::thread::sleep(PAUSE);
    BEGAN.get().elapsed() < BUSY_TIMEOUT
}

/// Refuses a file that is neither blank nor of a known format.
fn is_blank(db: &Connection) -> Result<bool> {
    let sql = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
               FROM pragma_application_id, pragma_user_version";
    match db.query_row(sql, [], |row| <(i64, i64, i64)>::try_from(row)).or_store_error()? {
        (0, 0, 0) => Ok(true),
        (APPLICATION_ID, 1..=FORMAT, _) => Ok(false),
        (APPLICATION_ID, format, _) => Err(damaged(format!(
            "it has format {format}, and this version of teejoin reads up to format {FORMAT}"
        ))),
        _ => Err(damaged("it is another program's database. Give the store a file of its own")),
    }
}

fn use_wal(db: &Connection) -> Result<()> {
    let began = Instant::now();
    let mode: String = loop {
        match db.query_row("PRAGMA journal_mode = WAL", [], |row| row.get(0)) {
            // SQLite does not wait when two connections make this change at once.
            Err(error) if is_busy(&error) && began.elapsed() < BUSY_TIMEOUT => {
                std::thread::sleep(Duration::from_millis(2));
            }
            mode => break mode.or_store_error()?,
        }
    };
    let refusal = || Error::new(ErrorKind::Unavailable, "its file system does not support WAL");
    (mode == "wal").then_some(()).ok_or_else(refusal)
}

pub(super) fn is_busy(error: &rusqlite::Error) -> bool {
    error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
}

fn create_tables(db: &Connection) -> Result<()> {
    let marks = format!("PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = 1");
    db.execute_batch(include_str!("schema.sql"))
        .and_then(|()| db.execute_batch(&marks))
        .or_store_error()
}

/// Brings the file to this format, within a transaction. An older release could not read it then.
pub(super) fn upgrade(db: &Connection, is_alone: impl FnOnce() -> Result<bool>) -> Result<()> {
    if db.query_row("PRAGMA user_version", [], |row| row.get(0)) == Ok(FORMAT) {
        return Ok(());
    }
    if !is_alone()? {
        let why = "an older version of teejoin has it open. Stop that, so that it can be upgraded";
        return Err(Error::new(ErrorKind::Unavailable, why));
    }
    db.execute_batch(include_str!("format-2.sql")).or_store_error()
}

/// Takes the write lock first, since SQLite cannot wait for it in the middle of a transaction.
pub(super) fn transaction<R>(db: &Connection, work: impl FnOnce() -> Result<R>) -> Result<R> {
    enclose(db, "BEGIN IMMEDIATE", work)
}

/// Sees every commit that has ended, and waits for no writer.
pub(super) fn reading<R>(db: &Connection, work: impl FnOnce() -> Result<R>) -> Result<R> {
    enclose(db, "BEGIN DEFERRED", work)
}

fn enclose<R>(db: &Connection, begin: &str, work: impl FnOnce() -> Result<R>) -> Result<R> {
    let run = |sql| db.prepare_cached(sql).and_then(|mut sql| sql.execute([])).or_store_error();
    run(begin)?;
    let result = work().and_then(|value| run("COMMIT").map(|_| value));
    if !db.is_autocommit() {
        run("ROLLBACK")?;
    }
    result
}
