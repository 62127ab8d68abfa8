# CSV to a folder of JSON Lines for each region.
version: 1
stages:
  read: { type: read_csv, path: orders.csv, types: { id: int, quantity: int, price: decimal } }
  write: { type: write_jsonl, inputs: [read], path: "ours.jsonl/region={region}/part.jsonl" }
