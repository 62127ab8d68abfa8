# NEXMark 5: the auctions with the most bids in the last 10 s, every 2 s.
version: 1
stages:
  bids: { type: read_jsonl, path: "${DATA}/bids-*.jsonl" }
  counts:
    type: window
    inputs: [bids]
    time: { field: time, format: epoch_millis }
    lateness: ${LATENESS:-0s}
    size: 10s
    step: 2s
    by: [auction]
    fields: { bids: count() }
  hot: { type: top, inputs: [counts], by: [end], sorted: true, order: [-bids], count: 1, ties: true }
  items: { type: select, inputs: [hot], fields: [start, auction, bids] }
  write: { type: write_jsonl, inputs: [items], path: "${OUT:--}" }
