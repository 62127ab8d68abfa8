//! Eternal variables in a SQLite file: crashes, other processes, growth, damage and the format.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rusqlite::Connection;
use serde::{Deserialize, Serialize};
use teejoin::messaging::{Error, ErrorKind as Kind, Store};
use teejoin::shared::{Counter, Data, List, Map, Set, SharedMut, Storable, Value, Variable};
use tempfile::TempDir;

use crate::support::*;

const DEFAULT_FILE: &str = "teejoin.sqlite";
/// So heavy that a snapshot falls due every 64 entries.
const BALLAST: usize = 4096;

/// Shows a write that is lost, repeated or out of order.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Journal(Vec<u64>);

impl Data for Journal {
    type Op = (u64, String);
    type Reply = ();

    fn apply(&mut self, (number, _ballast): Self::Op) {
        self.0.push(number);
    }
}

impl Storable for Journal {}

async fn note(journal: &SharedMut<Journal>, number: u64) {
    journal.update((number, "x".repeat(BALLAST))).await.unwrap();
}

fn folder() -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(DEFAULT_FILE);
    (folder, path)
}

/// Through a store of its own, so that all it knows comes from the file.
async fn open<D: Storable>(path: &Path, name: &str, initial: D) -> Result<SharedMut<D>, Error> {
    let store = Store::sqlite(path).await.unwrap();
    Variable::new(name, initial).mutable().eternal().store(&store).open().await
}

async fn journal(path: &Path) -> SharedMut<Journal> {
    open(path, "journal", Journal::default()).await.unwrap()
}

fn ask(path: &Path, sql: &str) -> i64 {
    Connection::open(path).unwrap().query_row(sql, [], |row| row.get(0)).unwrap()
}

/// Obeys lines of input, on a journal in the default store.
#[test]
#[ignore = "the process that the other tests start"]
fn peer() {
    run_on(Runtime::TwoWorkers, async || {
        let variable = Variable::new("journal", Journal::default()).mutable().eternal();
        let journal = variable.open().await.unwrap();
        let next_line = || std::io::stdin().lines().next();
        while let Some(line) = tokio::task::spawn_blocking(next_line).await.unwrap() {
            let line = line.unwrap();
            let Some((first, end)) = line.split_once("..") else {
                println!("\nanswer {}", journal.get().await.unwrap().0.len());
                continue;
            };
            for number in first.parse().unwrap()..end.parse().unwrap() {
                note(&journal, number).await;
                println!("\nanswer {number}");
            }
        }
    });
}

struct Peer {
    child: Child,
    answers: Box<dyn Iterator<Item = u64> + Send>,
}

