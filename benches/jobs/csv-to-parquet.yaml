# CSV to Parquet.
version: 1
stages:
  read: { type: read_csv, path: orders.csv, types: { id: int, quantity: int, price: decimal } }
  write: { type: write_parquet, inputs: [read], path: ours.parquet }
