//! Running a piece of YAML.
#![allow(dead_code, unused_imports)]

pub use teejoin::config::{Live, PipelineFile, Registry};
pub use teejoin::record::{Record, Value};

pub use crate::support::*;

/// A file with these lines under `stages`, which is on line 2. They may be indented by any amount.
pub fn file(stages: &str) -> PipelineFile {
    PipelineFile::parse("test.yaml", &format!("version: 1\nstages:{stages}\n")).unwrap()
}

pub fn record(json: &str) -> Record {
    serde_json::from_str(json).unwrap()
}

/// What came to the `output` stages `out` and, if there is one, `bad`, as JSON; or the error.
pub async fn run(file: &PipelineFile) -> Result<(Vec<String>, Vec<String>), String> {
    run_with(&Registry::new(), file).await
}

pub async fn run_with(
    registry: &Registry,
    file: &PipelineFile,
) -> Result<(Vec<String>, Vec<String>), String> {
    let mut loaded = registry.load(file).await.map_err(|error| error.to_string())?;
    let [out, bad] = ["out", "bad"].map(|name| {
        let records = stream::iter(loaded.receiver(name).ok()).flatten();
        records.map(|record| record.to_string()).collect::<Vec<_>>()
    });
    let live = loaded.start().await.map_err(|error| error.to_string())?;
    let (out, bad, result) = tokio::join!(out, bad, live.wait());
    result.map(|_| (out, bad)).map_err(|error| error.to_string())
}

/// Passes `records`, a YAML list, through a stage `it` with these settings, in flow style and
/// without the braces. Gives its records and its errors.
pub async fn through(settings: &str, records: &str) -> Result<(Vec<String>, Vec<String>), String> {
    run(&file(&format!(
        "
        source: {{ type: values, records: {records} }}
        it: {{ inputs: [source], {settings} }}
        out: {{ type: output, inputs: [it] }}
        bad: {{ type: output, inputs: [it.errors] }}"
    )))
    .await
}

/// The text of the error that checking the file gives.
pub async fn refusal(file: &PipelineFile) -> String {
    Registry::new().check(file).await.unwrap_err().to_string()
}