impl Peer {
    fn start(folder: &TempDir) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", "eternal::peer", "--ignored", "--nocapture"]).current_dir(folder);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        let answers = lines.filter_map(|line| line.strip_prefix("answer ")?.parse().ok());
        Self { child, answers: Box::new(answers) }
    }

    /// It answers with each number once that is confirmed.
    fn write(&mut self, numbers: std::ops::Range<u64>) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{numbers:?}").unwrap();
    }

    fn length(&mut self) -> u64 {
        writeln!(self.child.stdin.as_ref().unwrap(), "length").unwrap();
        self.answers.next().unwrap()
    }

    /// Returns every number that it had confirmed.
    fn kill_after(mut self, writes: usize, delay: Duration) -> Vec<u64> {
        let mut confirmed: Vec<_> = self.answers.by_ref().take(writes).collect();
        std::thread::sleep(delay);
        let so_far = (confirmed.len(), self.child.try_wait().unwrap());
        assert_eq!(so_far, (writes, None), "it has failed");
        self.child.kill().unwrap();
        confirmed.extend(&mut self.answers);
        confirmed
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

/// Holds a variable of each stock type, as a snapshot and later entries. The entries that the
/// snapshots cover were cut out to keep it small. Never make it anew.
fn sample() -> (TempDir, PathBuf) {
    let (folder, path) = folder();
    fs::write(&path, include_bytes!("format-1.sqlite")).unwrap();
    (folder, path)
}

on_two_workers! {
    async fn every_confirmed_write_is_there_once_after_fifty_kills() {
        let (folder, path) = folder();
        let (mut random, mut rounds) = (fastrand::Rng::with_seed(6), Vec::new());
        for round in 0..50 {
            // Every fifth falls while the variable is created, or read back.
            let (writes, micros) =
                if round % 5 == 0 { (0, 30_000) } else { (random.usize(1..80), 3000) };
            let mut peer = Peer::start(&folder);
            peer.write(round << 32..u64::MAX);
            rounds.push(peer.kill_after(writes, Duration::from_micros(random.u64(..micros))));
        }
        let stored = journal(&path).await.peek().0.clone();
        let mut rest = &stored[..];
        for (round, confirmed) in (0..).zip(rounds) {
            rest = rest.strip_prefix(&confirmed[..]).unwrap_or_else(|| panic!("round {round}"));
            let under_way = (round << 32) + confirmed.len() as u64;
            rest = rest.strip_prefix(&[under_way]).unwrap_or(rest);
        }
        assert_eq!(rest, [0; 0]);
        assert!(ask(&path, "SELECT gone FROM log_extents") > 0, "the log was never cut");
    }

    async fn an_atomic_read_shows_every_write_that_another_process_has_finished() {
        let (folder, path) = folder();
        let (mut peer, journal) = (Peer::start(&folder), journal(&path).await);
        for turn in (0..200).step_by(2) {
            peer.write(turn..turn + 1);
            assert_eq!(peer.answers.next(), Some(turn));
            assert_eq!(journal.get().await.unwrap().0.last(), Some(&turn));
            note(&journal, turn + 1).await;
            assert_eq!(peer.length(), turn + 2);
        }
    }

    async fn two_processes_that_write_at_once_lose_nothing_and_a_watcher_sees_it() {
        let (folder, path) = folder();
        let watched = journal(&path).await;
        let mut peers = [0, 1000].map(|first| {
            let mut peer = Peer::start(&folder);
            peer.write(first..first + 150);
            peer
        });
        let mut states = watched.watch();
        while states.next().await.unwrap().0.len() < 300 {}
        for (peer, first) in peers.iter_mut().zip([0, 1000]) {
            let confirmed: Vec<_> = peer.answers.by_ref().take(150).collect();
            let mut its = watched.peek().0.clone();
            its.retain(|number| (first..first + 150).contains(number));
            assert_eq!((its, peer.length()), (confirmed, 300));
        }
    }

    async fn with_no_store_it_lives_in_the_default_file_of_the_working_directory() {
        let (folder, path) = folder();
        let mut first = Peer::start(&folder);
        first.write(0..3);
        drop(first.child.stdin.take());
        assert!(first.child.wait().unwrap().success());
        assert_eq!(Peer::start(&folder).length(), 3);
        assert_eq!(journal(&path).await.peek().0, [0, 1, 2]);
        assert_eq!(Peer::start(&tempfile::tempdir().unwrap()).length(), 0);
    }

    async fn the_file_stays_small_however_much_is_written() {
        let (_folder, path) = folder();
        let value = open(&path, "value", Value(String::new())).await.unwrap();
        let text = |number: usize| format!("{number:BALLAST$}");
        for number in 0..2000 {
            value.set(text(number)).await.unwrap();
        }
        let size = ask(&path, "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size");
        assert!(size < 2 << 20, "8 MB of writes have left {size} bytes");
        let again = open(&path, "value", Value(String::new())).await.unwrap();
        assert_eq!(again.peek().0, text(1999));
    }

    async fn damage_is_an_error_that_names_its_place_until_the_variable_is_forgotten() {
        let its = "log = (SELECT id FROM logs WHERE variable = 'counter')";
        for (damage, place) in [
            (format!("UPDATE log_entries SET entry = x'0100' WHERE {its}"), "entry"),
            (format!("DELETE FROM log_entries WHERE {its}"), "entry"),
            (format!("UPDATE log_snapshots SET bytes = substr(bytes, 2) WHERE {its}"), "snapshot"),
            (format!("DELETE FROM log_snapshots WHERE {its}"), "snapshot"),
            (format!("UPDATE log_extents SET head = head - 1 WHERE {its}"), "extent"),
            ("UPDATE logs SET about = '{}' WHERE variable = 'counter'".into(), "description"),
        ] {
            let (_folder, path) = sample();
            Connection::open(&path).unwrap().execute_batch(&damage).unwrap();
            let error = open(&path, "counter", Counter(0)).await.unwrap_err();
            assert_eq!(error.kind(), Kind::Damaged, "{error}");
            assert_mentions(error, &["`counter`", path.to_str().unwrap(), place]);
            assert_eq!(open(&path, "value", Value(String::new())).await.unwrap().peek().0, "last");
            let store = Store::sqlite(&path).await.unwrap();
            assert!(store.forget_variable("counter").await.unwrap());
            assert_eq!(open(&path, "counter", Counter(7)).await.unwrap().peek().0, 7);
        }
    }

    async fn a_file_of_format_1_opens_with_every_stock_type_whole() {
        let (_folder, path) = sample();
        let with_both = "SELECT count(*) FROM log_extents WHERE 0 < snapshot AND snapshot < head";
        assert_eq!(ask(&path, with_both), 5);
        assert_eq!(open(&path, "value", Value(String::new())).await.unwrap().peek().0, "last");
        assert_eq!(open(&path, "counter", Counter(0)).await.unwrap().peek().0, 42);
        let list = open(&path, "list", List::<u64>::default()).await.unwrap().peek();
        assert_eq!(list.iter().copied().collect::<Vec<_>>(), [1, 2, 4]);
        let set = open(&path, "set", Set::<u64>::default()).await.unwrap().peek();
        assert!(set.len() == 2 && set.contains(&1) && set.contains(&3), "{set:?}");
        let map = open(&path, "map", Map::<String, u64>::default()).await.unwrap().peek();
        assert_eq!((map.len(), map.get("a"), map.get("c")), (2, Some(&1), Some(&3)));
    }
}
