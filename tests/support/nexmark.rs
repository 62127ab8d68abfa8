//! The NEXMark examples, and DuckDB's answers to the same queries. `.ci/duckdb` installs that.

use std::path::{Path, PathBuf};
use std::process::Command;

#[path = "../../examples/nexmark/events.rs"]
mod events;
pub use events::Events;

pub const QUERIES: [u8; 7] = [1, 2, 3, 4, 5, 7, 8];

fn home() -> PathBuf {
    env!("CARGO_MANIFEST_DIR").into()
}

pub fn text_of(query: u8, kind: &str) -> String {
    std::fs::read_to_string(home().join(format!("examples/nexmark/q{query}.{kind}"))).unwrap()
}

/// Has DuckDB answer a query over the events in `folder`, and gives the file of its rows.
pub fn ask_duckdb(query: u8, folder: &Path) -> PathBuf {
    let views = ["people", "auctions", "bids"].map(|it| format!("{it} AS (FROM '{it}*.jsonl')"));
    let sql =
        format!("COPY (WITH {} {}) TO 'duckdb.json'", views.join(", "), text_of(query, "sql"));
    let mut command = Command::new(home().join("target/servers/duckdb"));
    let output = command.args(["-c", &sql]).current_dir(folder).output();
    let output = output.expect("no DuckDB: run .ci/duckdb");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    folder.join("duckdb.json")
}

/// The rows of a file of JSON lines, sorted, with one spelling for numbers.
pub fn rows(path: &Path) -> Vec<String> {
    let row = |line: &str| {
        let fields: serde_json::Map<_, _> = serde_json::from_str(line).unwrap();
        let cell = |(name, it): (String, serde_json::Value)| {
            it.as_f64().map_or(format!("{name}={it} "), |number| format!("{name}={number:.6} "))
        };
        fields.into_iter().map(cell).collect::<String>()
    };
    let mut rows: Vec<_> = std::fs::read_to_string(path).unwrap().lines().map(row).collect();
    rows.sort_unstable();
    rows
}
