# NEXMark 4: the mean winning price in each category.
version: 1
stages:
  bids: { type: read_jsonl, path: "${DATA}/bids-*.jsonl" }
  auctions: { type: read_jsonl, path: "${DATA}/auctions.jsonl" }
  joined:
    type: lookup_join
    inputs: { in: [bids], table: [auctions] }
    by: [auction]
    table_by: [id]
    prefix: its_
  valid: { type: filter, inputs: [joined], when: r.time >= r.its_time && r.time <= r.its_expires }
  winning: { type: aggregate, inputs: [valid], by: [auction, its_category], fields: { price: max(price) } }
  means: { type: aggregate, inputs: [winning], by: [its_category], fields: { price: mean(price) } }
  write: { type: write_jsonl, inputs: [means], path: "${OUT:--}" }
