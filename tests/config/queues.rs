//! Queues and topics in files: messages that fail, find no room or reader, or meet an edit.

use teejoin::messaging::{Codec, Options, Queue, Store, Subscription};
use tempfile::TempDir;

use crate::connectors::Warnings;
use crate::kit::*;

/// A SQLite store, which files know as `disk`, with the queue `q`.
struct Disk {
    folder: TempDir,
    store: Store,
    queue: Queue<Vec<u8>>,
}

impl Disk {
    async fn with(messages: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        let store = Store::sqlite(folder.path().join("store")).await.unwrap();
        let queue = store.queue_with("q", Options::with_codec(Codec::bytes())).await.unwrap();
        let messages: Vec<_> = messages.iter().map(|text| text.as_bytes().to_vec()).collect();
        queue.send_all(&messages).await.unwrap();
        Self { folder, store, queue }
    }

    fn file(&self, stages: &str) -> PipelineFile {
        let path = self.folder.path().join("store");
        let stores = format!("stores: {{ disk: {{ sqlite: {path:?} }}, here: memory }}");
        PipelineFile::parse("test.yaml", &format!("version: 1\n{stores}\nstages:{stages}\n"))
            .unwrap()
    }

    /// Moves what `source` reads, if it has an `n`, to the queue `done`.
    fn adding(&self, source: &str) -> PipelineFile {
        self.file(&format!(
            "
            take: {{ store: disk, {source} }}
            add: {{ type: map, inputs: [take], script: 'r.n += 1;' }}
            put: {{ type: write_queue, inputs: [add], store: disk, queue: done }}"
        ))
    }

    /// Empties what `source` reads.
    async fn read(&self, source: &str) -> Vec<String> {
        let file = self.file(&format!(
            "
            take: {{ store: disk, until_empty: true, {source} }}
            out: {{ type: output, inputs: [take] }}"
        ));
        run(&file).await.unwrap().0
    }
}

