//! The file of a SQLite store: its format, damage to it, and sharing it.

use std::fs;
use std::path::{Path, PathBuf};

use rusqlite::Connection;
use tempfile::TempDir;

use crate::suite::states::add;
use crate::suite::*;

/// A copy of a store of format 1, taken while a consumer held message 19. Never make it anew.
fn sample() -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("store");
    fs::write(&path, include_bytes!("format-1.sqlite")).unwrap();
    (folder, path)
}

fn alter(path: &Path, sql: &str) {
    Connection::open(path).unwrap().execute_batch(sql).unwrap();
}

async fn open(path: &Path) -> Store {
    Store::sqlite(path).await.unwrap()
}

async fn assert_refused_untouched(path: &Path, why: &str) {
    let before = fs::read(path).unwrap();
    assert_refused(Store::sqlite(path).await, Kind::Damaged, &[path.to_str().unwrap(), why]);
    assert!(fs::read(path).unwrap() == before, "the file was changed");
}

on_runtime! { CurrentThread:
    async fn a_store_of_format_1_opens_with_all_that_it_held() {
        let (_folder, path) = sample();
        let store = open(&path).await;
        let queue = store.queue::<u64>("jobs").await.unwrap();
        assert_refused(queue.try_send(&0).await, Kind::Full, &[]);
        let consumer = queue.consumer().await.unwrap();
        let held = consumer.recv().await.unwrap();
        assert_eq!((*held, held.attempt(), held.subject()), (19, 2, "number.odd"));
        assert_eq!(receive(&consumer, 2).await, [15, 10]);
        let letter = only(queue.dead_letters().await).await;
        assert_eq!((letter.bytes(), letter.cause()), (&b"7"[..], "unlucky"));
        let topic = store.topic::<u64>("news").await.unwrap();
        let audit = Subscription::new().durable("audit").subject("*.odd");
        assert_eq!(receive(&topic.subscribe_with(audit).await.unwrap(), 2).await, [1, 3]);
        assert_eq!(topic.backlog().await.unwrap(), 0);
        assert_eq!(add(&store, "sums", "total", 2).await.unwrap(), 42);
    }

    async fn a_later_format_or_a_foreign_file_is_refused_and_left_alone() {
        let (_folder, path) = sample();
        alter(&path, "PRAGMA user_version = 3");
        assert_refused_untouched(&path, "format 3").await;
        fs::remove_file(&path).unwrap();
        alter(&path, "CREATE TABLE accounts (name)");
        assert_refused_untouched(&path, "another program").await;
        fs::write(&path, "no database\n".repeat(100)).unwrap();
        assert_refused_untouched(&path, "not a database").await;
    }

    async fn a_store_is_not_upgraded_under_an_older_release() {
        let (_folder, path) = sample();
        alter(&path, "INSERT INTO owners VALUES (77)");
        let lock = Connection::open(path.with_file_name("store-lock77")).unwrap();
        lock.execute_batch("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE").unwrap();
        assert_refused(Store::sqlite(&path).await, Kind::Unavailable, &["an older version"]);
        drop(lock);
        assert_eq!(add(&open(&path).await, "sums", "total", 2).await.unwrap(), 42);
    }

    async fn messages_that_share_rows_are_settled_one_by_one() {
        let (_folder, path) = sample();
        let all = Vec::from_iter(0..200);
        let queue = open(&path).await.queue::<u64>("many").await.unwrap();
        queue.send_all(&all).await.unwrap();
        let (consumer, mut held) = (queue.consumer().await.unwrap(), Vec::new());
        for _ in &all {
            held.push(consumer.recv().await.unwrap());
        }
        for message in held.extract_if(.., |message| **message % 3 != 1) {
            message.ack().await.unwrap();
        }
        drop((held, consumer));
        let left = Vec::from_iter((1..200).step_by(3));
        assert_eq!(queue.backlog().await.unwrap(), left.len() as u64);
        assert_eq!(receive(&queue.consumer().await.unwrap(), left.len()).await, left);
        assert_eq!(queue.backlog().await.unwrap(), 0);
        let packs = "SELECT count(present) FROM messages";
        assert_eq!(Connection::open(&path).unwrap().query_row(packs, [], |row| row.get(0)), Ok(0));
    }

    async fn damage_within_a_shared_row_is_noticed() {
        let (_folder, path) = sample();
        let queue = open(&path).await.queue::<u64>("many").await.unwrap();
        queue.send_all(&[1, 2, 3]).await.unwrap();
        // Each message takes 9 bytes, and this is the body of the second.
        let body = "CAST(substr(body, 1, 17) || '5' || substr(body, 19) AS BLOB)";
        alter(&path, &format!("UPDATE messages SET body = {body} WHERE present = 7"));
        assert_eq!(receive(&queue.consumer().await.unwrap(), 2).await, [1, 3]);
        let letter = only(queue.dead_letters().await).await;
        assert_eq!((letter.bytes(), letter.cause()), (&b"5"[..], "it was damaged in the store"));

        queue.send_all(&[1, 2, 3]).await.unwrap();
        alter(&path, "UPDATE messages SET present = 5 WHERE present = 7");
        let received = queue.consumer().await.unwrap().recv().await;
        assert_refused(received, Kind::Damaged, &["messages in a row"]);
    }

    async fn a_cut_or_overwritten_file_is_reported() {
        let (_folder, path) = sample();
        let mut bytes = fs::read(&path).unwrap();
        let half = bytes.len() / 2;
        fs::write(&path, &bytes[..half]).unwrap();
        assert_refused_untouched(&path, "damaged").await;
        bytes[half..].fill(0x55);
        fs::write(&path, bytes).unwrap();
        assert_refused_untouched(&path, "damaged").await;
    }

    async fn a_damaged_message_goes_to_the_dead_letters_and_the_rest_flow() {
        let (_folder, path) = sample();
        alter(&path, "UPDATE messages SET body = CAST('5' AS BLOB) WHERE body = CAST('1' AS BLOB)");
        let topic = open(&path).await.topic::<u64>("news").await.unwrap();
        let audit = Subscription::new().durable("audit").subject("*.odd");
        assert_eq!(receive(&topic.subscribe_with(audit).await.unwrap(), 1).await, [3]);
        let letter = only(topic.dead_letters().await).await;
        assert_eq!((letter.bytes(), letter.cause()), (&b"5"[..], "it was damaged in the store"));
    }

    async fn a_damaged_state_is_an_error_until_it_is_forgotten() {
        let (_folder, path) = sample();
        alter(&path, "UPDATE states SET state = x'0107'");
        let store = open(&path).await;
        let error = add(&store, "sums", "total", 2).await.unwrap_err();
        assert_mentions(format!("{error:#}"), &["`total` is damaged"]);
        assert!(store.forget_state("sums", "total").await.unwrap());
        assert_eq!(add(&store, "sums", "total", 2).await.unwrap(), 2);
    }

    async fn damage_fails_no_call_that_merely_shares_its_commit() {
        let (_folder, path) = sample();
        alter(&path, "UPDATE states SET state = x'0107'");
        let store = open(&path).await;
        let queue = store.queue::<u64>("other").await.unwrap();
        // While the file is locked, the calls gather.
        let rival = Connection::open(&path).unwrap();
        rival.execute_batch("BEGIN IMMEDIATE").unwrap();
        let mut first = Box::pin(queue.send(&0));
        assert!(waits(&mut first).await);
        let mut before = Box::pin(queue.send(&1));
        let mut damaged = Box::pin(add(&store, "sums", "total", 2));
        let mut after = Box::pin(queue.send(&2));
        assert!(waits(&mut before).await && waits(&mut damaged).await && waits(&mut after).await);
        drop(rival);
        tokio::try_join!(first, before, after).unwrap();
        assert_mentions(format!("{:#}", damaged.await.unwrap_err()), &["`total` is damaged"]);
        assert_eq!(queue.backlog().await.unwrap(), 3);
    }

    async fn a_damaged_name_is_reported_rather_than_taken_for_a_missing_state() {
        let (_folder, path) = sample();
        let sound = fs::read(&path).unwrap();
        let places: Vec<_> =
            (0..sound.len()).filter(|&at| sound[at..].starts_with(b"sumstotal")).collect();
        assert_eq!(places.len(), 2, "one in the table and one in its index");
        for at in places {
            let mut bytes = sound.clone();
            bytes[at] ^= 1;
            fs::write(&path, bytes).unwrap();
            assert_refused_untouched(&path, "damaged").await;
        }
    }

    async fn a_call_that_only_reads_does_not_wait_for_another_writer() {
        let (_folder, path) = sample();
        let queue = open(&path).await.queue::<u64>("jobs").await.unwrap();
        let rival = Connection::open(&path).unwrap();
        rival.execute_batch("BEGIN IMMEDIATE").unwrap();
        assert_eq!(queue.backlog().await.unwrap(), 3);
    }

    async fn a_path_that_cannot_hold_a_store_is_an_error() {
        let folder = tempfile::tempdir().unwrap();
        for path in [folder.path().to_owned(), folder.path().join("missing/store")] {
            assert_refused(
                Store::sqlite(&path).await,
                Kind::Unavailable,
                &[path.to_str().unwrap()],
            );
        }
        assert_refused(Store::sqlite("").await, Kind::Invalid, &["empty"]);
    }

    async fn stores_that_open_a_new_file_together_all_succeed() {
        for _ in 0..20 {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("store");
            let opened = futures::future::try_join_all((0..4).map(|_| Store::sqlite(&path))).await;
            assert_eq!(opened.unwrap().len(), 4);
        }
    }

    async fn two_stores_on_one_file_wake_each_other_and_respect_deliveries() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("store");
        let (one, other) = tokio::join!(open(&path), open(&path));
        let sender = jobs(&one, Options::new().max_messages(1), 0).await;
        let consumer = jobs(&other, Options::new(), 0).await.consumer().await.unwrap();
        let (got, sent) = tokio::join!(receive(&consumer, 4), sender.send_all(&[0, 1, 2, 3, 4]));
        assert_eq!((got, sent.unwrap()), (numbers(0..4), ()));
        let _held = consumer.recv().await.unwrap();
        let third = jobs(&open(&path).await, Options::new(), 0).await;
        assert!(is_empty(&third.consumer().await.unwrap()).await);
    }

    async fn a_locked_file_blocks_no_worker_and_waiting_sends_share_a_commit() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("store");
        let queue = jobs(&open(&path).await, Options::new(), 0).await;
        let log_size = || fs::metadata(folder.path().join("store-wal")).unwrap().len();
        let (before, rival) = (log_size(), Connection::open(&path).unwrap());
        rival.execute_batch("BEGIN IMMEDIATE").unwrap();
        let mut sends = futures::future::try_join_all((0..100).map(|n| queue.send(&n)));
        assert!(waits(&mut sends).await);
        drop(rival);
        sends.await.unwrap();
        // A commit adds at least one page to the log.
        assert!(log_size() - before < 50 * 4096);
    }

    async fn a_failed_write_is_an_error_and_a_failed_acknowledgement_is_made_good() {
        let (_folder, path) = sample();
        let queue = open(&path).await.queue::<u64>("jobs").await.unwrap();
        let (stays, leaves) = (queue.consumer().await.unwrap(), queue.consumer().await.unwrap());
        let deliveries = [stays.recv().await.unwrap(), leaves.recv().await.unwrap()];
        alter(
            &path,
            "CREATE TRIGGER t BEFORE DELETE ON messages BEGIN SELECT raise(FAIL, 'worn'); END",
        );
        for delivery in deliveries {
            assert_mentions(delivery.ack().await.unwrap_err(), &["`jobs`", "store", "worn"]);
        }
        // Its message goes back, and must not be deleted later.
        drop(leaves);
        queue.backlog().await.unwrap();
        alter(&path, "DROP TRIGGER t");
        queue.send(&20).await.unwrap();
        assert_eq!(receive(&queue.consumer().await.unwrap(), 3).await, [15, 10, 20]);
    }
}
