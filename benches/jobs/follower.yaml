# The log job, on a followed file and with checkpoints. It ends when it has had all the lines.
version: 1
settings: { checkpoint_interval: 100ms }
stores: { disk: { sqlite: ours.sqlite } }
checkpoints: { name: follower, store: disk }
stages:
  read: { type: read_lines, path: access.log, follow: true }
  all: { type: take, inputs: [read], count: "${LOG_LINES}" }
  parse:
    type: parse_regex
    inputs: [all]
    field: line
    pattern: '^(?P<host>\S+) \S+ \S+ \[(?P<time>[^\]]+)\] "(?P<method>\S+) (?P<path>\S+) [^"]*" (?P<status>\d+) (?P<size>\d+)'
  typed: { type: convert, inputs: [parse], types: { size: int } }
  totals: { type: aggregate, inputs: [typed], by: [path, status], fields: { size_sum: sum(size), size_count: count() } }
  write: { type: write_jsonl, inputs: [totals], path: ours.jsonl, append: true }
