//! `teejoin build`. The tests that compile its projects take minutes, so `.ci/run` asks for them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;
use teejoin::config::{PipelineFile, Registry};

use crate::kit::*;
use crate::random_scripts::Writer;

fn checkout() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().to_owned()
}

fn example(name: &str) -> Place {
    Place::with(&fs::read_to_string(examples().join(name)).unwrap())
}

fn source(place: &Place, file: &str) -> String {
    fs::read_to_string(place.path("out").join(file)).unwrap()
}

#[test]
fn a_project_has_functions_and_needs_no_variable_set() {
    let place = example("routes.yaml");
    place.call(&["build", "p.yaml", "-o", "out"]).exits(0);
    let scripts = source(&place, "src/scripts.rs");
    assert!(scripts.contains(".as_int()? >= 1000_i64"), "{scripts}");
    assert_eq!(source(&place, "src/signals.rs"), include_str!("../../src/signals.rs"));
    assert!(source(&place, "src/pipeline.rs").contains("read.output()?.to(busy.input()?);"));
    assert!(source(&place, "pipeline.yaml").contains("${INPUT}"));
}

#[test]
fn a_value_given_for_a_variable_is_not_written() {
    let place = example("routes.yaml");
    place.call(&["build", "p.yaml", "-o", "out", "--set", "INPUT=hunter2"]).exits(0);
    for file in ["pipeline.yaml", "src/main.rs", "src/pipeline.rs", "src/scripts.rs"] {
        assert!(!source(&place, file).contains("hunter2"));
    }
}

