# Narrow CSV rows: filter, and group.
version: 1
stages:
  read: { type: read_csv, path: routes.csv, types: { count: int } }
  busy: { type: filter, inputs: [read], when: r.count >= 1000 }
  totals: { type: aggregate, inputs: [busy], by: [origin], fields: { count_sum: sum(count), count_count: count() } }
  write: { type: write_jsonl, inputs: [totals], path: ours.jsonl }
