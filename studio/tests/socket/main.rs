//! The studio's server, through its socket. `web/e2e` has the tests in a browser.

mod harmless;
mod optimizing;
mod page;

use std::path::{Path, PathBuf};

use futures::{SinkExt, StreamExt};
use serde_json::json;
use teejoin::config::{PipelineFile, Registry};
use teejoin::prelude::*;
use teejoin_studio::Studio;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_tungstenite::tungstenite::Message;

use page::{Page, serve};

const FILE: &str = "# Mine.
version: 1
stages:
  source: { type: values, records: [{ n: 1 }, { n: 2 }, { n: 3 }], cycle: true }
  double:
    type: map # for now
    inputs: [source]
    script: r.n *= 2;
  write:
    type: write_jsonl
    inputs: [double]
    path: ${DIR}/out.jsonl
";

async fn open(dir: &Path, text: &str) -> (Page, PathBuf) {
    let path = dir.join("p.yaml");
    std::fs::write(&path, text).unwrap();
    let file = PipelineFile::read(&path).unwrap().with_var("DIR", dir.to_str().unwrap());
    (Page::open(Studio::from_file(Registry::new(), &file, &path).unwrap()).await, path)
}

#[tokio::test]
async fn the_demo_runs_and_its_variable_can_be_set() {
    let mut page = Page::open(Studio::demo(Registry::new()).unwrap()).await;
    assert_eq!((&page.state["run"], &page.state["problems"]), (&json!("running"), &json!([])));
    assert_eq!(page.ask(json!({ "op": "variable", "name": "limit", "value": 0 })).await, None);
    page.until(|message| message["variables"][0]["value"] == 0).await;
    page.until(|message| message["output"] == "alert.out").await;
}

#[tokio::test]
async fn an_edit_reaches_the_run_and_an_invalid_one_is_located_and_changes_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let (mut page, _) = open(dir.path(), FILE).await;
    assert_eq!(page.state["run"], "stopped");
    page.mute("write").await;
    page.order("start").await;
    page.sees("double.out", json!({ "n": 6 })).await;
    page.set("double.script", "r.n *= 10;".into()).await;
    page.sees("double.out", json!({ "n": 30 })).await;

    page.set("double.script", "r.n = 1;\nr.n = nope;".into()).await;
    let problem = &page.state["problems"][0];
    assert_eq!(
        [&problem["stage"], &problem["setting"], &problem["within"]],
        [&json!("double"), &json!("script"), &json!([2, 7])]
    );
    assert_eq!((&page.state["behind"], &page.state["runNumber"]), (&json!(true), &json!(1)));
    page.heard.clear();
    page.sees("double.out", json!({ "n": 30 })).await;
    page.order("undo").await;
    assert_eq!((&page.state["behind"], &page.state["canRedo"]), (&json!(false), &json!(true)));

    page.set("double.script", "r.n = r.m;".into()).await;
    page.until(|message| message["output"] == "double.errors").await;
    page.order("stop").await;
}

#[tokio::test]
async fn a_stage_is_parked_until_it_is_fed_and_sound() {
    let dir = tempfile::tempdir().unwrap();
    let (mut page, _) = open(dir.path(), FILE).await;
    page.mute("write").await;
    page.order("start").await;
    page.set("big", json!({ "type": "filter" })).await;
    assert_eq!((&page.stage("big")["parked"], &page.state["problems"]), (&json!(true), &json!([])));
    page.set("big.inputs", json!(["double"])).await;
    assert_eq!(
        (&page.state["problems"][0]["stage"], &page.state["behind"]),
        (&json!("big"), &json!(false))
    );
    page.set("big.when", "r.n > 4".into()).await;
    page.sees("big.out", json!({ "n": 6 })).await;
    page.set("big.inputs", json!([])).await;
    assert_eq!((&page.stage("big")["parked"], &page.state["runNumber"]), (&json!(true), &json!(1)));
}

#[tokio::test]
async fn a_step_lets_one_record_out_and_an_edit_replays_only_while_sinks_are_muted() {
    let dir = tempfile::tempdir().unwrap();
    let (mut page, _) = open(dir.path(), &FILE.replace("cycle: true", "cycle: false")).await;
    page.mute("write").await;
    for n in 1..=2 {
        page.order("step").await;
        page.sees("double.out", json!({ "n": 2 * n })).await;
        let metrics = page.until(|message| message["type"] == "metrics").await;
        assert_eq!(
            (&metrics["stages"]["double"]["items"], &page.state["run"]),
            (&json!(n), &json!("paused"))
        );
    }
    page.order("start").await;
    page.run_becomes("finished").await;
    assert!(!dir.path().join("out.jsonl").exists());
    page.set("double.script", "r.n *= 7;".into()).await;
    page.sees("double.out", json!({ "n": 21 })).await;
    page.run_becomes("finished").await;
    page.ask(json!({ "op": "mute", "stage": "write", "muted": false })).await;
    assert_eq!(page.state["runNumber"], 2);
    page.order("start").await;
    page.run_becomes("finished").await;
    assert_eq!(std::fs::read_to_string(dir.path().join("out.jsonl")).unwrap().lines().count(), 3);
}

