//! Jobs whose files are long enough to be worked on ahead, in blocks, are crashed and resumed.

use std::cell::Cell;

use teejoin::messaging::Store;
use teejoin::testing::simulation::{
    crash_within, cut_power, disk_path, random, simulate, steps_taken,
};

use super::{file, lines, seeds, start};

const ROWS: u64 = 600;
const ENDS: [&str; 4] = [
    "type: relay",
    "type: aggregate, by: [k], fields: { n: sum(n), rows: count() }",
    "type: window, size: 7, by: [k], fields: { n: sum(n), t: last(t) }",
    "type: sort, by: [-n], max_bytes: 4000",
];

/// The throttle holds the reader up, so that checkpoints fall within its blocks.
fn stages(name: &str, format: &str, end: &str) -> String {
    let types = if format == "csv" { ", types: { k: int, n: int }" } else { "" };
    format!(
        "  in: {{ type: read_{format}, path: '@/in'{types} }}
  some: {{ type: filter, inputs: [in], when: r.n % 5 != 0 }}
  more: {{ type: map, inputs: [some], script: 'r.n += r.k;' }}
  end: {{ inputs: [more], {end} }}
  slow: {{ type: throttle, inputs: [end], rate: 4000 }}
  out: {{ type: write_jsonl, inputs: [slow], path: '@/{name}' }}"
    )
}

#[test]
fn a_crashed_job_gives_what_a_plain_reading_does() {
    let resumed = Cell::new(0);
    simulate(seeds(16), async || {
        let (format, end) = (["csv", "jsonl"][random(0..2) as usize], ENDS[random(0..4) as usize]);
        let row = |t| match (format, random(0..9), random(0..1000)) {
            ("csv", k, n) => format!("{k},{n},{t}\n"),
            (_, k, n) => format!("{{\"k\":{k},\"n\":{n},\"t\":{t}}}\n"),
        };
        let header = if format == "csv" { "k,n,t\n" } else { "" };
        let text = header.to_owned() + &String::from_iter((0..ROWS).map(row));
        std::fs::write(disk_path().join("in"), text).unwrap();

        let mut plain = file("plain", &stages("plain", format, end));
        plain.set(&["settings", "fusion"], "off").unwrap();
        start(&plain).await.unwrap().wait().await.unwrap();
        let (expected, steps) = (lines("plain"), steps_taken());
        assert!(expected.len() >= 9);

        let job = file("out", &stages("out", format, end));
        let run = async || start(&job).await.unwrap().wait().await.map(drop).unwrap();
        let mut is_done = false;
        for _ in 0..4 {
            crash_within(steps / 3, run()).await;
            cut_power();
            let states = Store::sqlite("store").await.unwrap().states("out").await.unwrap();
            resumed.set(resumed.get() + u32::from(!states.is_empty()));
            is_done = states.is_empty() && lines("out") == expected;
            if is_done {
                break;
            }
        }
        if !is_done {
            run().await;
        }
        assert_eq!(lines("out"), expected, "{format} {end}");
    });
    assert!(teejoin::testing::simulation::chosen_seed().is_some() || resumed.get() > 5);
}
