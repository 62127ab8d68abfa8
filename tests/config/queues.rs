//! Queues and topics in files: what becomes of the messages that fail.

use teejoin::messaging::{Codec, Options, Queue, Store, Subscription};
use tempfile::TempDir;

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
}
