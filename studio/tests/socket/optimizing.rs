//! Optimise and Export.

use std::path::Path;

use serde_json::{Value, json};
use teejoin::prelude::*;
use teejoin_studio::Studio;

use crate::open;
use crate::page::Page;

/// The filter can go ahead of the map.
const FILE: &str = "# Mine.
version: 1
stages:
  source: { type: values, records: [{ n: 1 }, { n: 2 }, { n: 3 }, { n: 4 }] }
  label: { type: map, inputs: [source], script: 'r.label = \"seen\";' }
  last: { type: filter, inputs: [label], when: r.n == 4 }
  write: { type: write_jsonl, inputs: [last], path: '${DIR}/out.jsonl' }
";

async fn run_to_end(page: &mut Page) {
    page.order("start").await;
    page.run_becomes("finished").await;
}

async fn propose(page: &mut Page) -> Value {
    page.answer(json!({ "op": "optimize", "cores": 1 })).await
}

async fn adopt(page: &mut Page, proposal: &Value) -> Option<String> {
    page.ask(json!({ "op": "adopt", "proposal": proposal["number"], "changes": [] })).await
}

fn read(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(path).unwrap()
}

#[tokio::test]
async fn a_proposal_says_whether_its_profile_is_missing_slowed_or_stale() {
    let dir = tempfile::tempdir().unwrap();
    let (mut page, _) = open(dir.path(), FILE).await;
    assert_eq!(propose(&mut page).await["basis"], json!({ "profile": "none" }));
    for (speed, slowed) in [(json!(1000), true), (Value::Null, false)] {
        page.answer(json!({ "op": "speed", "perSecond": speed })).await;
        run_to_end(&mut page).await;
        let proposal = propose(&mut page).await;
        assert_eq!(
            proposal["basis"],
            json!({ "profile": "used", "slowed": slowed, "muted": false })
        );
        assert!(proposal["profile"].as_str().unwrap().contains("label"));
    }
    page.set("last.when", "r.n == 3".into()).await;
    let proposal = propose(&mut page).await;
    assert_eq!(
        (&proposal["basis"]["profile"], &proposal["profile"]),
        (&json!("stale"), &Value::Null)
    );
    page.order("undo").await;
    assert_eq!(propose(&mut page).await["basis"]["profile"], "used");
}

#[tokio::test]
async fn an_adopted_proposal_gives_the_same_output_and_is_one_step_of_undo() {
    let dir = tempfile::tempdir().unwrap();
    let (mut page, path) = open(dir.path(), FILE).await;
    run_to_end(&mut page).await;
    let plain = read(dir.path().join("out.jsonl"));
    std::fs::remove_file(dir.path().join("out.jsonl")).unwrap();

    let proposal = propose(&mut page).await;
    assert_ne!(proposal["changes"], json!([]));
    assert!(proposal["before"]["stages"].as_array().unwrap().iter().any(|s| s["mark"].is_string()));
    assert_eq!(page.state["unsaved"], false, "proposing changes nothing");
    assert_eq!(adopt(&mut page, &proposal).await, None);
    assert_eq!(page.state["links"], proposal["after"]["links"]);
    run_to_end(&mut page).await;
    assert_eq!(read(dir.path().join("out.jsonl")), plain);
    page.order("save").await;
    assert!(read(&path).starts_with("# Mine.") && read(&path).contains("${DIR}"));

    page.order("undo").await;
    page.order("save").await;
    assert_eq!((read(&path).as_str(), &page.state["canUndo"]), (FILE, &json!(false)));
}

#[tokio::test]
async fn a_proposal_is_refused_after_an_edit_or_a_newer_proposal() {
    let dir = tempfile::tempdir().unwrap();
    let (mut page, _) = open(dir.path(), FILE).await;
    let (older, newer) = (propose(&mut page).await, propose(&mut page).await);
    assert!(adopt(&mut page, &older).await.unwrap().contains("not the latest"));
    page.set("last.when", "r.n == 3".into()).await;
    assert!(adopt(&mut page, &newer).await.unwrap().contains("has changed"));
    assert_eq!(page.stage("last")["settings"]["when"], "r.n == 3");
}