#[tokio::test]
async fn saving_keeps_the_text_and_never_overwrites_what_is_not_its_own() {
    let dir = tempfile::tempdir().unwrap();
    let (mut page, path) = open(dir.path(), FILE).await;
    page.set("double.script", "r.n *= 3;".into()).await;
    page.ask(
        json!({ "op": "edit", "changes": [{ "path": ["layout", "double"], "value": [1, 2] }] }),
    )
    .await;
    page.order("save").await;
    assert_eq!(
        std::fs::read_to_string(&path).unwrap(),
        FILE.replace("*= 2", "*= 3") + "layout:\n  double: [1, 2]\n"
    );
    std::fs::write(&path, "# Changed meanwhile.").unwrap();
    assert!(page.ask(json!({ "op": "save" })).await.unwrap().contains("changed on disk"));
    let other = dir.path().join("other.yaml");
    assert_eq!(page.ask(json!({ "op": "save", "name": other })).await, None);
    assert!(page.ask(json!({ "op": "save", "name": path })).await.unwrap().contains("exists"));
    assert_eq!(std::fs::read_to_string(&path).unwrap(), "# Changed meanwhile.");
}

#[tokio::test]
async fn no_value_of_the_environment_reaches_the_page() {
    let (dir, secret) =
        (tempfile::tempdir().unwrap(), std::env::var("CARGO_MANIFEST_DIR").unwrap());
    let (mut page, _) =
        open(dir.path(), &FILE.replace("{ n: 1 }", "{ n: 'at ${CARGO_MANIFEST_DIR}' }")).await;
    page.order("start").await;
    page.sees("source.out", json!({ "n": "at ${CARGO_MANIFEST_DIR}" })).await;
    page.set("spy", json!({ "type": "values", "records": [{ "n": "${PATH}" }] })).await;
    assert!(page.state["problems"][0]["message"].as_str().unwrap().contains("`PATH` is not set"));
    page.set("spy", json!({ "type": "read_csv", "path": "${CARGO_MANIFEST_DIR}/none" })).await;
    assert!(page.heard.iter().all(|message| !message.to_string().contains(&secret)));
}

#[tokio::test]
async fn a_service_is_shown_and_is_read_only_unless_it_allows_edits() {
    let p = Pipeline::new();
    let _ = p.iter(std::iter::repeat(7_u8)).named("bytes").count().named("count");
    let running = p.start().await.unwrap();
    let pause = json!({ "op": "steer", "stage": "count", "paused": true });
    let mut page = Page::open(Studio::from_run(running.handle()).unwrap().show::<u8>()).await;
    page.sees("bytes.out", json!(7)).await;
    assert!(page.ask(pause.clone()).await.unwrap().contains("read-only"));
    let mut page = Page::open(Studio::from_run(running.handle()).unwrap().allow_edits()).await;
    assert_eq!(page.ask(pause).await, None);
    assert!(running.summary().stage("count").unwrap().is_paused());
    assert!(page.ask(json!({ "op": "stop" })).await.is_some());
}

#[tokio::test]
async fn a_page_that_reads_nothing_holds_no_record_up() {
    let p = Pipeline::new();
    let (sender, lines) = p.sender::<String>();
    let count = lines.map(|line| line).count();
    let running = p.start().await.unwrap();
    let _stalled = Page::open(Studio::from_run(running.handle()).unwrap()).await;
    for _ in 0..200_000 {
        sender.send("x".repeat(400)).await.unwrap();
    }
    drop(sender);
    running.wait().await.unwrap();
    assert_eq!(count.get().unwrap(), 200_000);
}

#[tokio::test]
async fn a_wrong_token_host_or_origin_is_refused_for_the_page_and_the_socket() {
    let (address, path) = serve(Studio::demo(Registry::new()).unwrap()).await;
    let upgrade = "Connection: upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n";
    let own = format!("Host: {address}\r\n");
    for (path, headers, status) in [
        (&*path, format!("{own}Origin: http://{address}\r\n"), None),
        ("/studio", own.clone(), Some("401")),
        (&path[..path.len() - 1], own.clone(), Some("401")),
        (&path, "Host: elsewhere.example\r\n".into(), Some("403")),
        (&path, format!("{own}Origin: http://elsewhere.example\r\n"), Some("403")),
        (&path, format!("{own}Origin: http://127.0.0.1:1\r\n"), Some("403")),
        (&path, format!("{own}Origin: null\r\n"), Some("403")),
    ] {
        let page = if Studio::missing_page().is_some() { "503" } else { "200" };
        for (more, success) in [("", page), (upgrade, "101")] {
            let (mut stream, mut head) =
                (tokio::net::TcpStream::connect(address).await.unwrap(), [0; 12]);
            stream
                .write_all(format!("GET {path} HTTP/1.1\r\n{headers}{more}\r\n").as_bytes())
                .await
                .unwrap();
            stream.read_exact(&mut head).await.unwrap();
            assert_eq!(&head[9..], status.unwrap_or(success).as_bytes(), "{path} {headers}");
        }
    }
}

