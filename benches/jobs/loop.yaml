# A script with a loop, and group.
version: 1
stages:
  read: { type: read_csv, path: orders.csv, types: { id: int, quantity: int, price: decimal } }
  counted:
    type: map
    inputs: [read]
    script: |
      let long = 0;
      for word in r.note.split(" ") {
          if word.len() > 4 { long += 1; }
      }
      r.long = long;
  totals: { type: aggregate, inputs: [counted], by: [region], fields: { long_sum: sum(long) } }
  write: { type: write_jsonl, inputs: [totals], path: ours.jsonl }
