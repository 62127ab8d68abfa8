//! NEXMark's queries from files to a file, beside DuckDB, and the memory that they take.

#[path = "../tests/support/nexmark.rs"]
mod examples;
mod support;

use std::time::Instant;

use examples::*;
use peak_alloc::PeakAlloc;
use support::{Target, row};
use teejoin::config::{PipelineFile, Registry};

#[global_allocator]
static MEMORY: PeakAlloc = PeakAlloc;

const EVENTS: Events =
    Events { seed: 1, count: 2_000_000, per_second: 1000, bid_files: 2, disorder: 0 };

fn main() {
    let (runtime, folder) = (support::two_workers(), tempfile::tempdir().unwrap());
    let (folder, ours) = (folder.path(), folder.path().join("ours.json"));
    EVENTS.write(folder).unwrap();
    support::header();
    for query in QUERIES.into_iter().filter(|query| support::wanted(&format!("q{query}"))) {
        let file = PipelineFile::parse("q.yaml", &text_of(query, "yaml")).unwrap();
        let file =
            file.with_var("DATA", folder.to_str().unwrap()).with_var("OUT", ours.to_str().unwrap());
        let run = async || {
            Registry::new().load(&file).await.unwrap().start().await.unwrap().wait().await.unwrap()
        };
        let (mut best, mut megabytes) = ([f64::MAX; 2], 0.0_f64);
        let per_event = |began: Instant| began.elapsed().as_secs_f64() * 1e9 / EVENTS.count as f64;
        for round in 0..2 {
            MEMORY.reset_peak_usage();
            let (before, began) = (MEMORY.current_usage(), Instant::now());
            runtime.block_on(run());
            best[0] = best[0].min(per_event(began));
            megabytes = megabytes.max((MEMORY.peak_usage() - before) as f64 / 1e6);
            let began = Instant::now();
            let theirs = ask_duckdb(query, folder);
            best[1] = best[1].min(per_event(began));
            assert!(round > 0 || rows(&ours) == rows(&theirs), "wrong result");
        }
        row(&format!("q{query} / DuckDB"), "ns", best[0], best[1], Target::TimesAsFast(2.0));
        row(&format!("q{query}, peak heap / limit"), "MB", megabytes, 64.0, Target::AtMost(1.0));
    }
}
