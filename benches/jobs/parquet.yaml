# Parquet: filter, and 200,000 groups.
version: 1
stages:
  read: { type: read_parquet, path: orders.parquet }
  paid: { type: filter, inputs: [read], when: 'r.status == "paid"' }
  totals: { type: aggregate, inputs: [paid], by: [customer], fields: { quantity_sum: sum(quantity), quantity_count: count() } }
  write: { type: write_jsonl, inputs: [totals], path: ours.jsonl }
