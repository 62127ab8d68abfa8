//! Pipeline files and their profiles. A damaged file is checked, and never run.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use fastrand::Rng;
use teejoin::config::{Error, PipelineFile, Profile, Registry};
use teejoin::optimize::{Dot, Generator, Json, Mermaid, Optimizer, Plan, Rust};
use teejoin::record::{Record, Value};

use crate::harness::fuzz;
use crate::mutate::Mutator;

pub static REGISTRY: LazyLock<Registry> = LazyLock::new(Registry::new);

const YAML: &str = "&a· *a *common *second <<:· ?· -· :· ·#· | |+ >- |2 --- \n...\n !!str· [ ] { } , [] {} \
    ~ null true ${ ${A} ${A:-1} $${ ${count} 0s 1ns 99999999999d 1.5h in out errors .errors a.b a/b \
    self type inputs password:· ://a@ % %Q ( ) \\u0000 \\x \n·· \n····replicas:·{count:·3}\n";

fn corpus() -> Vec<String> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/pipelines");
    let mut paths: Vec<_> = folder.read_dir().unwrap().map(|it| it.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|it| it == "yaml"));
    paths.sort();
    let examples = paths.iter().map(|path| std::fs::read_to_string(path).unwrap());
    let own = include_str!("corpus.yaml").split("---\n").map(String::from);
    own.chain(examples.map(|text| text.replace("*.png", "house.png"))).collect()
}

/// Displays the error, and each problem that it would leave out.
pub fn shown<T>(result: Result<T, Error>) -> Option<T> {
    let show = |error: Error| {
        assert!(error.to_string().starts_with("error"));
        for problem in error.problems() {
            assert!(problem.position().is_none_or(|(line, column)| line > 0 && column > 0));
        }
        error.problems().iter().skip(20).for_each(|problem| drop(problem.to_string()));
    };
    result.map_err(show).ok()
}

fn parse(input: &[u8]) -> Option<PipelineFile> {
    shown(PipelineFile::parse("fuzz.yaml", &String::from_utf8_lossy(input)))
}

fn assert_it_reads_back(file: &PipelineFile) {
    let again = PipelineFile::parse("again.yaml", &file.to_string()).unwrap();
    assert_eq!(again.get(&[]), file.get(&[]), "it is saved as {:?}", file.to_string());
}

/// A check would list the folders that a glob names, wherever they are.
fn has_glob(value: &Value) -> bool {
    value.as_record().is_some_and(|record| {
        record.iter().any(|(name, value)| {
            name == "path" && value.to_string().contains(['*', '?', '[']) || has_glob(value)
        })
    })
}

/// Only Rust may be refused.
pub fn generate(plan: &Plan) -> Result<(), Error> {
    assert_it_reads_back(plan.file());
    for diagram in [Dot.generate(plan), Json.generate(plan), Mermaid.generate(plan)] {
        assert!(diagram.unwrap().files().next().is_some());
    }
    Rust::new("fuzz").generate(plan).map(drop)
}

#[tokio::test]
async fn the_files_of_the_corpus_are_valid() {
    for text in corpus() {
        Plan::from_file(&REGISTRY, &PipelineFile::parse("corpus.yaml", &text).unwrap())
            .await
            .unwrap();
    }
}

#[test]
fn a_damaged_file_is_refused_or_can_be_optimised() {
    fuzz(400, &Mutator::new(corpus(), YAML), async |input: &[u8], _: &mut Rng| {
        let Some(file) = parse(input).filter(|file| !has_glob(&file.get(&[]).unwrap())) else {
            return false;
        };
        let is_valid = shown(REGISTRY.check(&file).await).is_some();
        if is_valid {
            let plan = Optimizer::new(&REGISTRY).cores(4).optimize(&file).await.unwrap();
            shown(generate(&plan));
        }
        is_valid
    });
}

/// The keys that lead to some value of the file.
fn some_path(file: &PipelineFile, rng: &mut Rng) -> Vec<String> {
    let (mut path, mut value) = (Vec::new(), file.get(&[]).unwrap());
    while let Some(record) = value.as_record().filter(|_| path.is_empty() || rng.u8(..4) > 0) {
        let Some((key, inner)) = rng.choice(record.iter().collect::<Vec<_>>()) else { break };
        path.push(key.to_owned());
        value = inner.clone();
    }
    path
}

/// `value` with `new` under these keys.
fn with(value: &Value, path: &[&str], new: Option<Value>) -> Option<Value> {
    let Some((key, rest)) = path.split_first() else { return new };
    let mut record = value.as_record().unwrap().clone();
    match with(record.get(key).unwrap_or(&Value::Null), rest, new) {
        Some(value) => record.set(key, value),
        None => drop(record.remove(key)),
    }
    Some(record.into())
}

