# How many readings each hour has. In this directory: teejoin run hourly.yaml --set PERIOD=30m
version: 1
stages:
  read:
    type: read_jsonl
    path: ${INPUT:-samples/readings.jsonl}
  count:
    type: window
    inputs: [read]
    time: { field: time, format: "%Y-%m-%d %H:%M:%S %z" }
    size: ${PERIOD:-1h}
    fields:
      readings: count()
  write:
    type: write_jsonl
    inputs: [count]
    path: "-"

tests:
  - name: a reading on the hour begins the next window
    given: &readings
      read:
        - { time: "2024-03-01 10:00:00 +0000" }
        - { time: "2024-03-01 10:59:59 +0000" }
        - { time: "2024-03-01 11:00:00 +0000" }
    partial: true
    expect:
      write: [{ readings: 2 }, { readings: 1 }]
  - name: a day holds them all
    set: { PERIOD: 24h }
    given: *readings
    partial: true
    expect:
      write: [{ readings: 3 }]
