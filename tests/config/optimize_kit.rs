//! Optimising a piece of YAML, with a profile that is made up.

use serde_json::{Value as Json, json};
pub use teejoin::config::Profile;
pub use teejoin::optimize::{Optimizer, Plan};

pub use crate::kit::*;

/// Of a run that has been given no time.
pub async fn blank_profile(file: &PipelineFile) -> Json {
    let mut loaded = Registry::new().load(file).await.unwrap();
    let _ends = ["out", "bad", "side"].map(|name| loaded.receiver(name));
    let live = loaded.start().await.unwrap();
    serde_json::from_str(&live.profile().to_string()).unwrap()
}

/// Each stage takes 1,000 records of integers. `figures` gives its nanoseconds for each, and how many it sends.
pub async fn profile_by(file: &PipelineFile, mut figures: impl FnMut(&str) -> (u64, u64)) -> Json {
    let mut profile = blank_profile(file).await;
    for stage in profile["stages"].as_array_mut().unwrap() {
        let (cost, sent) = figures(stage["name"].as_str().unwrap());
        for (key, value) in [("records_in", 1000), ("records_out", sent), ("ns_per_record", cost)] {
            stage[key] = json!(value);
        }
        let ints = ["n", "x", "a", "b", "c", "d", "e"];
        stage["fields"] = ints.map(|name| json!({ "name": name, "kinds": ["int"] })).into();
    }
    profile
}

pub fn read_back(profile: &Json) -> Result<Profile, teejoin::config::Error> {
    let saved = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&saved, profile.to_string()).unwrap();
    Profile::read(&saved)
}

/// Stages that are not listed are cheap and pass everything.
pub async fn guided(file: &PipelineFile, figures: &[(&str, u64, u64)]) -> Optimizer {
    let of =
        |name: &str| figures.iter().find(|it| it.0 == name).map_or((1, 1000), |it| (it.1, it.2));
    let profile = read_back(&profile_by(file, of).await).unwrap();
    Optimizer::new(&Registry::new()).cores(2).profile(profile)
}

pub async fn unguided(file: &PipelineFile) -> Plan {
    let (optimizer, file) = (Optimizer::new(&Registry::new()), file.clone());
    tokio::spawn(async move { optimizer.optimize(&file).await }).await.unwrap().unwrap()
}

/// A `source`, these stages one after the other, and `out`.
pub fn line(stages: &[(&str, &str)]) -> PipelineFile {
    let mut text =
        "\n  source: { type: values, records: [{ n: 0, x: 1 }, { n: 2, x: 7 }] }".to_owned();
    let mut last = "source";
    for (name, settings) in stages.iter().chain(&[("out", "type: output")]) {
        text += &format!("\n  {name}: {{ {settings}, inputs: [{last}] }}");
        last = name;
    }
    file(&text)
}

pub fn with(file: &PipelineFile, lines: &str) -> PipelineFile {
    PipelineFile::parse("test.yaml", &format!("{file}{lines}\n")).unwrap()
}

/// The stages between `source` and `out`.
pub fn order(plan: &Plan) -> String {
    let links = &plan.outline().links();
    let before =
        |to: &&str| links.iter().find(|link| link.consumer() == *to).map(|link| link.producer());
    let mut names: Vec<_> = std::iter::successors(Some("out"), before).skip(1).collect();
    names.pop();
    names.reverse();
    names.join(" ")
}

pub fn setting(plan: &Plan, stage: &str, key: &str) -> String {
    match plan.file().get(&["stages", stage, key]) {
        Some(Value::Text(text)) => text.to_string(),
        other => other.map(|value| value.to_string()).unwrap_or_default(),
    }
}
