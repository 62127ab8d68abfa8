# Cleans a temperature's readings, and prints its anomalies. The sample is made up: it has gaps, a
# cycle of 16 minutes, one of 4, and one spike. In this directory: teejoin run sensor.yaml
# The studio plots the spectra.
version: 1
stages:
  read:
    type: read_csv
    path: ${INPUT:-samples/sensor.csv}
    types: { celsius: float }
  fill:
    type: fill_missing
    inputs: [read]
    field: celsius
    method: linear
  minutes:
    type: resample
    inputs: [fill]
    field: celsius
    time: { field: time }
    period: 1m
  score:
    type: anomaly_score
    inputs: [minutes]
    field: celsius
  alarms:
    type: filter
    inputs: [score]
    when: r.is_anomaly
  write:
    type: write_jsonl
    inputs: [alarms]
    path: "-"

  # At 60 records an hour, frequencies are cycles an hour.
  smooth:
    type: low_pass
    inputs: [minutes]
    field: celsius
    rate: 60
    cutoff: 6
  cycles:
    type: spectrum
    inputs: [minutes]
    field: celsius
    rate: 60
    size: 128
    step: 32
  amplitudes:
    type: select
    inputs: [cycles]
    fields: [amplitudes]
  watched:
    type: discard
    inputs: [smooth, amplitudes]

tests:
  - name: an empty reading and a skipped minute are both filled
    given:
      read:
        - { time: "2024-03-01T10:00:00Z", celsius: 60.0 }
        - { time: "2024-03-01T10:01:00Z", celsius: null }
        - { time: "2024-03-01T10:02:00Z", celsius: 62.0 }
        - { time: "2024-03-01T10:04:00Z", celsius: 66.0 }
    partial: true
    expect:
      minutes:
        [{ celsius: 60.0 }, { celsius: 61.0 }, { celsius: 62.0 }, { celsius: 64.0 }, { celsius: 66.0 }]
      write: []