#[test]
fn a_script_outside_the_subset_stays_interpreted_with_a_notice() {
    let place = Place::with(&ECHO.replace("r.n > 0", "r.all.some(|n| n > 0)"));
    place.call(&["build", "p.yaml", "-o", "out"]).exits(0).says("`keep` stays interpreted");
    assert!(source(&place, "src/pipeline.rs").contains(r#"stages.stock("keep")"#));
}

#[test]
fn a_full_folder_a_wrong_checkout_and_another_pipelines_profile_are_refused() {
    let place = Place::with(ECHO);
    place.call(&["build", "p.yaml", "-o", "."]).exits(2).says("not empty");
    place
        .call(&["build", "p.yaml", "-o", "out", "--teejoin-path", "."])
        .exits(2)
        .says("no checkout");
    place.call(&["run", "p.yaml", "--profile", "profile.json"]).exits(0);
    place.write("p.yaml", &ECHO.replace("r.n > 0", "r.n > 1"));
    place
        .call(&["build", "p.yaml", "-o", "out", "--profile", "profile.json"])
        .exits(2)
        .says("`keep`");
    assert!(!place.path("out").exists());
}

/// Generates and compiles `p.yaml`, and gives the program.
fn compile(place: &Place, more: &[&str], is_linted: bool) -> PathBuf {
    // All the projects have one name, so Cargo tells them apart only by the age of their files.
    static TURN: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let (_turn, root) = (TURN.lock(), checkout());
    let arguments = ["build", "p.yaml", "-o", "out", "--teejoin-path", root.to_str().unwrap()];
    place.call(&[&arguments, more].concat()).exits(0);
    fs::copy(root.join("Cargo.lock"), place.path("out/Cargo.lock")).unwrap();
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap();
    let cargo = |arguments: &[&str]| {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(arguments).current_dir(place.path("out")).env("CARGO_TARGET_DIR", target);
        let output = cargo.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    };
    if is_linted {
        cargo(&["clippy", "--offline", "--", "-D", "warnings"]);
    }
    cargo(&["build", "--offline"]);
    fs::copy(target.join("debug/p"), place.path("program")).unwrap();
    place.path("program")
}

/// Checks that the program prints, and writes to `files`, what `teejoin run` does. Gives all that.
fn compare(place: &Place, program: &Path, variables: &[&str], files: &[String]) -> Vec<String> {
    let settings: Vec<_> = variables.iter().flat_map(|variable| ["--set", variable]).collect();
    let results = |command: &mut Command| {
        let output = command.args(&settings).current_dir(place.path("")).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let written = files.iter().map(|file| {
            let text = fs::read_to_string(place.path(file)).unwrap();
            fs::remove_file(place.path(file)).unwrap();
            text
        });
        [String::from_utf8(output.stdout).unwrap()].into_iter().chain(written).collect::<Vec<_>>()
    };
    let expected = results(&mut place.command(&["run", "p.yaml"]));
    for (index, found) in results(&mut Command::new(program)).iter().enumerate() {
        assert_eq!(*found, expected[index], "in {:?}", index.checked_sub(1).map(|it| &files[it]));
    }
    expected
}

#[test]
#[ignore = "compiles a project"]
fn compiled_contract_files_are_clean_and_give_what_a_run_gives() {
    let csv = "origin,destination,count\nATL,ORD,1500\nSFO,LAX,20\nATL,\"L,A\",2000\nORD,X,18446744073709551615\n";
    let jsonl = "{\"count\":1000,\"b\":[1]}\n{\"a\":1,\"count\":999.5}\n{\"count\":1e4}\n";
    let line =
        |size| format!("c - - [17/May/2015:10:05:03 +0000] \"GET /\" 200 {size} \"-\" \"-\"\n");
    let log = [line("10"), "cut off\n".into(), line("-")].concat();
    let real = |path: &str| Some(format!("INPUT={}/{path}", std::env::var("TEEJOIN_DATA").ok()?));
    for (name, input, real) in [
        ("routes.yaml", csv, real("airports/flights-airport.csv")),
        ("csv-to-jsonl.yaml", csv, real("airports/airports.csv")),
        ("filter-jsonl.yaml", jsonl, None),
        ("traffic.yaml", &log, real("access-log/access.log")),
    ] {
        let place = example(name);
        place.write("in", input);
        let program = compile(&place, &[], true);
        let files = Vec::from_iter((name == "traffic.yaml").then(|| "rejects".to_owned()));
        for input in ["INPUT=in"].into_iter().chain(real.as_deref()) {
            let results = compare(&place, &program, &[input, "REJECTS=rejects"], &files);
            assert!(results.iter().all(|text| !text.is_empty()), "{name}");
        }
    }
}

/// Chains of random scripts, whose results and errors each have a file. Their names are hostile.
async fn random_file(writer: &mut Writer) -> (PipelineFile, Vec<String>) {
    let (mut file, mut outputs) = (PipelineFile::new(), Vec::new());
    let mut write = |file: &mut PipelineFile, from: String| {
        let name = format!("write {}", outputs.len());
        // A script may give NaN, which JSON cannot hold.
        file.set(
            &["stages", &name],
            json!({ "type": "write_jsonl", "inputs": [from], "path": name, "on_error": "skip" }),
        )
        .unwrap();
        outputs.push(name);
    };
    for chain in 0..30 {
        let mut last = format!("read {chain}");
        let reader = match chain % 3 {
            0 => json!({ "type": "read_jsonl", "path": "${JSONL}", "on_error": "skip" }),
            _ => {
                json!({ "type": "read_csv", "path": "${CSV}", "types": { "i": "int", "f": "float", "a b": "int" }, "on_error": "skip" })
            }
        };
        file.set(&["stages", &last], reader).unwrap();
        if chain % 3 == 1 {
            file.set(&["stages", &last, "keep"], ["i", "t", "a b", "f"]).unwrap();
        }
        for name in ["fn", "\"); panic!(\"", "self\n\u{202e}"].map(|name| format!("{chain}{name}"))
        {
            // Rhai's parser sees that some literals are of the wrong kind.
            let mut stage = loop {
                let stage = writer.stage(chain % 3 == 1);
                let mut alone = PipelineFile::new();
                let source = json!({ "type": "values", "records": [] });
                alone.set(&["stages"], json!({ "a": source, "b": stage, "c": { "type": "discard", "inputs": ["b"] } })).unwrap();
                alone.set(&["stages", "b", "inputs"], ["a"]).unwrap();
                if Registry::new().check(&alone).await.is_ok() {
                    break stage;
                }
            };
            stage["inputs"] = json!([last]);
            file.set(&["stages", &name], stage).unwrap();
            write(&mut file, format!("{name}.errors"));
            last = name;
        }
        write(&mut file, last);
    }
    (file, outputs)
}

#[tokio::test]
#[ignore = "compiles a project"]
async fn compiled_random_scripts_give_what_a_run_gives_on_data_unlike_the_profile() {
    let seed = std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut writer = Writer(fastrand::Rng::with_seed(seed));
    let (file, outputs) = random_file(&mut writer).await;
    let (place, [csv, jsonl]) = (Place::with(&file.to_string()), writer.inputs());
    place.write("in.csv", &csv);
    place.write("in.jsonl", &jsonl);
    place.write("tame.csv", "t,f,i,unread,a b\nab,1.5,2,u,3\n");
    place.write("other.csv", "a b,i,f,t\n3,2,1.5,ab\n");
    place.write("tame.jsonl", "{\"t\":\"ab\",\"f\":1.5,\"i\":2,\"a b\":3}\n");
    let tame = ["--set", "CSV=tame.csv", "--set", "JSONL=tame.jsonl"];
    place.call(&[&["run", "p.yaml", "--profile", "profile.json"], &tame[..]].concat()).exits(0);
    let program = compile(&place, &["--profile", "profile.json"], false);
    let wiring = source(&place, "src/pipeline.rs");
    assert!(wiring.matches(".scripted(").count() > 40, "{wiring}");
    let results = compare(&place, &program, &["CSV=in.csv", "JSONL=in.jsonl"], &outputs);
    let lines = |skipped| {
        results.iter().skip(skipped).step_by(4).map(|it| it.lines().count()).sum::<usize>()
    };
    assert!(lines(1) > 300 && lines(4) > 300, "{} errors, {} results", lines(1), lines(4));
    compare(&place, &program, &["CSV=other.csv", "JSONL=tame.jsonl"], &outputs);
}
