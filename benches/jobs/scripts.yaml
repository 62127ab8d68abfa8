# A chain of scripts, and group.
version: 1
stages:
  read: { type: read_csv, path: orders.csv, types: { id: int, quantity: int, price: decimal } }
  kept: { type: filter, inputs: [read], when: 'r.status != "refunded"' }
  priced: { type: map, inputs: [kept], script: 'r.total = r.price * r.quantity;' }
  banded:
    type: map
    inputs: [priced]
    script: 'r.band = if r.total >= 2000 { "large" } else { "small" };'
  labelled: { type: map, inputs: [banded], script: 'r.label = r.region.to_upper() + "-" + r.band;' }
  totals: { type: aggregate, inputs: [labelled], by: [label], fields: { total_sum: sum(total) } }
  write: { type: write_jsonl, inputs: [totals], path: ours.jsonl }