#[tokio::test]
async fn adopting_ends_a_run_that_writes_and_a_live_edit_makes_the_profile_stale() {
    let dir = tempfile::tempdir().unwrap();
    let (mut page, _) = open(dir.path(), &FILE.replace("4 }] }", "4 }], cycle: true }")).await;
    page.order("start").await;
    page.sees("last.out", json!({ "n": 4, "label": "seen" })).await;
    let proposal = propose(&mut page).await;
    assert_eq!(adopt(&mut page, &proposal).await, None);
    assert_eq!(page.state["run"], "stopped");
    assert!(!dir.path().join("out.jsonl").exists());

    page.order("undo").await;
    page.order("start").await;
    page.set("last.when", "r.n == 3".into()).await;
    page.order("apply").await;
    page.order("undo").await;
    assert_eq!(propose(&mut page).await["basis"]["profile"], "stale");
}

#[tokio::test]
async fn a_broken_file_or_no_cores_is_refused_with_the_reason() {
    let dir = tempfile::tempdir().unwrap();
    let (mut page, _) = open(dir.path(), FILE).await;
    assert!(page.ask(json!({ "op": "optimize", "cores": 0 })).await.unwrap().contains("cores"));
    assert!(page.ask(json!({ "op": "export", "folder": "" })).await.unwrap().contains("name"));
    page.set("last.when", "nope".into()).await;
    let folder = dir.path().join("project");
    for request in [json!({ "op": "optimize" }), json!({ "op": "export", "folder": folder })] {
        assert!(page.ask(request).await.unwrap().contains("`last`"));
    }
    assert!(!folder.exists());
    page.order("undo").await;
    page.set("write.path", "${NEVER_SET}".into()).await;
    assert!(
        page.ask(json!({ "op": "optimize" })).await.unwrap().contains("`NEVER_SET` is not set")
    );
}

#[tokio::test]
async fn export_writes_a_project_but_not_into_a_folder_that_has_files() {
    let dir = tempfile::tempdir().unwrap();
    let (mut page, _) = open(dir.path(), FILE).await;
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let folder = dir.path().join("My project");
    let export = json!({ "op": "export", "folder": folder, "teejoinPath": checkout });
    let exported = page.answer(export.clone()).await;
    assert!(exported["files"].as_array().unwrap().contains(&json!("Cargo.toml")));
    assert!(read(folder.join("Cargo.toml")).contains(checkout.to_str().unwrap()));
    std::fs::write(folder.join("Cargo.toml"), "# Mine.").unwrap();
    assert!(page.ask(export).await.unwrap().contains("not empty"));
    assert_eq!(read(folder.join("Cargo.toml")), "# Mine.");
}

#[tokio::test]
async fn no_value_of_the_environment_is_in_a_proposal_its_profile_or_an_export() {
    let (dir, secret) =
        (tempfile::tempdir().unwrap(), std::env::var("CARGO_MANIFEST_DIR").unwrap());
    let input = dir.path().join("in.jsonl");
    std::fs::write(input, format!("{}\n", json!({ "n": 1, &secret: 1 }))).unwrap();
    let text = format!(
        "{FILE}  read: {{ type: read_jsonl, path: '${{DIR}}/in.jsonl' }}
  at: {{ type: values, records: [{{ n: '${{CARGO_MANIFEST_DIR}}' }}] }}
  done: {{ type: discard, inputs: [read, at] }}\n"
    );
    let (mut page, _) = open(dir.path(), &text).await;
    run_to_end(&mut page).await;
    page.answer(json!({ "op": "export", "folder": dir.path().join("project") })).await;
    let proposal = propose(&mut page).await;
    assert!(proposal["profile"].as_str().unwrap().contains("${CARGO_MANIFEST_DIR}"));
    assert_eq!(adopt(&mut page, &proposal).await, None);
    page.set("spy", json!({ "type": "values", "records": [{ "n": "${PATH}" }] })).await;
    assert!(page.state["problems"][0]["message"].as_str().unwrap().contains("`PATH` is not set"));
    assert!(page.heard.iter().all(|message| !message.to_string().contains(&secret)));
}

#[tokio::test]
async fn a_service_neither_optimises_nor_exports() {
    let (p, dir) = (Pipeline::new(), tempfile::tempdir().unwrap());
    let _ = p.iter(0..3).count();
    let running = p.start().await.unwrap();
    let mut page = Page::open(Studio::from_run(running.handle()).unwrap().allow_edits()).await;
    for request in [json!({ "op": "optimize" }), json!({ "op": "export", "folder": dir.path() })] {
        assert!(page.ask(request).await.unwrap().contains("service"));
    }
}