#[test]
fn a_change_to_a_damaged_file_changes_that_value_alone_and_reads_back() {
    let texts = Arc::new(Mutator::new(["a", "x: y", "one\n  two\n", "1.50"], YAML));
    fuzz(600, &Mutator::new(corpus(), YAML), async move |input: &[u8], rng: &mut Rng| {
        let Some(mut file) = parse(input) else { return false };
        assert_it_reads_back(&file);
        for _ in 0..3 {
            let text: String =
                String::from_utf8_lossy(&texts.input(rng)).chars().take(99).collect();
            let (keys, old) = (some_path(&file, rng), file.get(&[]).unwrap());
            let path: Vec<_> = keys.iter().map(String::as_str).collect();
            let Some((_, outer)) = path.split_last() else { break };
            let beside = [outer, &[text.as_str()]].concat();
            let value = match rng.u8(..3) {
                0 => file.get(&path).unwrap(),
                1 => Value::from(vec![Value::from(text.as_str()), Value::Null]),
                _ => text.as_str().into(),
            };
            match rng.u8(..4) {
                0 => {
                    file.remove(&path).unwrap();
                    assert_eq!(file.get(&[]), with(&old, &path, None), "removed {path:?}");
                }
                1 if file.get(&beside).is_none() => {
                    let map = file.get(outer).unwrap();
                    let fields = map.as_record().unwrap().iter().map(|(name, value)| {
                        (if name == path[outer.len()] { &*text } else { name }, value.clone())
                    });
                    let expected = with(&old, outer, Some(Record::from_iter(fields).into()));
                    file.rename(&path, &text).unwrap();
                    assert_eq!(file.get(&[]), expected, "renamed {path:?} to {text:?}");
                }
                choice => {
                    let path = if choice == 2 { &beside } else { &path };
                    file.set(path, &value).unwrap();
                    assert_eq!(file.get(&[]), with(&old, path, Some(value)), "set {path:?}");
                }
            }
            assert_it_reads_back(&file);
        }
        true
    });
}

const PROFILED: &str = "
version: 1
stages:
  read: { type: read_csv, path: '${INPUT}', types: { quantity: int, cents: int } }
  price: { type: map, inputs: [read], script: r.total = r.quantity * r.cents; }
  some: { type: filter, inputs: [price], when: r.quantity > 1 }
  sum: { type: aggregate, inputs: [some], by: [customer], fields: { cents: sum(total) } }
  end: { type: write_jsonl, inputs: [sum], path: '${OUTPUT}' }";

/// With fixed costs, so that a seed gives the same input each time.
#[tokio::main(flavor = "current_thread")]
async fn measured(file: &PipelineFile) -> String {
    let live = REGISTRY.load(file).await.unwrap().profiled().start().await.unwrap();
    live.wait().await.unwrap();
    let mut profile = serde_json::to_value(live.profile()).unwrap();
    for stage in profile["stages"].as_array_mut().unwrap() {
        stage["ns_per_record"] = if stage["name"] == "price" { 9000 } else { 100 }.into();
    }
    profile.to_string()
}

#[test]
fn a_damaged_profile_is_refused_or_gives_a_valid_plan() {
    let folder = Arc::new(tempfile::tempdir().unwrap());
    let orders = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/pipelines/samples/orders.csv");
    let file = PipelineFile::parse("profiled.yaml", PROFILED).unwrap().with_var("INPUT", orders);
    let file = file.with_var("OUTPUT", folder.path().join("out").to_str().unwrap());
    let tokens = "null [] {} int float text bool time list image self r#a 999999999999999999 1e17";
    let mutator = Mutator::new([measured(&file)], tokens);
    fuzz(300, &mutator, async move |input: &[u8], rng: &mut Rng| {
        let path = folder.path().join("profile.json");
        std::fs::write(&path, input).unwrap();
        let Some(profile) = shown(Profile::read(&path)) else { return false };
        let optimizer = Optimizer::new(&REGISTRY).profile(profile).cores(rng.usize(1..9));
        let optimizer = if rng.bool() { optimizer.for_compiling() } else { optimizer };
        match optimizer.optimize(&file).await {
            Ok(plan) => {
                REGISTRY.check(plan.file()).await.unwrap();
                generate(&plan).unwrap();
            }
            Err(error) => assert!(error.to_string().contains("of another pipeline"), "{error}"),
        }
        true
    });
}
