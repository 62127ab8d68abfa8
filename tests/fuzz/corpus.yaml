# Several files, each of which is valid. They are only ever checked.
version: 1
x-common: &common
  type: filter # shared
  on_error: skip
settings: { fusion: auto, capacity: 64, loop_limit: 100 }
composites:
  first_few:
    parameters: { count: , every: 1 }
    stages:
      thin: { type: step_by, inputs: [in], step: "${every}" }
      head: { type: take, inputs: [thin], count: "${count}" }
    output: head
stages:
  source:
    type: values
    records:
      - { n: 1, "größe": 1.50, tags: [a, 'b''c'], none: ~ }
      - &second
        n: 2
      - *second
  odd:
    <<: *common
    inputs: [source]
    when: >-
      r.n % 2
      == 1
  few: { type: first_few, inputs: odd, count: 5 }
  ? end
  : { type: discard, inputs: [few, few.errors] }
---
version: 1
stores:
  scratch: memory
variables:
  cities: { type: map, initial: { ATL: Atlanta } }
  flights: { type: counter, mutable: true }
stages:
  source: { type: values, records: [{ origin: ATL }] }
  name: { type: get_variable, inputs: [source], variable: cities, key_from: origin, into: city }
  count: { type: update_variable, inputs: [name], variable: flights }
---
version: 1
stages:
  tick: { type: clock, period: 250ms }
  late: { type: map, inputs: [tick], script: r.n = r.tick;, replicas: { count: 2 } }
  sum:
    type: window
    inputs: [late]
    time: { field: time, format: "%d/%b/%Y:%H:%M:%S %z" }
    size: 1h
    step: 10m
    lateness: 60s
    fields: { all: count(), most: max(n) }
  split:
    type: route
    inputs: [sum]
    branches: { big: r.all > 10 }
  both: { type: zip, inputs: { left: [split.big], right: [split.rest] }, capacity: 8 }
  end: { type: discard, inputs: [both] }
---
version: 1
stages:
  read: { type: read_csv, path: '${INPUT:-in.csv}', types: { n: int, at: time }, time_zone: UTC }
  dead:
    type: map
    inputs: [read]
    script: |
      r.unread = r.n * 2; // never read
      r.twice = r.n + r.n;
  more: { type: map, inputs: [dead], script: "r.text = `é${r.twice}`;" }
  some: { type: filter, inputs: [more], when: r.n > 1 }
  fewer: { type: filter, inputs: [some], when: r.n < 9 }
  part: { type: parse_regex, inputs: [fewer], field: text, pattern: '^é(?<digits>\d+)$' }
  pick: { type: select, inputs: [part], fields: [digits, at] }
  end: { type: write_csv, inputs: [pick], path: "-", delimiter: ";" }
