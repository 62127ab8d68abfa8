//! NEXMark's queries give what DuckDB gives, however the events arrive and whenever a run dies.

#[path = "../support/nexmark.rs"]
mod examples;

use std::path::Path;

use examples::*;

use crate::kit::*;

const EVENTS: Events = Events { seed: 0, count: 6000, per_second: 100, bid_files: 1, disorder: 0 };

async fn answer(text: &str, folder: &Path, events: Events) -> Result<(), String> {
    let file = PipelineFile::parse("q.yaml", text).unwrap();
    let file = file.with_var("DATA", folder.to_str().unwrap());
    let file = file.with_var("OUT", folder.join("ours.json").to_str().unwrap());
    let file = match text.contains("LATENESS") {
        true => file.with_var("LATENESS", format!("{}ms", events.disorder)),
        false => file,
    };
    run(&file).await.map(drop)
}

fn expected(query: u8, events: Events) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    events.write(folder.path()).unwrap();
    let rows = rows(&ask_duckdb(query, folder.path()));
    assert!(rows.len() > 2, "q{query} has only {rows:?}");
    rows
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs DuckDB, which .ci/duckdb installs"]
async fn shuffled_events_in_several_files_agree_with_duckdb() {
    for query in QUERIES {
        let events = Events { seed: query.into(), count: 20_000, ..EVENTS };
        let expected = expected(query, events);
        for (bid_files, disorder) in [(1, 0), (3, 0), (2, 3000)] {
            let (folder, events) =
                (tempfile::tempdir().unwrap(), Events { bid_files, disorder, ..events });
            events.write(folder.path()).unwrap();
            answer(&text_of(query, "yaml"), folder.path(), events).await.unwrap();
            let ours = rows(&folder.path().join("ours.json"));
            assert!(
                ours == expected,
                "q{query}, {bid_files} files, {disorder} ms: {ours:?}\n{expected:?}"
            );
        }
    }
}

#[cfg(unix)]
#[test]
#[ignore = "needs DuckDB, which .ci/duckdb installs"]
fn runs_that_crash_agree_with_duckdb() {
    use teejoin::messaging::Store;
    use teejoin::testing::simulation::{crash_within, cut_power, disk_path, random, simulate};

    const SAVING: &str = "version: 1\nsettings: { checkpoint_interval: 5ms, capacity: 64 }
stores: { disk: { sqlite: store } }\ncheckpoints: { name: q, store: disk }";
    let (seeds, resumed) = (
        std::env::var("TEEJOIN_CASES").map_or(2, |it| it.parse().unwrap()),
        std::cell::Cell::new(0),
    );
    for query in QUERIES {
        let (expected, text) =
            (expected(query, EVENTS), text_of(query, "yaml").replace("version: 1", SAVING));
        simulate(0..seeds, async || {
            let events = Events {
                bid_files: random(1..4) as usize,
                disorder: random(0..2) * 2000,
                ..EVENTS
            };
            events.write(&disk_path()).unwrap();
            for _ in 0..3 {
                crash_within(1500, answer(&text, &disk_path(), events)).await.transpose().unwrap();
                cut_power();
                let states = Store::sqlite("store").await.unwrap().states("q").await.unwrap();
                resumed.set(resumed.get() + u32::from(!states.is_empty()));
            }
            answer(&text, &disk_path(), events).await.unwrap();
            assert!(rows(&disk_path().join("ours.json")) == expected, "q{query}");
        });
    }
    assert!(resumed.get() > 7, "only {resumed:?} runs were resumed");
}
