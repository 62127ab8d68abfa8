# NEXMark 1: each bid, with its price in euros.
version: 1
stages:
  bids: { type: read_jsonl, path: "${DATA}/bids-*.jsonl" }
  euros: { type: map, inputs: [bids], script: "r.price = r.price * 0.908;" }
  write: { type: write_jsonl, inputs: [euros], path: "${OUT:--}" }
