# The cheap filter that drops most rows comes last.
version: 1
stages:
  read: { type: read_csv, path: "${INPUT}", types: { count: int } }
  label:
    type: map
    inputs: [read]
    script: r.label = `${r.origin.to_lower()}-${r.destination.to_lower()}`;
  score:
    type: map
    inputs: [label]
    script: r.score = to_int(sqrt(to_float(r.count)) * 100.0);
  long:
    type: filter
    inputs: [score]
    when: r.origin.to_lower() < r.destination.to_lower()
  busy: { type: filter, inputs: [long], when: r.count >= 2500 }
  sums: { type: aggregate, inputs: [busy], by: [origin], fields: { score: sum(score) } }
  write: { type: write_jsonl, inputs: [sums], path: "${OUTPUT}" }
