# Turns the CSV file INPUT into JSON lines. Columns with no declared type stay text.
version: 1
stages:
  read:
    type: read_csv
    path: ${INPUT}
  write:
    type: write_jsonl
    inputs: [read]
    path: "-"
