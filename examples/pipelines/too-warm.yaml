# The readings above 30 °C, with Fahrenheit added. In this directory: teejoin run too-warm.yaml
version: 1
stages:
  read:
    type: read_jsonl
    path: ${INPUT:-samples/readings.jsonl}
  warm:
    type: filter
    inputs: [read]
    when: r.celsius > 30.0
  fahrenheit:
    type: map
    inputs: [warm]
    script: r.fahrenheit = r.celsius * 9.0 / 5.0 + 32.0;
  write:
    type: write_jsonl
    inputs: [fahrenheit]
    path: "-"

tests:
  - name: the limit itself is not too warm
    given:
      read: [{ celsius: 30.0 }, { celsius: 40.0 }]
    expect:
      warm: [{ celsius: 40.0 }]
      write: [{ celsius: 40.0, fahrenheit: 104.0 }]
