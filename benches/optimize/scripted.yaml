# Most of its time goes to scripts, and all that they work out is used.
version: 1
stages:
  read: { type: read_csv, path: "${INPUT}", types: { count: int } }
  fare:
    type: map
    inputs: [read]
    script: |
      let seats = r.count * 137;
      let load = if r.count > 2000 { 0.86 } else if r.count > 500 { 0.78 } else { 0.64 };
      r.passengers = to_int(seats * load);
      r.fare = 59.0 + 420.0 / sqrt(to_float(r.count + 1));
  hubs:
    type: map
    inputs: [fare]
    script: |
      r.hub = r.origin in ["AAA", "ABA", "ACA"] || r.destination.starts_with("AB");
      if r.hub { r.fare *= 1.15; }
      r.revenue = to_int(r.fare * r.passengers);
  paying: { type: filter, inputs: [hubs], when: r.revenue > 100000 && r.origin != r.destination }
  margin:
    type: map
    inputs: [paying]
    script: |
      let cost = r.count * 5200 + r.passengers * 11;
      r.profit = r.revenue - cost;
      r.band = min(max(r.profit * 10 / r.revenue, -5), 5);
  sums:
    type: aggregate
    inputs: [margin]
    by: [band]
    fields: { routes: count(), profit: sum(profit) }
  write: { type: write_jsonl, inputs: [sums], path: "${OUTPUT}" }
