"""A one-layer YOLO with a map of sides and one of logits for each level, and their decoding."""

import numpy as np

from tests.support.families import HEIGHT, NAMES, WIDTH, Layers

# How a decoding can differ from ultralytics', and so from the plugin's.
FAULTS = ("corner cells", "reversed bins", "clipped", "scaled scores", "bins first", "level order")


def yolo_maps(strides=(8, 16), bins=4, batch=1, expectation="Conv", fault=None, point_scale=None):
    """With a `point_scale` it has two keypoints, and ultralytics' is 2."""
    layers, body = Layers(), ""
    cells = [np.indices((HEIGHT // n, WIDTH // n))[::-1].reshape(2, -1) for n in strides]
    anchors = sum(level.shape[1] for level in cells)
    for n in strides:
        body += layers.columns(f"sides{n}", 4 * bins, 1, 1.5, n)
        body += layers.columns(f"logits{n}", len(NAMES), 2, -2.5, n)
    order = strides[::-1] if fault == "level order" else strides
    body += f"""sides = Concat<axis=2>({", ".join(f"sides{n}" for n in order)})
        logits = Concat<axis=2>({", ".join(f"logits{n}" for n in strides)}) """

    table = np.arange(bins, dtype=float)[:: -1 if fault == "reversed bins" else 1]
    if bins == 1:
        body += "reach = Identity(sides) "
    else:
        is_first = fault == "bins first"
        layers.constants["apart"] = [0, bins, 4, -1] if is_first else [0, 4, bins, -1]
        body += f"""split = Reshape(sides, apart)
            turned = Transpose<perm={[0, 1, 2, 3] if is_first else [0, 2, 1, 3]}>(split)
            chances = Softmax<axis=1>(turned) """
        layers.constants |= {"table": table.reshape(1, -1, 1, 1), "four": [0, 4, anchors]}
        if expectation == "Conv":
            body += "sums = Conv(chances, table) "
        else:
            layers.constants["second"] = [1]
            body += "terms = Mul(chances, table) sums = ReduceSum(terms, second) "
        body += "reach = Reshape(sums, four) "

    layers.constants |= {
        "cells": np.hstack(cells) + (0.0 if fault == "corner cells" else 0.5),
        "strides": np.repeat(np.float64(strides), [level.shape[1] for level in cells]),
        "two": 2.0,
        "most": 1e4 if fault == "clipped" else 0.99 if fault == "scaled scores" else 1.0,
    }
    body += f"""before, after = Split<axis=1>(reach) low = Sub(cells, before)
        high = Add(cells, after) sum = Add(low, high) centres = Div(sum, two)
        sizes = Sub(high, low) joined = Concat<axis=1>(centres, sizes) boxes = Mul(joined, strides)
        chance = Sigmoid(logits) scores = {"Min" if fault == "clipped" else "Mul"}(chance, most)
        output0 = Concat<axis=1>(boxes, scores{", points" if point_scale else ""}) """
    metadata = {"task": "detect", "names": dict(enumerate(NAMES)), "imgsz": [HEIGHT, WIDTH]}
    width = 4 + len(NAMES)
    if point_scale:
        metadata, width = metadata | {"task": "pose", "kpt_shape": [2, 3]}, width + 6
        layers.constants |= {"by_point": [0, 2, 3, -1], "xy_and_one": [2, 1], "six": [0, 6, -1]}
        layers.constants |= {"scale": float(point_scale), "corners": np.hstack(cells) + 0.0}
        maps = "".join(layers.columns(f"raw{n}", 6, 1, 0, n) for n in strides)
        body = f"""{maps} raw = Concat<axis=2>({", ".join(f"raw{n}" for n in strides)})
            each = Reshape(raw, by_point) steps, shown = Split<axis=2>(each, xy_and_one)
            far = Mul(steps, scale) at = Add(far, corners) xy = Mul(at, strides)
            seen = Sigmoid(shown) both = Concat<axis=2>(xy, seen) points = Reshape(both, six)
            {body}"""
    outputs = {"output0": f"{width},{anchors}"}
    return layers.model(body, outputs, batch, **metadata, stride=32, batch=1)
