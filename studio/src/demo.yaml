# Three made-up sensors, one of which overheats now and then.
version: 1
variables:
  limit: { type: value, initial: 26, mutable: true }
stages:
  sensors:
    type: values
    records: [{ sensor: attic }, { sensor: boiler }, { sensor: cellar }]
    cycle: true
  readings:
    type: scan
    inputs: [sensors]
    state: { tick: 0 }
    script: |
      state.tick += 1;
      let wave = sin(to_float(state.tick) / 40.0);
      let swing = if r.sensor == "boiler" { 9.0 } else { 3.0 };
      r.celsius = round(10.0 * (20.0 + swing * wave)) / 10.0;
  trend:
    type: window
    inputs: [readings]
    size: 3
    fields:
      mean: mean(celsius)
  limit:
    type: get_variable
    inputs: [readings]
    variable: limit
    into: limit
  too_hot:
    type: filter
    inputs: [limit]
    when: r.celsius > r.limit
  alert:
    type: map
    inputs: [too_hot]
    script: |
      r = #{ text: `the ${r.sensor} is at ${r.celsius} °C` };
  done:
    type: discard
    inputs: [trend, alert]
layout:
  sensors: [0, 0]
  readings: [290, 0]
  trend: [580, 0]
  limit: [0, 290]
  too_hot: [290, 290]
  alert: [580, 290]
  done: [880, 145]
