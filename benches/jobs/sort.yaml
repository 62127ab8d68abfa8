# Sorts the orders.
version: 1
stages:
  read: { type: read_csv, path: orders.csv, types: { id: int, quantity: int, price: decimal } }
  sorted: { type: sort, inputs: [read], by: [customer, -id] }
  write: { type: write_csv, inputs: [sorted], path: ours.csv }
