//! What the queues of a pipeline file with checkpoints promise, and keep to.

use serde_json::{Value, json};
use teejoin::config::{PipelineFile, Registry};
use teejoin::testing::simulation::simulate;

use crate::exact::{drain, until_done};
use crate::suite::*;

fn file(stages: &str) -> PipelineFile {
    let text = format!(
        "version: 1
settings: {{ checkpoint_interval: 3ms }}
stores: {{ disk: {{ sqlite: store }}, here: memory }}
checkpoints: {{ name: job, store: disk }}
stages:{stages}"
    );
    PipelineFile::parse("test.yaml", &text).unwrap()
}

#[test]
fn only_what_lasts_in_sqlite_is_said_to_be_exact() {
    const QUEUE: &str = "type: read_queue, store: disk, queue: q";
    const AGAIN: &str = "at least once: `take` may send a record again";
    const KEPT: &str = "at least once: it cannot take back";
    let cases = [
        (QUEUE, "store: disk", "exactly once"),
        ("type: read_topic, store: disk, topic: t, durable: d", "store: disk", "exactly once"),
        ("type: read_topic, store: disk, topic: t", "store: disk", AGAIN),
        ("type: read_queue, store: here, queue: q", "store: disk", AGAIN),
        ("type: read_queue, store: disk, queue: q, saved: false", "store: disk", AGAIN),
        (QUEUE, "store: here", KEPT),
        (QUEUE, "store: disk, saved: false", KEPT),
    ];
    simulate(0..1, async || {
        for (source, sink, expected) in cases {
            let file = file(&format!(
                "
  take: {{ {source} }}
  put: {{ type: write_queue, inputs: [take], queue: done, {sink} }}"
            ));
            let outline = Registry::new().check(&file).await.unwrap();
            assert_mentions(outline.stages().last().unwrap().guarantee().unwrap(), &[expected]);
        }
    });
}

#[test]
fn a_record_that_fails_in_one_branch_is_one_dead_letter_and_passes_the_other_once() {
    let (registry, stages) = (
        Registry::new(),
        "
  take: { type: read_queue, store: disk, queue: q, until_empty: true, max_attempts: 1000 }
  all: { type: write_queue, inputs: [take], store: disk, queue: all }
  add: { type: map, inputs: [take], script: 'r.n += 1;' }
  put: { type: write_queue, inputs: [add], store: disk, queue: done }",
    );
    simulate(0..60, async || {
        let store = Store::sqlite("store").await.unwrap();
        let queue = async |name| store.queue::<Value>(name).await.unwrap();
        let records = [json!({"n": 1}), json!({"other": 2}), json!({"n": 3})];
        queue("q").await.send_all(&records).await.unwrap();
        until_done(async || {
            let live = registry.load(&file(stages)).await?.start().await?;
            Ok(live.wait().await.map(drop)?)
        })
        .await;
        let read = async |name| drain(&queue(name).await.consumer().await.unwrap()).await;
        assert_eq!(read("all").await, records);
        assert_eq!(read("done").await, [json!({"n": 2}), json!({"n": 4})]);
        assert_eq!(read("q").await.len(), 0);
        let letter = only(queue("q").await.dead_letters().await).await;
        assert_eq!(letter.bytes(), br#"{"other":2}"#);
        assert_mentions(letter.cause(), &["`add`"]);
    });
}
