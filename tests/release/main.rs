//! What each release stored, opened by this version.
//!
//! Each folder here was written by the release of that number, and is never changed.

#[macro_use]
#[path = "../support/mod.rs"]
mod support;

#[cfg(feature = "nats")]
mod jetstream;
mod program;
#[cfg(feature = "nats")]
#[path = "../support/nats.rs"]
mod servers;
#[cfg(all(
    feature = "http",
    feature = "kafka",
    feature = "nats",
    feature = "onnx",
    feature = "postgres"
))]
mod settings;

use std::fs;
use std::path::{Path, PathBuf};

use program::*;
use support::*;
use teejoin::config::{PipelineFile, Profile, Registry};
use teejoin::messaging::Store;
use tempfile::TempDir;

fn home() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/release")
}

fn releases() -> Vec<PathBuf> {
    let entries = fs::read_dir(home()).unwrap().map(|entry| entry.unwrap().path());
    let releases: Vec<_> = entries.filter(|path| path.is_dir()).collect();
    assert!(releases.contains(&home().join("0.1.0")));
    releases
}

/// Opening a store changes it.
fn copy_of_store(release: &Path) -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("store.sqlite");
    fs::copy(release.join("store.sqlite"), &path).unwrap();
    (folder, path)
}

async fn assert_has_the_queue(store: &Store) {
    let queue = store.queue::<u32>("jobs").await.unwrap();
    let (consumer, mut found) = (queue.consumer().await.unwrap(), Vec::new());
    while let Some(job) = consumer.try_recv().await.unwrap() {
        found.push((job.attempt(), job.subject().to_owned(), job.ack().await.unwrap()));
    }
    let expected = [(2, 3), (1, 2), (1, 1)].map(|(attempt, n)| (attempt, format!("job.{n}"), n));
    assert_eq!(found, expected);
    let letters = queue.dead_letters().await.unwrap().consumer().await.unwrap();
    let letter = letters.recv().await.unwrap();
    assert_eq!((letter.bytes(), letter.cause()), (&b"4"[..], "unlucky"));
}

async fn assert_resumes(store: &Store) {
    let p = Pipeline::new().checkpoints(store, "typed");
    let [windows, keys] = saving_stages(p.iter([('a', 100)]));
    p.run().await.unwrap();
    assert_eq!(Vec::from_iter(windows.get().unwrap()), [('a', 104), ('b', 2)]);
    assert_eq!(Vec::from_iter(keys.get().unwrap()), [('a', 104), ('b', 2)]);
}

async fn assert_has_the_variable(store: &Store) {
    let stock = stock(store).await.get().await.unwrap();
    assert_eq!((stock.len(), stock.get("tees")), (1, Some(&7)));
}

on_two_workers! {
    async fn a_released_store_has_its_queue_its_states_and_its_variable() {
        for release in releases() {
            let (_folder, path) = copy_of_store(&release);
            let store = Store::sqlite(path).await.unwrap();
            assert_has_the_queue(&store).await;
            assert_resumes(&store).await;
            assert_has_the_variable(&store).await;
        }
    }

    async fn a_released_file_runs_on_from_its_queue_its_window_and_its_variable() {
        for release in releases() {
            let (_folder, path) = copy_of_store(&release);
            let file = PipelineFile::read(release.join("pipeline.yaml")).unwrap();
            let mut loaded = Registry::new().load(&with_store(file, &path)).await.unwrap();
            loaded.sender("readings").unwrap().close();
            let [summaries, orders] = ["summaries", "counted"].map(|name| {
                loaded.receiver(name).unwrap().map(|record| record.to_string()).collect::<Vec<_>>()
            });
            let live = loaded.start().await.unwrap();
            let (summaries, orders, result) = tokio::join!(summaries, orders, live.wait());
            result.unwrap();
            assert_eq!(orders, [r#"{"items":5,"sold":7}"#]);
            let summary = concat!(
                r#"{"start":"2020-01-01T00:00:00Z","end":"2020-01-01T01:00:00Z","room":"hall","#,
                r#""n":3,"kinds":3,"sum":9,"mean":3.0,"spread":2.0,"min":1,"max":5,"#,
                r#""first":3,"last":5,"all":[3,1,5]}"#
            );
            assert_eq!(summaries, [summary]);
        }
    }

    async fn a_released_profile_is_read_whole() {
        for release in releases() {
            let path = release.join("profile.json");
            let json = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
            let read = Profile::read(&path).unwrap().to_string();
            assert_eq!(json(&read)["stages"], json(&fs::read_to_string(path).unwrap())["stages"]);
            assert_mentions(read, &["hourly"]);
        }
    }

    async fn a_released_encrypted_stream_is_decrypted() {
        for release in releases() {
            let p = Pipeline::new();
            let plain = p.read_bytes(release.join("secret.bin")).decrypt(&KEY).flatten();
            let plain = plain.collect::<Vec<u8>>();
            p.run().await.unwrap();
            assert_eq!(plain.get().unwrap(), SECRET);
        }
    }
}
