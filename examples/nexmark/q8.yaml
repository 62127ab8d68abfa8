# NEXMark 8: the people who joined and opened an auction in the same 10 s.
version: 1
stages:
  people: { type: read_jsonl, path: "${DATA}/people.jsonl" }
  auctions: { type: read_jsonl, path: "${DATA}/auctions.jsonl" }
  joined:
    type: window
    inputs: [people]
    time: { field: time, format: epoch_millis }
    lateness: ${LATENESS:-0s}
    size: 10s
    by: [id, name]
  selling:
    type: window
    inputs: [auctions]
    time: { field: time, format: epoch_millis }
    lateness: ${LATENESS:-0s}
    size: 10s
    by: [seller]
  both:
    type: join_within
    inputs: { left: [joined], right: [selling] }
    by: [id, start, end]
    right_by: [seller, start, end]
    within: 1ms
    time: { field: start }
  sellers: { type: select, inputs: [both], fields: [id, name, start] }
  write: { type: write_jsonl, inputs: [sellers], path: "${OUT:--}" }