const MIXED: &[&str] = &[r#"{"n":1}"#, "{}", "junk", r#"{"n":2}"#];
const DONE: &str = "type: read_queue, queue: done";
const DEAD: &str = "type: read_queue, queue: q, dead_letters: true";

on_two_workers! {
    async fn a_job_sets_its_failed_messages_aside_does_the_rest_once_and_fails_at_its_end() {
        let disk = Disk::with(MIXED).await;
        let job = disk.adding("type: read_queue, queue: q, until_empty: true");
        let error = run(&job).await.unwrap_err();
        assert_mentions(error, &["2 messages failed", "the dead letters of the queue `q`"]);
        run(&job).await.unwrap();
        assert_eq!(disk.read(DONE).await, [r#"{"n":2}"#, r#"{"n":3}"#]);
        let letters = disk.read(DEAD).await;
        assert_eq!(letters.len(), 2);
        assert_mentions(&letters[0], &["stage `add` failed", r#""record":{},"attempts":1"#]);
        assert_mentions(&letters[1], &["no JSON object", r#""record":"junk""#]);
    }

    async fn with_max_attempts_dead_letters_are_no_failure() {
        let disk = Disk::with(MIXED).await;
        let job = disk.adding("type: read_queue, queue: q, until_empty: true, max_attempts: 1");
        run(&job).await.unwrap();
        assert_eq!((disk.read(DONE).await.len(), disk.read(DEAD).await.len()), (2, 2));
    }

    async fn a_service_outlives_the_failed_messages_of_its_topic() {
        let disk = Disk::with(&[]).await;
        let topic = disk.store.topic_with("t", Options::with_codec(Codec::bytes())).await.unwrap();
        drop(topic.subscribe_with(Subscription::new().durable("me")).await.unwrap());
        let messages: Vec<_> = MIXED.iter().map(|text| text.as_bytes().to_vec()).collect();
        topic.publish_all(&messages).await.unwrap();
        let service = disk.adding("type: read_topic, topic: t, durable: me");
        let live = Registry::new().load(&service).await.unwrap().start().await.unwrap();
        while topic.backlog().await.unwrap() > 0 {
            tokio::time::sleep(MILLI).await;
        }
        live.shutdown(HOUR).await.unwrap();
        assert_eq!(disk.read(DONE).await, [r#"{"n":2}"#, r#"{"n":3}"#]);
        let letters = disk.read("type: read_topic, topic: t, dead_letters: true").await;
        assert_mentions(&letters[1], &[r#""record":"junk""#, r#""durable":"me""#]);
        assert_eq!(disk.queue.backlog().await.unwrap(), 0);
    }

    async fn a_dead_letter_that_fails_again_stays_one_with_its_new_cause() {
        let disk = Disk::with(MIXED).await;
        run(&disk.adding("type: read_queue, queue: q, until_empty: true")).await.unwrap_err();
        let error = run(&disk.adding(&format!("{DEAD}, until_empty: true"))).await.unwrap_err();
        assert_mentions(error, &["2 messages failed, and are in the dead letters of the queue `q`"]);
        let letters = disk.read(DEAD).await;
        assert_eq!(letters.len(), 2);
        assert_mentions(&letters[1], &["stage `add` failed", r#""record":"junk","attempts":2"#]);
    }

    async fn a_damaged_message_goes_to_errors() {
        let disk = Disk::with(&[r#"{"n":1}"#]).await;
        let file = rusqlite::Connection::open(disk.folder.path().join("store")).unwrap();
        file.execute(r#"UPDATE messages SET body = CAST('{"n":9}' AS BLOB)"#, []).unwrap();
        let (out, bad) = run(&disk.file("
            take: { type: read_queue, store: disk, queue: q, until_empty: true }
            out: { type: output, inputs: [take] }
            bad: { type: output, inputs: [take.errors] }")).await.unwrap();
        assert_eq!((out.len(), bad.len()), (0, 1));
        assert_mentions(&bad[0], &["damaged in the store"]);
    }

    async fn a_record_that_is_too_large_or_has_a_bad_subject_goes_to_errors() {
        let disk = Disk::with(&[]).await;
        for sink in ["write_queue, queue: done", "write_topic, topic: t"] {
            let (_, bad) = run(&disk.file(&format!("
            source: {{ type: values, records: [{{ to: a b }}, {{ to: a, pad: {} }}, {{ to: a }}] }}
            put: {{ inputs: [source], store: disk, subject_from: to, max_bytes: 50, type: {sink} }}
            bad: {{ type: output, inputs: [put.errors] }}", "x".repeat(50)))).await.unwrap();
            assert_mentions(&bad[0], &["white space", r#""record":{"to":"a b"}"#]);
            assert_mentions(&bad[1], &["over the limit of 50 bytes"]);
        }
        assert_eq!(disk.read(DONE).await, [r#"{"to":"a"}"#]);
    }

    async fn a_full_queue_in_memory_that_nothing_reads_is_a_deadlock() {
        let error = run(&Disk::with(&[]).await.file("
            source: { type: values, records: [{}, {}, {}] }
            put: { type: write_queue, inputs: [source], store: here, queue: q, max_messages: 2 }")).await;
        assert_mentions(error.unwrap_err(), &["deadlock", "`max_messages` of 2", "nothing reads"]);
    }

    async fn a_job_that_must_leave_messages_in_memory_is_no_success() {
        let error = run(&Disk::with(&[]).await.file("
            source: { type: values, records: [{}] }
            put: { type: write_queue, inputs: [source], store: here, queue: q }
            take: { type: read_queue, store: here, queue: q, until_empty: true }
            back: { type: write_queue, inputs: [take], store: here, queue: q }")).await;
        assert_mentions(error.unwrap_err(), &["the queue `q`, which is in memory"]);
    }

    async fn two_steps_that_share_a_writer_are_no_circle() {
        let disk = Disk::with(&["{}"; 100]).await;
        let (out, _) = run(&disk.file("
            take: { type: read_queue, store: disk, queue: q, until_empty: true }
            put: { type: write_queue, inputs: [take], store: disk, queue: next }
            next: { type: read_queue, store: disk, queue: next, until_empty: true }
            out: { type: output, inputs: [next] }
            bad: { type: output, inputs: [take.errors, next.errors] }")).await.unwrap();
        assert_eq!(out.len(), 100);
    }

    async fn failed_runs_of_the_first_release_make_no_dead_letters() {
        let disk = Disk::with(&[]).await;
        for _ in 0..3 {
            disk.queue.send(&br#"{"n":1}"#.to_vec()).await.unwrap();
        }
        let file = rusqlite::Connection::open(disk.folder.path().join("store")).unwrap();
        let old = "DROP TABLE claims; ALTER TABLE messages DROP COLUMN present; DELETE FROM owners;
            PRAGMA user_version = 1; INSERT INTO deliveries SELECT key, 9, NULL FROM messages";
        file.execute_batch(old).unwrap();
        assert_eq!(disk.read("type: read_queue, queue: q").await.len(), 3);
    }

    async fn a_failed_result_of_a_saved_window_costs_later_messages_no_attempt() {
        let disk = Disk::with(&[r#"{"t":0}"#, r#"{"t":100000}"#, r#"{"t":200000}"#]).await;
        let job = disk.file("
            take: { type: read_queue, store: disk, queue: q, until_empty: true, max_attempts: 2 }
            counts: { type: window, inputs: [take], size: 1s, time: { field: t, format: epoch_seconds }, saved: true, fields: { n: count() } }
            fail: { type: map, inputs: [counts], script: 'r.x = r.absent;' }
            end: { type: discard, inputs: [fail] }
checkpoints: { name: job, store: disk }");
        for _ in 0..4 {
            assert_mentions(run(&job).await.unwrap_err(), &["absent"]);
        }
        assert_eq!(disk.queue.backlog().await.unwrap(), 3);
    }

    async fn an_edit_keeps_a_subscribers_messages_and_a_refused_one_leaves_no_subscriber() {
        let disk = Disk::with(&[]).await;
        let topic = disk.store.topic_with("t", Options::with_codec(Codec::bytes())).await.unwrap();
        let version = |on_error: &str, more: &str| disk.file(&format!("
            take: {{ type: read_topic, store: disk, topic: t, on_error: {on_error}, capacity: 1 }}
            out: {{ type: output, inputs: [take] }}{more}"));
        let mut loaded = Registry::new().load(&version("fail", "")).await.unwrap();
        let (out, live) = (loaded.receiver("out").unwrap(), loaded.start().await.unwrap());
        let bodies: Vec<_> = (0..9000).map(|n| format!(r#"{{"n":{n}}}"#).into_bytes()).collect();
        topic.publish_all(&bodies).await.unwrap();
        let refused = version("skip", "
            late: { type: read_topic, store: disk, topic: t, durable: late }
            end: { type: output, inputs: [late] }");
        live.apply(&refused, HOUR).await.unwrap_err();
        let edited = version("skip", "");
        let editing = async {
            live.apply(&edited, HOUR).await.unwrap();
            while topic.backlog().await.unwrap() > 0 {
                tokio::time::sleep(MILLI).await;
            }
            live.shutdown(HOUR).await.unwrap();
        };
        let reading = out.map(|it| it.to_string().into_bytes()).collect::<Vec<_>>();
        assert!(tokio::join!(editing, reading).1 == bodies);
        assert!(!topic.unsubscribe("late").await.unwrap());
    }
}

on_runtime! { CurrentThread:
    async fn a_wait_for_room_and_a_topic_without_subscribers_are_reported() {
        let (disk, warnings) = (Disk::with(&[]).await, Warnings::capture());
        let file = disk.file("
            source: { type: values, records: [{}, {}, {}] }
            few: { type: write_queue, inputs: [source], store: disk, queue: few, max_messages: 2 }
            small: { type: write_queue, inputs: [source], store: disk, queue: small, max_bytes: 5 }
            tell: { type: write_topic, inputs: [source], store: disk, topic: t }");
        let live = Registry::new().load(&file).await.unwrap().start().await.unwrap();
        warnings.until_one_says("the queue `few` is full at its `max_messages` of 2").await;
        warnings.until_one_says("the queue `small` is full at its `max_bytes` of 5").await;
        warnings.until_one_says("the topic `t` has discarded messages").await;
        assert!(!live.has_ended());
    }

    async fn a_service_waits_out_a_store_that_is_locked() {
        let (disk, warnings) = (Disk::with(&[]).await, Warnings::capture());
        let file = disk.file("
            source: { type: input }
            put: { type: write_queue, inputs: [source], store: disk, queue: done }");
        let mut loaded = Registry::new().load(&file).await.unwrap();
        let (sender, live) = (loaded.sender("source").unwrap(), loaded.start().await.unwrap());
        let other = rusqlite::Connection::open(disk.folder.path().join("store")).unwrap();
        other.execute_batch("BEGIN IMMEDIATE").unwrap();
        sender.send(record("{}")).await.unwrap();
        // The store gives a lock half a minute.
        tokio::time::sleep(29 * SECOND).await;
        warnings.until_one_says("the store is down").await;
        drop((other, sender));
        live.wait().await.unwrap();
        assert_eq!(disk.read(DONE).await, ["{}"]);
    }
}
