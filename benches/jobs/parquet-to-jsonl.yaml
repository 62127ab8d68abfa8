# Parquet to JSON Lines.
version: 1
stages:
  read: { type: read_parquet, path: orders.parquet }
  write: { type: write_jsonl, inputs: [read], path: ours.jsonl }
