# Counts the requests and bytes of each hour, as {start, end, requests, bytes}. INPUT is a web server's access log.
# The file REJECTS gets {stage, error, record} for each line that cannot be parsed.
version: 1
stages:
  read:
    type: read_lines # records {line, file, number}
    path: ${INPUT}
  parse:
    type: parse_regex
    inputs: [read]
    field: line
    pattern: '^(?P<client>\S+) \S+ \S+ \[(?P<time>[^\]]+)\] "(?P<request>[^"]*)" (?P<status>\d{3}) (?P<size>\S+) "[^"]*" "[^"]*"$'
  size:
    type: map
    inputs: [parse]
    script: |
      r.size = if r.size == "-" { 0 } else { parse_int(r.size) };
  hourly:
    type: window
    inputs: [size]
    time: { field: time, format: "%d/%b/%Y:%H:%M:%S %z" }
    size: 1h
    lateness: 60s
    fields:
      requests: count()
      bytes: sum(size)
  write:
    type: write_jsonl
    inputs: [hourly]
    path: "-"
  rejects:
    type: write_jsonl
    inputs: [read.errors, parse.errors]
    path: ${REJECTS}
