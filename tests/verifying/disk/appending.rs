//! An appended file keeps what succeeded, and can be read after the next run.

use std::collections::BTreeSet;

use teejoin::config::{PipelineFile, Registry};
use teejoin::testing::simulation::{crash_during, cut_power, disk_path, random};

use super::{any_trouble, at, no_trouble, outcomes, seeds};

/// Gives the field `line` of what came to any stage `out`.
async fn run(registry: &Registry, stages: String) -> Result<Vec<String>, String> {
    let file = PipelineFile::parse("p.yaml", &format!("version: 1\nstages:{stages}")).unwrap();
    let mut loaded = registry.load(&file).await.map_err(|error| error.to_string())?;
    let (out, mut lines) = (loaded.receiver("out"), Vec::new());
    let live = loaded.start().await.map_err(|error| error.to_string())?;
    if let Ok(mut out) = out {
        while let Some(record) = out.recv().await {
            lines.push(record.get("line").and_then(|it| it.as_text()).unwrap().to_string());
        }
    }
    live.wait().await.map(|_| lines).map_err(|error| error.to_string())
}

fn lines_of(round: u32) -> [String; 3] {
    ["a", "b", "c"].map(|letter| format!("<{round}{letter}>"))
}

/// Says whether something was torn.
async fn append_in_trouble(registry: &Registry, format: &str, name: &str) -> bool {
    let path = at(name);
    let append = |round| {
        let records = lines_of(round).map(|line| format!("{{ line: '{line}' }}")).join(", ");
        let stages = format!(
            "
            source: {{ type: values, records: [{records}] }}
            write: {{ type: write_{format}, inputs: [source], path: {path:?}, append: true }}"
        );
        run(registry, stages)
    };
    let mut owed = Vec::new();
    for round in 0..5 {
        any_trouble(std::fs::metadata(&path).map_or(0, |it| it.len()) + 60);
        if let Some(Ok(_)) = crash_during(append(round)).await {
            owed.extend(lines_of(round));
        }
        if random(0..2) == 0 {
            cut_power();
        }
    }
    no_trouble();
    append(5).await.unwrap();
    owed.extend(lines_of(5));
    cut_power();

    let stages = format!(
        "
        read: {{ type: read_{format}, path: {path:?} }}
        out: {{ type: output, inputs: [read] }}"
    );
    let lines = run(registry, stages).await.unwrap();
    let written = BTreeSet::from_iter((0..=5).flat_map(lines_of));
    let (whole, cut): (Vec<_>, Vec<_>) = lines.iter().partition(|line| written.contains(*line));
    assert!(
        whole.is_sorted_by(|a, b| a < b) && owed.iter().all(|it| whole.contains(&it)),
        "{lines:?}"
    );
    assert!(cut.iter().all(|line| line.matches('<').count() <= 1), "lines are joined: {cut:?}");
    assert!(cut.is_empty() || !name.ends_with(".gz"), "{cut:?}");
    !cut.is_empty() || disk_path().read_dir().unwrap().count() > 1
}

fn check(format: &str, name: &str) {
    let registry = Registry::new();
    let torn = outcomes(seeds(60), async || append_in_trouble(&registry, format, name).await);
    assert!(torn.contains(&true));
}

#[test]
fn a_torn_line_spoils_no_other() {
    check("lines", "out.txt");
}

#[test]
fn a_torn_gzip_member_is_set_aside_even_if_it_is_the_first() {
    check("lines", "out.txt.gz");
}

#[test]
fn gzipped_csv_keeps_its_one_header() {
    check("csv", "out.csv.gz");
}
