//! Profiles, plans and generators.

use serde_json::{Value as Json, json};
use teejoin::optimize::{Generated, Generator, Mermaid};

use crate::optimize_kit::*;

const HALVES: (&str, &str) = ("it", "type: map, script: r.half = 1.0 / r.n, on_error: skip");

fn figures(live: &Live, stage: &str) -> Json {
    let profile: Json = serde_json::from_str(&live.profile().to_string()).unwrap();
    profile["stages"].as_array().unwrap().iter().find(|it| it["name"] == stage).unwrap().clone()
}

#[tokio::test]
async fn a_profile_of_a_few_records_has_their_counts_and_kinds_and_no_values() {
    let file = file(
        "
  source: { type: values, records: [{ n: 2, key: hunter2 }, { n: 0.5, key: null }, { n: a }] }
  it: { type: map, inputs: [source], script: r.half = r.n / 2.0, on_error: skip }
  end: { type: discard, inputs: [it] }",
    );
    let live = Registry::new().load(&file).await.unwrap().profiled().start().await.unwrap();
    live.wait().await.unwrap();
    let it = figures(&live, "it");
    assert_eq!([&it["records_in"], &it["records_out"], &it["errors"]], [3, 2, 1]);
    let fields = json!([
        { "name": "n", "kinds": ["int", "float"] },
        { "name": "key", "kinds": ["text", "null"] },
        { "name": "half", "kinds": ["float"] },
    ]);
    assert_eq!(it["fields"], fields);
    assert!(it["bytes_per_record"].as_u64().unwrap() > 0);
    assert!(!live.profile().to_string().contains("hunter2"));
}

#[tokio::test(start_paused = true)]
async fn a_profile_follows_edits_and_sees_late_records() {
    let mut file = file(
        "
  source: { type: input }
  it: { type: map, inputs: [source], script: r.old = 1 }
  out: { type: output, inputs: [it] }",
    );
    let mut loaded = Registry::new().load(&file).await.unwrap().profiled();
    let (sender, mut receiver) =
        (loaded.sender("source").unwrap(), loaded.receiver("out").unwrap());
    let live = loaded.start().await.unwrap();
    let mut pass = async |json: &str| {
        sender.send(record(json)).await.unwrap();
        receiver.next().await.unwrap();
    };
    for _ in 0..1000 {
        pass(r#"{"n":1}"#).await;
    }
    tokio::time::sleep(SECOND).await;
    pass(r#"{"n":"late"}"#).await;
    assert_eq!(figures(&live, "source")["fields"][0]["kinds"], json!(["int", "text"]));
    file.set(&["stages", "it", "script"], "r.fresh = 1").unwrap();
    live.apply(&file, SECOND).await.unwrap();
    pass("{}").await;
    assert_eq!(figures(&live, "it")["fields"], json!([{ "name": "fresh", "kinds": ["int"] }]));
    Optimizer::new(&Registry::new()).profile(live.profile()).optimize(&file).await.unwrap();
}

#[tokio::test]
async fn a_profile_of_another_pipeline_is_refused_with_the_stage_that_differs() {
    let optimizer = guided(&line(&[HALVES]), &[]).await;
    for (other, stage, why) in [
        (line(&[HALVES, ("more", "type: relay")]), "more", "it lacks this stage"),
        (line(&[]), "it", "the file does not"),
        (line(&[("it", "type: map, script: r.half = 1")]), "it", "have changed"),
    ] {
        let error = optimizer.optimize(&other).await.unwrap_err();
        assert_eq!(error.problems()[0].stage(), Some(stage));
        assert_mentions(error, &["another pipeline", why]);
    }
    let tuned = format!("capacity: 8, {}", HALVES.1);
    optimizer.optimize(&line(&[("it", &tuned)])).await.unwrap();
}

#[test]
fn what_is_no_profile_is_refused_with_the_reason() {
    assert_mentions(read_back(&json!({ "version": 2 })).unwrap_err(), &["its version is 2"]);
    assert_mentions(
        read_back(&json!({ "version": 1 })).unwrap_err(),
        &["not a profile", "`stages`"],
    );
    assert_mentions(Profile::read("absent.json").unwrap_err(), &["cannot read `absent.json`"]);
}

#[tokio::test]
async fn a_plan_needs_no_values_for_its_variables() {
    let file = file(
        "
  read: { type: read_lines, path: '${UNSET_INPUT}' }
  first: { type: take, inputs: [read], count: '${UNSET_COUNT}' }
  write: { type: write_lines, inputs: [first], path: '${UNSET_OUTPUT}' }",
    );
    let plan = Plan::from_file(&Registry::new(), &file).await.unwrap();
    assert_eq!(plan.file().to_string(), file.to_string());
    assert_mentions(Mermaid.generate(&plan).unwrap().files().next().unwrap().1, &["s0 --> s1"]);
}

#[test]
fn generated_files_are_written_whole_or_not_at_all_and_only_into_an_empty_folder() {
    let place = tempfile::tempdir().unwrap();
    let (folder, good) =
        (place.path().join("new/project"), Generated::new().with_file("src/a.rs", "a"));
    for path in ["../escaped", "/absolute", "", "src/a.rs/below"] {
        good.clone().with_file(path, "b").write_to(&folder).unwrap_err();
        assert_eq!(std::fs::read_dir(&place).unwrap().count(), 0, "{path}");
    }
    good.write_to(&folder).unwrap();
    assert_eq!(std::fs::read_to_string(folder.join("src/a.rs")).unwrap(), "a");
    assert_mentions(good.write_to(&folder).unwrap_err(), &["project` is not empty"]);
}

#[tokio::test]
async fn a_routes_error_names_its_branch_and_not_the_file() {
    let file = file(
        "
  source: { type: values, records: [{ n: 0 }] }
  it: { type: route, inputs: [source], branches: { big: r.n > 9, odd: 1 / r.n > 0 } }
  out: { type: output, inputs: [it.big, it.odd, it.rest] }
  bad: { type: output, inputs: [it.errors] }",
    );
    assert_mentions(
        &run(&file).await.unwrap().1[0],
        &[r#""error":"branch `odd`, line 1, column 3: "#],
    );
}
