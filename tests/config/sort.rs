//! `sort`, in memory and beyond it.

use std::cmp::Ordering;
use std::time::Duration;

use fastrand::Rng;

use crate::kit::*;

/// In order. Those of one group are equal.
const LADDER: &[&[&str]] = &[
    &["false"],
    &["true"],
    &["-1e400"],
    &["-9007199254740993"],
    &["-9007199254740992", "-9007199254740992.0"],
    &["-1.5", "-1.50"],
    &["0", "-0", "0.0", "-0.0"],
    &["1", "1.0", "1.00"],
    &["1.0000000000000000001"],
    &["9007199254740992"],
    &["9007199254740993"],
    &["18446744073709551616"],
    &["\"\""],
    &["\"a\""],
    &["\"a\\u0000\""],
    &["\"a\\u0000b\""],
    &["\"a\\u0001\""],
    &["\"a text that is longer than any prefix, 1\""],
    &["\"a text that is longer than any prefix, 2\""],
    &["\"é\""],
    &["null"],
];

/// Records, each with the places of its two keys on the ladder.
fn records(count: usize) -> Vec<([usize; 2], Record)> {
    let mut rng = Rng::with_seed(7);
    let make = |id| {
        let places = [(); 2].map(|()| rng.usize(..LADDER.len()));
        let [a, b] = places.map(|place| rng.choice(LADDER[place]).unwrap());
        let more = if id % 5 == 0 { r#","more":{"list":[19.90]}"# } else { "" };
        (places, record(&format!(r#"{{"a":{a},"b":{b},"id":{id}{more}}}"#)))
    };
    (0..count).map(make).collect()
}

fn sorting(max_bytes: usize) -> PipelineFile {
    file(&format!(
        "
        in: {{ type: input }}
        it: {{ type: sort, inputs: [in], by: [-a, b], max_bytes: {max_bytes} }}
        out: {{ type: output, inputs: [it] }}"
    ))
}

/// Sorts with the first limit, and from the middle on with the second.
async fn check(count: usize, limits: [usize; 2]) {
    let mut all = records(count);
    let mut loaded = Registry::new().load(&sorting(limits[0])).await.unwrap();
    let (sender, out) = (loaded.sender("in").unwrap(), loaded.receiver("out").unwrap());
    let live = loaded.start().await.unwrap();
    for (at, (_, record)) in all.iter().enumerate() {
        if at == count / 2 {
            live.apply(&sorting(limits[1]), Duration::from_secs(60)).await.unwrap();
        }
        sender.send(record.clone()).await.unwrap();
    }
    drop(sender);
    let sorted: Vec<_> = out.map(|record| record.to_string()).collect().await;
    live.wait().await.unwrap();
    let is_null = |place| place == LADDER.len() - 1;
    let descending =
        |a: usize, b: usize| -> Ordering { is_null(a).cmp(&is_null(b)).then(b.cmp(&a)) };
    all.sort_by(|(x, _), (y, _)| descending(x[0], y[0]).then(x[1].cmp(&y[1])));
    assert_eq!(sorted, Vec::from_iter(all.iter().map(|(_, record)| record.to_string())));
}

#[tokio::test]
async fn it_is_stable_and_exact_in_memory_and_in_files() {
    check(3000, [1 << 30; 2]).await;
    check(3000, [40_000; 2]).await;
}

#[tokio::test]
async fn more_files_than_are_merged_at_once_give_the_same() {
    check(300, [1; 2]).await;
}

#[tokio::test]
async fn an_edit_takes_over_the_records_that_are_in_files() {
    check(3000, [40_000, 1 << 30]).await;
    check(3000, [1 << 30, 40_000]).await;
}
