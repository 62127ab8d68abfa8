# Nested JSON lines: filter, and write.
version: 1
stages:
  read: { type: read_jsonl, path: events.jsonl }
  chosen: { type: filter, inputs: [read], when: 'r.kind == "buy" || r.user.age < 25' }
  write: { type: write_jsonl, inputs: [chosen], path: ours.jsonl }
