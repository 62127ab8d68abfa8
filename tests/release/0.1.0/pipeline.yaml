version: 1
settings: { capacity: 64 }
stores:
  disk: { sqlite: "${STORE}" }
checkpoints: { name: shop, store: disk }
variables:
  sold: { type: counter, mutable: true, eternal: true, store: disk }
composites:
  real_orders:
    parameters: { skipped: 0 }
    stages:
      keep: { type: filter, inputs: [in], when: r.items > 0 }
      head: { type: skip, inputs: [keep], count: "${skipped}" }
    output: head
stages:
  orders: { type: read_queue, store: disk, queue: orders, until_empty: true }
  real: { type: real_orders, inputs: [orders] }
  count: { type: update_variable, inputs: [real], variable: sold, value_from: items }
  total: { type: get_variable, inputs: [count], variable: sold, into: sold }
  counted: { type: output, inputs: [total] }
  readings: { type: input }
  hourly:
    type: window
    inputs: [readings]
    time: { field: time }
    size: 1h
    by: [room]
    saved: true
    fields:
      n: count()
      kinds: count_distinct(x)
      sum: sum(x)
      mean: mean(x)
      spread: stddev(x)
      min: min(x)
      max: max(x)
      first: first(x)
      last: last(x)
      all: collect(x)
  summaries: { type: output, inputs: [hourly] }
