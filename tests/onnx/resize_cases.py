"""Prints resize_cases.jsonl: what ONNX's reference implementation makes of one input. Needs `onnx`."""

import itertools
import json

import numpy as np
from onnx import helper
from onnx.reference import ReferenceEvaluator

X = np.array([n * 7 % 11 for n in range(15)], np.float32).reshape(1, 3, 5)
COORDINATES = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
MODES = [{"nearest_mode": it} for it in ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]] + [
    {"mode": "linear"},
    {"mode": "linear", "antialias": 1},
    {"mode": "cubic"},
    {"mode": "cubic", "antialias": 1, "exclude_outside": 1, "cubic_coeff_a": -0.5},
]
TARGETS = [{"scales": [1, 2, 0.5]}, {"scales": [1, 0.75, 1.75]}, {"sizes": [1, 1, 8]}]

for coordinates, mode, target in itertools.product(COORDINATES, MODES, TARGETS):
    attributes = {"coordinate_transformation_mode": coordinates, **mode}
    [(name, values)] = target.items()
    inputs = ["x", "", name] if name == "scales" else ["x", "", "", name]
    node = helper.make_node("Resize", inputs, ["y"], **attributes)
    given = {"x": X, name: np.array(values, np.float32 if name == "scales" else np.int64)}
    [y] = ReferenceEvaluator(node).run(None, given)
    case = {"attributes": attributes, **target, "y": y[0].astype(float).round(4).tolist()}
    print(json.dumps(case, separators=(",", ":")))
