# Counts a log's errors by component. In this directory: teejoin run log-errors.yaml
version: 1
stages:
  read:
    type: read_lines
    path: ${INPUT:-samples/service.log}
  parse:
    type: parse_regex
    inputs: [read]
    field: line
    pattern: '^\S+ (?P<level>[A-Z]+) (?P<component>\S+) (?P<message>.*)$'
  unparsed:
    type: discard
    inputs: [parse.errors]
  failures:
    type: filter
    inputs: [parse]
    when: r.level == "ERROR"
  count:
    type: aggregate
    inputs: [failures]
    by: [component]
    fields:
      errors: count()
  write:
    type: write_jsonl
    inputs: [count]
    path: "-"

tests:
  - name: a stack trace is set aside
    given:
      read: |
        10:00:09 ERROR db connection lost
            at pool.rs:88
        10:00:10 INFO db connected
    expect:
      write: [{ component: db, errors: 1 }]
      parse.errors: [{ record: { number: 2 } }]
