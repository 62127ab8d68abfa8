# Sums up each region by ten minutes of event time.
version: 1
stages:
  read: { type: read_csv, path: orders.csv, types: { id: int, quantity: int, price: decimal } }
  totals:
    type: window
    inputs: [read]
    size: 10m
    time: { field: placed }
    by: [region]
    fields: { quantity_sum: sum(quantity) }
  write: { type: write_jsonl, inputs: [totals], path: ours.jsonl }
