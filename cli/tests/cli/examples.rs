//! The files of `examples/pipelines`.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::kit::*;

fn call(arguments: &[&str]) -> Ended {
    let place = Place::with("");
    Process::of(place.command(arguments).current_dir(examples())).finish().exits(0)
}

fn run_on(example: &str, input: &Path) -> Ended {
    call(&["run", example, "--set", &format!("INPUT={}", input.display())])
}

fn data(path: &str) -> PathBuf {
    Path::new(&std::env::var("TEEJOIN_DATA").unwrap()).join(path)
}

#[test]
fn every_example_is_valid_and_passes_its_cases() {
    let mut tested = 0;
    for path in fs::read_dir(examples()).unwrap().map(|entry| entry.unwrap().path()) {
        let (Ok(text), Some(name)) = (fs::read_to_string(&path), path.to_str()) else { continue };
        if text.contains("\ntests:") {
            call(&["test", name]);
            call(&["test", name, "--seeds", "10"]);
            tested += 1;
        }
        call(&["check", name, "--set", "INPUT=in", "--set", "REJECTS=rejects"]);
    }
    assert!(tested >= 4);
}

#[test]
fn the_examples_run_on_their_samples() {
    call(&["run", "orders.yaml"]).prints("customer,orders,cents").prints("Ada,2,4750");
    assert_eq!(call(&["run", "too-warm.yaml"]).records().len(), 2);
    assert_eq!(call(&["run", "hourly.yaml"]).records()[0]["readings"], 3);
    assert_eq!(call(&["run", "sensor.yaml"]).records().len(), 1);
    call(&["run", "log-errors.yaml"]).prints(r#"{"component":"db","errors":2}"#);
    assert_eq!(call(&["run", "edges.yaml"]).records().len(), 3);
    let orders = run_on("csv-to-jsonl.yaml", Path::new("samples/orders.csv"));
    assert_eq!(orders.records()[0]["cents"], "3490");
}

#[test]
#[ignore = "needs TEEJOIN_DATA"]
fn real_data_routes_are_summed_by_origin() {
    let ended = run_on("routes.yaml", &data("airports/flights-airport.csv"));
    assert_eq!(
        ended.prints(r#"{"origin":"ATL","flights":388051,"routes":115}"#).records().len(),
        230
    );
}

#[test]
#[ignore = "needs TEEJOIN_DATA"]
fn real_data_csv_spectrum_gives_its_json() {
    let all: Vec<_> = fs::read_dir(data("csv-spectrum/csvs")).unwrap().flatten().collect();
    assert!(!all.is_empty());
    for csv in all {
        let twin = data("csv-spectrum/json").join(csv.file_name()).with_extension("json");
        let expected: Vec<Value> = serde_json::from_slice(&fs::read(twin).unwrap()).unwrap();
        assert_eq!(run_on("csv-to-jsonl.yaml", &csv.path()).records(), expected, "{csv:?}");
    }
}

#[test]
#[ignore = "needs TEEJOIN_DATA"]
fn real_data_records_that_pass_a_filter_are_unchanged() {
    let (place, mut all, mut busy) = (Place::with(""), String::new(), String::new());
    for row in fs::read_to_string(data("airports/flights-airport.csv")).unwrap().lines().skip(1) {
        let [origin, to, count] = row.split(',').collect::<Vec<_>>()[..] else { panic!("{row}") };
        let line =
            format!("{{\"origin\":\"{origin}\",\"destination\":\"{to}\",\"count\":{count}}}\n");
        all += &line;
        if count.parse::<u32>().unwrap() >= 1000 {
            busy += &line;
        }
    }
    place.write("routes.jsonl", &all);
    assert_eq!(run_on("filter-jsonl.yaml", &place.path("routes.jsonl")).out, busy);
}

#[test]
#[ignore = "needs TEEJOIN_DATA"]
fn real_data_traffic_is_counted_by_the_hour() {
    let place = Place::with(&fs::read_to_string(examples().join("traffic.yaml")).unwrap());
    let input = format!("INPUT={}", data("access-log/access.log").display());
    let ended = place.call(&["run", "p.yaml", "--set", &input, "--set", "REJECTS=rejects"]);
    let hours = ended.exits(0).records();
    let sum = |field: &str| hours.iter().map(|hour| hour[field].as_u64().unwrap()).sum::<u64>();
    assert_eq!((hours.len(), sum("requests"), sum("bytes")), (84, 9_999, 2_747_282_505));
    let reject: Value = serde_json::from_slice(&fs::read(place.path("rejects")).unwrap()).unwrap();
    assert_eq!((&reject["stage"], &reject["record"]["number"]), (&json!("parse"), &json!(8899)));
}
