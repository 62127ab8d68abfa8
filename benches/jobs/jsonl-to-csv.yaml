# JSON Lines to CSV.
version: 1
stages:
  read: { type: read_jsonl, path: orders.jsonl }
  write: { type: write_csv, inputs: [read], path: ours.csv }
