"""The benchmarks of deformable convolution and deformable attention."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
import onnx
from onnx import helper

from benchmarks.cases import Arrays, Work, _maps, model_of

HEADS, DEPTH, POINTS, SIDES = 8, 32, 4, (80, 40, 20)  # RT-DETR's at 640


def convolution(channels: int, height: int, width: int, dtype: type = np.float16) -> Work:
    """One modulated 3x3 layer, from planar maps to planar maps."""
    inputs = {
        "x": _maps(1, channels, height, width, dtype=dtype),
        "offsets": 2 * _maps(1, 18, height, width, dtype=dtype),
        "mask": np.random.default_rng(0).random((1, 9, height, width)).astype(dtype),
    }
    weights = _maps(channels, channels, 3, 3, dtype=np.float32) / np.sqrt(9 * channels)
    node = helper.make_node("DeformConv", ["x", "w", "offsets", "", "mask"], ["y"], pads=[1] * 4)
    model = model_of(inputs, {"y": dtype}, [node], w=weights.astype(dtype))
    model.opset_import[0].version, model.ir_version = 19, 9
    # The products decide its time, so bytes give no floor.
    return Work(model, inputs, least_bytes=0, stock=None, torchvision={"op": "deform_conv"})


def _grid_samples(inputs: Arrays) -> onnx.ModelProto:
    """As transformers and ultralytics export it."""
    text = """
        turned = Transpose<perm=[0,2,3,1]>(values) planes = Reshape(turned, planar)
        level0, level1, level2 = Split<axis=2>(planes, areas)
        doubled = Mul(locations, two) grid = Sub(doubled, one)
        by_head = Transpose<perm=[0,2,1,3,4,5]>(grid) grids = Reshape(by_head, folded)
        grid0, grid1, grid2 = Split<axis=2>(grids)
    """
    for i in range(len(SIDES)):
        text += f"map{i} = Reshape(level{i}, size{i}) samples{i} = GridSample(map{i}, grid{i})\n"
    text += """
        samples = Concat<axis=3>(samples0, samples1, samples2)
        moved = Transpose<perm=[0,2,1,3,4]>(weights) shares = Reshape(moved, shared)
        weighted = Mul(samples, shares) sums = ReduceSum<keepdims=0>(weighted, last)
        wide = Reshape(sums, channels) y = Transpose<perm=[0,2,1]>(wide)
    """
    queries = inputs["weights"].shape[1]
    shapes = {f"size{i}": [HEADS, DEPTH, side, side] for i, side in enumerate(SIDES)} | {
        "planar": [HEADS, DEPTH, -1],
        "areas": [side * side for side in SIDES],
        "folded": [HEADS, queries, -1, 2],
        "shared": [HEADS, 1, queries, -1],
        "last": [3],
        "channels": [1, -1, queries],
    }
    nodes = list(onnx.parser.parse_graph(f"chain () => () {{ {text} }}").node)
    return model_of(
        inputs, {"y": np.float16}, nodes, one=np.float16(1), two=np.float16(2), **shapes
    )


def _nvidias_plugin(inputs: Arrays) -> onnx.ModelProto:
    operands = ["values", "sizes", "starts", "locations", "weights"]
    node = helper.make_node("MultiscaleDeformableAttnPlugin_TRT", operands, ["y"])
    sizes = np.array([SIDES, SIDES], np.int32).T
    starts = np.cumsum([0, *sizes.prod(1)[:-1]], dtype=np.int32)
    return model_of(inputs, {"y": np.float16}, [node], sizes=sizes, starts=starts)


def attention(beside_plugin: bool = False, queries: int = 300) -> Work:
    """One decoder layer's sampling. Each query's points lie in a box of its own."""
    random, points = np.random.default_rng(0), (1, queries, HEADS, len(SIDES), POINTS)
    box = (1, queries, 1, 1, 1, 2)
    spread = random.uniform(0.02, 0.3, box) * random.uniform(-0.5, 0.5, (*points, 2))
    weights = random.random(points)
    inputs = {
        "values": _maps(1, sum(side * side for side in SIDES), HEADS, DEPTH, dtype=np.float16),
        # On these steps half holds the grid exactly, so that every side samples the same spots.
        "locations": (np.round((random.random(box) + spread) * 1024) / 1024).astype(np.float16),
        "weights": (weights / weights.sum((3, 4), keepdims=True)).astype(np.float16),
    }
    return Work(
        _grid_samples(inputs),
        inputs,
        least_bytes=0,  # its time is latency
        stock="MultiscaleDeformableAttnPlugin_TRT" if beside_plugin else "native",
        stock_model=_nvidias_plugin(inputs) if beside_plugin else None,
    )


# The three deformable stages of a ResNet-50 at 800x1344.
CASES: dict[str, Callable[[], Work]] = {
    "dcn_c3": partial(convolution, 128, 100, 168),
    "dcn_c4": partial(convolution, 256, 50, 84),
    "dcn_c5": partial(convolution, 512, 25, 42),
    "dcn_c4_fp32": partial(convolution, 256, 50, 84, np.float32),
    "deformable": attention,
    "deformable_plugin": partial(attention, beside_plugin=True),
}
SWEEP: dict[str, Callable[[], Work]] = {
    "deformable_10": partial(attention, beside_plugin=True, queries=10),
    "deformable_8400": partial(attention, beside_plugin=True, queries=8400),
}
