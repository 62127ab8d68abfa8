# Log lines: a regular expression, and group.
version: 1
stages:
  read: { type: read_lines, path: access.log }
  parse:
    type: parse_regex
    inputs: [read]
    field: line
    pattern: '^(?P<host>\S+) \S+ \S+ \[(?P<time>[^\]]+)\] "(?P<method>\S+) (?P<path>\S+) [^"]*" (?P<status>\d+) (?P<size>\d+)'
  typed: { type: convert, inputs: [parse], types: { size: int } }
  totals: { type: aggregate, inputs: [typed], by: [path, status], fields: { size_sum: sum(size), size_count: count() } }
  write: { type: write_jsonl, inputs: [totals], path: ours.jsonl }
