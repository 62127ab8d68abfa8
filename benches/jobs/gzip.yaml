# The wide job, from gzip.
version: 1
stages:
  read: { type: read_csv, path: orders.csv.gz, types: { id: int, quantity: int, price: decimal } }
  paid: { type: filter, inputs: [read], when: 'r.status == "paid"' }
  totals: { type: aggregate, inputs: [paid], by: [customer], fields: { quantity_sum: sum(quantity), quantity_count: count() } }
  write: { type: write_jsonl, inputs: [totals], path: ours.jsonl }
