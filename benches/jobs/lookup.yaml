# Joins each order to one of 200,000 customers, and groups.
version: 1
stages:
  read: { type: read_csv, path: orders.csv, types: { id: int, quantity: int, price: decimal } }
  customers: { type: read_csv, path: customers.csv }
  joined: { type: lookup_join, inputs: { in: [read], table: [customers] }, by: [customer] }
  totals: { type: aggregate, inputs: [joined], by: [country, segment], fields: { quantity_sum: sum(quantity) } }
  write: { type: write_jsonl, inputs: [totals], path: ours.jsonl }
