# An example of each stage type, for docs/reference. reference.rs checks them and writes the pages.
# `feature` is the cargo feature that adds the type, and `guide` the page of docs that explains it.
# An example may be a whole file, or stages whose inputs are left to the reader.
types:
  accept_http:
    feature: http
    guide: http.md
    example: |
      events: { type: accept_http, port: 8080, path: /events }
  accept_tcp:
    feature: tcp
    guide: tcp.md
    example: |
      clients: { type: accept_tcp, port: 7000 }
  aggregate:
    guide: aggregates-and-joins.md
    example: |
      totals:
        type: aggregate
        inputs: [orders]
        by: [customer]
        fields: { orders: count(), spent: sum(total) }
  anomaly_score:
    feature: signal
    guide: time-series.md
    example: |
      scored: { type: anomaly_score, inputs: [readings], field: celsius, by: [sensor] }
  band_pass:
    feature: signal
    guide: time-series.md
    example: |
      hum: { type: band_pass, inputs: [samples], field: volts, rate: 1000, low: 45, high: 55 }
  batch:
    example: |
      batches: { type: batch, inputs: [events], size: 100, timeout: 1s }
  blend:
    feature: image
    guide: images.md
    example: |
      overlay: { type: blend, inputs: [outlined], with: outline, weight: 0.6 }
  blur:
    feature: image
    guide: images.md
    example: |
      soft: { type: blur, inputs: [photos], sigma: 2 }
  clock:
    example: |
      tick: { type: clock, period: 1s }
  concat:
    example: |
      all: { type: concat, inputs: { first: [old], second: [new] } }
  convert:
    guide: values.md
    example: |
      typed: { type: convert, inputs: [rows], types: { count: int, due: date } }
  crop:
    feature: image
    guide: images.md
    example: |
      corner: { type: crop, inputs: [photos], width: 100, height: 100 }
  debounce:
    example: |
      settled: { type: debounce, inputs: [changes], quiet: 500ms }
  decode_image:
    feature: image
    guide: images.md
    example: |
      decoded: { type: decode_image, inputs: [uploads], field: body, into: image }
  dedup:
    example: |
      changes: { type: dedup, inputs: [readings], by: [status] }
  delay:
    example: |
      later: { type: delay, inputs: [events], duration: 5s }
  discard:
    example: |
      ignore: { type: discard, inputs: [heartbeats] }
  distribute:
    example: |
      split: { type: distribute, inputs: [orders], by: [customer] }
      a: { type: write_jsonl, inputs: [split.first], path: a.jsonl }
      b: { type: write_jsonl, inputs: [split.second], path: b.jsonl }
  drop_fields:
    example: |
      public: { type: drop_fields, inputs: [users], fields: [password] }
  edges:
    feature: image
    guide: images.md
    example: |
      outline: { type: edges, inputs: [photos], into: outline }
  encode_image:
    feature: image
    guide: images.md
    example: |
      encoded: { type: encode_image, inputs: [photos], format: jpeg, into: body }
  enrich_http:
    feature: http
    guide: http.md
    example: |
      with_user:
        type: enrich_http
        inputs: [events]
        url: "http://localhost:9000/users/{user_id}"
        into: user
  enumerate:
    example: |
      numbered: { type: enumerate, inputs: [rows], into: row, start: 1 }
  equalize:
    feature: image
    guide: images.md
    example: |
      contrast: { type: equalize, inputs: [scans] }
  explode:
    example: |
      each_tag: { type: explode, inputs: [posts], field: tags }
  fill_missing:
    feature: signal
    guide: time-series.md
    example: |
      filled: { type: fill_missing, inputs: [readings], field: celsius, method: previous }
  filter:
    guide: scripts.md
    example: |
      busy: { type: filter, inputs: [routes], when: r.count >= 1000 }
  flat_map:
    guide: scripts.md
    example: |
      each_tag:
        type: flat_map
        inputs: [posts]
        script: "r.tags.map(|tag| #{ id: r.id, tag: tag })"
  format_json:
    guide: formats.md
    example: |
      as_text: { type: format_json, inputs: [events], field: details }
  get_variable:
    feature: shared
    guide: shared-variables.md
    example: |
      version: 1
      variables:
        cities: { type: map, initial: { ATL: Atlanta } }
      stages:
        orders: { type: read_jsonl, path: orders.jsonl }
        named: { type: get_variable, inputs: [orders], variable: cities, key_from: origin, into: city }
        print: { type: write_jsonl, inputs: [named], path: "-" }
  grey:
    feature: image
    guide: images.md
    example: |
      mono: { type: grey, inputs: [photos] }
  high_pass:
    feature: signal
    guide: time-series.md
    example: |
      no_drift: { type: high_pass, inputs: [samples], field: volts, rate: 100, cutoff: 0.5 }
  idle_timeout:
    example: |
      watchdog: { type: idle_timeout, inputs: [heartbeats], timeout: 30s }
  input:
    guide: pipeline-files.md#from-a-service
    example: |
      requests: { type: input }
  insert_postgres:
    feature: postgres
    guide: postgres.md
    example: |
      store:
        type: insert_postgres
        inputs: [orders]
        url: "postgres://app@localhost/shop"
        table: archive
        columns: [id, total]
        upsert: [id]
  join_within:
    guide: aggregates-and-joins.md
    example: |
      paid:
        type: join_within
        inputs: { left: [orders], right: [payments] }
        by: [order]
        within: 10m
        prefix: payment_
  list_files:
    guide: formats.md
    example: |
      logs: { type: list_files, path: "logs/**/*.log" }
  lookup_join:
    guide: aggregates-and-joins.md
    example: |
      named:
        type: lookup_join
        inputs: { in: [orders], table: [customers] }
        by: [customer]
        table_by: [id]
  low_pass:
    feature: signal
    guide: time-series.md
    example: |
      smooth: { type: low_pass, inputs: [samples], field: volts, rate: 100, cutoff: 5 }
  map:
    guide: scripts.md
    example: |
      priced: { type: map, inputs: [orders], script: r.total = r.price * r.count; }
  map_array:
    guide: kernels.md
    example: |
      squared: { type: map_array, inputs: [arrays], script: r.value = r.value ** 2; }
  map_pixels:
    guide: kernels.md
    example: |
      inverted: { type: map_pixels, inputs: [photos], script: r.grey = 1 - r.grey; }
  map_realtime:
    feature: realtime
    guide: real-time.md
    example: |
      scaled:
        type: map_realtime
        inputs: [samples]
        script: r.volts = r.raw * 0.01;
        batch_size: 64
        batch_timeout: 5ms
        deadline: 20ms
  merge_sorted:
    example: |
      timeline: { type: merge_sorted, inputs: { first: [east], second: [west] }, by: [time] }
  output:
    guide: pipeline-files.md#from-a-service
    example: |
      replies: { type: output, inputs: [results] }
  parse_json:
    guide: formats.md
    example: |
      parsed: { type: parse_json, inputs: [lines], field: line, merge: true }
  parse_regex:
    example: |
      parse:
        type: parse_regex
        inputs: [lines]
        field: line
        pattern: '^(?P<level>\w+): (?P<message>.*)'
  query_postgres:
    feature: postgres
    guide: postgres.md
    example: |
      orders:
        type: query_postgres
        url: "postgres://app@localhost/shop"
        sql: select id, total from orders where id > $1
        parameters: [7]
  read_csv:
    guide: formats.md
    example: |
      orders: { type: read_csv, path: orders.csv, types: { total: decimal, placed: date } }
  read_images:
    feature: image
    guide: images.md
    example: |
      photos: { type: read_images, path: "photos/*.jpg" }
  read_jetstream:
    feature: nats
    guide: nats.md
    example: |
      orders: { type: read_jetstream, url: "nats://localhost:4222", stream: ORDERS, consumer: billing }
  read_json:
    guide: formats.md
    example: |
      users: { type: read_json, path: users.json }
  read_jsonl:
    guide: formats.md
    example: |
      events: { type: read_jsonl, path: "events/*.jsonl.gz" }
  read_kafka:
    feature: kafka
    guide: kafka.md
    example: |
      orders: { type: read_kafka, brokers: ["localhost:9092"], topics: [orders], group: billing }
  read_lines:
    guide: files.md
    example: |
      log: { type: read_lines, path: app.log, follow: true }
  read_parquet:
    feature: parquet
    guide: formats.md
    example: |
      sales: { type: read_parquet, path: "sales/*/*.parquet" }
  read_queue:
    feature: messaging
    guide: messaging.md
    example: |
      version: 1
      stores:
        disk: { sqlite: shop.sqlite }
      stages:
        orders: { type: read_queue, store: disk, queue: orders, until_empty: true }
        print: { type: write_jsonl, inputs: [orders], path: "-" }
  read_remote:
    feature: nats
    guide: nats.md
    example: |
      work: { type: read_remote, url: "nats://localhost:4222", pipe: work, readers: 2, place: 0 }
  read_tcp:
    feature: tcp
    guide: tcp.md
    example: |
      feed: { type: read_tcp, address: "localhost:7000", format: jsonl }
  read_topic:
    feature: messaging
    guide: messaging.md
    example: |
      version: 1
      stores:
        disk: { sqlite: shop.sqlite }
      stages:
        orders: { type: read_topic, store: disk, topic: orders, durable: audit }
        print: { type: write_jsonl, inputs: [orders], path: "-" }
  relay:
    example: |
      events: { type: relay, inputs: [clicks, views] }
  rename:
    example: |
      renamed: { type: rename, inputs: [events], fields: { ts: time } }
  repeat:
    example: |
      twice: { type: repeat, inputs: [rows], times: 2 }
  resample:
    feature: signal
    guide: time-series.md
    example: |
      minutes: { type: resample, inputs: [readings], field: celsius, time: { field: time }, period: 1m }
  resize:
    feature: image
    guide: images.md
    example: |
      small: { type: resize, inputs: [photos], width: 320 }
  route:
    guide: scripts.md
    example: |
      by_size:
        type: route
        inputs: [orders]
        branches: { large: r.total >= 1000 }
      review: { type: write_jsonl, inputs: [by_size.large], path: review.jsonl }
      ship: { type: write_jsonl, inputs: [by_size.rest], path: ship.jsonl }
  run_command:
    feature: process
    guide: tcp.md
    example: |
      loud: { type: run_command, inputs: [lines], command: [tr, a-z, A-Z] }
  run_model:
    feature: onnx
    guide: models.md
    example: |
      classify:
        type: run_model
        inputs: [readings]
        path: faults.onnx
        fields: [temperature, pressure]
  sample:
    example: |
      one_percent: { type: sample, inputs: [rows], probability: 0.01 }
  scan:
    guide: scripts.md
    example: |
      running:
        type: scan
        inputs: [payments]
        by: [account]
        state: { sum: 0 }
        script: state.sum += r.amount; r.balance = state.sum;
  select:
    example: |
      brief: { type: select, inputs: [orders], fields: [customer, total] }
  set:
    example: |
      tagged: { type: set, inputs: [events], fields: { source: web } }
  sha256:
    feature: crypto
    example: |
      hashed: { type: sha256, inputs: [uploads], field: body }
  skip:
    example: |
      rest: { type: skip, inputs: [rows], count: 10 }
  sort:
    example: |
      ranked: { type: sort, inputs: [scores], by: [-points, name] }
  spectrum:
    feature: signal
    guide: time-series.md
    example: |
      cycles: { type: spectrum, inputs: [samples], field: volts, rate: 100, size: 256 }
  step_by:
    example: |
      every_tenth: { type: step_by, inputs: [rows], step: 10 }
  take:
    example: |
      first_ten: { type: take, inputs: [rows], count: 10 }
  threshold:
    feature: image
    guide: images.md
    example: |
      ink: { type: threshold, inputs: [scans], level: 160 }
  throttle:
    example: |
      limited: { type: throttle, inputs: [requests], rate: 100, period: 1s }
  throughput:
    example: |
      meter: { type: throughput, inputs: [events], period: 10s }
      log: { type: write_jsonl, inputs: [meter.rate], path: "-" }
  top:
    example: |
      dearest: { type: top, inputs: [orders], by: [shop], order: [-price], count: 3 }
  unique:
    example: |
      new_users: { type: unique, inputs: [visits], by: [user], max_keys: 100000 }
  update_variable:
    feature: shared
    guide: shared-variables.md
    example: |
      version: 1
      variables:
        seen: { type: counter, mutable: true }
      stages:
        orders: { type: read_jsonl, path: orders.jsonl }
        count: { type: update_variable, inputs: [orders], variable: seen }
  values:
    example: |
      people: { type: values, records: [{ name: Ada, born: 1815 }] }
  watch_variable:
    feature: shared
    guide: shared-variables.md
    example: |
      version: 1
      variables:
        limit: { initial: 10, mutable: true }
      stages:
        changes: { type: watch_variable, variable: limit }
        print: { type: write_jsonl, inputs: [changes], path: "-" }
  window:
    guide: aggregates-and-joins.md
    example: |
      hourly:
        type: window
        inputs: [requests]
        time: { field: time, zone: UTC }
        size: 1h
        fields: { requests: count() }
  words:
    example: |
      each_word: { type: words, inputs: [lines], field: line, lowercase: true }
  write_csv:
    guide: formats.md
    example: |
      report: { type: write_csv, inputs: [orders], path: report.csv, columns: [customer, total] }
  write_http:
    feature: http
    guide: http.md
    example: |
      post: { type: write_http, inputs: [events], url: "http://localhost:9000/events" }
  write_images:
    feature: image
    guide: images.md
    example: |
      save: { type: write_images, inputs: [photos], path: out, format: webp }
  write_jetstream:
    feature: nats
    guide: nats.md
    example: |
      publish: { type: write_jetstream, inputs: [bills], url: "nats://localhost:4222", subject: bills }
  write_jsonl:
    guide: formats.md
    example: |
      print: { type: write_jsonl, inputs: [events], path: "-" }
  write_kafka:
    feature: kafka
    guide: kafka.md
    example: |
      send: { type: write_kafka, inputs: [bills], brokers: ["localhost:9092"], topic: bills }
  write_lines:
    guide: formats.md
    example: |
      text: { type: write_lines, inputs: [events], field: message, path: messages.txt }
  write_parquet:
    feature: parquet
    guide: formats.md
    example: |
      archive: { type: write_parquet, inputs: [sales], path: "out/shop={shop}/part.parquet" }
  write_queue:
    feature: messaging
    guide: messaging.md
    example: |
      version: 1
      stores:
        disk: { sqlite: shop.sqlite }
      stages:
        orders: { type: read_jsonl, path: orders.jsonl }
        send: { type: write_queue, inputs: [orders], store: disk, queue: orders }
  write_remote:
    feature: nats
    guide: nats.md
    example: |
      share: { type: write_remote, inputs: [jobs], url: "nats://localhost:4222", pipe: work, readers: 2 }
  write_tcp:
    feature: tcp
    guide: tcp.md
    example: |
      send: { type: write_tcp, inputs: [events], address: "localhost:7000", format: jsonl }
  write_topic:
    feature: messaging
    guide: messaging.md
    example: |
      version: 1
      stores:
        disk: { sqlite: shop.sqlite }
      stages:
        orders: { type: read_jsonl, path: orders.jsonl }
        publish: { type: write_topic, inputs: [orders], store: disk, topic: orders }
  zip:
    example: |
      pairs: { type: zip, inputs: { left: [questions], right: [answers] }, prefix: answer_ }
