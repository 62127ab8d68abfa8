# Finds the edges in pictures, and lays them over the originals. In this directory: teejoin studio edges.yaml
# It prints each file's name. To keep the results, add { type: write_images, inputs: [overlay], field: overlay, path: out }.
version: 1
stages:
  read:
    type: read_images # records {file, image}
    path: ${INPUT:-samples/*.png}
  resize:
    type: resize
    inputs: [read]
    width: 320
  edges:
    type: edges
    inputs: [resize]
    into: edges
    low: 30
    high: 60
  overlay:
    type: blend
    inputs: [edges]
    with: edges
    into: overlay
    weight: 0.6
  names:
    type: select
    inputs: [overlay]
    fields: [file]
  write:
    type: write_jsonl
    inputs: [names]
    path: "-"
