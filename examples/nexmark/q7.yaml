# NEXMark 7: the highest bids of each 10 s.
version: 1
stages:
  bids: { type: read_jsonl, path: "${DATA}/bids-*.jsonl" }
  timed: { type: convert, inputs: [bids], types: { time: time }, time_format: epoch_millis }
  highest:
    type: window
    inputs: [timed]
    time: { field: time }
    lateness: ${LATENESS:-0s}
    size: 10s
    fields: { price: max(price) }
  near:
    type: join_within
    inputs: { left: [timed], right: [highest] }
    by: [price]
    within: 10s
    time: { field: time }
    right_time: { field: end }
    lateness: ${LATENESS:-0s}
  inside: { type: filter, inputs: [near], when: r.time >= r.start && r.time < r.end }
  best: { type: select, inputs: [inside], fields: [start, auction, bidder, price] }
  write: { type: write_jsonl, inputs: [best], path: "${OUT:--}" }
