//! Sending to a SQLite queue, against bare inserts with the same durability and commit size.

use std::path::Path;

use rusqlite::Connection;
use teejoin::messaging::{Codec, Options, Store};
use tokio::runtime::Runtime;

use crate::support::{Target, best, row, timed};

const BODY: [u8; 100] = [b'x'; 100];

/// Not the system's temporary folder, which may be in memory.
fn in_new_folder(work: impl FnOnce(&Path) -> f64) -> f64 {
    work(&tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap().path().join("db"))
}

fn bare(path: &Path, commits: u64, per_commit: u64) -> f64 {
    let db = Connection::open(path).unwrap();
    db.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
         CREATE TABLE messages (id INTEGER PRIMARY KEY, body BLOB NOT NULL)",
    )
    .unwrap();
    let [mut begin, mut insert, mut commit] =
        ["BEGIN", "INSERT INTO messages (body) VALUES (?)", "COMMIT"]
            .map(|s| db.prepare(s).unwrap());
    let total = commits * per_commit;
    timed(total, &total, || {
        for _ in 0..commits {
            begin.execute([]).unwrap();
            for _ in 0..per_commit {
                insert.execute([&BODY[..]]).unwrap();
            }
            commit.execute([]).unwrap();
        }
        db.last_insert_rowid() as u64
    })
}

/// One sender that waits for each confirmation, so no two of its sends share a commit.
fn queue(runtime: &Runtime, path: &Path, commits: u64, per_commit: u64) -> f64 {
    let total = commits * per_commit;
    let options = Options::with_codec(Codec::bytes()).max_messages(total);
    let store = runtime.block_on(Store::sqlite(path)).unwrap();
    let queue = runtime.block_on(store.queue_with("bench", options)).unwrap();
    let items = vec![BODY.to_vec(); per_commit as usize];
    let send = async move {
        for _ in 0..commits {
            queue.send_all(&items).await.unwrap();
        }
        queue.backlog().await.unwrap()
    };
    timed(total, &total, || runtime.block_on(runtime.spawn(send)).unwrap())
}

pub fn run(runtime: &Runtime) {
    for (commits, per_commit) in [(2000, 1), (1000, 100), (200, 1000)] {
        let [ours, peer] = best([
            &mut || in_new_folder(|path| queue(runtime, path, commits, per_commit)),
            &mut || in_new_folder(|path| bare(path, commits, per_commit)),
        ]);
        let case = format!("durable queue, {per_commit} per commit / bare SQLite");
        let target = Target::TimesAsFast(if per_commit == 1 { 0.8 } else { 1.0 });
        row(&case, "us", ours / 1e3, peer / 1e3, target);
    }
}
