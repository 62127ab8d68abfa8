//! Exploring loses no message, replaces no file by a part, and writes nothing unasked.

use std::path::Path;

use serde_json::{Value, json};
use teejoin::messaging::{Queue, Store};

use super::{FILE, open};

const QUEUED: &str = "version: 1
stores: { disk: { sqlite: '${DIR}/q.sqlite' } }
stages:
  orders: { type: read_queue, store: disk, queue: orders, until_empty: true }
  m: { type: map, inputs: [orders], script: r.x = r.n; }
  write: { type: write_jsonl, inputs: [m], path: '${DIR}/out.jsonl', append: true }
";

async fn filled(dir: &Path) -> Queue<Value> {
    let queue = Store::sqlite(dir.join("q.sqlite")).await.unwrap().queue("orders").await.unwrap();
    queue.send_all(&[1, 2, 3].map(|n| json!({ "n": n }))).await.unwrap();
    queue
}

fn written(dir: &Path) -> String {
    std::fs::read_to_string(dir.join("out.jsonl")).unwrap_or_default()
}

#[tokio::test]
async fn a_queue_keeps_the_messages_that_no_real_sink_has_written() {
    let parked = QUEUED.replace("${DIR}/out", "${UNSET}/out");
    let unfed = QUEUED.replace("inputs: [m], ", "");
    let rejects = QUEUED.replace("inputs: [m]", "inputs: [m.errors]")
        + "  end: { type: discard, inputs: [m] }";
    for (text, is_muted) in [(QUEUED, true), (&rejects, false), (&parked, false), (&unfed, false)] {
        let dir = tempfile::tempdir().unwrap();
        let (queue, (mut page, _)) = (filled(dir.path()).await, open(dir.path(), text).await);
        if is_muted {
            page.mute("write").await;
        }
        page.ask(json!({ "op": "speed", "perSecond": null })).await;
        page.order("start").await;
        page.sees("m.out", json!({ "n": 3, "x": 3 })).await;
        // The reader has asked for a checkpoint, which would have committed by the next metrics.
        page.until(|message| message["stages"]["m"]["items"] == 3).await;
        page.until(|message| message["type"] == "metrics").await;
        assert_eq!(page.state["isTrial"], true);
        page.order("stop").await;
        assert_eq!(queue.backlog().await.unwrap(), 3);
    }
}

#[tokio::test]
async fn a_message_whose_record_fails_stays_in_its_queue() {
    let dir = tempfile::tempdir().unwrap();
    let queue = filled(dir.path()).await;
    let (mut page, _) = open(dir.path(), &QUEUED.replace("r.n;", "r.absent;")).await;
    page.order("start").await;
    page.run_becomes("failed").await;
    assert_eq!(queue.backlog().await.unwrap(), 3);
}

#[tokio::test]
async fn unlinking_the_sink_of_a_queue_neither_reaches_the_run_nor_starts_one() {
    let dir = tempfile::tempdir().unwrap();
    let (queue, (mut page, _)) = (filled(dir.path()).await, open(dir.path(), QUEUED).await);
    page.order("step").await;
    page.set("write.inputs", json!([])).await;
    page.order("apply").await;
    page.order("start").await;
    page.run_becomes("finished").await;
    assert_eq!((written(dir.path()).lines().count(), queue.backlog().await.unwrap()), (3, 0));
    page.set("m.script", "r.x = 1;".into()).await;
    assert_eq!((&page.state["run"], &page.state["runNumber"]), (&json!("finished"), &json!(1)));
}

fn once() -> String {
    FILE.replace("cycle: true", "cycle: false")
}

#[tokio::test]
async fn a_run_with_a_failed_record_shows_it_and_replaces_no_file() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("out.jsonl"), "old").unwrap();
    let (mut page, _) = open(dir.path(), &once().replace("{ n: 1 }", "{ m: 1 }")).await;
    page.order("start").await;
    page.sees("double.out", json!({ "n": 6 })).await;
    page.run_becomes("failed").await;
    assert_eq!(
        (&page.state["failure"]["stage"], written(dir.path())),
        (&json!("double"), "old".into())
    );

    page.set("double.on_error", "skip".into()).await;
    page.order("start").await;
    page.run_becomes("finished").await;
    assert_eq!(written(dir.path()), "{\"n\":4}\n{\"n\":6}\n");
}

#[tokio::test]
async fn a_step_holds_a_readers_errors_too() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("in.jsonl"), "bad\nworse\n").unwrap();
    let source = "values, records: [{ n: 1 }, { n: 2 }, { n: 3 }], cycle: true";
    let (mut page, _) =
        open(dir.path(), &FILE.replace(source, "read_jsonl, path: '${DIR}/in.jsonl'")).await;
    page.order("step").await;
    let shown = page.until(|message| message["output"] == "source.errors").await;
    page.until(|message| message["type"] == "metrics").await;
    assert_eq!(
        (shown["items"].as_array().unwrap().len(), &page.state["run"]),
        (1, &json!("paused"))
    );
}

#[tokio::test]
async fn a_change_reaches_a_real_sink_only_when_it_is_applied() {
    let dir = tempfile::tempdir().unwrap();
    let (mut page, _) = open(dir.path(), &once()).await;
    for (n, script) in [(2, "r.n *= 1;"), (4, "r.n *= 10;")] {
        page.order("step").await;
        page.sees("double.out", json!({ "n": n })).await;
        page.set("double.script", script.into()).await;
        assert_eq!(page.state["canApply"], true);
    }
    page.order("apply").await;
    assert_eq!(page.state["behind"], false);
    page.order("start").await;
    page.run_becomes("finished").await;
    assert_eq!(written(dir.path()), "{\"n\":2}\n{\"n\":4}\n{\"n\":30}\n");
    assert!(page.ask(json!({ "op": "step" })).await.unwrap().contains("has ended"));
    assert_eq!(page.state["runNumber"], 1);
}

#[tokio::test]
async fn a_sink_that_is_added_to_a_trial_writes_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let (mut page, _) = open(dir.path(), FILE).await;
    page.mute("write").await;
    page.order("start").await;
    let sink =
        json!({ "type": "write_jsonl", "inputs": ["double"], "path": "${DIR}/o", "append": true });
    page.set("more", sink).await;
    assert_eq!((&page.state["behind"], dir.path().join("o").exists()), (&json!(true), false));
}

#[tokio::test]
async fn a_file_that_the_command_would_refuse_does_not_start_with_a_real_sink() {
    let dir = tempfile::tempdir().unwrap();
    let (mut page, _) = open(dir.path(), &once()).await;
    page.set("loose", json!({ "type": "discard" })).await;
    assert!(page.ask(json!({ "op": "start" })).await.unwrap().contains("`loose`"));
}

#[tokio::test]
async fn a_mute_follows_a_rename_and_its_undoing() {
    let dir = tempfile::tempdir().unwrap();
    let (mut page, _) = open(dir.path(), FILE).await;
    page.mute("write").await;
    page.order("start").await;
    let change = json!({ "path": ["stages", "write"], "rename": "save" });
    assert_eq!(page.ask(json!({ "op": "edit", "changes": [change] })).await, None);
    assert_eq!(
        (&page.stage("save")["muted"], &page.state["behind"]),
        (&json!(true), &json!(false))
    );
    page.order("undo").await;
    assert_eq!(page.stage("write")["muted"], true);

    page.order("redo").await;
    page.set("write", json!({ "type": "discard" })).await;
    page.ask(json!({ "op": "edit", "changes": [{ "path": ["stages", "save"] }] })).await;
    page.order("undo").await;
    assert_eq!(page.stage("save")["muted"], true);
}
