//! Applying a changed file to a run, and saving what runs.

use fastrand::Rng;
use serde_json::json;
use teejoin::{Receiver, Sender};

use crate::kit::*;
use crate::own::registry;

const CHAIN: &str = "
  way: { type: input }
  # It counts.
  tally: { type: add, inputs: way, amount: 0, label: seen }
  add:
    type: add
    inputs: tally
    amount: ${AMOUNT:-1}
    replicas: { count: 2 }
  out: { type: output, inputs: add }";

async fn start(file: &PipelineFile) -> (Sender<Record>, Receiver<Record>, Live) {
    let mut loaded = registry().load(file).await.unwrap();
    (loaded.sender("way").unwrap(), loaded.receiver("out").unwrap(), loaded.start().await.unwrap())
}

fn numbered(n: i64) -> Record {
    Record::from_iter([("n", n)])
}

on_both_runtimes! {
    async fn a_changed_stage_is_replaced_beside_one_that_keeps_its_state() {
        let mut file = file(CHAIN);
        let (way, mut out, live) = start(&file).await;
        let mut ask = async || {
            way.send(numbered(0)).await.unwrap();
            out.recv().await.unwrap().to_string()
        };
        assert_eq!(ask().await, r#"{"seen":1,"n":1}"#);
        file.set(&["stages", "add", "amount"], 5).unwrap();
        file.set(&["stages", "tally", "capacity"], 7).unwrap();
        live.apply(&file, HOUR).await.unwrap();
        assert_eq!(ask().await, r#"{"seen":2,"n":5}"#);
        assert_eq!(live.summary().pipe(&live.pipes_of("tally", "sums")[0]).unwrap().capacity(), 7);

        for (path, value, why) in [
            (&["stages", "add", "amount"][..], json!(13), "unlucky"),
            (&["stages", "add", "inputs"], json!("taly"), "did you mean `tally`?"),
            (&["stages", "other"], json!({ "type": "output", "inputs": "add" }), "cannot be added"),
            (&["settings", "capacity"], json!(3), "cannot change"),
        ] {
            let mut invalid = file.clone();
            invalid.set(path, value).unwrap();
            assert_mentions(live.apply(&invalid, HOUR).await.unwrap_err(), &[why]);
        }
        assert_eq!(ask().await, r#"{"seen":3,"n":5}"#);
        assert_eq!(live.save().await.unwrap().to_string(), file.to_string());
    }

    async fn branches_come_and_go_under_load_and_the_main_line_misses_nothing() {
        let (mut file, mut rng) = (file(CHAIN), Rng::with_seed(8));
        let (way, out, live) = start(&file).await;
        let feeding = tokio::spawn(async move {
            for n in 0.. {
                if way.send(numbered(n)).await.is_err() {
                    return n;
                }
            }
            unreachable!()
        });
        let reading = tokio::spawn(out.map(|record| record.get("n").unwrap().as_int().unwrap()).collect::<Vec<_>>());
        for round in 0..60 {
            let name = ["a", "b"][rng.usize(..2)];
            let outputs = ["way", "tally", "add", "tally.errors", "add.errors", "way.errors"];
            let inputs: Vec<_> = outputs.into_iter().filter(|_| rng.u8(..3) == 0).collect();
            match (rng.u8(..4), inputs.is_empty()) {
                (0, _) => file.set(&["stages", "tally", "label"], format!("seen{round}")),
                (_, true) => file.remove(&["stages", name]),
                _ => file.set(&["stages", name], json!({ "type": "discard", "inputs": inputs })),
            }
            .unwrap();
            let report = live.apply(&file, HOUR).await.unwrap_or_else(|error| panic!("{error}\n{file}"));
            assert!(report.is_clean());
            assert_eq!(registry().check(&live.save().await.unwrap()).await.unwrap(), live.outline());
        }
        live.shutdown(HOUR).await.unwrap();
        assert!(reading.await.unwrap().into_iter().eq(1..=feeding.await.unwrap()));
    }
}

on_two_workers! {
    async fn a_change_that_would_lose_or_repeat_records_is_refused_and_a_respelling_is_no_change() {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("in"), r#"{"n":1}"#).unwrap();
        let stages = format!("{CHAIN}
  read: {{ type: read_jsonl, path: '${{DIR}}/in' }}
  write: {{ type: write_jsonl, inputs: [read, add], path: '${{DIR}}/out' }}");
        let file = |text: &str| file(text).with_var("DIR", dir.path().to_str().unwrap());
        let (_way, _out, live) = start(&file(&stages)).await;
        let swapped = stages.replace("inputs: way", "inputs: add").replace("inputs: tally", "inputs: way").replace("inputs: add }", "inputs: tally }");
        for (changed, why) in [
            (stages.replace("write_jsonl", "write_csv"), "lose what has been written"),
            (stages.replace("read_jsonl", "read_lines"), "repeat the records"),
            (stages.replace("/in'", "/inn'"), "inn"),
            (stages.replace("out: { type: output, inputs: add }", ""), "cannot be removed"),
            (swapped, "from above `add` to below"),
        ] {
            assert_mentions(live.apply(&file(&changed), HOUR).await.unwrap_err(), &[why]);
        }
        let respelt = stages.replace("amount: 0, label: seen", "label: 'seen', amount: 0");
        assert!(live.apply(&file(&respelt).with_var("DI", "x"), HOUR).await.unwrap().removed().is_empty());
    }

    async fn a_writer_goes_on_when_the_reader_of_its_errors_leaves() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("out");
        let stages = file("
            source: { type: values, records: [{ n: 1 }, { n: 2 }] }
            write: { type: write_jsonl, inputs: source, path: '${OUT}' }
            bad: { type: output, inputs: write.errors }");
        let mut loaded = registry().load(&stages.with_var("OUT", path.to_str().unwrap())).await.unwrap();
        drop(loaded.receiver("bad").unwrap());
        loaded.start().await.unwrap().wait().await.unwrap();
        assert_eq!(std::fs::read_to_string(path).unwrap().lines().count(), 2);
    }

    async fn saving_keeps_variables_unfilled_shows_resizing_and_names_a_closure() {
        let (_way, _out, live) = start(&file(CHAIN).with_var("AMOUNT", "9")).await;
        let edit = live.edit().await;
        edit.set_replicas("add/replicas", 3);
        edit.set_capacity("way", 5);
        edit.apply(HOUR).await.unwrap();
        let resized = CHAIN.replace("count: 2", "count: 3").replace("type: input", "type: input, capacity: 5");
        assert_eq!(live.save().await.unwrap().to_string(), file(&resized).to_string());

        let edit = live.edit().await;
        edit.insert("way", |records: Flow<Record>| records.filter(|_| true).named("mine"));
        edit.apply(HOUR).await.unwrap();
        let error = live.save().await.unwrap_err();
        assert_eq!(error.problems().len(), 1);
        assert_mentions(error, &["stage `mine`", "cannot be saved"]);
    }
}
