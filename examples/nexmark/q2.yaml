# NEXMark 2: the bids on some auctions.
version: 1
stages:
  bids: { type: read_jsonl, path: "${DATA}/bids-*.jsonl" }
  chosen: { type: filter, inputs: [bids], when: r.auction % 123 == 0 }
  prices: { type: select, inputs: [chosen], fields: [auction, price] }
  write: { type: write_jsonl, inputs: [prices], path: "${OUT:--}" }
