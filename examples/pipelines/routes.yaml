# Sums the flights of the busy routes by airport. INPUT is a CSV file with the columns origin, destination and count.
version: 1
stages:
  read:
    type: read_csv
    path: ${INPUT}
    types: { count: int }
  busy:
    type: filter
    inputs: [read]
    when: r.count >= 1000
  by_origin:
    type: aggregate
    inputs: [busy]
    by: [origin]
    fields:
      flights: sum(count)
      routes: count()
  write:
    type: write_jsonl
    inputs: [by_origin]
    path: "-"
