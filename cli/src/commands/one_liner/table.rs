//! Records as tables on a terminal.

use std::collections::HashSet;
use std::time::Duration;

use teejoin::Receiver;
use teejoin::record::{Record, Value};
use tokio::time::{Instant, timeout_at};

use crate::failure::Failure;
use crate::terminal::{aligned, print, say};

/// A table ends at so many rows, or this long after its first, so an endless source is shown too.
const MOST_ROWS: usize = 1000;
const LONGEST_WAIT: Duration = Duration::from_millis(500);

pub async fn show(mut records: Receiver<Record>) -> Result<(), Failure> {
    let mut is_first = true;
    while let Some(first) = records.recv().await {
        let (mut page, until) = (vec![first], Instant::now() + LONGEST_WAIT);
        while page.len() < MOST_ROWS
            && let Ok(Some(record)) = timeout_at(until, records.recv()).await
        {
            page.push(record);
        }
        let gap = if std::mem::take(&mut is_first) { "" } else { "\n" };
        print(format_args!("{gap}{}", table_of(&page)))?;
    }
    if is_first && records.result().await.is_ok() {
        say("no records");
    }
    Ok(())
}

fn table_of(records: &[Record]) -> String {
    let mut seen = HashSet::new();
    let names = records.iter().flat_map(|record| record.iter().map(|(name, _)| name));
    let names: Vec<_> = names.filter(|name| seen.insert(*name)).collect();
    let cell = |value: Option<&Value>| match value.map(serde_json::to_string) {
        // Text and times lose their quotes.
        Some(Ok(json)) => serde_json::from_str(&json).unwrap_or(json),
        _ => String::new(),
    };
    let rows =
        records.iter().map(|record| names.iter().map(|name| cell(record.get(name))).collect());
    let head = names.iter().map(ToString::to_string).collect();
    let is_text = |name: &&str| {
        let mut values = records.iter().filter_map(|record| record.get(name));
        values.any(|value| !["null", "int", "float", "decimal"].contains(&value.kind()))
    };
    let are_text: Vec<_> = names.iter().map(is_text).collect();
    aligned(&[head].into_iter().chain(rows).collect::<Vec<_>>(), |column| are_text[column])
}
