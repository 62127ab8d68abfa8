# NEXMark 3: who sells in category 10, in three states.
version: 1
stages:
  auctions: { type: read_jsonl, path: "${DATA}/auctions.jsonl" }
  people: { type: read_jsonl, path: "${DATA}/people.jsonl" }
  offered: { type: filter, inputs: [auctions], when: r.category == 10 }
  local: { type: filter, inputs: [people], when: 'r.state == "OR" || r.state == "ID" || r.state == "CA"' }
  sellers: { type: select, inputs: [local], fields: [id, name, city, state] }
  joined:
    type: lookup_join
    inputs: { in: [offered], table: [sellers] }
    by: [seller]
    table_by: [id]
    unmatched: drop
  found: { type: select, inputs: [joined], fields: [name, city, state, id] }
  write: { type: write_jsonl, inputs: [found], path: "${OUT:--}" }