#[tokio::test]
async fn a_malformed_request_is_answered_and_an_oversized_one_ends_the_connection() {
    let mut page = Page::open(Studio::demo(Registry::new()).unwrap()).await;
    assert!(page.ask(json!({ "op": "fly" })).await.unwrap().contains("no request"));
    assert!(page.ask(json!({ "op": "speed", "perSecond": 0 })).await.unwrap().contains("speed"));
    drop(page.socket.send(Message::text(" ".repeat(2 << 20))).await);
    while let Some(Ok(message)) = page.socket.next().await {
        assert!(!message.to_string().contains(r#""reply""#));
    }
}

#[tokio::test]
async fn no_file_is_replaced_by_a_part_of_a_run_nor_the_pipeline_by_its_output() {
    let dir = tempfile::tempdir().unwrap();
    let (mut page, _) = open(dir.path(), FILE).await;
    page.order("start").await;
    page.sees("double.out", json!({ "n": 2 })).await;
    page.set("write.path", "${DIR}/other.jsonl".into()).await;
    page.order("apply").await;
    assert_eq!(page.state["behind"], true);
    page.order("undo").await;
    page.set("write.inputs", json!([])).await;
    page.order("stop").await;
    page.order("undo").await;

    page.set("broken", json!({ "type": "values" })).await;
    assert!(page.ask(json!({ "op": "start" })).await.unwrap().contains("incomplete"));
    page.order("undo").await;
    assert_eq!(std::fs::read_dir(dir.path()).unwrap().count(), 1);
    page.ask(json!({ "op": "save", "name": dir.path().join("out.jsonl") })).await;
    page.order("start").await;
    assert!(page.state["problems"][0]["message"].as_str().unwrap().contains("pipeline file"));
}

#[tokio::test]
async fn renaming_keeps_comments_and_a_list_keeps_the_numbers_that_a_browser_rounds() {
    let (dir, text) = (
        tempfile::tempdir().unwrap(),
        FILE.replace("{ n: 1 }, { n: 2 }", "{ n: 9007199254740993 }, { n: 2.0 }"),
    );
    let (mut page, path) = open(dir.path(), &text).await;
    page.set("source.records", json!([{ "n": 9007199254740992_u64 }, { "n": 2 }, { "n": 4 }]))
        .await;
    let rename =
        |to| json!({ "op": "edit", "changes": [{ "path": ["stages", "double"], "rename": to }] });
    assert!(page.ask(rename("write")).await.unwrap().contains("twice"));
    assert_eq!(page.ask(rename("twice")).await, None);
    page.order("save").await;
    assert_eq!(
        std::fs::read_to_string(path).unwrap(),
        text.replace("n: 3", "n: 4").replace("double:", "twice:")
    );
}

#[tokio::test]
async fn numbers_keep_their_digits_when_items_around_them_come_go_and_change() {
    let dir = tempfile::tempdir().unwrap();
    let records = "{ n: 19.90 }, { k: a, n: 12345678901234567890123 }, { n: 1e3 }";
    let (mut page, path) = open(dir.path(), &FILE.replace("{ n: 2 }, { n: 3 }", records)).await;
    let long = 1.2345678901234568e22;
    page.set("source.records", json!([{ "n": long, "k": "b" }, { "n": 19.9 }, { "m": 1000 }]))
        .await;
    page.order("save").await;
    let saved = std::fs::read_to_string(path).unwrap();
    assert!(
        saved.contains("[{ k: b, n: 12345678901234567890123 }, { n: 19.90 }, { m: 1e3 }]"),
        "{saved}"
    );
}

#[tokio::test]
async fn samples_have_every_digit_and_a_variable_with_a_trailing_zero_can_be_set() {
    let text = "version: 1
variables: { limit: { initial: 0.50, mutable: true } }
stages:
  source:
    type: values
    records: [{ n: 19.90, x: '1.10', d: 2020-04-03, t: '2020-04-03T00:00:00.000000001Z' }]
    cycle: true
  typed: { type: convert, inputs: [source], types: { x: decimal, d: date, t: time } }
  end: { type: discard, inputs: [typed] }
";
    let dir = tempfile::tempdir().unwrap();
    let (mut page, _) = open(dir.path(), text).await;
    page.order("start").await;
    let sample = json!({
        "n": { "$float": "19.90" },
        "x": { "$float": "1.10" },
        "d": { "$time": "2020-04-03" },
        "t": { "$time": "2020-04-03T00:00:00.000000001Z" },
    });
    page.sees("typed.out", sample).await;
    let metrics = page.until(|message| message["variables"][0]["value"] == 0.5).await;
    assert_eq!(metrics["variables"][0]["mutable"], true);
}

#[tokio::test]
async fn a_source_stays_fused_with_the_stage_after_it() {
    let dir = tempfile::tempdir().unwrap();
    let (mut page, _) = open(dir.path(), FILE).await;
    page.order("start").await;
    let metrics =
        page.until(|message| message["stages"]["double"]["items"].as_u64() > Some(0)).await;
    let task = |stage: &str| metrics["stages"][stage]["task"].as_u64().unwrap();
    assert_eq!(task("source"), task("double"));
}
