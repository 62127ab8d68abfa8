//! `teejoin queue`, on any kind of store.

use crate::kit::*;

pub fn reader(store: &str) -> String {
    format!(
        "version: 1
stores: {{ s: {store} }}
stages:
  read: {{ type: read_queue, store: s, queue: '${{QUEUE:-jobs}}', until_empty: true, max_attempts: 3 }}
  work: {{ type: map, inputs: [read], script: r.half = 6 / r.n; }}
  write: {{ type: write_jsonl, inputs: [work], path: '-' }}
"
    )
}

pub fn are_looked_into_replayed_and_purged(place: &Place, store: &str) {
    place.write("p.yaml", &reader(store));
    let writer = format!(
        "version: 1
stores: {{ s: {store} }}
stages:
  given: {{ type: values, records: [{{ n: 2, s: a.b }}, {{ n: 0, s: c }}, {{ n: 3, s: d }}] }}
  put: {{ type: write_queue, inputs: [given], store: s, queue: jobs, subject_from: s }}"
    );
    place.call_with(&["run", "-"], &writer).exits(0);
    let queue =
        |words: &[&str]| place.call(&[&["queue", words[0], "p.yaml"], &words[1..]].concat());
    let counts = || row(&queue(&["list"]).exits(0).out, "s")[1..].join(" ");
    for _ in 0..4 {
        let first = queue(&["peek", "jobs", "-n", "1"]).exits(0).out;
        assert_eq!(first, "{\"record\":{\"n\":2,\"s\":\"a.b\"},\"subject\":\"a.b\"}\n");
    }
    queue(&["peek", "job"]).exits(2).says("`jobs`");
    place.call(&["run", "p.yaml", "--set", "QUEUE=job"]).exits(1).says("`jobs`");
    assert_eq!(counts(), "queue jobs 3 0");

    assert_eq!(place.call(&["run", "p.yaml"]).exits(0).records().len(), 2);
    assert_eq!(counts(), "queue jobs 0 1");
    let dead = queue(&["peek", "jobs", "--dead"]).prints("zero").records();
    assert_eq!((dead.len(), &dead[0]["record"]["n"]), (1, &0.into()));
    queue(&["replay", "jobs"]).exits(0).says("replayed: 1");
    assert_eq!(counts(), "queue jobs 1 0");
    assert_eq!(queue(&["peek", "jobs"]).records()[0]["subject"], "c");
    queue(&["purge", "jobs", "--dead"]).exits(0).says("purged: 0");
    queue(&["purge", "jobs"]).exits(0).says("purged: 1");
    assert_eq!(counts(), "queue jobs 0 0");
}
